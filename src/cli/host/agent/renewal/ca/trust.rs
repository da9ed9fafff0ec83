//! Changes which CAs a control plane trusts, and sees its programs go by that.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use tokio::time::sleep;

use super::files::{BUNDLE, CaFiles};
use crate::certificate::{KeyAlgorithm, Pair, Trust, parse_bundle};
use crate::cli::host::agent::api_server::{LAST_REQUESTS, refuses_connections};
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::program::within;
use crate::cli::host::agent::renewal::own_api_server;
use crate::cli::host::agent::renewal::replacement::{Replacement, Stage, unwritable};
use crate::cli::host::agent::renewal::switch::Switch;
use crate::cli::host::agent::restarts::STARTUP;
use crate::cli::host::kubeconfig::{AUTHORITY, Given};
use crate::cli::host::process::Process;
use crate::cli::task::{ApiServerRestart, Ca, Cas, Renewed, SHUTDOWN};
use crate::cli::view::{BEFORE_SWITCH, Holder, KubeadmFile, Role, SIGNER_FILE};
use crate::cluster::with_authorities;
use crate::files;
use crate::signer::reissue;

/// Lets a load balancer notice that one of several API servers has gone, or is back.
const BALANCING: Duration = Duration::from_secs(10);

pub(super) struct TrustSwitch<'a> {
    files: &'a CaFiles<'a>,
    cas: Cas,
    restart: Option<ApiServerRestart>,
    folders: Vec<Replacement>,
    /// The controller manager's manifest, as it was and as it is to be.
    manifests: [Vec<u8>; 2],
    /// The kubeconfigs whose programs have to come back.
    in_use: Vec<&'static KubeadmFile>,
    both: Trust,
    /// For each CA whose key is here, a certificate to try logging in with. It is never stored.
    pub(super) probes: Vec<(Ca, Pair)>,
    /// When the files last changed.
    switched: Cell<SystemTime>,
    has_restarted: Cell<bool>,
    has_gone_back: Cell<bool>,
}

impl<'a> TrustSwitch<'a> {
    /// It writes nothing.
    pub(super) fn prepare(
        files: &'a CaFiles<'a>,
        cas: Cas,
        restart: Option<ApiServerRestart>,
    ) -> Result<Self, Obstacle> {
        let (host, authorities) = (files.kubeadm.host, files.authorities);
        let mut folders = Vec::new();
        if authorities.among(&files.bundle) != cas {
            let bundle = authorities.edited(&files.bundle, cas).into();
            Replacement::of(&mut folders, &files.kubeadm.folder, Stage::KUBEADMS)
                .add(Path::new(BUNDLE), bundle);
        }
        for (_, kubeconfig) in &files.kubeconfigs {
            if let Some(Given::Data(bundle)) = kubeconfig.given(AUTHORITY)
                && ![cas, Cas::NONE].contains(&authorities.among(&bundle))
            {
                let (path, bundle) = (&kubeconfig.path, authorities.edited(&bundle, cas));
                Replacement::of(&mut folders, &files.kubeconfigs_folder, Stage::KUBEADMS)
                    .add(path, with_authorities(path, &host.root.read(path)?, &bundle)?);
            }
        }

        let mut probes = Vec::new();
        let like = files.kubeadm.due.iter().find(|leaf| leaf.kind.role == Role::SchedulerConf);
        let like = like.ok_or_else(|| "scheduler.conf is not from the cluster's CA".to_owned())?;
        let signers = Ca::BOTH.into_iter().filter_map(|it| Some((it, files.key(it).ok()?)));
        // The old one may have expired between two stages. Its clients are refused in any case.
        for (ca, signer) in signers.filter(|(_, it)| it.certificate.not_after() > SystemTime::now())
        {
            let (key, lifetime) = (KeyAlgorithm::EcdsaP256.generate()?, Duration::from_hours(1));
            probes.push((ca, reissue(&like.old, key, &signer, SystemTime::now(), lifetime)?));
        }
        let is_in_use = |kind: &&KubeadmFile| {
            kind.role == Role::ControllerManagerConf || !host.holders(kind).is_empty()
        };
        let manifest = files.manifest_with(CaFiles::signers_file(cas))?;
        Ok(Self {
            files,
            cas,
            restart,
            folders,
            manifests: [files.manifest.bytes()?.to_vec(), manifest.into_bytes()],
            in_use: files.kubeconfigs.iter().map(|(kind, _)| *kind).filter(is_in_use).collect(),
            both: parse_bundle(&authorities.edited("", Cas::BOTH))?,
            probes,
            switched: Cell::new(SystemTime::now()),
            has_restarted: Cell::new(false),
            has_gone_back: Cell::new(false),
        })
    }

    fn write_manifest(&self, content: &[u8]) -> Result<(), String> {
        let manifest = &self.files.manifest;
        if manifest.bytes().is_ok_and(|it| *it == content) {
            return Ok(());
        }
        // The kubelet passes over a name that starts with a dot.
        let draft = manifest.path.with_file_name(".kubelet-certs-manifest.draft");
        let written = files::replace(&manifest.path, &draft, content, Some(&manifest.metadata));
        written.map_err(|error| unwritable(manifest, &error))
    }

    fn programs(&self) -> impl Iterator<Item = Process> {
        self.in_use.iter().flat_map(|kind| self.files.kubeadm.host.holders(kind))
    }

    /// With `signers_file`, the controller manager has to sign from that.
    fn programs_are_up(&self, signers_file: Option<&str>) -> Result<(), String> {
        let host = self.files.kubeadm.host;
        for kind in &self.in_use {
            let signs = |it: &Process| {
                kind.role != Role::ControllerManagerConf
                    || signers_file.is_none_or(|name| self.files.signs_from(&it.flags, name))
            };
            let is_up = |it: &Process| {
                it.loaded > self.switched.get() && host.procfs.age_of(it) >= STARTUP && signs(it)
            };
            let found = host.holders(kind);
            if found.is_empty() || !found.iter().all(is_up) {
                let name = Holder::of(kind.role).map(Holder::name).unwrap_or_default();
                return Err(format!(
                    "{name} has not started again; see `crictl ps -a` on the node"
                ));
            }
        }
        Ok(())
    }

    /// Whether the API server is ready, lets in the clients of `cas`, and refuses the others'.
    async fn api_server_goes_by(&self, cas: Cas) -> Result<(), String> {
        for (ca, pair) in &self.probes {
            let asked =
                own_api_server::ask(self.files.kubeadm.host, Some(&self.both), pair, "readyz");
            match (asked.await, cas.has(*ca)) {
                (Ok(()), true) => {}
                (Err(error), false) if error.code() == Some(401) => {}
                (Ok(()), false) => {
                    return Err(format!("the API server still accepts the {} CA", ca.as_str()));
                }
                (Err(error), _) => {
                    return Err(format!(
                        "the API server is not ready for a client of the {} CA ({error})",
                        ca.as_str()
                    ));
                }
            }
        }
        Ok(())
    }

    /// Its kubelet starts it again. A server that no longer listens would wait a minute for its
    /// watches, so it is then killed.
    async fn stop_api_server(&self, old: &[Process], is_alone: bool) -> Result<(), String> {
        let failed = |error| format!("cannot stop the API server: {error}");
        let (host, port) = own_api_server::address(self.files.kubeadm.host);
        let running =
            || self.files.api_servers().filter(|it| old.iter().any(|old| old.pid == it.pid));
        self.has_restarted.set(true);
        running().try_for_each(|it| it.signal(Signal::TERM)).map_err(failed)?;
        let has_stopped_listening = async || {
            if running().next().is_none() || refuses_connections(&host, port).await {
                return Ok(());
            }
            Err("the API server does not stop".to_owned())
        };
        within(SHUTDOWN, has_stopped_listening).await?;
        sleep(if is_alone { LAST_REQUESTS } else { BALANCING }).await;
        running().try_for_each(|it| it.kill()).map_err(failed)
    }
}

impl Switch for TrustSwitch<'_> {
    /// At no moment is the controller manager set to sign from a file with two CAs.
    fn forward(&self) -> Result<(), String> {
        let files = self.files;
        self.folders.iter().try_for_each(Replacement::stage)?;
        if files.authorities.among(&files.bundle) != self.cas {
            files.remove(&[BEFORE_SWITCH])?;
        }
        if self.cas == Cas::BOTH {
            let signer = files.key(files.signer)?.certificate.to_pem();
            files.write(SIGNER_FILE, BUNDLE, signer.as_bytes())?;
            self.write_manifest(&self.manifests[1])?;
        }
        self.folders.iter().try_for_each(Replacement::forward)?;
        self.switched.set(SystemTime::now());
        self.write_manifest(&self.manifests[1])
    }

    fn back(&self) -> Result<(), String> {
        self.has_gone_back.set(true);
        if self.cas != Cas::BOTH {
            self.write_manifest(&self.manifests[0])?;
        }
        self.folders.iter().try_for_each(Replacement::back)?;
        self.switched.set(SystemTime::now());
        self.write_manifest(&self.manifests[0])
    }

    async fn reload(&self) -> Result<(), String> {
        let mut old = self.programs().filter(|it| it.loaded < self.switched.get());
        old.try_for_each(|it| it.signal(Signal::TERM)).map_err(|error| {
            format!("cannot stop the controller manager or the scheduler: {error}")
        })
    }

    /// The API server goes last. The others cannot start without it, and are then waiting to lead.
    async fn await_new(&self, limit: Duration) -> Result<Renewed, String> {
        let signers_file = Some(CaFiles::signers_file(self.cas));
        let is_taken_up = async || {
            self.programs_are_up(signers_file)?;
            self.api_server_goes_by(self.cas).await
        };
        within(limit, is_taken_up).await?;
        let old = self.files.stale_api_servers(self.cas).collect::<Vec<_>>();
        if let Some(ApiServerRestart { is_alone }) = self.restart.filter(|_| !old.is_empty()) {
            self.stop_api_server(&old, is_alone).await?;
            within(limit, async || self.api_server_goes_by(self.cas).await).await?;
            if !is_alone {
                sleep(BALANCING).await;
            }
        }
        Ok(Renewed::default())
    }

    async fn await_old(&self, limit: Duration) -> Result<(), String> {
        if self.has_restarted.get() {
            let is_alone = self.restart.is_some_and(|it| it.is_alone);
            self.stop_api_server(&Vec::from_iter(self.files.api_servers()), is_alone).await?;
        }
        let is_as_it_was = async || {
            self.api_server_goes_by(self.files.authorities.among(&self.files.bundle)).await?;
            self.programs_are_up(None)
        };
        within(limit, is_as_it_was).await
    }

    fn has_way_back(&self) -> bool {
        true
    }

    fn finish(&self) -> Result<(), String> {
        self.files.settle()?;
        if self.has_gone_back.get() {
            Ok(())
        } else {
            self.files.remove_spares_unless_needed(self.cas)
        }
    }
}
