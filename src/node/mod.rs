//! Node addresses: how a kubelet fills them in, and which one a client dials.
//!
//! Everything here is a pure function, except [`Host::detect`].

mod address;
mod endpoint;
mod host;
mod node_ip;
mod report;

pub use address::{AddressType, NodeAddress};
pub(crate) use address::{node_name, parse_ip};
pub use endpoint::{Endpoint, endpoint};
pub use host::{Host, InterfaceAddress};
pub use node_ip::NodeIps;
#[cfg(feature = "cli")]
pub(crate) use node_ip::is_global_unicast;
pub use report::{AddressSettings, CloudProvider};

/// What the API server puts before a node's name to make its user name.
pub(crate) const USER_PREFIX: &str = "system:node:";
/// The group of every node, and the organization in its certificates.
pub(crate) const GROUP: &str = "system:nodes";
