//! Reads the cluster and the evidence into a snapshot, once or for as long as the approver runs.

mod collection;
mod inventory;
mod inventory_file;
mod machine;
mod protected;

use std::sync::Arc;
use std::time::SystemTime;

use collection::{Machines, Nodes};
use rustls::crypto::CryptoProvider;

use crate::cli::api::describe;
use crate::cli::flags;
use crate::cli::policy::{Policy, Snapshot, Source, Update};
use crate::cluster::{self, Api};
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
        if let Some(machines) = self.machines() {
            collection::read(&machines, &mut report).await;
        }
        collection::read(&Nodes(self.api), &mut report).await;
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
            if let Some(machines) = self.machines() {
                collection::follow(&machines, report).await;
            }
        };
        let credentials = async {
            if let Some(api) = &self.management_cluster {
                api.clone().refresh_credentials().await;
            }
        };
        let nodes = Nodes(self.api);
        tokio::join!(collection::follow(&nodes, report), inventory, machines, credentials);
    }

    pub(crate) async fn read_protected_addresses(&self) -> Update {
        match protected::read(self.api).await {
            Ok(protected) => Update::ProtectedAddresses(protected),
            Err(error) => Update::Failed(Source::ProtectedAddresses, describe(error)),
        }
    }

    fn machines(&self) -> Option<Machines<'_>> {
        let api = self.management_cluster.as_ref().unwrap_or(self.api);
        Some(Machines { api, cluster: self.policy.cluster_api.as_ref()? })
    }
}
