//! Whoever turns a request into a certificate.

mod authority;
mod standalone;

use std::fmt;
use std::time::Duration;

use tokio::sync::mpsc;

pub(crate) use authority::{Authority, Terms, placeholder};
pub(crate) use standalone::Standalone;

use crate::condition::Condition;
use crate::error::Cause;
use crate::rotation::Stage;
use crate::{Reason, SigningRequest};

/// Files requests and waits for their answers.
///
/// The manager makes one call at a time, and drops the future when it loses interest. It owns
/// retries, pacing and every check of the answer, so an implementation needs none of them.
pub trait Signer: Send + Sync + 'static {
    /// Files `request` and waits, for as long as it takes, until it is answered.
    ///
    /// After an error this is called again with the same request, so finding it already filed
    /// under [`SigningRequest::name`] is not an error.
    fn submit(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> impl Future<Output = Result<Answer, SignerError>> + Send;

    /// Waits for the answer to a request that may have been filed before an error or a restart.
    /// It never files one.
    ///
    /// The default suits a signer that answers at once and keeps no requests.
    fn resume(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> impl Future<Output = Result<Answer, SignerError>> + Send {
        let _ = (request, progress);
        async { Ok(Answer::Gone) }
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The certificate and then any intermediates, as PEM.
    Issued(Vec<u8>),
    /// An approver refused, in these words.
    Denied(String),
    /// The signer refused, in these words.
    Failed(String),
    /// The request does not exist, or another has its name.
    Gone,
}

/// Tells the manager what a filed request is waiting for.
#[derive(Debug)]
pub struct Progress(mpsc::UnboundedSender<Stage>);

impl Progress {
    /// The request is filed and not approved. The manager may replace it if the addresses change.
    pub fn awaiting_approval(&self) {
        // A closed channel means that the manager has moved on.
        let _ = self.0.send(Stage::AwaitingApproval);
    }

    /// The request is approved and not signed.
    pub fn awaiting_signature(&self) {
        let _ = self.0.send(Stage::AwaitingSignature);
    }

    pub(crate) fn channel() -> (Self, mpsc::UnboundedReceiver<Stage>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }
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
