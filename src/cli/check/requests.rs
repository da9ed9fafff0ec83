//! Each node's newest serving request, and what our approver would say to it.

use std::collections::HashMap;
use std::time::SystemTime;

use crate::cli::approver::objects::{NODES, Node, Phase, Request};
use crate::cli::approver::{Decision, Fleet, NodeRequest, ParsedRequest, Policy, read_protected};
use crate::cluster::{Api, ApiError, Selection};
use crate::{Certificate, Name, files, node, text};

/// A node's newest serving request.
#[derive(Clone, Debug)]
pub(crate) struct NewestRequest {
    pub(crate) name: String,
    pub(crate) names: Vec<Name>,
    pub(crate) created: Option<SystemTime>,
    pub(crate) state: RequestState,
}

#[derive(Clone, Debug)]
pub(crate) enum RequestState {
    /// With why our approver would not approve it, if it would not.
    Pending {
        objection: Option<String>,
    },
    Approved,
    Denied(String),
    Failed(String),
    /// `None` if the answer is not a certificate.
    Issued(Option<Certificate>),
}

/// The newest serving request of each node.
pub(super) async fn newest_requests(
    api: &Api,
    policy: &Policy,
) -> Result<HashMap<String, NewestRequest>, ApiError> {
    // Creation times have whole seconds. Within one, the request that is still open is the
    // later.
    let age = |it: &Request| {
        let version = it.metadata.resource_version.parse::<u64>().ok();
        // Anybody may file for a node, and must not hide the node's own request that way.
        let is_own = it.spec.username.starts_with(node::USER_PREFIX);
        (
            is_own,
            it.metadata.creation_timestamp,
            !matches!(it.phase(), Phase::Denied(_) | Phase::Failed(_)),
            version,
        )
    };
    let mut newest = HashMap::<String, Request>::new();
    let keep_newest = |request: Request| {
        if let Some(node) = subject_node(&request)
            && newest.get(&node).is_none_or(|kept| age(kept) <= age(&request))
        {
            newest.insert(node, request);
        }
    };
    Request::serving().list(api, keep_newest).await?;

    let (now, mut fleet) = (SystemTime::now(), Fleet::new(policy.stale_node_after));
    let mut protected = Err(String::new());
    if newest.values().any(|request| request.phase() == Phase::Pending) {
        fleet.begin_list();
        let rest =
            Selection::<Node>::new(NODES).list(api, |node| _ = fleet.apply(&node, now)).await;
        protected = rest.and(read_protected(api).await).map_err(|error| error.to_string());
    }
    let describe = |(node, request): (String, Request)| {
        let state = match request.phase() {
            Phase::Pending => {
                let verdict = match NodeRequest::examine(&request.spec) {
                    Ok(asked) => policy.judge(&asked, &fleet, &protected, now),
                    Err(verdict) => verdict,
                };
                let is_approved = verdict.decision() == Decision::Approve;
                RequestState::Pending { objection: (!is_approved).then(|| verdict.to_string()) }
            }
            Phase::Approved => RequestState::Approved,
            Phase::Denied(words) => RequestState::Denied(words),
            Phase::Failed(words) => RequestState::Failed(words),
            Phase::Issued(pem) => {
                RequestState::Issued(Certificate::from_pem(&files::decode(&pem)).ok())
            }
        };
        let names =
            ParsedRequest::from_pem(&request.spec.request.0).map(|it| it.names).unwrap_or_default();
        let (name, created) =
            (text::printable(&request.metadata.name), request.metadata.creation_timestamp);
        (node, NewestRequest { name, names, created, state })
    };
    Ok(newest.into_iter().map(describe).collect())
}

/// The node that filed a request, or else the one that it was filed for.
fn subject_node(request: &Request) -> Option<String> {
    match request.spec.username.strip_prefix(node::USER_PREFIX) {
        Some(name) => Some(name.to_owned()),
        None => ParsedRequest::from_pem(&request.spec.request.0)
            .ok()?
            .subject
            .node_name()
            .map(str::to_owned),
    }
}
