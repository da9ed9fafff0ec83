//! What a cluster shows, as plain values.

use std::collections::BTreeSet;

use super::record::Record;
use super::task::Component;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClusterState {
    /// In the order of their names.
    pub(super) nodes: Vec<NodeState>,
    pub(super) approver: Option<ApproverState>,
    /// What a node that joins would serve, by the `kubelet-config` ConfigMap.
    pub(super) new_kubelets: Serving,
    /// Whether an API server would verify after an upgrade, by the `kubeadm-config` ConfigMap.
    pub(super) new_api_servers_verify: bool,
    pub(super) record: Record,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeState {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) is_control_plane: bool,
    /// The label selector matches it, or there is none.
    pub(super) is_selected: bool,
    /// Its kubelet has stopped reporting.
    pub(super) is_down: bool,
    pub(super) is_windows: bool,
    pub(super) serving: Serving,
    /// What the mirror pod of its API server shows, if it has one.
    pub(super) api_server: Option<ApiServerState>,
    /// An earlier run has left a pod here.
    pub(super) has_pod: bool,
}

/// Where a kubelet's serving certificate comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Serving {
    SelfSigned,
    /// `serverTLSBootstrap`
    Bootstrap,
    /// `tlsCertFile`
    OwnFile(String),
    /// The kubelet could not be asked, so only a pod on the node can tell.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ApiServerState {
    pub(super) verifies: bool,
    pub(super) is_ready: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ApproverState {
    pub(super) is_available: bool,
    /// None of its pods will run without help.
    pub(super) has_failed: bool,
    /// A Helm release has it, so it is no longer ours to change.
    pub(super) is_helms: bool,
}

impl ClusterState {
    /// The nodes that may have a component's setting from `enable`.
    pub(super) fn ours(&self, component: Component) -> Vec<&NodeState> {
        let changes = self.record.of(component);
        let is_ours = |node: &&NodeState| {
            node.may_be_on(component) && changes.previous(&node.name, &node.uid).is_some()
        };
        self.nodes.iter().filter(is_ours).collect()
    }

    /// The nodes that have the setting from somebody else, by name, and those that may, by UID. So
    /// the first keep it if their Node is made again, and a dead node's successor does not.
    pub(super) fn kept(&self, component: Component) -> BTreeSet<String> {
        let changed = &self.record.of(component).nodes;
        let is_kept =
            |node: &&NodeState| node.may_be_on(component) && !changed.contains_key(&node.name);
        let key = |node: &NodeState| {
            let is_known = match component {
                Component::Kubelet => node.serving == Serving::Bootstrap,
                Component::ApiServer => node.has_verifying_api_server(),
            };
            if is_known { node.name.clone() } else { node.uid.clone() }
        };
        self.nodes.iter().filter(is_kept).map(key).collect()
    }

    /// The label selector leaves some node out.
    pub(super) fn is_partial(&self) -> bool {
        self.nodes.iter().any(|node| !node.is_selected)
    }

    pub(super) fn api_servers(&self) -> impl Iterator<Item = &NodeState> {
        self.nodes.iter().filter(|node| node.is_control_plane)
    }
}

impl NodeState {
    pub(super) fn may_be_on(&self, component: Component) -> bool {
        match component {
            Component::Kubelet => matches!(self.serving, Serving::Bootstrap | Serving::Unknown),
            Component::ApiServer => self.api_server.map_or(self.is_control_plane, |it| it.verifies),
        }
    }

    pub(super) fn has_verifying_api_server(&self) -> bool {
        self.api_server.is_some_and(|server| server.verifies)
    }

    pub(super) fn has_ready_api_server(&self) -> bool {
        self.api_server.is_some_and(|server| server.is_ready)
    }

    pub(super) fn can_run_pod(&self) -> bool {
        !self.is_down && !self.is_windows
    }

    /// Whether its certificates come, or may come, from approved requests.
    pub(super) fn needs_approver(&self) -> bool {
        match &self.serving {
            Serving::SelfSigned => false,
            Serving::Bootstrap | Serving::Unknown => true,
            Serving::OwnFile(file) => file.ends_with("/kubelet-server-current.pem"),
        }
    }
}
