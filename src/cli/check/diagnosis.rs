//! From what was seen of one node to its root cause. It decides, and does no I/O.

use std::time::SystemTime;

use super::requests::{NewestRequest, RequestState};
use crate::certificate::{Assessment, Fault, Names, Profile, Requirements, Trust};
use crate::cli::probe::Probed;
use crate::condition::Condition;
use crate::node::{Endpoint, NodeAddress};
use crate::rotation::renewal_window;
use crate::{Certificate, Reason, clock, text};

/// Everything that is known about one node.
pub(super) struct Evidence {
    pub(super) name: String,
    pub(super) addresses: Vec<NodeAddress>,
    /// `None` if the Node has no address of a preferred type.
    pub(super) dial: Option<(Endpoint, Dial)>,
    pub(super) request: Option<NewestRequest>,
}

pub(super) enum Dial {
    Direct(Probed),
    /// The API server dialled, and reports this fault or none.
    Relayed(Option<Condition>),
}

/// The diagnosis of one node.
#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) name: String,
    pub(crate) addresses: Vec<NodeAddress>,
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) condition: Condition,
    pub(crate) warnings: Vec<String>,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) request: Option<NewestRequest>,
    /// The dial failed, which may say more about where it came from than about the node.
    pub(crate) is_unseen: bool,
}

pub(super) fn diagnose(evidence: Evidence, trust: Option<&Trust>, now: SystemTime) -> Finding {
    let Evidence { name, addresses, dial, request } = evidence;
    let (endpoint, dial) = dial.unzip();
    let host = endpoint.as_ref().map_or("", |endpoint| endpoint.host.as_str());
    let fault_of = |certificate: &Certificate| fault(certificate, host, trust, now);
    let (certificate, symptom) = match dial {
        None => {
            let types = text::list(addresses.iter().map(|entry| entry.kind));
            (
                None,
                Some(Condition::new(
                    Reason::NoMatchingAddress,
                    format!("the Node's address types are only {types}"),
                )),
            )
        }
        Some(Dial::Relayed(symptom)) => (None, symptom),
        Some(Dial::Direct(Probed::Served(served))) => (Some(served.clone()), fault_of(&served)),
        Some(Dial::Direct(Probed::NoCertificate(cause))) => (
            None,
            Some(Condition::new(
                Reason::NoCertificate,
                format!("the kubelet gave no certificate: {cause}"),
            )),
        ),
        Some(Dial::Direct(Probed::Unreachable(cause))) => (
            None,
            Some(Condition::new(
                Reason::Unreachable,
                format!("the dial failed from here: {cause}"),
            )),
        ),
    };
    let is_unseen = symptom.as_ref().is_some_and(|it| it.reason == Reason::Unreachable);
    let held_up = request.as_ref().and_then(|request| request.hold_up(now));
    let mut warnings = Vec::new();
    if endpoint.as_ref().is_some_and(|endpoint| endpoint.is_fallback) {
        warnings.push("the Node has no addresses, so its name was dialled".to_owned());
    }

    let condition = match symptom {
        None => {
            warnings.extend(certificate.as_ref().and_then(|served| overdue(served, now)));
            warnings.extend(held_up.map(|it| format!("{}: {}", it.reason, it.message)));
            let message = match certificate {
                Some(_) => "its certificate verifies",
                None => "the API server reaches it",
            };
            Condition::new(Reason::Ready, message)
        }
        Some(symptom) if !addresses.iter().any(|entry| entry.ip().is_some()) => Condition::new(
            Reason::WaitingForIP,
            format!("the Node has no IP, and {}", symptom.message),
        ),
        Some(symptom)
            if matches!(symptom.reason, Reason::NoMatchingAddress | Reason::Unreachable) =>
        {
            warnings.extend(held_up.map(|it| format!("{}: {}", it.reason, it.message)));
            symptom
        }
        Some(symptom) => {
            let stale = request.as_ref().and_then(|request| match &request.state {
                RequestState::Issued(Some(issued)) if fault_of(issued).is_none() => {
                    Some(Condition::new(
                        Reason::StaleCertificate,
                        format!("request {} was issued, but {}", request.name, symptom.message),
                    ))
                }
                _ => None,
            });
            held_up.or(stale).unwrap_or(symptom)
        }
    };
    Finding { name, addresses, endpoint, condition, warnings, certificate, request, is_unseen }
}

impl NewestRequest {
    /// Why it has brought no certificate, if it has not.
    pub(super) fn hold_up(&self, now: SystemTime) -> Option<Condition> {
        let age = text::span(clock::between(self.created.unwrap_or(now), now));
        let (reason, what) = match &self.state {
            RequestState::Pending { .. } => {
                (Reason::AwaitingApproval, format!("has waited {age} for approval"))
            }
            RequestState::Approved => {
                (Reason::AwaitingSignature, format!("is approved, and not signed after {age}"))
            }
            RequestState::Denied(words) => {
                (Reason::Denied, format!("was denied: {}", text::quoted(words)))
            }
            RequestState::Failed(words) => {
                (Reason::SigningFailed, format!("failed: {}", text::quoted(words)))
            }
            RequestState::Issued(_) => return None,
        };
        Some(Condition::new(reason, format!("request {} {what}", self.name)))
    }
}

fn fault(
    certificate: &Certificate,
    host: &str,
    trust: Option<&Trust>,
    now: SystemTime,
) -> Option<Condition> {
    let required = Requirements {
        profile: Profile::SERVING,
        node_name: None,
        names: Names::Dialled(host),
        trust: trust.map(|trust| trust as _),
    };
    let fault = Assessment::new(certificate, &required, now).faults(now).next()?;
    let reason = if fault == Fault::Placeholder { Reason::UntrustedIssuer } else { fault.reason() };
    Some(Condition::new(reason, format!("the served certificate {fault}")))
}

fn overdue(certificate: &Certificate, now: SystemTime) -> Option<String> {
    let (_, latest) = renewal_window(certificate.not_before(), certificate.not_after());
    (now > latest)
        .then(|| format!("the certificate is overdue for renewal since {}", text::time(latest)))
}

/// Whether a refusal is in a kubelet's words, and not in those of a gateway before the API server.
pub(super) fn is_from_kubelet(body: &str) -> bool {
    let starts = ["Forbidden (user=", "Authorization error (user=", "[+]", "[-]"];
    body == "Unauthorized" || starts.iter().any(|start| body.starts_with(start))
}

/// Reads the API server's account of a failed dial, which is Go's error text.
pub(super) fn relayed_fault(message: &str) -> Condition {
    let has = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    let reason = if has(&["x509: certificate has expired"]) {
        Reason::Expired
    } else if has(&[
        "x509: certificate is valid for",
        "x509: certificate is not valid for",
        "x509: cannot validate",
        "x509: certificate relies on",
    ]) {
        Reason::NameNotCovered
    } else if has(&["x509:"]) {
        Reason::UntrustedIssuer
    } else if has(&["tls:", "EOF", "connection reset"]) {
        Reason::NoCertificate
    } else {
        Reason::Unreachable
    };
    Condition::new(reason, format!("the API server says {}", text::quoted(message)))
}
