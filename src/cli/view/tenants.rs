//! What a kubelet looks at when it admits a pod, and the budgets that guard pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeAffinity, PodOS, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::node_object::Taints;
use super::quantity::Quantity;

/// In bytes. Every budget is held, and a tenant could make each a megabyte long.
const LONGEST_SELECTOR: usize = 4096;

/// Amounts, by the name of the resource.
pub(crate) type Resources = BTreeMap<String, Quantity>;

/// The parts of a Node that its pods have to fit. They are too large to hold for every Node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Offer {
    pub(crate) metadata: OfferMetadata,
    pub(crate) spec: Taints,
    pub(crate) status: OfferStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfferMetadata {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfferStatus {
    pub(crate) allocatable: Resources,
}

/// A pod that is bound to a node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct BoundPod {
    pub(crate) metadata: PodMetadata,
    pub(crate) spec: Demands,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodMetadata {
    pub(crate) namespace: String,
    name: String,
    pub(crate) creation_timestamp: Option<String>,
    deletion_timestamp: Option<IgnoredAny>,
    pub(crate) labels: BTreeMap<String, String>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Demands {
    pub(crate) node_selector: BTreeMap<String, String>,
    pub(crate) affinity: Affinity,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) os: Option<PodOS>,
    pub(crate) priority: i32,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    pub(crate) node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Requirements,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    start_time: Option<IgnoredAny>,
    qos_class: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    allocated_resources: Option<Resources>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BudgetObject")]
pub(crate) struct Budget {
    /// `NAMESPACE/NAME`
    pub(crate) name: String,
    /// With none, it guards no pod.
    selector: Option<Selector>,
    pub(crate) disruptions_allowed: u32,
    pub(crate) current_healthy: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BudgetObject {
    metadata: PodMetadata,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: u32,
    current_healthy: u32,
}

impl BoundPod {
    /// `NAMESPACE/NAME`
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// Its kubelet has admitted it, and it is meant to go on.
    pub(crate) fn is_active(&self) -> bool {
        let PodStatus { phase, start_time, .. } = &self.status;
        let is_admitted = phase == "Running" || (phase == "Pending" && start_time.is_some());
        is_admitted && self.metadata.deletion_timestamp.is_none()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }

    pub(crate) fn is_static(&self) -> bool {
        self.metadata.annotations.mirror.is_some()
    }

    pub(crate) fn is_best_effort(&self) -> bool {
        self.status.qos_class == "BestEffort"
    }

    /// The most that it asks for at any one time, as Kubernetes adds that up.
    pub(crate) fn requests(&self) -> Resources {
        let add = |sum: &mut Resources, more: &Resources| {
            for (name, amount) in more {
                *sum.entry(name.clone()).or_default() += *amount;
            }
        };
        let mut running = Resources::new();
        let mut starts = Vec::new();
        for container in &self.spec.init_containers {
            let mut start = running.clone();
            add(&mut start, self.allocated(container));
            // A sidecar stays beside all that starts after it.
            if container.restart_policy.as_deref() == Some("Always") {
                running.clone_from(&start);
            }
            starts.push(start);
        }
        for container in &self.spec.containers {
            add(&mut running, self.allocated(container));
        }
        for (name, amount) in starts.into_iter().flatten() {
            let most = running.entry(name).or_default();
            *most = amount.max(*most);
        }
        running.extend(self.spec.resources.requests.clone());
        add(&mut running, &self.spec.overhead);
        running
    }

    /// A pod whose resize has not been granted is admitted with what it has.
    fn allocated<'a>(&'a self, container: &'a Container) -> &'a Resources {
        let PodStatus { container_statuses, init_container_statuses, .. } = &self.status;
        let mut all = container_statuses.iter().chain(init_container_statuses);
        let status = all.find(|status| status.name == container.name);
        status
            .and_then(|it| it.allocated_resources.as_ref())
            .unwrap_or(&container.resources.requests)
    }
}

impl Budget {
    /// For a pod of the budget's own namespace.
    pub(crate) fn selects(&self, pod: &BoundPod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }
}

impl From<BudgetObject> for Budget {
    fn from(BudgetObject { metadata, spec, status }: BudgetObject) -> Self {
        let is_modest = |it: &LabelSelector| json!(it).to_string().len() <= LONGEST_SELECTOR;
        Self {
            name: format!("{}/{}", metadata.namespace, metadata.name),
            selector: spec.selector.filter(is_modest).and_then(|it| it.try_into().ok()),
            disruptions_allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy,
        }
    }
}
