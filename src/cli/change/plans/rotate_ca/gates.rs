//! What has to have been seen before a stage goes on, and why it stops if that is not so.

use std::time::Duration;

use super::situation::{Situation, has_done, is_reached};
use crate::cli::change::engine::{Next, refusal};
use crate::cli::change::plans::switch::{all_of, stop_for, stop_for_obstacles};
use crate::cli::task::Component::{ApiServer, Kubelet};
use crate::cli::task::{CaWork, Cas};
use crate::cli::view::CaStage::{Abort, Finish, Prepare, Switch};
use crate::cli::view::{CONTROL_PLANE_LABEL, CaChange, CaStage, NodeView};
use crate::{Certificate, Error, clock, text};

/// Of a CA to change to. A change takes a while.
pub(crate) const SHORTEST_LIFE: Duration = Duration::from_hours(24);

/// Refuses a stage that does not follow from the record.
pub(crate) fn check_order(stage: CaStage, record: Option<&CaChange>) -> Result<(), Error> {
    let under_way = record.filter(|it| !it.progress.has_ended());
    let Some(record) = under_way else {
        return match (stage, record.map(|it| it.progress.stage)) {
            (Prepare, _) | (Finish, Some(Finish)) | (Abort, None | Some(Abort)) => Ok(()),
            (Abort, _) => Err(refusal(
                "the change is finished, and the old CA's key is deleted, so there is no way back",
            )),
            _ => Err(refusal(
                "no change of CA is under way; begin one with `kubelet-certs rotate-ca prepare`",
            )),
        };
    };
    let (why, cure) = match (stage, record.progress.stage) {
        (Finish, Finish) | (Abort, Prepare | Switch | Abort) => return Ok(()),
        (_, Finish) => ("the old CA is being dropped, so there is no way back", Finish),
        // An abort that cannot be completed must not bar the way forward too.
        (Switch, Abort) if record.has_switched && !record.is_dropping => return Ok(()),
        (_, Abort) => ("the change is being taken back", Abort),
        (Prepare, Switch) => ("the change is past that stage", Switch),
        (Switch | Finish, Prepare) if !record.progress.is_complete => {
            ("`prepare` is not complete, and has not written the bundle", Prepare)
        }
        (Finish, Prepare) => ("the old CA still signs", Switch),
        _ => return Ok(()),
    };
    Err(refusal(format!("{why}; run `kubelet-certs rotate-ca {cure}`")))
}

impl Situation<'_> {
    /// Every API server has to take each step, or clients would get another answer from each.
    pub(super) fn stop_for_control_plane(&self) -> Option<Next> {
        let reached = self.control_plane().filter(|it| !it.is_down).collect::<Vec<_>>();
        let is_given_up_alive = |it: &&NodeView| !it.is_selected && !it.is_down;
        let serves = |it: &&NodeView| {
            let mut addresses = it.node.addresses.iter();
            !it.is_selected && addresses.any(|it| self.view.ca.api_servers.contains(&it.address))
        };
        let unvouched = &self.view.unvouched;
        let unlabelled = self.nodes().filter(|it| unvouched.contains(it.name()));
        all_of([
            stop_for(self.view.control_plane().filter(is_given_up_alive), |nodes| {
                format!(
                    "a control-plane node that is up cannot be given up ({nodes}); mend it, or shut it down"
                )
            }),
            stop_for(self.view.control_plane().filter(|it| it.is_down).filter(serves), |nodes| {
                format!(
                    "the API server on {nodes} still answers, so that node cannot be given up; mend \
                     its kubelet, or shut it down"
                )
            }),
            self.control_plane().next().is_none().then(|| {
                Next::Stop(match self.view.control_plane().next() {
                    Some(_) => "every control-plane node is given up, and one is needed".to_owned(),
                    None => format!("no Node has the label {CONTROL_PLANE_LABEL}; put that back"),
                })
            }),
            stop_for(unlabelled, |nodes| {
                format!(
                    "an API server shows on {nodes}, which lacks the label {CONTROL_PLANE_LABEL}; put \
                     that back if it is a control-plane node, and otherwise pass --give-up"
                )
            }),
            stop_for(self.control_plane().filter(|it| it.is_down), |nodes| {
                format!(
                    "a control-plane node is down ({nodes}); run this again once it is back, or pass \
                     --give-up if it is gone"
                )
            }),
            stop_for(
                reached.iter().copied().filter(|it| it.node.foreign_kind().is_some()),
                |nodes| {
                    format!("kubeadm has not set up {nodes}; change the CA with the tool that has")
                },
            ),
            stop_for_obstacles(ApiServer, &reached),
            self.stop_for_ending_ca(),
        ])
    }

    /// All that a CA signs ends with it, so the cluster does not move to one that is about to end.
    fn stop_for_ending_ca(&self) -> Option<Next> {
        let end_of = |ca| self.record.authorities.get(ca).map(Certificate::not_after);
        let (end, others_end) = (end_of(self.goal())?, end_of(self.goal().other())?);
        let moves =
            !self.record.is_dropping && (self.wish.stage != Abort || self.record.has_switched);
        let is_ending =
            end < clock::from_unix(self.view.ca.now) + SHORTEST_LIFE && end < others_end;
        (moves && is_ending).then(|| {
            let (which, end) = (self.goal().as_str(), text::time(end));
            let cure = if self.wish.stage == Abort { Switch } else { Abort };
            Next::Stop(format!("the {which} CA lasts only until {end}; run `{cure}` instead"))
        })
    }

    /// The next change would take the CA that such a node has kept for somebody else's, and leave it.
    pub(super) fn stop_for_leftovers(&self, last: Option<&CaChange>) -> Option<Next> {
        let last = last?;
        stop_for(self.nodes().filter(|it| last.given_up.contains(it.name())), |nodes| {
            format!(
                "the last change gave up {nodes}, which may still trust the CA that was dropped; run \
                 `{}` again first, or pass --give-up",
                last.progress.stage
            )
        })
    }

    /// A node that cannot be seen now counts by what was seen of it last.
    pub(super) fn trusts_both(&self, node: &NodeView) -> bool {
        let was_seen = self.record.prepared.contains(&node.node.uid);
        node.components().all(|it| node.standing(it).map_or(was_seen, |it| it.trusted == Cas::BOTH))
    }

    /// The first rule.
    pub(super) fn stop_unless_all_trust_both(&self) -> Option<Next> {
        let lacking = self.nodes().filter(|node| !self.trusts_both(node)).collect::<Vec<_>>();
        self.stop_at(&lacking, |nodes| {
            format!("{nodes} was not seen to trust both CAs, and could be locked out")
        })
    }

    /// The second rule. Once no API server has the other CA, nothing is left for it to guard.
    pub(super) fn stop_unless_none_needs_the_other(&self) -> Option<Next> {
        let (work, other) = (CaWork::Issue(self.goal()), self.goal().other());
        let has_dropped =
            |it: &NodeView| it.standing(ApiServer).is_some_and(|it| !it.known.has(other));
        if !self.record.has_switched
            || (self.record.is_dropping && self.control_plane().all(has_dropped))
        {
            return None;
        }
        let is_clear = |node: &&NodeView| {
            !node.is_down && node.components().all(|it| has_done(node, it, &work))
        };
        let needing = self.nodes().filter(|node| !is_clear(node)).collect::<Vec<_>>();
        self.stop_at(&needing, |nodes| {
            format!(
                "{nodes} may still need the {} CA, and would be locked out without it",
                other.as_str()
            )
        })
    }

    /// Comes last, so that no node holds up the others.
    pub(super) fn stop_for_the_rest(&self, work: &CaWork) -> Option<Next> {
        let is_left = |node: &&NodeView| !node.components().all(|it| has_done(node, it, work));
        let left = self.nodes().filter(is_left).collect::<Vec<_>>();
        self.stop_at(&left, |nodes| format!("`{}` is not complete on {nodes}", self.wish.stage))
    }

    /// Says what is so of these nodes, and why no step changes that.
    fn stop_at(&self, nodes: &[&NodeView], finding: impl FnOnce(String) -> String) -> Option<Next> {
        let first = nodes.first()?.name();
        let those =
            |is_so: fn(&NodeView) -> bool| nodes.iter().copied().filter(move |it| is_so(it));
        let is_untried = |it: &&NodeView| is_reached(it, Kubelet) && self.scope.can_restart(it);
        let causes = all_of([
            stop_for_obstacles(Kubelet, &Vec::from_iter(those(|it| !it.is_down))),
            self.scope.stop_for_pod_loss(nodes),
            stop_for(those(|it| it.is_down), |nodes| {
                format!(
                    "a node is down ({nodes}); run this again once it is back, or its Node is deleted"
                )
            }),
            stop_for(those(|it| !it.is_down && it.node.foreign_kind().is_some()), |nodes| {
                format!("the pod does not run on {nodes}; make the change there by hand")
            }),
            stop_for(nodes.iter().copied().filter(is_untried), |nodes| {
                format!("it did not try {nodes}, since the first kubelets failed")
            }),
        ]);
        let causes = if let Some(Next::Stop(causes)) = causes { causes } else { String::new() };
        let finding = finding(text::list(nodes.iter().map(|it| it.name())));
        Some(Next::Stop(format!(
            "{finding}: {causes}. To go on without a node, name it, as in --give-up {first}"
        )))
    }
}
