//! The steps on the control plane, one node at a time, and on the kubelets, in batches.

use super::situation::{Situation, has_done, is_reached};
use crate::cli::change::engine::Next;
use crate::cli::change::plans::batches::{MOST_IN_VAIN, next_batch};
use crate::cli::change::plans::switch::{await_api_servers, is_alone};
use crate::cli::task::Component::{ApiServer, Kubelet};
use crate::cli::task::{ApiServerRestart, CaWork, Cas, Component};
use crate::cli::view::{NodeView, Tried};

impl Situation<'_> {
    pub(super) fn on_control_plane(&self, mut work: CaWork) -> Option<Next> {
        let node = self.control_plane().find(|it| self.is_due(it, ApiServer, &work))?;
        let title = self.title(&work, "control plane");
        if let CaWork::Trust { cas, restart } = &mut work {
            let loaded = node.standing(ApiServer)?.api_server;
            // It takes up a new CA for its clients by itself, but not for kubelets.
            let may_verify = node.api_server.as_ref().is_none_or(|it| it.verifies());
            let takes_it_up = *cas == Cas::BOTH && !may_verify && loaded != Cas::NONE;
            if loaded != *cas && !takes_it_up {
                let is_alone = is_alone(node, self.view);
                if let Some(wait) = await_api_servers(self.view).filter(|_| !is_alone) {
                    return Some(Next::Do(wait));
                }
                *restart = Some(ApiServerRestart { is_alone });
            }
        }
        Some(self.on(&[node], ApiServer, title, work))
    }

    /// One node goes first, and the others only once it has worked on some node.
    pub(super) fn on_kubelets(&self, work: CaWork) -> Option<Next> {
        let has_had_canary = self.nodes().any(|node| has_done(node, Kubelet, &work));
        let in_vain = self.nodes().filter(|it| it.renewal(Kubelet) == Some(Tried::InVain));
        if !has_had_canary && in_vain.count() >= MOST_IN_VAIN {
            return None;
        }
        let due =
            self.nodes().filter(|it| self.is_due(it, Kubelet, &work) && self.scope.can_restart(it));
        let size = if has_had_canary { self.scope.batch } else { 1 };
        let batch = next_batch(due, size, &self.view.budgets);
        (!batch.is_empty())
            .then(|| self.on(&batch, Kubelet, self.title(&work, "kubelet"), work.clone()))
    }

    fn is_due(&self, node: &NodeView, component: Component, work: &CaWork) -> bool {
        // Before `switch`, a node only seems to need the new CA. That matters if it has to drop it.
        let is_moot = matches!(work, CaWork::Issue(_))
            && !self.record.has_switched
            && has_done(node, component, &CaWork::Trust { cas: self.goal().into(), restart: None });
        // One that has not got the other CA's certificates yet would be refused.
        let is_early = matches!(*work, CaWork::Trust { cas, .. }
            if node.standing(component).is_some_and(|it| !it.needed.is_within(cas)));
        is_reached(node, component) && !has_done(node, component, work) && !is_moot && !is_early
    }

    fn title(&self, work: &CaWork, whose: &str) -> String {
        let (goal, other) = (self.goal().as_str(), self.goal().other().as_str());
        match work {
            CaWork::Trust { cas: Cas::BOTH, .. } => format!("Have the {whose} trust both CAs"),
            CaWork::Trust { .. } => format!("Have the {whose} drop the {other} CA"),
            _ => format!("Give the {whose} certificates from the {goal} CA"),
        }
    }
}
