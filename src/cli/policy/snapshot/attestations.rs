//! Who owns which address, according to somebody other than the nodes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::Name;
use crate::node::parse_ip;

/// The attestations of one source, each under the name of its Machine or its inventory entry.
#[derive(Debug, Default)]
pub(crate) struct Attestations {
    attestations: HashMap<Arc<str>, Attestation>,
    /// Each attested name, with the key of an attestation that has it.
    by_name: BTreeSet<(Name, Arc<str>)>,
}

/// That one node has these addresses.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attestation {
    node: Box<str>,
    names: Box<[Name]>,
}

impl Attestation {
    /// The node's name is attested too, so that no other node can have it before this one joins.
    pub(crate) fn new(node: &str, addresses: impl IntoIterator<Item = Name>) -> Self {
        let mut names = addresses.into_iter().map(|name| name.canonical()).collect::<BTreeSet<_>>();
        // A node chooses its name, so one that spells an IP is no evidence for that IP.
        if parse_ip(node).is_none() {
            names.insert(Name::Dns(node.to_owned()));
        }
        Self { node: node.into(), names: names.into_iter().collect() }
    }
}

impl Attestations {
    /// Replaces or removes the attestation under `key`, and returns whether that is a change.
    pub(crate) fn set(&mut self, key: &str, attestation: Option<Attestation>) -> bool {
        if self.attestations.get(key) == attestation.as_ref() {
            return false;
        }
        if let Some((key, old)) = self.attestations.remove_entry(key) {
            for name in old.names {
                self.by_name.remove(&(name, key.clone()));
            }
        }
        if let Some(attestation) = attestation {
            let key = Arc::<str>::from(key);
            self.by_name.extend(attestation.names.iter().map(|name| (name.clone(), key.clone())));
            self.attestations.insert(key, attestation);
        }
        true
    }

    /// The nodes that have `name`, which is in canonical form.
    pub(crate) fn owners(&self, name: &Name) -> impl Iterator<Item = &str> {
        self.by_name
            .range((name.clone(), Arc::default())..)
            .take_while(move |(attested, _)| attested == name)
            .filter_map(|(_, key)| Some(&*self.attestations.get(key)?.node))
    }

    pub(crate) fn len(&self) -> usize {
        self.attestations.len()
    }
}
