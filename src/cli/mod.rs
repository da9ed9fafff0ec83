//! The `kubelet-certs` command. It is public only for the binary, and is no part of the API.

mod api;
mod approver;
mod check;
mod commands;
mod flags;
mod http;
mod output;
mod probe;
mod sidecar;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind as FlagError;
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::{Error, ErrorKind, text};
use commands::Command;

/// Gets, rotates, approves and checks Kubernetes kubelet serving certificates
#[derive(Parser)]
#[command(name = "kubelet-certs", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How logs are written to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        display_order = 100
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs run --standalone --once --cert-dir ./pki   Get a certificate with no cluster
  kubelet-certs check                                      See which nodes verify, and why not
  kubelet-certs approve --once --dry-run                   See what the approver would do";

/// Runs the command: 0 on success and on SIGTERM, 1 on failure, 2 on a wrong call.
pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    start_logging(cli.log_format);
    let is_long_running = cli.command.is_long_running();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| Error::new(ErrorKind::Io, error)).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let mut terminate = listen(SignalKind::terminate())?;
            tokio::select! {
                outcome = cli.command.run() => outcome,
                _ = terminate.recv() => Ok(if is_long_running { ExitCode::SUCCESS } else { ExitCode::from(143) }),
            }
        });
        // Long enough for a write to end, and no wait for a name look-up that hangs.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    outcome.unwrap_or_else(|error| {
        match cli.log_format {
            LogFormat::Text => complain(&error.to_string()),
            LogFormat::Json => tracing::error!("{error}"),
        }
        ExitCode::FAILURE
    })
}

fn parse() -> Result<Cli, ExitCode> {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = program.to_string_lossy().ends_with("kubectl-kubelet_certs");
    let name = if is_plugin { "kubectl kubelet-certs" } else { "kubelet-certs" };
    let matches = Cli::command().bin_name(name).try_get_matches();
    let cli = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    let complaint = match cli {
        Ok(cli) => match cli.command.objection() {
            Some(objection) => objection.to_owned(),
            None => return Ok(cli),
        },
        Err(error)
            if !error.use_stderr()
                || error.kind() == FlagError::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let _ = error.print();
            return Err(ExitCode::from(if error.use_stderr() { 2 } else { 0 }));
        }
        Err(error) => one_line(&error.to_string()),
    };
    let mut words = std::env::args_os().skip(1);
    let subcommand = words
        .find_map(|word| Some(format!(" {}", Cli::command().find_subcommand(word)?.get_name())));
    complain(&format!("{complaint} (see `{name}{} --help`)", subcommand.unwrap_or_default()));
    Err(ExitCode::from(2))
}

/// clap's complaint and its tip, without the usage that follows them.
fn one_line(complaint: &str) -> String {
    let lines = complaint.trim_start_matches("error: ").lines().map(str::trim);
    let lines = lines.take_while(|line| {
        !line.starts_with("Usage:") && !line.starts_with("For more information")
    });
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ").replace(" tip: ", "; ")
}

fn complain(message: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(std::io::stderr(), "error: {}", text::printable(message));
}

/// Only our own lines are logged: those of the HTTP libraries could show a credential.
fn start_logging(format: LogFormat) {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = layer.log_internal_errors(false);
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target("kubelet_certs", Level::INFO));
    match format {
        LogFormat::Text => registry.with(layer).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
}

fn listen(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind)
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot listen for signals: {error}")))
}
