//! When to read the protected addresses.

use std::time::Duration;

use crate::backoff::Retry;

/// Numbers the reads, so that a verdict can wait for one that starts after it was reached.
pub(super) struct Reads {
    started: u64,
    is_under_way: bool,
    is_wanted: bool,
    not_before: Duration,
    retry: Retry,
    rng: fastrand::Rng,
}

impl Reads {
    pub(super) fn new(rng: fastrand::Rng) -> Self {
        Self {
            started: 0,
            is_under_way: false,
            is_wanted: false,
            not_before: Duration::ZERO,
            retry: Retry::default(),
            rng,
        }
    }

    /// Asks for a read, and returns the number that it will have.
    pub(super) fn want(&mut self) -> u64 {
        self.is_wanted = true;
        self.started + 1
    }

    pub(super) fn next_at(&self) -> Option<Duration> {
        (self.is_wanted && !self.is_under_way).then_some(self.not_before)
    }

    /// Starts a read if one is due, and returns whether it has.
    pub(super) fn start(&mut self, now: Duration) -> bool {
        if self.next_at().is_none_or(|at| now < at) {
            return false;
        }
        self.started += 1;
        self.is_under_way = true;
        self.is_wanted = false;
        self.not_before = now + SHORTEST_GAP;
        true
    }

    /// Returns the number of the read that has ended.
    pub(super) fn ended(&mut self) -> u64 {
        self.is_under_way = false;
        self.started
    }

    pub(super) fn retry(&mut self, now: Duration) {
        self.is_wanted = true;
        self.not_before = self.retry.fail(now, self.rng.f64(), None);
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_wanted && !self.is_under_way
    }
}

/// A read is five calls, which the requests of a busy cluster share.
const SHORTEST_GAP: Duration = Duration::from_millis(100);
