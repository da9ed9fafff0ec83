//! The life of one node's certificate. Every decision about it is made here, with no I/O.
//!
//! [`Rotation`] takes [`Event`]s and the time, and gives [`Action`]s and its next deadline. It alone
//! knows which certificate is current. Its methods are grouped by what they decide:
//!
//! - `machine`: which step comes next.
//! - `current`: which certificate is current, and whether it needs replacing.
//! - `request`: when a request is made, followed and given up, and whether its answer is taken.
//! - `folder`: what is written, and what becomes of a folder that somebody else has changed.
//! - `condition`: what the outside is told.
//!
//! The parts of its state are in `current_pair`, `work` and `folder_view`.

mod condition;
mod current;
mod current_pair;
mod folder;
mod folder_view;
mod machine;
mod node;
mod pace;
mod reply;
mod request;
mod schedule;
mod settings;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod work;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use machine::Rotation;
pub(crate) use node::{NodeReport, NodeState};
pub(crate) use pace::Pacing;
pub use reply::SignerError;
pub(crate) use reply::{Reply, Stage};
#[cfg(feature = "cli")]
pub(crate) use schedule::{planned_renewal, renewal_window};
pub(crate) use settings::Settings;

use crate::certificate::{ClusterId, FolderContents, KeyedRequest, Pair, Records, VerifyChain};
use crate::{Error, Name, Reason};

/// Something that happened.
#[derive(Debug)]
pub(crate) enum Event {
    /// The Node has changed, or so has our ability to read it.
    Node(NodeReport),
    /// An operator asked for a new certificate.
    RenewNow,
    /// It is time for the regular inspection.
    WakeUp,
    Inspected(Box<Inspection>),
    PlaceholderMade(Result<Pair, Error>),
    RequestMade(Result<KeyedRequest, Error>),
    Written(Result<(), Error>),
    /// The signer says what the request is waiting for.
    Progress(Stage),
    /// The call to the signer has ended.
    Replied(Reply),
}

/// Something to do. Those that name an event must be answered with it before the next poll.
#[derive(Debug)]
pub(crate) enum Action {
    /// Read the folder, the signer's CA bundle and the kubeconfig. Answer with `Inspected`.
    Inspect,
    /// Answer with `PlaceholderMade`.
    MakePlaceholder {
        node_name: Option<String>,
    },
    /// Make a key and a request. Answer with `RequestMade`.
    MakeRequest {
        node_name: String,
        names: Arc<[Name]>,
    },
    /// Answer with `Written`.
    Write(Write),
    /// Start a call to `Signer::submit`.
    Submit(KeyedRequest),
    /// Start a call to `Signer::resume`.
    Resume(KeyedRequest),
    /// Drop the call that is under way.
    EndCall,
    CountRequest,
    CountFailure(Reason),
    /// A certificate was replaced at this age.
    ObserveRotation(Duration),
    Inform(String),
    Warn(String),
}

/// A change to the folder.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    /// Put this pair behind the current link.
    Pair(Pair),
    /// Save these, and remove those that are absent.
    Records(Box<Records>),
    /// Bring the separate certificate and key files up to date.
    SplitFiles,
    /// Write again the files that the folder was told to keep.
    KeptFiles,
    /// Have the kubeconfig name the current link, unless it does.
    Kubeconfig,
}

/// What the files that can change under a manager say now.
#[derive(Debug)]
pub(crate) struct Inspection {
    /// `None` for a manager that has no folder.
    pub(crate) folder: Option<Result<FolderContents, Error>>,
    /// `None` for a manager that was given no bundle.
    pub(crate) signer_ca: Option<Result<Authorities, Error>>,
    /// `None` for a manager that has no cluster.
    pub(crate) kubeconfig: Option<Kubeconfig>,
}

/// The state of the node's kubeconfig.
#[derive(Debug)]
#[cfg_attr(not(any(test, feature = "kube")), expect(dead_code, reason = "only a cluster has one"))]
pub(crate) enum Kubeconfig {
    /// The node has not joined a cluster yet, or has been reset.
    Missing,
    Unreadable,
    Names(Cluster),
}

/// The cluster that a kubeconfig names.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub(crate) id: ClusterId,
    /// `None` if the kubeconfig relies on the system's CAs, or on none.
    pub(crate) ca: Option<Authorities>,
}

/// A bundle of CAs.
#[derive(Clone)]
pub(crate) struct Authorities(pub(crate) Arc<dyn VerifyChain + Send + Sync>);

impl fmt::Debug for Authorities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Authorities")
    }
}

/// A start that is at most this far ahead is put down to the difference between two clocks.
const CLOCK_SKEW: Duration = Duration::from_mins(5);
