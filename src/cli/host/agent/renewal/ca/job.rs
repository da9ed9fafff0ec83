//! Takes a task of a change of CA to the kubelet or to the control plane.

use std::time::Duration;

use serde_json::Value;

use super::files::CaFiles;
use super::kubelet_bundles::KubeletBundles;
use super::trust::TrustSwitch;
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::program::within;
use crate::cli::host::agent::renewal::Job;
use crate::cli::host::agent::renewal::control_plane::ControlPlaneSwitch;
use crate::cli::host::agent::renewal::kubelet::{KubeletSwitch, NewPairs};
use crate::cli::host::agent::renewal::switch::carry_out;
use crate::cli::host::certificates::Host;
use crate::cli::host::process::Process;
use crate::cli::task::{
    Authorities, Ca, CaReport, CaTask, CaWork, Cas, Inspection, Issuance, Outcome, Product,
    Program, Renewal, Renewed, Standing,
};
use crate::cli::view::Role;

pub(in crate::cli::host::agent) struct CaJob<'a> {
    pub(in crate::cli::host::agent) host: &'a Host,
    pub(in crate::cli::host::agent) node: &'a str,
    pub(in crate::cli::host::agent) kubelet: &'a Process,
    pub(in crate::cli::host::agent) program: &'a Program,
    pub(in crate::cli::host::agent) task: &'a CaTask,
}

impl CaJob<'_> {
    /// The same for every kind of work. It writes nothing.
    pub(in crate::cli::host::agent) async fn inspect(&self) -> Result<Inspection, Obstacle> {
        let (standing, access) = if let Program::ControlPlane(_) = self.program {
            let files = CaFiles::read(self.host, &self.task.authorities)?;
            (files.standing().await, files.check().map(|()| files.access()))
        } else {
            let bundles = KubeletBundles::read(self.host, self.node, &self.task.authorities)?;
            let standing = bundles.standing(self.kubelet).await;
            let checked = bundles.check(self.kubelet, self.running());
            (standing, checked.map(|()| bundles.access(self.kubelet)))
        };
        match access {
            Ok(access) => Ok(Inspection::Stands(standing, Ok(access))),
            Err(Obstacle::Found(reason)) => Ok(Inspection::Stands(standing, Err(reason))),
            Err(other) => Err(other),
        }
    }

    pub(in crate::cli::host::agent) async fn run(
        &self,
        timeout: Duration,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Result<Outcome, Obstacle> {
        let ended = match self.program {
            Program::ControlPlane(issuance) => {
                self.on_control_plane(*issuance, timeout, terminated).await?
            }
            _ => self.on_kubelet(timeout, terminated).await?,
        };
        let product = match ended {
            Ok(product) => product,
            Err(failure) => return Ok(failure),
        };
        let mut authorities = self.task.authorities.clone();
        if let Product::Endorsed { new, .. } = &product {
            authorities.new = Some(new.clone());
        }
        Ok(match self.standing(&authorities).await {
            Ok(standing) => Outcome::Ca(CaReport { standing, product }),
            Err(obstacle) => Outcome::Stuck {
                reason: format!("its work is done, but {}", crate::Error::from(obstacle)),
            },
        })
    }

    async fn on_control_plane(
        &self,
        issuance: Issuance,
        timeout: Duration,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Result<Result<Product, Outcome>, Obstacle> {
        let read = || CaFiles::read(self.host, &self.task.authorities);
        let found = read()?;
        let _lock = found.kubeadm.lock()?;
        found.settle()?;
        let mut files = read()?;
        files.check()?;
        Ok(Ok(match &self.task.work {
            CaWork::Look => Product::Nothing,
            CaWork::Trust { cas, restart } => {
                let standing = files.standing().await;
                check_is_not_needed(&standing, *cas)?;
                if standing.trusted == *cas && standing.known == *cas {
                    files.remove_spares_unless_needed(*cas)?;
                    return Ok(Ok(Product::Nothing));
                }
                let switch = TrustSwitch::prepare(&files, *cas, *restart)?;
                return Ok(renewed(carry_out(&switch, timeout, terminated).await)
                    .map(|_| Product::Nothing));
            }
            CaWork::Issue(ca) => {
                let signers_files = files.sign_with(*ca)?;
                let mut switch = ControlPlaneSwitch::prepare(&files.kubeadm, |_| issuance)?;
                for (name, content) in signers_files {
                    switch.also_replace(name, content);
                }
                return Ok(
                    renewed(carry_out(&switch, timeout, terminated).await).map(Product::Renewed)
                );
            }
            CaWork::Make { lifetime } => files.make(issuance.algorithm, *lifetime)?,
            CaWork::Offer => files.offer()?,
            CaWork::Seal { ca, recipient } => Product::Sealed(files.key(*ca)?.seal(recipient)?),
            CaWork::Keep { ca, sealed } => files.keep(*ca, sealed)?,
            CaWork::Certify { ca, like, public_key } => files.certify(*ca, &like.0, public_key)?,
        }))
    }

    async fn on_kubelet(
        &self,
        timeout: Duration,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Result<Result<Product, Outcome>, Obstacle> {
        let bundles = KubeletBundles::read(self.host, self.node, &self.task.authorities)?;
        let had_sidecar = bundles.sidecar().is_some();
        let ended = match self.task.work {
            CaWork::Trust { cas, .. } => {
                check_is_not_needed(&bundles.standing(self.kubelet).await, cas)?;
                bundles.check(self.kubelet, self.running())?;
                let mut switch = KubeletSwitch::prepare(
                    &bundles.files,
                    Some(self.kubelet),
                    NewPairs::default(),
                )?;
                switch.folders = bundles.replacements(cas)?;
                renewed(carry_out(&switch, timeout, terminated).await).map(|_| Product::Nothing)
            }
            CaWork::Issue(ca) => {
                let is_serving_due = bundles.behind_serving().await.has(ca.other());
                let serving = is_serving_due.then_some(Role::KubeletServing);
                let roles = serving.into_iter().chain([Role::KubeletClient]).collect();
                let Self { host, node, kubelet, .. } = *self;
                let (wanted, issuer) =
                    (&Renewal { roles, within: None }, self.task.authorities.get(ca));
                let job = Job { host, node, kubelet, wanted, issuer };
                renewed(job.run(self.program, timeout, terminated).await?).map(Product::Renewed)
            }
            _ => return Err("the task is malformed".to_owned().into()),
        };
        // It is restarted if it has the kubeconfig as a mount, and the next stage needs it.
        if had_sidecar && ended.is_ok() {
            let is_back = async || match bundles.sidecar() {
                Some(it) if !self.host.procfs.has_replaced_mount(&it) => Ok(()),
                _ => Err("`kubelet-certs run` has not started again; see its pod".to_owned()),
            };
            if let Err(reason) = within(timeout, is_back).await {
                return Ok(Err(Outcome::Stuck { reason }));
            }
        }
        Ok(ended)
    }

    async fn standing(&self, authorities: &Authorities) -> Result<Standing, Obstacle> {
        if let Program::ControlPlane(_) = self.program {
            return Ok(CaFiles::read(self.host, authorities)?.standing().await);
        }
        let process = self.host.procfs.kubelets().pop();
        let process = process.ok_or_else(|| "the kubelet has stopped".to_owned())?;
        Ok(KubeletBundles::read(self.host, self.node, authorities)?.standing(&process).await)
    }

    fn running(&self) -> Option<&Value> {
        let Program::Kubelet { running, .. } = self.program else { return None };
        running.as_ref()
    }
}

/// The plan has seen to this, but the node may have changed since.
fn check_is_not_needed(standing: &Standing, kept: Cas) -> Result<(), String> {
    match Ca::BOTH.into_iter().find(|ca| standing.needed.has(*ca) && !kept.has(*ca)) {
        Some(ca) => Err(format!("it may still use a certificate from the {} CA", ca.as_str())),
        None => Ok(()),
    }
}

fn renewed(outcome: Outcome) -> Result<Renewed, Outcome> {
    match outcome {
        Outcome::Renewed(renewed) => Ok(renewed),
        failure => Err(failure),
    }
}
