//! When to judge, write and report: events and time in, actions and a deadline out.
//!
//! A request is judged against the snapshot whenever either changes, which costs no call. If the
//! verdict is final, the protected addresses are read anew, so that they are never older than the
//! request. It is judged once more when its turn to be written comes.

mod budget;
mod judging;
mod outbox;
mod protocol;
mod queue;
mod reads;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use outbox::Outbox;
use queue::{Queue, Stage};
use reads::Reads;
use writes::Writes;

use crate::cli::policy::{Policy, RulingReason, Snapshot, Source, Update};
use crate::clock::{Now, WAKE_UP};
use crate::{node, text};

pub(crate) use protocol::{Action, Event, Mode, Observed, Outcome, Post, Write, WriteError};
pub(crate) use queue::PendingRequest;

/// Call [`Self::poll`] after any number of [`Self::handle`]s, and at [`Self::deadline`].
pub(super) struct Controller {
    policy: Policy,
    mode: Mode,
    snapshot: Snapshot,
    queue: Queue,
    /// The requesters whose requests are to be judged now.
    due: BTreeSet<Arc<str>>,
    /// Those that have used up a budget or are backing off, and are looked at in the next review.
    postponed: BTreeSet<Arc<str>>,
    /// Whether the next review takes in every request.
    has_snapshot_changed: bool,
    next_review: Duration,
    next_refresh: Duration,
    reads: Reads,
    writes: Writes,
    outbox: Outbox,
    requests_problem: Option<String>,
    writes_problem: Option<String>,
}

impl Controller {
    pub(super) fn new(policy: Policy, mode: Mode, mut rng: fastrand::Rng) -> Self {
        let mut reads = Reads::new(rng.fork());
        // A single run reads the whole snapshot before it polls.
        if !mode.is_once {
            reads.want();
        }
        Self {
            snapshot: policy.empty_snapshot(),
            queue: Queue::default(),
            due: BTreeSet::new(),
            postponed: BTreeSet::new(),
            has_snapshot_changed: false,
            next_review: Duration::ZERO,
            next_refresh: refresh_interval(&policy),
            reads,
            writes: Writes::new(rng),
            outbox: Outbox::default(),
            requests_problem: Some(READING_REQUESTS.to_owned()),
            writes_problem: None,
            policy,
            mode,
        }
    }

    pub(super) fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Snapshot(update) => self.update_snapshot(update, now),
            Event::RequestListStarted => self.queue.start_list(),
            Event::RequestListed(Observed::Pending(request)) => {
                if !self.queue.is_watched(&request.id) {
                    self.observe(Observed::Pending(request), now);
                }
            }
            // The end of the list removes it, if it is queued.
            Event::RequestListed(Observed::Closed(_)) => {}
            Event::RequestListed(observed) | Event::RequestChanged(observed) => {
                self.observe(observed, now);
            }
            Event::RequestListEnded => {
                self.queue.end_list();
                self.requests_problem = None;
            }
            Event::RequestsUnreadable(cause) => {
                if self.requests_problem.as_ref() != Some(&cause) {
                    self.warn(cause.clone());
                }
                self.requests_problem = Some(cause);
            }
            Event::WriteEnded(write, result) => self.write_ended(write, result, now),
            Event::PostEnded(result) => self.outbox.post_ended(result),
        }
    }

    pub(super) fn poll(&mut self, now: Now) -> Vec<Action> {
        if now.mono >= self.next_refresh {
            self.refresh(now);
        }
        // A verdict from half a list, or from a broken watch, could miss another Node's claim.
        while self.snapshot.is_settled() {
            if self.is_review_due(now) {
                self.review(now);
            }
            self.judge_due(now);
            self.start_writes(now);
            // A verdict may have turned into a wait while it queued for its write.
            if self.due.is_empty() && !self.is_review_due(now) {
                break;
            }
        }
        if self.reads.start(now.mono) {
            self.outbox.actions.push(Action::ReadProtectedAddresses);
        }
        // Nodes are waiting for the verdicts, and nobody is for the Events.
        if !self.writes.has_backlog() {
            self.outbox.start_posts();
        }
        std::mem::take(&mut self.outbox.actions)
    }

    /// The monotonic time by which to poll again.
    pub(super) fn deadline(&self) -> Duration {
        let mut deadlines = vec![self.reads.next_at()];
        if self.snapshot.is_settled() {
            deadlines.extend([self.review_at(), self.writes.next_turn_at()]);
        }
        deadlines.into_iter().flatten().fold(self.next_refresh, Duration::min)
    }

    /// Why the approver is not ready, if it is not.
    pub(super) fn problem(&self) -> Option<String> {
        let own = || self.requests_problem.clone().or_else(|| self.writes_problem.clone());
        self.snapshot.problem().or_else(own)
    }

    pub(super) fn count_waiting(&self) -> usize {
        self.queue.entries().filter(|entry| entry.is_waiting).count()
    }

    /// After a poll, whether a single run has done all that it can.
    pub(super) fn is_finished(&self, now: Now) -> bool {
        let has_work = !self.reads.is_idle() || self.writes.has_backlog();
        let is_stuck = !self.snapshot.is_settled() || self.writes.is_paused(now.mono);
        let is_calling = self.writes.is_any_under_way() || self.outbox.is_posting();
        !is_calling && (!has_work || is_stuck)
    }

    fn update_snapshot(&mut self, update: Update, now: Now) {
        let mut changed_node = None;
        match &update {
            Update::Node(node) => changed_node = Some(node.name.clone()),
            Update::Inventory(evidence) => {
                self.inform(format!("the inventory has {} nodes", evidence.len()));
            }
            Update::ProtectedAddresses(protected) => {
                if *protected != self.snapshot.protected {
                    self.inform(protected.to_string());
                }
                self.read_ended();
            }
            Update::Failed(source, cause) => {
                if self.snapshot.failure(*source) != Some(cause) {
                    self.warn(cause.clone());
                }
                if *source == Source::ProtectedAddresses {
                    self.read_ended();
                    if !self.mode.is_once {
                        self.reads.retry(now.mono);
                    }
                }
            }
            _ => {}
        }
        if !self.snapshot.apply(update, now.wall) {
            return;
        }
        self.has_snapshot_changed = true;
        // A node's own requests do not wait for the review, as it is often about to catch up.
        if let Some(node) = changed_node {
            let user = format!("{}{node}", node::USER_PREFIX);
            if let Some((requester, _)) = self.queue.requesters.get_key_value(user.as_str()) {
                self.due.insert(requester.clone());
            }
        }
    }

    fn observe(&mut self, observed: Observed, now: Now) {
        match observed {
            Observed::Closed(id) => self.queue.close(&id),
            Observed::Skipped(id) => self.skip(id.requester, 1, now),
            Observed::Pending(request) => {
                let denial = request.examined.as_ref().err();
                let is_a_nodes = denial.is_none_or(|it| it.reason != RulingReason::NotANode);
                // Other software files requests with this signer, and approves them itself.
                if !is_a_nodes && !self.policy.deny_non_nodes {
                    return;
                }
                let requester = request.id.requester.clone();
                let skipped = self.queue.insert(request);
                if skipped > 0 {
                    self.skip(requester.clone(), skipped, now);
                }
                self.due.insert(requester);
            }
        }
    }

    fn skip(&mut self, requester: Arc<str>, count: usize, now: Now) {
        let quoted = text::quoted(&requester);
        if self.queue.requesters.entry(requester).or_default().warnings.spend(now.mono) {
            self.warn(format!(
                "{quoted} has submitted too many requests, or too large ones; only its newest are \
                 judged, and Kubernetes removes the others after a day"
            ));
        }
        self.outbox.count_skipped(count);
    }

    /// A wait can end with no event: a Node goes stale, or an address stops being protected.
    fn refresh(&mut self, now: Now) {
        self.next_refresh = now.mono + refresh_interval(&self.policy);
        self.queue.prune(now.mono);
        if self.queue.entries().all(|entry| !entry.has_met_an_outage) {
            self.writes_problem = None;
        }
        if self.queue.entries().any(|entry| entry.stage == Stage::Undecided) {
            self.has_snapshot_changed = true;
            self.reads.want();
        }
    }

    fn review_at(&self) -> Option<Duration> {
        (self.has_snapshot_changed || !self.postponed.is_empty()).then_some(self.next_review)
    }

    fn is_review_due(&self, now: Now) -> bool {
        self.review_at().is_some_and(|at| now.mono >= at)
    }

    fn review(&mut self, now: Now) {
        self.next_review = now.mono + SHORTEST_REVIEW_GAP;
        self.due.append(&mut self.postponed);
        if std::mem::take(&mut self.has_snapshot_changed) {
            let pending = self.queue.requesters.iter().filter(|(_, it)| !it.entries.is_empty());
            self.due.extend(pending.map(|(requester, _)| requester.clone()));
        }
    }

    fn inform(&mut self, message: String) {
        self.outbox.actions.push(Action::Inform(message));
    }

    fn warn(&mut self, message: String) {
        self.outbox.actions.push(Action::Warn(message));
    }
}

fn refresh_interval(policy: &Policy) -> Duration {
    policy.stale_node_after.map_or(WAKE_UP, |limit| limit.clamp(Duration::from_secs(1), WAKE_UP))
}

/// A Node that keeps changing must not have us judge every other node's requests each time.
const SHORTEST_REVIEW_GAP: Duration = Duration::from_millis(500);
const READING_REQUESTS: &str = "still reading the requests";
