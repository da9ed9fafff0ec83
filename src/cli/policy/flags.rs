//! The flags that set the approval policy, which several commands share.

use std::fmt::Display;

use clap::{Args, Parser};

use super::settings::Policy;
use crate::Error;
use crate::cli::flags::{ClusterFlags, GateFlags, host_and_port};
use crate::cli::logging::LogFormat;

/// All the flags of `approve`, which are also read from an installed approver's pod.
#[derive(Args)]
pub(crate) struct ApproverFlags {
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
    /// Show the verdicts, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Handle what is pending, print a table and exit
    #[arg(long)]
    pub(crate) once: bool,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(crate) metrics_addr: Option<(String, u16)>,
    #[command(flatten)]
    pub(crate) policy: PolicyFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Approval policy")]
pub(crate) struct PolicyFlags {
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    gates: GateFlags,
}

impl PolicyFlags {
    pub(crate) fn policy(&self) -> Result<Policy, Error> {
        Ok(Policy { gates: self.gates.gates()?, ..self.policy.clone() })
    }
}

impl Policy {
    /// The policy of an approver that has these words after `approve`, and whether it is a dry run.
    pub(crate) fn from_approver_args(args: &[String]) -> Result<(Self, bool), Error> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Arguments {
            #[command(flatten)]
            flags: ApproverFlags,
            #[arg(long, ignore_case = true)]
            log_format: Option<LogFormat>,
        }

        let Arguments { flags, .. } = Arguments::try_parse_from(args).map_err(|error| {
            Error::invalid(error.to_string().lines().next().unwrap_or_default().to_owned())
        })?;
        Ok((flags.policy.policy()?, flags.dry_run))
    }

    /// The arguments that give `approve` this policy, each as `--flag` or `--flag=value`.
    pub(crate) fn to_args(&self) -> Vec<String> {
        // With no `..`, a new setting cannot be forgotten here.
        let Self {
            gates,
            allow_cidr,
            allow_dns,
            deny_cidr,
            deny_dns,
            shared_cidr,
            stale_node_after,
            max_lifetime,
            deny_non_nodes,
            inventory,
            cluster_api,
            cluster_api_kubeconfig,
            unattested_cidr,
        } = self;
        let span = |span| humantime::format_duration(span).to_string().replace(' ', "");
        let cluster = cluster_api.iter().map(|it| format!("{}/{}", it.namespace, it.name));
        let args = [
            arg("allow-cidr", allow_cidr),
            arg("allow-dns", allow_dns),
            arg("deny-cidr", deny_cidr),
            arg("deny-dns", deny_dns),
            arg("shared-cidr", shared_cidr),
            arg("stale-node-after", stale_node_after.map(span)),
            arg("max-lifetime", max_lifetime.map(span)),
            deny_non_nodes.then(|| "--deny-non-nodes".to_owned()),
            arg("inventory", inventory.iter().map(|path| path.display())),
            arg("cluster-api", cluster),
            arg("cluster-api-kubeconfig", cluster_api_kubeconfig.iter().map(|it| it.display())),
            arg("unattested-cidr", unattested_cidr),
            arg(
                "feature-gates",
                gates.allow_dns_only_node_csr.then_some("AllowDNSOnlyNodeCSR=true"),
            ),
        ];
        args.into_iter().flatten().collect()
    }
}

/// `None` if there are no values.
fn arg(flag: &str, values: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let values = values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>();
    (!values.is_empty()).then(|| format!("--{flag}={}", values.join(",")))
}

/// The policy that these words give on a command line.
#[cfg(test)]
pub(crate) fn policy_from_flags(flags: &str) -> Policy {
    let words = flags.split_whitespace();
    Policy::from_approver_args(&words.map(str::to_owned).collect::<Vec<_>>()).unwrap().0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_turns_back_into_its_flags() {
        for flags in [
            "",
            "--allow-cidr=10.0.0.0/8,fd00::/8 --allow-dns={short}.example.com,vm-*",
            "--deny-cidr=10.0.0.1/32 --deny-dns=*.corp --shared-cidr=203.0.113.0/24",
            "--stale-node-after=1h30m --max-lifetime=1year5days500ms --deny-non-nodes",
            "--inventory=a,b.yaml --cluster-api=a/b --cluster-api-kubeconfig=c --unattested-cidr=::/0",
            "--feature-gates=AllowDNSOnlyNodeCSR=true",
        ] {
            assert_eq!(policy_from_flags(flags).to_args().join(" "), flags);
        }
    }
}
