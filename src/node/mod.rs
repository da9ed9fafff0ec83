//! Node addresses: how a kubelet fills them in, and which one a client dials.
//!
//! Everything here is a pure function, except [`Host::detect`].

mod address;
mod endpoint;
mod host;
mod node_ip;
mod observed;
#[cfg(feature = "kube-5")]
mod openapi;
mod report;

pub use address::{AddressType, NodeAddress};
pub(crate) use address::{node_name, parse_ip};
pub use endpoint::{Endpoint, endpoint};
pub use host::{Host, InterfaceAddress};
pub use node_ip::NodeIps;
#[cfg(feature = "cli")]
pub(crate) use node_ip::is_global_unicast;
pub use observed::ObservedNode;
pub use report::{AddressSettings, CloudProvider};

/// What the API server puts before a node's name to make its user name.
pub(crate) const USER_PREFIX: &str = "system:node:";
/// The group of every node, and the organization in its certificates.
pub(crate) const GROUP: &str = "system:nodes";
/// The taint that a Node has until its cloud provider has initialized it.
#[cfg(feature = "kube")]
pub(crate) const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
