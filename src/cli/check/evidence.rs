//! What was seen of one node, as plain values.

use std::time::{Duration, SystemTime};

use super::KubeletSettings;
use super::requests::NewestRequest;
use crate::cli::probe::{Handshake, Probed};
use crate::node::{self, AddressType, Endpoint, NodeAddress};
use crate::{Certificate, clock, text};

/// Everything that is known about one node.
pub(crate) struct Evidence {
    pub(crate) node: Node,
    /// Where it was dialled, as far as that is known.
    pub(crate) endpoint: Option<Endpoint>,
    /// What came of a dial from here.
    pub(crate) direct: Option<Handshake>,
    /// With a guessed order, how a dial of another likely address went, if it went otherwise.
    pub(crate) discord: Option<Discord>,
    /// What came of a dial by the API server.
    pub(crate) relayed: Option<Relayed>,
    pub(crate) settings: Option<KubeletSettings>,
    pub(crate) request: Option<NewestRequest>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) addresses: Vec<NodeAddress>,
    pub(crate) port: Option<i32>,
    pub(crate) not_ready: Option<NotReady>,
    pub(crate) is_control_plane: bool,
}

/// A Ready condition that is not `True`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NotReady {
    pub(crate) since: Option<SystemTime>,
    /// When the kubelet itself last said so. `None` if the node controller did.
    pub(crate) last_heard: Option<SystemTime>,
}

/// Two addresses of one Node that do not lead to the same kubelet. Each has the other address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Discord {
    Silent(String),
    AnswersOtherwise(String),
}

impl Discord {
    /// Compares the dial that counts with that of the other address.
    pub(super) fn between(one: &Handshake, other: &Handshake, other_host: String) -> Option<Self> {
        let is_alike = match (&one.probed, &other.probed) {
            (Probed::Unreachable(_), _) => return None,
            (_, Probed::Unreachable(_)) => return Some(Self::Silent(other_host)),
            (Probed::NoCertificate(_), Probed::NoCertificate(_)) => true,
            (one, other) => one == other,
        };
        // A certain answer at one address does not settle a doubt at the other.
        let is_as_certain = one.doubt.is_some() == other.doubt.is_some();
        (!is_alike || !is_as_certain).then_some(Self::AnswersOtherwise(other_host))
    }
}

/// The outcome of a call through `nodes/NAME/proxy`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relayed {
    Reached,
    /// With the API server's words.
    Failed(String),
    /// We may not make that call.
    Forbidden(String),
}

impl Evidence {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            node,
            endpoint: None,
            direct: None,
            discord: None,
            relayed: None,
            settings: None,
            request: None,
        }
    }

    pub(crate) fn served(&self) -> Option<&Certificate> {
        match &self.direct.as_ref()?.probed {
            Probed::Served(certificate) => Some(certificate),
            _ => None,
        }
    }

    /// The node that the served certificate was made for, if that is not this one.
    pub(crate) fn other_owner(&self) -> Option<&str> {
        let served = self.served()?;
        let common_name = served.common_name()?;
        let owner = if served.is_kubelet_default() {
            common_name.rsplit_once('@')?.0
        } else {
            common_name.strip_prefix(node::USER_PREFIX)?
        };
        (owner != self.node.name).then_some(owner)
    }
}

impl Node {
    /// Where an API server with this order dials it. Today's API server has no fallback to the
    /// name, and does not replace a port that is too large.
    pub(crate) fn endpoint(&self, order: &[AddressType]) -> Option<Endpoint> {
        let endpoint = node::endpoint(&self.name, &self.addresses, self.port, order)?;
        (!endpoint.is_fallback && self.has_possible_port()).then_some(endpoint)
    }

    pub(crate) fn has_possible_port(&self) -> bool {
        self.port.is_none_or(|port| port <= i32::from(u16::MAX))
    }

    pub(crate) fn has_ip(&self) -> bool {
        self.addresses.iter().any(|entry| entry.ip().is_some())
    }

    /// Says that it is down, and since when. A kubelet that still reports is not down, though its
    /// Node is NotReady, as each is until it has a network plugin.
    pub(crate) fn outage(&self, now: SystemTime) -> Option<String> {
        let NotReady { since, last_heard } = self.not_ready?;
        if last_heard.is_some_and(|heard| clock::between(heard, now) < LONGEST_REPORT_GAP) {
            return None;
        }
        let since = since.map(|since| format!(" since {}", text::moment(since, now)));
        Some(format!("{} is down{}", self.name, since.unwrap_or_default()))
    }
}

/// Twice the kubelet's default `nodeStatusReportFrequency`.
const LONGEST_REPORT_GAP: Duration = Duration::from_mins(10);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificate::samples::{ips, issue};

    #[test]
    fn two_addresses_agree_only_if_their_answers_are_alike_and_as_certain() {
        let [served, another] = [1, 2].map(|ip| {
            let pair = issue(&ips(&[ip]), SystemTime::now(), Duration::from_hours(1));
            Handshake::from(Probed::Served(pair.certificate))
        });
        let refused = Handshake::from(Probed::NoCertificate("an alert".to_owned()));
        let down = Handshake::from(Probed::Unreachable("no connection".to_owned()));
        let [unproven, unreadable] = [&served, &refused]
            .map(|it| Handshake { doubt: Some("this build lacks it".to_owned()), ..it.clone() });
        let silent = Some(Discord::Silent("b".to_owned()));
        let otherwise = Some(Discord::AnswersOtherwise("b".to_owned()));
        for (name, one, other, expected) in [
            ("one certificate", &served, &served, &None),
            ("two certificates", &served, &another, &otherwise),
            ("no certificate at the other", &served, &refused, &otherwise),
            ("no certificate at either", &refused, &refused, &None),
            ("the other is down", &served, &down, &silent),
            ("both are down", &down, &down, &None),
            ("the other's key is unproven", &served, &unproven, &otherwise),
            ("the other cannot be read", &refused, &unreadable, &otherwise),
            ("both keys are unproven", &unproven, &unproven, &None),
        ] {
            assert_eq!(&Discord::between(one, other, "b".to_owned()), expected, "{name}");
        }
    }
}
