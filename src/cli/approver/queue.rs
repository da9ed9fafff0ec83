//! The requests that have no verdict on the API server yet.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition as RequestCondition;
use serde_json::json;

use super::{Decision, NodeRequest, Verdict};
use crate::cli::approver::objects::{self, Phase, Request, RequestMetadata};
use crate::cluster::ClusterEvent;
use crate::{SigningRequest, text};

#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<Rc<str>, Entry>,
    /// Those to be judged, for the first time or again.
    due: BTreeSet<Rc<str>>,
}

struct Entry {
    case: Rc<Case>,
    /// The last verdict that was reported, and when, in monotonic time.
    reported: Option<(Verdict, Duration)>,
    is_unlisted: bool,
}

/// One version of a request.
pub(super) struct Case {
    pub(super) metadata: RequestMetadata,
    /// Safe to print.
    pub(super) requester: String,
    pub(super) node_request: Result<NodeRequest, Verdict>,
    conditions: Vec<RequestCondition>,
}

impl Queue {
    pub(super) fn begin_list(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.is_unlisted = true);
    }

    pub(super) fn end_list(&mut self) {
        self.entries.retain(|_, entry| !entry.is_unlisted);
    }

    pub(super) fn apply(&mut self, request: Request) {
        let name = Rc::<str>::from(request.metadata.name.as_str());
        let before =
            self.entries.remove(&name).filter(|it| it.case.metadata.uid == request.metadata.uid);
        if request.phase() != Phase::Pending
            || request.spec.signer_name != SigningRequest::SIGNER_NAME
        {
            return;
        }
        let case = Rc::new(Case {
            node_request: NodeRequest::examine(&request.spec),
            requester: text::printable(&request.spec.username),
            metadata: request.metadata,
            conditions: request.status.conditions,
        });
        let reported = before.and_then(|entry| entry.reported);
        self.entries.insert(name.clone(), Entry { case, reported, is_unlisted: false });
        self.due.insert(name);
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.entries.remove(name);
    }

    /// Forgets a request whose verdict is written, unless a newer version has arrived.
    pub(super) fn close(&mut self, case: &Rc<Case>) {
        let name = case.metadata.name.as_str();
        if self.entries.get(name).is_some_and(|entry| Rc::ptr_eq(&entry.case, case)) {
            self.remove(name);
        }
    }

    pub(super) fn reconsider_all(&mut self) {
        self.due = self.entries.keys().cloned().collect();
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn take_due(&mut self) -> BTreeSet<Rc<str>> {
        std::mem::take(&mut self.due)
    }

    pub(super) fn get(&self, name: &str) -> Option<Rc<Case>> {
        self.entries.get(name).map(|entry| entry.case.clone())
    }

    /// Notes a verdict, and says whether it is new and whether its Event needs posting.
    pub(super) fn note(&mut self, name: &str, verdict: &Verdict, now: Duration) -> (bool, bool) {
        let Some(entry) = self.entries.get_mut(name) else {
            return (true, true);
        };
        let is_new = entry.reported.as_ref().is_none_or(|(last, _)| last != verdict);
        let is_fading =
            entry.reported.as_ref().is_some_and(|(_, at)| now >= *at + ClusterEvent::REFRESH);
        if is_new || is_fading {
            entry.reported = Some((verdict.clone(), now));
        }
        (is_new, is_new || is_fading)
    }

    pub(super) fn count_waiting(&self) -> usize {
        let verdicts = self.entries.values().filter_map(|entry| entry.reported.as_ref());
        verdicts.filter(|(verdict, _)| verdict.decision() == Decision::Wait).count()
    }
}

impl Case {
    /// The body for the approval subresource, which ignores the spec. It carries the version that
    /// was judged, so the API server refuses it if the request has changed or was replaced.
    pub(super) fn with_verdict(&self, verdict: &Verdict) -> Vec<u8> {
        let mut conditions = self.conditions.clone();
        conditions.push(RequestCondition {
            type_: if verdict.decision() == Decision::Approve { "Approved" } else { "Denied" }
                .into(),
            status: "True".into(),
            reason: Some(verdict.reason.as_str().into()),
            message: Some(format!("kubelet-certs: {}", verdict.sentence)),
            last_update_time: objects::now(),
            last_transition_time: None,
        });
        let body = json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": self.metadata,
            "status": { "conditions": conditions },
        });
        body.to_string().into()
    }

    pub(super) fn event(&self, verdict: &Verdict) -> ClusterEvent {
        ClusterEvent {
            api_version: API_VERSION,
            kind: KIND,
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            is_warning: verdict.decision() != Decision::Approve,
            reason: verdict.reason.as_str(),
            message: format!("{}: {}", verdict.decision().as_str(), verdict.sentence),
        }
    }
}

const API_VERSION: &str = "certificates.k8s.io/v1";
const KIND: &str = "CertificateSigningRequest";
