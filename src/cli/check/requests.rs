//! Each node's newest serving request, and what our approver would say to it.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use serde::Deserialize;

use crate::cli::approver::objects::{Phase, Request};
use crate::cli::approver::{Decision, ParsedRequest, Policy, read_snapshot};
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
    // Only one request is kept for each node, and only that one is parsed, however many it files.
    let mut newest = HashMap::<String, Request>::new();
    let keep_newest = |request: Request| {
        if let Some(node) = subject_node(&request)
            && newest.get(&node).is_none_or(|kept| precedence(kept) <= precedence(&request))
        {
            newest.insert(node, request);
        }
    };
    Request::serving().list(api, keep_newest).await?;

    let unattested = held_as_unattested(api, policy, &newest).await;
    let mut snapshot = None;
    let mut described = HashMap::new();
    for (node, request) in newest {
        let state = match request.phase() {
            Phase::Pending => {
                let snapshot = match &mut snapshot {
                    Some(snapshot) => snapshot,
                    unread => unread.insert(read_snapshot(api, policy).await),
                };
                let verdict = policy.judge(&request.examine(), snapshot, SystemTime::now());
                let objection = if verdict.decision() != Decision::Approve {
                    Some(verdict.to_string())
                } else if unattested.contains(&request.id().uid) {
                    Some(HELD_BY_THE_APPROVER.to_owned())
                } else {
                    None
                };
                RequestState::Pending { objection }
            }
            Phase::Approved => RequestState::Approved,
            Phase::Denied(words) => RequestState::Denied(words),
            Phase::Failed(words) => RequestState::Failed(words),
            Phase::Issued(pem) => {
                RequestState::Issued(Certificate::from_pem(&files::decode(&pem)).ok())
            }
        };
        let newest = NewestRequest {
            name: text::printable(&request.metadata.name),
            names: parse(&request).map(|parsed| parsed.names).unwrap_or_default(),
            created: request.metadata.creation_timestamp,
            state,
        };
        described.insert(node, newest);
    }
    Ok(described)
}

/// The uids of the pending requests that an approver has said its evidence does not cover. Without
/// that evidence, we would advise approving them. Events that cannot be read show nothing.
async fn held_as_unattested(
    api: &Api,
    policy: &Policy,
    requests: &HashMap<String, Request>,
) -> HashSet<Box<str>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event {
        involved_object: Reference,
    }
    #[derive(Deserialize)]
    struct Reference {
        #[serde(default)]
        uid: Box<str>,
    }

    let pending = requests.values().filter(|request| request.phase() == Phase::Pending);
    let mut pending = pending.map(|request| request.id().uid).collect::<HashSet<_>>();
    let mut held = HashSet::new();
    if !pending.is_empty() && policy.inventory.is_none() && policy.cluster_api.is_none() {
        let events = Selection::<Event>::new("/api/v1/namespaces/default/events");
        let events = events.fields("reason=NotAttested".to_owned());
        let _ = events.list(api, |it| held.extend(pending.take(&it.involved_object.uid))).await;
    }
    held
}

/// Of two requests for one node, the one with the greater value is shown.
fn precedence(request: &Request) -> impl Ord + use<> {
    // Anybody may file for a node, and must not hide the node's own request that way.
    let is_own = request.spec.username.starts_with(node::USER_PREFIX);
    // Creation times have whole seconds. Within one, the request that is still open is the later.
    let is_open = !matches!(request.phase(), Phase::Denied(_) | Phase::Failed(_));
    let version = request.metadata.resource_version.parse::<u64>().ok();
    (is_own, request.metadata.creation_timestamp, is_open, version)
}

/// The node that filed a request, or else the one that it was filed for.
fn subject_node(request: &Request) -> Option<String> {
    match request.spec.username.strip_prefix(node::USER_PREFIX) {
        Some(name) => Some(name.to_owned()),
        None => parse(request)?.subject.node_name().map(str::to_owned),
    }
}

fn parse(request: &Request) -> Option<ParsedRequest> {
    ParsedRequest::from_pem(request.pem()?).ok()
}

const HELD_BY_THE_APPROVER: &str = "NotAttested: an Event says that the approver's evidence does \
    not give the node these names; pass its --inventory or --cluster-api to see which";
