//! `kubelet-certs check`.

mod json;
mod text;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tokio::time::{Instant, sleep_until};

use super::target::Target;
use crate::certificate::Trust;
use crate::cli::diagnosis::Report;
use crate::cli::flags::ClusterFlags;
use crate::cli::policy::PolicyFlags;
use crate::cli::survey::Survey;
use crate::cli::{flags, output};
use crate::cluster::Api;
use crate::node::{self, AddressType};
use crate::{Error, ErrorKind, crypto};

/// Say which nodes the API server could verify, and for the others, why not
///
/// It also says whether verification is on and will stay on. It works on any cluster and needs only
/// read rights. It exits 1 unless every node is Ready. The policy flags are the approver's, and
/// decide which requests it suggests approving.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Check {
    /// The nodes to check [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Check the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    dialling: DialFlags,
    /// Have the API server dial each node, which needs the right to get nodes/proxy
    #[arg(long)]
    via_apiserver: bool,
    /// Try again until the check passes, for at most this long
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    wait: Option<Duration>,
    /// Also exit 1 unless verification is on and will stay on
    #[arg(long)]
    require_verification: bool,
    /// More columns, or JSON
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    /// Also write a summary of at most 4 KiB here, such as a Job's /dev/termination-log
    #[arg(long, value_name = "FILE")]
    summary_file: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// How nodes are dialled, and what they are held to. `monitor` has these flags too.
#[derive(Args)]
pub(super) struct DialFlags {
    /// The API server's order of address types [default: what the cluster shows, else a guess]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',')]
    pub(super) kubelet_preferred_address_types: Vec<AddressType>,
    /// The CA that the API server would verify kubelets with [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub(super) kubelet_certificate_authority: Option<PathBuf>,
    /// How long to give each dial
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = flags::duration)]
    pub(super) timeout: Duration,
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
  kubelet-certs check -l topology.kubernetes.io/zone=eu-1 -o json
  kubelet-certs check --wait 5m --require-verification";

impl Check {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let target = Target::of(&self.cluster);
        let survey = Survey {
            api: Api::with_retries(self.cluster.source(), crypto::provider()),
            nodes: self.nodes,
            selector: self.selector,
            address_types: self.dialling.kubelet_preferred_address_types,
            authority: self.dialling.kubelet_certificate_authority,
            via_api_server: self.via_apiserver,
            timeout: self.dialling.timeout,
            policy: self.policy.policy()?,
        };
        let passes = |report: &Report| {
            report.all_ready()
                && (!self.require_verification || report.verification().is_on_and_stays_on())
        };
        let report = survey_until(&survey, self.wait.unwrap_or_default(), passes).await?;
        match self.output {
            Some(Format::Json) => output::print_json(&json::report(&report))?,
            format => {
                let full = text::full(&report, format == Some(Format::Wide));
                output::print(&target.aim(&full))?;
            }
        }
        if let Some(path) = self.summary_file {
            std::fs::write(&path, text::summary(&report)).map_err(|error| {
                Error::new(
                    ErrorKind::Io,
                    format!("cannot write {}: {error}; check --summary-file", path.display()),
                )
            })?;
        }
        Ok(if passes(&report) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The first report that passes, or the outcome of the last try. An error is tried again too,
/// because the API server may be restarting and a Node may be about to register.
async fn survey_until(
    survey: &Survey,
    wait: Duration,
    passes: impl Fn(&Report) -> bool,
) -> Result<Report, Error> {
    let deadline = Instant::now() + wait;
    // No wait would mend a wrong path.
    if let Some(path) = &survey.authority {
        Trust::read(path, &crypto::provider())?;
    }
    let mut last_said = String::new();
    loop {
        let start = Instant::now();
        let outcome = survey.run(show_progress).await;
        let state = match &outcome {
            Ok(report) if passes(report) => return outcome,
            _ if Instant::now() >= deadline => return outcome,
            Err(error) if error.kind() == ErrorKind::NotFound => return outcome,
            Err(error) => error.to_string(),
            Ok(report) if report.all_ready() => "verification is not known to stay on".to_owned(),
            Ok(report) => report.can_verify().1,
        };
        if state != last_said {
            tracing::info!("waiting: {state}");
            last_said = state;
        }
        // A large cluster's API server gets as long a rest as the survey took.
        let pause = start.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        sleep_until(deadline.min(Instant::now() + pause)).await;
    }
}

/// Also takes `node/NAME`, which is what `kubectl get nodes -o name` prints.
fn node_argument(text: &str) -> Result<String, Error> {
    node::node_name(text.strip_prefix("node/").unwrap_or(text))
}

fn show_progress(done: usize, total: usize) {
    const WIDTH: usize = 30;
    if !std::io::stderr().is_terminal() {
        return;
    }
    let bar = format!("[{:<WIDTH$}] {done}/{total} nodes", "=".repeat(WIDTH * done / total));
    let line = if done < total { bar } else { " ".repeat(bar.len()) };
    let _ = write!(std::io::stderr(), "{line}\r");
}

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
