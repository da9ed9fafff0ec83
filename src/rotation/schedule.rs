//! When a certificate is renewed.

use std::time::{Duration, SystemTime};

use super::Pacing;
use super::pace::refusal_wait;
use crate::clock::{Now, between};
use crate::{Certificate, text};

/// When the manager renews a certificate for its age.
pub(crate) fn planned_renewal(certificate: &Certificate) -> SystemTime {
    share_of(certificate.not_before(), certificate.not_after(), renewal_share(certificate))
}

/// The earliest and the latest renewal of a certificate with these dates.
pub(crate) fn renewal_window(start: SystemTime, end: SystemTime) -> (SystemTime, SystemTime) {
    (share_of(start, end, EARLIEST_SHARE), share_of(start, end, LATEST_SHARE))
}

/// When the current certificate falls due.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub(super) renew_at: SystemTime,
    /// Age alone, even expiry, starts no request before this monotonic time.
    pub(super) no_renewal_before: Duration,
    /// Until this monotonic time, a start that lies ahead is blamed on our own clock.
    pub(super) distrust_clock_until: Duration,
    /// How many answers in a row were due on arrival.
    pub(super) due_on_arrival_count: u32,
}

impl Schedule {
    /// For a certificate that was in the folder at the start.
    pub(super) fn loaded(certificate: &Certificate, pacing: Pacing, now: Now) -> Self {
        let mut schedule = Self::at(planned_renewal(certificate));
        // A local CA shares our clock, which may be slow at boot, and would replace a good
        // certificate by one from the past. A cluster's answer would show the clock to be wrong.
        if pacing == Pacing::Local && now.wall < certificate.not_before() {
            schedule.distrust_clock_until = now.mono + Duration::from_mins(10);
        }
        schedule
    }

    /// For a certificate that another program renews. We step in only if it has failed to.
    pub(super) fn adopted(certificate: &Certificate) -> Self {
        Self::at(share_of(certificate.not_before(), certificate.not_after(), STEP_IN_SHARE))
    }

    /// For a fresh answer, with a warning if it is due on arrival. `draw` is random in `0..1`.
    pub(super) fn answered(
        answer: &Certificate,
        due_on_arrival_count: u32,
        pacing: Pacing,
        now: Now,
        draw: f64,
    ) -> (Self, Option<String>) {
        let (not_before, not_after) = (answer.not_before(), answer.not_after());
        let mut schedule = Self::at(planned_renewal(answer));
        let shortest_wait = match pacing {
            Pacing::Shared => refusal_wait(1, 0.0),
            Pacing::Local => Duration::from_millis(250),
        };
        let soon = now.wall + shortest_wait;
        if schedule.renew_at > soon {
            // A renewal that happens to fall late in the window does not end a run of short answers.
            let (earliest, _) = renewal_window(not_before, not_after);
            if earliest <= soon {
                schedule.due_on_arrival_count = due_on_arrival_count;
            }
            return (schedule, None);
        }

        // Renewing at once would be a loop, so it goes by the time that is left, and backs off.
        schedule.due_on_arrival_count = due_on_arrival_count.saturating_add(1);
        schedule.renew_at = share_of(now.wall, not_after, renewal_share(answer));
        if pacing == Pacing::Local {
            schedule.no_renewal_before = now.mono + shortest_wait;
            return (schedule, None);
        }
        schedule.no_renewal_before = now.mono + refusal_wait(schedule.due_on_arrival_count, draw);
        let warning = format!(
            "the new certificate is already due for renewal: it runs from {} to {}, and this host's \
             clock reads {}; either that clock is fast, or the signer's CA is about to expire",
            text::time(not_before),
            text::time(not_after),
            text::time(now.wall),
        );
        (schedule, Some(warning))
    }

    fn at(renew_at: SystemTime) -> Self {
        Self {
            renew_at,
            no_renewal_before: Duration::ZERO,
            distrust_clock_until: Duration::ZERO,
            due_on_arrival_count: 0,
        }
    }
}

/// The share of its lifetime after which a certificate is renewed. It follows from the
/// fingerprint, so it differs between nodes and a restart does not move it.
fn renewal_share(certificate: &Certificate) -> f64 {
    let [a, b, c, d, ..] = certificate.fingerprint();
    let draw = f64::from(u32::from_be_bytes([a, b, c, d])) / f64::from(u32::MAX);
    EARLIEST_SHARE + (LATEST_SHARE - EARLIEST_SHARE) * draw
}

fn share_of(start: SystemTime, end: SystemTime, share: f64) -> SystemTime {
    start + between(start, end).mul_f64(share)
}

/// As the kubelet does, we renew between 70 and 90 % of the lifetime.
const EARLIEST_SHARE: f64 = 0.7;
const LATEST_SHARE: f64 = 0.9;
/// Late enough that a kubelet which was going to renew has done so.
const STEP_IN_SHARE: f64 = 0.95;
