//! The names that a Node's addresses call for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Name;
use crate::condition::Condition;
use crate::node::{AddressType, NodeAddress};
use crate::{FeatureGates, Reason, text};

/// The names that a request for a Node's addresses holds.
///
/// ```
/// use kubelet_certs::node::{AddressType, NodeAddress};
/// use kubelet_certs::{FeatureGates, Reason, Template};
///
/// let template = Template::new(&[NodeAddress::new(AddressType::Hostname, "node-a")]);
/// assert_eq!(template.withheld(FeatureGates::default()), Some(Reason::WaitingForIP));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    names: Arc<[Name]>,
    skipped: Vec<NodeAddress>,
}

impl Template {
    /// The most names in one request. Nodes with many secondary IPs have a few hundred.
    pub(crate) const MOST_NAMES: usize = 2000;

    /// Sorts a Node's addresses into names, as the kubelet does.
    pub fn new(addresses: &[NodeAddress]) -> Self {
        let (mut dns, mut ips, mut skipped) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for entry in addresses.iter().filter(|entry| !entry.address.is_empty()) {
            let text = entry.address.as_str();
            let is_name = text.len() <= 254 && text.bytes().all(|c| c.is_ascii_graphic());
            match (entry.ip(), entry.kind) {
                (Some(ip), _) => _ = ips.insert((ip.to_string(), ip)),
                (
                    _,
                    AddressType::Hostname | AddressType::InternalDNS | AddressType::ExternalDNS,
                ) if is_name => _ = dns.insert(text),
                _ => skipped.push(entry.clone()),
            }
        }
        let dns = dns.into_iter().map(|name| Name::Dns(name.to_owned()));
        let names = dns.chain(ips.into_iter().map(|(_, ip)| Name::Ip(ip))).collect();
        Self { names, skipped }
    }

    /// DNS names and then IPs, each once, each group sorted as text.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// The addresses that no certificate can name: an IP that does not parse, a name that is not
    /// printable ASCII or is too long for DNS, or an unknown type.
    pub fn skipped(&self) -> &[NodeAddress] {
        &self.skipped
    }

    /// Why no request may be filed for these names, if none may.
    pub fn withheld(&self, gates: FeatureGates) -> Option<Reason> {
        self.objection(gates).map(|condition| condition.reason)
    }

    pub(crate) fn shared_names(&self) -> Arc<[Name]> {
        self.names.clone()
    }

    pub(crate) fn objection(&self, gates: FeatureGates) -> Option<Condition> {
        let (count, most) = (self.names.len(), Self::MOST_NAMES);
        if count == 0 {
            Some(Condition::new(Reason::WaitingForIP, "the Node has no addresses"))
        } else if count > most {
            let message = format!("the Node has {count} addresses, and the limit is {most}");
            Some(Condition::new(Reason::NameNotCovered, message).with_cure("Give the Node fewer."))
        } else if !self.names.iter().any(Name::is_ip) && !gates.allow_dns_only_node_csr {
            let message = format!("the Node has no IP, only {}", text::list(self.names.iter()));
            Some(Condition::new(Reason::WaitingForIP, message))
        } else {
            None
        }
    }
}
