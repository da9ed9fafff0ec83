//! Signs kubeadm's certificates anew, and sees the control plane take them up.
//!
//! The API server and etcd read their files again by themselves. The controller manager and the
//! scheduler do not, and the cluster does without them for a moment.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use zeroize::Zeroizing;

use super::kubeadm_files::{Authority, KubeadmFiles, Leaf};
use super::own_api_server;
use super::replacement::{Replacement, Stage};
use super::switch::Switch;
use crate::certificate::{Pair, parse_bundle};
use crate::cli::host::agent::kubelet::DIAL;
use crate::cli::host::agent::program::within;
use crate::cli::host::agent::restarts::STARTUP;
use crate::cli::host::kubeconfig::{AUTHORITY, Given, Kubeconfig};
use crate::cli::host::process::Process;
use crate::cli::survey::Prober;
use crate::cli::task::{Issuance, NewCertificate, Renewed};
use crate::cli::view::{CommandLine, Holder, Probed, Role};
use crate::cluster::with_embedded_pair;
use crate::signer::reissue;
use crate::{Certificate, Error, cluster, text};

/// The name under which an API server shows the certificate that it calls itself with.
const LOOPBACK_NAME: &str = "apiserver-loopback-client";

pub(super) struct ControlPlaneSwitch<'a> {
    files: &'a KubeadmFiles<'a>,
    new: Vec<(&'a Leaf, Pair)>,
    folders: Vec<Replacement>,
    /// The kubeconfigs whose programs were running at the start.
    in_use: Vec<Role>,
    /// When the files last changed. A program that is older has what they held before.
    switched: Cell<SystemTime>,
    has_restarted: Cell<bool>,
}

impl<'a> ControlPlaneSwitch<'a> {
    /// Makes every key and certificate, and writes none. The caller holds [`KubeadmFiles::lock`].
    pub(super) fn prepare(
        files: &'a KubeadmFiles<'a>,
        issuance: impl Fn(&Certificate) -> Issuance,
    ) -> Result<Self, Error> {
        let (mut new, mut folders) = (Vec::new(), Vec::<Replacement>::new());
        for leaf in &files.due {
            let Some(authority) = files.authorities.get(&leaf.kind.issuer) else { continue };
            let pair = authority.sign(&leaf.old, issuance(&leaf.old))?;
            let folder = Replacement::of(&mut folders, &leaf.folder, Stage::KUBEADMS);
            if leaf.kind.is_kubeconfig() {
                folder.add(&leaf.file, kubeconfig_with(files, leaf, &pair, authority)?);
            } else {
                folder.add(&leaf.file, pair.certificate.to_pem().into());
                folder.add(&leaf.key_file(), pair.key.to_pem());
            }
            new.push((leaf, pair));
        }
        let in_use = files.due.iter().filter(|leaf| !files.host.holders(leaf.kind).is_empty());
        let in_use = in_use.map(|leaf| leaf.kind.role).collect();
        let (switched, has_restarted) = (Cell::new(SystemTime::now()), Cell::new(false));
        Ok(Self { files, new, folders, in_use, switched, has_restarted })
    }

    /// Has this file of kubeadm's `certificatesDir` change in the same step as the others there.
    pub(super) fn also_replace(&mut self, name: &str, content: Zeroizing<String>) {
        let (folder, file) = (&self.files.folder, Path::new(name));
        Replacement::of(&mut self.folders, folder, Stage::KUBEADMS).add(file, content);
    }

    /// The host and port at which a certificate is served, if it is served from this file.
    fn served_at(&self, leaf: &Leaf) -> Option<(String, u16)> {
        let host = self.files.host;
        let is_its_file = |flags: &CommandLine, flag| {
            let real = |file: &Path| host.root.find(file).ok().map(|it| it.name);
            flags.value(flag).is_some_and(|file| real(Path::new(file)) == real(&leaf.file))
        };
        let (file_flag, urls_flag) = match leaf.kind.role {
            Role::ApiServer => {
                let flags = host.api_server_flags().filter(|it| is_its_file(it, "tls-cert-file"));
                return flags.map(|_| own_api_server::address(host));
            }
            Role::EtcdServer => ("cert-file", "listen-client-urls"),
            Role::EtcdPeer => ("peer-cert-file", "listen-peer-urls"),
            _ => return None,
        };
        let flags = host.flags_of("etcd").filter(|it| is_its_file(it, file_flag))?;
        let url = flags.value(urls_flag)?.split(',').find(|it| it.starts_with("https://"))?;
        let url = url.parse::<hyper::Uri>().ok()?;
        Some((cluster::host(&url).to_owned(), url.port_u16()?))
    }

    async fn is_served(&self, leaf: &Leaf, expected: &Certificate) -> Result<(), String> {
        let Some((host, port)) = self.served_at(leaf) else { return Ok(()) };
        let role = leaf.kind.role;
        match Prober::new(DIAL, false).probe(&host, port).await {
            Probed::Served(served) if served.fingerprint() == expected.fingerprint() => Ok(()),
            Probed::Served(_) => Err(format!("port {port} serves another certificate than {role}")),
            Probed::NoCertificate(cause) | Probed::Unreachable(cause) => Err(format!(
                "nothing serves {role} on port {port} ({cause}); see `crictl ps -a` on the node"
            )),
        }
    }

    /// Logs in to this node's API server.
    async fn is_accepted(&self, leaf: &Leaf, pair: &Pair) -> Result<(), String> {
        let bundle = self.files.authorities.get(&Role::Ca).map(|it| &it.bundle);
        match own_api_server::ask(self.files.host, bundle, pair, "version").await {
            Err(error) if error.code() != Some(403) => {
                let role = leaf.kind.role;
                Err(format!("the new {role} does not log in to the API server: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// Their kubelet starts them again.
    fn stop_old_programs(&self) -> Result<(), String> {
        self.has_restarted.set(true);
        let all = self.new.iter().flat_map(|(leaf, _)| self.files.host.holders(leaf.kind));
        let mut old = all.filter(|process| process.loaded < self.switched.get());
        old.try_for_each(|process| process.signal(Signal::TERM)).map_err(|error| {
            format!("cannot stop the controller manager or the scheduler: {error}")
        })
    }

    fn programs_are_up(&self, since: SystemTime) -> Result<(), String> {
        for (leaf, _) in self.new.iter().filter(|(leaf, _)| self.in_use.contains(&leaf.kind.role)) {
            let procfs = &self.files.host.procfs;
            let is_up = |it: &Process| it.loaded > since && procfs.age_of(it) >= STARTUP;
            let found = self.files.host.holders(leaf.kind);
            if found.is_empty() || !found.iter().all(is_up) {
                let name = Holder::of(leaf.kind.role).map(Holder::name).unwrap_or_default();
                return Err(format!(
                    "{name} has not started again; see `crictl ps -a` on the node"
                ));
            }
        }
        Ok(())
    }

    /// Only a restart renews the API server's loopback certificate, so its end is worth a warning.
    async fn loopback_note(&self) -> Option<String> {
        let (host, port) = own_api_server::address(self.files.host);
        let dialled = Prober::new(DIAL, true).dial_for(LOOPBACK_NAME, &host, port).await;
        let Probed::Served(served) = dialled.conclude().probed else { return None };
        let (now, end) = (SystemTime::now(), served.not_after());
        let first_due = self.new.iter().map(|(_, pair)| pair.certificate.not_after()).min()?;
        // One that was made at about the same time has the same lifetime, at the least.
        let ends_first = end + Duration::from_hours(30 * 24) < first_due;
        (served.covers(LOOPBACK_NAME) && ends_first).then(|| {
            format!(
                "the API server calls itself with a certificate that it made at its start, and that \
                 ends at {}; restart it or upgrade before then",
                text::moment(end, now)
            )
        })
    }
}

impl Switch for ControlPlaneSwitch<'_> {
    fn forward(&self) -> Result<(), String> {
        self.folders.iter().try_for_each(Replacement::stage)?;
        let switched = self.folders.iter().try_for_each(Replacement::forward);
        self.switched.set(SystemTime::now());
        switched
    }

    fn back(&self) -> Result<(), String> {
        let outcomes = self.folders.iter().map(Replacement::back).collect::<Vec<_>>();
        self.switched.set(SystemTime::now());
        outcomes.into_iter().collect()
    }

    /// While there is a way back, nothing is stopped until the API server has accepted its
    /// certificate.
    async fn reload(&self) -> Result<(), String> {
        if self.has_restarted.get() || !self.has_way_back() {
            self.stop_old_programs()
        } else {
            Ok(())
        }
    }

    async fn await_new(&self, limit: Duration) -> Result<Renewed, String> {
        let are_taken_up = async || {
            for (leaf, pair) in &self.new {
                self.is_served(leaf, &pair.certificate).await?;
                if leaf.kind.is_kubeconfig() {
                    self.is_accepted(leaf, pair).await?;
                }
            }
            Ok(())
        };
        within(limit, are_taken_up).await?;
        self.stop_old_programs()?;
        within(limit, async || self.programs_are_up(self.switched.get())).await?;

        let report = |(leaf, pair): &(&Leaf, Pair)| {
            NewCertificate::new(leaf.kind.role, &pair.certificate, self.served_at(leaf).is_some())
        };
        let idle =
            self.new.iter().filter(|(leaf, _)| self.files.host.holders(leaf.kind).is_empty());
        let idle = idle.filter_map(|(leaf, _)| Holder::of(leaf.kind.role));
        let idle = idle.map(|it| {
            format!("{} is not running yet; its kubelet tries again within 5m", it.name())
        });
        let mut notes = Vec::from_iter(self.files.notes.iter().cloned().chain(idle));
        notes.extend(self.loopback_note().await);
        Ok(Renewed { certificates: self.new.iter().map(report).collect(), notes })
    }

    async fn await_old(&self, limit: Duration) -> Result<(), String> {
        let since =
            if self.has_restarted.get() { self.switched.get() } else { SystemTime::UNIX_EPOCH };
        let is_as_it_was = async || {
            for (leaf, _) in &self.new {
                self.is_served(leaf, &leaf.old).await?;
            }
            self.programs_are_up(since)
        };
        within(limit, is_as_it_was).await
    }

    fn has_way_back(&self) -> bool {
        use Role::{AdminConf, EtcdHealthcheckClient, SuperAdminConf};
        let is_idle = |role| matches!(role, AdminConf | SuperAdminConf | EtcdHealthcheckClient);
        self.files.due.iter().all(|leaf| leaf.is_usable || is_idle(leaf.kind.role))
    }

    fn finish(&self) -> Result<(), String> {
        self.folders.iter().map(Replacement::settle).collect::<Vec<_>>().into_iter().collect()
    }
}

impl Authority {
    /// A new key, and the same certificate for it.
    pub(super) fn sign(&self, old: &Certificate, issuance: Issuance) -> Result<Pair, Error> {
        let key = issuance.algorithm.generate()?;
        let pair = reissue(old, key, &self.signer, SystemTime::now(), issuance.lifetime)?;
        if !self.has_issued(&pair.certificate) {
            let subject = text::quoted(old.subject());
            return Err(Error::invalid(format!(
                "a new certificate for {subject} would not verify under its CA; renew it with kubeadm"
            )));
        }
        Ok(pair)
    }
}

/// kubeadm would leave only the signer among its CAs. Here none is dropped.
fn kubeconfig_with(
    files: &KubeadmFiles<'_>,
    leaf: &Leaf,
    pair: &Pair,
    Authority { signer, .. }: &Authority,
) -> Result<Zeroizing<String>, Error> {
    let text = files.host.root.read(&leaf.file)?;
    let embedded = match Kubeconfig::parse(&leaf.file, &text)?.given(AUTHORITY) {
        Some(Given::Data(pem)) => parse_bundle(&pem).ok(),
        _ => None,
    };
    let lacks_signer = embedded.filter(|it| it.members().all(|it| it != signer.certificate));
    let authorities = lacks_signer.map(|others| signer.certificate.to_pem() + &others.to_pem());
    with_embedded_pair(&leaf.file, &text, pair, authorities.as_deref())
}
