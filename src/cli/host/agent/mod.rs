//! The program in the pod that a plan runs on a node. It finds what stands in the way of a change,
//! or it makes the change, sees that it works, and otherwise undoes it. For `--from-nodes`, it
//! only reads the node's certificates.
//!
//! It is the safety net: once it has begun a change, undoing that needs neither the API server nor
//! the command that made the pod.

mod access;
mod api_server;
mod disk;
mod drift;
mod inspection;
mod kubelet;
mod make;
mod manifest;
mod obstacle;
mod program;
mod reading;
mod renewal;
mod restarts;
mod startup;
mod termination_log;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod transaction;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::SignalKind;

use super::certificates::Host;
use super::process::Procfs;
use super::root::Root;
use crate::Error;
use crate::cli::signals;
use crate::cli::task::{
    Assignment, Change, Expectation, Inspection, Outcome, Program, ROOT_IN_POD, Work,
};
use api_server::ApiServer;
use inspection::Site;
use kubelet::Kubelet;
use obstacle::Obstacle;
use program::{unless, within};
pub(crate) use reading::read_all;
use renewal::CaJob;
pub(crate) use renewal::LocalRenewal;

/// Longer than the ten seconds for which kubeadm's unit leaves a stopped kubelet down.
const RESTART: Duration = Duration::from_secs(30);

/// Exits 0 whenever it has an outcome, since the kubelet starts a pod that fails again. That is how
/// a change is finished after a power cut.
pub(crate) async fn run(argument: &str) -> Result<ExitCode, Error> {
    let mut terminate = signals::listen(SignalKind::terminate())?;
    let assignment = Assignment::accept(argument)?;
    let terminated = terminate.recv().map(drop).shared();
    let procfs = Procfs::of_host();
    let base = Path::new(ROOT_IN_POD);
    let message = if let Work::Read(wanted) = &assignment.task.work {
        let host = Host { root: Root::new(base, assignment.access.reads.iter().cloned()), procfs };
        reading::read(&host, &assignment.task.node, wanted).await.to_message()
    } else {
        termination_log::encode(carry_out(&assignment, base, &procfs, terminated).await)
    };
    termination_log::write(&message)?;
    Ok(ExitCode::SUCCESS)
}

async fn carry_out(
    assignment: &Assignment,
    base: &Path,
    procfs: &Procfs,
    terminated: impl Future<Output = ()> + Clone,
) -> Outcome {
    let only_kubelet = async || match procfs.kubelets().as_slice() {
        [only] => Ok(only.clone()),
        _ => Err("the host does not run exactly one kubelet under its init".to_owned()),
    };
    let kubelet = match unless(terminated.clone(), within(RESTART, only_kubelet)).await {
        Ok(kubelet) => kubelet,
        Err(reason) => return Outcome::Refused { reason },
    };
    // Each change gets a root of its own, which notes what that change has read.
    let root =
        || Root::new(base, assignment.access.reads.union(&assignment.access.writes).cloned());
    let site = |change| Site::read(root(), procfs, &kubelet, change);
    let host = || Host { root: root(), procfs: procfs.clone() };
    let (node, timeout) = (&assignment.task.node, assignment.timeout);
    let kubelet = &kubelet;
    if let Work::Make(change) = &assignment.task.work {
        let (host, program) = (&host(), &change.program);
        let made = async {
            match &change.expects {
                Expectation::Renewed(wanted) => {
                    let job = renewal::Job { host, node, kubelet, wanted, issuer: None };
                    job.run(program, timeout, terminated).await
                }
                Expectation::Ca(task) => {
                    CaJob { host, node, kubelet, program, task }.run(timeout, terminated).await
                }
                _ => make(&site(change)?, change, assignment, terminated).await,
            }
        };
        return made.await.unwrap_or_else(Outcome::from);
    }
    let mut findings = Vec::new();
    for change in assignment.task.work.changes() {
        let (host, program) = (&host(), &change.program);
        findings.push(match &change.expects {
            Expectation::Renewed(wanted) => {
                let job = renewal::Job { host, node, kubelet, wanted, issuer: None };
                job.inspect(program).map(Inspection::Possible)
            }
            Expectation::Ca(task) => CaJob { host, node, kubelet, program, task }.inspect().await,
            _ => site(change).and_then(|it| it.check().map(|()| Inspection::Possible(it.access()))),
        });
    }
    inspected(findings)
}

fn inspected(findings: Vec<Result<Inspection, Obstacle>>) -> Outcome {
    let (mut inspections, mut folders) = (Vec::new(), Vec::new());
    for finding in findings {
        match finding {
            Ok(inspection) => inspections.push(inspection),
            Err(Obstacle::Found(reason)) => inspections.push(Inspection::Obstructed { reason }),
            Err(Obstacle::OwnCertificate(file)) => {
                inspections.push(Inspection::OwnCertificate { file });
            }
            Err(Obstacle::NeedsFolder(folder)) => folders.push(folder),
        }
    }
    folders.dedup();
    if folders.is_empty() {
        Outcome::Inspected(inspections)
    } else {
        Outcome::NeedsFolders(folders)
    }
}

async fn make(
    site: &Site<'_>,
    change: &Change,
    assignment: &Assignment,
    terminated: impl Future<Output = ()> + Clone,
) -> Result<Outcome, Obstacle> {
    if !site.transaction.is_resumed() {
        site.check()?;
    }
    let job = make::Job {
        transaction: &site.transaction,
        turns_on: change.turns_on(),
        timeout: assignment.timeout,
    };
    Ok(match &change.program {
        Program::Kubelet { host, port, authority, .. } => {
            let kubelet = Kubelet::new(site, &assignment.task.node, host, *port, authority)?;
            job.run(&kubelet, terminated).await
        }
        Program::ApiServer { host, port, is_alone } => {
            job.run(&ApiServer::new(site, host, *port, *is_alone)?, terminated).await
        }
        Program::ControlPlane(_) => return Err("the task is malformed".to_owned().into()),
    })
}
