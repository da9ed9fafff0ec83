//! How long to wait before trying again.

use std::time::Duration;

/// `first` after one failure, doubling with each further one up to `longest`.
pub(crate) fn doubling(first: Duration, longest: Duration, failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1).min(24);
    first.saturating_mul(1 << doublings).min(longest)
}

/// Spaces the attempts at something that is down: 0.5 s, doubling, at most 5 s apart in the first
/// minute and 30 s after that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retry {
    failures: u32,
    failing_since: Option<Duration>,
    next: Duration,
}

impl Retry {
    /// Records a failure at monotonic time `now`, and returns when to try again. `draw` is random
    /// in `0..1`, and `asked` is the server's Retry-After.
    pub(crate) fn fail(&mut self, now: Duration, draw: f64, asked: Option<Duration>) -> Duration {
        // An attempt that lasted this long was a success or has spaced itself, so start afresh.
        if now.saturating_sub(self.next) > HEALTHY_AFTER {
            *self = Self::default();
        }
        self.failures = self.failures.saturating_add(1);
        let failing_for = now - *self.failing_since.get_or_insert(now);
        let longest = Duration::from_secs(if failing_for < FIRST_MINUTE { 5 } else { 30 });
        let wait = doubling(Duration::from_millis(500), longest, self.failures);
        // At the ceiling the jitter has to go down, or a fleet would retry in step.
        let jitter = if wait < longest { 1.0 + draw / 4.0 } else { 1.0 - draw / 2.0 };
        let wait = wait.mul_f64(jitter);
        let asked = asked.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        // Counted from the start of the last attempt, so that a slow failure adds no delay.
        let started = if self.failures > 1 { self.next.min(now) } else { now };
        self.next = (started + wait).max(now + asked.mul_f64(1.0 + draw / 4.0));
        self.next
    }

    /// When the next attempt may start.
    pub(crate) fn next(&self) -> Duration {
        self.next
    }
}

const FIRST_MINUTE: Duration = Duration::from_secs(60);
const HEALTHY_AFTER: Duration = Duration::from_secs(20);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_double_and_keep_to_their_ceilings() {
        for (name, draw, early, ceiling) in [
            ("lowest draw", 0.0, [0.5, 1.0, 2.0, 4.0, 5.0], 30.0),
            ("highest draw", 1.0, [0.625, 1.25, 2.5, 5.0, 2.5], 15.0),
        ] {
            let (mut retry, mut now, mut waits) = (Retry::default(), Duration::ZERO, Vec::new());
            while now < Duration::from_secs(300) {
                let next = retry.fail(now, draw, None);
                let wait = (next - now).as_secs_f64();
                assert!(now >= FIRST_MINUTE || wait <= 5.0, "{name}: {wait} at {now:?}");
                waits.push(wait);
                now = next;
            }
            assert_eq!(waits[..5], early, "{name}");
            assert_eq!(waits.last(), Some(&ceiling), "{name}");

            let later = now + Duration::from_secs(3600);
            let wait = retry.fail(later, draw, None) - later;
            assert_eq!(wait.as_secs_f64(), early[0], "{name}: a new outage");
        }
    }

    #[test]
    fn retry_after_is_honoured_within_a_limit() {
        for (name, asked, expected) in
            [("shorter than our wait", 0, 0.5), ("longer", 7, 7.0), ("absurd", u64::MAX, 600.0)]
        {
            let next = Retry::default().fail(Duration::ZERO, 0.0, Some(Duration::from_secs(asked)));
            assert_eq!(next.as_secs_f64(), expected, "{name}");
        }
    }
}
