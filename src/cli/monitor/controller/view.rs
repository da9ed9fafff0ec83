//! What the controller shows of the fleet and of the cluster.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::node::TrackedNode;
use super::outbox::WriteKind;
use super::{Action, Controller, Trouble};
use crate::Reason;
use crate::cli::diagnosis::Verification;
use crate::cli::gauges::{CertificateSeries, CertificateView};
use crate::cli::view::{CaProgress, Role, Source};
use crate::clock::{self, Now};

/// What is known at one moment. Whatever is not known is left out.
pub(crate) struct View {
    pub(crate) nodes: Vec<NodeView>,
    pub(crate) verification: Option<Verification>,
    pub(crate) log_probe: Option<Reason>,
    pub(crate) ca_change: Option<CaProgress>,
    pub(crate) is_ready: bool,
}

pub(crate) struct NodeView {
    pub(crate) name: Arc<str>,
    pub(crate) reason: Reason,
    /// The start and the end of the certificate that it serves.
    pub(crate) validity: Option<(SystemTime, SystemTime)>,
    pub(crate) is_down: bool,
}

impl Controller {
    pub(crate) fn view(&self, now: Now) -> View {
        let can_read_nodes = !self.troubles.contains_key(&Trouble::Nodes);
        View {
            nodes: self.node_views(now).collect(),
            verification: self.verification(now).filter(|_| can_read_nodes),
            log_probe: self.control_plane.log_probe,
            ca_change: self.cluster.assumed().and_then(|it| it.facts.ca_change),
            is_ready: self.problem().is_none(),
        }
    }

    pub(crate) fn certificates(&self, now: Now) -> CertificateView {
        let mut view = self.control_plane.judge(now).series();
        // These have alerts of their own, by the series of their nodes.
        view.seen.extend(self.node_views(now).filter_map(|node| {
            Some(CertificateSeries {
                role: Role::KubeletServing.as_str().into(),
                node: node.name.to_string(),
                source: Source::Live.as_str().into(),
                not_after: clock::to_unix(node.validity?.1).as_secs(),
                is_renewed_in_time: false,
                problem: None,
            })
        }));
        view
    }

    fn node_views(&self, now: Now) -> impl Iterator<Item = NodeView> {
        let unread_since = self.troubles.get(&Trouble::Nodes).map(|(since, _)| *since);
        let is_out_of_date = unread_since.is_some_and(|since| now.mono - since > LONGEST_RESTART);
        let is_unseen =
            |node: &TrackedNode| self.reachability.is_blind() && node.silent_since.is_some();
        self.nodes.values().filter_map(move |node| {
            let finding = node.believed().filter(|_| !is_out_of_date && !is_unseen(node))?;
            let own = finding.certificate.as_ref().filter(|_| finding.answered_by.is_none());
            Some(NodeView {
                name: node.name.clone(),
                reason: finding.overall().reason,
                validity: own.map(|it| (it.not_before(), it.not_after())),
                is_down: node.is_down(now),
            })
        })
    }

    /// Why the monitor is not ready, if it is not.
    pub(crate) fn problem(&self) -> Option<String> {
        // Without Events, the metrics and the gate still work.
        let mut troubles = self.troubles.iter();
        match troubles.find(|(trouble, _)| **trouble != Trouble::Write(WriteKind::Event)) {
            Some((_, (_, cause))) => Some(cause.clone()),
            None if !self.has_dialled_all => {
                Some("still dialling each node for the first time".into())
            }
            None => None,
        }
    }

    /// Logs each finding about the cluster with its cure, once, and says when it has gone.
    pub(super) fn log_findings(&mut self, now: Now) {
        let Some(verification) = self.verification(now) else { return };
        let mut logged = std::mem::take(&mut self.logged_findings);
        for gap in verification.gaps {
            let finding = format!("{}: {}", gap.id, gap.message);
            if !logged.remove(&finding) {
                let line = format!("{finding}. {}", gap.cure);
                self.actions.push(if gap.is_certain {
                    Action::Warn(line)
                } else {
                    Action::Inform(line)
                });
            }
            self.logged_findings.insert(finding);
        }
        self.actions
            .extend(logged.into_iter().map(|it| Action::Inform(format!("no longer so: {it}"))));
    }

    fn verification(&self, now: Now) -> Option<Verification> {
        let assumed = self.cluster.current().filter(|_| self.has_dialled_all)?;
        let findings = self.nodes.values().filter_map(|node| node.finding.as_ref());
        // With another order or CA than its own, the nodes' answers are not the API server's.
        let every_node_verifies = assumed.is_about_today
            && self
                .nodes
                .values()
                .all(|node| node.undoubted().is_some_and(|it| it.verdict.is_ready()));
        Some(Verification::new(assumed, findings, every_node_verifies, now.wall))
    }
}

/// How long an API server may be away before the Nodes that we know may no longer be the cluster's.
const LONGEST_RESTART: Duration = Duration::from_mins(2);
