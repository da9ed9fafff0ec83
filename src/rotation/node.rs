//! What a source of addresses says of the node, and which names that calls for.

use std::sync::Arc;

use super::Settings;
use crate::certificate::ClusterId;
use crate::condition::Condition;
use crate::node::NodeAddress;
use crate::{Name, Reason, Template};

/// The latest word on the manager's own Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeReport {
    /// The node's name, once it is certain.
    pub(crate) name: Option<String>,
    /// The cluster in which `state` was read.
    pub(crate) cluster: ClusterId,
    pub(crate) state: NodeState,
    /// Why `state` may be out of date.
    pub(crate) trouble: Option<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum NodeState {
    #[default]
    Unread,
    /// No Node has this name.
    #[cfg_attr(not(any(test, feature = "kube")), expect(dead_code, reason = "it takes a cluster"))]
    Missing(String),
    Found {
        addresses: Vec<NodeAddress>,
        /// It has the cloud provider's taint, and the manager was told to wait for that to go.
        awaits_cloud_provider: bool,
        /// The value of its `kubelet-certs/renew` annotation.
        renew_annotation: Option<String>,
    },
}

/// The last report, with what follows from it.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) report: NodeReport,
    pub(super) template: Template,
    /// Why the names must not be requested yet.
    pub(super) withheld: Option<Condition>,
}

impl NodeState {
    /// A Node that has these addresses, and nothing else of note.
    pub(crate) fn with_addresses(addresses: Vec<NodeAddress>) -> Self {
        Self::Found { addresses, awaits_cloud_provider: false, renew_annotation: None }
    }

    pub(crate) fn addresses(&self) -> &[NodeAddress] {
        match self {
            Self::Found { addresses, .. } => addresses,
            _ => &[],
        }
    }
}

impl Node {
    pub(super) fn new(mut report: NodeReport, settings: Settings) -> Self {
        if !settings.profile.needs_node {
            report.state = NodeState::with_addresses(Vec::new());
        }
        let template = Template::new(report.state.addresses());
        let withheld = match &report.state {
            _ if !settings.profile.needs_node => None,
            NodeState::Unread => None,
            NodeState::Missing(name) => {
                Some(Condition::new(Reason::NodeNotFound, format!("there is no Node named {name}")))
            }
            NodeState::Found { awaits_cloud_provider: true, .. } => Some(Condition::new(
                Reason::WaitingForCloudProvider,
                "the Node has the node.cloudprovider.kubernetes.io/uninitialized taint",
            )),
            NodeState::Found { .. } => template.objection(settings.gates),
        };
        Self { report, template, withheld }
    }

    pub(super) fn is_read(&self) -> bool {
        self.report.state != NodeState::Unread
    }

    /// The names to request, unless they are unknown or withheld.
    pub(super) fn requestable_names(&self) -> Option<Arc<[Name]>> {
        (self.is_read() && self.withheld.is_none()).then(|| self.template.shared_names())
    }

    pub(super) fn renew_annotation(&self) -> Option<&String> {
        match &self.report.state {
            NodeState::Found { renew_annotation, .. } => renew_annotation.as_ref(),
            _ => None,
        }
    }
}
