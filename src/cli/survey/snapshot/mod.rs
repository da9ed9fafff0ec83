//! Reads the cluster and the evidence into a snapshot, once or for as long as the approver runs.

mod inventory;
mod inventory_file;
mod machine;
mod protected;

use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use super::follow::{Follower, News};
use crate::cli::api::describe;
use crate::cli::flags;
use crate::cli::policy::{NodeClaims, Policy, Snapshot, Source, Update};
use crate::cli::view::NodeObject;
use crate::cluster::objects::NODES;
use crate::cluster::{self, Api, Change, Selection};
use crate::crypto;

/// All that `policy` needs to judge a request now. What cannot be read is noted in the snapshot,
/// which then approves nothing: see [`Snapshot::problem`]. `inventory` is a text to take in place
/// of the file that the policy names.
pub(crate) async fn read_snapshot(api: &Api, policy: &Policy, inventory: Option<&str>) -> Snapshot {
    let mut snapshot = policy.empty_snapshot();
    let apply = |update| {
        snapshot.apply(update, SystemTime::now());
    };
    Sources::new(api, policy, Api::with_retries).read(inventory, apply).await;
    snapshot
}

/// Where the parts of a snapshot come from.
pub(crate) struct Sources<'a> {
    api: &'a Api,
    policy: &'a Policy,
    management_cluster: Option<Api>,
}

impl<'a> Sources<'a> {
    /// `connect` makes the management cluster's client. One that follows must not wait out a
    /// refusal by itself, as the Machines would pass for current meanwhile.
    pub(crate) fn new(
        api: &'a Api,
        policy: &'a Policy,
        connect: fn(cluster::Source, Arc<CryptoProvider>) -> Api,
    ) -> Self {
        let management_cluster = policy.cluster_api_kubeconfig.clone().map(|path| {
            connect(flags::kubeconfig_like_kubectl(Some(path), None), crypto::provider())
        });
        Self { api, policy, management_cluster }
    }

    /// Reads every source once.
    pub(crate) async fn read(&self, inventory: Option<&str>, mut report: impl FnMut(Update)) {
        if let Some(path) = &self.policy.inventory {
            report(match inventory {
                Some(text) => inventory::update(inventory_file::parse(text)),
                None => inventory::read(path).await,
            });
        }
        if let Some(cluster) = &self.policy.cluster_api {
            let machines = machine::follower(self.management_api(), cluster);
            machines.read(|news| report(machine::update(news, cluster))).await;
        }
        Follower::new(self.api, Selection::new(NODES)).read(|news| report(node_update(news))).await;
        report(self.read_protected_addresses().await);
    }

    /// Reports each change to every source but the protected addresses, which are read on demand.
    /// It never ends.
    pub(crate) async fn follow(&self, report: &impl Fn(Update)) {
        let inventory = async {
            if let Some(path) = &self.policy.inventory {
                inventory::follow(path, report).await;
            }
        };
        let machines = async {
            if let Some(cluster) = &self.policy.cluster_api {
                let machines = machine::follower(self.management_api(), cluster);
                machines.follow(|news| report(machine::update(news, cluster))).await;
            }
        };
        let credentials = async {
            if let Some(api) = &self.management_cluster {
                api.clone().refresh_credentials().await;
            }
        };
        let nodes = Follower::new(self.api, Selection::new(NODES));
        let nodes = nodes.follow(|news| report(node_update(news)));
        tokio::join!(nodes, inventory, machines, credentials);
    }

    pub(crate) async fn read_protected_addresses(&self) -> Update {
        match protected::read(self.api).await {
            Ok(protected) => Update::ProtectedAddresses(protected),
            Err(error) => Update::Failed(Source::ProtectedAddresses, describe(error)),
        }
    }

    fn management_api(&self) -> &Api {
        self.management_cluster.as_ref().unwrap_or(self.api)
    }
}

fn node_update(news: News<NodeObject>) -> Update {
    match news {
        News::ListStarted => Update::ListStarted(Source::Nodes),
        News::Changed(Change::Applied(node)) => Update::Node(NodeClaims::from(&node)),
        News::Changed(Change::Deleted(node)) => Update::NodeDeleted(node.metadata.name),
        News::ListEnded => Update::ListEnded(Source::Nodes),
        News::Failed(error) => Update::Failed(Source::Nodes, describe(error)),
    }
}
