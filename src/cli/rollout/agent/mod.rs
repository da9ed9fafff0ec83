//! The program in the pod that a rollout runs on a node. It makes one edit, sees that it works,
//! and otherwise undoes it.
//!
//! It is the safety net: once it has begun an edit, undoing that needs neither the API server nor
//! the command that made the pod.

mod api_server;
mod host_file;
mod kubelet;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::signal::unix::SignalKind;
use tokio::time::{Instant, sleep};

use super::edit::is_on;
use super::task::{Report, Target, Task};
use crate::cli::{output, signals};
use crate::{Error, ErrorKind};
use api_server::ApiServer;
pub(super) use api_server::SHUTDOWN;
use host_file::HostFile;
use kubelet::Kubelet;

/// How long a component has to come back after an undo.
pub(super) const RECOVERY: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(500);
/// A termination message holds 4,096 bytes, and a character takes up to four.
const LONGEST_REASON: usize = 900;

/// The program whose setting is switched.
trait Program {
    fn file(&self) -> &HostFile;

    /// Whether it is safe to turn the setting on.
    async fn may_turn_on(&self) -> Result<(), String>;

    /// Has the program read its file again.
    fn reload(&self) -> Result<(), String>;

    /// Waits up to `limit` for the program to work, with the setting on or off.
    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String>;
}

/// Exits 0 whenever it has a report, since the kubelet starts a pod that fails again. That is how
/// an edit is finished after a power cut.
pub(crate) async fn run(task: &str) -> Result<ExitCode, Error> {
    let task = serde_json::from_str::<Task>(task).map_err(|error| {
        Error::invalid(format!("cannot read the task: {error}; use an image of the same version"))
    })?;
    let mut terminate = signals::listen(SignalKind::terminate())?;
    let terminated = terminate.recv().map(drop);
    let report = match &task.target {
        Target::Kubelet { host, port, authority } => {
            match Kubelet::find(&task, host, *port, authority).await {
                Ok(kubelet) => switch(&kubelet, &task.value, task.timeout, terminated).await,
                Err(report) => report,
            }
        }
        Target::ApiServer { manifest, host, .. } => {
            let server = ApiServer::new(&task, manifest, host);
            switch(&server, &task.value, task.timeout, terminated).await
        }
    };
    let message = serde_json::json!(report).to_string();
    std::fs::write("/dev/termination-log", &message).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot write the report {message}: {error}"))
            .caused_by(error)
    })?;
    output::print(&format!("{message}\n"))?;
    Ok(ExitCode::SUCCESS)
}

async fn switch(
    program: &impl Program,
    wanted: &Value,
    timeout: Duration,
    terminated: impl Future<Output = ()>,
) -> Report {
    let terminated = terminated.shared();
    let file = program.file();
    let (noted, current) = match (file.noted(), file.value()) {
        (Ok(noted), Ok(current)) => (noted, current),
        (Err(error), _) | (_, Err(error)) => return refused(error),
    };
    let is_as_wanted = is_on(&current) == is_on(wanted);
    if is_as_wanted && noted.is_none() {
        return match unless(terminated.clone(), program.works(is_on(wanted), timeout)).await {
            Ok(()) => Report::Unchanged,
            Err(reason) => refused(format!("{} needs no edit, but {reason}", file.name.display())),
        };
    }
    if !is_as_wanted
        && is_on(wanted)
        && let Err(reason) = unless(terminated.clone(), program.may_turn_on()).await
    {
        return refused(reason);
    }

    let is_resumed = noted.is_some();
    let previous = noted.unwrap_or(current);
    if let Err(error) = file.note(&previous) {
        return refused(error);
    }
    let attempt = async {
        if is_as_wanted && program.works(is_on(wanted), Duration::ZERO).await.is_ok() {
            return Ok(());
        }
        file.set(wanted).map_err(|error| error.to_string())?;
        program.reload()?;
        program.works(is_on(wanted), timeout).await
    };
    let Err(reason) = unless(terminated.clone(), attempt).await else {
        file.remove_note();
        return Report::Changed { previous };
    };

    tracing::warn!("undoing the edit: {reason}");
    let reloaded = match file.set(&previous) {
        Ok(false) if !is_resumed => {
            file.remove_note();
            return refused(reason);
        }
        Ok(_) => program.reload(),
        // The note stays, for the next pod.
        Err(error) => return stuck(format!("{reason}; and the undo failed: {error}")),
    };
    file.remove_note();
    let recovered = async {
        reloaded?;
        // A pod that is being stopped has no time to watch.
        tokio::select! {
            biased;
            () = terminated => Ok(()),
            outcome = program.works(is_on(&previous), RECOVERY) => outcome,
        }
    };
    match recovered.await {
        Ok(()) => Report::Undone { reason: shortened(reason) },
        Err(cause) => stuck(format!("{reason}; the file is as it was, but {cause}")),
    }
}

/// `work`, or a failure as soon as the pod is told to stop.
async fn unless(
    terminated: impl Future<Output = ()>,
    work: impl Future<Output = Result<(), String>>,
) -> Result<(), String> {
    tokio::select! {
        biased;
        () = terminated => Err("the pod was told to stop".to_owned()),
        outcome = work => outcome,
    }
}

/// Tries at least once, and then until it works or `limit` has passed.
async fn within<T>(
    limit: Duration,
    attempt: impl AsyncFn() -> Result<T, String>,
) -> Result<T, String> {
    let deadline = Instant::now() + limit;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            Err(reason) => return Err(format!("after {}, {reason}", crate::text::span(limit))),
            Ok(done) => return Ok(done),
        }
    }
}

fn refused(reason: impl ToString) -> Report {
    Report::Refused { reason: shortened(reason.to_string()) }
}

fn stuck(reason: String) -> Report {
    Report::Stuck { reason: shortened(reason) }
}

fn shortened(reason: String) -> String {
    crate::text::printable(&reason).chars().take(LONGEST_REASON).collect()
}
