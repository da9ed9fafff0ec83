//! The `kubelet-certs` command. It is public only for the binary, and is no part of the API.

mod api;
mod approver;
mod bootstrap;
mod change;
mod client;
mod commands;
mod diagnosis;
mod edit;
mod flags;
mod gauges;
mod host;
mod http;
mod logging;
mod monitor;
mod output;
mod policy;
mod role;
mod sidecar;
mod signals;
mod survey;
mod task;
mod view;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind as FlagError;
use clap::{CommandFactory, FromArgMatches};
use tokio::runtime::Runtime;
use tokio::signal::unix::SignalKind;

use crate::{Error, ErrorKind};
use commands::{Cli, Command};

/// Runs the command. The exit status is 0 on success, 1 on failure and 2 on a wrong call.
pub fn main() -> ExitCode {
    // SIGUSR1 asks `run` to renew, and by default it kills. So it is caught before anything else.
    let runtime = match runtime_that_survives_sigusr1() {
        Ok(runtime) => runtime,
        Err(error) => return complain(&error.to_string(), ExitCode::FAILURE),
    };
    let Cli { command, log_format } = match parse() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    if let Err(error) = logging::start(log_format) {
        return complain(&error.to_string(), ExitCode::FAILURE);
    }
    let status_after_error = command.status_after_error();
    let outcome = runtime.block_on(run_until_stopped(command));
    // Long enough for a write to end, and no wait for a name look-up that hangs.
    runtime.shutdown_timeout(Duration::from_secs(1));
    let code = outcome.unwrap_or_else(|error| {
        logging::fail(log_format, &error);
        status_after_error
    });
    logging::flush();
    code
}

fn runtime_that_survives_sigusr1() -> Result<Runtime, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::new(ErrorKind::Io, &error).caused_by(error))?;
    drop(runtime.block_on(async { signals::listen(SignalKind::user_defined1()) })?);
    Ok(runtime)
}

async fn run_until_stopped(command: Command) -> Result<ExitCode, Error> {
    if command.handles_termination() {
        return command.run().await;
    }
    let termination = signals::termination(command.is_long_running())?;
    tokio::select! {
        outcome = command.run() => outcome,
        Ok(status) = termination => Ok(ExitCode::from(status)),
    }
}

fn parse() -> Result<Cli, ExitCode> {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = program.to_string_lossy().ends_with("kubectl-kubelet_certs");
    let name = if is_plugin { "kubectl kubelet-certs" } else { "kubelet-certs" };
    let matches = Cli::described().bin_name(name).try_get_matches();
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
    let message = format!("{complaint} (see `{name}{} --help`)", subcommand.unwrap_or_default());
    Err(complain(&message, ExitCode::from(2)))
}

/// clap's complaint and its tip, without the usage that follows them.
fn one_line(complaint: &str) -> String {
    let lines = complaint.trim_start_matches("error: ").lines().map(str::trim);
    let lines = lines.take_while(|line| {
        !line.starts_with("Usage:") && !line.starts_with("For more information")
    });
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ").replace(" tip: ", "; ")
}

/// For an error that comes before there is a log.
fn complain(message: &str, code: ExitCode) -> ExitCode {
    // With standard error closed there is nobody to tell.
    let _ = std::io::stderr().write_all(logging::error_line(message).as_bytes());
    code
}
