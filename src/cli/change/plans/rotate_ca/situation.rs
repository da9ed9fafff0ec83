//! What each part of the plan goes by, and how it makes a step.

use crate::Certificate;
use crate::certificate::Pair;
use crate::cli::change::engine::{Action, Next, Note, Step};
use crate::cli::change::plans::switch::{Scope, kubelet};
use crate::cli::task::Component::{ApiServer, Kubelet};
use crate::cli::task::{Authorities, Ca, CaTask, CaWork, Change, Component, Issuance, Program};
use crate::cli::view::{CaChange, CaStage, NodeView, View};

/// What the user has asked for.
pub(crate) struct CaWish {
    pub(crate) stage: CaStage,
    /// The cluster's CA, and the new one if it is made or given.
    pub(crate) authorities: Authorities,
    /// The operator's own CA.
    pub(crate) given: Option<Pair>,
    /// `None` if the caller can go on as they are.
    pub(crate) hand_over: Option<HandOver>,
}

/// The caller's next kubeconfig.
pub(crate) struct HandOver {
    pub(crate) file: String,
    /// The certificate that has to be replaced, and the DER public key for the new one.
    pub(crate) request: Option<(Certificate, Vec<u8>)>,
}

pub(super) struct Situation<'a> {
    pub(super) wish: &'a CaWish,
    pub(super) scope: Scope,
    pub(super) view: &'a View,
    pub(super) record: &'a CaChange,
    pub(super) issuance: Issuance,
}

/// A look at each node that can be looked at, and has not been.
pub(crate) fn looks(
    view: &View,
    authorities: &Authorities,
    issuance: Issuance,
) -> Vec<(String, Vec<Change>)> {
    let look = |node: &NodeView| {
        let unseen =
            node.components().filter(|it| is_reached(node, *it) && node.standing(*it).is_none());
        let task = || CaTask { authorities: authorities.clone(), work: CaWork::Look };
        let changes = Vec::from_iter(
            unseen.map(|it| Change::of_ca(program(node, it, view, issuance), task())),
        );
        (!changes.is_empty()).then(|| (node.name().to_owned(), changes))
    };
    view.nodes.iter().filter_map(look).collect()
}

/// Whether nothing is known to keep a pod from working there. A node that is given up gets none.
pub(super) fn is_reached(node: &NodeView, component: Component) -> bool {
    node.is_selected
        && !node.is_down
        && node.node.foreign_kind().is_none()
        && node.obstacle(component).is_none()
}

fn program(node: &NodeView, component: Component, view: &View, issuance: Issuance) -> Program {
    match component {
        Kubelet => kubelet(node, view),
        ApiServer => Program::ControlPlane(issuance),
    }
}

/// A node that has not been seen has done nothing.
pub(super) fn has_done(node: &NodeView, component: Component, work: &CaWork) -> bool {
    node.standing(component).is_some_and(|it| it.has_done(work))
}

impl<'a> Situation<'a> {
    /// The CA that this stage heads for.
    pub(super) fn goal(&self) -> Ca {
        self.wish.stage.goal()
    }

    /// Those that are not given up.
    pub(super) fn nodes(&self) -> impl Iterator<Item = &'a NodeView> + Clone + use<'a> {
        self.view.nodes.iter().filter(|it| it.is_selected)
    }

    pub(super) fn control_plane(&self) -> impl Iterator<Item = &'a NodeView> + Clone + use<'a> {
        self.nodes().filter(|it| it.node.is_control_plane)
    }

    pub(super) fn on(
        &self,
        nodes: &[&NodeView],
        component: Component,
        title: impl Into<String>,
        work: CaWork,
    ) -> Next {
        let task = CaTask { authorities: self.record.authorities.clone(), work };
        let change = |node: &&NodeView| {
            let program = program(node, component, self.view, self.issuance);
            (node.name().to_owned(), Change::of_ca(program, task.clone()))
        };
        Next::Do(Step::new(title, Action::Change(nodes.iter().map(change).collect())))
    }

    /// A kubelet renews when it likes, so what it held before a signer changed says nothing.
    pub(super) fn look_again(&self) -> Option<Next> {
        let is_due = |it: &&NodeView| {
            is_reached(it, Kubelet) && self.view.ca.this_run.seen_too_early.contains(it.name())
        };
        let task = CaTask { authorities: self.record.authorities.clone(), work: CaWork::Look };
        let look = |node: &NodeView| {
            (node.name().to_owned(), vec![Change::of_ca(kubelet(node, self.view), task.clone())])
        };
        let looks = self.nodes().filter(is_due).map(look).collect::<Vec<_>>();
        let title = "See again which certificates are in use";
        (!looks.is_empty()).then(|| Next::Do(Step::new(title, Action::Inspect(looks))))
    }

    /// A step that writes the record so, unless it is so already.
    pub(super) fn note(&self, title: &str, change: impl FnOnce(&mut CaChange)) -> Option<Next> {
        let mut record = self.record.clone();
        change(&mut record);
        let (before, after) = (self.record.progress, &mut record.progress);
        if (before.stage, before.is_complete) != (after.stage, after.is_complete) {
            after.since = self.view.ca.now;
        }
        (record != *self.record).then(|| noting(title, record))
    }
}

pub(super) fn noting(title: &str, record: CaChange) -> Next {
    Next::Do(Step { after: Some(Note::CaChange(record.into())), ..Step::new(title, Action::None) })
}
