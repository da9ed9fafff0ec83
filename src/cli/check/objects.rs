//! The few fields of a Node that `check` and `monitor` read. A node writes its own status, so what
//! is kept of one is bounded.

use std::fmt;
use std::marker::PhantomData;
use std::time::SystemTime;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::evidence::{Node, NotReady};
use crate::cluster::Versioned;
use crate::cluster::objects::nullable;
use crate::node::NodeAddress;

/// The type of the Node condition that `monitor` keeps.
pub(crate) const SERVING_CONDITION: &str = "ServingCertificateReady";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeObject {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(super) labels: Labels,
    pub(super) annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    #[serde(deserialize_with = "nullable")]
    pub(crate) taints: Vec<Taint>,
}

/// A whole taint, so that it can be written back as it was.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Taint {
    pub(crate) key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_added: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "cluster.x-k8s.io/machine")]
    pub(super) cluster_api: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct Labels {
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    pub(super) control_plane: Option<String>,
    #[serde(rename = "microk8s.io/cluster")]
    pub(super) microk8s: Option<String>,
    #[serde(rename = "node.openshift.io/os_id")]
    pub(super) openshift: Option<String>,
    #[serde(rename = "kubernetes.azure.com/cluster")]
    pub(super) aks: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    #[serde(deserialize_with = "bounded")]
    addresses: Vec<NodeAddress>,
    #[serde(deserialize_with = "bounded")]
    conditions: Vec<NodeCondition>,
    daemon_endpoints: DaemonEndpoints,
    pub(super) node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeInfo {
    pub(super) kubelet_version: String,
    pub(super) os_image: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    reason: String,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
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

impl NodeObject {
    /// The status and the reason of [`SERVING_CONDITION`].
    pub(crate) fn serving_condition(&self) -> Option<(&str, &str)> {
        let condition = self.status.condition(SERVING_CONDITION)?;
        Some((&condition.status, &condition.reason))
    }

    pub(crate) fn kubelet_version(&self) -> &str {
        &self.status.node_info.kubelet_version
    }
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}

impl Versioned for NodeObject {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl From<NodeObject> for Node {
    fn from(NodeObject { metadata, status, .. }: NodeObject) -> Self {
        let not_ready = status.condition("Ready").filter(|ready| ready.status != "True");
        let not_ready = not_ready.map(|ready| NotReady {
            since: time(&ready.last_transition_time),
            last_heard: time(&ready.last_heartbeat_time).filter(|_| ready.status == "False"),
        });
        let shorten = |entry: &NodeAddress| {
            let end = entry.address.floor_char_boundary(LONGEST_ADDRESS);
            NodeAddress::new(entry.kind, &entry.address[..end])
        };
        Self {
            name: metadata.name,
            addresses: status.addresses.iter().map(shorten).collect(),
            port: status.daemon_endpoints.kubelet_endpoint.port,
            not_ready,
            is_control_plane: metadata.labels.control_plane.is_some(),
        }
    }
}

fn time(text: &Option<String>) -> Option<SystemTime> {
    humantime::parse_rfc3339(text.as_deref()?).ok()
}

/// An item of a list that a node can make as long as it likes.
trait Bounded: Sized {
    fn is_worth_keeping(&self, kept: &[Self]) -> bool;
}

impl Bounded for NodeAddress {
    /// The first of each type is always kept, because it is the one that the API server dials.
    fn is_worth_keeping(&self, kept: &[Self]) -> bool {
        kept.len() < MOST_ADDRESSES || kept.iter().all(|entry| entry.kind != self.kind)
    }
}

impl Bounded for NodeCondition {
    fn is_worth_keeping(&self, kept: &[Self]) -> bool {
        matches!(self.r#type.as_str(), "Ready" | SERVING_CONDITION)
            && kept.iter().all(|condition| condition.r#type != self.r#type)
    }
}

fn bounded<'de, D, T>(input: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Bounded + Deserialize<'de>,
{
    struct Items<T>(PhantomData<T>);

    impl<'de, T: Bounded + Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        /// Go writes an empty list as `null`.
        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let mut kept = Vec::new();
            while let Some(item) = items.next_element::<T>()? {
                if item.is_worth_keeping(&kept) {
                    kept.push(item);
                }
            }
            Ok(kept)
        }
    }

    input.deserialize_any(Items(PhantomData))
}

const MOST_ADDRESSES: usize = 256;
/// Longer than any DNS name, so an address that was cut short still cannot be dialled.
const LONGEST_ADDRESS: usize = 300;
