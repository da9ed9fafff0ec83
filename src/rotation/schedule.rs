//! When a certificate is renewed.

use std::time::{Duration, SystemTime};

use super::pace::refusal_wait;
use super::{Held, Pacing};
use crate::clock::{Now, between};
use crate::text;

/// The point between 70 and 90 % of the way from `start` to `end` that `draw` picks.
pub(crate) fn renewal_point(start: SystemTime, end: SystemTime, draw: f64) -> SystemTime {
    start + between(start, end).mul_f64(0.7 + 0.2 * draw)
}

/// When the manager renews a certificate for its age.
pub(crate) fn planned_renewal(certificate: &crate::Certificate) -> SystemTime {
    Schedule::stored(&Held::from(certificate)).renew_at
}

/// The earliest and the latest renewal of a certificate.
pub(crate) fn renewal_window(start: SystemTime, end: SystemTime) -> (SystemTime, SystemTime) {
    (renewal_point(start, end, 0.0), renewal_point(start, end, 1.0))
}

/// When the current certificate falls due.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub(super) renew_at: SystemTime,
    /// Age alone, even expiry, starts no request before this monotonic time.
    pub(super) not_sooner: Duration,
    /// Until this monotonic time, a start that lies ahead is blamed on our own clock.
    pub(super) clock_set_by: Duration,
    /// How many answers in a row were due on arrival.
    pub(super) short_answers: u32,
}

impl Schedule {
    fn stored(held: &Held) -> Self {
        Self {
            renew_at: renewal_point(held.not_before, held.not_after, held.draw),
            not_sooner: Duration::ZERO,
            clock_set_by: Duration::ZERO,
            short_answers: 0,
        }
    }

    /// A local CA shares our clock, which may be slow at boot, and would replace a good certificate
    /// by one from the past. A cluster's answer would show the clock to be wrong, and be refused.
    pub(super) fn loaded(held: &Held, pacing: Pacing, now: Now) -> Self {
        let is_in_doubt = pacing == Pacing::Local && now.wall < held.not_before;
        let clock_set_by =
            if is_in_doubt { now.mono + Duration::from_mins(10) } else { Duration::ZERO };
        Self { clock_set_by, ..Self::stored(held) }
    }

    /// Another program renews between 70 and 90 %, so we step in only if it has not by 95 %.
    pub(super) fn adopted(held: &Held) -> Self {
        Self {
            renew_at: renewal_point(held.not_before, held.not_after, 1.25),
            ..Self::stored(held)
        }
    }

    /// Plans for a fresh answer, with a warning if it is due on arrival.
    pub(super) fn answered(
        held: &Held,
        short_answers: u32,
        pacing: Pacing,
        now: Now,
        draw: f64,
    ) -> (Self, Option<String>) {
        let mut plan = Self::stored(held);
        let shortest = match pacing {
            Pacing::Shared => refusal_wait(1, 0.0),
            Pacing::Local => Duration::from_millis(250),
        };
        if plan.renew_at > now.wall + shortest {
            // A lucky draw late in the window does not end a run of short answers.
            if renewal_window(held.not_before, held.not_after).0 <= now.wall + shortest {
                plan.short_answers = short_answers;
            }
            return (plan, None);
        }

        plan.short_answers = short_answers.saturating_add(1);
        plan.renew_at = renewal_point(now.wall, held.not_after, held.draw);
        plan.not_sooner = now.mono
            + match pacing {
                Pacing::Shared => refusal_wait(plan.short_answers, draw),
                Pacing::Local => shortest,
            };
        let warning = format!(
            "the new certificate is already due for renewal: it runs from {} to {}, and this host's \
             clock reads {}; either that clock is fast, or the signer's CA is about to expire",
            text::time(held.not_before),
            text::time(held.not_after),
            text::time(now.wall),
        );
        (plan, (pacing == Pacing::Shared).then_some(warning))
    }
}
