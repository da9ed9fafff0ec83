//! The monitor's own troubles. Each kind is logged once when it begins, and once when it ends.

use std::collections::BTreeMap;
use std::time::Duration;

use super::outbox::WriteKind;

/// In the order in which `/readyz` prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Nodes,
    Assumptions,
    Requests,
    NoNodeAnswers,
    Write(WriteKind),
}

/// When each began, and its latest cause.
pub(super) type Troubles = BTreeMap<Trouble, (Duration, String)>;

impl Trouble {
    /// An API server that is away causes all of these, so they are logged as one.
    pub(super) fn is_about_reading(self) -> bool {
        matches!(self, Self::Nodes | Self::Assumptions | Self::Requests)
    }

    /// What is logged at its end.
    pub(super) fn relief(self) -> &'static str {
        match self {
            Self::Nodes | Self::Assumptions | Self::Requests => "the cluster can be read again",
            Self::NoNodeAnswers => "the monitor is no longer blind to the nodes",
            Self::Write(WriteKind::Condition) => "no condition waits to be written any more",
            Self::Write(WriteKind::Taint) => "no taint waits to be removed any more",
            Self::Write(WriteKind::Event) => "no Event waits to be posted any more",
        }
    }
}
