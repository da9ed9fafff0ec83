//! Follows the manager's own Node, with a node's own rights.

use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::objects::{NODES, nullable};
use super::{Api, ApiError, Change, Selection, Versioned};
use crate::backoff::Retry;
use crate::certificate::ClusterId;
use crate::crypto;
use crate::node::{self, Host, NodeAddress};
use crate::rotation::{NodeReport, NodeState};

pub(crate) struct OwnNode {
    pub(crate) api: Api,
    /// With none, the client certificate gives it, and failing that the host name.
    pub(crate) name: Option<String>,
    pub(crate) wait_for_cloud_provider: bool,
    pub(crate) report: watch::Sender<NodeReport>,
}

impl OwnNode {
    /// It never ends.
    pub(crate) async fn follow(self) {
        let (start, mut retry, mut rng) = (Instant::now(), Retry::default(), crypto::jitter());
        loop {
            let Err(error) = self.list_and_watch().await;
            let next = if error.is_missing_file() {
                // Looking for a file costs the API server nothing, and a kubelet is waiting.
                start.elapsed() + Duration::from_secs(1)
            } else {
                retry.fail(start.elapsed(), rng.f64(), error.retry_after())
            };
            if !error.is_expired_watch() {
                self.update(|report| report.trouble = Some(error.condition()));
            }
            sleep_until(start + next).await;
        }
    }

    async fn list_and_watch(&self) -> Result<Infallible, ApiError> {
        let connection = self.api.connection().await?;
        let cluster = connection.credentials.version.cluster_id.clone();
        let certain_name = self.certain_name(connection.credentials.node_name())?;
        if let Some(name) = &certain_name {
            self.update(|report| {
                // Addresses that were read under another name are not this node's.
                if report.name.replace(name.clone()).is_some_and(|old| old != *name) {
                    report.state = NodeState::Missing(name.clone());
                }
            });
        }
        let name = match certain_name {
            Some(name) => name,
            None => node::node_name(&Host::kernel_name())?,
        };
        drop(connection);

        let selection = Selection::<Node>::new(NODES).named(&name);
        let (mut nodes, version) = selection.collect(&self.api).await?;
        self.publish(&name, &cluster, nodes.pop());
        let mut watch = selection.watch(&self.api, version).await?;
        if *watch.cluster_id() != cluster {
            return Err(super::watch::list_again("the kubeconfig changed during the list"));
        }
        self.update(|report| report.trouble = None);
        loop {
            let node = match watch.next().await? {
                Change::Applied(node) => Some(node),
                Change::Deleted(_) => None,
            };
            self.publish(&name, &cluster, node);
        }
    }

    /// The node's name, unless only the host name suggests it.
    fn certain_name(&self, in_credentials: Option<&str>) -> Result<Option<String>, ApiError> {
        match (&self.name, in_credentials) {
            (Some(name), Some(other)) if name != other => Err(ApiError::WrongIdentity(format!(
                "the credentials are those of system:node:{other}, and this node is system:node:{name}"
            ))),
            (Some(name), _) => Ok(Some(name.clone())),
            (None, name) => Ok(name.map(node::node_name).transpose()?),
        }
    }

    fn publish(&self, name: &str, cluster: &ClusterId, node: Option<Node>) {
        self.update(|report| {
            report.cluster.clone_from(cluster);
            let Some(node) = node else {
                report.state = NodeState::Missing(name.to_owned());
                return;
            };
            report.name = Some(name.to_owned());
            report.state = NodeState::Found {
                awaits_cloud_provider: self.wait_for_cloud_provider && node.is_uninitialized(),
                addresses: node.status.addresses,
                renew_annotation: node.metadata.annotations.renew,
            };
        });
    }

    /// Wakes the manager only for a real change, and not for each of the kubelet's heartbeats.
    fn update(&self, edit: impl FnOnce(&mut NodeReport)) {
        self.report.send_if_modified(|report| {
            let before = report.clone();
            edit(report);
            *report != before
        });
    }
}

/// The fields of a Node that bear on its certificate.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: NodeMetadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeMetadata {
    resource_version: String,
    #[serde(deserialize_with = "nullable")]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubelet-certs/renew")]
    renew: Option<String>,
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
        keys.any(|key| key == node::CLOUD_TAINT)
    }
}
