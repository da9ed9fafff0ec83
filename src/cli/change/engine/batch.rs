//! Sends pods to some nodes at once, and takes in their outcomes.

use std::collections::BTreeMap;
use std::path::{Component as PathPart, PathBuf};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::console::Event;
use super::forecast::learn;
use super::journal::Journal;
use super::objects::update_journal;
use super::session::{Session, failure};
use super::{pod, rights};
use crate::cli::client::{PODS, POLL};
use crate::cli::survey::{read_node, read_running_configuration};
use crate::cli::task::{
    Access, Assignment, Change, Component, Inspection, Outcome, Program, RECOVERY, RELEASE,
    SHUTDOWN, Task, Work,
};
use crate::cli::view::{ApiServer, OwnPod, Progress, Serving};
use crate::{Error, text};

/// For the image's pull, above all.
const START: Duration = Duration::from_secs(180);
const REMOVAL: Duration = Duration::from_secs(90);
/// How often a node whose pod has not ended is checked for being down.
const NODE_CHECK: Duration = Duration::from_secs(10);
const CALLS_AT_ONCE: usize = 16;
/// A node writes its own outcome, and may not fill this program's memory with folders.
const MOST_FOLDERS: usize = 16;

/// The assignments whose pods have not ended, by node.
type AtWork = BTreeMap<String, Assignment>;

impl Session<'_> {
    /// Fails, once every pod has ended, if any of them has failed.
    pub(super) async fn send(&mut self, assignments: Vec<Assignment>) -> Result<(), Error> {
        let changes = || assignments.iter().filter_map(|it| change_of(&it.task));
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
            nodes.contains(&pod.node).then(|| (pod::assignment_of(&pod).map(slim), pod.node))
        };
        let mut at_work = AtWork::new();
        for (assignment, node) in pod::list_ours(&self.client, wanted).await? {
            let assignment = assignment.ok_or_else(|| {
                let name = pod::name(&node);
                Error::invalid(format!(
                    "the pod kube-system/{name} is not this release's; delete it"
                ))
            })?;
            // An interrupted run has taken its pod's rights away.
            if let Some((_, change)) = change_of(&assignment.task)
                && self.view.node(&node).is_some_and(|it| it.node.is_control_plane)
            {
                rights::grant(&self.client, change).await?;
            }
            at_work.insert(node, assignment);
        }
        self.await_pods(at_work).await.map(drop)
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
        match self.client.create::<IgnoredAny>(PODS, &pod::spec(&assignment, &self.image)).await {
            Ok(Some(_)) => return Ok(None),
            Ok(None) => {}
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                return Ok(Some(format!("the cluster refuses its pod: {error}")));
            }
            Err(error) => return Err(error.into()),
        }
        // Only the answer to an earlier try was lost, unless this is somebody else's pod.
        let holder = self.client.get::<OwnPod>(&pod::path(node)).await?;
        let holder = holder.filter(pod::is_ours).and_then(|it| pod::assignment_of(&it));
        let name = pod::name(node);
        Ok((holder.as_ref() != Some(&assignment))
            .then(|| format!("another pod has the name kube-system/{name}; delete it")))
    }

    /// Notes each outcome, and only then removes its pod. Returns a sentence for each failure.
    ///
    /// A pod that may still be at work is an error, and is left to finish or undo its edit.
    async fn await_pods(&mut self, mut at_work: AtWork) -> Result<Vec<String>, Error> {
        let start = Instant::now();
        let mut node_check = start + NODE_CHECK;
        let (mut failures, mut unfinished) = (Vec::new(), Vec::new());
        while !at_work.is_empty() {
            // A long list takes the API server longer, so it is asked for less often.
            sleep(POLL * (1 + at_work.len() as u32 / 50)).await;
            let state = |pod: OwnPod| {
                let outcome = outcome(&pod, at_work.get(&pod.node)?, start.elapsed());
                Some((pod.node, (outcome, matches!(pod.progress, Progress::Succeeded(_)))))
            };
            let mut states = BTreeMap::from_iter(pod::list_ours(&self.client, state).await?);
            let (mut ended, mut removals) = (Vec::new(), Vec::new());
            for (node, assignment) in std::mem::take(&mut at_work) {
                match states.remove(&node) {
                    None => failures
                        .push(format!("{node}: its pod was deleted, and so undoes its edit")),
                    Some((None, _)) => drop(at_work.insert(node, assignment)),
                    Some((Some(outcome), has_exited)) => {
                        ended.push((assignment, outcome));
                        removals.push(Ok((node, has_exited)));
                    }
                }
            }
            failures.extend(self.take_in(&ended).await?);
            let remove =
                async |(node, has_exited): (String, bool)| self.remove(&node, has_exited).await;
            stream::iter(removals).try_for_each_concurrent(CALLS_AT_ONCE, remove).await?;

            if Instant::now() >= node_check {
                for (node, assignment) in std::mem::take(&mut at_work) {
                    match self.why_give_up(&assignment, start.elapsed()).await? {
                        Some(why) => unfinished.push(format!("{node}: {why}")),
                        None => drop(at_work.insert(node, assignment)),
                    }
                }
                node_check = Instant::now() + NODE_CHECK;
            }
        }
        if unfinished.is_empty() {
            return Ok(failures);
        }
        Err(failure(format!(
            "{}; its pod is left to finish or undo its edit, so run this again once it can",
            summary(&unfinished)
        )))
    }

    async fn why_give_up(
        &self,
        Assignment { task, timeout, .. }: &Assignment,
        waited: Duration,
    ) -> Result<Option<&'static str>, Error> {
        if waited > (START + 2 * SHUTDOWN + RECOVERY).saturating_add(*timeout) {
            return Ok(Some("the node has not reported in time"));
        }
        // While the only API server is away, no node can report.
        if pod::api_server_of(task).is_some() {
            return Ok(None);
        }
        let node = read_node(&self.client, &task.node).await?;
        Ok(node.is_none_or(|it| it.is_down(SystemTime::now())).then_some("the node has gone down"))
    }

    /// Returns a sentence for each failure.
    async fn take_in(&mut self, ended: &[(Assignment, Outcome)]) -> Result<Vec<String>, Error> {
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
                self.await_mirror_pod(node, shows(change.turns_on())).await
            }
            // What has to be reported is the failure, even if the pod never catches up.
            Outcome::Undone { .. } => {
                self.await_mirror_pod(node, shows(!change.turns_on())).await.or(Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// Frees the pod's name. One that may be running gets the time to undo its edit.
    async fn remove(&self, node: &str, has_exited: bool) -> Result<(), Error> {
        let path = pod::path(node);
        self.client.delete_with_grace(&path, has_exited.then_some(0)).await?;
        let deadline = Instant::now() + REMOVAL;
        while self.client.get::<IgnoredAny>(&path).await?.is_some() {
            if Instant::now() > deadline {
                let name = pod::name(node);
                return Err(failure(format!(
                    "the pod {name} does not end; see its node's kubelet"
                )));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

/// How a pod has ended, if it has. `waited` is how long it has been watched.
fn outcome(pod: &OwnPod, assignment: &Assignment, waited: Duration) -> Option<Outcome> {
    let work = &assignment.task.work;
    let failed = |may_have_begun: bool, reason: String| match work {
        Work::Make(_) if may_have_begun => Outcome::Stuck { reason },
        _ => Outcome::Refused { reason },
    };
    let cure = || format!("give --image an image of {RELEASE}");
    Some(match &pod.progress {
        Progress::Succeeded(message) => {
            let outcome = assignment.outcome(message).filter(|it| it.answers(work));
            outcome.unwrap_or_else(|| failed(true, format!("the pod left no report; {}", cure())))
        }
        Progress::Crashed(words) => {
            let image = text::printable(&pod.image);
            failed(true, format!("{image} has failed ({words}); {}", cure()))
        }
        Progress::Unstartable(reason) => failed(pod.has_run, reason.clone()),
        // Its container may be running all the same, if the kubelet could not say so.
        Progress::Pending if waited > START => failed(
            true,
            "the pod was not seen to start; see `kubectl -n kube-system get events`".to_owned(),
        ),
        Progress::Pending | Progress::Running => return None,
    })
}

fn change_of(task: &Task) -> Option<(&str, &Change)> {
    match &task.work {
        Work::Make(change) => Some((&task.node, change)),
        Work::Inspect(_) => None,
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

/// Each failure has been told on a line of its own, so a few stand for the rest.
fn summary(failures: &[String]) -> String {
    const SHOWN: usize = 3;
    let shown = failures.iter().take(SHOWN).map(String::as_str).collect::<Vec<_>>().join("; ");
    match failures.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
