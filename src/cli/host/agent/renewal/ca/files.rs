//! Finds where a control plane stands in a change of CA, and what is in the way. It writes nothing.

use std::path::{Path, PathBuf};

use crate::Certificate;
use crate::certificate::Pair;
use crate::certificate::pem::Blocks;
use crate::cli::edit::{CA_FLAG, SIGNER_FLAG, Setting};
use crate::cli::host::agent::manifest::Manifest;
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::renewal::kubeadm_files::KubeadmFiles;
use crate::cli::host::agent::renewal::own_api_server;
use crate::cli::host::agent::renewal::replacement::Stage;
use crate::cli::host::agent::{access, disk};
use crate::cli::host::certificates::{Host, Kubelet};
use crate::cli::host::kubeconfig::{AUTHORITY, Given, Kubeconfig};
use crate::cli::host::process::Process;
use crate::cli::host::root::{Entry, Unreadable};
use crate::cli::task::{Access, Authorities, Ca, Capability, Cas, Standing, members};
use crate::cli::view::{
    BEFORE_SWITCH, CommandLine, Holder, KUBERNETES_DIR, KubeadmFile, Role, SIGNER_FILE,
};
use crate::crypto;

pub(super) const BUNDLE: &str = "ca.crt";
pub(super) const KEY: &str = "ca.key";
/// The secret with which the node opens a key that is sealed for it.
pub(super) const RECIPIENT: &str = "ca-recipient.key";
/// All that the change adds to kubeadm's `certificatesDir`.
pub(super) const SPARES: [&str; 5] =
    [spare_key(Ca::Old), spare_key(Ca::New), RECIPIENT, SIGNER_FILE, BEFORE_SWITCH];

pub(super) struct CaFiles<'a> {
    /// Those of its certificates that are from either CA are due.
    pub(super) kubeadm: KubeadmFiles<'a>,
    pub(super) authorities: &'a Authorities,
    /// What `ca.crt` holds.
    pub(super) bundle: String,
    /// The CA whose key is `ca.key`.
    pub(super) signer: Ca,
    pub(super) kubeconfigs: Vec<(&'static KubeadmFile, Kubeconfig)>,
    pub(super) kubeconfigs_folder: Entry,
    /// The controller manager's static pod.
    pub(super) manifest: Entry,
    manifests_folder: Entry,
}

pub(super) const fn spare_key(ca: Ca) -> &'static str {
    match ca {
        Ca::Old => "ca-old.key",
        Ca::New => "ca-new.key",
    }
}

impl<'a> CaFiles<'a> {
    pub(super) fn read(host: &'a Host, authorities: &'a Authorities) -> Result<Self, Obstacle> {
        let (root, mut kubeadm) = (&host.root, KubeadmFiles::open(host)?);
        let [bundle_file, key_file] = [BUNDLE, KEY].map(|name| kubeadm.folder.name.join(name));
        let bundle = root.find(&bundle_file)?.text()?.to_string();
        if let Err(Unreadable::Missing(_)) = root.find(&key_file) {
            return Err(Obstacle::Found(format!(
                "{} is not on this node, so the CA is external; change it where its key is kept",
                key_file.display()
            )));
        }
        let all = members(&bundle);
        if all.is_empty() || all.iter().any(|it| authorities.which(it).is_none()) {
            let fault = "it holds a CA that the cluster does not publish as its own; if you are \
                         changing the CA by hand, finish that first";
            return Err(Unreadable::faulty(&bundle_file, fault).into());
        }
        let is_signer = |ca: &Ca| pair_in(host, &key_file, authorities.get(*ca)).is_some();
        let signer = Ca::BOTH.into_iter().find(is_signer).ok_or_else(|| {
            Unreadable::faulty(&key_file, "it is not the key of the cluster's CA; put that back")
        })?;

        let kubeconfigs_folder = root.find(Path::new(KUBERNETES_DIR))?;
        let mut kubeconfigs = Vec::new();
        for kind in KubeadmFile::leaves().filter(|it| it.issuer == Role::Ca) {
            let leaf = kubeadm.leaf(kind)?;
            kubeadm.due.extend(leaf.filter(|it| authorities.behind(&it.old) != Cas::NONE));
            let path = kubeconfigs_folder.name.join(kind.path);
            if kind.is_kubeconfig() && root.has(&path) {
                kubeconfigs.push((kind, Kubeconfig::read(root, &path)?));
            }
        }
        let manifests_folder = root.find(&Path::new(KUBERNETES_DIR).join("manifests"))?;
        let manifest = root.find(&manifests_folder.name.join("kube-controller-manager.yaml"))?;
        Ok(Self {
            kubeadm,
            authorities,
            bundle,
            signer,
            kubeconfigs,
            kubeconfigs_folder,
            manifest,
            manifests_folder,
        })
    }

    pub(super) async fn standing(&self) -> Standing {
        let (host, authorities) = (self.kubeadm.host, self.authorities);
        let in_file = authorities.among(&self.bundle);
        let (mut trusted, mut known, mut needed) = (in_file, in_file, Cas::from(self.signer));
        for (_, kubeconfig) in &self.kubeconfigs {
            let bundle = kubeconfig.authority(&host.root).map(|(_, trust)| trust.to_pem());
            let cas = authorities.among(&bundle.unwrap_or_default());
            if cas != Cas::NONE {
                (trusted, known) = (trusted & cas, known | cas);
            }
            if let Ok(Some((_, certificate))) = kubeconfig.certificate(&host.root) {
                needed = needed | authorities.behind(&certificate);
            }
        }
        let served = Kubelet::served_at(Some(&own_api_server::address(host))).await;
        let in_use = self.kubeadm.due.iter().map(|leaf| &leaf.old).chain(&served);
        needed = in_use.fold(needed, |all, it| all | authorities.behind(it));

        let is_api_server_stale = self.stale_api_servers(in_file).next().is_some();
        if is_api_server_stale || self.has_stale_program(in_file) || !self.can_sign(in_file) {
            (trusted, known) = (Cas::NONE, Cas::BOTH);
        }
        let is_staged = self.folders().any(|folder| Stage::KUBEADMS.is_in(folder));
        Standing {
            trusted,
            known,
            needed,
            keys: Cas::matching(|ca| self.key(ca).is_ok()),
            api_server: if is_api_server_stale { Cas::NONE } else { in_file },
            has_spares: is_staged || SPARES.iter().any(|name| host.root.has(&self.file(name))),
        }
    }

    /// Whether the control plane is as kubeadm makes it, and would start again.
    pub(super) fn check(&self) -> Result<(), Obstacle> {
        let Host { root, procfs } = self.kubeadm.host;
        for file in [BUNDLE, KEY].map(|name| self.file(name)) {
            if Stage::KUBEADMS.is_foreign_link(&root.local(&file)) {
                let fault = "it is a link; put the file itself there";
                return Err(Unreadable::faulty(&file, fault).into());
            }
        }
        self.check_flags()?;
        self.check_is_not_shared()?;
        for (_, kubeconfig) in &self.kubeconfigs {
            if let Some(Given::File(file)) = kubeconfig.given(AUTHORITY)
                && !self.is_at(&file, BUNDLE)
            {
                let fault = "it names a file of CAs of its own; embed them, as kubeadm does";
                return Err(Unreadable::faulty(&kubeconfig.path, fault).into());
            }
        }
        self.manifest_with(SIGNER_FILE)?;
        Manifest::read(root, &self.manifest)?.check_is_the_only_one(&self.manifests_folder)?;
        let api_server = root.find(&self.manifests_folder.name.join("kube-apiserver.yaml"))?;
        Manifest::read(root, &api_server)?.check_files()?;
        self.written_folders().try_for_each(|folder| disk::check(root, procfs, folder))
    }

    pub(super) fn access(&self) -> Access {
        let Host { root, procfs } = self.kubeadm.host;
        let leaves = self.kubeadm.due.iter().flat_map(|it| [it.file.clone(), it.key_file()]);
        let files = leaves.chain([BUNDLE, KEY].map(|name| self.file(name)));
        let replaced = files.filter_map(|file| root.find(&file).ok()).collect::<Vec<_>>();
        let replaced = replaced.iter().chain([&self.manifest]);
        let mut access = access::to_files(root, self.written_folders(), replaced);
        let programs = [Holder::ApiServer, Holder::ControllerManager, Holder::Scheduler];
        if programs.into_iter().flat_map(|it| procfs.control_plane(it)).any(|it| it.user != 0) {
            access.capabilities.insert(Capability::Kill);
        }
        access
    }

    /// A file in kubeadm's `certificatesDir`, by the host's path.
    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.kubeadm.folder.name.join(name)
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &Entry> {
        [&self.kubeadm.folder, &self.kubeconfigs_folder].into_iter()
    }

    pub(super) fn key(&self, ca: Ca) -> Result<Pair, String> {
        let find = |name| pair_in(self.kubeadm.host, &self.file(name), self.authorities.get(ca));
        let found = find(KEY).or_else(|| find(spare_key(ca)));
        found.ok_or_else(|| format!("the key of the {} CA is not on this node", ca.as_str()))
    }

    /// The controller manager's manifest, signing from this file of `certificatesDir`.
    pub(super) fn manifest_with(&self, name: &str) -> Result<String, Obstacle> {
        let bytes = self.manifest.bytes()?;
        let faulty = |fault: String| Unreadable::faulty(&self.manifest.name, fault);
        let text = str::from_utf8(&bytes).map_err(|_| faulty("it is not UTF-8".to_owned()))?;
        let flags = self.flags_of(Holder::ControllerManager);
        let beside = Path::new(flags.value("root-ca-file").unwrap_or_default());
        let value = beside.with_file_name(name).to_string_lossy().into();
        Ok(Setting::ManifestSigner.write(text, &value).map_err(|it| faulty(it.to_string()))?)
    }

    /// The file that the controller manager has to sign from while `ca.crt` holds these.
    pub(super) fn signers_file(cas: Cas) -> &'static str {
        if cas == Cas::BOTH { SIGNER_FILE } else { BUNDLE }
    }

    pub(super) fn signs_from(&self, flags: &CommandLine, name: &str) -> bool {
        let file = flags.value(SIGNER_FLAG).map(Path::new);
        file.is_some_and(|file| self.is_at(file, name))
    }

    /// The host's network may also have another cluster's server, at another address or port.
    pub(super) fn api_servers(&self) -> impl Iterator<Item = Process> {
        let own = self.flags_of(Holder::ApiServer);
        let all = self.kubeadm.host.procfs.control_plane(Holder::ApiServer).into_iter();
        all.filter(move |it| {
            ["advertise-address", "secure-port"]
                .iter()
                .all(|flag| it.flags.value(flag) == own.value(flag))
        })
    }

    /// Those that have to be restarted, now that `ca.crt` holds `cas`. An API server takes up CAs
    /// for its clients by itself, but not for kubelets, and it ends no session of a dropped one.
    pub(super) fn stale_api_servers(&self, cas: Cas) -> impl Iterator<Item = Process> {
        self.api_servers().filter(move |it| {
            (cas != Cas::BOTH || it.flags.value(CA_FLAG).is_some())
                && self.kubeadm.host.authorities_changed_after(&self.file(BUNDLE), it.loaded)
        })
    }

    fn has_stale_program(&self, cas: Cas) -> bool {
        let host = self.kubeadm.host;
        self.kubeconfigs.iter().any(|(kind, kubeconfig)| {
            let is_manager = kind.role == Role::ControllerManagerConf;
            let reads_bundle =
                is_manager || matches!(kubeconfig.given(AUTHORITY), Some(Given::File(_)));
            host.holders(kind).iter().any(|it| {
                host.root.was_written_after(&kubeconfig.path, it.loaded)
                    || (reads_bundle
                        && host.authorities_changed_after(&self.file(BUNDLE), it.loaded))
                    || (is_manager && !self.signs_from(&it.flags, Self::signers_file(cas)))
            })
        })
    }

    fn can_sign(&self, cas: Cas) -> bool {
        let name = Self::signers_file(cas);
        let held = self.kubeadm.host.root.read(&self.file(name)).unwrap_or_default();
        self.signs_from(&self.flags_of(Holder::ControllerManager), name)
            && self.authorities.among(&held) == self.signer.into()
    }

    fn check_flags(&self) -> Result<(), String> {
        let [api_server, manager] =
            [Holder::ApiServer, Holder::ControllerManager].map(|it| self.flags_of(it));
        let names = |flags: &CommandLine, flag, name| {
            flags.value(flag).is_some_and(|file| self.is_at(Path::new(file), name))
        };
        let may_name =
            |flags: &CommandLine, flag| flags.value(flag).is_none() || names(flags, flag, BUNDLE);
        let has_own_signer = manager.words().iter().any(|word| {
            ["kube", "legacy-unknown"]
                .iter()
                .any(|it| word.starts_with(&format!("--cluster-signing-{it}")))
        });
        let expected = [
            ("the API server's --client-ca-file", names(&api_server, "client-ca-file", BUNDLE)),
            (
                "the API server's --tls-cert-file",
                names(&api_server, "tls-cert-file", "apiserver.crt"),
            ),
            (
                "the API server's --kubelet-client-certificate",
                names(&api_server, "kubelet-client-certificate", "apiserver-kubelet-client.crt"),
            ),
            ("the API server's --kubelet-certificate-authority", may_name(&api_server, CA_FLAG)),
            ("the controller manager's --root-ca-file", names(&manager, "root-ca-file", BUNDLE)),
            ("the controller manager's --client-ca-file", may_name(&manager, "client-ca-file")),
            (
                "the controller manager's signer",
                !has_own_signer
                    && names(&manager, "cluster-signing-key-file", KEY)
                    && [BUNDLE, SIGNER_FILE].iter().any(|name| self.signs_from(&manager, name)),
            ),
        ];
        match expected.into_iter().find(|(_, is_so)| !is_so) {
            Some((flag, _)) => Err(format!(
                "{flag} is not as kubeadm sets it, so there is a CA or a certificate that this \
                 change would miss; set it back to kubeadm's file in {}",
                self.kubeadm.folder.name.display()
            )),
            None => Ok(()),
        }
    }

    fn check_is_not_shared(&self) -> Result<(), Obstacle> {
        let host = self.kubeadm.host;
        let (api_server, etcd) =
            (self.flags_of(Holder::ApiServer), host.flags_of("etcd").unwrap_or_default());
        for (user, flags, flag) in [
            ("etcd", &api_server, "etcd-cafile"),
            ("etcd", &api_server, "etcd-certfile"),
            ("etcd", &etcd, "trusted-ca-file"),
            ("etcd", &etcd, "peer-trusted-ca-file"),
            ("the front proxy", &api_server, "requestheader-client-ca-file"),
            ("the front proxy", &api_server, "proxy-client-cert-file"),
        ] {
            let Some(file) = flags.value(flag) else { continue };
            let held = members(&host.root.find(Path::new(file))?.text()?);
            // A CA that merely stands below ours is trusted for its own sake.
            let is_ours = |it: &Certificate| {
                self.authorities.which(it).is_some()
                    || (!it.is_authority() && self.authorities.behind(it) != Cas::NONE)
            };
            if held.iter().any(is_ours) {
                return Err(Obstacle::Found(format!(
                    "{user} shares the cluster's CA, in {file}, and would break when that is \
                     dropped; give it a CA of its own first"
                )));
            }
        }
        Ok(())
    }

    fn flags_of(&self, program: Holder) -> CommandLine {
        self.kubeadm.host.flags_of(program.name()).unwrap_or_default()
    }

    /// Whether `path` is this file of `certificatesDir`, which need not exist.
    fn is_at(&self, path: &Path, name: &str) -> bool {
        let folder = path.parent().and_then(|it| self.kubeadm.host.root.find(it).ok());
        path.ends_with(name) && folder.is_some_and(|it| it.name == self.kubeadm.folder.name)
    }

    fn written_folders(&self) -> impl Iterator<Item = &Path> {
        self.folders().map(|folder| folder.name.as_path()).chain(self.manifest.name.parent())
    }
}

/// `None` unless the file holds this CA's key.
fn pair_in(host: &Host, file: &Path, ca: Option<&Certificate>) -> Option<Pair> {
    let key = Blocks::parse(&host.root.read(file).ok()?).ok()?.take_key().ok()?;
    Pair::new(ca?.clone(), key, &crypto::provider()).ok()
}
