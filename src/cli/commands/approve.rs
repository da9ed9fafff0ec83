//! `kubelet-certs approve`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use prometheus::Registry;

use crate::cli::approver::{Approver, Decision, Mode, Outcome, PolicyFlags};
use crate::cli::flags;
use crate::cli::http;
use crate::cli::output::{self, BAD, DOUBTFUL, GOOD};
use crate::cluster::Api;
use crate::{Error, crypto};

/// Approve the serving requests in which a node asks only for what it owns
///
/// A request is approved, denied if it can never become right, or left to wait. No flag is needed,
/// and several replicas are safe.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Approve {
    /// The credentials [default: as kubectl finds them, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Show the verdicts, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Handle what is pending, print a table and exit
    #[arg(long)]
    pub(super) once: bool,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::host_and_port)]
    metrics_addr: Option<(String, u16)>,
    #[command(flatten)]
    policy: PolicyFlags,
}

const EXAMPLES: &str = "\
Examples:
  See what it would do:
    kubelet-certs approve --once --dry-run
  Approve only the node network and one domain:
    kubelet-certs approve --allow-cidr 10.0.0.0/16 --allow-dns '{short}.nodes.example.com'
  Approve only the addresses that you have listed for each node:
    kubelet-certs approve --inventory nodes.yaml";

impl Approve {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let source = flags::kubeconfig_like_kubectl(self.kubeconfig, self.context);
        let provider = crypto::provider();
        // Unlike a node's, these credentials do not appear later, so their absence is a mistake.
        source.load(&provider)?;
        let listener = http::bind(self.metrics_addr.as_ref()).await?;
        let registry = Registry::new();
        let api = if self.once {
            Api::with_retries(source, provider)
        } else {
            Api::new(source, provider)
        };
        if self.dry_run {
            tracing::info!("this is a dry run: no verdict and no Event will be written");
        }
        let mode = Mode { is_dry_run: self.dry_run, is_once: self.once };
        let approver = Approver::new(api, self.policy.policy()?, mode, &registry)?;
        let problem = approver.readiness();
        http::serve(listener, registry, move || match problem() {
            None => (true, "Ready\n".to_owned()),
            Some(problem) => (false, problem + "\n"),
        });
        if !self.once {
            approver.run().await;
            return Ok(ExitCode::FAILURE);
        }
        let (outcomes, done) = approver.once().await;
        if done.is_ok() || !outcomes.is_empty() {
            output::print(&table(outcomes, self.dry_run))?;
        }
        done?;
        Ok(ExitCode::SUCCESS)
    }
}

fn table(mut outcomes: Vec<Outcome>, is_dry_run: bool) -> String {
    if outcomes.is_empty() {
        return "No node has a serving request pending.\n".to_owned();
    }
    outcomes.sort_by(|a, b| a.request.cmp(&b.request));
    let row = |Outcome { request, requester, verdict, write_error }| {
        let style = match verdict.decision() {
            Decision::Approve => GOOD,
            Decision::Deny => BAD,
            Decision::Wait => DOUBTFUL,
        };
        let remark = write_error.map(|error| format!(" (not written: {})", error.cause()));
        let decision = output::paint(style, verdict.decision().as_str());
        vec![
            request,
            requester,
            decision,
            verdict.reason.as_str().to_owned(),
            verdict.message + &remark.unwrap_or_default(),
        ]
    };
    let heading =
        ["REQUEST", "REQUESTER", "VERDICT", "REASON", "MESSAGE"].map(String::from).to_vec();
    let rows = [heading].into_iter().chain(outcomes.into_iter().map(row)).collect::<Vec<_>>();
    output::table(&rows)
        + if is_dry_run { "\nThis was a dry run: nothing was written.\n" } else { "" }
}
