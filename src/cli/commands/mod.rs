//! The flags and the output of each command.

mod approve;
mod bootstrap;
mod check;
mod dialling;
mod disable;
mod enable;
mod list;
mod monitor;
mod places;
mod plan;
mod renew;
mod report;
mod rotate_ca;
mod run;
mod status;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use super::logging::LogFormat;
use super::{flags, host, output};
use crate::Error;

/// Gets, rotates, approves and checks Kubernetes kubelet certificates
#[derive(Parser)]
#[command(name = "kubelet-certs", version, after_help = EXAMPLES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    /// How logs are written to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        display_order = 100
    )]
    pub(super) log_format: LogFormat,
}

impl Cli {
    /// The flags, with the help as it is printed.
    pub(super) fn described() -> clap::Command {
        places::with_grouped_help(Self::command())
    }
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs run --standalone --once --cert-dir ./pki   Get a certificate with no cluster
  kubelet-certs check                                      See which nodes verify, and why not
  kubelet-certs list --from-nodes                          See every certificate, and when it ends
  kubelet-certs renew --control-plane --dry-run            See how kubeadm's would be renewed
  kubelet-certs approve --once --dry-run                   See what the approver would do";

#[derive(Subcommand)]
pub(super) enum Command {
    Run(run::Run),
    Approve(approve::Approve),
    Check(check::Check),
    List(list::List),
    Monitor(monitor::Monitor),
    Enable(enable::Enable),
    Disable(disable::Disable),
    Renew(renew::Renew),
    RotateCa(rotate_ca::RotateCa),
    Status(status::Show),
    Bootstrap(bootstrap::Bootstrap),
    /// What `enable`, `disable`, `renew` and `rotate-ca` run in a pod on each node
    #[command(hide = true)]
    RolloutAgent {
        /// The change to make, as JSON
        task: String,
    },
    /// What `status --metrics-addr` leaves the listening to, as a user with no rights
    #[command(hide = true)]
    StatusListener {
        #[arg(value_parser = flags::host_and_port)]
        address: (String, u16),
    },
    /// Restart the host's kubelet
    ///
    /// It is meant for `run --on-change` in an image with no shell. It needs root and the host's
    /// PID namespace. It asks systemd at /run/systemd/private. If systemd cannot be reached, it kills
    /// the kubelet, and relies on process 1 to start another.
    RestartKubelet {
        /// How long to wait for the new kubelet
        #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = flags::duration)]
        timeout: Duration,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, or that of one command
    Man {
        /// The command
        #[arg(value_parser = places::commands())]
        command: Option<String>,
    },
}

impl Command {
    /// A wrong call that no single flag shows.
    pub(super) fn objection(&self) -> Option<&'static str> {
        match self {
            Self::Run(run) => run.objection(),
            Self::Bootstrap(bootstrap) => bootstrap.objection(),
            Self::Renew(renew) => renew.objection(),
            _ => None,
        }
    }

    /// Whether it runs until it is stopped, so that SIGTERM is its normal end.
    pub(super) fn is_long_running(&self) -> bool {
        match self {
            Self::Run(run) => !run.once,
            Self::Approve(approve) => !approve.flags.once,
            Self::Status(status) => status.metrics_addr.is_some(),
            Self::Monitor(_) | Self::StatusListener { .. } => true,
            _ => false,
        }
    }

    /// Whether it listens for SIGTERM itself, because it has to undo or clean up before it ends.
    pub(super) fn handles_termination(&self) -> bool {
        match self {
            Self::Check(check) => check.look.from_nodes,
            Self::List(list) => list.look.from_nodes,
            _ => matches!(
                self,
                Self::RolloutAgent { .. }
                    | Self::Enable(_)
                    | Self::Disable(_)
                    | Self::Renew(_)
                    | Self::RotateCa(_)
            ),
        }
    }

    /// The exit status if it ends with an error.
    pub(super) fn status_after_error(&self) -> ExitCode {
        match self {
            Self::Check(check) if check.detailed_exit_code => ExitCode::from(check::NOT_RUN),
            _ => ExitCode::FAILURE,
        }
    }

    /// Refuses a node's work on a system that no node has. `system` is as Rust names it.
    fn check_system(&self, system: &str) -> Result<(), Error> {
        let (call, otherwise) = match self {
            _ if system == "linux" => return Ok(()),
            Self::Run(run) if !run.standalone => ("run", ", or try it here with --standalone"),
            Self::Status(status) if status.metrics_addr.is_some() => ("status --metrics-addr", ""),
            Self::Status(status) if !status.names_its_files() => {
                ("status", ", or use `list --from-nodes`, or name a copy with --cert-file")
            }
            Self::Renew(renew) if renew.local => ("renew --local", ""),
            Self::Bootstrap(_) => ("bootstrap", ""),
            Self::RestartKubelet { .. } => ("restart-kubelet", ""),
            Self::RolloutAgent { .. } => ("rollout-agent", ""),
            Self::StatusListener { .. } => ("status-listener", ""),
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("`{call}` needs Linux; run it on the node{otherwise}")))
    }

    pub(super) async fn run(self) -> Result<ExitCode, Error> {
        self.check_system(std::env::consts::OS)?;
        let mut bytes = Vec::new();
        match self {
            Self::Run(run) => return Box::pin(run.run()).await,
            Self::Approve(approve) => return Box::pin(approve.run()).await,
            Self::Check(check) => return Box::pin(check.run()).await,
            Self::List(list) => return Box::pin(list.run()).await,
            Self::StatusListener { address } => return Box::pin(status::listen(address)).await,
            Self::Monitor(monitor) => return Box::pin(monitor.run()).await,
            Self::Enable(enable) => return Box::pin(enable.run()).await,
            Self::Disable(disable) => return Box::pin(disable.run()).await,
            Self::Renew(renew) => return Box::pin(renew.run()).await,
            Self::RotateCa(rotation) => return Box::pin(rotation.run()).await,
            Self::RolloutAgent { task } => return Box::pin(host::agent::run(&task)).await,
            Self::Status(status) => return Box::pin(status.run()).await,
            Self::Bootstrap(bootstrap) => return Box::pin(bootstrap.run()).await,
            Self::RestartKubelet { timeout } => {
                let (old, new) = host::restart_kubelet(timeout).await?;
                tracing::info!("the kubelet was process {old}, and is now {new}");
            }
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut Cli::command(), "kubelet-certs", &mut bytes);
            }
            Self::Man { command } => {
                let mut page = Cli::command().disable_help_subcommand(true);
                page.build();
                let page =
                    command.and_then(|name| page.find_subcommand(name).cloned()).unwrap_or(page);
                clap_mangen::Man::new(page).render(&mut bytes).map_err(Error::invalid)?;
            }
        }
        output::print(&String::from_utf8_lossy(&bytes))?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_work_of_a_node_needs_linux() {
        for (words, refused) in [
            ("check --from-nodes", None),
            ("list --from-nodes", None),
            ("enable", None),
            ("disable", None),
            ("renew --all --control-plane", None),
            ("rotate-ca status", None),
            ("approve", None),
            ("monitor", None),
            ("run --standalone --once", None),
            ("status --cert-dir pki", None),
            ("status --cert-file a.crt", None),
            ("completions zsh", None),
            ("man bootstrap", None),
            ("run", Some("run")),
            ("run --placeholder", Some("run")),
            ("status", Some("status")),
            ("status --kubeconfig a", Some("status")),
            ("status --cert-dir pki --metrics-addr :1", Some("status --metrics-addr")),
            ("renew --local", Some("renew --local")),
            ("bootstrap", Some("bootstrap")),
            ("restart-kubelet", Some("restart-kubelet")),
            ("rollout-agent {}", Some("rollout-agent")),
            ("status-listener :1", Some("status-listener")),
        ] {
            let cli = Cli::try_parse_from(["kubelet-certs"].into_iter().chain(words.split(' ')));
            let command = cli.unwrap().command;
            assert!(command.check_system("linux").is_ok(), "{words}");
            let said = command.check_system("macos").err().map(|error| error.to_string());
            assert_eq!(
                said.as_deref().and_then(|said| said.split(';').next()),
                refused.map(|call| format!("`{call}` needs Linux")).as_deref(),
                "{words}"
            );
        }
    }
}
