//! The pair that is current, and what is known of it.

use std::time::Duration;

use super::schedule::Schedule;
use crate::certificate::{Assessment, Fault, Pair};
use crate::clock::Now;

/// The pair that the folder holds, or should.
#[derive(Debug)]
pub(super) struct Current {
    pub(super) pair: Pair,
    pub(super) assessment: Assessment,
    pub(super) schedule: Schedule,
    /// Set if another program stored the pair. Until then, a new address is left to that program.
    pub(super) adopted_head_start_ends: Option<Duration>,
}

impl Current {
    /// The first fault that makes it of no use at any time and at any address.
    pub(super) fn defect(&self) -> Option<&Fault> {
        self.assessment.lasting_faults().find(|fault| !matches!(fault, Fault::NamesMissing(_)))
    }

    pub(super) fn deadlines(&self, now: Now) -> impl Iterator<Item = Duration> + use<> {
        let (certificate, schedule) = (&self.pair.certificate, &self.schedule);
        let expired = certificate.not_after() + Duration::from_millis(1);
        [certificate.not_before(), schedule.renew_at, expired]
            .map(|date| now.mono_at(date))
            .into_iter()
            .chain([schedule.no_renewal_before, schedule.distrust_clock_until])
            .chain(self.adopted_head_start_ends)
    }

    pub(super) fn is_another_nodes(&self) -> bool {
        matches!(self.defect(), Some(Fault::WrongSubject { .. }))
    }
}
