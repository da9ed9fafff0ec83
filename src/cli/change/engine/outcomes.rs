//! Takes what the pods report into the journal and the view.

use std::path::{Component as PathPart, PathBuf};

use super::console::Event;
use super::forecast::learn;
use super::journal::Journal;
use super::objects::{mark_as_running, update_journal};
use super::pod::edit_of;
use super::session::Session;
use crate::cli::task::{Access, Assignment, Change, Component, Inspection, Outcome, Product, Work};
use crate::cli::view::{ApiServer, Serving};
use crate::{Error, text};

/// A node writes its own outcome, and may not ask for folders for ever.
const MOST_FOLDERS: usize = 8;

impl Session<'_> {
    /// Returns a sentence for each failure.
    pub(super) async fn take_in(
        &mut self,
        ended: &[(Assignment, Outcome)],
    ) -> Result<Vec<String>, Error> {
        let changes =
            || ended.iter().filter_map(|(it, outcome)| Some((edit_of(&it.task)?, outcome)));
        if changes().next().is_some() {
            let end = |journal: &mut Journal| {
                changes().for_each(|((node, change), outcome)| journal.end(node, change, outcome));
            };
            self.journal = update_journal(&self.client, end).await?;
        }
        let mut failures = Vec::new();
        for (Assignment { task, .. }, outcome) in ended {
            self.console.tell(Event::Ended(task, outcome))?;
            let node = task.node.as_str();
            match (&task.work, outcome) {
                (work, Outcome::NeedsFolders(folders)) => self.widen_access(node, work, folders),
                (Work::Inspect(changes), Outcome::Inspected(found)) => {
                    for (change, inspection) in changes.iter().zip(found) {
                        self.take_in_inspection(node, change.component(), inspection);
                    }
                }
                // One node may not keep the others from being changed.
                (work @ (Work::Inspect(_) | Work::Read(_)), _) => {
                    // An earlier look may be out of date.
                    self.view.node_mut(node).into_iter().for_each(|it| it.standings.clear());
                    self.obstruct(node, work, &outcome.failure().unwrap_or_default());
                }
                // Nor may one that works keep them from getting their certificates.
                (
                    work @ Work::Make(change),
                    Outcome::Refused { .. } | Outcome::Renewed(_) | Outcome::Ca(_),
                ) if !change.is_edit() => {
                    let reason = why_not_done(change, outcome);
                    reason.iter().for_each(|reason| self.obstruct(node, work, reason));
                    let refused = reason.map(|reason| Outcome::Refused { reason });
                    learn(&mut self.view, node, change, refused.as_ref().unwrap_or(outcome));
                }
                (Work::Make(change), _) => {
                    failures.extend(outcome.failure().map(|words| format!("{node}: {words}")));
                    learn(&mut self.view, node, change, outcome);
                    // The pod is removed all the same, or it would fail every later run too.
                    let followed = self.follow_api_server(node, change, outcome).await;
                    failures.extend(followed.err().map(|error| error.to_string()));
                }
            }
        }
        Ok(failures)
    }

    fn take_in_inspection(&mut self, name: &str, component: Component, found: &Inspection) {
        if component == Component::Kubelet {
            self.view.ca.this_run.seen_too_early.remove(name);
        }
        let Some(node) = self.view.node_mut(name) else { return };
        node.set_standing(component, None);
        match found {
            Inspection::Possible(access) => {
                self.access.insert((node.node.uid.clone(), component), access.clone());
            }
            Inspection::Obstructed { reason } => {
                node.obstacles.push((component, text::printable(reason)));
            }
            Inspection::Stands(standing, access) => {
                node.set_standing(component, Some(*standing));
                match access {
                    Ok(access) => {
                        self.access.insert((node.node.uid.clone(), component), access.clone());
                    }
                    Err(reason) => node.obstacles.push((component, text::printable(reason))),
                }
            }
            Inspection::OwnCertificate { file } => node.serving = Serving::OwnFile(file.clone()),
        }
    }

    fn obstruct(&mut self, node: &str, work: &Work, reason: &str) {
        if let Some(node) = self.view.node_mut(node) {
            let obstacle = |change: &Change| (change.component(), reason.to_owned());
            node.obstacles.extend(work.changes().iter().map(obstacle));
        }
    }

    /// Has the node inspected again, with these folders in sight.
    fn widen_access(&mut self, node: &str, work: &Work, folders: &[PathBuf]) {
        let first = Access::for_inspection();
        let most = first.reads.len() + MOST_FOLDERS;
        let reads = &mut self.wider_access.entry(node.to_owned()).or_insert(first).reads;
        let is_plain = |path: &&PathBuf| {
            path.is_absolute() && path.components().all(|part| part != PathPart::ParentDir)
        };
        let known = reads.len();
        reads.extend(folders.iter().filter(is_plain).take(most - known).cloned());
        if reads.len() == known {
            self.obstruct(node, work, "its files are in too many places; make the change by hand");
        }
        if let Some(node) = self.view.node(node) {
            self.access.retain(|(uid, _), _| *uid != node.node.uid);
        }
    }

    /// No later step, and no later run, may be decided from the mirror pod of the server before.
    async fn follow_api_server(
        &mut self,
        node: &str,
        change: &Change,
        outcome: &Outcome,
    ) -> Result<(), Error> {
        let is_believed = self.view.node(node).is_some_and(|it| it.node.is_control_plane);
        let shows = |verifies| move |server: &ApiServer| server.verifies() == verifies;
        match outcome {
            _ if !change.restarts(Component::ApiServer) || !change.is_edit() || !is_believed => {
                Ok(())
            }
            Outcome::Changed { .. } | Outcome::Unchanged => {
                // A kubelet that this server had refused can now be asked what it runs with.
                if !change.turns_on() {
                    let unasked = self.view.nodes.iter_mut().filter(|it| !it.serving.is_known());
                    unasked.for_each(|it| it.obstacles.retain(|(of, _)| *of != Component::Kubelet));
                }
                self.await_mirror_pod(node, shows(change.turns_on())).await?;
                let server = self.view.node(node).and_then(|it| it.api_server.as_deref());
                match server.filter(|server| server.is_pending) {
                    Some(server) => mark_as_running(&self.client, server).await,
                    None => Ok(()),
                }
            }
            // What has to be reported is the failure, even if the pod never catches up.
            Outcome::Undone { .. } => {
                self.await_mirror_pod(node, shows(!change.turns_on())).await.or(Ok(()))
            }
            _ => Ok(()),
        }
    }
}

fn why_not_done(change: &Change, outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::Renewed(new) => change.renewal()?.still_due(&new.certificates),
        Outcome::Ca(report) if !report.standing.has_done(&change.ca_task()?.work) => {
            let notes = match &report.product {
                Product::Renewed(renewed) => renewed.notes.join("; "),
                _ => String::new(),
            };
            let cure = if notes.is_empty() { "see `kubelet-certs status` on it" } else { &notes };
            Some(text::printable(&format!(
                "its pod has done what it can, and more is needed: {cure}"
            )))
        }
        Outcome::Refused { reason } => Some(text::printable(reason)),
        _ => None,
    }
}
