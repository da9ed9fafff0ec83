//! Where a node stands, in words.

use std::fmt;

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
