//! A manager's settings, and the three ways to start one.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use tokio::sync::{Notify, watch};

use super::driver::{Driver, RunState, Settings};
use super::keeper::Keeper;
use super::{Manager, NodeFeed, NodeState, SharedFolder, Status, Task};
use crate::certificate::{Pair, Trust};
use crate::clock::Clock;
use crate::node::{self, NodeAddress};
use crate::rotation::{Pacing, Rotation};
use crate::signer::Standalone;
use crate::store::{Access, Folder, Found};
use crate::{Error, FeatureGates, KeyType, Metrics, Signer, crypto};

/// Sets up a [`Manager`].
///
/// Each `build` method reads the folder before it returns, so a stored certificate is served from
/// the first moment. It fails if a setting is not valid, if another manager has the folder, or if
/// the folder holds no certificate and cannot be written.
#[must_use]
pub struct Builder {
    node_name: Option<String>,
    cert_dir: Option<PathBuf>,
    signer_ca: Option<PathBuf>,
    settings: Settings,
    provider: Arc<CryptoProvider>,
    pub(crate) clock: Clock,
    pub(crate) split_files: Option<Access>,
    #[cfg(feature = "kube")]
    wait_for_cloud_provider: bool,
}

/// A manager whose settings are checked and whose folder is locked, and which has no signer yet.
pub(crate) struct Opened {
    pub(crate) folder: Option<Folder>,
    pub(crate) stored: Option<Pair>,
    found: Found,
    trust: Option<Trust>,
    builder: Builder,
}

/// A manager, with the folder that the command's sidecar shares with it.
pub(crate) struct Built {
    pub(crate) manager: Manager,
    pub(crate) task: Task,
    pub(crate) folder: SharedFolder,
}

impl Builder {
    /// With no name, the cluster's credentials give it.
    pub(crate) fn new(node_name: Option<String>) -> Self {
        Self {
            node_name,
            cert_dir: None,
            signer_ca: None,
            settings: Settings {
                gates: FeatureGates::default(),
                key_type: KeyType::default(),
                lifetime: None,
                metrics: None,
            },
            provider: crypto::provider(),
            clock: Clock::system(),
            split_files: None,
            #[cfg(feature = "kube")]
            wait_for_cloud_provider: false,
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
        self.settings.gates = gates;
        self
    }

    /// The type of new keys.
    pub fn key_type(mut self, key_type: KeyType) -> Self {
        self.settings.key_type = key_type;
        self
    }

    /// The lifetime to ask for: at least a second, and 10 minutes in a cluster. By default the
    /// signer decides.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.settings.lifetime = Some(lifetime);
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
        self.settings.metrics = Some(metrics.clone());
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

    /// In a cluster, also withholds the request while the Node has the
    /// `node.cloudprovider.kubernetes.io/uninitialized` taint.
    #[cfg(feature = "kube")]
    pub fn wait_for_cloud_provider(mut self, wait: bool) -> Self {
        self.wait_for_cloud_provider = wait;
        self
    }

    /// A manager that follows its Node and asks certificates.k8s.io, with the node's own
    /// credentials. The kubeconfig and the files that it names are waited for, and are read again
    /// as they change.
    #[cfg(feature = "kube")]
    pub fn build_for_cluster(
        self,
        kubeconfig: impl Into<PathBuf>,
    ) -> Result<(Manager, Task), Error> {
        let source = crate::cluster::Source::file(kubeconfig.into());
        Ok(self.open_for_cluster(&source)?.for_cluster(source).into())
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
        Ok(self.open()?.standalone(addresses)?.into())
    }

    #[cfg(feature = "kube")]
    pub(crate) fn open_for_cluster(self, source: &crate::cluster::Source) -> Result<Opened, Error> {
        if self.settings.lifetime.is_some_and(|lifetime| lifetime < Duration::from_mins(10)) {
            return Err(Error::invalid(
                "the API server takes no lifetime under 10m; ask for at least that",
            ));
        }
        match source.load(&self.provider) {
            Err(error) if error.kind() != crate::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.open()
    }

    /// Checks every setting before it touches the folder.
    pub(crate) fn open(mut self) -> Result<Opened, Error> {
        self.node_name = self.node_name.as_deref().map(node::node_name).transpose()?;
        let allowed = Duration::from_secs(1)..=Duration::from_secs(i32::MAX as u64);
        if self.settings.lifetime.is_some_and(|lifetime| !allowed.contains(&lifetime)) {
            return Err(Error::invalid("the lifetime is out of range; ask for 1s to 68 years"));
        }
        let trust =
            self.signer_ca.as_deref().map(|path| Trust::read(path, &self.provider)).transpose()?;
        let open =
            |path| Folder::open(path, self.provider.clone(), self.split_files, self.clock.wall());
        let (folder, found) = self.cert_dir.as_deref().map(open).transpose()?.unzip();
        let mut found = found.unwrap_or_default();
        Ok(Opened { folder, stored: found.current.take(), found, trust, builder: self })
    }
}

impl Opened {
    #[cfg(feature = "kube")]
    pub(crate) fn for_cluster(self, source: crate::cluster::Source) -> Built {
        use crate::cluster::{Api, CsrSigner, OwnNode, report_events};

        let api = Api::new(source, self.builder.provider.clone());
        let (sender, feed) = watch::channel(NodeFeed::default());
        let own_node = OwnNode {
            api: api.clone(),
            name: self.builder.node_name.clone(),
            wait_for_cloud_provider: self.builder.wait_for_cloud_provider,
            feed: sender,
        };
        let built = self.assemble(CsrSigner(api.clone()), Pacing::Shared, feed.clone());
        let events = report_events(api.clone(), built.manager.clone(), feed);
        built.with(own_node.follow()).with(events).with(api.refresh_credentials())
    }

    pub(crate) fn standalone(
        mut self,
        addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Result<Built, Error> {
        let (Some(folder), None) = (&mut self.folder, &self.trust) else {
            return Err(Error::invalid(
                "the standalone CA needs a certificate folder, and no other signer CA",
            ));
        };
        let signer = Standalone::open(folder, self.builder.clock.clone())?;
        self.trust = Some(signer.trust()?);
        Ok(self.with_addresses(signer, Pacing::Local, addresses))
    }

    fn with_addresses(
        self,
        signer: impl Signer,
        pacing: Pacing,
        mut addresses: watch::Receiver<Vec<NodeAddress>>,
    ) -> Built {
        let (sender, feed) = watch::channel(NodeFeed::default());
        addresses.mark_changed();
        let found = |addresses| NodeState::Found { addresses, awaits_cloud_provider: false };
        sender.send_modify(|feed| feed.node = found(addresses.borrow().clone()));
        self.assemble(signer, pacing, feed).with(async move {
            while addresses.changed().await.is_ok() {
                sender.send_modify(|feed| feed.node = found(addresses.borrow_and_update().clone()));
            }
            // The manager may not have read the last addresses yet.
            sender.closed().await;
        })
    }

    fn assemble(
        self,
        signer: impl Signer,
        pacing: Pacing,
        feed: watch::Receiver<NodeFeed>,
    ) -> Built {
        let Self { folder, stored, found, trust, builder } = self;
        let (sender, status) = watch::channel(Status::starting());
        if let Some(metrics) = &builder.settings.metrics {
            metrics.report(status.clone(), builder.clock.clone());
        }
        let mut manager =
            Manager { status, resolver: Arc::default(), renew: Arc::new(Notify::new()) };
        let folder = SharedFolder::new(folder);
        let mut driver = Driver {
            rotation: Rotation::new(pacing, crypto::jitter()),
            keeper: Keeper {
                stored,
                pending: found.pending,
                answer: None,
                node_name: builder.node_name,
                trust,
                trust_file: builder.signer_ca,
                provider: builder.provider,
                resolver: manager.resolver.clone(),
            },
            folder: folder.clone(),
            signer: Arc::new(signer),
            settings: builder.settings,
            clock: builder.clock,
            status: sender,
            state: RunState::default(),
        };
        driver.restore(found.refusal);
        manager.status.mark_unchanged();
        let task = Task(Box::pin(driver.run(feed, manager.renew.clone())));
        Built { manager, task, folder }
    }
}

impl Built {
    fn with(self, more: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { task: self.task.with(more), ..self }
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
