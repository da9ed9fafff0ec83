//! Finds the certificates that kubeadm manages on a control-plane node.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Host, in_file, lacks_its_key, record};
use crate::certificate::{Profile, parse_bundle};
use crate::cli::diagnosis::authority_records;
use crate::cli::edit::{self, CA_FLAG};
use crate::cli::host::kubeconfig::Kubeconfig;
use crate::cli::host::process::Process;
use crate::cli::task::members;
use crate::cli::view::{
    BEFORE_SWITCH, CERTIFICATES_DIR, CommandLine, Holder, KUBERNETES_DIR, KubeadmFile, Record,
    Remark, Renewer, Role, Sighting, Source,
};
use crate::{Certificate, Error, ErrorKind};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

impl Host {
    /// kubeadm's `certificatesDir`, if this is a control-plane node.
    pub(crate) fn certificates_dir(&self) -> Option<PathBuf> {
        let flags = self.api_server_flags();
        let served = flags.as_ref().and_then(|it| it.value("tls-cert-file")).map(Path::new);
        let folders =
            served.and_then(Path::parent).into_iter().chain([Path::new(CERTIFICATES_DIR)]);
        let has_any = |folder: &&Path| {
            ["apiserver.crt", "apiserver-kubelet-client.crt"]
                .iter()
                .any(|it| self.root.has(&folder.join(it)))
        };
        folders.into_iter().find(has_any).map(Path::to_owned)
    }

    /// Those that it runs with, or else those that it would start with.
    pub(in crate::cli::host) fn api_server_flags(&self) -> Option<CommandLine> {
        let running = self.procfs.control_plane(Holder::ApiServer).pop().map(|it| it.flags);
        running
            .filter(|_| self.root.has(Path::new(MANIFEST)))
            .or_else(|| self.flags_in(Path::new(MANIFEST)))
    }

    /// The running programs that have read this kubeconfig. A tenant may run a scheduler of its own.
    pub(in crate::cli::host) fn holders(&self, kind: &KubeadmFile) -> Vec<Process> {
        let all = Holder::of(kind.role).map(|it| self.procfs.control_plane(it));
        let has_it = |it: &Process| {
            it.flags.value("kubeconfig").is_some_and(|file| file.ends_with(kind.path))
        };
        all.into_iter().flatten().filter(has_it).collect()
    }

    /// Those of kubeadm's static pod by this name.
    pub(in crate::cli::host) fn flags_of(&self, pod: &str) -> Option<CommandLine> {
        self.flags_in(&Path::new(MANIFEST).with_file_name(format!("{pod}.yaml")))
    }

    /// All that `kubeadm certs check-expiration` lists.
    pub(crate) fn control_plane_sighting(&self, folder: &Path) -> Sighting {
        let mut sighting = Sighting::default();
        for authority in KubeadmFile::ALL.iter().filter(|it| it.role.is_authority()) {
            let file = folder.join(authority.path);
            let bundle = self
                .root
                .read(&file)
                .and_then(|text| parse_bundle(&text).map_err(|error| error.about(file.display())));
            // An external etcd has certificates that are not kubeadm's.
            let is_absent = bundle.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
            if authority.role == Role::EtcdCa && is_absent {
                continue;
            }
            let missed =
                |error: &Error| sighting.miss_file(authority.role, error, self.is_named(&file));
            let bundle = bundle.inspect_err(missed).ok();
            let leaves = self.leaves(authority.role, folder, &mut sighting);
            let is_own = |leaf: &Certificate| bundle.as_ref().is_none_or(|it| it.has_issued(leaf));
            // If all of them disagree with it, it is the CA that has been replaced.
            let is_replaced = leaves.len() > 1 && !leaves.iter().any(|(_, leaf)| is_own(leaf));

            let issued = leaves.iter().map(|(_, leaf)| leaf).collect::<Vec<_>>();
            let records = bundle.iter().flat_map(|bundle| {
                authority_records(authority.role, bundle, &issued, Source::File, Renewer::Nothing)
            });
            let is_stale = authority.role == Role::Ca && self.api_server_has_old(&file);
            sighting.records.extend(records.map(|found| {
                let stale = is_stale.then_some(Remark::NotTakenUp(Holder::ApiServer));
                let remark =
                    if is_replaced { Some(Remark::OtherAuthority) } else { found.remark.or(stale) };
                in_file(&file, Record { remark, ..found })
            }));
            for (found, leaf) in leaves {
                let is_stranger = !is_replaced && !is_own(&leaf);
                let remark = if is_stranger { Some(Remark::OtherAuthority) } else { found.remark };
                sighting.records.push(Record { remark, ..found });
            }
        }
        sighting
    }

    /// The first of the cluster's secrets on this node that this process may read.
    pub(crate) fn readable_secret(&self, folder: &Path) -> Option<PathBuf> {
        let keys =
            ["ca.key", "front-proxy-ca.key", "etcd/ca.key", "sa.key"].map(|it| folder.join(it));
        let kubeconfigs =
            ["admin.conf", "super-admin.conf"].map(|it| Path::new(KUBERNETES_DIR).join(it));
        let mut secrets = keys.into_iter().chain(kubeconfigs);
        secrets.find(|file| file.is_file() && std::fs::File::open(file).is_ok())
    }

    fn leaves(
        &self,
        issuer: Role,
        folder: &Path,
        sighting: &mut Sighting,
    ) -> Vec<(Record, Certificate)> {
        let mut leaves = Vec::new();
        for kind in KubeadmFile::ALL.iter().filter(|it| it.issuer == issuer && it.role != issuer) {
            let file = if kind.is_kubeconfig() { Path::new(KUBERNETES_DIR) } else { folder }
                .join(kind.path);
            match self.leaf(kind, &file) {
                Ok(leaf) => {
                    let remark = self.remark(kind, &file, &leaf);
                    leaves.push((
                        Record { remark, ..record(kind.role, &file, &leaf, Renewer::Nothing) },
                        leaf,
                    ));
                }
                // kubeadm writes it on the first node only, and advises taking it away from there.
                Err(error)
                    if kind.role == Role::SuperAdminConf && error.kind() == ErrorKind::NotFound => {
                }
                Err(error) if error.kind() == ErrorKind::NotFound && !self.is_named(&file) => {
                    sighting.miss(
                        kind.role,
                        None,
                        format!("{} is missing, or is not mounted", file.display()),
                    );
                }
                Err(error) => sighting.miss_file(kind.role, &error, true),
            }
        }
        leaves
    }

    fn leaf(&self, kind: &KubeadmFile, file: &Path) -> Result<Certificate, Error> {
        if !kind.is_kubeconfig() {
            return Certificate::from_pem(&self.root.read(file)?)
                .map_err(|it| it.about(file.display()));
        }
        let found = Kubeconfig::read(&self.root, file)?.certificate(&self.root)?;
        // It may well log in by a token or a plugin.
        let none =
            || Error::new(ErrorKind::Io, "it has no client certificate").about(file.display());
        Ok(found.ok_or_else(none)?.1)
    }

    fn remark(&self, kind: &KubeadmFile, file: &Path, leaf: &Certificate) -> Option<Remark> {
        let is_server = matches!(kind.role, Role::ApiServer | Role::EtcdServer | Role::EtcdPeer);
        let key_file = file.with_extension("key");
        let key = if kind.is_kubeconfig() {
            Kubeconfig::read(&self.root, file).and_then(|it| it.key(&self.root))
        } else {
            self.root.read(&key_file)
        };
        if !leaf.allows(if is_server { Profile::SERVING } else { Profile::CLIENT }) {
            Some(Remark::Unfit)
        } else if lacks_its_key(leaf, key, kind.is_kubeconfig() || self.is_named(&key_file)) {
            Some(Remark::WithoutKey)
        } else {
            Holder::of(kind.role)
                .filter(|_| self.holds_old(kind, file, leaf))
                .map(Remark::NotTakenUp)
        }
    }

    /// Whether one of kubeadm's static pods has this file in a flag, and so cannot start without it.
    fn is_named(&self, file: &Path) -> bool {
        let pods = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];
        pods.into_iter().filter_map(|pod| self.flags_of(pod)).any(|flags| {
            let mut values = flags.words().iter().filter_map(|word| word.rsplit('=').next());
            values.any(|value| Path::new(value) == file)
        })
    }

    fn holds_old(&self, kind: &KubeadmFile, file: &Path, now_there: &Certificate) -> bool {
        self.holders(kind).iter().any(|Process { loaded, .. }| {
            self.root.was_written_after(file, *loaded) || now_there.not_before() > *loaded
        })
    }

    /// Whether a bundle may have gained or lost a CA since `moment`. A new order does not count.
    pub(in crate::cli::host) fn authorities_changed_after(
        &self,
        bundle: &Path,
        moment: SystemTime,
    ) -> bool {
        let cas = |file: &Path| {
            let all = members(&self.root.read(file).unwrap_or_default());
            all.iter().map(Certificate::fingerprint).collect::<BTreeSet<_>>()
        };
        let earlier = bundle.with_file_name(BEFORE_SWITCH);
        let is_alike = self.root.has(&earlier) && cas(&earlier) == cas(bundle);
        self.root.was_written_after(if is_alike { &earlier } else { bundle }, moment)
    }

    /// It reads every other file again by itself.
    fn api_server_has_old(&self, authority: &Path) -> bool {
        self.procfs.control_plane(Holder::ApiServer).iter().any(|process| {
            process.flags.value(CA_FLAG).map(Path::new) == Some(authority)
                && self.authorities_changed_after(authority, process.loaded)
        })
    }

    fn flags_in(&self, manifest: &Path) -> Option<CommandLine> {
        let pod = edit::parse(&self.root.read(manifest).ok()?).ok()?;
        let container = &pod["spec"]["containers"][0];
        let words = ["command", "args"].iter().filter_map(|field| container[field].as_array());
        Some(words.flatten().filter_map(|word| word.as_str()).collect())
    }
}
