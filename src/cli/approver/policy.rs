//! Whether a node may have the names that it asks for.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, SystemTime};

use ipnet::IpNet;

use super::fleet::Rival;
use super::pattern::first_label;
use super::verdict::{Verdict, VerdictReason};
use super::{Fleet, NodeRequest, Pattern};
use crate::node::is_global_unicast;
use crate::{FeatureGates, Name, text};

/// The operator's settings. None is needed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) gates: FeatureGates,
    pub(crate) allow_cidr: Vec<IpNet>,
    pub(crate) allow_dns: Vec<Pattern>,
    pub(crate) deny_cidr: Vec<IpNet>,
    pub(crate) deny_dns: Vec<Pattern>,
    pub(crate) shared_cidr: Vec<IpNet>,
    pub(crate) stale_node_after: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,
}

/// The addresses at which clients expect a Service or the API server.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Protected {
    /// The service range, and the `kubernetes` Service's IPs. No node gets these.
    pub(super) services: BTreeSet<IpNet>,
    /// In canonical form. Only a control-plane node gets these.
    pub(super) api_server: BTreeSet<Name>,
    /// What this cluster does not have, for the log.
    pub(super) absent: Vec<&'static str>,
}

impl Policy {
    /// `protected` is an error if the cluster could not be read.
    pub(crate) fn judge(
        &self,
        node_request: &NodeRequest,
        fleet: &Fleet,
        protected: &Result<Protected, String>,
        now: SystemTime,
    ) -> Verdict {
        let NodeRequest { node, names, .. } = node_request;
        let review = || {
            // Every denial comes before any wait, which would otherwise hide it.
            let unknown = Protected::default();
            names.iter().try_for_each(|name| {
                self.check_denials(name, node, protected.as_ref().unwrap_or(&unknown))
            })?;
            self.terms(node_request)?;
            let Some(member) = fleet.member(node) else {
                return Err(VerdictReason::NodeNotFound
                    .because(format!("there is no Node named {}", text::quoted(node))));
            };
            let unlisted = names.iter().filter(|name| !fleet.lists(node, name)).collect::<Vec<_>>();
            if !unlisted.is_empty() {
                let sentence =
                    format!("the status of Node {node} does not list {}", text::list(unlisted));
                return Err(VerdictReason::NotInNodeStatus.because(sentence));
            }
            let protected = protected.as_ref().map_err(|cause| {
                VerdictReason::ClusterUnreadable
                    .because(format!("cannot tell which addresses are protected: {cause}"))
            })?;
            let case = Case {
                policy: self,
                node,
                names,
                is_control_plane: member.is_control_plane,
                fleet,
                protected,
                now,
            };
            names.iter().try_for_each(|name| case.check_waits(name))
        };
        review().err().unwrap_or_else(|| {
            VerdictReason::OwnedByNode
                .because(format!("Node {node} owns {}", text::list(names.iter())))
        })
    }

    fn check_denials(&self, name: &Name, node: &str, protected: &Protected) -> Result<(), Verdict> {
        let (reason, why) = match name {
            Name::Ip(ip) => {
                match (range_of(&protected.services, ip), range_of(&self.deny_cidr, ip)) {
                    (Some(range), _) => (
                        VerdictReason::ProtectedName,
                        format!("belongs to the cluster's Services ({range})"),
                    ),
                    (_, Some(range)) => {
                        (VerdictReason::DeniedByFlag, format!("is in --deny-cidr {range}"))
                    }
                    _ => return Ok(()),
                }
            }
            Name::Dns(dns) if is_service_name(dns) => {
                (VerdictReason::ProtectedName, "is the name of a Service".into())
            }
            Name::Dns(dns) => {
                match self.deny_dns.iter().find(|pattern| pattern.denies(dns, node)) {
                    Some(pattern) => {
                        (VerdictReason::DeniedByFlag, format!("matches --deny-dns {pattern}"))
                    }
                    None => return Ok(()),
                }
            }
        };
        Err(reason.because(format!("{name} {why}")))
    }

    fn terms(&self, node_request: &NodeRequest) -> Result<(), Verdict> {
        if !node_request.is_verified {
            let sentence = "this build cannot check the signature's algorithm; use P-256, P-384, \
                Ed25519 or RSA";
            return Err(VerdictReason::UnsupportedSignature.because(sentence));
        }
        if let Some(most) =
            self.max_lifetime.filter(|most| node_request.lifetime.is_none_or(|asked| asked > *most))
        {
            let (most, asked) = (text::span(most), node_request.lifetime.map(text::span));
            return Err(VerdictReason::LifetimeTooLong.because(match asked {
                Some(asked) => {
                    format!("the request asks for {asked}, and --max-lifetime is {most}")
                }
                None => format!(
                    "the request asks for no lifetime, as a stock kubelet's never does, and \
                     --max-lifetime is \
                     {most}; use `kubelet-certs run --lifetime`, or drop --max-lifetime"
                ),
            }));
        }
        if !node_request.names.iter().any(Name::is_ip) && !self.gates.allow_dns_only_node_csr {
            let sentence = "the request names no IP; --feature-gates AllowDNSOnlyNodeCSR=true \
                would allow that";
            return Err(VerdictReason::WaitingForIP.because(sentence));
        }
        Ok(())
    }
}

/// One node, and the cluster around it.
struct Case<'a> {
    policy: &'a Policy,
    node: &'a str,
    names: &'a [Name],
    is_control_plane: bool,
    fleet: &'a Fleet,
    protected: &'a Protected,
    now: SystemTime,
}

impl Case<'_> {
    /// Checks a name that is in the node's status.
    fn check_waits(&self, name: &Name) -> Result<(), Verdict> {
        match name {
            Name::Ip(ip) => self.allowed_ip(ip)?,
            Name::Dns(dns) if self.is_unnamed_localhost(dns) => {
                return Err(VerdictReason::LocalAddress
                    .because(format!("{name} names every host; {}", self.dns_advice())));
            }
            Name::Dns(_) => {}
        }
        if self.protected.api_server.contains(name) && !self.is_control_plane {
            return Err(VerdictReason::ControlPlaneAddress.because(format!(
                "{name} is an address of the API server, and Node {} lacks the \
                 node-role.kubernetes.io/control-plane label",
                self.node
            )));
        }
        self.uncontested(name)?;
        match name {
            Name::Dns(dns) => self.allowed_dns(dns),
            Name::Ip(_) => Ok(()),
        }
    }

    fn allowed_ip(&self, ip: &IpAddr) -> Result<(), Verdict> {
        let (allowed, own_range) = (&self.policy.allow_cidr, IpNet::from(*ip));
        // A range names a local address only if it holds nothing else: 0.0.0.0/0 names none.
        let is_local = |range: &IpNet| {
            let (first, last) = (range.network(), range.broadcast());
            !is_global_unicast(first) && !is_global_unicast(last) && range.prefix_len() >= 8
        };
        if !is_global_unicast(*ip)
            && !allowed.iter().any(|range| range.contains(ip) && is_local(range))
        {
            let sentence = format!("IP:{ip} is loopback, link-local, multicast or unspecified");
            // A first range would otherwise shut out every other address.
            let rest = if allowed.is_empty() { ",0.0.0.0/0,::/0" } else { "" };
            return Err(VerdictReason::LocalAddress
                .because(format!("{sentence}; --allow-cidr {own_range}{rest} would allow it")));
        }
        if !allowed.is_empty() && range_of(allowed, ip).is_none() {
            let sentence = format!(
                "IP:{ip} is outside the allowed ranges; --allow-cidr {own_range} would allow it"
            );
            return Err(VerdictReason::OutsideAllowedRanges.because(sentence));
        }
        Ok(())
    }

    /// Whether it is a name for every host, and no pattern spells it.
    fn is_unnamed_localhost(&self, dns: &str) -> bool {
        let is_local = first_label(dns) == "localhost" || dns.ends_with(".localhost");
        is_local && !self.policy.allow_dns.iter().any(|pattern| pattern.spells(dns))
    }

    fn uncontested(&self, name: &Name) -> Result<(), Verdict> {
        let hint = match name {
            Name::Ip(ip) if range_of(&self.policy.shared_cidr, ip).is_some() => return Ok(()),
            Name::Ip(ip) => {
                format!(", or if they share it behind NAT, set --shared-cidr {}", IpNet::from(*ip))
            }
            Name::Dns(_) => String::new(),
        };
        let conflict = match self.fleet.rival(self.node, name, self.now) {
            None => return Ok(()),
            Some(Rival::Named(other)) => format!("is the name of Node {other}"),
            Some(Rival::Earlier(other)) => format!("was held first by Node {other}"),
            Some(Rival::Tied(other)) => {
                format!("is also held by Node {other}, and there is no telling who had it first")
            }
        };
        let cure = format!("correct or delete the Node that is wrong{hint}");
        Err(VerdictReason::ClaimedByAnotherNode.because(format!("{name} {conflict}; {cure}")))
    }

    fn allowed_dns(&self, dns: &str) -> Result<(), Verdict> {
        let (node, patterns) = (self.node, &self.policy.allow_dns);
        if dns == node || patterns.iter().any(|pattern| pattern.matches(dns, node)) {
            return Ok(());
        }
        if patterns.is_empty() {
            // The first label of a name that is an IP says nothing about the node.
            if first_label(dns) == first_label(node) && node.parse::<IpAddr>().is_err() {
                return Ok(());
            }
            // The name is as good as the IP that it spells, whether or not that is requested too.
            if let Some(ip) = ec2_address(dns).map(Name::Ip).filter(|ip| self.fleet.lists(node, ip))
            {
                return self
                    .policy
                    .check_denials(&ip, node, self.protected)
                    .and_then(|()| self.check_waits(&ip));
            }
        }
        let advice = self.dns_advice();
        Err(VerdictReason::NameNotAllowed
            .because(format!("DNS:{dns} does not follow from the name of Node {node}; {advice}")))
    }

    /// A first pattern replaces the default rules, so the advice has one for each name that they
    /// pass.
    fn dns_advice(&self) -> String {
        let (node, given) = (self.node, &self.policy.allow_dns);
        let pattern = |name: &Name| match name {
            Name::Dns(dns) if self.is_unnamed_localhost(dns) => Some(dns.clone()),
            Name::Dns(dns) if dns != node && !given.iter().any(|it| it.matches(dns, node)) => {
                let domain = dns
                    .strip_prefix(first_label(node))
                    .filter(|rest| rest.is_empty() || rest.starts_with('.'));
                Some(domain.map_or_else(|| dns.clone(), |domain| format!("{{short}}{domain}")))
            }
            _ => None,
        };
        let patterns = self.names.iter().filter_map(pattern).collect::<Vec<_>>().join(",");
        let cost = if given.is_empty() {
            ", in place of the first-label and EC2 rules for every node"
        } else {
            ""
        };
        format!("--allow-dns '{patterns}' would allow it{cost}")
    }
}

fn range_of<'a>(ranges: impl IntoIterator<Item = &'a IpNet>, ip: &IpAddr) -> Option<&'a IpNet> {
    ranges.into_iter().find(|range| range.contains(ip))
}

fn is_service_name(dns: &str) -> bool {
    matches!(dns, "kubernetes" | "kubernetes.default") || dns.split('.').any(|label| label == "svc")
}

/// The IP in a name such as `ip-10-0-1-5.ec2.internal` or
/// `ec2-3-4-5-6.eu-west-1.compute.amazonaws.com`.
fn ec2_address(dns: &str) -> Option<IpAddr> {
    let labels = dns.split('.').collect::<Vec<_>>();
    let dashed = match labels.as_slice() {
        [host] | [host, "ec2", "internal"] | [host, _, "compute", "internal"] => {
            host.strip_prefix("ip-")
        }
        [host, "compute-1", "amazonaws", "com"]
        | [host, _, "compute", "amazonaws", "com"]
        | [host, _, "compute", "amazonaws", "com", "cn"] => host.strip_prefix("ec2-"),
        _ => None,
    };
    dashed?.replace('-', ".").parse::<Ipv4Addr>().ok().map(IpAddr::V4)
}
