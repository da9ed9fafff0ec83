//! Lists and watches the Nodes and the serving requests.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::de::DeserializeOwned;

use super::controller::{Collection, Event, NodeCondition, WatchedNode};
use crate::cli::api::keep_trying;
use crate::cli::diagnosis::Answer;
use crate::cli::survey::{SeenRequest, serving_requests};
use crate::cli::view::{NodeObject, Taints};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, Change, Selection, Versioned};
use crate::{Error, Reason};

/// `taint` is the key of the start-up taint. It never ends.
pub(super) async fn follow_nodes(api: &Api, taint: Option<&str>, report: &impl Fn(Event)) {
    let on_change = |change| match change {
        Change::Applied(node) => report(Event::Node(watched(node, taint))),
        Change::Deleted(NodeObject { metadata, .. }) => report(Event::NodeDeleted(metadata.name)),
    };
    follow(api, Collection::Nodes, Selection::new(NODES), on_change, report).await;
}

/// It never ends.
pub(super) async fn follow_requests(api: &Api, report: &impl Fn(Event)) {
    let on_change = |change| {
        let event = match change {
            Change::Applied(request) => SeenRequest::new(&request).map(Event::Request),
            Change::Deleted(request) => SeenRequest::new(&request).map(Event::RequestDeleted),
        };
        event.into_iter().for_each(report);
    };
    follow(api, Collection::Requests, serving_requests(), on_change, report).await;
}

async fn follow<T: DeserializeOwned + Versioned + Send + 'static>(
    api: &Api,
    collection: Collection,
    selection: Selection<T>,
    on_change: impl Fn(Change<T>),
    report: &impl Fn(Event),
) {
    let list_and_watch = async || -> Result<Infallible, ApiError> {
        report(Event::ListStarted(collection));
        let version = selection.list(api, |object| on_change(Change::Applied(object))).await?;
        let mut watch = selection.watch(api, version).await?;
        // A list that no watch follows would be out of date at once.
        report(Event::ListEnded(collection));
        loop {
            on_change(watch.next().await?);
        }
    };
    keep_trying(async || {
        let Err(error) = list_and_watch().await;
        if !error.is_expired_watch() {
            report(Event::Unreadable(collection, Error::from(error.clone()).to_string()));
        }
        error
    })
    .await;
}

fn watched(mut object: NodeObject<Taints>, taint: Option<&str>) -> WatchedNode {
    let condition = object.serving_condition().map(|(status, reason)| NodeCondition {
        status: match status {
            "True" => Answer::Yes,
            "False" => Answer::No,
            _ => Answer::Unknown,
        },
        reason: Reason::ALL.iter().copied().find(|known| known.as_str() == reason),
    });
    let (ours, others): (Vec<_>, Vec<_>) =
        object.spec.taints.drain(..).partition(|it| Some(it.key.as_str()) == taint);
    let mut kubelet_version = DefaultHasher::new();
    object.status.node_info.kubelet_version.kept.hash(&mut kubelet_version);
    WatchedNode {
        resource_version: object.metadata.resource_version.as_str().into(),
        kubelet_version: kubelet_version.finish(),
        condition,
        taints_to_keep: (!ours.is_empty()).then_some(others),
        node: object.into(),
    }
}
