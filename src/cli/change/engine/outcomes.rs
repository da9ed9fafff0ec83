//! Takes what the pods report into the journal and the view.

use std::path::{Component as PathPart, PathBuf};

use super::console::Event;
use super::forecast::learn;
use super::journal::Journal;
use super::objects::update_journal;
use super::pod::{self, change_of};
use super::session::{Session, failure};
use crate::cli::task::{Access, Assignment, Change, Component, Inspection, Outcome, Work};
use crate::cli::view::{ApiServer, Serving};
use crate::{Error, text};

/// A node writes its own outcome, and may not fill this program's memory with folders.
const MOST_FOLDERS: usize = 16;

impl Session<'_> {
    /// Returns a sentence for each failure.
    pub(super) async fn take_in(
        &mut self,
        ended: &[(Assignment, Outcome)],
    ) -> Result<Vec<String>, Error> {
        let changes =
            || ended.iter().filter_map(|(it, outcome)| Some((change_of(&it.task)?, outcome)));
        if changes().next().is_some() {
            let end = |journal: &mut Journal| {
                changes().for_each(|((node, change), outcome)| journal.end(node, change, outcome));
            };
            self.journal = update_journal(&self.client, end).await?;
        }
        let mut failures = Vec::new();
        for (Assignment { task, .. }, outcome) in ended {
            self.console.tell(Event::Ended(task, outcome))?;
            failures.extend(outcome.failure().map(|words| format!("{}: {words}", task.node)));
            match (&task.work, outcome) {
                (_, Outcome::NeedsFolders(folders)) => self.widen_access(&task.node, folders),
                (Work::Inspect(changes), Outcome::Inspected(found)) => {
                    for (change, inspection) in changes.iter().zip(found) {
                        self.take_in_inspection(&task.node, change.component(), inspection);
                    }
                }
                (Work::Inspect(_), _) => {}
                (Work::Make(change), _) => {
                    learn(&mut self.view, &task.node, change, outcome);
                    self.follow_api_server(&task.node, change, outcome).await?;
                }
            }
        }
        Ok(failures)
    }

    fn take_in_inspection(&mut self, name: &str, component: Component, found: &Inspection) {
        let Some(node) = self.view.node_mut(name) else { return };
        match found {
            Inspection::Possible(access) => {
                self.access.insert((node.node.uid.clone(), component), access.clone());
            }
            Inspection::Obstructed { reason } => {
                node.obstacles.push((component, text::printable(reason)));
            }
            Inspection::OwnCertificate { file } => node.serving = Serving::OwnFile(file.clone()),
        }
    }

    /// Has the node inspected again, with these folders in sight.
    fn widen_access(&mut self, node: &str, folders: &[PathBuf]) {
        let access =
            self.wider_access.entry(node.to_owned()).or_insert_with(Access::for_inspection);
        let is_plain = |path: &&PathBuf| {
            path.is_absolute() && path.components().all(|part| part != PathPart::ParentDir)
        };
        access.reads.extend(folders.iter().filter(is_plain).take(MOST_FOLDERS).cloned());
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
        let shows = |verifies| {
            move |server: &ApiServer| server.verifies() == verifies && !server.is_pending
        };
        match outcome {
            _ if change.component() != Component::ApiServer || !is_believed => Ok(()),
            Outcome::Changed { .. } | Outcome::Unchanged => {
                self.await_mirror_pod(node, shows(change.turns_on())).await.map_err(|error| {
                    failure(format!(
                        "{error}. If its manifest has been written anew since the edit, first \
                         delete the pod kube-system/{}",
                        pod::name(node)
                    ))
                })
            }
            // What has to be reported is the failure, even if the pod never catches up.
            Outcome::Undone { .. } => {
                self.await_mirror_pod(node, shows(!change.turns_on())).await.or(Ok(()))
            }
            _ => Ok(()),
        }
    }
}
