//! `kubelet-certs disable`.

use std::process::ExitCode;

use clap::Args;

use super::enable::RolloutFlags;
use crate::Error;
use crate::cli::rollout::{ApproverSettings, Direction};

/// Undo what `enable` did to a cluster
///
/// It takes out what `enable` added and nothing else, in the opposite order. Scrapers that verify
/// kubelets stop working. It shows its plan first, and running it again resumes.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Disable {
    #[command(flatten)]
    rollout: RolloutFlags,
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs disable --dry-run
  kubelet-certs disable --yes";

impl Disable {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        self.rollout.rollout(Direction::Disable, ApproverSettings::default()).run().await
    }
}
