//! Conversions from and to the types of the k8s-openapi that kube 5 uses.

use k8s_openapi::api::core::v1 as api;

use super::{AddressType, CLOUD_TAINT, NodeAddress, ObservedNode};

impl From<&api::NodeAddress> for NodeAddress {
    fn from(entry: &api::NodeAddress) -> Self {
        // The kubelet minds a type's case, which `parse` would forgive.
        let mut known = AddressType::DEFAULT_PREFERENCE.iter().copied();
        let kind = known.find(|kind| kind.as_str() == entry.type_);
        Self::new(kind.unwrap_or(AddressType::Other), &entry.address)
    }
}

impl From<&NodeAddress> for api::NodeAddress {
    /// The name of a type that Kubernetes does not define is not kept, and becomes `Other`.
    fn from(entry: &NodeAddress) -> Self {
        Self { type_: entry.kind.to_string(), address: entry.address.clone() }
    }
}

impl From<&api::Node> for ObservedNode {
    fn from(node: &api::Node) -> Self {
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        Self {
            addresses: addresses.map(NodeAddress::from).collect(),
            has_cloud_taint: taints.any(|taint| taint.key == CLOUD_TAINT),
        }
    }
}
