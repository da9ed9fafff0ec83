//! A Machine of Cluster API. These fields are the same in v1beta1 and v1beta2.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Template;
use crate::cli::policy::Attestation;
use crate::cli::view::first_addresses;
use crate::cluster::Versioned;
use crate::node::NodeAddress;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Machine {
    pub(crate) metadata: MachineMetadata,
    spec: MachineSpec,
    status: MachineStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MachineMetadata {
    pub(crate) name: String,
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
    pub(crate) fn attestation(&self, cluster: &str) -> Option<Attestation> {
        if self.spec.cluster_name != cluster || self.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let node = self.status.node_ref.as_ref().filter(|node| !node.name.is_empty())?;
        let template = Template::new(&self.status.addresses);
        Some(Attestation::new(&node.name, template.names().iter().cloned()))
    }
}
