//! `kubelet-certs enable`, and the flags that `disable` shares with it.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::cli::flags;
use crate::cli::policy::PolicyFlags;
use crate::cli::rollout::{ApproverSettings, Direction, Goal, Rollout, own_image};
use crate::cluster::Api;
use crate::{Error, crypto};

/// Take a kubeadm cluster from self-signed kubelet certificates to verified ones
///
/// It installs the approver, switches each kubelet to serverTLSBootstrap, and then has each API
/// server verify them. It needs an admin's kubeconfig, and no other way to the nodes. It shows its
/// plan first. An edit that does not work is undone, and running it again resumes.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
// These come with the policy's flags, and are refused with advice.
#[command(mut_arg("cluster_api", |flag| flag.hide(true)))]
#[command(mut_arg("cluster_api_kubeconfig", |flag| flag.hide(true)))]
pub(crate) struct Enable {
    #[command(flatten)]
    rollout: RolloutFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Args)]
pub(super) struct RolloutFlags {
    #[arg(long, value_name = "REF", value_parser = image, help = image_help())]
    image: Option<String>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before making the changes
    #[arg(long)]
    yes: bool,
    /// Switch only the kubelets of the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// The most workers whose kubelets are restarted at once
    #[arg(long, value_name = "N", default_value = "10")]
    batch: NonZeroUsize,
    /// Neither install nor remove the approver
    #[arg(long)]
    no_approver: bool,
    /// Leave out the steps that follow this stage
    #[arg(long, value_name = "STAGE", ignore_case = true)]
    stop_after: Option<Stage>,
    /// How long a kubelet or an API server has to come back before its edit is undone
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = timeout)]
    timeout: Duration,
    /// The credentials [default: as kubectl finds them]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    Nodes,
}

const EXAMPLES: &str = "\
Examples:
  See the plan:
    kubelet-certs enable --dry-run
  Switch one node first:
    kubelet-certs enable -l kubernetes.io/hostname=w1
  Switch everything, and approve only the node network:
    kubelet-certs enable --allow-cidr 10.0.0.0/16
  Use an image of your own, as a binary that was built from source has to:
    kubelet-certs enable --image registry.example/kubelet-certs:TAG";

/// kubeadm's unit leaves a stopped kubelet down for ten seconds.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(20);

impl Enable {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let policy = self.policy.policy()?;
        if policy.cluster_api.is_some() {
            return Err(Error::invalid(
                "`enable` is not for clusters of Cluster API; give --cluster-api to the chart",
            ));
        }
        let approver = ApproverSettings::new(policy)?;
        self.rollout.rollout(Direction::Enable, approver).run().await
    }
}

impl RolloutFlags {
    pub(super) fn rollout(self, direction: Direction, approver: ApproverSettings) -> Rollout {
        let source = flags::kubeconfig_like_kubectl(self.kubeconfig, self.context);
        Rollout {
            api: Api::with_retries(source, crypto::provider()),
            goal: Goal {
                direction,
                batch: self.batch.get(),
                manages_approver: !self.no_approver,
                stops_after_nodes: self.stop_after == Some(Stage::Nodes),
            },
            image: self.image,
            selector: self.selector,
            timeout: self.timeout,
            approver,
            is_dry_run: self.dry_run,
            is_confirmed: self.yes,
        }
    }
}

fn image_help() -> String {
    let default = match own_image() {
        Some(own) => format!("{own}, unless the cluster already uses a mirror or a digest"),
        None => "the one that was used before".to_owned(),
    };
    format!("This program's image, as the nodes can pull it [default: {default}]")
}

fn image(text: &str) -> Result<String, Error> {
    let text = text.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    if text.is_empty() || text.contains("://") || !text.chars().all(is_allowed) {
        return Err(Error::invalid("not an image; write it as registry.example/kubelet-certs:TAG"));
    }
    Ok(text.to_owned())
}

fn timeout(text: &str) -> Result<Duration, Error> {
    let timeout = flags::duration(text)?;
    if timeout < SHORTEST_TIMEOUT {
        return Err(Error::invalid("a kubelet cannot be back that soon; give 20s or more"));
    }
    Ok(timeout)
}
