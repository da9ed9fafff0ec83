//! `kubelet-certs approve`.

use std::process::ExitCode;

use clap::Args;
use prometheus::Registry;

use crate::cli::approver::{Approver, Mode, Outcome};
use crate::cli::output::{BAD, DOUBTFUL, GOOD};
use crate::cli::policy::{ApproverFlags, Decision};
use crate::cli::{http, output};
use crate::cluster::Api;
use crate::{Error, crypto};

/// Approve the serving requests in which a node asks only for what it owns
///
/// A request is approved, denied if it can never become right, or left to wait. No flag is needed,
/// and several replicas are safe.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Approve {
    #[command(flatten)]
    pub(super) flags: ApproverFlags,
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
        let ApproverFlags { cluster, dry_run, once, metrics_addr, policy } = self.flags;
        let source = cluster.source();
        let provider = crypto::provider();
        // Unlike a node's, these credentials do not appear later, so their absence is a mistake.
        source.load(&provider)?;
        let listener = http::bind(metrics_addr.as_ref()).await?;
        let registry = Registry::new();
        let api =
            if once { Api::with_retries(source, provider) } else { Api::new(source, provider) };
        if dry_run {
            tracing::info!("this is a dry run: no verdict and no Event will be written");
        }
        let mode = Mode { is_dry_run: dry_run, is_once: once };
        let approver = Approver::new(api, policy.policy()?, mode, &registry)?;
        http::serve(listener, registry, approver.readiness());
        if !once {
            approver.run().await;
            return Ok(ExitCode::FAILURE);
        }
        let (outcomes, done) = approver.once().await;
        if done.is_ok() || !outcomes.is_empty() {
            output::print(&table(outcomes, dry_run))?;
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
