//! Whether a node may have the names that it asks for.

mod advice;
mod der;
mod node_request;
mod ownership;
mod parsed_request;
mod pattern;
#[cfg(test)]
mod tests;
mod verdict;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
pub(crate) use node_request::{FiledRequest, NodeRequest, is_dns_name};
use ownership::Ownership;
pub(crate) use parsed_request::ParsedRequest;
pub(crate) use pattern::Pattern;
pub(crate) use verdict::{Decision, Verdict, VerdictReason};

use self::VerdictReason::{
    ClusterUnreadable, DeniedByFlag, LifetimeTooLong, NodeNotFound, NotAttested, NotInNodeStatus,
    OwnedByNode, ProtectedName, UnsupportedSignature, WaitingForIP,
};
use super::snapshot::{NodeInfo, Snapshot, Source};
use crate::{FeatureGates, Name, text};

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
    /// The verdict on a request, as [`NodeRequest::examine`] has left it.
    pub(crate) fn judge(
        &self,
        examined: &Result<NodeRequest, Verdict>,
        snapshot: &Snapshot,
        now: SystemTime,
    ) -> Verdict {
        let request = match examined {
            Ok(request) => request,
            Err(denial) => return denial.clone(),
        };
        if let Err(objection) = self.check(request, snapshot, now) {
            return objection;
        }
        let names = text::list(&request.names);
        Verdict::new(OwnedByNode, format!("Node {} owns {names}", request.node))
    }

    /// The verdict on the request that a stock kubelet would file for its Node's addresses.
    pub(crate) fn judge_node(&self, node: &str, snapshot: &Snapshot, now: SystemTime) -> Verdict {
        let examined = find_node(node, snapshot).and_then(|info| {
            if info.names.is_empty() {
                return Err(Verdict::new(WaitingForIP, format!("Node {node} has no addresses")));
            }
            node_request::check_names(&info.names)?;
            let names = info.names.clone();
            Ok(NodeRequest { node: node.to_owned(), names, lifetime: None, is_verified: true })
        });
        self.judge(&examined, snapshot, now)
    }

    /// A snapshot that waits for all that this policy needs.
    pub(super) fn empty_snapshot(&self) -> Snapshot {
        Snapshot::new(&self.evidence_sources(), self.stale_node_after)
    }

    pub(super) fn evidence_sources(&self) -> Vec<Source> {
        let inventory = self.inventory.as_ref().map(|_| Source::Inventory);
        let machines = self.cluster_api.as_ref().map(|_| Source::Machines);
        inventory.into_iter().chain(machines).collect()
    }

    fn check(
        &self,
        request: &NodeRequest,
        snapshot: &Snapshot,
        now: SystemTime,
    ) -> Result<(), Verdict> {
        // Every denial comes before any wait, which would otherwise hide it.
        for name in &request.names {
            self.check_denials(name, &request.node, snapshot)?;
        }
        self.check_terms(request)?;

        let node = find_node(&request.node, snapshot)?;
        let unlisted = request.names.iter().filter(|name| !snapshot.nodes.lists(node, name));
        let unlisted = unlisted.collect::<Vec<_>>();
        if !unlisted.is_empty() {
            let unlisted = text::list(unlisted);
            let message = format!("the status of Node {} does not list {unlisted}", node.name);
            return Err(Verdict::new(NotInNodeStatus, message));
        }
        if let Some(cause) = snapshot.problem_with(&[Source::ProtectedAddresses]) {
            let message = format!("cannot tell which addresses are protected: {cause}");
            return Err(Verdict::new(ClusterUnreadable, message));
        }
        if let Some(cause) = snapshot.problem_with(&self.evidence_sources()) {
            let message = format!("nothing is approved without the evidence: {cause}");
            return Err(Verdict::new(NotAttested, message));
        }
        Ownership { policy: self, snapshot, node, names: &request.names, now }.check()
    }

    fn check_denials(&self, name: &Name, node: &str, snapshot: &Snapshot) -> Result<(), Verdict> {
        let deny = |reason, why: &str| Err(Verdict::new(reason, format!("{name} {why}")));
        match name {
            Name::Ip(ip) => {
                if let Some(range) = range_of(&snapshot.protected.services, ip) {
                    let why = format!("belongs to the cluster's Services ({range})");
                    return deny(ProtectedName, &why);
                }
                if let Some(range) = range_of(&self.deny_cidr, ip) {
                    return deny(DeniedByFlag, &format!("is in --deny-cidr {range}"));
                }
            }
            Name::Dns(dns) => {
                if is_service_name(dns) {
                    return deny(ProtectedName, "is the name of a Service");
                }
                if let Some(pattern) = self.deny_dns.iter().find(|it| it.denies(dns, node)) {
                    return deny(DeniedByFlag, &format!("matches --deny-dns {pattern}"));
                }
            }
        }
        Ok(())
    }

    /// Checks what does not depend on the cluster: the signature, the lifetime and the gates.
    fn check_terms(&self, request: &NodeRequest) -> Result<(), Verdict> {
        if !request.is_verified {
            let message = "the approver cannot check the signature's algorithm; use P-256, P-384, \
                Ed25519 or RSA";
            return Err(Verdict::new(UnsupportedSignature, message));
        }
        if let Some(limit) = self.max_lifetime
            && request.lifetime.is_none_or(|asked| asked > limit)
        {
            let limit = text::span(limit);
            let message = match request.lifetime.map(text::span) {
                Some(asked) => {
                    format!("the request asks for {asked}, and --max-lifetime is {limit}")
                }
                None => format!(
                    "the request asks for no lifetime, as a stock kubelet's never does, and \
                     --max-lifetime is {limit}; use `kubelet-certs run --lifetime`, or drop \
                     --max-lifetime"
                ),
            };
            return Err(Verdict::new(LifetimeTooLong, message));
        }
        if !request.names.iter().any(Name::is_ip) && !self.gates.allow_dns_only_node_csr {
            let message = "the request names no IP; --feature-gates AllowDNSOnlyNodeCSR=true \
                would allow that";
            return Err(Verdict::new(WaitingForIP, message));
        }
        Ok(())
    }
}

fn find_node<'a>(name: &str, snapshot: &'a Snapshot) -> Result<&'a NodeInfo, Verdict> {
    // Half a list could lack another Node's claim.
    if let Some(cause) = snapshot.problem_with(&[Source::Nodes]) {
        let message = format!("cannot tell which Node has which address: {cause}");
        return Err(Verdict::new(ClusterUnreadable, message));
    }
    snapshot.nodes.get(name).ok_or_else(|| {
        Verdict::new(NodeNotFound, format!("there is no Node named {}", text::quoted(name)))
    })
}

fn range_of<'a>(ranges: impl IntoIterator<Item = &'a IpNet>, ip: &IpAddr) -> Option<&'a IpNet> {
    ranges.into_iter().find(|range| range.contains(ip))
}

fn is_service_name(dns: &str) -> bool {
    matches!(dns, "kubernetes" | "kubernetes.default") || dns.split('.').any(|label| label == "svc")
}
