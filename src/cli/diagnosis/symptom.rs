//! Whether the API server would accept what a node serves, and how sure that is.

use std::time::SystemTime;

use super::assumptions::{Assumptions, Authority, Certainty, Order};
use super::cure::Cure;
use super::evidence::{Evidence, OtherAddress};
use crate::certificate::{Assessment, Fault, Names, Profile, Requirements};
use crate::cli::view::{Facts, Node, Probed, RelayFailure, Relayed};
use crate::node::AddressType::{self, ExternalIP, Hostname, InternalIP};
use crate::{Certificate, Reason, text};

/// What every node is held to.
pub(crate) struct Standard<'a> {
    pub(super) order: &'a Order,
    pub(super) authority: &'a Authority,
    pub(super) facts: &'a Facts,
    /// The question is what the API server does now, so its own dial settles it. With another CA
    /// or order than its own, the question is what it would do.
    pub(super) is_about_today: bool,
    pub(super) now: SystemTime,
}

/// `Ok` if the node is known to verify.
pub(crate) type NodeVerdict = Result<(), Symptom>;

/// Why a node is not known to verify.
#[derive(Clone, Debug)]
pub(crate) struct Symptom {
    pub(super) reason: Reason,
    pub(super) message: String,
    pub(super) cure: Cure,
    /// The API server is sure to fail too.
    pub(super) is_certain: bool,
}

impl Symptom {
    pub(super) fn certain(reason: Reason, message: String) -> Self {
        Self { reason, message, cure: Cure::Usual(reason), is_certain: true }
    }

    fn doubtful(reason: Reason, message: String, cure: Cure) -> Self {
        Self { reason, message, cure, is_certain: false }
    }

    fn order_unknown(what: String) -> Self {
        let message = format!("{what}, and it is not known which address the API server dials");
        Self::doubtful(Reason::Undetermined, message, Cure::NameTheOrder)
    }

    fn undetermined(message: String) -> Self {
        Self::doubtful(Reason::Undetermined, message, Cure::Usual(Reason::Undetermined))
    }
}

impl Standard<'_> {
    /// `Ok` if the node verifies.
    pub(crate) fn judge(&self, evidence: &Evidence) -> NodeVerdict {
        let Some(relayed) = &evidence.relayed else {
            return self.judge_direct(evidence);
        };
        let was_seen = evidence.direct.as_ref().is_some_and(|it| it.was_answered());
        let direct = was_seen.then(|| self.judge_direct(evidence));
        let is_settled = self.is_about_today && self.facts.api_servers_verify_alike();
        match (direct, relayed) {
            // It knows its own CAs better than the cluster shows them.
            (
                Some(Err(Symptom { cure: Cure::OtherSigner | Cure::OtherAuthority, .. })),
                Relayed::Reached,
            ) if is_settled => Ok(()),
            (Some(Err(symptom)), _) if symptom.is_certain => Err(symptom),
            (Some(direct), _) if !self.is_about_today => direct,
            (_, Relayed::Reached) if is_settled => Ok(()),
            (Some(direct), Relayed::Reached | Relayed::Forbidden(_)) => direct,
            (None, Relayed::Reached) => Err(Symptom::doubtful(
                Reason::Undetermined,
                "the API server reaches it, but is not known to verify it".to_owned(),
                Cure::SeeTheCertificate,
            )),
            (None, Relayed::Forbidden(words)) => Err(Symptom::doubtful(
                Reason::Undetermined,
                words.clone(),
                Cure::Usual(Reason::Forbidden),
            )),
            (direct, Relayed::Failed(failure)) => {
                let theirs = self.relayed_symptom(failure, evidence);
                match direct {
                    Some(Err(ours)) if ours.reason != Reason::Undetermined => {
                        Err(Symptom { is_certain: theirs.is_certain, ..ours })
                    }
                    Some(Err(ours)) if !theirs.is_certain => Err(ours),
                    _ => Err(theirs),
                }
            }
        }
    }

    /// Go stops at the first fault, so the certificate is the better witness if it was seen.
    fn relayed_symptom(&self, failure: &RelayFailure, evidence: &Evidence) -> Symptom {
        let served = evidence.served();
        if let Some(served) = served
            && let Some(dialled) = failure.dialled(&evidence.node.addresses)
            && let Some(fault) = self.fault(served, &dialled.address)
            && fault.reason() != Reason::Undetermined
        {
            return Symptom { is_certain: true, ..self.explain(&fault, served, &dialled.address) };
        }
        let reason = failure.reason;
        let message = format!("the API server says {}", text::quoted(&failure.words));
        let cure = match reason {
            Reason::Unreachable => return Symptom::doubtful(reason, message, Cure::Usual(reason)),
            Reason::NoCertificate | Reason::NoMatchingAddress => Cure::Usual(reason),
            _ if served.is_none() => Cure::SeeTheCertificate,
            Reason::UntrustedIssuer => Cure::OtherSigner,
            _ => Cure::Usual(reason),
        };
        Symptom { reason, message, cure, is_certain: true }
    }

    /// The first fault of a certificate, for a client that dials `host`.
    pub(super) fn fault(&self, certificate: &Certificate, host: &str) -> Option<Fault> {
        let required = Requirements {
            profile: Profile::SERVING,
            node_name: None,
            names: Names::Dialled(host),
            trust: self.authority.trust.as_ref().map(|trust| trust as _),
        };
        Assessment::new(certificate, &required, self.now).faults(self.now).next()
    }

    fn judge_direct(&self, evidence: &Evidence) -> NodeVerdict {
        let node = &evidence.node;
        let (Some(endpoint), Some(handshake)) = (&evidence.endpoint, &evidence.direct) else {
            return Err(undialled(node));
        };
        if let Some(OtherAddress::AnswersOtherwise(other)) = &evidence.other_address {
            let [one, other] = [&endpoint.host, other].map(|host| text::printable(host));
            return Err(Symptom::order_unknown(format!("{one} and {other} answer differently")));
        }
        let served = match (&handshake.probed, &handshake.doubt) {
            (Probed::Served(served), _) => served,
            (Probed::NoCertificate(_), Some(doubt)) => {
                return Err(Symptom::undetermined(doubt.clone()));
            }
            (Probed::NoCertificate(cause), None) => {
                let message = format!("the kubelet gave no usable certificate: {cause}");
                return Err(Symptom::certain(Reason::NoCertificate, message));
            }
            (Probed::Unreachable(cause), _) => {
                let reason = Reason::Unreachable;
                let message = format!("the dial failed from here: {cause}");
                return Err(Symptom::doubtful(reason, message, Cure::Usual(reason)));
            }
        };

        let fault = self.fault(served, &endpoint.host);
        let symptom = fault.as_ref().map(|fault| self.explain(fault, served, &endpoint.host));
        let is_about_names = matches!(fault, None | Some(Fault::HostNotCovered { .. }));
        if is_about_names {
            self.judge_other_addresses(node, served)?;
        }
        if let Some(symptom) = symptom {
            return Err(symptom);
        }
        if let Some(doubt) = &handshake.doubt {
            return Err(Symptom::undetermined(doubt.clone()));
        }
        if let Some(OtherAddress::Silent(other)) = &evidence.other_address {
            let [one, other] = [&endpoint.host, other].map(|host| text::printable(host));
            let what = format!("it verifies at {one}, but {other} cannot be dialled from here");
            return Err(Symptom::order_unknown(what));
        }
        match &self.authority.certainty {
            Certainty::Doubted(doubt) => Err(Symptom::doubtful(
                Reason::Undetermined,
                format!("it verifies with {}, but {doubt}", self.authority.source),
                Cure::NameTheAuthority,
            )),
            Certainty::Known | Certainty::Likely => Ok(()),
        }
    }

    /// Holds the certificate to the other addresses that an API server may dial.
    fn judge_other_addresses(&self, node: &Node, served: &Certificate) -> NodeVerdict {
        for order in &self.order.others {
            let host = node.endpoint(order).ok_or_else(|| undialled(node))?.host;
            if let Some(fault @ Fault::HostNotCovered { .. }) = self.fault(served, &host) {
                return Err(self.explain(&fault, served, &host));
            }
        }
        if !self.order.is_guess {
            return Ok(());
        }
        let (covered, lacking) =
            possible_hosts(node).partition::<Vec<_>, _>(|it| served.covers(it));
        if covered.is_empty() {
            return Ok(());
        }
        if node.endpoint(&[InternalIP, ExternalIP, Hostname]).is_none() {
            let what = "the Node has only DNS addresses, which many orders leave out";
            return Err(Symptom::order_unknown(what.to_owned()));
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let [covered, lacking] =
            [covered, lacking].map(|hosts| text::list(hosts.iter().map(|it| text::printable(it))));
        let what = format!("the served certificate covers {covered} and lacks {lacking}");
        Err(Symptom::order_unknown(what))
    }

    fn explain(&self, fault: &Fault, served: &Certificate, host: &str) -> Symptom {
        let mut message = format!("the served certificate {fault}");
        let is_in_date = (served.not_before()..=served.not_after()).contains(&self.now);
        if *fault == Fault::KubeletDefault && self.now > served.not_after() {
            message += &format!(", and expired at {}", text::moment(served.not_after(), self.now));
        }
        let accepts_negative_serials =
            self.facts.minor_version.is_none_or(|minor| minor < REFUSES_NEGATIVE_SERIALS);
        if accepts_negative_serials && message.contains(Fault::NEGATIVE_SERIAL) {
            return Symptom::undetermined(format!(
                "{message}, which an API server before 1.{REFUSES_NEGATIVE_SERIALS} may accept"
            ));
        }

        let cure = Cure::for_fault(fault, served, self.now);
        // No CA would mend a date or a name. With a guessed order, another name may be dialled.
        let is_hopeless = !is_in_date || (!self.order.is_guess && !served.covers(host));
        let is_about_trust = fault.reason() == Reason::UntrustedIssuer;
        let is_certain = match &self.authority.certainty {
            _ if fault.reason() == Reason::Undetermined => false,
            _ if is_hopeless || !is_about_trust => true,
            Certainty::Known => true,
            Certainty::Likely => !matches!(cure, Cure::OtherSigner | Cure::OtherAuthority),
            Certainty::Doubted(doubt) => {
                message += &format!("; {doubt}");
                false
            }
        };
        // The API server refuses a placeholder for its issuer.
        let reason =
            if *fault == Fault::Placeholder { Reason::UntrustedIssuer } else { fault.reason() };
        Symptom { reason, message, cure, is_certain }
    }
}

/// The first address of each type, which is each that some order would pick.
fn possible_hosts(node: &Node) -> impl Iterator<Item = String> {
    let kinds = AddressType::DEFAULT_PREFERENCE.iter();
    kinds.filter_map(|kind| Some(node.endpoint(&[*kind])?.host))
}

fn undialled(node: &Node) -> Symptom {
    let message = if node.addresses.is_empty() {
        "the API server finds no address to dial".to_owned()
    } else if !node.has_possible_port() {
        let message = "the Node reports a kubelet port above 65535".to_owned();
        return Symptom::certain(Reason::Unreachable, message);
    } else {
        let types = text::list(node.addresses.iter().map(|entry| entry.kind));
        format!("the Node's address types are only {types}")
    };
    Symptom::certain(Reason::NoMatchingAddress, message)
}

/// The first minor version that is built with the defaults of Go 1.23.
const REFUSES_NEGATIVE_SERIALS: u32 = 32;

impl Assumptions {
    pub(crate) fn standard(&self, now: SystemTime) -> Standard<'_> {
        let Self { order, authority, facts, is_about_today, .. } = self;
        Standard { order, authority, facts, is_about_today: *is_about_today, now }
    }
}
