//! Renews a control-plane node from its own CAs, with no API server to ask.

use std::time::Duration;

use super::control_plane::ControlPlaneSwitch;
use super::kubeadm_files::{Authority, KubeadmFiles};
use super::kubelet::{KubeletSwitch, NewPairs};
use super::kubelet_files::{Keeper, KubeletFiles};
use super::switch::{self, Switch};
use crate::certificate::{KeyAlgorithm, Profile};
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::certificates::Host;
use crate::cli::host::process::Process;
use crate::cli::task::{Issuance, Outcome, Renewal, Renewed};
use crate::cli::view::Role;
use crate::{Certificate, Error, clock, text};

/// What is due on this node.
pub(crate) struct LocalRenewal<'a> {
    control_plane: KubeadmFiles<'a>,
    /// `None` if none of its certificates is due.
    kubelet: Option<LocalKubelet<'a>>,
    /// What is left alone, and why.
    pub(crate) notes: Vec<String>,
}

struct LocalKubelet<'a> {
    files: KubeletFiles<'a>,
    process: Option<Process>,
    authority: Authority,
    /// The old certificates of those that are due.
    client: Option<Certificate>,
    serving: Option<Certificate>,
}

/// Neither can be seen to work without the other.
struct Both<'a>(Option<ControlPlaneSwitch<'a>>, Option<KubeletSwitch<'a>>);

impl<'a> LocalRenewal<'a> {
    /// It writes nothing.
    pub(crate) fn read(host: &'a Host, wanted: &Renewal) -> Result<Self, Error> {
        if host.api_server_flags().is_none() {
            return Err(Error::invalid(
                "this is no control-plane node of kubeadm's, or its manifests may not be read; run \
                 this there as root. A worker that is cut off needs `kubelet-certs bootstrap`",
            ));
        }
        let control_plane = KubeadmFiles::read(host, wanted)?;
        let mut renewal = Self { notes: control_plane.notes.clone(), control_plane, kubelet: None };
        if wanted.roles.iter().any(|role| role.is_kubelets()) {
            renewal.read_kubelet(host, wanted)?;
        }
        renewal.check_lifetimes(wanted)?;
        Ok(renewal)
    }

    /// The role and the old certificate of each that is due.
    pub(crate) fn due(&self) -> Vec<(Role, &Certificate)> {
        let kubeadms = self.control_plane.due.iter().map(|leaf| (leaf.kind.role, &leaf.old));
        let kubelets = self.kubelet.iter().flat_map(|it| {
            let client = it.client.as_ref().map(|old| (Role::KubeletClient, old));
            client.into_iter().chain(it.serving.as_ref().map(|old| (Role::KubeletServing, old)))
        });
        kubeadms.chain(kubelets).collect()
    }

    pub(crate) async fn run(
        &self,
        timeout: Duration,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Result<Outcome, Error> {
        let control_plane = Some(&self.control_plane).filter(|files| !files.due.is_empty());
        let _lock = control_plane.map(KubeadmFiles::lock).transpose()?;
        let control_plane =
            control_plane.map(|files| ControlPlaneSwitch::prepare(files, as_before));
        let kubelet = self.kubelet.as_ref().map(|kubelet| {
            let sign = |old| kubelet.authority.sign(old, as_before(old));
            let client = kubelet.client.as_ref().map(sign).transpose()?;
            let serving = kubelet.serving.as_ref().map(sign).transpose()?;
            let new = NewPairs { client, serving, stored_serving: None };
            KubeletSwitch::prepare(&kubelet.files, kubelet.process.as_ref(), new)
        });
        let both = Both(control_plane.transpose()?, kubelet.transpose()?);
        Ok(switch::carry_out(&both, timeout, terminated).await)
    }

    fn read_kubelet(&mut self, host: &'a Host, wanted: &Renewal) -> Result<(), Obstacle> {
        let files = KubeletFiles::read(host, None, wanted)?;
        self.notes.extend(files.notes.iter().cloned());
        if !files.is_any_due() {
            return Ok(());
        }
        let authority = self.control_plane.authority(Role::Ca, wanted)?;
        let client = files.clients().into_iter().next().map(|pair| pair.certificate);
        if files.is_client_due && client.is_none() {
            let cure = "pass --control-plane, and then run `kubelet-certs bootstrap`";
            return Err(format!("the kubelet has no client certificate to renew; {cure}").into());
        }
        // Whoever else has stored or signed it gets a new one once the API server is back.
        let serving = files.current(Profile::SERVING).map(|pair| pair.certificate).filter(|old| {
            matches!(files.serving, Some(Keeper::Kubelet))
                && old.belongs_to(&files.node)
                && authority.has_issued(old)
        });
        if files.serving.is_some() && serving.is_none() {
            self.notes
                .push(format!("{} is left to be requested from the cluster", Role::KubeletServing));
        }
        let client = client.filter(|_| files.is_client_due);
        if client.is_none() && serving.is_none() {
            return Ok(());
        }
        let process = host.procfs.kubelets().pop();
        process.iter().try_for_each(|process| files.check_restart(process, None))?;
        self.kubelet = Some(LocalKubelet { files, process, authority, client, serving });
        Ok(())
    }

    fn check_lifetimes(&self, wanted: &Renewal) -> Result<(), Error> {
        let lifetimes = self.due().into_iter().map(|(role, old)| (role, as_before(old).lifetime));
        match lifetimes.min_by_key(|(_, lifetime)| *lifetime) {
            Some((role, lifetime)) if wanted.within.is_some_and(|within| lifetime <= within) => {
                Err(Error::invalid(format!(
                    "a new {role} would last {}, and so be due too; give --expiring-within less",
                    text::span(lifetime)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The cluster's own settings are in the API. The old certificate shows what they were, except
/// that kubeadm up to 1.30 starts it together with its CA. A day is time enough to mend the rest.
fn as_before(old: &Certificate) -> Issuance {
    let lifetime = clock::between(old.not_before(), old.not_after());
    Issuance {
        algorithm: KeyAlgorithm::of(old).unwrap_or_default(),
        lifetime: lifetime.clamp(Duration::from_hours(24), Issuance::YEAR),
    }
}

impl Switch for Both<'_> {
    fn forward(&self) -> Result<(), String> {
        self.0.iter().try_for_each(Switch::forward)?;
        self.1.iter().try_for_each(Switch::forward)
    }

    fn back(&self) -> Result<(), String> {
        self.1.iter().try_for_each(Switch::back).and(self.0.iter().try_for_each(Switch::back))
    }

    async fn reload(&self) -> Result<(), String> {
        if let Some(kubelet) = &self.1 {
            kubelet.reload().await?;
        }
        match &self.0 {
            Some(control_plane) => control_plane.reload().await,
            None => Ok(()),
        }
    }

    async fn await_new(&self, limit: Duration) -> Result<Renewed, String> {
        let mut all = Renewed::default();
        if let Some(control_plane) = &self.0 {
            all = control_plane.await_new(limit).await?;
        }
        if let Some(kubelet) = &self.1 {
            let Renewed { certificates, notes } = kubelet.await_new(limit).await?;
            all.certificates.extend(certificates);
            all.notes.extend(notes);
        }
        Ok(all)
    }

    async fn await_old(&self, limit: Duration) -> Result<(), String> {
        if let Some(control_plane) = &self.0 {
            control_plane.await_old(limit).await?;
        }
        match &self.1 {
            Some(kubelet) => kubelet.await_old(limit).await,
            None => Ok(()),
        }
    }

    fn has_way_back(&self) -> bool {
        self.0.iter().all(Switch::has_way_back) && self.1.iter().all(Switch::has_way_back)
    }

    fn finish(&self) -> Result<(), String> {
        self.0.iter().try_for_each(Switch::finish).and(self.1.iter().try_for_each(Switch::finish))
    }
}
