//! A token bucket.

use std::time::Duration;

/// Allows a burst, and after that one more in each interval.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Budget<const BURST: u32, const INTERVAL_SECONDS: u64> {
    /// The monotonic time at which all that was spent has come back.
    full_at: Duration,
}

impl<const BURST: u32, const INTERVAL_SECONDS: u64> Budget<BURST, INTERVAL_SECONDS> {
    /// Spends one, and returns whether there was one to spend.
    pub(super) fn spend(&mut self, now: Duration) -> bool {
        let interval = Duration::from_secs(INTERVAL_SECONDS);
        let full_at = self.full_at.max(now) + interval;
        if full_at > now + interval * BURST {
            return false;
        }
        self.full_at = full_at;
        true
    }

    pub(super) fn is_full(&self, now: Duration) -> bool {
        self.full_at <= now
    }
}
