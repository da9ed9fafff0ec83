//! The manager through its public API, with the in-memory signer and tokio's paused clock.

mod answers;
mod axum;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod hosts;
mod lifecycle;
mod metrics;

use std::path::PathBuf;
use std::time::Duration;

use kubelet_certs::node::{AddressType, NodeAddress};
use kubelet_certs::testing::{Clock, MemorySigner};
use kubelet_certs::{Builder, Certificate, Manager, Metrics, Reason, Status};
use prometheus::{Registry, TextEncoder};
use tokio::sync::watch;
use tokio::task::JoinHandle;

const IP: &str = "192.0.2.10";
const ERRORS: &str = "kubelet_server_expiration_renew_errors";
const TTL: &str = "kubelet_certificate_manager_server_ttl_seconds";

/// What outlives a manager: its folder, its signer, its Node's addresses and its registry.
struct Node {
    scratch: tempfile::TempDir,
    clock: Clock,
    signer: MemorySigner,
    addresses: watch::Sender<Vec<NodeAddress>>,
    registry: Registry,
    metrics: Metrics,
}

struct Running {
    manager: Manager,
    task: JoinHandle<()>,
}

impl Node {
    fn new(signer: fn(&Clock) -> Result<MemorySigner, kubelet_certs::Error>) -> Self {
        let (clock, registry) = (Clock::new(), Registry::new());
        let node = Self {
            scratch: tempfile::tempdir().unwrap(),
            signer: signer(&clock).unwrap(),
            addresses: watch::Sender::default(),
            metrics: Metrics::register(&registry).unwrap(),
            clock,
            registry,
        };
        node.set_ips(&[IP]);
        node
    }

    fn folder(&self) -> PathBuf {
        self.scratch.path().join("pki")
    }

    fn set_ips(&self, ips: &[&str]) {
        let ips = ips.iter().map(|ip| NodeAddress::new(AddressType::InternalIP, *ip));
        self.addresses
            .send_replace(ips.chain([NodeAddress::new(AddressType::Hostname, "node-a")]).collect());
    }

    fn builder(&self) -> Builder {
        Manager::builder("Node-A").cert_dir(self.folder()).clock(&self.clock).metrics(&self.metrics)
    }

    fn start(&self) -> Running {
        self.start_with(self.builder())
    }

    fn start_with(&self, builder: Builder) -> Running {
        let (manager, task) =
            builder.build(self.signer.clone(), self.addresses.subscribe()).unwrap();
        Running { manager, task: tokio::spawn(task) }
    }

    fn start_standalone(&self, builder: Builder) -> Running {
        let (manager, task) = builder.build_standalone(self.addresses.subscribe()).unwrap();
        Running { manager, task: tokio::spawn(task) }
    }

    async fn grant(&self, index: usize) {
        let request = self.signer.request(index).await;
        self.signer.answer(&request, self.signer.issue(&request));
    }

    fn metric(&self, series: &str) -> Option<f64> {
        common::sample(
            &TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap(),
            series,
        )
    }
}

impl Running {
    async fn until(&self, reached: impl Fn(&Status) -> bool) -> Status {
        let mut manager = self.manager.clone();
        let waiting = async {
            while !reached(&manager.status()) {
                manager.changed().await.unwrap();
            }
        };
        let in_time = tokio::time::timeout(Duration::from_hours(48), waiting).await;
        in_time.unwrap_or_else(|_| panic!("stuck at {}", self.manager.status()));
        self.manager.status()
    }

    async fn reaches(&self, reason: Reason) -> Status {
        self.until(|status| status.reason() == reason).await
    }

    async fn replaces(&self, old: &Certificate) -> Certificate {
        self.until(|status| status.certificate().is_some_and(|new| new != old)).await;
        self.manager.certificate().unwrap()
    }

    /// Whether a client that trusts `ca` verifies `host` through the resolver.
    fn verifies(&self, ca: &str, host: &str) -> bool {
        let server = common::tls::server(self.manager.resolver());
        common::tls::connect(&common::tls::client(ca, None), &server, host).is_ok()
    }

    /// Stops it wherever it waits, as a kill would.
    async fn kill(self) {
        pass(Duration::from_millis(1)).await;
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

/// Lets this much of the paused clock go by.
async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
}
