//! The sources that are collections in an API server: Nodes and Machines.

use std::convert::Infallible;

use serde::de::DeserializeOwned;

use super::machine::Machine;
use crate::cli::api::{describe, keep_trying};
use crate::cli::policy::{ClusterName, NodeClaims, Source, Update};
use crate::cli::view::NodeObject;
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, Change, Selection, Versioned};

pub(super) trait Collection {
    type Object: DeserializeOwned + Versioned + Send + 'static;
    const SOURCE: Source;

    fn api(&self) -> &Api;
    /// Where to look first, and where to look if the server does not have that version of the API.
    fn selections(&self) -> (Selection<Self::Object>, Option<Selection<Self::Object>>);
    fn update(&self, change: Change<Self::Object>) -> Update;
    fn describe(&self, error: ApiError) -> String;
}

pub(super) struct Nodes<'a>(pub(super) &'a Api);

pub(super) struct Machines<'a> {
    pub(super) api: &'a Api,
    pub(super) cluster: &'a ClusterName,
}

pub(super) async fn read<C: Collection>(collection: &C, mut report: impl FnMut(Update)) {
    match list(collection, &mut report).await {
        Ok(_) => report(Update::ListEnded(C::SOURCE)),
        Err(error) => report(Update::Failed(C::SOURCE, collection.describe(error))),
    }
}

/// It never ends.
pub(super) async fn follow<C: Collection>(collection: &C, report: &impl Fn(Update)) {
    keep_trying(async || {
        let Err(error) = list_and_watch(collection, report).await;
        if error.is_expired_watch() {
            report(Update::ListStarted(C::SOURCE));
        } else {
            report(Update::Failed(C::SOURCE, collection.describe(error.clone())));
        }
        error
    })
    .await;
}

async fn list_and_watch<C: Collection>(
    collection: &C,
    report: &impl Fn(Update),
) -> Result<Infallible, ApiError> {
    let (selection, version) = list(collection, report).await?;
    let mut watch = selection.watch(collection.api(), version).await?;
    // A list that no watch follows would be out of date at once.
    report(Update::ListEnded(C::SOURCE));
    loop {
        report(collection.update(watch.next().await?));
    }
}

/// Returns what to watch, and from which version.
async fn list<C: Collection>(
    collection: &C,
    mut report: impl FnMut(Update),
) -> Result<(Selection<C::Object>, String), ApiError> {
    report(Update::ListStarted(C::SOURCE));
    let mut each = |object| report(collection.update(Change::Applied(object)));
    let (preferred, fallback) = collection.selections();
    match (preferred.list(collection.api(), &mut each).await, fallback) {
        (Err(error), Some(fallback)) if error.code() == Some(404) => {
            let version = fallback.list(collection.api(), &mut each).await?;
            Ok((fallback, version))
        }
        (version, _) => Ok((preferred, version?)),
    }
}

impl Collection for Nodes<'_> {
    type Object = NodeObject;
    const SOURCE: Source = Source::Nodes;

    fn api(&self) -> &Api {
        self.0
    }

    fn selections(&self) -> (Selection<NodeObject>, Option<Selection<NodeObject>>) {
        (Selection::new(NODES), None)
    }

    fn update(&self, change: Change<NodeObject>) -> Update {
        match change {
            Change::Applied(node) => Update::Node(NodeClaims::from(&node)),
            Change::Deleted(node) => Update::NodeDeleted(node.metadata.name),
        }
    }

    fn describe(&self, error: ApiError) -> String {
        describe(error)
    }
}

impl Collection for Machines<'_> {
    type Object = Machine;
    const SOURCE: Source = Source::Machines;

    fn api(&self) -> &Api {
        self.api
    }

    fn selections(&self) -> (Selection<Machine>, Option<Selection<Machine>>) {
        let ClusterName { namespace, name } = self.cluster;
        let label = format!("cluster.x-k8s.io/cluster-name={name}");
        let in_version = |version: &str| {
            let path = format!("/apis/cluster.x-k8s.io/{version}/namespaces/{namespace}/machines");
            Selection::new(&path).labels(Some(&label))
        };
        (in_version("v1beta2"), Some(in_version("v1beta1")))
    }

    fn update(&self, change: Change<Machine>) -> Update {
        match change {
            Change::Applied(machine) => {
                let attestation = machine.attestation(&self.cluster.name);
                Update::Machine(machine.metadata.name, attestation)
            }
            Change::Deleted(machine) => Update::Machine(machine.metadata.name, None),
        }
    }

    fn describe(&self, error: ApiError) -> String {
        let ClusterName { namespace, name } = self.cluster;
        let cause = match error.code() {
            Some(404) => "the server has no Machines in cluster.x-k8s.io/v1beta2 or v1beta1; name \
                the management cluster with --cluster-api-kubeconfig"
                .to_owned(),
            _ => describe(error),
        };
        format!("cannot read the Machines of {namespace}/{name}: {cause}")
    }
}
