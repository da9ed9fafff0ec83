//! Replaces a node's keys and certificates.
//!
//! All the new ones are got and checked first. Only then are the files switched, in steps of which
//! none leaves a certificate with another's key. So a renewal that is cut off is simply begun again.

mod ca;
mod control_plane;
mod kubeadm_files;
mod kubelet;
mod kubelet_files;
mod link;
mod local;
mod own_api_server;
mod replacement;
mod requests;
mod switch;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::time::Duration;

pub(super) use ca::CaJob;
pub(crate) use local::LocalRenewal;

use super::obstacle::Obstacle;
use super::program::unless;
use crate::Certificate;
use crate::cli::host::certificates::Host;
use crate::cli::host::process::Process;
use crate::cli::task::{Access, Outcome, Program, Renewal, Renewed};
use control_plane::ControlPlaneSwitch;
use kubeadm_files::KubeadmFiles;
use kubelet::KubeletSwitch;
use kubelet_files::KubeletFiles;

/// A renewal that a plan has sent to this node.
pub(super) struct Job<'a> {
    pub(super) host: &'a Host,
    pub(super) node: &'a str,
    pub(super) kubelet: &'a Process,
    pub(super) wanted: &'a Renewal,
    /// The CA that a kubelet's new certificates have to be from, if that matters.
    pub(super) issuer: Option<&'a Certificate>,
}

impl Job<'_> {
    /// What the renewal needs, unless something stands in its way. It writes nothing.
    pub(super) fn inspect(&self, program: &Program) -> Result<Access, Obstacle> {
        match program {
            Program::ControlPlane(_) => Ok(KubeadmFiles::read(self.host, self.wanted)?.access()),
            _ => Ok(self.kubelet_files(program)?.access(self.kubelet)),
        }
    }

    pub(super) async fn run(
        &self,
        program: &Program,
        timeout: Duration,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Result<Outcome, Obstacle> {
        let nothing_due = |notes| Outcome::Renewed(Renewed { notes, ..Renewed::default() });
        match program {
            Program::ControlPlane(issuance) => {
                let files = KubeadmFiles::read(self.host, self.wanted)?;
                if files.due.is_empty() {
                    return Ok(nothing_due(files.notes));
                }
                let _lock = files.lock()?;
                let switch = ControlPlaneSwitch::prepare(&files, |_| *issuance)?;
                Ok(switch::carry_out(&switch, timeout, terminated).await)
            }
            Program::Kubelet { host, authority, .. } => {
                let files = self.kubelet_files(program)?;
                if !files.is_any_due() {
                    return Ok(nothing_due(files.notes));
                }
                let asking = requests::ask(&files, self.wanted, host, authority, timeout);
                let new = unless(terminated.clone(), asking).await?;
                self.issuer.iter().try_for_each(|issuer| new.check_are_from(issuer))?;
                let switch = KubeletSwitch::prepare(&files, Some(self.kubelet), new)?;
                Ok(switch::carry_out(&switch, timeout, terminated).await)
            }
            Program::ApiServer { .. } => Err("the task is malformed".to_owned().into()),
        }
    }

    fn kubelet_files(&self, program: &Program) -> Result<KubeletFiles<'_>, Obstacle> {
        let running = match program {
            Program::Kubelet { running, .. } => running.as_ref(),
            _ => None,
        };
        let files = KubeletFiles::read(self.host, Some(self.node), self.wanted)?;
        files.check_sidecar(self.wanted)?;
        files.check_restart(self.kubelet, running)?;
        Ok(files)
    }
}
