//! `kubelet-certs rotate-ca`.

mod closing;
mod dependents;
mod flags;
mod given;
mod stage;
mod status;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use crate::Error;
use crate::cli::signals::Interruption;
use crate::cli::view::CaStage;
use flags::StageFlags;
use given::GivenFlags;

/// Change a kubeadm cluster's CA in three stages, and lock nobody out
///
/// Run `prepare`, `switch` and `finish`, with days between them if you like. Each needs an admin's
/// kubeconfig and no other way to the nodes, shows its plan first, and resumes if it is run again.
/// Whoever has the old CA's key is an administrator until `finish`, so after a leak run the three
/// together.
#[derive(Args)]
#[command(after_help = EXAMPLES, arg_required_else_help = true, disable_help_subcommand = true)]
pub(crate) struct RotateCa {
    #[command(subcommand)]
    stage: Stage,
}

#[derive(Subcommand)]
enum Stage {
    /// Make the new CA, and have everything trust both. Nothing stops working
    Prepare {
        #[command(flatten)]
        given: GivenFlags,
        #[command(flatten)]
        flags: StageFlags,
    },
    /// Sign with the new CA, and replace every certificate of the old one
    Switch(StageFlags),
    /// Drop the old CA everywhere, and delete its key. There is no way back
    Finish(StageFlags),
    /// Go back to the old CA, from any point before `finish`
    Abort(StageFlags),
    /// Say where the change stands, and what is left. It reads the nodes with read-only pods
    Status(status::Status),
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs rotate-ca prepare --help
  kubelet-certs rotate-ca prepare --dry-run
  kubelet-certs rotate-ca prepare
  kubelet-certs rotate-ca switch --write-kubeconfig new.conf
  kubelet-certs rotate-ca finish --kubeconfig new.conf --write-kubeconfig new.conf";

impl RotateCa {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let interruption = Interruption::listen()?;
        let (stage, flags, given) = match self.stage {
            Stage::Prepare { given, flags } => (CaStage::Prepare, flags, given.read()?),
            Stage::Switch(flags) => (CaStage::Switch, flags, None),
            Stage::Finish(flags) => (CaStage::Finish, flags, None),
            Stage::Abort(flags) => (CaStage::Abort, flags, None),
            Stage::Status(status) => return status.run(&interruption).await,
        };
        stage::run(stage, flags, given, &interruption).await
    }
}
