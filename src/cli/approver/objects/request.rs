//! A CertificateSigningRequest, and what we write about one.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition as Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::json;

use super::{Phase, REQUESTS, lenient_time};
use crate::SigningRequest;
use crate::cli::approver::bounded::{Base64, Bounded};
use crate::cli::approver::controller::{Observed, PendingRequest, RequestId};
use crate::cli::approver::policy::{Decision, FiledRequest, NodeRequest, Verdict};
use crate::cluster::objects::{now, nullable};
use crate::cluster::{ClusterEvent, Selection, Versioned};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    pub(crate) metadata: RequestMetadata,
    pub(crate) spec: RequestSpec,
    status: RequestStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "FullMetadata")]
pub(crate) struct RequestMetadata {
    pub(crate) name: String,
    is_name_cut: bool,
    uid: String,
    pub(crate) resource_version: String,
    pub(crate) creation_timestamp: Option<SystemTime>,
    /// As JSON, the rest of what an update has to send back. `None` if it is too large.
    rest: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FullMetadata {
    name: Bounded<String, LONGEST_NAME>,
    uid: String,
    resource_version: String,
    #[serde(deserialize_with = "lenient_time")]
    creation_timestamp: Option<SystemTime>,
    generate_name: Bounded<String, LONGEST_NAME>,
    labels: Bounded<BTreeMap<String, String>, MOST_ENTRIES>,
    annotations: Bounded<BTreeMap<String, String>, MOST_ENTRIES>,
    finalizers: Bounded<Vec<String>, MOST_ENTRIES>,
    owner_references: Bounded<Vec<OwnerReference>, MOST_ENTRIES>,
}

/// The API server writes the user and the groups, and allows each known usage once.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RequestSpec {
    signer_name: String,
    request: Base64<LARGEST_REQUEST>,
    pub(crate) username: String,
    #[serde(deserialize_with = "nullable")]
    groups: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    usages: Vec<String>,
    expiration_seconds: Option<u32>,
}

/// No node can write this.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RequestStatus {
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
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

    /// `None` if it was too large to keep.
    pub(crate) fn pem(&self) -> Option<&[u8]> {
        self.spec.request.0.as_deref()
    }

    pub(crate) fn examine(&self) -> Result<NodeRequest, Verdict> {
        let is_metadata_whole = self.metadata.rest.is_some() && !self.metadata.is_name_cut;
        NodeRequest::examine(&FiledRequest {
            username: &self.spec.username,
            groups: &self.spec.groups,
            usages: &self.spec.usages,
            lifetime: self.spec.expiration_seconds.map(|it| Duration::from_secs(it.into())),
            pem: self.pem().filter(|_| is_metadata_whole),
        })
    }

    pub(crate) fn id(&self) -> RequestId {
        RequestId {
            requester: self.spec.username.as_str().into(),
            uid: self.metadata.uid.as_str().into(),
        }
    }

    pub(crate) fn observed(self) -> Observed {
        if self.phase() != Phase::Pending || self.spec.signer_name != SigningRequest::SIGNER_NAME {
            return Observed::Closed(self.id());
        }
        if self.metadata.is_name_cut {
            return Observed::Skipped(self.id());
        }
        let metadata = self.metadata.rest.as_deref().unwrap_or("{}");
        let conditions = json!(self.status.conditions);
        Observed::Pending(PendingRequest {
            id: self.id(),
            examined: self.examine(),
            preserved: format!("[{metadata},{conditions}]").into(),
            name: self.metadata.name.into(),
            resource_version: self.metadata.resource_version.into(),
            created: self.metadata.creation_timestamp,
        })
    }
}

impl Versioned for Request {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl From<FullMetadata> for RequestMetadata {
    fn from(full: FullMetadata) -> Self {
        let is_cut = full.generate_name.is_cut
            || full.labels.is_cut
            || full.annotations.is_cut
            || full.finalizers.is_cut
            || full.owner_references.is_cut;
        let rest = ObjectMeta {
            generate_name: Some(full.generate_name.kept).filter(|it| !it.is_empty()),
            labels: Some(full.labels.kept).filter(|it| !it.is_empty()),
            annotations: Some(full.annotations.kept).filter(|it| !it.is_empty()),
            finalizers: Some(full.finalizers.kept).filter(|it| !it.is_empty()),
            owner_references: Some(full.owner_references.kept).filter(|it| !it.is_empty()),
            ..ObjectMeta::default()
        };
        Self {
            name: full.name.kept,
            is_name_cut: full.name.is_cut,
            uid: full.uid,
            resource_version: full.resource_version,
            creation_timestamp: full.creation_timestamp,
            rest: if is_cut { None } else { to_bounded_json(&rest) },
        }
    }
}

/// The body for the approval subresource, which ignores the spec. It carries the version that was
/// judged, so the API server refuses it if the request has changed or was replaced.
pub(crate) fn approval_body(
    request: &PendingRequest,
    verdict: &Verdict,
) -> serde_json::Result<Vec<u8>> {
    let (mut metadata, mut conditions) =
        serde_json::from_str::<(ObjectMeta, Vec<Condition>)>(&request.preserved)?;
    metadata.name = Some(request.name.to_string());
    metadata.uid = Some(request.id.uid.to_string());
    metadata.resource_version = Some(request.resource_version.to_string());
    let kind = if verdict.decision() == Decision::Approve { "Approved" } else { "Denied" };
    conditions.push(Condition {
        type_: kind.into(),
        status: "True".into(),
        reason: Some(verdict.reason.as_str().into()),
        message: Some(format!("kubelet-certs: {}", verdict.message)),
        last_update_time: now(),
        last_transition_time: None,
    });
    serde_json::to_vec(&json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": metadata,
        "status": { "conditions": conditions },
    }))
}

pub(crate) fn event_about(name: &str, uid: &str, verdict: &Verdict) -> ClusterEvent {
    ClusterEvent {
        api_version: API_VERSION,
        kind: KIND,
        name: name.to_owned(),
        uid: uid.to_owned(),
        is_warning: verdict.decision() != Decision::Approve,
        reason: verdict.reason.as_str(),
        message: format!("{}: {}", verdict.decision().as_str(), verdict.message),
    }
}

fn to_bounded_json(metadata: &ObjectMeta) -> Option<String> {
    let mut buffer = Cursor::new([0; LARGEST_METADATA]);
    serde_json::to_writer(&mut buffer, metadata).ok()?;
    let written = &buffer.get_ref()[..buffer.position() as usize];
    str::from_utf8(written).ok().map(str::to_owned)
}

const API_VERSION: &str = "certificates.k8s.io/v1";
const KIND: &str = "CertificateSigningRequest";

/// The API server sets no limit on a request's name, and a verdict needs it in a URL.
const LONGEST_NAME: usize = 1024;
const MOST_ENTRIES: usize = 256;
const LARGEST_METADATA: usize = 32 << 10;
/// In base64. The most names that we allow, each of the greatest length, come to 0.9 MiB.
const LARGEST_REQUEST: usize = 1 << 20;
