//! The limits on how often one process asks.

use std::time::Duration;

use crate::backoff::doubling;
use crate::certificate::Refusal;
use crate::clock::{Now, between};

/// Whether the signer is shared with others, and so has to be spared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pacing {
    Shared,
    Local,
}

/// Allows five requests at once, and then one every ten seconds.
#[derive(Debug)]
pub(super) struct Bucket {
    interval: Duration,
    full_at: Duration,
}

impl Bucket {
    pub(super) fn new(pacing: Pacing) -> Self {
        let interval = match pacing {
            Pacing::Shared => Duration::from_secs(10),
            Pacing::Local => Duration::ZERO,
        };
        Self { interval, full_at: Duration::ZERO }
    }

    /// When the next request may be filed.
    pub(super) fn next(&self) -> Duration {
        self.full_at.saturating_sub(self.interval * (BURST - 1))
    }

    pub(super) fn take(&mut self, now: Duration) {
        self.full_at = self.full_at.max(now) + self.interval;
    }
}

/// What is left of a saved wait. A clock that stepped back cannot stretch it.
pub(super) fn remaining_wait(refusal: &Refusal, now: Now) -> Duration {
    between(now.wall, refusal.until).min(refusal_wait(refusal.count, 1.0))
}

/// 10 s, doubling to 15 min, and up to 20 % more as `draw` goes from 0 to 1.
pub(super) fn refusal_wait(count: u32, draw: f64) -> Duration {
    doubling(Duration::from_secs(10), Duration::from_mins(15), count).mul_f64(1.0 + draw / 5.0)
}

const BURST: u32 = 5;
