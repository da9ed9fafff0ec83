//! The findings as a whole, and the answer to "can I turn verification on?".

use std::time::SystemTime;

use serde_json::{Value, json};

use super::Finding;
use super::requests::{NewestRequest, RequestState};
use crate::cli::output;
use crate::node::AddressType;
use crate::{Reason, text};

pub(crate) struct Report {
    pub(crate) findings: Vec<Finding>,
    pub(crate) address_types: Vec<AddressType>,
    pub(crate) address_types_from: &'static str,
    /// Where the CA came from.
    pub(crate) authority: String,
    pub(crate) notes: Vec<String>,
    /// Only some of the Nodes were asked about.
    pub(crate) is_partial: bool,
    /// Some API servers dial other addresses than those that were checked.
    pub(crate) has_other_orders: bool,
    pub(crate) is_relayed: bool,
    /// `None` if the API server's pods cannot be seen.
    pub(crate) api_server_verifies: Option<bool>,
    pub(crate) now: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verification {
    Yes,
    No,
    Unknown,
}

impl Verification {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        }
    }
}

impl Report {
    pub(crate) fn all_ready(&self) -> bool {
        !self.findings.is_empty() && self.findings.iter().all(Finding::is_ready)
    }

    /// The answer, and why. It is "yes" only for what was seen to verify.
    pub(crate) fn verification(&self) -> (Verification, String) {
        let total = self.findings.len();
        let unseen = self.findings.iter().filter(|it| it.is_unseen).count();
        let failing = self.findings.iter().filter(|it| !it.is_ready()).count() - unseen;
        let origin = if self.is_relayed { "the API server" } else { "here" };
        let unseen_text = format!("{unseen} of {total} nodes could not be dialled from {origin}");
        match (failing, unseen) {
            _ if total == 0 => (Verification::Unknown, "no Node was found".into()),
            (1.., 0) => (Verification::No, format!("{failing} of {total} nodes would fail")),
            (1.., _) => (
                Verification::No,
                format!("{failing} of {total} nodes would fail, and {unseen_text}"),
            ),
            (0, 1..) => (
                Verification::Unknown,
                format!("{unseen_text}; run check where the nodes can be reached"),
            ),
            _ if self.is_relayed && self.api_server_verifies != Some(true) => (
                Verification::Unknown,
                "the API server reaches every node, but is not known to verify them; run check as \
                 a Job"
                    .into(),
            ),
            _ if self.has_other_orders => (
                Verification::Unknown,
                "the API servers differ in their address order; check each with \
                 --kubelet-preferred-address-types"
                    .into(),
            ),
            _ if self.is_partial => (
                Verification::Yes,
                format!("for the {total} selected; the other nodes were not checked"),
            ),
            _ => (Verification::Yes, format!("{total} of {total} nodes verify")),
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let (answer, why) = self.verification();
        json!({
            "assumed": {
                "addressTypes": self.address_types,
                "addressTypesFrom": self.address_types_from,
                "certificateAuthority": self.authority,
                "viaApiServer": self.is_relayed,
            },
            "notes": self.notes,
            "nodes": self.findings.iter().map(|it| it.to_json(self.now)).collect::<Vec<_>>(),
            "canVerify": answer.as_str(),
            "summary": why,
        })
    }
}

impl Finding {
    pub(crate) fn is_ready(&self) -> bool {
        self.condition.reason == Reason::Ready
    }

    /// The newest request, unless it was issued.
    pub(crate) fn open_request(&self) -> Option<&NewestRequest> {
        self.request.as_ref().filter(|it| !matches!(it.state, RequestState::Issued(_)))
    }

    fn to_json(&self, now: SystemTime) -> Value {
        let addresses = self.addresses.iter().map(|entry| {
            let covered = self.certificate.as_ref().map(|it| it.covers(&entry.address));
            json!({ "type": entry.kind, "address": entry.address, "covered": covered })
        });
        let request = self.open_request().map(|request| {
            let advice = request.advice();
            json!({
                "name": request.name,
                "names": request.names,
                "reason": request.hold_up(now).map(|it| it.reason),
                "created": request.created.map(text::time),
                "approveCommand": advice.clone().and_then(Result::ok),
                "objection": advice.and_then(Result::err),
            })
        });
        json!({
            "name": self.name,
            "endpoint": self.endpoint.as_ref().map(ToString::to_string),
            "endpointIsFallback": self.endpoint.as_ref().is_some_and(|it| it.is_fallback),
            "reason": self.condition.reason,
            "message": self.condition.message,
            "cure": self.condition.reason.cure(),
            "warnings": self.warnings,
            "addresses": addresses.collect::<Vec<_>>(),
            "certificate": self.certificate.as_ref().map(output::certificate_json),
            "request": request,
        })
    }
}

impl NewestRequest {
    /// For a request that awaits approval: the command to paste, or why none is offered.
    pub(crate) fn advice(&self) -> Option<Result<String, String>> {
        let RequestState::Pending { objection } = &self.state else {
            return None;
        };
        Some(match objection {
            None if self.has_plain_name() => {
                Ok(format!("kubectl certificate approve {}", self.name))
            }
            None => Err("its name is not safe to paste into a shell".to_owned()),
            Some(objection) => Err(objection.clone()),
        })
    }

    /// A requester chooses the name, and Kubernetes lets it hold nearly anything.
    pub(crate) fn has_plain_name(&self) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        !self.name.starts_with('-') && self.name.chars().all(is_plain)
    }
}
