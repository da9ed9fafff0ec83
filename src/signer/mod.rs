//! Whoever turns a request into a certificate.

mod authority;
#[cfg(feature = "cli")]
mod endorsement;
#[cfg(feature = "cli")]
mod reissue;

use tokio::sync::mpsc;

#[cfg(feature = "cli")]
pub(crate) use authority::placeholder;
pub(crate) use authority::{Authority, Terms};
#[cfg(feature = "cli")]
pub(crate) use endorsement::{endorse, is_endorsed};
#[cfg(feature = "cli")]
pub(crate) use reissue::{certify, new_ca, reissue};

use crate::rotation::Stage;
use crate::{SignerError, SigningRequest};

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
