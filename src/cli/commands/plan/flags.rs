//! The flags that every plan takes.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::cli::change::engine::{Image, Options, own_image};
use crate::cli::change::plans::Scope;
use crate::cli::flags::{self, ClusterFlags};
use crate::cli::survey::{Chosen, Extras};
use crate::cluster::Api;
use crate::{Error, crypto};

/// The image of the pods that are sent to nodes.
#[derive(Args)]
pub(crate) struct ImageFlags {
    #[arg(long, value_name = "REF", value_parser = image, help = image_help())]
    image: Option<String>,
    /// A Secret in kube-system with which the nodes pull the image. It can be repeated
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    image_pull_secret: Vec<String>,
}

#[derive(Args)]
pub(crate) struct PlanFlags {
    #[command(flatten)]
    image: ImageFlags,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Show each object and setting as it is and as it would be
    #[arg(long)]
    diff: bool,
    /// Do not ask before making the changes
    #[arg(long)]
    pub(crate) yes: bool,
    /// The most workers whose kubelets are restarted at once
    #[arg(long, value_name = "N", default_value = "10")]
    batch: NonZeroUsize,
    /// Restart a kubelet although it would then reject a running pod
    #[arg(long)]
    allow_pod_loss: bool,
    /// How long a kubelet or an API server has to come back before its edit is undone
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = timeout)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
}

/// Those of `enable` and `disable`.
#[derive(Args)]
pub(crate) struct SwitchFlags {
    #[command(flatten)]
    pub(crate) plan: PlanFlags,
    /// Switch only the kubelets of the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Neither install nor remove the approver
    #[arg(long)]
    no_approver: bool,
    /// Leave out the steps that follow this stage
    #[arg(long, value_name = "STAGE", ignore_case = true)]
    stop_after: Option<LastStage>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LastStage {
    Nodes,
}

/// Where systemd cannot be asked, kubeadm's unit leaves a stopped kubelet down for ten seconds.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(20);

impl ImageFlags {
    pub(crate) fn into_image(self) -> Image {
        Image {
            is_given: self.image.is_some(),
            reference: self.image.unwrap_or_default(),
            pull_secrets: self.image_pull_secret,
        }
    }
}

impl PlanFlags {
    pub(crate) fn into_parts(self, chosen: Chosen) -> (Api, Options, Scope) {
        let options = Options {
            image: self.image.into_image(),
            chosen,
            extras: Extras::default(),
            batch: self.batch.get(),
            timeout: self.timeout,
            shows_differences: self.diff,
            is_dry_run: self.dry_run,
            is_confirmed: self.yes,
            caller: None,
        };
        let scope = Scope {
            batch: self.batch.get(),
            allows_pod_loss: self.allow_pod_loss,
            manages_approver: false,
            stops_after_nodes: false,
            installs_monitor: false,
        };
        (Api::with_retries(self.cluster.source(), crypto::provider()), options, scope)
    }
}

impl SwitchFlags {
    pub(crate) fn into_parts(self) -> (Api, Options, Scope) {
        let (api, mut options, mut scope) =
            self.plan.into_parts(self.selector.map_or(Chosen::All, Chosen::Labelled));
        options.extras.monitor = true;
        scope.manages_approver = !self.no_approver;
        scope.stops_after_nodes = self.stop_after == Some(LastStage::Nodes);
        (api, options, scope)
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

fn secret_name(text: &str) -> Result<String, Error> {
    let text = text.trim();
    let is_inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if !text.starts_with(char::is_alphanumeric) || text.len() > 253 || !text.chars().all(is_inner) {
        return Err(Error::invalid(
            "not a Secret's name; give one in kube-system, by its name alone",
        ));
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
