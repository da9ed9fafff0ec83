//! A Node.

use std::time::SystemTime;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{ShortText, lenient_time};
use crate::Template;
use crate::cli::approver::bounded::{Bounded, for_each_item};
use crate::cli::approver::snapshot::NodeInfo;
use crate::cluster::Versioned;
use crate::cluster::objects::nullable;
use crate::node::{AddressType, NodeAddress};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: NodeMetadata,
    pub(crate) status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeMetadata {
    pub(crate) name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    labels: RoleLabels,
}

/// NodeRestriction lets no node give itself either of these.
#[derive(Debug, Default, Deserialize)]
struct RoleLabels {
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    control_plane: Option<IgnoredAny>,
    #[serde(rename = "node-role.kubernetes.io/controlplane")]
    rke1_control_plane: Option<ShortText>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    #[serde(deserialize_with = "first_addresses")]
    pub(crate) addresses: Vec<NodeAddress>,
    #[serde(rename = "conditions", deserialize_with = "not_ready_since")]
    not_ready_since: Option<SystemTime>,
}

impl Node {
    pub(crate) fn info(&self) -> NodeInfo {
        let NodeMetadata { name, uid, deletion_timestamp, labels, .. } = &self.metadata;
        let is_rke1_control_plane =
            labels.rke1_control_plane.as_ref().is_some_and(|value| value.kept != "false");
        NodeInfo {
            uid: uid.as_str().into(),
            is_control_plane: labels.control_plane.is_some() || is_rke1_control_plane,
            is_being_deleted: deletion_timestamp.is_some(),
            not_ready_since: self.status.not_ready_since,
            ..NodeInfo::new(name, &self.status.addresses)
        }
    }
}

impl Versioned for Node {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

/// Machines list their addresses as Nodes do.
pub(super) fn first_addresses<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<NodeAddress>, D::Error> {
    #[derive(Deserialize)]
    struct Address {
        r#type: Option<AddressType>,
        /// What is cut to this length is still too long for a name.
        #[serde(default)]
        address: Bounded<String, 300>,
    }

    let addresses = Bounded::<Vec<Address>, MOST_ADDRESSES>::deserialize(input)?.kept.into_iter();
    let convert =
        |it: Address| NodeAddress::new(it.r#type.unwrap_or(AddressType::Other), it.address.kept);
    Ok(addresses.map(convert).collect())
}

fn not_ready_since<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SystemTime>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Condition {
        r#type: ShortText,
        status: ShortText,
        #[serde(deserialize_with = "lenient_time")]
        last_transition_time: Option<SystemTime>,
    }

    let mut ready = None;
    for_each_item(input, |condition: Condition| {
        if condition.r#type.kept == "Ready" {
            ready.get_or_insert(condition);
        }
    })?;
    Ok(ready.filter(|it| it.status.kept != "True").and_then(|it| it.last_transition_time))
}

/// Each name of the largest request may be listed under two types.
const MOST_ADDRESSES: usize = 2 * Template::MOST_NAMES;
