//! The operator's `--on-change` command.

use std::path::Path;
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, text};

/// A program and its arguments. No shell is involved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Command {
    program: String,
    arguments: Vec<String>,
}

impl FromStr for Command {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let words = shlex::split(text);
        let words = words.ok_or_else(|| Error::invalid("a quote is not closed; close it"))?;
        if let Some(word) =
            words.iter().find(|word| ["&&", "||", "|", ">", ">>"].contains(&word.as_str()))
        {
            return Err(Error::invalid(format!("{word} needs a shell; write sh -c '...'")));
        }
        let mut words = words.into_iter();
        let program = words.next().ok_or_else(|| Error::invalid("it is empty; name a program"))?;
        Ok(Self { program, arguments: words.collect() })
    }
}

impl Command {
    pub(super) async fn run(&self, certificate_file: &Path, limit: Duration) -> Result<(), String> {
        let program = text::quoted(&self.program);
        let child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .env("KUBELET_CERTS_FILE", certificate_file)
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            // Our standard output is for results.
            .stdout(std::io::stderr())
            .process_group(0)
            .spawn()
            .map_err(|error| format!("{program} did not start: {error}"))?;
        let mut running = Running(child);
        match tokio::time::timeout(limit, running.0.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("{program} ended with {status}")),
            Ok(Err(error)) => Err(format!("{program} was lost: {error}")),
            Err(_) => {
                Err(format!("{program} was killed after {}", humantime::format_duration(limit)))
            }
        }
    }
}

/// Kills the command and its children unless it has ended, at a time-out or at our own exit.
struct Running(tokio::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has an id only until it is reaped, so the id still names its group and no other.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
