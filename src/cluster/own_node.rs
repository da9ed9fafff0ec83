//! Follows the manager's own Node, with a node's own rights.

use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::decode::ListMetadata;
use super::objects::{NODES, nullable};
use super::{Api, ApiError, Change, Selection, Versioned};
use crate::backoff::Retry;
use crate::manager::{NodeFeed, NodeState};
use crate::node::{self, Host, NodeAddress};
use crate::{SignerError, crypto};

pub(crate) struct OwnNode {
    pub(crate) api: Api,
    /// With none, the client certificate gives it, and failing that the host name.
    pub(crate) name: Option<String>,
    pub(crate) wait_for_cloud_provider: bool,
    pub(crate) feed: watch::Sender<NodeFeed>,
}

impl OwnNode {
    /// It never ends.
    pub(crate) async fn follow(self) {
        let (start, mut retry, mut rng) = (Instant::now(), Retry::default(), crypto::jitter());
        loop {
            let Err(error) = self.list_and_watch().await;
            let next = match error.is_missing_file() {
                true => start.elapsed() + Duration::from_secs(1),
                false => retry.fail(start.elapsed(), rng.f64(), error.retry_after()),
            };
            // An expired watch is routine.
            if error.code() != Some(410) {
                self.update(|feed| feed.trouble = Some(SignerError::from(error).condition));
            }
            sleep_until(start + next).await;
        }
    }

    async fn list_and_watch(&self) -> Result<Infallible, ApiError> {
        let (name, is_certain) = self.identify().await?;
        if is_certain {
            self.update(|feed| {
                // Addresses that were read under another name are not this node's.
                if feed.name.replace(name.clone()).is_some_and(|old| old != name) {
                    feed.node = NodeState::Missing(name.clone());
                }
            });
        }
        let selection = Selection::<Node>::new(NODES).named(&name);
        let (mut nodes, version) = selection.collect(&self.api).await?;
        self.publish(&name, nodes.pop());
        let mut watch = selection.watch(&self.api, version).await?;
        self.update(|feed| feed.trouble = None);
        loop {
            let node = match watch.next().await? {
                Change::Applied(node) => Some(node),
                Change::Deleted(_) => None,
            };
            self.publish(&name, node);
        }
    }

    /// The node's name, and whether it is more than a guess.
    async fn identify(&self) -> Result<(String, bool), ApiError> {
        let connection = self.api.connection().await?;
        match (&self.name, connection.credentials.node_name()) {
            (Some(name), Some(other)) if name != other => Err(ApiError::WrongIdentity(format!(
                "the credentials are those of system:node:{other}, and this node is system:node:{name}"
            ))),
            (Some(name), _) => Ok((name.clone(), true)),
            (None, Some(name)) => Ok((node::node_name(name)?, true)),
            (None, None) => Ok((node::node_name(&Host::kernel_name())?, false)),
        }
    }

    fn publish(&self, name: &str, node: Option<Node>) {
        self.update(|feed| match node {
            None => feed.node = NodeState::Missing(name.to_owned()),
            Some(node) => {
                feed.name = Some(name.to_owned());
                feed.node = NodeState::Found {
                    awaits_cloud_provider: self.wait_for_cloud_provider && node.is_uninitialized(),
                    addresses: node.status.addresses,
                };
            }
        });
    }

    /// Wakes the manager only for a real change, and not for each of the kubelet's heartbeats.
    fn update(&self, edit: impl FnOnce(&mut NodeFeed)) {
        self.feed.send_if_modified(|feed| {
            let before = feed.clone();
            edit(feed);
            *feed != before
        });
    }
}

/// The fields of a Node that bear on its certificate.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: ListMetadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(deserialize_with = "nullable")]
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    #[serde(deserialize_with = "nullable")]
    addresses: Vec<NodeAddress>,
}

impl Versioned for Node {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Node {
    fn is_uninitialized(&self) -> bool {
        let mut keys = self.spec.taints.iter().map(|taint| &taint.key);
        keys.any(|key| key == "node.cloudprovider.kubernetes.io/uninitialized")
    }
}
