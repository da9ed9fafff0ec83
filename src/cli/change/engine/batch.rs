//! Sends pods to some nodes at once, or takes over those of an earlier run.

use futures_util::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::journal::Journal;
use super::objects::update_journal;
use super::pod::{self, change_of, edit_of};
use super::rights;
use super::session::{Session, failure};
use super::waiting::{AtWork, CALLS_AT_ONCE, summary};
use crate::Error;
use crate::cli::client::PODS;
use crate::cli::survey::read_running_configuration;
use crate::cli::task::{Assignment, Outcome, Program, Task};
use crate::cli::view::OwnPod;

impl Session<'_> {
    /// Fails, once every pod has ended, if any of them has failed.
    pub(super) async fn send(&mut self, assignments: Vec<Assignment>) -> Result<(), Error> {
        let changes = || assignments.iter().filter_map(|it| edit_of(&it.task));
        if changes().next().is_some() {
            let begin = |journal: &mut Journal| {
                self.note_image(journal);
                changes().for_each(|(node, change)| journal.begin(node, change));
            };
            self.journal = update_journal(&self.client, begin).await?;
        }
        for (_, change) in changes() {
            rights::grant(&self.client, change).await?;
        }
        let created = stream::iter(&assignments).map(|assignment| self.create(assignment));
        let refusals = created.buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await;

        let mut at_work = AtWork::new();
        let mut ended = Vec::new();
        for (assignment, refusal) in assignments.into_iter().zip(refusals) {
            match refusal? {
                Some(reason) => ended.push((assignment, Outcome::Refused { reason })),
                None => drop(at_work.insert(assignment.task.node.clone(), assignment)),
            }
        }
        let mut failures = self.take_in(&ended).await?;
        failures.extend(self.await_pods(at_work).await?);
        if failures.is_empty() {
            return Ok(());
        }
        Err(failure(format!("{}; fix that, and run this again", summary(&failures))))
    }

    /// Waits for the pods of an earlier run. What went wrong for that one is tried again.
    pub(super) async fn collect(&mut self, nodes: &[String]) -> Result<(), Error> {
        let wanted = |pod: OwnPod| {
            nodes
                .contains(&pod.node)
                .then(|| (pod::assignment_of(&pod).map(slim), pod.node, pod.name))
        };
        let mut at_work = AtWork::new();
        for (assignment, node, name) in pod::list_ours(&self.client, wanted).await? {
            let assignment = assignment.ok_or_else(|| {
                Error::invalid(format!(
                    "the pod kube-system/{name} is not this release's; delete it"
                ))
            })?;
            let Some((_, change)) = change_of(&assignment.task) else {
                // An inspection may have been for another plan, and has nothing to finish.
                self.remove(&name, true).await?;
                continue;
            };
            // An interrupted run has taken its pod's rights away.
            if self.view.node(&node).is_some_and(|it| it.node.is_control_plane) {
                rights::grant(&self.client, change).await?;
            }
            at_work.insert(node, assignment);
        }
        self.await_pods(at_work).await?;
        // It may have renewed other certificates, or long ago.
        for name in nodes {
            if let Some(node) = self.view.node_mut(name) {
                node.renewals.clear();
                node.obstacles.clear();
                node.standings.clear();
            }
        }
        let this_run = &mut self.view.ca.this_run;
        (this_run.endorsed, this_run.callers_certificate) = (None, None);
        this_run.recipients.clear();
        Ok(())
    }

    /// Deletes the pods of a change of CA on nodes that are down or given up. When such a node came
    /// back, its pod would do the work of a stage that may since have been undone.
    pub(super) async fn withdraw_ca_pods(&self) -> Result<(), Error> {
        let is_left = |pod: &OwnPod| {
            let is_reached =
                self.view.node(&pod.node).is_some_and(|it| it.is_selected && !it.is_down);
            let changes_ca =
                |it: Assignment| it.task.work.changes().iter().any(|it| it.ca_task().is_some());
            !is_reached && pod::assignment_of(pod).is_some_and(changes_ca)
        };
        for name in pod::list_ours(&self.client, |pod| is_left(&pod).then_some(pod.name)).await? {
            self.remove(&name, true).await?;
        }
        Ok(())
    }

    /// Returns why there is no such pod, if there is none.
    async fn create(&self, assignment: &Assignment) -> Result<Option<String>, Error> {
        let mut assignment = assignment.clone();
        let Task { node, work } = &mut assignment.task;
        for change in work.changes_mut() {
            if let Program::Kubelet { running, .. } = &mut change.program {
                *running = read_running_configuration(&self.client.api, node).await;
            }
        }
        let node = &assignment.task.node;
        let mut pod = pod::spec(&assignment, &self.image);
        for name in [pod::name(node), pod::spare_name(node)] {
            pod.metadata.name = Some(name.clone());
            match self.client.create::<IgnoredAny>(PODS, &pod).await {
                Ok(Some(_)) => return Ok(None),
                Ok(None) => {}
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    return Ok(Some(format!("the cluster refuses its pod: {error}")));
                }
                Err(error) => return Err(error.into()),
            }
            match self.client.get::<OwnPod>(&format!("{PODS}/{name}")).await? {
                // Only the answer to an earlier try was lost.
                Some(it)
                    if pod::is_ours(&it)
                        && pod::assignment_of(&it).as_ref() == Some(&assignment) =>
                {
                    return Ok(None);
                }
                Some(it) if !it.is_static => break,
                _ => {}
            }
        }
        Ok(Some(format!("another pod has the name kube-system/{}; delete it", pod::name(node))))
    }
}

/// Drops the kubelet's configuration, which is large and only for the agent.
fn slim(mut assignment: Assignment) -> Assignment {
    for change in assignment.task.work.changes_mut() {
        if let Program::Kubelet { running, .. } = &mut change.program {
            *running = None;
        }
    }
    assignment
}
