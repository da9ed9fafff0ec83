//! The state machine.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::pace::{Bucket, refusal_wait};
use super::schedule::Schedule;
use super::{Action, Event, Held, Pacing, Refusal, Request, SKEW, Stage, Wanted};
use crate::backoff::Retry;
use crate::certificate::uncovered;
use crate::clock::Now;
use crate::condition::Condition;
use crate::{Name, Reason, SignerError, text};

/// Decides the life of one node's certificate.
///
/// After each [`handle`](Self::handle), call [`poll`](Self::poll) until it gives `None`, and then
/// sleep until the next event or the [`deadline`](Self::deadline). The monotonic time must not go
/// back. A deadline does not foresee a step of the wall clock, so the caller bounds its sleep.
#[derive(Debug)]
pub(crate) struct Rotation {
    pub(super) wanted: Option<Wanted>,
    pub(super) current: Option<(Held, Schedule)>,
    /// How many wanted names the current certificate lacks.
    pub(super) uncovered: usize,
    pub(super) work: Work,
    pub(super) refusal: Option<Refusal>,
    pub(super) node_trouble: Option<Condition>,
    pub(super) signer_trouble: Option<Condition>,
    pub(super) folder_trouble: Option<Condition>,
    forced: bool,
    /// While another program rotates in the folder: the end of its head start on a new address.
    yield_until: Option<Duration>,
    refused_until: Duration,
    bucket: Bucket,
    signer_retry: Retry,
    folder_retry: Retry,
    pacing: Pacing,
    rng: fastrand::Rng,
    outbox: VecDeque<Action>,
}

#[derive(Debug)]
pub(super) enum Work {
    Idle,
    Asking(Asking),
    /// A checked answer that waits for its start, or for the disk.
    Storing(Held),
}

#[derive(Debug)]
pub(super) struct Asking {
    pub(super) request: Request,
    /// `None` until the signer confirms that it has the request.
    pub(super) stage: Option<Stage>,
    /// This process made it, so if the signer lacks it, it was not deleted but never filed.
    is_own: bool,
    /// It has been charged to the bucket.
    is_charged: bool,
    call: Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    None,
    Submitting,
    Resuming,
    /// The signer has reported on this call, so `stage` is up to date.
    Following,
}

impl Rotation {
    pub(crate) fn new(pacing: Pacing, rng: fastrand::Rng) -> Self {
        Self {
            wanted: None,
            current: None,
            uncovered: 0,
            work: Work::Idle,
            refusal: None,
            node_trouble: None,
            signer_trouble: None,
            folder_trouble: None,
            forced: false,
            yield_until: None,
            refused_until: Duration::ZERO,
            bucket: Bucket::new(pacing),
            signer_retry: Retry::default(),
            folder_retry: Retry::default(),
            pacing,
            rng,
            outbox: VecDeque::new(),
        }
    }

    pub(crate) fn handle(&mut self, now: Now, event: Event) {
        match event {
            Event::Node(wanted) => self.set_wanted(now, wanted),
            Event::NodeTrouble(trouble) => self.node_trouble = trouble,
            Event::Loaded(held) => self.loaded(now, held),
            Event::Adopted(held) => self.adopted(now, held),
            Event::RestoredRequest(request) => self.work = Work::asking(request, false),
            // The wait was for a cluster's sake.
            Event::RestoredRefusal(_) if self.pacing == Pacing::Local => {}
            Event::RestoredRefusal(refusal) => {
                self.refused_until = now.mono + refusal.remaining(now);
                self.refusal = Some(refusal);
            }
            Event::RenewNow => (self.forced, self.refused_until) = (true, Duration::ZERO),
            Event::Prepared(request) => {
                self.work = Work::asking(request, true);
                self.folder_recovered();
            }
            Event::Progress(stage) => self.progressed(now, stage),
            Event::Issued(answer) => self.issued(now, answer),
            Event::Refused(condition) => self.refuse(now, condition),
            Event::Gone => self.abandon(now),
            Event::CallFailed(error) => self.call_failed(now, error),
            Event::Stored => self.stored(now),
            // While a write is owed, only that write can show that the folder works.
            Event::FolderTrouble(None) if self.owes_write(now) => {}
            Event::FolderTrouble(None) => self.folder_recovered(),
            Event::FolderTrouble(trouble) => {
                self.folder_trouble = trouble;
                self.folder_retry.fail(now.mono, self.rng.f64(), None);
                if self.owes_write(now) {
                    self.outbox.push_back(Action::CountFailure(Reason::StoreFailed));
                }
            }
        }
    }

    pub(crate) fn poll(&mut self, now: Now) -> Option<Action> {
        if self.outbox.is_empty() {
            self.drop_useless_work(now);
        }
        self.outbox.pop_front().or_else(|| self.advance(now))
    }

    /// The next monotonic time at which a poll, or the condition, can differ with no event.
    pub(crate) fn deadline(&self, now: Now) -> Option<Duration> {
        let current = self.current.iter().flat_map(|(held, schedule)| {
            let dates = [held.not_before, schedule.renew_at, held.not_after];
            dates
                .map(|date| now.mono_at(date))
                .into_iter()
                .chain([schedule.not_sooner, schedule.clock_set_by])
        });
        let answer = match &self.work {
            Work::Storing(answer) => Some(now.mono_at(answer.not_before)),
            _ => None,
        };
        let waits = [
            self.refused_until,
            self.bucket.next(),
            self.signer_retry.next(),
            self.folder_retry.next(),
        ];
        let times = current.chain(answer).chain(waits).chain(self.yield_until);
        times.filter(|time| *time > now.mono).min()
    }

    /// Whether the current certificate, or the lack of one, calls for a request.
    pub(crate) fn needs_certificate(&self, now: Now) -> bool {
        let Some((held, schedule)) = &self.current else {
            return true;
        };
        let is_due = now.wall >= schedule.renew_at && now.mono >= schedule.not_sooner;
        // A start that is near comes by itself. One that is far off may be the certificate's fault.
        let starts_late = held.not_before > now.wall + SKEW && now.mono >= schedule.clock_set_by;
        let lacks_names = self.uncovered > 0 && self.yield_until.is_none_or(|end| now.mono >= end);
        self.forced || held.defect.is_some() || is_due || starts_late || lacks_names
    }

    /// Whether `other` must not displace the current certificate.
    pub(crate) fn prefers_current(&self, now: Now, other: Option<&Held>) -> bool {
        let is_as_good = |other: &Held| other.is_good(now.wall) && !self.covers_fewer(other);
        self.is_ready(now) && !other.is_some_and(is_as_good)
    }

    /// When the current certificate is next renewed for its age.
    pub(crate) fn renew_at(&self) -> Option<SystemTime> {
        let (held, schedule) = self.current.as_ref()?;
        held.defect.is_none().then_some(schedule.renew_at)
    }

    /// Starts the next step of the work in hand, or new work.
    fn advance(&mut self, now: Now) -> Option<Action> {
        let may_write = now.mono >= self.folder_retry.next();
        let may_ask = now.mono >= self.bucket.next();
        let requestable = self.requestable();
        match &mut self.work {
            Work::Storing(answer) => {
                (may_write && now.wall >= answer.not_before).then_some(Action::Store)
            }
            Work::Asking(asking) => {
                // Before the Node is read, a restored request may yet turn out to be another
                // node's.
                let may_call = self.wanted.is_some() && now.mono >= self.signer_retry.next();
                if asking.call != Call::None || !may_call {
                    return None;
                }
                let is_wanted = requestable.is_some_and(|names| names == asking.request.names);
                let (call, action) = match asking.is_own && asking.stage.is_none() && is_wanted {
                    true => (Call::Submitting, Action::Submit),
                    false => (Call::Resuming, Action::Resume),
                };
                asking.call = call;
                Some(action)
            }
            Work::Idle => {
                let may_start = may_write && may_ask && now.mono >= self.refused_until;
                let names = requestable.filter(|_| may_start && self.needs_certificate(now));
                names.map(Action::Prepare)
            }
        }
    }

    /// Gives up a request or an answer that time or the Node has overtaken.
    fn drop_useless_work(&mut self, now: Now) {
        match &self.work {
            Work::Idle => {}
            Work::Asking(asking) => {
                let is_unapproved =
                    asking.call == Call::Following && asking.stage == Some(Stage::AwaitingApproval);
                let is_outdated =
                    self.requestable().is_some_and(|names| names != asking.request.names);
                // Until its successor may be filed, it could still be approved and be of use.
                if is_unapproved && is_outdated && now.mono >= self.bucket.next() {
                    self.abandon(now);
                }
            }
            Work::Storing(answer) => {
                if let Some(fault) = date_fault(answer, now.wall) {
                    self.refuse(now, Condition::new(Reason::BadCertificate, fault));
                } else if self.is_ready(now) && self.covers_fewer(answer) {
                    self.abandon(now);
                }
            }
        }
    }

    fn owes_write(&self, now: Now) -> bool {
        match self.work {
            Work::Idle => self.requestable().is_some() && self.needs_certificate(now),
            Work::Asking(_) => false,
            Work::Storing(_) => true,
        }
    }

    fn requestable(&self) -> Option<Arc<[Name]>> {
        let wanted = self.wanted.as_ref().filter(|wanted| wanted.withheld.is_none());
        wanted.map(|wanted| wanted.names.clone())
    }

    fn covers_fewer(&self, other: &Held) -> bool {
        self.count_uncovered(other) > self.uncovered
    }

    fn count_uncovered(&self, held: &Held) -> usize {
        self.wanted.as_ref().map_or(0, |wanted| uncovered(&wanted.names, &held.names).len())
    }

    fn set_current(&mut self, current: Option<(Held, Schedule)>) {
        self.uncovered = match &current {
            Some((held, _)) => self.count_uncovered(held),
            None => self.wanted.as_ref().map_or(0, |wanted| wanted.names.len()),
        };
        self.current = current;
    }

    fn set_wanted(&mut self, now: Now, wanted: Wanted) {
        let was_covered = self.uncovered == 0;
        self.wanted = Some(wanted);
        let current = self.current.take();
        self.set_current(current);
        if let Some(end) = self.yield_until.as_mut().filter(|_| was_covered) {
            *end = now.mono + OTHER_WRITERS_HEAD_START;
        }
    }

    fn loaded(&mut self, now: Now, held: Option<Held>) {
        let before = self.current.take();
        self.set_current(held.map(|held| {
            let same =
                before.filter(|(old, _)| old.draw == held.draw && old.not_after == held.not_after);
            let schedule = same.map_or_else(
                || Schedule::loaded(&held, self.pacing, now),
                |(_, schedule)| schedule,
            );
            (held, schedule)
        }));
    }

    fn adopted(&mut self, now: Now, held: Held) {
        let schedule = Schedule::adopted(&held);
        self.set_current(Some((held, schedule)));
        self.yield_until = Some(now.mono + OTHER_WRITERS_HEAD_START);
        if !matches!(self.work, Work::Idle) && self.uncovered == 0 && !self.needs_certificate(now) {
            self.abandon(now);
        }
    }

    /// Charges the bucket when the signer first shows that it has a request of ours. Charging at
    /// the first attempt instead would let an outage refill the bucket, for a burst of six.
    fn signer_answered(&mut self, now: Now) {
        if let Work::Asking(asking) = &mut self.work
            && asking.is_own
            && !std::mem::replace(&mut asking.is_charged, true)
        {
            self.bucket.take(now.mono);
        }
        self.signer_trouble = None;
    }

    fn progressed(&mut self, now: Now, stage: Stage) {
        self.signer_answered(now);
        if let Work::Asking(asking) = &mut self.work {
            (asking.stage, asking.call) = (Some(stage), Call::Following);
        }
    }

    fn call_failed(&mut self, now: Now, error: SignerError) {
        let Work::Asking(asking) = &mut self.work else {
            return;
        };
        // Losing sight of a filed request delays the attempt, and does not fail it.
        if std::mem::replace(&mut asking.call, Call::None) == Call::Submitting {
            self.outbox.push_back(Action::CountFailure(error.condition.reason));
        }
        self.signer_retry.fail(now.mono, self.rng.f64(), error.retry_after);
        self.signer_trouble = Some(error.condition);
    }

    fn issued(&mut self, now: Now, answer: Held) {
        self.end_work(now);
        self.work = Work::Storing(answer);
    }

    fn stored(&mut self, now: Now) {
        let Work::Storing(answer) = std::mem::replace(&mut self.work, Work::Idle) else {
            return;
        };
        let short_answers = self.current.as_ref().map_or(0, |(_, plan)| plan.short_answers);
        let (schedule, warning) =
            Schedule::answered(&answer, short_answers, self.pacing, now, self.rng.f64());
        self.outbox.extend(warning.map(Action::Warn));
        self.set_current(Some((answer, schedule)));
        self.folder_recovered();
        (self.forced, self.yield_until) = (false, None);
        (self.refusal, self.refused_until) = (None, Duration::ZERO);
    }

    fn refuse(&mut self, now: Now, condition: Condition) {
        let count = self.refusal.as_ref().map_or(0, |last| last.count).saturating_add(1);
        let wait = refusal_wait(count, self.rng.f64());
        self.outbox.push_back(Action::CountFailure(condition.reason));
        let refusal = Refusal { condition, count, until: now.wall + wait };
        // Saved before the request is forgotten, so that no crash loses both.
        self.outbox.push_back(Action::SaveRefusal(refusal.clone()));
        (self.refusal, self.refused_until) = (Some(refusal), now.mono + wait);
        self.abandon(now);
    }

    fn abandon(&mut self, now: Now) {
        self.end_work(now);
        self.outbox.push_back(Action::Abandon);
    }

    fn end_work(&mut self, now: Now) {
        self.signer_answered(now);
        self.signer_retry = Retry::default();
        self.work = Work::Idle;
    }

    fn folder_recovered(&mut self) {
        (self.folder_trouble, self.folder_retry) = (None, Retry::default());
    }
}

impl Work {
    fn asking(request: Request, is_own: bool) -> Self {
        Self::Asking(Asking { request, stage: None, is_own, is_charged: false, call: Call::None })
    }
}

fn date_fault(answer: &Held, now: SystemTime) -> Option<String> {
    let (fault, date) = if answer.not_after <= now.max(answer.not_before) {
        ("expired at", answer.not_after)
    } else if answer.not_before > now + SKEW {
        ("is not valid until", answer.not_before)
    } else {
        return None;
    };
    let (date, now) = (text::time(date), text::time(now));
    Some(format!("the signer's answer {fault} {date}, and this host's clock reads {now}"))
}

const OTHER_WRITERS_HEAD_START: Duration = Duration::from_mins(5);
