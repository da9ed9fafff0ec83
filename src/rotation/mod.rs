//! When to request, follow, replace and store. It decides, and does no I/O.
//!
//! [`Rotation`] takes [`Event`]s and the time, and gives [`Action`]s and its next deadline. It sees
//! no keys and no certificate bytes, which is what lets a simulation run it for millennia.

mod condition;
mod machine;
mod pace;
mod schedule;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(crate) use machine::Rotation;
pub(crate) use pace::{Pacing, Refusal};
pub(crate) use schedule::{planned_renewal, renewal_window};

use crate::condition::Condition;
use crate::{Name, Reason, SignerError};

/// Something that happened.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// The Node was read, and calls for this.
    Node(Wanted),
    /// The Node cannot be read, or with `None`, can again.
    NodeTrouble(Option<Condition>),
    /// The folder holds this certificate of ours, or none. Also sent when its defect changes.
    Loaded(Option<Held>),
    /// Another program put this certificate in the folder.
    Adopted(Held),
    /// The folder holds a request that an earlier process may have filed.
    RestoredRequest(Request),
    /// The folder records a wait that an earlier process began.
    RestoredRefusal(Refusal),
    /// An operator asked for a new certificate.
    RenewNow,
    /// [`Action::Prepare`] succeeded.
    Prepared(Request),
    /// The signer says what the request is waiting for.
    Progress(Stage),
    /// The signer answered, and the answer is what was asked for. Its dates are not checked yet.
    Issued(Held),
    /// The request was denied, failed or badly answered.
    Refused(Condition),
    /// The request does not exist.
    Gone,
    /// The call to the signer failed.
    CallFailed(SignerError),
    /// [`Action::Store`] succeeded.
    Stored,
    /// A write to the folder failed, or with `None`, the folder is in order again.
    FolderTrouble(Option<Condition>),
}

/// Something to do. Those that name an event must be answered before the next poll.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// Make and save a key and a request. Answer with `Prepared` or `FolderTrouble`.
    Prepare(Arc<[Name]>),
    /// Start [`Signer::submit`](crate::Signer::submit).
    Submit,
    /// Start [`Signer::resume`](crate::Signer::resume).
    Resume,
    /// Serve and store the answer. Answer with `Stored` or `FolderTrouble`.
    Store,
    /// End any call, and forget the request, its key and its answer.
    Abandon,
    /// Save this wait, so that it survives a restart.
    SaveRefusal(Refusal),
    /// Count a failed attempt.
    CountFailure(Reason),
    /// Tell the operator.
    Warn(String),
}

/// What the Node calls for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wanted {
    pub(crate) names: Arc<[Name]>,
    /// Why the names must not be requested yet.
    pub(crate) withheld: Option<Condition>,
}

/// As much of a certificate as decisions need.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Held {
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
    pub(crate) names: Arc<[Name]>,
    /// Random in `0..1`, and fixed for one certificate, so that a restart does not move its
    /// renewal.
    pub(crate) draw: f64,
    /// Why it does not count as a certificate from the signer.
    pub(crate) defect: Option<Condition>,
}

impl Held {
    pub(crate) fn is_good(&self, now: SystemTime) -> bool {
        self.defect.is_none() && self.not_before <= now && now < self.not_after
    }
}

/// As much of a request as decisions need.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) name: String,
    pub(crate) names: Arc<[Name]>,
    pub(crate) since: SystemTime,
}

/// What a filed request is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    AwaitingApproval,
    AwaitingSignature,
}

/// An answer that starts within this time is taken for clock skew, and held until it starts.
const SKEW: Duration = Duration::from_mins(5);
