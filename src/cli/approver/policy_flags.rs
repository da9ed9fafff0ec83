//! The flags that set the approval policy, which `approve` and `check` share.

use std::time::Duration;

use clap::Args;
use ipnet::IpNet;

use super::{Pattern, Policy};
use crate::Error;
use crate::cli::flags::{GateFlags, cidr, duration};

#[derive(Args)]
#[command(next_help_heading = "Approval policy")]
pub(crate) struct PolicyFlags {
    /// Approve only IPs in these ranges
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    allow_cidr: Vec<IpNet>,
    /// Approve only the node's own name and DNS names like these; {node} is its name, {short} its
    /// first label, and * any part of one label
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    allow_dns: Vec<Pattern>,
    /// Deny IPs in these ranges
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    deny_cidr: Vec<IpNet>,
    /// Deny DNS names like these; a leading *. reaches any depth
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    deny_dns: Vec<Pattern>,
    /// Let several Nodes hold the IPs in these ranges, as they do behind NAT
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = cidr)]
    shared_cidr: Vec<IpNet>,
    /// Ignore the claims of a Node that has not been Ready for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    stale_node_after: Option<Duration>,
    /// Approve only requests that ask for at most this lifetime; a stock kubelet asks for none
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_lifetime: Option<Duration>,
    #[command(flatten)]
    gates: GateFlags,
}

impl PolicyFlags {
    pub(crate) fn policy(self) -> Result<Policy, Error> {
        Ok(Policy {
            gates: self.gates.gates()?,
            allow_cidr: self.allow_cidr,
            allow_dns: self.allow_dns,
            deny_cidr: self.deny_cidr,
            deny_dns: self.deny_dns,
            shared_cidr: self.shared_cidr,
            stale_node_after: self.stale_node_after,
            max_lifetime: self.max_lifetime,
        })
    }
}

/// The policy that these words give on a command line.
#[cfg(test)]
pub(crate) fn policy_from_flags(flags: &str) -> Policy {
    let command = PolicyFlags::augment_args(clap::Command::new("approve").no_binary_name(true));
    let matches = command.try_get_matches_from(flags.split_whitespace()).unwrap();
    <PolicyFlags as clap::FromArgMatches>::from_arg_matches(&matches).unwrap().policy().unwrap()
}
