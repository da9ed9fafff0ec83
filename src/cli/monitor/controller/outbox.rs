//! The writes that wait, and what has been written about each node.

use std::sync::Arc;
use std::time::Duration;

use super::protocol::{Change, NodeCondition};
use super::queue::Queue;
use crate::Reason;
use crate::backoff::Retry;
use crate::cli::diagnosis::Cure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WriteKind {
    Condition,
    Taint,
    Event,
}

/// The writes of one kind. A kind that is refused does not hold up the others.
pub(super) struct Outbox {
    pub(super) queue: Queue,
    pub(super) retry: Retry,
    /// The node whose write failed last, unless one has succeeded since.
    pub(super) last_refused: Option<Arc<str>>,
}

/// What has been written about one node.
#[derive(Default)]
pub(super) struct WriteState {
    /// The version that was last patched. The next patch waits until the watch shows a newer one.
    pub(super) patched_version: Option<Box<str>>,
    /// The Node has had the condition that we last wanted it to have, whatever it has now.
    pub(super) last_agreed: Option<NodeCondition>,
    /// When it was last seen to have it.
    pub(super) agreed_at: Duration,
    /// What the last Event said, and when.
    pub(super) announced: Option<((Reason, Cure), Duration)>,
    pub(super) is_announcing: bool,
    /// For each kind, when the node will have its whole allowance of writes again.
    pub(super) allowance_full_at: [Duration; 3],
    /// For each kind, when a write that failed may be tried again.
    pub(super) retry_at: [Duration; 3],
}

impl WriteState {
    /// What another replica saw before the Node changed counts no more.
    pub(super) fn stop_yielding(&mut self) {
        self.last_agreed = None;
    }
}

impl WriteKind {
    pub(super) const ALL: [Self; 3] = [Self::Condition, Self::Taint, Self::Event];

    pub(super) fn outboxes() -> [Outbox; 3] {
        Self::ALL.map(|kind| {
            let spacing = Duration::from_millis(if kind == Self::Event { 50 } else { 10 });
            Outbox {
                queue: Queue::new(WRITES_AT_ONCE, spacing),
                retry: Retry::default(),
                last_refused: None,
            }
        })
    }

    pub(super) fn of(change: &Change) -> Self {
        match change {
            Change::Condition { .. } => Self::Condition,
            Change::Taints(_) => Self::Taint,
            Change::Event { .. } => Self::Event,
        }
    }

    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Condition => "write the condition of",
            Self::Taint => "remove the taint of",
            Self::Event => "post an Event about",
        }
    }
}

const WRITES_AT_ONCE: usize = 8;
