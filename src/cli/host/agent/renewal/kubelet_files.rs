//! Finds which of a kubelet's certificates are due, and what stands in the way. It writes nothing.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;

use super::replacement::Stage;
use crate::certificate::{Pair, Profile};
use crate::cli::edit::is_on;
use crate::cli::flags;
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::{access, disk, drift, startup};
use crate::cli::host::certificates::{Host, Kubelet, Places};
use crate::cli::host::configuration::{BOOTSTRAP, Configuration};
use crate::cli::host::kubeconfig::{AUTHORITY, CERTIFICATE, Given, Kubeconfig};
use crate::cli::host::process::Process;
use crate::cli::host::root::{Entry, Unreadable};
use crate::cli::task::{Access, Renewal};
use crate::cli::view::Role;
use crate::store::{FolderReader, names};
use crate::{crypto, text};

pub(super) struct KubeletFiles<'a> {
    pub(super) host: &'a Host,
    pub(super) kubelet: Kubelet<'a>,
    pub(super) node: String,
    pub(super) folder: Entry,
    pub(super) kubeconfig: Kubeconfig,
    /// The kubeconfig's folder and file, if it has to be made to name the current link.
    pub(super) to_mend: Option<(Entry, Entry)>,
    /// The kubeconfig's client pair, without which the kubelet does not start.
    pub(super) named: Option<Pair>,
    pub(super) is_client_due: bool,
    /// `None` unless the serving certificate is due.
    pub(super) serving: Option<Keeper>,
    pub(super) notes: Vec<String>,
}

/// Who stores the serving certificate.
pub(super) enum Keeper {
    Kubelet,
    /// With its process, if it runs.
    Run(Option<Process>),
}

impl<'a> KubeletFiles<'a> {
    /// Without `node`, the old client certificate gives the name.
    pub(super) fn read(
        host: &'a Host,
        node: Option<&str>,
        wanted: &Renewal,
    ) -> Result<Self, Obstacle> {
        let root = &host.root;
        // This names the folder to mount, if the configuration is in an unusual one.
        for process in host.procfs.kubelets() {
            Configuration::read(root, &process.flags)?;
        }
        let kubelet = host.kubelet(Places::default());
        let folder = find_folder(host, &kubelet.cert_dir)?;
        let path = kubelet
            .kubeconfig
            .clone()
            .ok_or_else(|| "the kubelet has no --kubeconfig".to_owned())?;
        let file = root.find(&path)?;
        let kubeconfig = Kubeconfig::read(root, &path)?;
        for field in [AUTHORITY, CERTIFICATE, "client-key"] {
            if let Some(Given::File(name)) = kubeconfig.given(field)
                && let Err(outside @ Unreadable::NotMounted(_)) = root.find(&name)
            {
                return Err(outside.into());
            }
        }
        if kubeconfig.given(CERTIFICATE).is_none() {
            let fault =
                "it has no client certificate, so renew its credentials where they come from";
            return Err(Unreadable::faulty(&path, fault).into());
        }
        let node = node.map(str::to_owned).or_else(|| kubelet.node_name()).ok_or_else(|| {
            "no old client certificate names this node; run `kubelet-certs bootstrap`".to_owned()
        })?;

        let named = kubeconfig.pair(root).ok().flatten();
        let (to_mend, is_client_due, serving, notes) = Default::default();
        let mut files = Self {
            host,
            kubelet,
            node,
            folder,
            kubeconfig,
            to_mend,
            named,
            is_client_due,
            serving,
            notes,
        };
        files.is_client_due = wanted.roles.contains(&Role::KubeletClient);
        // One whose mending was cut off is a link of ours, and is mended again.
        let parent = root.find(path.parent().unwrap_or(&path))?;
        let given = parent.name.join(path.file_name().unwrap_or_default());
        if Stage::KUBELETS.is_our_link(&root.local(&given)) {
            files.to_mend =
                Some((parent, Entry { name: given, ..file })).filter(|_| files.is_client_due);
        } else if files.is_client_due && !files.names_the_link() {
            files.to_mend = Some((root.find(file.name.parent().unwrap_or(&path))?, file));
        }
        if wanted.roles.contains(&Role::KubeletServing) {
            files.find_keeper(wanted)?;
        }
        if files.is_any_due() {
            files.folders().try_for_each(|folder| disk::check(root, &host.procfs, folder))?;
        }
        Ok(files)
    }

    pub(super) fn is_any_due(&self) -> bool {
        self.is_client_due || self.serving.is_some()
    }

    /// The node's client pairs, in the order in which the kubelet prefers them.
    pub(super) fn clients(&self) -> Vec<Pair> {
        let linked =
            self.current(Profile::CLIENT).filter(|_| self.kubelet.rotates() != Some(false));
        let mut pairs = Vec::from_iter(linked.into_iter().chain(self.named.clone()));
        pairs.dedup_by(|a, b| a.certificate == b.certificate);
        pairs.retain(|it| it.certificate.belongs_to(&self.node));
        pairs
    }

    /// What is behind one of the folder's links now.
    pub(super) fn current(&self, profile: &'static Profile) -> Option<Pair> {
        let provider = &crypto::provider();
        FolderReader { path: &self.folder.path, profile, provider }.current().ok()
    }

    /// The client link, by the path that the kubelet knows.
    pub(super) fn client_link(&self) -> PathBuf {
        self.kubelet.cert_dir.join(names::CURRENT.of(Profile::CLIENT))
    }

    /// One of the folder's links, by its real path on the host.
    pub(super) fn link(&self, profile: &'static Profile) -> PathBuf {
        self.folder.name.join(names::CURRENT.of(profile))
    }

    /// Whether the kubelet would start again with the kubeconfig as it is.
    pub(super) fn can_start_as_it_is(&self) -> bool {
        self.named.as_ref().is_some_and(|it| it.certificate.not_after() > SystemTime::now())
    }

    /// `running` is what the kubelet shows at `/configz`.
    pub(super) fn check_restart(
        &self,
        kubelet: &Process,
        running: Option<&Value>,
    ) -> Result<(), Obstacle> {
        if self.is_any_due() { self.check_would_start(kubelet, running) } else { Ok(()) }
    }

    /// The same, whether or not a certificate is due.
    pub(super) fn check_would_start(
        &self,
        kubelet: &Process,
        running: Option<&Value>,
    ) -> Result<(), Obstacle> {
        let Host { root, procfs } = self.host;
        let configuration = Configuration::read(root, &kubelet.flags)?;
        let changed = Vec::from_iter(
            configuration.sources().filter(|it| it.has_changed_since(kubelet.loaded)),
        );
        drift::check(&configuration, &changed, running)?;
        let is_set = configuration.switch(BOOTSTRAP).unwrap_or(false);
        if running.is_some_and(|it| it.pointer(BOOTSTRAP).is_some_and(is_on) != is_set) {
            let fault = "serverTLSBootstrap has changed since the kubelet started";
            return Err(format!("{fault}; {}", drift::CURE).into());
        }
        startup::check(root, procfs, kubelet, &configuration)?;
        if self.is_client_due { Ok(()) } else { startup::check_credentials(root, &configuration) }
    }

    /// Only `run` may renew what it keeps, since it has settings of its own.
    pub(super) fn check_sidecar(&self, wanted: &Renewal) -> Result<(), Obstacle> {
        let Some(Keeper::Run(process)) = &self.serving else { return Ok(()) };
        let process = process.as_ref().ok_or_else(|| {
            "the kubelet serves the file of `kubelet-certs run`, which is not running; start that. \
             `renew --only client` does without it"
                .to_owned()
        })?;
        let lifetime = process.flags.value("lifetime").and_then(|it| flags::duration(it).ok());
        match lifetime.filter(|it| wanted.is_too_soon(SystemTime::now() + *it)) {
            Some(lifetime) => Err(Obstacle::Found(format!(
                "`kubelet-certs run` asks for a lifetime of {}, so a new certificate would be due \
                 too; give --expiring-within less than that",
                text::span(lifetime)
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn access(&self, kubelet: &Process) -> Access {
        let Host { root, procfs } = self.host;
        let profiles = [Profile::CLIENT, Profile::SERVING];
        let pairs = profiles.map(|it| root.find(&self.link(it)));
        let replaced = pairs.iter().flatten().chain(self.to_mend.iter().map(|(_, file)| file));
        let mut access = access::to_files(root, self.folders(), replaced);
        access.uses_systemd = procfs.unit_of(kubelet).is_some();
        access
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        let folders =
            [&self.folder].into_iter().chain(self.to_mend.iter().map(|(folder, _)| folder));
        folders.map(|folder| folder.name.as_path())
    }

    fn names_the_link(&self) -> bool {
        let is_link = |name: &Path| {
            let folder = name.parent().and_then(|folder| self.host.root.find(folder).ok());
            name.ends_with(names::CURRENT.of(Profile::CLIENT))
                && folder.is_some_and(|it| it.name == self.folder.name)
        };
        [CERTIFICATE, "client-key"].into_iter().all(|field| {
            matches!(self.kubeconfig.given(field), Some(Given::File(name)) if is_link(&name))
        })
    }

    fn find_keeper(&mut self, wanted: &Renewal) -> Result<(), Obstacle> {
        let settings = self.kubelet.settings().unwrap_or_default();
        let file = Path::new(&settings.tls_cert_file);
        let left_alone = match settings.fixed_file() {
            Some(file) => format!("it is the file {file}, which is not ours to replace"),
            None if !settings.has_source() => {
                "it is self-signed; `kubelet-certs enable` gets it a real one".to_owned()
            }
            None if file.is_absolute() && file.parent() != Some(&self.kubelet.cert_dir) => {
                format!(
                    "it is outside the kubelet's folder, at {}; send `run` SIGUSR1",
                    file.display()
                )
            }
            None => {
                self.serving = Some(match file.is_absolute() {
                    true => Keeper::Run(self.host.procfs.sidecar(&self.folder.metadata)),
                    false => Keeper::Kubelet,
                });
                return Ok(());
            }
        };
        let note = format!("{} is left alone: {left_alone}", Role::KubeletServing);
        if wanted.roles.len() == 1 {
            return Err(note.into());
        }
        self.notes.push(note);
        Ok(())
    }
}

/// A folder that is not mounted is asked for by itself, and not with all that is beside it.
pub(super) fn find_folder(host: &Host, name: &Path) -> Result<Entry, Obstacle> {
    host.root.find(name).map_err(|unreadable| match unreadable {
        Unreadable::NotMounted(folder) => Obstacle::NeedsFolder(folder),
        _ => unreadable.into(),
    })
}
