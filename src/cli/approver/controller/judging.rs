//! Takes a request through its stages, from undecided to written.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Stage;
use super::{Action, Controller, Write, WriteError};
use crate::backoff;
use crate::cli::policy::Decision;
use crate::clock::{Now, WAKE_UP};

impl Controller {
    pub(super) fn judge_due(&mut self, now: Now) {
        for requester in std::mem::take(&mut self.due) {
            self.judge_requests_of(&requester, now);
        }
    }

    /// The newest request comes first, and so has the first call on the requester's budgets.
    fn judge_requests_of(&mut self, user: &Arc<str>, now: Now) {
        let Some(requester) = self.queue.requesters.get_mut(user) else { return };
        for entry in &mut requester.entries {
            match entry.stage {
                Stage::Undecided => {}
                Stage::BackingOff(until) if now.mono >= until => entry.stage = Stage::Undecided,
                Stage::BackingOff(_) => {
                    self.postponed.insert(user.clone());
                    continue;
                }
                Stage::AwaitingRead(_) | Stage::AwaitingWrite | Stage::Writing => continue,
            }
            let verdict = self.policy.judge(&entry.request.examined, &self.snapshot, now.wall);
            entry.is_waiting = verdict.decision() == Decision::Wait;

            if !entry.is_waiting && !self.mode.is_dry_run {
                if !requester.writes.spend(now.mono) {
                    self.postponed.insert(user.clone());
                } else if entry.request.examined.is_ok() {
                    entry.stage = Stage::AwaitingRead(self.reads.want());
                } else {
                    // Nothing in the cluster can change this denial.
                    entry.stage = Stage::AwaitingWrite;
                    self.writes.want_turn(user);
                }
                continue;
            }

            let last = entry.reported.as_deref();
            let is_new = last.is_none_or(|(reported, _)| *reported != verdict);
            let is_expiring = last.is_some_and(|(_, at)| now.mono >= *at + REPOST_AFTER);
            if !is_new && !is_expiring {
                continue;
            }
            if !requester.reports.spend(now.mono) {
                self.postponed.insert(user.clone());
                continue;
            }
            if is_new {
                self.outbox.report(&entry.request, &verdict, None);
            }
            if !self.mode.is_dry_run {
                self.outbox.queue_post(&entry.request, verdict.clone());
            }
            entry.reported = Some(Box::new((verdict, now.mono)));
        }
    }

    /// A read that has failed lets its verdicts go on too: an approval then turns into a wait.
    pub(super) fn read_ended(&mut self) {
        let ended = self.reads.ended();
        for (user, requester) in &mut self.queue.requesters {
            for entry in &mut requester.entries {
                if matches!(entry.stage, Stage::AwaitingRead(awaited) if awaited <= ended) {
                    entry.stage = Stage::AwaitingWrite;
                    self.writes.want_turn(user);
                }
            }
        }
    }

    pub(super) fn start_writes(&mut self, now: Now) {
        while let Some(user) = self.writes.next_turn(now.mono) {
            let Some(requester) = self.queue.requesters.get_mut(&user) else { continue };
            let entries = requester.entries.iter_mut();
            for entry in entries.filter(|entry| entry.stage == Stage::AwaitingWrite) {
                let verdict = self.policy.judge(&entry.request.examined, &self.snapshot, now.wall);
                if verdict.decision() == Decision::Wait {
                    entry.stage = Stage::Undecided;
                    self.due.insert(user.clone());
                    continue;
                }
                entry.stage = Stage::Writing;
                let write = Write { request: entry.request.clone(), verdict };
                self.outbox.actions.push(Action::Write(write));
                self.writes.started(user, now.mono);
                break;
            }
        }
    }

    pub(super) fn write_ended(&mut self, write: Write, result: Result<(), WriteError>, now: Now) {
        let Write { request, verdict } = write;
        let user = &request.id.requester;
        self.writes.ended(user);
        self.outbox.report(&request, &verdict, result.clone().err());
        let is_outage = matches!(result, Err(WriteError::Failed { .. }));
        let may_work_later = match result {
            Ok(()) => {
                self.writes.succeeded();
                self.writes_problem = None;
                self.outbox.queue_post(&request, verdict);
                false
            }
            Err(WriteError::Conflict) => false,
            // An admission policy may relent. Meanwhile we are ready for the other requests.
            Err(WriteError::Refused(_)) => true,
            Err(WriteError::Failed { cause, retry_after }) => {
                self.writes.failed(user, retry_after, now.mono);
                self.writes_problem = Some(cause);
                true
            }
        };

        // A newer version of the request has its own way to go.
        let entry = self.queue.entry(&request.id).filter(|it| Arc::ptr_eq(&it.request, &request));
        match entry {
            Some(entry) if may_work_later && !self.mode.is_once => {
                entry.failed_writes += 1;
                entry.has_met_an_outage = is_outage;
                let wait = backoff::doubling(FIRST_RETRY, WAKE_UP, entry.failed_writes);
                entry.stage = Stage::BackingOff(now.mono + wait);
                self.postponed.insert(user.clone());
            }
            Some(_) => self.queue.remove(&request.id),
            None => {}
        }
        let remaining = self.queue.requesters.get(user).map_or(&[][..], |it| &it.entries);
        if remaining.iter().any(|entry| entry.stage == Stage::AwaitingWrite) {
            self.writes.want_turn(user);
        }
    }
}

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Kubernetes drops an Event after an hour.
const REPOST_AFTER: Duration = Duration::from_mins(30);
