//! Where a node stands, in words, and when to offer the cure.

use std::fmt;
use std::time::Duration;

use crate::Reason;

/// A reason with the particulars of one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub(crate) reason: Reason,
    /// Safe to print, whatever went into it.
    pub(crate) message: String,
    /// What to do about this cause, where the reason's own cure would not help.
    pub(crate) cure: Option<&'static str>,
}

impl Condition {
    pub(crate) fn new(reason: Reason, message: impl fmt::Display) -> Self {
        let message = crate::text::printable(&message.to_string());
        Self { reason, message, cure: None }
    }

    pub(crate) fn with_cure(self, cure: &'static str) -> Self {
        Self { cure: Some(cure), ..self }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message.trim_end_matches('.'))?;
        match self.reason {
            Reason::Ready => Ok(()),
            reason => write!(f, ". {}", self.cure.unwrap_or(reason.cure())),
        }
    }
}

impl Reason {
    /// How long a manager can be in this state with nothing wrong. A cure is offered only after
    /// that. `None` means that the manager ends the state by itself.
    pub(crate) fn normal_time(self) -> Option<Duration> {
        match self {
            // On a first boot, the kubeconfig comes late, and so may the API server.
            Self::ApiUnreachable => Some(Duration::from_secs(60)),
            Self::NodeNotFound
            | Self::WaitingForIP
            | Self::WaitingForCloudProvider
            | Self::NameNotCovered => Some(Duration::from_secs(30)),
            Self::AwaitingApproval | Self::AwaitingSignature => Some(Duration::from_secs(10)),
            _ if self.is_failure() => Some(Duration::ZERO),
            _ => None,
        }
    }
}

/// Logs each condition once as a plain step, and once more as a warning with its cure if it
/// outlasts its normal time.
#[derive(Debug, Default)]
pub(crate) struct ConditionLog {
    last: Option<Condition>,
    /// When the last condition's reason began, in monotonic time.
    since: Duration,
    /// When the last condition's cure is due, if it has not been shown.
    cure_due: Option<Duration>,
    has_shown_cure: bool,
}

impl ConditionLog {
    /// Returns whether it has just shown the cure.
    pub(crate) fn note(
        &mut self,
        now: Duration,
        condition: &Condition,
        normal_time: Option<Duration>,
    ) -> bool {
        let reason = condition.reason;
        let is_new = self.last.as_ref() != Some(condition);
        if is_new {
            if self.last.as_ref().is_none_or(|last| last.reason != reason) {
                self.since = now;
            }
            self.last = Some(condition.clone());
            self.has_shown_cure = false;
        }
        self.cure_due = normal_time.filter(|_| !self.has_shown_cure).map(|time| self.since + time);
        if self.cure_due.take_if(|due| *due <= now).is_some() {
            self.has_shown_cure = true;
            tracing::warn!(%reason, "{condition}");
            return true;
        }
        if is_new {
            tracing::info!(%reason, "{reason}: {}", condition.message);
        }
        false
    }

    /// When to call [`Self::note`] again, even if nothing has changed.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.cure_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cure_is_shown_once_and_only_after_the_normal_time() {
        use Reason::{AwaitingApproval, Denied, NoCertificate, Ready, WaitingForIP};
        for (name, states, cures_at) in [
            (
                "a first boot",
                &[(0, WaitingForIP, "a"), (20, AwaitingApproval, "a"), (21, Ready, "a")][..],
                &[][..],
            ),
            ("nobody approves", &[(0, AwaitingApproval, "a")], &[10]),
            (
                "new words do not restart the wait",
                &[(0, WaitingForIP, "a"), (29, WaitingForIP, "b")],
                &[30],
            ),
            ("a denial is never normal", &[(0, Denied, "a"), (50, Denied, "b")], &[0, 50]),
            ("the manager is already asking", &[(0, NoCertificate, "a")], &[]),
        ] {
            let mut log = ConditionLog::default();
            let shown = (0..200).filter(|second| {
                let (_, reason, words) = states.iter().rfind(|state| state.0 <= *second).unwrap();
                let condition = Condition::new(*reason, words);
                log.note(Duration::from_secs(*second), &condition, reason.normal_time())
            });
            assert_eq!(shown.collect::<Vec<_>>(), cures_at, "{name}");
        }
    }
}
