//! The operator's settings for the approver.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::pattern::Pattern;
use super::snapshot::{Snapshot, Source};
use crate::FeatureGates;

/// The operator's settings, each named after its flag. None is needed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Policy {
    pub(crate) gates: FeatureGates,
    pub(crate) allow_cidr: Vec<IpNet>,
    pub(crate) allow_dns: Vec<Pattern>,
    pub(crate) deny_cidr: Vec<IpNet>,
    pub(crate) deny_dns: Vec<Pattern>,
    pub(crate) shared_cidr: Vec<IpNet>,
    pub(crate) stale_node_after: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) deny_non_nodes: bool,
    pub(crate) inventory: Option<PathBuf>,
    pub(crate) cluster_api: Option<ClusterName>,
    pub(crate) cluster_api_kubeconfig: Option<PathBuf>,
    pub(crate) unattested_cidr: Vec<IpNet>,
}

/// A Cluster object of Cluster API.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClusterName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Policy {
    /// A snapshot that waits for all that this policy needs.
    pub(crate) fn empty_snapshot(&self) -> Snapshot {
        Snapshot::new(&self.evidence_sources(), self.stale_node_after)
    }

    pub(super) fn evidence_sources(&self) -> Vec<Source> {
        let inventory = self.inventory.as_ref().map(|_| Source::Inventory);
        let machines = self.cluster_api.as_ref().map(|_| Source::Machines);
        inventory.into_iter().chain(machines).collect()
    }
}

pub(super) fn range_of<'a>(
    ranges: impl IntoIterator<Item = &'a IpNet>,
    ip: &IpAddr,
) -> Option<&'a IpNet> {
    ranges.into_iter().find(|range| range.contains(ip))
}
