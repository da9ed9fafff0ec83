//! What was seen of one node, as plain values.

use std::time::{Duration, SystemTime};

use super::KubeletSettings;
use super::requests::NewestRequest;
use crate::cli::probe::{Handshake, Probed};
use crate::node::{self, AddressType, Endpoint, NodeAddress};
use crate::{Certificate, clock, text};

/// Everything that is known about one node.
pub(super) struct Evidence {
    pub(super) node: Node,
    /// Where it was dialled, as far as that is known.
    pub(super) endpoint: Option<Endpoint>,
    /// What came of a dial from here.
    pub(super) direct: Option<Handshake>,
    /// With a guessed order, how a dial of another likely address went, if it went otherwise.
    pub(super) discord: Option<Discord>,
    /// What came of a dial by the API server.
    pub(super) relayed: Option<Relayed>,
    pub(super) settings: Option<KubeletSettings>,
    pub(super) request: Option<NewestRequest>,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) addresses: Vec<NodeAddress>,
    pub(super) port: Option<i32>,
    pub(super) not_ready: Option<NotReady>,
    pub(super) is_control_plane: bool,
}

/// A Ready condition that is not `True`.
#[derive(Clone, Copy, Debug)]
pub(super) struct NotReady {
    pub(super) since: Option<SystemTime>,
    /// When the kubelet itself last said so. `None` if the node controller did.
    pub(super) last_heard: Option<SystemTime>,
}

/// Two addresses of one Node that do not lead to the same kubelet. Each has the other address.
#[derive(Clone, Debug)]
pub(super) enum Discord {
    Silent(String),
    AnswersOtherwise(String),
}

/// The outcome of a call through `nodes/NAME/proxy`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Relayed {
    Reached,
    /// With the API server's words.
    Failed(String),
    /// We may not make that call.
    Forbidden(String),
}

impl Evidence {
    pub(super) fn new(node: Node) -> Self {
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

    pub(super) fn served(&self) -> Option<&Certificate> {
        match &self.direct.as_ref()?.probed {
            Probed::Served(certificate) => Some(certificate),
            _ => None,
        }
    }

    /// The node that the served certificate was made for, if that is not this one.
    pub(super) fn other_owner(&self) -> Option<&str> {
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
    pub(super) fn endpoint(&self, order: &[AddressType]) -> Option<Endpoint> {
        let endpoint = node::endpoint(&self.name, &self.addresses, self.port, order)?;
        (!endpoint.is_fallback && self.has_possible_port()).then_some(endpoint)
    }

    pub(super) fn has_possible_port(&self) -> bool {
        self.port.is_none_or(|port| port <= i32::from(u16::MAX))
    }

    pub(super) fn has_ip(&self) -> bool {
        self.addresses.iter().any(|entry| entry.ip().is_some())
    }

    /// Says that it is down, and since when. A kubelet that still reports is not down, though its
    /// Node is NotReady, as each is until it has a network plugin.
    pub(super) fn outage(&self, now: SystemTime) -> Option<String> {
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
