//! What the approver writes about a request.

#[cfg(test)]
mod tests;

use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition as Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::controller::PendingRequest;
use crate::cli::policy::{Decision, Ruling};
use crate::cluster::ClusterEvent;
use crate::cluster::objects::now;

/// The body for the approval subresource, which ignores the spec. It carries the version that was
/// judged, so the API server refuses it if the request has changed or was replaced.
pub(super) fn approval_body(
    request: &PendingRequest,
    verdict: &Ruling,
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

pub(super) fn event_about(name: &str, uid: &str, verdict: &Ruling) -> ClusterEvent {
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

const API_VERSION: &str = "certificates.k8s.io/v1";
const KIND: &str = "CertificateSigningRequest";
