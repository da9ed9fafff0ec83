//! What a source of addresses tells the manager, and what that calls for.

use std::net::IpAddr;

use crate::condition::Condition;
use crate::node::NodeAddress;
use crate::rotation::Wanted;
use crate::{FeatureGates, Reason, Template};

/// The latest word on the manager's own Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeFeed {
    /// The node's name, once it is certain.
    pub(crate) name: Option<String>,
    pub(crate) node: NodeState,
    /// Why `node` may be out of date.
    pub(crate) trouble: Option<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum NodeState {
    #[default]
    Unread,
    /// No Node has this name.
    Missing(String),
    Found {
        addresses: Vec<NodeAddress>,
        /// It has the cloud provider's taint, and the manager was told to wait for that to go.
        awaits_cloud_provider: bool,
    },
}

impl NodeState {
    pub(crate) fn addresses(&self) -> &[NodeAddress] {
        match self {
            Self::Found { addresses, .. } => addresses,
            _ => &[],
        }
    }

    pub(super) fn first_ip(&self) -> Option<IpAddr> {
        self.addresses().iter().find_map(NodeAddress::ip)
    }

    pub(crate) fn wanted(&self, template: &Template, gates: FeatureGates) -> Option<Wanted> {
        let withheld = match self {
            Self::Unread => return None,
            Self::Missing(name) => {
                Some(Condition::new(Reason::NodeNotFound, format!("there is no Node named {name}")))
            }
            Self::Found { awaits_cloud_provider: true, .. } => Some(Condition::new(
                Reason::WaitingForCloudProvider,
                "the Node has the node.cloudprovider.kubernetes.io/uninitialized taint",
            )),
            Self::Found { .. } => template.objection(gates),
        };
        Some(Wanted { names: template.shared_names(), withheld })
    }
}
