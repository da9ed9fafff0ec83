//! `kubelet-certs check`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::check_output;
use crate::cli::approver::PolicyFlags;
use crate::cli::check::Survey;
use crate::cli::flags;
use crate::cli::output;
use crate::cluster::Api;
use crate::node::{self, AddressType};
use crate::{Error, ErrorKind, crypto};

/// Say which nodes the API server could verify, and for the others, why not
///
/// It works on any cluster and needs only read rights. It exits 1 if a node fails. The policy flags
/// are the approver's, and decide which requests it suggests approving.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Check {
    /// The nodes to check [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<String>,
    /// The credentials [default: as kubectl finds them, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Check the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// The API server's order of address types [default: what its pods show, else its own default]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',')]
    kubelet_preferred_address_types: Vec<AddressType>,
    /// The CA that the API server would verify kubelets with [default: the kubeconfig's]
    #[arg(long, value_name = "FILE")]
    kubelet_certificate_authority: Option<PathBuf>,
    /// Have the API server dial each node, which needs the right to get nodes/proxy
    #[arg(long)]
    via_apiserver: bool,
    /// How long to give each dial
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = flags::duration)]
    timeout: Duration,
    /// More columns, or JSON
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    /// Also write a summary of at most 4 KiB here, such as a Job's /dev/termination-log
    #[arg(long, value_name = "FILE")]
    summary_file: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Wide,
    Json,
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs check
  kubelet-certs check node-a node-b -o wide
  kubelet-certs check -l topology.kubernetes.io/zone=eu-1 -o json";

impl Check {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let source = flags::kubeconfig_like_kubectl(self.kubeconfig, self.context);
        let survey = Survey {
            api: Api::with_retries(source, crypto::provider()),
            nodes: self.nodes,
            selector: self.selector,
            address_types: self.kubelet_preferred_address_types,
            authority: self.kubelet_certificate_authority,
            via_api_server: self.via_apiserver,
            timeout: self.timeout,
            policy: self.policy.policy()?,
        };
        let is_terminal = std::io::stderr().is_terminal();
        let report =
            survey.run(|done, total| _ = is_terminal.then(|| show_progress(done, total))).await?;
        match self.output {
            Some(Format::Json) => output::print_json(&report.to_json())?,
            format => output::print(&check_output::full(&report, format == Some(Format::Wide)))?,
        }
        if let Some(path) = self.summary_file {
            std::fs::write(&path, check_output::summary(&report)).map_err(|error| {
                Error::new(
                    ErrorKind::Io,
                    format!("cannot write {}: {error}; check --summary-file", path.display()),
                )
            })?;
        }
        Ok(if report.all_ready() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Also takes `node/NAME`, which is what `kubectl get nodes -o name` prints.
fn node_argument(text: &str) -> Result<String, Error> {
    node::node_name(text.strip_prefix("node/").unwrap_or(text))
}

fn show_progress(done: usize, total: usize) {
    const WIDTH: usize = 30;
    let bar = format!("[{:<WIDTH$}] {done}/{total} nodes", "=".repeat(WIDTH * done / total));
    let line = if done < total { bar } else { " ".repeat(bar.len()) };
    let _ = write!(std::io::stderr(), "{line}\r");
}
