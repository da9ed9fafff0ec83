//! The monitor's own troubles. Each kind is logged once when it begins, and once when it ends.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gate::WriteKind;
use super::{Action, Controller};
use crate::clock::Now;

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
    fn is_about_reading(self) -> bool {
        matches!(self, Self::Nodes | Self::Assumptions | Self::Requests)
    }

    /// What is logged at its end.
    fn relief(self) -> &'static str {
        match self {
            Self::Nodes | Self::Assumptions | Self::Requests => "the cluster can be read again",
            Self::NoNodeAnswers => "the monitor is no longer blind to the nodes",
            Self::Write(WriteKind::Condition) => "no condition waits to be written any more",
            Self::Write(WriteKind::Taint) => "no taint waits to be removed any more",
            Self::Write(WriteKind::Event) => "no Event waits to be posted any more",
        }
    }
}

impl Controller {
    /// Why the monitor is not ready, if it is not.
    pub(crate) fn problem(&self) -> Option<String> {
        // Without Events, the metrics and the gate still work.
        let mut troubles = self.troubles.iter();
        match troubles.find(|(trouble, _)| **trouble != Trouble::Write(WriteKind::Event)) {
            Some((_, (_, cause))) => Some(cause.clone()),
            None if !self.has_dialled_all => {
                Some("still dialling each node for the first time".into())
            }
            None => None,
        }
    }

    pub(super) fn begin_trouble(&mut self, trouble: Trouble, cause: String, now: Now) {
        if !self.has_trouble_like(trouble) {
            self.actions.push(Action::Warn(cause.clone()));
        }
        self.troubles.entry(trouble).or_insert((now.mono, String::new())).1 = cause;
    }

    /// Returns whether it had begun.
    pub(super) fn end_trouble(&mut self, trouble: Trouble) -> bool {
        let had_begun = self.troubles.remove(&trouble).is_some();
        if had_begun && !self.has_trouble_like(trouble) {
            self.actions.push(Action::Inform(trouble.relief().to_owned()));
        }
        had_begun
    }

    fn has_trouble_like(&self, trouble: Trouble) -> bool {
        let is_alike = |other: &Trouble| other.is_about_reading() && trouble.is_about_reading();
        self.troubles.contains_key(&trouble) || self.troubles.keys().any(is_alike)
    }
}
