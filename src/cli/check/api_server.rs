//! What the API server's own pods show about how it dials kubelets.

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;

use crate::cluster::{Api, Selection};
use crate::node::AddressType;

/// The settings of the API servers, where they run as pods that we may list.
#[derive(Debug, PartialEq)]
pub(super) struct ApiServers {
    /// The first pod's.
    pub(super) address_types: Vec<AddressType>,
    pub(super) agree: bool,
    /// Every one of them has `--kubelet-certificate-authority`.
    pub(super) verify: bool,
}

impl ApiServers {
    /// A managed cluster shows no such pods, and that is no error.
    pub(super) async fn read(api: &Api) -> Option<Self> {
        #[derive(Deserialize)]
        struct Pod {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            containers: Vec<Container>,
        }

        let mut command_lines = Vec::new();
        // kubeadm's label, and then that of kOps and Talos.
        for label in ["component=kube-apiserver", "k8s-app=kube-apiserver"] {
            let pods =
                Selection::<Pod>::new("/api/v1/namespaces/kube-system/pods").labels(Some(label));
            let words = |it: Container| it.command.into_iter().chain(it.args).flatten();
            let add = |pod: Pod| {
                command_lines.push(pod.spec.containers.into_iter().flat_map(words).collect())
            };
            pods.list(api, add).await.ok()?;
        }
        Self::from_command_lines(&command_lines)
    }

    pub(super) fn from_command_lines(command_lines: &[Vec<String>]) -> Option<Self> {
        let address_types = |words: &Vec<String>| {
            let values = values(words, "--kubelet-preferred-address-types");
            let types = values.iter().flat_map(|value| value.split(','));
            let types = types.filter_map(|kind| kind.parse().ok()).collect::<Vec<_>>();
            if values.is_empty() { AddressType::DEFAULT_PREFERENCE.to_vec() } else { types }
        };
        let verifies = |words: &Vec<String>| {
            values(words, "--kubelet-certificate-authority")
                .last()
                .is_some_and(|file| !file.is_empty())
        };
        let first = address_types(command_lines.first()?);
        Some(Self {
            agree: command_lines.iter().all(|words| address_types(words) == first),
            verify: command_lines.iter().all(verifies),
            address_types: first,
        })
    }
}

/// The values of `--flag=value` and `--flag value`, inside a shell's `-c` too.
fn values<'a>(words: &'a [String], flag: &str) -> Vec<&'a str> {
    let mut words = words.iter().flat_map(|word| word.split_whitespace());
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        match word.strip_prefix(flag) {
            Some("") => values.extend(words.next()),
            Some(rest) => values.extend(rest.strip_prefix('=')),
            None => {}
        }
    }
    values
}
