//! The verdict on a node's certificate, which every command gives in the same terms.

use std::time::SystemTime;

use super::answer::Answer;
use super::cure::Cure;
use crate::certificate::Fault;
use crate::{Certificate, Reason};

/// Whether a certificate is good, and if not, why and what to do.
#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) reason: Reason,
    pub(crate) message: String,
    pub(crate) cure: Cure,
    /// False if it is not `Ready`, and yet the API server may accept it.
    pub(crate) is_certain: bool,
}

impl Verdict {
    /// With the reason's own cure.
    pub(crate) fn certain(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), cure: Cure::Usual(reason), is_certain: true }
    }

    pub(super) fn doubtful(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_certain: false, ..Self::certain(reason, message) }
    }

    /// `called` is what the message calls the certificate.
    pub(crate) fn of_fault(
        fault: &Fault,
        certificate: &Certificate,
        called: &str,
        now: SystemTime,
    ) -> Self {
        Self {
            reason: fault.reason(),
            message: format!("{called} {fault}"),
            cure: Cure::for_fault(fault, certificate, now),
            is_certain: fault.reason() != Reason::Undetermined,
        }
    }

    pub(crate) fn with_cure(self, cure: Cure) -> Self {
        Self { cure, ..self }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.reason == Reason::Ready
    }

    /// Whether an API server that verifies kubelets accepts the certificate.
    pub(crate) fn verifies(&self) -> Answer {
        match (self.is_ready(), self.is_certain) {
            (true, _) => Answer::Yes,
            (false, true) => Answer::No,
            (false, false) => Answer::Unknown,
        }
    }
}
