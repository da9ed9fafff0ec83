//! Reads the control plane's pods, and decides which of them to believe.

use std::collections::HashSet;

use crate::cli::view::{CommandLine, ControlPlanePod};
use crate::cluster::{Api, ApiError, Selection};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Component {
    ApiServer,
    ControllerManager,
}

/// The pods in kube-system that claim to be one component, and have not ended.
#[derive(Default)]
pub(crate) struct ComponentPods {
    pub(crate) believed: Vec<ControlPlanePod>,
    /// Static pods of Nodes that are not of the control plane. Their flags are not kept.
    pub(crate) unvouched: Vec<ControlPlanePod>,
}

/// `control_plane` has the names of the control-plane Nodes.
///
/// Any node can publish a mirror pod, but none can give itself the control-plane label. Any other
/// pod in kube-system is from somebody who may write there.
pub(crate) async fn read_component_pods(
    api: &Api,
    component: Component,
    control_plane: &HashSet<String>,
) -> Result<ComponentPods, ApiError> {
    let name = match component {
        Component::ApiServer => "kube-apiserver",
        Component::ControllerManager => "kube-controller-manager",
    };
    let mut pods = ComponentPods::default();
    let mut seen = HashSet::new();
    let mut add = |pod: ControlPlanePod| {
        if !seen.insert(pod.name.clone()) {
            return;
        }
        if !pod.is_static || pod.node.as_ref().is_some_and(|node| control_plane.contains(node)) {
            pods.believed.push(pod);
        } else {
            pods.unvouched.push(ControlPlanePod { flags: CommandLine::default(), ..pod });
        }
    };
    // The label of kubeadm and RKE2, and then that of kOps and Talos.
    for key in ["component", "k8s-app"] {
        let all = Selection::new("/api/v1/namespaces/kube-system/pods");
        let running = all.fields("status.phase!=Failed,status.phase!=Succeeded".to_owned());
        running.labels(Some(&format!("{key}={name}"))).list(api, &mut add).await?;
    }
    Ok(pods)
}
