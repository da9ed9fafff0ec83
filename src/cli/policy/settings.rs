//! The operator's settings for the approver.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use ipnet::IpNet;

use super::node_request::is_dns_name;
use super::pattern::Pattern;
use super::snapshot::{Snapshot, Source};
use crate::cli::flags::{cidr, duration};
use crate::{Error, FeatureGates};

/// The operator's settings, each named after its flag. None is needed.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(group = ArgGroup::new("evidence").multiple(true))]
pub(crate) struct Policy {
    /// Approve only IPs in these ranges
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    pub(crate) allow_cidr: Vec<IpNet>,
    /// Approve only the node's own name and DNS names like these; {node} is its name, {short} its
    /// first label, and * any part of one label
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    pub(crate) allow_dns: Vec<Pattern>,
    /// Deny IPs in these ranges
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    pub(crate) deny_cidr: Vec<IpNet>,
    /// Deny DNS names like these; a leading *. reaches any depth
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    pub(crate) deny_dns: Vec<Pattern>,
    /// Let several Nodes hold the IPs in these ranges, as they do behind NAT
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    pub(crate) shared_cidr: Vec<IpNet>,
    /// Ignore the claims of a Node that has not been Ready for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) stale_node_after: Option<Duration>,
    /// Approve only requests that ask for at most this lifetime; a stock kubelet asks for none
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) max_lifetime: Option<Duration>,
    /// Deny the requests that are not a node's, and do not leave them to another approver
    #[arg(long)]
    pub(crate) deny_non_nodes: bool,
    /// Approve only the addresses that this file gives each node: nodes: [{name, addresses}]
    #[arg(long, value_name = "FILE", group = "evidence")]
    pub(crate) inventory: Option<PathBuf>,
    /// Approve only the addresses that this cluster's Cluster API Machines give each node
    #[arg(long, value_name = "NAMESPACE/CLUSTER", group = "evidence", value_parser = cluster_name)]
    pub(crate) cluster_api: Option<ClusterName>,
    /// The credentials for the management cluster [default: the Machines are in this cluster]
    #[arg(long, value_name = "FILE", requires = "cluster_api")]
    pub(crate) cluster_api_kubeconfig: Option<PathBuf>,
    /// Take a Node's word for the IPs in these ranges, where the evidence does not have them
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    #[arg(requires = "evidence")]
    pub(crate) unattested_cidr: Vec<IpNet>,
    /// `PolicyFlags` adds these up from their own flag.
    #[arg(skip)]
    pub(crate) gates: FeatureGates,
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

fn cluster_name(text: &str) -> Result<ClusterName, Error> {
    match text.trim().to_ascii_lowercase().split_once('/') {
        Some((namespace, name)) if is_dns_name(namespace) && is_dns_name(name) => {
            Ok(ClusterName { namespace: namespace.to_owned(), name: name.to_owned() })
        }
        _ => Err(Error::invalid(
            "not NAMESPACE/CLUSTER; take both from `kubectl get clusters --all-namespaces`",
        )),
    }
}

pub(super) fn range_of<'a>(
    ranges: impl IntoIterator<Item = &'a IpNet>,
    ip: &IpAddr,
) -> Option<&'a IpNet> {
    ranges.into_iter().find(|range| range.contains(ip))
}
