//! Finds which of kubeadm's certificates are due, and the CAs that sign them. It writes nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::kubelet_files::find_folder;
use super::replacement::Stage;
use crate::certificate::pem::Blocks;
use crate::certificate::{Pair, Trust, parse_bundle};
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::{access, disk};
use crate::cli::host::certificates::Host;
use crate::cli::host::kubeconfig::{CERTIFICATE, Given, Kubeconfig};
use crate::cli::host::root::{Entry, Unreadable};
use crate::cli::task::{Access, Capability, Renewal};
use crate::cli::view::{CERTIFICATES_DIR, KUBERNETES_DIR, KubeadmFile, Role};
use crate::{Certificate, Error, ErrorKind, crypto, text};

pub(super) struct KubeadmFiles<'a> {
    pub(super) host: &'a Host,
    /// kubeadm's `certificatesDir`.
    pub(super) folder: Entry,
    pub(super) due: Vec<Leaf>,
    /// Those of the due certificates, by their roles.
    pub(super) authorities: BTreeMap<Role, Authority>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Leaf {
    pub(super) kind: &'static KubeadmFile,
    pub(super) folder: Entry,
    /// In that folder, by the host's path.
    pub(super) file: PathBuf,
    pub(super) old: Certificate,
    /// It is in date, and has its key.
    pub(super) is_usable: bool,
}

pub(super) struct Authority {
    /// All that its file holds.
    pub(super) bundle: Trust,
    pub(super) signer: Pair,
}

impl<'a> KubeadmFiles<'a> {
    /// With nothing due.
    pub(super) fn open(host: &'a Host) -> Result<Self, Obstacle> {
        let flags = host.api_server_flags().ok_or_else(|| {
            format!("this is no control-plane node of kubeadm's: {KUBERNETES_DIR}/manifests has no API server")
        })?;
        let served = flags.value("tls-cert-file").and_then(|file| Path::new(file).parent());
        // Or else a forgotten copy in the usual folder would be taken for the real one.
        if let Some(Err(Unreadable::NotMounted(folder))) = served.map(|it| host.root.find(it)) {
            return Err(Obstacle::NeedsFolder(folder));
        }
        let folder = host.certificates_dir().or(served.map(Path::to_owned));
        let folder = find_folder(host, folder.as_deref().unwrap_or(Path::new(CERTIFICATES_DIR)))?;
        Ok(Self { host, folder, due: Vec::new(), authorities: BTreeMap::new(), notes: Vec::new() })
    }

    pub(super) fn read(host: &'a Host, wanted: &Renewal) -> Result<Self, Obstacle> {
        let mut files = Self::open(host)?;
        let mut leaves = Vec::new();
        for kind in KubeadmFile::leaves() {
            match files.leaf(kind) {
                Ok(leaf) => leaves.extend(leaf),
                Err(obstacle) if wanted.roles.contains(&kind.role) => return Err(obstacle),
                Err(_) => {}
            }
        }
        // Without access to nodes, the second one's end is inferred from the first one's.
        let is_partner =
            |role| role == Role::ApiServerKubeletClient && wanted.roles.contains(&Role::ApiServer);
        let is_due = |it: &Leaf| wanted.roles.contains(&it.kind.role) || is_partner(it.kind.role);
        for issuer in leaves.iter().filter(|it| is_due(it)).map(|it| it.kind.issuer) {
            if !files.authorities.contains_key(&issuer) {
                let authority = files.authority(issuer, wanted)?;
                authority.check_is_behind(leaves.iter().filter(|it| it.kind.issuer == issuer))?;
                files.authorities.insert(issuer, authority);
            }
        }
        files.due = leaves.into_iter().filter(is_due).collect();
        files
            .due
            .iter()
            .try_for_each(|it| disk::check(&host.root, &host.procfs, &it.folder.name))?;
        Ok(files)
    }

    /// Keeps another renewal out, until it is dropped.
    pub(super) fn lock(&self) -> Result<File, Error> {
        let lock = File::open(&self.folder.path).and_then(|it| Ok(it.try_lock().map(|()| it)?));
        lock.map_err(|error| {
            let message =
                format!("another renewal may be at work here ({error}); wait for it to end");
            Error::new(ErrorKind::Io, message)
        })
    }

    pub(super) fn access(&self) -> Access {
        let root = &self.host.root;
        let replaced = self.due.iter().flat_map(|leaf| [leaf.file.clone(), leaf.key_file()]);
        let replaced = replaced.filter_map(|file| root.find(&file).ok()).collect::<Vec<_>>();
        let folders = self.due.iter().map(|leaf| leaf.folder.name.as_path());
        let mut access = access::to_files(root, folders, replaced.iter());
        if self
            .due
            .iter()
            .flat_map(|leaf| self.host.holders(leaf.kind))
            .any(|process| process.user != 0)
        {
            access.capabilities.insert(Capability::Kill);
        }
        access
    }

    /// The CA of this role, if its key is here and what it signs would last.
    pub(super) fn authority(&self, role: Role, wanted: &Renewal) -> Result<Authority, Obstacle> {
        let root = &self.host.root;
        let path = KubeadmFile::ALL.iter().find(|it| it.role == role).map(|it| it.path);
        let file = self.folder.name.join(path.unwrap_or_default());
        let bundle =
            parse_bundle(&root.find(&file)?.text()?).map_err(|it| it.about(file.display()))?;
        let key_file = file.with_extension("key");
        let key = match root.find(&key_file) {
            Err(Unreadable::Missing(_)) => {
                return Err(Obstacle::Found(format!(
                    "{} is not on this node, so the CA is external; make requests with `kubeadm certs \
                 generate-csr`, have that CA sign them, and put the files in place",
                    key_file.display()
                )));
            }
            found => Blocks::parse(&found?.text()?).and_then(|mut it| it.take_key()),
        };
        let key = key.map_err(|error| error.about(key_file.display()))?;
        // A bundle may hold an earlier issue of the same CA.
        let signers =
            bundle.members().filter_map(|it| Pair::new(it, key.clone(), &crypto::provider()).ok());
        let signer = signers.max_by_key(|it| it.certificate.not_after()).ok_or_else(|| {
            Unreadable::faulty(
                &key_file,
                "it is the key of no CA beside it; put the right one back",
            )
        })?;

        let (now, start, end) =
            (SystemTime::now(), signer.certificate.not_before(), signer.certificate.not_after());
        let change_it = "replace it with `kubelet-certs rotate-ca`";
        let fault = if now < start {
            format!("is not valid until {}; set this node's clock", text::moment(start, now))
        } else if now > end {
            format!(
                "expired at {}, and nothing that it signs is of use; see \"An expired CA\" in docs/expired.md",
                text::moment(end, now)
            )
        } else if wanted.is_too_soon(end) {
            format!(
                "ends at {}, so a new certificate would be due too; {change_it}",
                text::moment(end, now)
            )
        } else {
            return Ok(Authority { bundle, signer });
        };
        Err(format!("the CA {} {fault}", file.display()).into())
    }

    /// `None` if it is not kubeadm's to renew on this node.
    pub(super) fn leaf(&mut self, kind: &'static KubeadmFile) -> Result<Option<Leaf>, Obstacle> {
        let root = &self.host.root;
        let base = if kind.is_kubeconfig() { Path::new(KUBERNETES_DIR) } else { &self.folder.name };
        let given = base.join(kind.path);
        let mut leave = |why: &str| {
            self.notes.push(format!("{} is left alone: {why}", kind.role));
            Ok(None)
        };
        if kind.issuer == Role::EtcdCa && self.host.flags_of("etcd").is_none() {
            return if root.has(&given) { leave("etcd is not kubeadm's") } else { Ok(None) };
        }
        let folder = root.find(given.parent().unwrap_or(base))?;
        let file = folder.name.join(given.file_name().unwrap_or_default());
        let entry = match root.find(&file) {
            // kubeadm advises taking these away from the node.
            Err(Unreadable::Missing(_))
                if matches!(kind.role, Role::AdminConf | Role::SuperAdminConf) =>
            {
                return Ok(None);
            }
            found => found?,
        };
        let mut both = [file.clone(), file.with_extension("key")].into_iter();
        if let Some(link) = both.find(|it| Stage::KUBEADMS.is_foreign_link(&root.local(it))) {
            return Err(Unreadable::faulty(&link, "it is a link; put the file itself there").into());
        }
        let (old, has_key) = if kind.is_kubeconfig() {
            let kubeconfig = Kubeconfig::read(root, &file)?;
            let Some(Given::Data(pem)) = kubeconfig.given(CERTIFICATE) else {
                return leave("it has no certificate embedded");
            };
            (Certificate::from_pem(&pem), kubeconfig.pair(root).is_ok())
        } else {
            let (pem, key) =
                (entry.text()?, root.read(&file.with_extension("key")).unwrap_or_default());
            let both = zeroize::Zeroizing::new([pem.as_str(), "\n", &key].concat());
            (Certificate::from_pem(&pem), Pair::from_pem(&both, &crypto::provider()).is_ok())
        };
        let old = old.map_err(|error| {
            Unreadable::faulty(&file, format!("{error}; put it back from a backup"))
        })?;
        let is_usable =
            has_key && (old.not_before()..=old.not_after()).contains(&SystemTime::now());
        Ok(Some(Leaf { kind, folder, file, old, is_usable }))
    }
}

impl Leaf {
    pub(super) fn key_file(&self) -> PathBuf {
        self.file.with_extension("key")
    }
}

impl Authority {
    pub(super) fn has_issued(&self, certificate: &Certificate) -> bool {
        let own = self.signer.certificate.chain();
        self.bundle.only(|der| own.contains(der)).has_issued(certificate)
    }

    /// A CA that has signed none of several is a new one, which their peers may not trust yet.
    fn check_is_behind<'a>(
        &self,
        leaves: impl Iterator<Item = &'a Leaf> + Clone,
    ) -> Result<(), String> {
        if leaves.clone().count() < 2 || leaves.clone().any(|leaf| self.has_issued(&leaf.old)) {
            return Ok(());
        }
        Err(format!(
            "the CA whose key is on this node has signed none of {}; put the right CA back, or \
             go on with the change of CA",
            text::list(leaves.map(|leaf| leaf.kind.role))
        ))
    }
}
