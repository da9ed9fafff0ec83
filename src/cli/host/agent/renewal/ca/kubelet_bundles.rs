//! Finds the CAs that a kubelet trusts and depends on. It writes nothing.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::certificate::Profile;
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::renewal::kubelet_files::KubeletFiles;
use crate::cli::host::agent::renewal::replacement::{Replacement, Stage};
use crate::cli::host::agent::{access, disk};
use crate::cli::host::certificates::{Host, Kubelet};
use crate::cli::host::configuration::CLIENT_CA;
use crate::cli::host::kubeconfig::{AUTHORITY, Given};
use crate::cli::host::process::Process;
use crate::cli::host::root::Entry;
use crate::cli::task::{Access, Authorities, Cas, Renewal, Standing};
use crate::cluster::with_authorities;

pub(super) struct KubeletBundles<'a> {
    pub(super) files: KubeletFiles<'a>,
    authorities: &'a Authorities,
    /// Those that hold either CA.
    bundles: Vec<Bundle>,
    /// The folder of its kubeconfig, which a renewal may have to mend.
    kubeconfig_folder: Entry,
}

struct Bundle {
    folder: Entry,
    /// In that folder, by the host's path.
    file: PathBuf,
    pem: String,
    is_embedded: bool,
    /// The kubelet takes it up only when it starts.
    is_read_once: bool,
    /// It is `ca.crt` on a control-plane node, which only the control plane's own change may touch.
    is_control_planes: bool,
}

impl<'a> KubeletBundles<'a> {
    pub(super) fn read(
        host: &'a Host,
        node: &str,
        authorities: &'a Authorities,
    ) -> Result<Self, Obstacle> {
        let nothing = Renewal { roles: Default::default(), within: None };
        let files = KubeletFiles::read(host, Some(node), &nothing)?;
        let kubeconfig = &files.kubeconfig;
        let for_server = match kubeconfig.given(AUTHORITY) {
            Some(Given::Data(pem)) => Some(Bundle {
                pem: pem.to_string(),
                is_embedded: true,
                ..Bundle::at(host, &kubeconfig.path, true)?
            }),
            Some(Given::File(file)) => Some(Bundle::read(host, &file, true)?),
            None => None,
        };
        let for_clients = files.kubelet.configuration().and_then(|it| it.path(CLIENT_CA));
        let for_clients = for_clients.map(|file| Bundle::read(host, file, false)).transpose()?;
        let mut bundles = Vec::from_iter(for_server.into_iter().chain(for_clients));
        bundles.dedup_by(|a, b| a.file == b.file);
        bundles.retain(|it| authorities.among(&it.pem) != Cas::NONE);
        if bundles.is_empty() {
            return Err("its kubelet's files hold neither the old CA nor the new"
                .to_owned()
                .into());
        }
        let kubeconfig_folder = Bundle::at(host, &kubeconfig.path, true)?.folder;
        Ok(Self { files, authorities, bundles, kubeconfig_folder })
    }

    pub(super) async fn standing(&self, process: &Process) -> Standing {
        let (Host { root, procfs }, authorities) = (self.files.host, self.authorities);
        let is_unloaded = |file: &Path| root.was_written_after(file, process.loaded);
        let each = self.bundles.iter().map(|it| authorities.among(&it.pem));
        let (mut trusted, mut known) =
            each.fold((Cas::BOTH, Cas::NONE), |(all, any), cas| (all & cas, any | cas));
        let is_changed = |it: &Bundle| {
            it.is_read_once && self.files.host.authorities_changed_after(&it.file, process.loaded)
        };
        if self.bundles.iter().any(is_changed)
            || is_unloaded(&self.files.kubeconfig.path)
            || self.sidecar().is_some_and(|it| procfs.has_replaced_mount(&it))
        {
            (trusted, known) = (Cas::NONE, Cas::BOTH);
        }

        let clients =
            self.files.clients().into_iter().map(|it| authorities.behind(&it.certificate));
        let mut needed = clients.fold(self.behind_serving().await, |all, cas| all | cas);
        // Unless it has rotated this one in by itself, it still logs in with the one before.
        if is_unloaded(&self.files.client_link()) && authorities.new.is_some() {
            needed = Cas::BOTH;
        }
        let has_spares = self.folders().any(|folder| Stage::KUBELETS.is_in(folder));
        Standing { trusted, known, needed, keys: Cas::NONE, api_server: Cas::NONE, has_spares }
    }

    /// The CAs behind what it serves, and behind what it would serve after a restart.
    pub(super) async fn behind_serving(&self) -> Cas {
        let kubelet = &self.files.kubelet;
        let stored = kubelet.serving_certificate().ok().filter(|it| !it.is_unused);
        let served = Kubelet::served_at(kubelet.endpoint().as_ref()).await;
        let both = served.into_iter().chain(stored.and_then(|it| it.certificate.ok()));
        both.fold(Cas::NONE, |all, it| all | self.authorities.behind(&it))
    }

    /// `running` is what the kubelet shows at `/configz`.
    pub(super) fn check(&self, process: &Process, running: Option<&Value>) -> Result<(), Obstacle> {
        let Host { root, procfs } = self.files.host;
        self.files.check_would_start(process, running)?;
        self.folders().try_for_each(|folder| disk::check(root, procfs, &folder.name))
    }

    /// For a change of its bundles, and for a renewal.
    pub(super) fn access(&self, process: &Process) -> Access {
        let Host { root, procfs } = self.files.host;
        let pairs = [Profile::CLIENT, Profile::SERVING].map(|it| self.files.link(it));
        let files = self.bundles.iter().map(|it| &it.file).chain(&pairs);
        let replaced = files.filter_map(|file| root.find(file).ok()).collect::<Vec<_>>();
        let folders = self.folders().map(|folder| folder.name.as_path());
        let access = access::to_files(root, folders, replaced.iter());
        Access { uses_systemd: procfs.unit_of(process).is_some(), ..access }
    }

    /// The files that make it trust just these.
    pub(super) fn replacements(&self, cas: Cas) -> Result<Vec<Replacement>, Obstacle> {
        let mut all = Vec::new();
        for bundle in &self.bundles {
            let Bundle { folder, file, pem, .. } = bundle;
            if Stage::KUBELETS.is_in(folder) {
                Replacement::of(&mut all, folder, Stage::KUBELETS);
            }
            if self.authorities.among(pem) == cas {
                continue;
            }
            if bundle.is_control_planes {
                return Err(Obstacle::Found(format!(
                    "{} is an API server's too, and has to change with that; if this is a \
                     control-plane node, put its label back",
                    file.display()
                )));
            }
            let pem = self.authorities.edited(pem, cas);
            let content = match bundle.is_embedded {
                true => with_authorities(file, &self.files.host.root.read(file)?, &pem)?,
                false => pem.into(),
            };
            Replacement::of(&mut all, folder, Stage::KUBELETS).add(file, content);
        }
        Ok(all)
    }

    /// The `kubelet-certs run` that keeps its serving certificate.
    pub(super) fn sidecar(&self) -> Option<Process> {
        self.files.host.procfs.sidecar(&self.files.folder.metadata)
    }

    fn folders(&self) -> impl Iterator<Item = &Entry> {
        let own = self.bundles.iter().filter(|it| !it.is_control_planes).map(|it| &it.folder);
        own.chain([&self.files.folder, &self.kubeconfig_folder])
    }
}

impl Bundle {
    fn read(host: &Host, path: &Path, is_read_once: bool) -> Result<Self, Obstacle> {
        let bundle = Self::at(host, path, is_read_once)?;
        let has_api_server = host.flags_of("kube-apiserver").is_some_and(|flags| {
            let named =
                flags.value("client-ca-file").and_then(|it| host.root.find(Path::new(it)).ok());
            named.is_some_and(|it| host.root.find(path).is_ok_and(|own| own.name == it.name))
        });
        let pem = host.root.find(path)?.text()?.to_string();
        Ok(Self { pem, is_control_planes: has_api_server, ..bundle })
    }

    /// A link of somebody else's is followed, and stays.
    fn at(host: &Host, path: &Path, is_read_once: bool) -> Result<Self, Obstacle> {
        let root = &host.root;
        let folder = root.find(path.parent().unwrap_or(path))?;
        let given = folder.name.join(path.file_name().unwrap_or_default());
        let is_ours = Stage::KUBELETS.is_our_link(&root.local(&given));
        let file = if is_ours { given } else { root.find(&given)?.name };
        Ok(Self {
            folder: root.find(file.parent().unwrap_or(&file))?,
            file,
            pem: String::new(),
            is_embedded: false,
            is_read_once,
            is_control_planes: false,
        })
    }
}
