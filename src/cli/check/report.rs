//! The findings as a whole, and the answer to "can I turn verification on?".

use std::time::SystemTime;

use serde_json::{Value, json};

use super::assumptions::{Authority, Order};
use super::requests::{NewestRequest, RequestState};
use super::{Facts, Finding, Verification};
use crate::cli::output;
use crate::{Reason, text};

pub(crate) struct Report {
    /// One for each node, by name.
    pub(crate) findings: Vec<Finding>,
    pub(crate) order: Order,
    pub(crate) authority: Authority,
    pub(crate) facts: Facts,
    pub(crate) notes: Vec<String>,
    /// How many kubelets showed their `configz`.
    pub(crate) configz_reads: usize,
    /// Only some of the Nodes were asked about.
    pub(crate) is_partial: bool,
    pub(crate) is_relayed: bool,
    pub(crate) now: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Yes,
    No,
    Unknown,
}

impl Answer {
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

    /// Whether verification can be turned on, and why. It is "yes" only for what was seen to verify.
    pub(crate) fn can_verify(&self) -> (Answer, String) {
        let total = self.findings.len();
        let count = |is_counted: fn(&Finding) -> bool| {
            self.findings.iter().filter(|finding| is_counted(finding)).count()
        };
        let failing = count(|it| it.verifies() == Answer::No);
        let unseen =
            count(|it| it.is_doubtful && it.certificate.is_none() && !it.is_undetermined());
        let unjudged = count(|it| it.is_doubtful) - unseen;
        let origin = if self.is_relayed { "the API server" } else { "here" };
        let problems = [
            (failing, "would fail".to_owned()),
            (unseen, format!("could not be dialled from {origin}")),
            (unjudged, "could not be judged".to_owned()),
        ];
        let problems = problems.iter().filter(|(count, _)| *count > 0);
        let problems = problems.map(|(count, what)| format!("{count} of {total} nodes {what}"));
        let problems = problems.collect::<Vec<_>>().join(", and ");
        if total == 0 {
            return (Answer::Unknown, "no Node was found".to_owned());
        } else if failing > 0 {
            return (Answer::No, problems);
        } else if !problems.is_empty() {
            return (Answer::Unknown, problems);
        }

        let mut why = if self.is_partial {
            format!("for the {total} selected; the other nodes were not checked")
        } else {
            format!("{total} of {total} nodes verify")
        };
        let mixed_up = count(|it| it.answered_by.is_some());
        if mixed_up > 0 {
            why += &format!(", but another node answered for {mixed_up} of them");
        }
        (Answer::Yes, why)
    }

    pub(crate) fn verification(&self) -> Verification {
        let servers = self.facts.visible_api_servers();
        let is_other_order = self.order.others.is_empty()
            && servers.iter().any(|server| server.address_types != self.order.types);
        let every_node_verifies = self.all_ready() && !self.is_partial && !is_other_order;
        let mut verification =
            Verification::new(&self.facts, &self.findings, every_node_verifies, self.now);
        if self.authority.is_given {
            verification.mind_authority(&text::printable(&self.authority.source));
        }
        verification
    }

    pub(crate) fn to_json(&self) -> Value {
        let (answer, why) = self.can_verify();
        let verification = self.verification();
        let gaps = verification.gaps.iter().map(|gap| {
            let status = if gap.is_certain { "failed" } else { "unknown" };
            json!({ "id": gap.id, "status": status, "message": gap.message, "cure": gap.cure })
        });
        let mut report = json!({
            "assumed": {
                "addressTypes": self.order.types,
                "addressTypesFrom": self.order.source,
                "addressTypesAreGuessed": self.order.is_guess,
                "certificateAuthority": self.authority.source,
                "distribution": self.facts.distribution.name(),
                "configzReads": self.configz_reads,
                "viaApiServer": self.is_relayed,
            },
            "notes": self.notes,
            "canVerify": answer.as_str(),
            "summary": why,
            "verification": {
                "enabled": verification.enabled.as_str(),
                "findings": gaps.collect::<Vec<_>>(),
            },
        });
        // `json!` copies each value that it is given, so the large ones are moved in.
        report["nodes"] = self.findings.iter().map(|it| it.to_json(self)).collect();
        report
    }
}

impl Finding {
    pub(crate) fn is_ready(&self) -> bool {
        self.condition.reason == Reason::Ready
    }

    fn is_undetermined(&self) -> bool {
        self.condition.reason == Reason::Undetermined
    }

    /// Whether an API server that verifies kubelets accepts this one.
    pub(crate) fn verifies(&self) -> Answer {
        if self.is_ready() {
            Answer::Yes
        } else if self.is_doubtful {
            Answer::Unknown
        } else {
            Answer::No
        }
    }

    /// The newest request, unless it was issued.
    pub(crate) fn open_request(&self) -> Option<&NewestRequest> {
        self.request.as_ref().filter(|it| !matches!(it.state, RequestState::Issued(_)))
    }

    fn to_json(&self, report: &Report) -> Value {
        let addresses = self.addresses.iter().map(|entry| {
            let covered = self.certificate.as_ref().map(|it| it.covers(&entry.address));
            json!({ "type": entry.kind, "address": entry.address, "covered": covered })
        });
        let request = self.open_request().map(|request| {
            let advice = request.advice();
            json!({
                "name": request.name,
                "names": request.names,
                "reason": request.hold_up(report.now).map(|it| it.reason),
                "created": request.created.map(text::time),
                "approveCommand": advice.clone().and_then(Result::ok),
                "objection": advice.and_then(Result::err),
            })
        });
        let mut node = json!({
            "name": self.name,
            "endpoint": self.endpoint.as_ref().map(ToString::to_string),
            "endpointIsFallback": self.endpoint.as_ref().is_some_and(|it| it.is_fallback),
            "reason": self.condition.reason,
            "message": self.condition.message,
            "cure": self.cure.text(report.facts.distribution),
            "verifies": self.verifies().as_str(),
            "answeredBy": self.answered_by,
            "warnings": self.warnings,
        });
        node["addresses"] = addresses.collect();
        node["certificate"] = self.certificate.as_ref().map(output::certificate_json).into();
        node["request"] = request.into();
        node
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
