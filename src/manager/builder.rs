//! A manager's settings, and the ways to start one with no cluster.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use tokio::sync::{Notify, watch};

use super::executor::{Executor, MakePlaceholder};
use super::files::{Files, SharedFolder, SignerCa};
use super::standalone::Standalone;
use super::{Manager, Status, Task};
use crate::certificate::{Pair, Profile, Trust};
use crate::clock::Clock;
use crate::condition::ConditionLog;
use crate::node::{self, NodeAddress};
use crate::rotation::{Kubeconfig, NodeReport, NodeState, Pacing, Rotation, Settings};
use crate::store::{Access, Folder};
use crate::{Error, FeatureGates, KeyType, Metrics, Signer, crypto};

/// Sets up a [`Manager`].
///
/// Each `build` method reads the folder before it returns, so a stored certificate is served from
/// the first moment. It fails if a setting is not valid, if another manager has the folder, or if
/// the folder holds no certificate and cannot be written.
#[must_use]
pub struct Builder {
    pub(super) node_name: Option<String>,
    cert_dir: Option<PathBuf>,
    signer_ca: Option<PathBuf>,
    gates: FeatureGates,
    key_type: KeyType,
    pub(super) lifetime: Option<Duration>,
    metrics: Option<Metrics>,
    pub(super) provider: Arc<CryptoProvider>,
    clock: Clock,
    #[cfg(feature = "kube")]
    pub(super) wait_for_cloud_provider: bool,
    pub(crate) sidecar: SidecarOptions,
}

/// The settings for running beside a kubelet, which a host that is one has no use for.
#[derive(Default)]
pub(crate) struct SidecarOptions {
    /// Who may read the separate key file, if separate files are wanted.
    pub(crate) split_files: Option<Access>,
    pub(crate) make_placeholder: Option<MakePlaceholder>,
    /// A stock kubelet that has stored a pair in the folder may still be renewing it.
    pub(crate) is_beside_kubelet: bool,
}

/// A manager whose settings are checked and whose folder is locked, and which has no signer yet.
pub(super) struct Opened {
    pub(super) builder: Builder,
    folder: Option<Folder>,
    stored: Option<Pair>,
    signer_ca: Option<SignerCa>,
    pub(super) read_kubeconfig: Option<Box<dyn Fn() -> Kubeconfig + Send + Sync>>,
}

/// A manager, with the folder that a sidecar shares with it.
pub(crate) struct Built {
    pub(crate) manager: Manager,
    pub(crate) task: Task,
    #[cfg(feature = "cli")]
    pub(crate) folder: SharedFolder,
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
            #[cfg(feature = "kube")]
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
        Ok(self.open()?.with_addresses(signer, Pacing::Shared, addresses).into())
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
        let mut opened = self.open()?;
        let (Some(folder), None) = (&mut opened.folder, &opened.signer_ca) else {
            return Err(Error::invalid(
                "the standalone CA needs a certificate folder, and no other signer CA",
            ));
        };
        let signer = Standalone::open(folder, opened.builder.clock.clone())?;
        opened.signer_ca = Some(SignerCa::Fixed(signer.trust()?));
        Ok(opened.with_addresses(signer, Pacing::Local, addresses))
    }

    /// Checks every setting before it touches the folder.
    pub(super) fn open(mut self) -> Result<Opened, Error> {
        self.node_name = self.node_name.as_deref().map(node::node_name).transpose()?;
        let allowed = Duration::from_secs(1)..=Duration::from_secs(i32::MAX as u64);
        if self.lifetime.is_some_and(|lifetime| !allowed.contains(&lifetime)) {
            return Err(Error::invalid("the lifetime is out of range; ask for 1s to 68 years"));
        }
        if let Some(path) = &self.signer_ca {
            Trust::read(path, &self.provider)?;
        }
        let (folder, stored) = match &self.cert_dir {
            Some(path) => {
                let (provider, split) = (self.provider.clone(), self.sidecar.split_files);
                let (folder, stored) = Folder::open(path, provider, split, self.clock.wall())?;
                (Some(folder), stored)
            }
            None => (None, None),
        };
        let signer_ca = self.signer_ca.clone().map(SignerCa::File);
        Ok(Opened { builder: self, folder, stored, signer_ca, read_kubeconfig: None })
    }
}

impl Opened {
    fn with_addresses(
        self,
        signer: impl Signer,
        pacing: Pacing,
        mut addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Built {
        let report = |addresses: &Vec<NodeAddress>| NodeReport {
            state: NodeState::with_addresses(addresses.clone()),
            ..NodeReport::default()
        };
        let (sender, node) = watch::channel(report(&addresses.borrow_and_update()));
        self.assemble(signer, pacing, node).with(async move {
            while addresses.changed().await.is_ok() {
                sender.send_replace(report(&addresses.borrow_and_update()));
            }
            // The manager may not have read the last addresses yet.
            sender.closed().await;
        })
    }

    /// The manager serves what the folder holds from here on, before its task is first polled.
    pub(super) fn assemble(
        self,
        signer: impl Signer,
        pacing: Pacing,
        node: watch::Receiver<NodeReport>,
    ) -> Built {
        let Self { builder, folder, stored, signer_ca, read_kubeconfig } = self;
        let Builder { node_name, clock, provider, metrics, sidecar, .. } = builder;
        let files =
            Files { folder: SharedFolder::new(folder), signer_ca, read_kubeconfig, provider };
        let settings = Settings {
            profile: Profile::SERVING,
            pacing,
            gates: builder.gates,
            wants_placeholder: sidecar.make_placeholder.is_some(),
            is_beside_kubelet: sidecar.is_beside_kubelet,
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
        let manager =
            Manager { status: watched, resolver: Arc::default(), renew: Arc::new(Notify::new()) };
        manager.resolver.serve(rotation.served());
        let executor = Executor {
            rotation,
            clock,
            files: Arc::new(files),
            signer: Arc::new(signer),
            call: None,
            key_type: builder.key_type,
            lifetime: builder.lifetime,
            make_placeholder: sidecar.make_placeholder,
            resolver: manager.resolver.clone(),
            status,
            metrics,
            log: ConditionLog::default(),
        };
        Built {
            #[cfg(feature = "cli")]
            folder: executor.files.folder.clone(),
            task: Task(Box::pin(executor.run(node, manager.renew.clone()))),
            manager,
        }
    }
}

impl Built {
    /// Adds work that lives and dies with the manager.
    pub(super) fn with(self, more: impl Future<Output = ()> + Send + 'static) -> Self {
        // The addition goes first, so that what it has for the manager is there at the first poll.
        let task = self.task;
        Self { task: Task(Box::pin(async { tokio::join!(biased; more, task).1 })), ..self }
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
