//! The flags of a Kubernetes component, from its pod or its process.

use serde_json::Value;

use super::edit::CA_FLAG;
use crate::node::AddressType;

#[derive(Clone, Debug, Default)]
pub(super) struct CommandLine(pub(super) Vec<String>);

impl CommandLine {
    pub(super) fn of_container(container: &Value) -> Self {
        let lists = ["command", "args"].into_iter().filter_map(|list| container[list].as_array());
        Self(lists.flatten().filter_map(Value::as_str).map(String::from).collect())
    }

    /// From the bytes of `/proc/PID/cmdline`.
    pub(super) fn of_process(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).split_terminator('\0').map(String::from).collect())
    }

    /// Each value of `--name=value` and `--name value`.
    pub(super) fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => self.0.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    /// The value that takes effect, unless it is empty.
    pub(super) fn value<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).last().filter(|value| !value.is_empty())
    }

    /// Whether this API server verifies kubelets.
    pub(super) fn verifies(&self) -> bool {
        self.value(CA_FLAG).is_some()
    }

    /// The order in which this API server picks a Node's address.
    pub(super) fn address_types(&self) -> Vec<AddressType> {
        let kinds = self.values("kubelet-preferred-address-types").flat_map(|it| it.split(','));
        let kinds = kinds.filter_map(|kind| kind.parse().ok()).collect::<Vec<_>>();
        if kinds.is_empty() { AddressType::DEFAULT_PREFERENCE.to_vec() } else { kinds }
    }
}
