//! What goes into the controller, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use super::queue::PendingRequest;
use crate::SigningRequest;
use crate::cli::policy::{NodeRequest, Ruling, Update};
use crate::cli::view::{RequestId, RequestObject};
use crate::cluster::objects::Phase;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    /// Nothing is written.
    pub(crate) is_dry_run: bool,
    /// Nothing that fails is tried again.
    pub(crate) is_once: bool,
}

/// Something that has happened.
#[derive(Debug)]
pub(crate) enum Event {
    /// It is also the answer to [`Action::ReadProtectedAddresses`].
    Snapshot(Update),
    RequestListStarted,
    RequestListed(Observed),
    RequestListEnded,
    /// From the watch, which may run while a list does.
    RequestChanged(Observed),
    /// The list or the watch has failed, with this cause and cure.
    RequestsUnreadable(String),
    WriteEnded(Write, Result<(), WriteError>),
    PostEnded(Result<(), String>),
}

/// A request, as a list or a watch shows it.
#[derive(Debug)]
pub(crate) enum Observed {
    Pending(PendingRequest),
    /// It is pending, and no URL could name it, or a list has too many of its requester.
    Skipped(RequestId),
    /// It has a verdict, or is gone.
    Closed(RequestId),
}

#[derive(Clone, Debug)]
pub(crate) enum WriteError {
    /// Another replica was quicker, or the request has changed and the watch will bring it back.
    Conflict,
    /// This one verdict was refused, as by an admission policy.
    Refused(String),
    /// Other writes are likely to fail as well.
    Failed { cause: String, retry_after: Option<Duration> },
}

/// Something to do. Each of the first three is answered by an event.
#[derive(Debug)]
pub(crate) enum Action {
    ReadProtectedAddresses,
    Write(Write),
    /// Post a Kubernetes Event on a request.
    Post(Post),
    /// Log it and count it.
    Report(Outcome),
    /// Count requests that get no verdict.
    CountSkipped(usize),
    Inform(String),
    Warn(String),
}

#[derive(Debug)]
pub(crate) struct Write {
    pub(crate) request: Arc<PendingRequest>,
    pub(crate) verdict: Ruling,
}

#[derive(Debug)]
pub(crate) struct Post {
    pub(super) requester: Arc<str>,
    pub(crate) name: Box<str>,
    pub(crate) uid: Box<str>,
    pub(crate) verdict: Ruling,
}

/// What became of one request. Its texts are safe to print.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) request: String,
    pub(crate) requester: String,
    pub(crate) verdict: Ruling,
    pub(crate) write_error: Option<WriteError>,
}

impl From<RequestObject> for Observed {
    fn from(request: RequestObject) -> Self {
        let is_serving = request.spec.signer_name == SigningRequest::SIGNER_NAME;
        if request.phase() != Phase::Pending || !is_serving {
            return Self::Closed(request.id());
        }
        if request.metadata.is_name_cut {
            return Self::Skipped(request.id());
        }
        Self::Pending(PendingRequest {
            id: request.id(),
            examined: NodeRequest::examine(&request),
            preserved: request.preserved().into(),
            name: request.metadata.name.into(),
            resource_version: request.metadata.resource_version.into(),
            created: request.metadata.creation_timestamp,
        })
    }
}

impl WriteError {
    pub(crate) fn cause(&self) -> &str {
        match self {
            Self::Conflict => "the request changed meanwhile",
            Self::Refused(cause) | Self::Failed { cause, .. } => cause,
        }
    }
}
