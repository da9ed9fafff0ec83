//! What comes back from a call to a signer.

use std::fmt;
use std::time::Duration;

use crate::certificate::Pair;
use crate::condition::Condition;
use crate::error::Cause;
use crate::{Error, Reason};

/// What a filed request is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    AwaitingApproval,
    AwaitingSignature,
}

/// How a call ended.
#[derive(Clone, Debug)]
pub(crate) enum Reply {
    /// The answer with the request's key, or why the two do not make a pair.
    Issued(Result<Pair, Error>),
    /// An approver refused, in these words.
    Denied(String),
    /// The signer refused, in these words.
    Failed(String),
    /// The request does not exist, or another has its name.
    Gone,
    CallFailed(SignerError),
}

/// A call to the signer failed, and the request may or may not be filed. The manager tries again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignerError {
    pub(crate) condition: Condition,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) source: Cause,
}

impl SignerError {
    /// The signer did not answer, or is overloaded. It shows as [`Reason::ApiUnreachable`].
    pub fn unreachable(cause: impl fmt::Display) -> Self {
        Self::new(Reason::ApiUnreachable, cause)
    }

    /// The signer refused our credentials. It shows as [`Reason::Forbidden`].
    pub fn forbidden(cause: impl fmt::Display) -> Self {
        Self::new(Reason::Forbidden, cause)
    }

    /// Passes on the server's Retry-After.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    fn new(reason: Reason, cause: impl fmt::Display) -> Self {
        Self {
            condition: Condition::new(reason, cause),
            retry_after: None,
            source: Cause::default(),
        }
    }
}

impl fmt::Display for SignerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.condition.message)
    }
}

impl std::error::Error for SignerError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.get()
    }
}
