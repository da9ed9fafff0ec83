//! `kubelet-certs renew`.

mod cluster;
mod local;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};

use super::plan::PlanFlags;
use super::report::node_argument;
use crate::Error;
use crate::cli::flags;
use crate::cli::signals::Interruption;
use crate::cli::view::{KubeadmFile, Role};

/// Replace kubelets' or the control plane's keys and certificates now, with no outage
///
/// It gets the new ones first, then switches to them, sees them in use and deletes the old keys. A
/// node on which that fails goes back to its old ones. It is for kubeadm clusters, needs an admin's
/// kubeconfig and no other way to the nodes, and shows its plan first.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("kubelets").args(["nodes", "selector", "all"])))]
#[command(mut_arg("timeout", |flag| flag.help(
    "How long a node waits for its new certificates, and then to see them in use"
)))]
pub(crate) struct Renew {
    /// Renew the kubelets of these nodes
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<String>,
    /// Renew the kubelets of the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Renew every kubelet
    #[arg(long)]
    all: bool,
    /// Renew only this one of each kubelet's two certificates
    #[arg(long, value_name = "WHICH", ignore_case = true, requires = "kubelets")]
    only: Option<Only>,
    /// Renew each certificate that kubeadm manages, except the CAs
    #[arg(long)]
    control_plane: bool,
    /// Renew only what ends within this time. It first reads the nodes as `list --from-nodes` does,
    /// also in a dry run
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    expiring_within: Option<Duration>,
    /// On a control-plane node, as root and with no API server: renew kubeadm's certificates, and
    /// the kubelet's too unless --control-plane is given
    #[arg(long, conflicts_with_all = NOT_LOCAL)]
    pub(super) local: bool,
    #[command(flatten)]
    plan: PlanFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Only {
    Serving,
    Client,
}

const NOT_LOCAL: [&str; 9] = [
    "kubelets",
    "only",
    "image",
    "image_pull_secret",
    "diff",
    "batch",
    "allow_pod_loss",
    "kubeconfig",
    "context",
];

const EXAMPLES: &str = "\
Examples:
  A node that may have leaked a key:
    kubelet-certs renew w1
  The control plane, before its year is up:
    kubelet-certs renew --control-plane
  Every night:
    kubelet-certs renew --all --control-plane --expiring-within 60d --yes
  On a control-plane node whose certificates have all expired:
    sudo kubelet-certs renew --local";

/// What is said once any certificate has been replaced.
const OLD_KEYS: &str = "Kubernetes cannot revoke a certificate, so a copy of an old key stays valid \
    until its certificate ends. Only a change of the CA ends that sooner: `kubelet-certs rotate-ca`.";

impl Renew {
    pub(crate) fn objection(&self) -> Option<&'static str> {
        let is_said = self.has_kubelets() || self.control_plane || self.local;
        (!is_said)
            .then_some("say what to renew: NODE..., -l SELECTOR, --all, --control-plane or --local")
    }

    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let interruption = Interruption::listen()?;
        if self.local {
            self.run_here(&interruption).await
        } else {
            self.run_in_cluster(&interruption).await
        }
    }

    fn has_kubelets(&self) -> bool {
        self.all || !self.nodes.is_empty() || self.selector.is_some()
    }

    fn roles(&self) -> BTreeSet<Role> {
        let has_kubelets = self.has_kubelets() || (self.local && !self.control_plane);
        let kubelets = [(Role::KubeletClient, Only::Client), (Role::KubeletServing, Only::Serving)];
        let kubelets = kubelets
            .into_iter()
            .filter(|(_, it)| has_kubelets && self.only.is_none_or(|only| only == *it));
        let kubeadms = KubeadmFile::leaves().filter(|_| self.control_plane || self.local);
        kubelets.map(|(role, _)| role).chain(kubeadms.map(|it| it.role)).collect()
    }
}
