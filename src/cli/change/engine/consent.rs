//! What the user has agreed to. The engine does nothing that this does not cover.

use std::collections::HashSet;

use super::step::{Action, Step};
use crate::cli::task::Component;
use crate::cli::view::View;

#[derive(Default)]
pub(super) struct Consent(HashSet<Item>);

/// A thing that is done or lost. How the nodes fall into batches is not one.
#[derive(PartialEq, Eq, Hash)]
enum Item {
    Step { title: String, node: Option<String> },
    NoApiServer,
    LostPod(String),
}

impl Consent {
    pub(super) fn give(&mut self, steps: &[Step], view: &View) {
        self.0.extend(steps.iter().flat_map(|step| items(step, view)));
    }

    pub(super) fn covers(&self, step: &Step, view: &View) -> bool {
        items(step, view).iter().all(|item| self.0.contains(item))
    }
}

fn items(step: &Step, view: &View) -> Vec<Item> {
    let on = |node: Option<&String>| Item::Step { title: step.title.clone(), node: node.cloned() };
    match &step.action {
        // These change nothing but the journal.
        Action::None | Action::Inspect(_) | Action::Collect(_) => Vec::new(),
        Action::EditTemplate(..)
        | Action::Install(_)
        | Action::Remove(_)
        | Action::Ca(_)
        | Action::SwitchScraper(_)
        | Action::RestoreScraper(_) => vec![on(None)],
        Action::Change(changes) => {
            let mut items = Vec::new();
            for (node, change) in changes {
                items.push(on(Some(node)));
                items.extend(change.stops_the_api().then_some(Item::NoApiServer));
                if change.restarts(Component::Kubelet) {
                    let lost = view.node(node).into_iter().flat_map(|it| it.rejected_pods());
                    items.extend(lost.map(|(pod, _)| Item::LostPod(pod.clone())));
                }
            }
            items
        }
    }
}
