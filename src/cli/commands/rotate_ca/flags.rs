//! The flags of each stage that changes something.

use std::path::PathBuf;

use clap::Args;

use crate::cli::commands::plan::PlanFlags;
use crate::cli::commands::report::node_argument;

#[derive(Args)]
#[command(next_help_heading = "Each stage")]
pub(super) struct StageFlags {
    /// Write a kubeconfig with which you can go on after this stage [default: beside yours, as
    /// FILE.rotate-ca, if `switch` or `abort` has to replace its certificate]
    #[arg(long, value_name = "FILE")]
    pub(super) write_kubeconfig: Option<PathBuf>,
    /// Write the CAs that outside clients need [default: ca-bundle-ID.crt]
    #[arg(long, value_name = "FILE")]
    pub(super) write_bundle: Option<PathBuf>,
    /// Go on without this node, which may then be locked out. It can be repeated
    #[arg(long, value_name = "NODE", value_parser = node_argument, value_delimiter = ',')]
    pub(super) give_up: Vec<String>,
    #[command(flatten)]
    pub(super) plan: PlanFlags,
}
