//! What a host knows of its own Node.

use super::NodeAddress;

/// The parts of a Node that bear on its serving certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObservedNode {
    /// Its `status.addresses`.
    pub addresses: Vec<NodeAddress>,
    /// Whether it has the `node.cloudprovider.kubernetes.io/uninitialized` taint.
    pub has_cloud_taint: bool,
}

impl From<Vec<NodeAddress>> for ObservedNode {
    /// A Node with these addresses and no taint.
    fn from(addresses: Vec<NodeAddress>) -> Self {
        Self { addresses, ..Self::default() }
    }
}
