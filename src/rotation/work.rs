//! How far the next certificate has come.

use super::Stage;
use crate::certificate::{Pair, PendingRequest};

/// The progress towards the next certificate. There is one request at a time.
#[derive(Debug)]
pub(super) enum Work {
    Idle,
    Requesting(Request),
    /// An answer that waits for its start, or for the disk.
    Storing {
        request: PendingRequest,
        answer: Pair,
        /// It has passed every check, and a write of it has begun.
        is_accepted: bool,
    },
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) pending: PendingRequest,
    /// `None` until the signer confirms that it has the request.
    pub(super) stage: Option<Stage>,
    pub(super) filing: Filing,
    pub(super) call: CallState,
}

/// What this process has done with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Filing {
    /// It is made. It is not filed before its key is on disk, or a crash would lose the answer.
    Unsaved,
    Saved,
    /// It was sent, and the signer may or may not have it.
    Submitted,
    /// The signer has shown that it has it, or an earlier process made it. It is never sent again.
    Filed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallState {
    None,
    Submitting,
    Resuming,
    /// The signer has reported on this call, so `stage` is up to date.
    Following,
}

impl Work {
    pub(super) fn request(&self) -> Option<&PendingRequest> {
        match self {
            Self::Idle => None,
            Self::Requesting(Request { pending, .. }) | Self::Storing { request: pending, .. } => {
                Some(pending)
            }
        }
    }

    pub(super) fn answer(&self) -> Option<&Pair> {
        match self {
            Self::Storing { answer, .. } => Some(answer),
            _ => None,
        }
    }

    pub(super) fn accepted_answer(&self) -> Option<&Pair> {
        self.answer().filter(|_| matches!(self, Self::Storing { is_accepted: true, .. }))
    }

    /// Whether only a write stands between it and its next step.
    pub(super) fn waits_for_disk(&self) -> bool {
        match self {
            Self::Idle => false,
            Self::Requesting(request) => request.filing == Filing::Unsaved,
            Self::Storing { .. } => true,
        }
    }
}
