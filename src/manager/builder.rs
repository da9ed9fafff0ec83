//! A manager's settings, and the ways to start one with no cluster.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use tokio::sync::watch;

use super::executor::{Executor, MakePlaceholder, TryAnswer};
use super::files::{Files, SharedFolder, SignerCa, WriteKubeconfig};
use super::resolver::Resolver;
use super::standalone::Standalone;
use super::{Manager, Status, Task};
use crate::certificate::{Pair, PairSlot, Profile, Trust};
use crate::clock::{Clock, WAKE_UP};
use crate::condition::ConditionLog;
use crate::metrics::Recorder;
use crate::node::{self, NodeAddress, ObservedNode};
use crate::rotation::{Kubeconfig, NodeReport, NodeState, Pacing, Rotation, Settings};
use crate::store::{Access, Folder, FolderOptions};
use crate::{Error, FeatureGates, KeyType, Metrics, Signer, crypto};

/// Sets up a [`Manager`]. The methods with `client` after `build` make one for the client
/// certificate, and the others for the serving certificate.
///
/// Each `build` method reads the folder before it returns, so a stored certificate is served from
/// the first moment. It fails if a setting is not valid, if another manager of that certificate has
/// the folder, or if the folder holds no certificate and cannot be written.
#[must_use]
pub struct Builder {
    pub(super) node_name: Option<String>,
    pub(super) cert_dir: Option<PathBuf>,
    signer_ca: Option<PathBuf>,
    gates: FeatureGates,
    key_type: KeyType,
    pub(super) lifetime: Option<Duration>,
    metrics: Option<Metrics>,
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) clock: Clock,
    pub(super) wait_for_cloud_provider: bool,
    pub(crate) sidecar: SidecarOptions,
}

/// The settings for running beside a kubelet, which a host that is one has no use for.
#[derive(Default)]
pub(crate) struct SidecarOptions {
    pub(crate) folder: FolderOptions,
    pub(crate) make_placeholder: Option<MakePlaceholder>,
    /// A stock kubelet that has stored a pair in the folder may still be renewing it.
    pub(crate) is_beside_kubelet: bool,
}

/// A manager whose settings are checked and whose folder is locked, and which has no signer yet.
pub(super) struct Opened {
    pub(super) builder: Builder,
    profile: &'static Profile,
    metrics: Option<Recorder>,
    folder: Option<Folder>,
    stored: Option<Pair>,
    signer_ca: Option<SignerCa>,
    pub(super) read_kubeconfig: Option<Box<dyn Fn() -> Kubeconfig + Send + Sync>>,
    pub(super) write_kubeconfig: Option<WriteKubeconfig>,
    pub(super) try_answer: Option<TryAnswer>,
    /// Where the manager will keep its pair.
    pub(super) current: PairSlot,
    #[cfg(feature = "kube")]
    pub(super) api: Option<crate::cluster::Api>,
}

/// A manager, with the folder that a sidecar shares with it.
pub(crate) struct Built {
    pub(crate) manager: Manager,
    pub(crate) task: Task,
    #[cfg(feature = "cli")]
    pub(crate) folder: SharedFolder,
}

impl Manager {
    /// Starts to set up a manager for the Node by this name, which is trimmed and lower-cased.
    pub fn builder(node_name: impl Into<String>) -> Builder {
        Builder::new(Some(node_name.into()))
    }
}

impl Builder {
    /// With no name, the cluster's credentials give it.
    pub(crate) fn new(node_name: Option<String>) -> Self {
        Self {
            node_name,
            cert_dir: None,
            signer_ca: None,
            gates: FeatureGates::default(),
            key_type: KeyType::default(),
            lifetime: None,
            metrics: None,
            provider: crypto::provider(),
            clock: Clock::system(),
            wait_for_cloud_provider: false,
            sidecar: SidecarOptions::default(),
        }
    }

    /// The certificate folder, which is created if it is missing. Without one, nothing is stored,
    /// and every start files a new request.
    pub fn cert_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.cert_dir = Some(path.into());
        self
    }

    /// Also writes the chain and the key to files of their own in the folder, for a host that
    /// takes two paths: `kubelet-server-cert.pem` and `kubelet-server-key.pem`, or the same with
    /// `client`. Read them when the status changes, as they are replaced one after the other.
    pub fn split_files(mut self, split: bool) -> Self {
        self.sidecar.folder.split_files = split.then_some(Access::OWNER);
        self
    }

    /// Also withholds the request for a serving certificate while the Node has the
    /// `node.cloudprovider.kubernetes.io/uninitialized` taint. A host with its own signer reports
    /// that through [`build_for_node`](Self::build_for_node).
    pub fn wait_for_cloud_provider(mut self, wait: bool) -> Self {
        self.wait_for_cloud_provider = wait;
        self
    }

    /// The feature gates.
    pub fn feature_gates(mut self, gates: FeatureGates) -> Self {
        self.gates = gates;
        self
    }

    /// The type of new keys.
    pub fn key_type(mut self, key_type: KeyType) -> Self {
        self.key_type = key_type;
        self
    }

    /// The lifetime to ask for: at least a second, and 10 minutes in a cluster. By default the
    /// signer decides.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// A PEM file of CAs, which is read again every 30 s. Answers must chain to it, and a stored
    /// certificate that no longer does is renewed.
    pub fn signer_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.signer_ca = Some(path.into());
        self
    }

    /// Where to report. Any number of managers may share one [`Metrics`].
    pub fn metrics(mut self, metrics: &Metrics) -> Self {
        self.metrics = Some(metrics.clone());
        self
    }

    /// The provider that loads keys for the resolver and verifies chains. By default it is that of
    /// the `ring` or `aws-lc-rs` feature, never the process-wide one.
    pub fn crypto_provider(mut self, provider: Arc<CryptoProvider>) -> Self {
        self.provider = provider;
        self
    }

    /// Reads the wall clock from `clock` instead of the system.
    #[cfg(feature = "testing")]
    pub fn clock(mut self, clock: &crate::testing::Clock) -> Self {
        let clock = clock.clone();
        self.clock = Clock::with_wall(move || clock.now());
        self
    }

    /// A manager that asks the host's own `signer`, for the addresses that the host last sent.
    pub fn build(
        self,
        signer: impl Signer,
        addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Result<(Manager, Task), Error> {
        Ok(self.open(Profile::SERVING)?.with_node(signer, Pacing::Shared, addresses).into())
    }

    /// As [`build`](Self::build), for a host that also reports the cloud provider's taint.
    pub fn build_for_node(
        self,
        signer: impl Signer,
        node: watch::Receiver<ObservedNode>,
    ) -> Result<(Manager, Task), Error> {
        Ok(self.open(Profile::SERVING)?.with_node(signer, Pacing::Shared, node).into())
    }

    /// A manager for the node's client certificate, which asks the host's own `signer`. That
    /// chooses which credentials to file with, and the host sees to any kubeconfig.
    pub fn build_client(self, signer: impl Signer) -> Result<(Manager, Task), Error> {
        Ok(self.open(Profile::CLIENT)?.without_node(signer).into())
    }

    /// A manager with no cluster. A CA in the folder signs, and clients trust its `ca.crt`.
    pub fn build_standalone(
        self,
        addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Result<(Manager, Task), Error> {
        self.standalone(addresses).map(Into::into)
    }

    pub(crate) fn standalone(
        self,
        addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Result<Built, Error> {
        let mut opened = self.open(Profile::SERVING)?;
        let (Some(folder), None) = (&mut opened.folder, &opened.signer_ca) else {
            return Err(Error::invalid(
                "the standalone CA needs a certificate folder, and no other signer CA",
            ));
        };
        let signer = Standalone::open(folder, opened.builder.clock.clone())?;
        opened.signer_ca = Some(SignerCa::Fixed(signer.trust()?));
        Ok(opened.with_node(signer, Pacing::Local, addresses))
    }

    /// Checks every setting before it touches the folder.
    pub(super) fn open(mut self, profile: &'static Profile) -> Result<Opened, Error> {
        self.node_name = self.node_name.as_deref().map(node::node_name).transpose()?;
        let allowed = Duration::from_secs(1)..=Duration::from_secs(i32::MAX as u64);
        if self.lifetime.is_some_and(|lifetime| !allowed.contains(&lifetime)) {
            return Err(Error::invalid("the lifetime is out of range; ask for 1s to 68 years"));
        }
        if let Some(path) = &self.signer_ca {
            Trust::read(path, &self.provider)?;
        }
        let options = self.sidecar.folder;
        if options.split_files.is_some() && self.cert_dir.is_none() {
            return Err(Error::invalid("separate files need a certificate folder; set cert_dir"));
        }
        let metrics = self.metrics.as_ref().map(|it| it.recorder(profile.metrics)).transpose()?;
        let (folder, stored) = match &self.cert_dir {
            Some(path) => {
                let (provider, now) = (self.provider.clone(), self.clock.wall());
                let (folder, stored) = Folder::open(path, profile, provider, options, now)?;
                (Some(folder), stored)
            }
            None => (None, None),
        };
        let signer_ca = self.signer_ca.clone().map(SignerCa::File);
        Ok(Opened {
            builder: self,
            profile,
            metrics,
            folder,
            stored,
            signer_ca,
            read_kubeconfig: None,
            write_kubeconfig: None,
            try_answer: None,
            current: PairSlot::default(),
            #[cfg(feature = "kube")]
            api: None,
        })
    }
}

impl Opened {
    fn with_node<T: Clone + Into<ObservedNode> + Send + Sync + 'static>(
        self,
        signer: impl Signer,
        pacing: Pacing,
        mut observed: watch::Receiver<T>,
    ) -> Built {
        let waits = self.builder.wait_for_cloud_provider;
        let report = move |observed: &T| {
            let ObservedNode { addresses, has_cloud_taint } = observed.clone().into();
            let awaits_cloud_provider = waits && has_cloud_taint;
            let state =
                NodeState::Found { addresses, awaits_cloud_provider, renew_annotation: None };
            NodeReport { state, ..NodeReport::default() }
        };
        let (sender, node) = watch::channel(report(&observed.borrow_and_update()));
        self.assemble(signer, pacing, node).with(async move {
            while observed.changed().await.is_ok() {
                sender.send_replace(report(&observed.borrow_and_update()));
            }
            // The manager may not have read the last addresses yet.
            sender.closed().await;
        })
    }

    pub(super) fn without_node(self, signer: impl Signer) -> Built {
        self.assemble(signer, Pacing::Shared, watch::channel(NodeReport::default()).1)
    }

    /// The manager serves what the folder holds from here on, before its task is first polled.
    pub(super) fn assemble(
        self,
        signer: impl Signer,
        pacing: Pacing,
        node: watch::Receiver<NodeReport>,
    ) -> Built {
        let Self { builder, profile, metrics, stored, current, .. } = self;
        let Builder { node_name, clock, provider, sidecar, .. } = builder;
        let files = Files {
            folder: SharedFolder::new(self.folder),
            signer_ca: self.signer_ca,
            read_kubeconfig: self.read_kubeconfig,
            write_kubeconfig: self.write_kubeconfig,
            provider,
        };
        let settings = Settings {
            profile,
            pacing,
            gates: builder.gates,
            wants_placeholder: sidecar.make_placeholder.is_some(),
            is_beside_kubelet: sidecar.is_beside_kubelet,
            is_guest: sidecar.folder.is_guest,
            writes_kubeconfig: files.write_kubeconfig.is_some(),
        };
        let (inspection, now) = (files.inspect_now(), clock.now());
        let rotation =
            Rotation::new(settings, node_name, stored, inspection, now, crypto::jitter());

        let (status, watched) = watch::channel(Status::of(&rotation, now));
        if let Some(metrics) = &metrics {
            let (watched, clock) = (watched.clone(), clock.clone());
            metrics.report(move || {
                let is_alive = watched.has_changed().is_ok();
                is_alive.then(|| watched.borrow().sample(clock.wall()))
            });
        }
        current.set(rotation.served());
        let manager = Manager {
            status: watched,
            resolver: Arc::new(Resolver(current.clone())),
            orders: Arc::default(),
            #[cfg(feature = "kube")]
            api: self.api,
        };
        let executor = Executor {
            profile,
            rotation,
            // Somebody is waiting for a guest, and the kubelet may get its own pair at any moment.
            wake_up: if settings.is_guest { Duration::from_secs(1) } else { WAKE_UP },
            clock,
            files: Arc::new(files),
            signer: Arc::new(signer),
            try_answer: self.try_answer,
            call: None,
            key_type: builder.key_type,
            lifetime: builder.lifetime,
            make_placeholder: sidecar.make_placeholder,
            current,
            status,
            metrics,
            log: ConditionLog::default(),
        };
        Built {
            #[cfg(feature = "cli")]
            folder: executor.files.folder.clone(),
            task: Task(Box::pin(executor.run(node, manager.orders.clone()))),
            manager,
        }
    }
}

impl Built {
    /// Adds work that lives and dies with the manager.
    pub(super) fn with(self, more: impl Future<Output = ()> + Send + 'static) -> Self {
        let mut task = self.task;
        let both = async move {
            tokio::select! {
                // The addition goes first, so that what it has for the manager is there at the
                // first poll.
                biased;
                () = more => task.await,
                () = &mut task => {}
            }
        };
        Self { task: Task(Box::pin(both)), ..self }
    }
}

impl From<Built> for (Manager, Task) {
    fn from(built: Built) -> Self {
        (built.manager, built.task)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("node_name", &self.node_name)
            .field("cert_dir", &self.cert_dir)
            .finish_non_exhaustive()
    }
}
