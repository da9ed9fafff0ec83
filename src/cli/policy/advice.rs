//! What a verdict to wait tells the operator to do.
//!
//! No message counts the time since or until something. It would then be new, and be logged and
//! posted, at each review.

use std::time::{Duration, SystemTime};

use ipnet::IpNet;

use super::ownership::Ownership;
use super::pattern::first_label;
use super::snapshot::{Conflict, Precedence};
use crate::{Name, clock, text};

impl Ownership<'_> {
    pub(super) fn conflict_message(&self, name: &Name, conflict: &Conflict<'_>) -> String {
        let other = &conflict.other.name;
        let cause = match conflict.precedence {
            Precedence::ItsOwnName => format!("{name} is the name of Node {other}"),
            Precedence::ListedFirst => format!("{name} was held first by Node {other}"),
            Precedence::Unknown => format!("{name} is also held by Node {other}"),
        };
        let cure = self.cure_for_two_running_nodes(name);
        match conflict.other.not_ready_since {
            None => format!("{cause}; {cure}"),
            Some(since) => format!(
                "{cause}, which has been down (NotReady) since {}; if both machines are running, \
                 {cure}; if {other} is gone, run `kubectl delete node {other}`, or else {}",
                text::time(since),
                self.stale_node_advice(since),
            ),
        }
    }

    pub(super) fn cure_for_two_running_nodes(&self, name: &Name) -> String {
        let Name::Ip(ip) = name else {
            return "give each machine a name of its own".to_owned();
        };
        // Nodes that share the address at which they are dialled would both verify, while the API
        // server reaches only one of them. So sharing is offered only for a further address.
        let internal_ips = &self.node.internal_ips;
        if self.snapshot.protected.api_server.contains(name) {
            "it is an address of the API server, perhaps a virtual IP, so set each kubelet's \
             --node-ip to an address that only its own machine has"
                .to_owned()
        } else if internal_ips.is_empty() || internal_ips.contains(ip) {
            "set each kubelet's --node-ip to an address that only its own machine has".to_owned()
        } else {
            let range = IpNet::from(*ip);
            format!(
                "correct the Node that is wrong, or if they are behind one NAT, \
                 --shared-cidr {range} would allow it"
            )
        }
    }

    fn stale_node_advice(&self, not_ready_since: SystemTime) -> String {
        let limit = self.policy.stale_node_after.unwrap_or(SUGGESTED_STALE_NODE_AFTER);
        let flag = format!("--stale-node-after {}", text::span(limit));
        let stale_at = clock::clamp(not_ready_since + limit);
        if self.policy.stale_node_after.is_some() {
            format!("wait until {}, when {flag} ends its claim", text::time(stale_at))
        } else if stale_at <= self.now {
            format!("{flag} would allow it")
        } else {
            format!("{flag} would allow it from {}", text::time(stale_at))
        }
    }

    /// Names all that lacks evidence, so that one change is enough.
    pub(super) fn missing_evidence_message(&self) -> String {
        let is_missing = |name: &&Name| !self.is_attested(name) && !self.needs_no_evidence(name);
        let missing = self.names.iter().filter(is_missing).collect::<Vec<_>>();
        let ranges = missing.iter().filter_map(|name| match name {
            Name::Ip(ip) => Some(IpNet::from(*ip).to_string()),
            Name::Dns(_) => None,
        });
        let ranges = ranges.collect::<Vec<_>>().join(",");
        let mut flags = Vec::new();
        if !ranges.is_empty() {
            flags.push(format!("--unattested-cidr {ranges}"));
        }
        if !missing.iter().all(|name| name.is_ip()) {
            flags.push(self.allow_dns_flag());
        }
        let cure = match self.policy.inventory {
            Some(_) => "if the node does own that, add it to the inventory",
            None => "check the nodeRef and the addresses in the status of its Machine",
        };
        format!(
            "the evidence does not give {} to Node {}; {cure}, or else {} would allow it",
            text::list(missing),
            self.node.name,
            flags.join(" "),
        )
    }

    pub(super) fn allow_dns_advice(&self) -> String {
        let flag = self.allow_dns_flag();
        if self.policy.allow_dns.is_empty() && !self.has_evidence() {
            format!(
                "{flag} would allow it, in place of the first-label and EC2 rules for every node"
            )
        } else {
            format!("{flag} would allow it")
        }
    }

    /// A first pattern replaces the default rules, so there is one for each name that they pass too.
    fn allow_dns_flag(&self) -> String {
        let mut patterns = Vec::new();
        for name in self.names {
            let Name::Dns(dns) = name else { continue };
            if self.is_forbidden_localhost(dns) {
                patterns.push(dns.clone());
            } else if !self.is_own_or_allowed(dns) && !self.is_attested(name) {
                patterns.push(match dns.strip_prefix(first_label(&self.node.name)) {
                    Some(domain) if domain.is_empty() || domain.starts_with('.') => {
                        format!("{{short}}{domain}")
                    }
                    _ => dns.clone(),
                });
            }
        }
        format!("--allow-dns '{}'", patterns.join(","))
    }
}

/// Longer than a reboot, so that a node does not lose its address over one.
const SUGGESTED_STALE_NODE_AFTER: Duration = Duration::from_mins(15);
