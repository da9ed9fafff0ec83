//! A pod of the control plane, and the parts of a pod that a workload's template has too.

use std::time::SystemTime;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::bounded::lenient_time;
use super::command_line::CommandLine;
use crate::cli::edit::CA_FLAG;
use crate::cli::flags::host_and_port;

/// On a mirror pod, it says that an agent has seen the server work with this CA file, or with none.
/// After an outage of the API, a kubelet can take over a minute to report that itself.
pub(crate) const SEEN_RUNNING: &str = "kubelet-certs/seen-running";

/// An API server's or a controller manager's pod.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "PodObject")]
pub(crate) struct ControlPlanePod {
    pub(crate) name: String,
    pub(crate) node: Option<String>,
    pub(crate) flags: CommandLine,
    /// The host and port that kubeadm has recorded for an API server.
    pub(crate) endpoint: Option<(String, u16)>,
    /// It is the mirror of a static pod. Any node can show such a pod.
    pub(crate) is_static: bool,
    pub(crate) is_ready: bool,
    pub(crate) is_pending: bool,
    /// When its process started, or if that does not show, when the pod was made.
    pub(crate) started: Option<SystemTime>,
}

impl From<PodObject> for ControlPlanePod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        // A sidecar's flags are not the component's.
        let is_component = |it: &Container| {
            matches!(it.name.as_str(), "kube-apiserver" | "kube-controller-manager")
        };
        let is_named = spec.containers.iter().any(is_component);
        let containers = spec.containers.iter().filter(|it| !is_named || is_component(it));
        let Annotations { kubeadm_endpoint, mirror, seen_running } = metadata.annotations;
        let flags = CommandLine::of_container(containers.flat_map(Container::arguments));
        let is_seen = seen_running.as_deref() == Some(flags.value(CA_FLAG).unwrap_or_default());
        let running = status.container_statuses.iter().filter_map(|it| it.state.running.as_ref());
        Self {
            started: running.filter_map(|it| it.started_at).min().or(metadata.creation_timestamp),
            name: metadata.name,
            flags,
            node: spec.node_name,
            endpoint: kubeadm_endpoint.and_then(|it| host_and_port(&it).ok()),
            is_static: mirror.is_some(),
            is_ready: status
                .conditions
                .iter()
                .any(|it| it.r#type == "Ready" && it.status == "True"),
            is_pending: status.phase == "Pending" && !is_seen,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) node_name: Option<String>,
    pub(super) service_account_name: Option<String>,
    pub(super) containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Container {
    name: String,
    pub(super) image: String,
    pub(super) command: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
    value_from: serde_json::Value,
}

impl Variable {
    /// The field of the pod that it is set from, if any.
    pub(super) fn field_path(&self) -> &str {
        self.value_from["fieldRef"]["fieldPath"].as_str().unwrap_or_default()
    }
}

impl Container {
    /// The words of its command line, those inside a shell's `-c` too.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.arguments().flat_map(|word| word.split_whitespace())
    }

    fn arguments(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.args)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: Metadata,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(deserialize_with = "lenient_time")]
    creation_timestamp: Option<SystemTime>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint")]
    kubeadm_endpoint: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "kubelet-certs/seen-running")]
    seen_running: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerStatus {
    pub(super) state: ContainerState,
}

#[derive(Default, Deserialize)]
pub(super) struct ContainerState {
    pub(super) running: Option<Running>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Running {
    #[serde(deserialize_with = "lenient_time")]
    pub(super) started_at: Option<SystemTime>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}
