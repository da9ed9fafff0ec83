//! Decodes a Node. A node writes its own status, so what is kept of one is bounded.

use std::time::SystemTime;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::bounded::{Bounded, ShortText, for_each_item, lenient_time};
use super::node::{Node, NotReady, Taint};
use crate::Template;
use crate::cluster::Versioned;
use crate::cluster::objects::nullable;
use crate::node::{AddressType, NodeAddress};

/// The type of the Node condition that `monitor` keeps.
pub(crate) const SERVING_CONDITION: &str = "ServingCertificateReady";

/// The spec is skipped, unless it is asked for as [`Taints`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeObject<Spec: Default = IgnoredAny> {
    pub(crate) metadata: NodeMetadata,
    pub(crate) spec: Spec,
    pub(crate) status: NodeStatus,
}

/// Nothing bounds these, as they have to be written back whole.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Taints {
    #[serde(deserialize_with = "nullable")]
    pub(crate) taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeMetadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub(super) labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub(super) annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub(super) struct Labels {
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    control_plane: Option<IgnoredAny>,
    #[serde(rename = "node-role.kubernetes.io/controlplane")]
    rke1_control_plane: Option<ShortText>,
    #[serde(rename = "microk8s.io/cluster")]
    pub(super) microk8s: Option<IgnoredAny>,
    #[serde(rename = "node.openshift.io/os_id")]
    pub(super) openshift: Option<IgnoredAny>,
    #[serde(rename = "kubernetes.azure.com/cluster")]
    pub(super) aks: Option<IgnoredAny>,
}

/// The API server allows an object 256 KiB of these.
#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "cluster.x-k8s.io/machine")]
    pub(super) cluster_api: Option<IgnoredAny>,
    #[serde(rename = "k3s.io/node-args")]
    pub(super) k3s_arguments: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    #[serde(deserialize_with = "first_addresses")]
    pub(crate) addresses: Vec<NodeAddress>,
    #[serde(deserialize_with = "known_conditions")]
    conditions: Conditions,
    daemon_endpoints: DaemonEndpoints,
    pub(crate) node_info: SystemInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SystemInfo {
    pub(crate) kubelet_version: ShortText,
    pub(super) os_image: ShortText,
    operating_system: ShortText,
}

#[derive(Default)]
struct Conditions {
    ready: Option<Condition>,
    serving: Option<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: ShortText,
    status: ShortText,
    reason: ShortText,
    #[serde(deserialize_with = "lenient_time")]
    last_heartbeat_time: Option<SystemTime>,
    #[serde(deserialize_with = "lenient_time")]
    last_transition_time: Option<SystemTime>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonEndpoints {
    kubelet_endpoint: KubeletEndpoint,
}

#[derive(Default, Deserialize)]
struct KubeletEndpoint {
    #[serde(rename = "Port")]
    port: Option<i32>,
}

impl<Spec: Default> NodeObject<Spec> {
    /// NodeRestriction lets no node give itself either label.
    pub(crate) fn is_control_plane(&self) -> bool {
        let Labels { control_plane, rke1_control_plane, .. } = &self.metadata.labels;
        control_plane.is_some() || rke1_control_plane.as_ref().is_some_and(|it| it.kept != "false")
    }

    pub(crate) fn not_ready(&self) -> Option<NotReady> {
        let ready = self.status.conditions.ready.as_ref().filter(|it| it.status.kept != "True")?;
        let last_heard = ready.last_heartbeat_time.filter(|_| ready.status.kept == "False");
        Some(NotReady { since: ready.last_transition_time, last_heard })
    }

    /// The status and the reason of [`SERVING_CONDITION`].
    pub(crate) fn serving_condition(&self) -> Option<(&str, &str)> {
        let condition = self.status.conditions.serving.as_ref()?;
        Some((&condition.status.kept, &condition.reason.kept))
    }
}

impl<Spec: Default> Versioned for NodeObject<Spec> {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl<Spec: Default> From<NodeObject<Spec>> for Node {
    fn from(object: NodeObject<Spec>) -> Self {
        let (not_ready, is_control_plane) = (object.not_ready(), object.is_control_plane());
        let NodeObject { metadata, status, .. } = object;
        let mut addresses = Vec::with_capacity(status.addresses.len().min(MOST_HELD));
        for address in status.addresses {
            keep(&mut addresses, address, MOST_HELD);
        }
        Self {
            name: metadata.name,
            uid: metadata.uid,
            addresses,
            port: status.daemon_endpoints.kubelet_endpoint.port,
            not_ready,
            is_control_plane,
            is_windows: status.node_info.operating_system.kept == "windows",
        }
    }
}

/// Machines list their addresses as Nodes do.
pub(crate) fn first_addresses<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<NodeAddress>, D::Error> {
    #[derive(Deserialize)]
    struct Address {
        r#type: Option<AddressType>,
        /// What is cut to this length is still too long for a name.
        #[serde(default)]
        address: Bounded<String, 300>,
    }

    let mut kept = Vec::new();
    for_each_item(input, |Address { r#type, address }| {
        let address = NodeAddress::new(r#type.unwrap_or(AddressType::Other), address.kept);
        keep(&mut kept, address, MOST_DECODED);
    })?;
    Ok(kept)
}

/// The first of each type is always kept, because it is the one that the API server dials.
fn keep(kept: &mut Vec<NodeAddress>, address: NodeAddress, most: usize) {
    if kept.len() < most || kept.iter().rev().all(|it| it.kind != address.kind) {
        kept.push(address);
    }
}

fn known_conditions<'de, D: Deserializer<'de>>(input: D) -> Result<Conditions, D::Error> {
    let mut known = Conditions::default();
    for_each_item(input, |condition: Condition| {
        let place = match condition.r#type.kept.as_str() {
            "Ready" => &mut known.ready,
            SERVING_CONDITION => &mut known.serving,
            _ => return,
        };
        place.get_or_insert(condition);
    })?;
    Ok(known)
}

/// Each name of the largest request may be listed under two types.
const MOST_DECODED: usize = 2 * Template::MOST_NAMES;
/// A [`Node`] is held for each of thousands, and only has to be dialled.
const MOST_HELD: usize = 256;
