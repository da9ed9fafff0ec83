//! The few fields of Nodes and requests that we read. The rest is skipped as it is parsed, which is
//! what keeps a large cluster small in memory.

use std::collections::BTreeMap;
use std::time::SystemTime;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::cluster::Selection;
use crate::cluster::objects::nullable;
pub(crate) use crate::cluster::objects::{NODES, Phase, REQUESTS, now};
use crate::node::NodeAddress;
use crate::{SigningRequest, clock};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: NodeMetadata,
    pub(crate) status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeMetadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    labels: NodeLabels,
}

#[derive(Debug, Default, Deserialize)]
struct NodeLabels {
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    control_plane: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    #[serde(deserialize_with = "nullable")]
    pub(crate) addresses: Vec<NodeAddress>,
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<NodeCondition>,
    daemon_endpoints: DaemonEndpoints,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    #[serde(deserialize_with = "lenient_time")]
    last_transition_time: Option<SystemTime>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonEndpoints {
    kubelet_endpoint: KubeletEndpoint,
}

#[derive(Debug, Default, Deserialize)]
struct KubeletEndpoint {
    #[serde(rename = "Port")]
    port: Option<i32>,
}

impl Node {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.metadata.labels.control_plane.is_some()
    }

    pub(crate) fn kubelet_port(&self) -> Option<i32> {
        self.status.daemon_endpoints.kubelet_endpoint.port
    }

    /// When its Ready condition stopped being true.
    pub(crate) fn down_since(&self) -> Option<SystemTime> {
        let ready = self.status.conditions.iter().find(|it| it.r#type == "Ready")?;
        ready.last_transition_time.filter(|_| ready.status != "True")
    }
}

/// A CertificateSigningRequest.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    pub(crate) metadata: RequestMetadata,
    pub(crate) spec: RequestSpec,
    pub(crate) status: RequestStatus,
}

/// Besides its name, what an update has to send back or it would be erased.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RequestMetadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    #[serde(skip_serializing, deserialize_with = "lenient_time")]
    pub(crate) creation_timestamp: Option<SystemTime>,
    generate_name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RequestSpec {
    pub(crate) signer_name: String,
    pub(crate) request: ByteString,
    pub(crate) username: String,
    #[serde(deserialize_with = "nullable")]
    pub(crate) groups: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) usages: Vec<String>,
    pub(crate) expiration_seconds: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RequestStatus {
    #[serde(deserialize_with = "nullable")]
    pub(crate) conditions: Vec<CertificateSigningRequestCondition>,
    certificate: Option<ByteString>,
}

impl Request {
    /// The requests for kubelet serving certificates.
    pub(crate) fn serving() -> Selection<Self> {
        Selection::new(REQUESTS).fields(format!("spec.signerName={}", SigningRequest::SIGNER_NAME))
    }

    pub(crate) fn phase(&self) -> Phase {
        Phase::of(&self.status.conditions, self.status.certificate.as_ref())
    }
}

/// A node writes its own times, and one that does not parse must not fail a list of all the others.
fn lenient_time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SystemTime>, D::Error> {
    let text = Option::<String>::deserialize(input)?;
    Ok(text.and_then(|text| humantime::parse_rfc3339(&text).ok()).map(clock::clamp))
}
