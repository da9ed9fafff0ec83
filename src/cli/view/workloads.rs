//! The workloads that skip verification, and those that approve serving requests.

use serde::Deserialize;
use serde_json::{Value, json};

use super::pod::{Container, PodSpec};
use super::unread::Unread;

/// The Deployments, DaemonSets and StatefulSets that bear on verification.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workloads {
    pub(crate) insecure: Vec<InsecureWorkload>,
    pub(crate) approvers: Vec<ApproverWorkload>,
    /// One that looks like an approver, and why it is not known whether it may approve.
    pub(crate) unreviewed_approver: Option<(Workload, Unread)>,
}

/// One workload. The API server allows only names that are safe in a shell.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    /// As kubectl spells it: `deployment`, `daemonset` or `statefulset`.
    pub(crate) kind: &'static str,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// A workload that passes `--kubelet-insecure-tls`.
#[derive(Clone, Debug)]
pub(crate) struct InsecureWorkload {
    pub(crate) workload: Workload,
    /// The JSON patch that takes the flag out. `None` if the flag is inside a shell script.
    pub(crate) patch: Option<Value>,
}

/// A workload that runs a known approver of serving requests.
#[derive(Clone, Debug)]
pub(crate) struct ApproverWorkload {
    pub(crate) workload: Workload,
    pub(crate) service_account: String,
    pub(crate) is_ready: bool,
}

impl Workloads {
    pub(crate) fn add(
        &mut self,
        kind: &'static str,
        WorkloadObject { metadata, spec, status }: WorkloadObject,
    ) {
        let PodSpec { containers, service_account_name, .. } = spec.template.spec;
        let workload = Workload { kind, namespace: metadata.namespace, name: metadata.name };
        if containers.iter().any(is_approver) {
            self.approvers.push(ApproverWorkload {
                workload: workload.clone(),
                service_account: service_account_name.unwrap_or_else(|| "default".to_owned()),
                is_ready: status.ready_replicas > 0,
            });
        }
        if containers.iter().flat_map(Container::words).any(is_insecure) {
            self.insecure.push(InsecureWorkload { workload, patch: removal(&containers) });
        }
    }
}

impl Workload {
    /// A kubectl command about it.
    pub(crate) fn kubectl(&self, verb: &str) -> String {
        format!("kubectl -n {} {verb} {} {}", self.namespace, self.kind, self.name)
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

impl InsecureWorkload {
    /// The command that takes the flag out.
    pub(crate) fn command(&self) -> String {
        match &self.patch {
            Some(patch) => format!("{} --type=json -p '{patch}'", self.workload.kubectl("patch")),
            None => self.workload.kubectl("edit"),
        }
    }
}

fn is_approver(container: &Container) -> bool {
    let has = |wanted: &str| container.words().any(|word| word == wanted);
    let is_ours = container.image.contains("kubelet-certs")
        || container.words().any(|word| word.ends_with("kubelet-certs"));
    let others = ["csr-approver", "serving-cert-approver", "kubelet-rubber-stamp"];
    (is_ours && has("approve") && !has("--dry-run"))
        || others.iter().any(|name| container.image.contains(name))
}

/// The flag, in each way that Go spells true.
fn is_insecure(word: &str) -> bool {
    let value = word.strip_prefix("--kubelet-insecure-tls");
    matches!(value, Some("" | "=1" | "=t" | "=T" | "=true" | "=True" | "=TRUE"))
}

/// Each removal follows a test, so that the patch cannot take out another word if the workload has
/// changed. The last word goes first, which leaves the others where they are.
fn removal(containers: &[Container]) -> Option<Value> {
    let mut steps = Vec::new();
    for (index, container) in containers.iter().enumerate() {
        for (field, words) in [("command", &container.command), ("args", &container.args)] {
            for (position, word) in words.iter().enumerate().rev() {
                if is_insecure(word) {
                    let path = format!("/spec/template/spec/containers/{index}/{field}/{position}");
                    steps.push(json!({ "op": "test", "path": path, "value": word }));
                    steps.push(json!({ "op": "remove", "path": path }));
                } else if word.split_whitespace().any(is_insecure) {
                    return None;
                }
            }
        }
    }
    Some(steps.into())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WorkloadObject {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    /// A DaemonSet has another name for it.
    #[serde(alias = "numberReady")]
    ready_replicas: i32,
}
