//! `renew`: the control plane, which signs for the kubelets, and then the kubelets.
//!
//! It leaves no record, so each run renews all that it is asked to.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::batches::{MOST_IN_VAIN, next_batch};
use super::due::Due;
use super::switch::{Scope, all_of, kubelet, stop_for, stop_for_obstacles};
use crate::cli::change::engine::{Action, Approval, Journal, Next, Plan, Stage, Step, refusal};
use crate::cli::flags;
use crate::cli::task::Component::{self, ApiServer, Kubelet};
use crate::cli::task::{Change, Issuance, Program, Renewal, members};
use crate::cli::view::{CONTROL_PLANE_LABEL, KubeadmFile, NodeView, Role, Tried, View};
use crate::{Certificate, Error, text};

/// What the user has asked for.
pub(crate) struct Wish {
    /// Those of each selected kubelet, and those of each control-plane node.
    pub(crate) roles: BTreeSet<Role>,
    /// With none, all are due.
    pub(crate) due: Option<Due>,
}

pub(crate) fn renew(scope: Scope, wish: Wish) -> Plan {
    let wish = Rc::new(wish);
    Plan(vec![
        Box::new(RenewControlPlane(wish.clone())),
        Box::new(RenewKubelets(wish.clone(), scope)),
        Box::new(NameTheRest(wish, scope)),
    ])
}

struct RenewControlPlane(Rc<Wish>);

struct RenewKubelets(Rc<Wish>, Scope);

/// Comes last, so that no node holds up the others.
struct NameTheRest(Rc<Wish>, Scope);

impl Wish {
    /// Whether this node's certificate of this role is asked for, be it due or not.
    pub(crate) fn is_for(&self, node: &NodeView, role: Role) -> bool {
        let is_chosen =
            if role.is_kubelets() { node.is_selected } else { node.node.is_control_plane };
        is_chosen && self.roles.contains(&role)
    }

    /// What is left to renew. `None` if it is not known what is due.
    fn left(&self, node: &NodeView, component: Component) -> Option<BTreeSet<Role>> {
        let is_left = |role: &Role| {
            role.is_kubelets() == (component == Kubelet)
                && self.is_for(node, *role)
                && node.renewal(component) != Some(Tried::Renewed)
        };
        let asked = self.roles.iter().copied().filter(is_left).collect::<BTreeSet<_>>();
        match &self.due {
            Some(due) if !asked.is_empty() => due.on(node.name(), component),
            _ => Some(asked),
        }
    }

    fn change(&self, node: &NodeView, component: Component, program: Program) -> (String, Change) {
        let roles = self.left(node, component).unwrap_or_default();
        let renewal = Renewal { roles, within: self.due.as_ref().map(|due| due.within) };
        (node.name().to_owned(), Change::renewing(program, renewal))
    }

    fn has_work(&self, node: &NodeView, component: Component) -> bool {
        node.renewal(component).is_none()
            && self.left(node, component).is_some_and(|it| !it.is_empty())
    }

    /// Refuses if what this CA signs for `lifetime` would be due at once. `setting` gives that lifetime.
    fn check_would_last(
        &self,
        lifetime: Option<(Duration, &str)>,
        ca: Option<&str>,
    ) -> Result<(), Error> {
        let Some(due) = &self.due else { return Ok(()) };
        let within = text::span(due.within);
        if let Some((lifetime, setting)) = lifetime.filter(|(lifetime, _)| *lifetime <= due.within)
        {
            return Err(refusal(format!(
                "{setting} is {}, so a new certificate would end within {within} too; give \
                 --expiring-within less than that",
                text::span(lifetime)
            )));
        }
        match ca.and_then(last_end).filter(|end| *end <= due.limit) {
            Some(end) => Err(refusal(format!(
                "the cluster's CA ends at {}, so a new certificate would end within {within} too; \
                 replace it with `kubelet-certs rotate-ca`",
                text::time(end)
            ))),
            None => Ok(()),
        }
    }
}

impl Stage for RenewControlPlane {
    fn next(&self, view: &View, _: &Journal) -> Next {
        let is_able = |it: &&NodeView| !it.is_down && it.obstacle(ApiServer).is_none();
        let mut due = view.control_plane().filter(|node| self.0.has_work(node, ApiServer));
        match (due.find(is_able), view.kubeadm_config.issuance()) {
            (None, _) => Next::Done,
            (Some(_), Err(error)) => Next::Stop(error.to_string()),
            (Some(node), Ok(issuance)) => {
                let change = self.0.change(node, ApiServer, Program::ControlPlane(issuance));
                Next::Do(Step::new(
                    "Renew the control plane's certificates",
                    Action::Change(vec![change]),
                ))
            }
        }
    }

    fn check(&self, steps: &[Step], view: &View, _: &Journal) -> Result<Option<Approval>, Error> {
        let roles = roles(steps);
        let due = Vec::from_iter(KubeadmFile::leaves().filter(|it| roles.contains(&it.role)));
        if due.is_empty() {
            return Ok(None);
        }
        let Issuance { lifetime, .. } = view.kubeadm_config.issuance()?;
        // The other CAs are not published, so the agent looks at those.
        let ca = due.iter().any(|it| it.issuer == Role::Ca).then_some(&*view.authority);
        self.0.check_would_last(Some((lifetime, "kubeadm's certificateValidityPeriod")), ca)?;
        Ok(None)
    }
}

impl Stage for RenewKubelets {
    fn next(&self, view: &View, _: &Journal) -> Next {
        let Self(wish, scope) = self;
        let count =
            |tried| view.nodes.iter().filter(|it| it.renewal(Kubelet) == Some(tried)).count();
        let has_had_canary = count(Tried::Renewed) > 0;
        if !has_had_canary && count(Tried::InVain) >= MOST_IN_VAIN {
            return Next::Done;
        }
        let able =
            view.nodes.iter().filter(|it| wish.has_work(it, Kubelet) && scope.can_restart(it));
        let batch = next_batch(able, if has_had_canary { scope.batch } else { 1 }, &view.budgets);
        if batch.is_empty() {
            return Next::Done;
        }
        let changes = batch.iter().map(|node| wish.change(node, Kubelet, kubelet(node, view)));
        let which = [Role::KubeletClient, Role::KubeletServing].map(|it| wish.roles.contains(&it));
        let title = match which {
            [true, false] => "Renew the kubelet's client certificate",
            [false, true] => "Renew the kubelet's serving certificate",
            _ => "Renew the kubelet's certificates",
        };
        Next::Do(Step::new(title, Action::Change(changes.collect())))
    }

    fn check(&self, steps: &[Step], view: &View, _: &Journal) -> Result<Option<Approval>, Error> {
        if !roles(steps).iter().any(|role| role.is_kubelets()) {
            return Ok(None);
        }
        // Any of them can be the leader. With none, another signer answers, and the agent will tell.
        let signers = view.controller_managers.iter().map(|manager| {
            let given = manager.value("cluster-signing-duration");
            given.and_then(|it| flags::duration(it).ok()).unwrap_or(Issuance::YEAR)
        });
        let lifetime = signers.min().map(|it| (it, "the signer's --cluster-signing-duration"));
        self.0.check_would_last(lifetime, Some(&view.authority)).map(|()| None)
    }
}

impl Stage for NameTheRest {
    fn next(&self, view: &View, _: &Journal) -> Next {
        let Self(wish, scope) = self;
        let left = |component| {
            let is_left =
                move |it: &&NodeView| wish.left(it, component).is_none_or(|it| !it.is_empty());
            view.nodes.iter().filter(is_left)
        };
        let mut all = left(ApiServer).chain(left(Kubelet)).collect::<Vec<_>>();
        all.sort_by_key(|node| node.name());
        all.dedup_by_key(|node| node.name());
        let is_reached = |it: &&NodeView| !it.is_down && it.node.foreign_kind().is_none();
        let [control_plane, kubelets] =
            [ApiServer, Kubelet].map(|it| Vec::from_iter(left(it).filter(is_reached)));
        let is_unread =
            |it: &&NodeView| [ApiServer, Kubelet].iter().any(|part| wish.left(it, *part).is_none());
        let is_untried = |it: &&&NodeView| wish.has_work(it, Kubelet) && scope.can_restart(it);
        let wants_control_plane = wish.roles.iter().any(|role| !role.is_kubelets());
        let stops = [
            (wants_control_plane && view.control_plane().next().is_none()).then(|| {
                Next::Stop(format!("no Node has the label {CONTROL_PLANE_LABEL}; put that back"))
            }),
            stop_for_obstacles(ApiServer, &control_plane),
            stop_for_obstacles(Kubelet, &kubelets),
            stop_for(kubelets.iter().filter(is_untried).copied(), |nodes| {
                format!(
                    "it did not try {nodes}, since the first {MOST_IN_VAIN} kubelets got nothing"
                )
            }),
            scope.stop_for_pod_loss(&kubelets),
            stop_for(all.iter().copied().filter(|it| it.is_down), |nodes| {
                format!(
                    "a node is down or cut off ({nodes}); start it, run `sudo kubelet-certs status` \
                     on it if it does not report, and then run this again"
                )
            }),
            stop_for(all.iter().copied().filter(|it| it.node.is_windows && !it.is_down), |nodes| {
                format!("the pod does not run on Windows ({nodes}); pass -l kubernetes.io/os=linux")
            }),
            stop_for(all.iter().copied().filter(|it| !it.is_down && !is_reached(it)), |nodes| {
                format!("kubeadm has not set up {nodes}; leave such nodes out with -l")
            }),
            stop_for(all.iter().copied().filter(is_reached).filter(is_unread), |nodes| {
                format!(
                    "what is due on {nodes} is not known; `kubelet-certs list --from-nodes` says why"
                )
            }),
        ];
        all_of(stops).unwrap_or(Next::Done)
    }
}

fn roles(steps: &[Step]) -> BTreeSet<Role> {
    let renewals = steps.iter().flat_map(Step::changes).filter_map(|(_, change)| change.renewal());
    renewals.flat_map(|renewal| renewal.roles.iter().copied()).collect()
}

/// The end of the CA that lasts longest, in a PEM bundle.
fn last_end(bundle: &str) -> Option<SystemTime> {
    members(bundle).iter().map(Certificate::not_after).max()
}
