//! A Machine of Cluster API. These fields are the same in v1beta1 and v1beta2.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Template;
use crate::cli::api::describe;
use crate::cli::policy::{Attestation, ClusterName, Source, Update};
use crate::cli::survey::follow::{Follower, News};
use crate::cli::view::first_addresses;
use crate::cluster::{Api, Change, Selection, Versioned};
use crate::node::NodeAddress;

pub(super) fn follower<'a>(api: &'a Api, cluster: &ClusterName) -> Follower<'a, Machine> {
    let ClusterName { namespace, name } = cluster;
    let in_version = |version: &str| {
        let path = format!("/apis/cluster.x-k8s.io/{version}/namespaces/{namespace}/machines");
        Selection::new(&path).labels(Some(&format!("cluster.x-k8s.io/cluster-name={name}")))
    };
    let mut machines = Follower::new(api, in_version("v1beta2"));
    machines.fallback = Some(in_version("v1beta1"));
    machines
}

pub(super) fn update(news: News<Machine>, ClusterName { namespace, name }: &ClusterName) -> Update {
    match news {
        News::ListStarted => Update::ListStarted(Source::Machines),
        News::Changed(Change::Applied(machine)) => {
            let attestation = machine.attestation(name);
            Update::Machine(machine.metadata.name, attestation)
        }
        News::Changed(Change::Deleted(machine)) => Update::Machine(machine.metadata.name, None),
        News::ListEnded => Update::ListEnded(Source::Machines),
        News::Failed(error) => {
            let cause = match error.code() {
                Some(404) => "the server has no Machines in cluster.x-k8s.io/v1beta2 or v1beta1; \
                    name the management cluster with --cluster-api-kubeconfig"
                    .to_owned(),
                _ => describe(error),
            };
            let message = format!("cannot read the Machines of {namespace}/{name}: {cause}");
            Update::Failed(Source::Machines, message)
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Machine {
    metadata: MachineMetadata,
    spec: MachineSpec,
    status: MachineStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineMetadata {
    name: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineSpec {
    cluster_name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineStatus {
    node_ref: Option<NodeReference>,
    #[serde(deserialize_with = "first_addresses")]
    addresses: Vec<NodeAddress>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NodeReference {
    name: String,
}

impl Versioned for Machine {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Machine {
    /// A Machine attests nothing unless it is of this cluster, has a Node and is there to stay.
    fn attestation(&self, cluster: &str) -> Option<Attestation> {
        if self.spec.cluster_name != cluster || self.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let node = self.status.node_ref.as_ref().filter(|node| !node.name.is_empty())?;
        let template = Template::new(&self.status.addresses);
        Some(Attestation::new(&node.name, template.names().iter().cloned()))
    }
}
