//! Dials nodes, from here and through the API server, as many at once as there is room for.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kube::api::GetParams;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::assumptions::Order;
use super::evidence::{Evidence, Node, Relayed};
use super::{KubeletSettings, relayed};
use crate::cli::probe::Prober;
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, path_segment};
use crate::node::Endpoint;

pub(super) struct Dialler {
    api: Api,
    order: Order,
    prober: Prober,
    timeout: Duration,
    /// One permit for each file that dials may have open.
    files: Semaphore,
    relays: Semaphore,
    /// Cleared once the API server refuses to relay for us, so that it is not asked for each node.
    may_relay: AtomicBool,
}

impl Dialler {
    pub(super) fn new(api: Api, order: Order, timeout: Duration) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let files = limit.saturating_sub(OTHER_FILES).clamp(FILES_FOR_A_NAME.into(), MOST_FILES);
        Self {
            api,
            order,
            prober: Prober::new(timeout, true),
            timeout,
            files: Semaphore::new(files as usize),
            relays: Semaphore::new(RELAYS_AT_ONCE),
            may_relay: AtomicBool::new(true),
        }
    }

    /// Dials from here.
    pub(super) async fn direct(&self, node: Node) -> Evidence {
        let mut evidence = Evidence::new(node);
        if let Some(endpoint) = evidence.node.endpoint(&self.order.types) {
            self.shake_hands(&mut evidence, endpoint).await;
        }
        evidence
    }

    /// Has the API server dial. Unless that settles it, the certificate is looked at from here too.
    pub(super) async fn relayed(&self, node: Node, api_servers_verify: bool) -> Evidence {
        let mut evidence = Evidence::new(node);
        let outcome = self.relay(&evidence.node.name).await;
        let mut endpoint = evidence.node.endpoint(&self.order.types);
        let mut is_known = !self.order.is_guess;
        let is_worth_a_look = match &outcome {
            Relayed::Reached => !api_servers_verify,
            Relayed::Failed(words) => {
                let dialled = relayed::dialled(words, &evidence.node.addresses);
                if let Some(address) = dialled {
                    endpoint = evidence.node.endpoint(&[address.kind]);
                    is_known = true;
                }
                words.contains("x509:")
            }
            Relayed::Forbidden(_) => false,
        };
        if let Some(endpoint) = endpoint.clone().filter(|_| is_worth_a_look) {
            self.shake_hands(&mut evidence, endpoint).await;
        }
        evidence.endpoint = endpoint.filter(|_| is_known || evidence.served().is_some());
        evidence.relayed = Some(outcome);
        evidence
    }

    /// Asks the API server about a node that failed, and then the kubelet for its settings.
    pub(super) async fn ask_further(&self, evidence: &mut Evidence) {
        let name = &evidence.node.name;
        if evidence.relayed.is_none() && self.may_relay.load(Ordering::Relaxed) {
            evidence.relayed = Some(self.relay(name).await);
        }
        if evidence.relayed == Some(Relayed::Reached) {
            let _turn = self.relays.acquire().await;
            let settings = timeout(self.timeout, KubeletSettings::read(&self.api, name)).await;
            evidence.settings = settings.ok().and_then(Result::ok);
        }
    }

    async fn shake_hands(&self, evidence: &mut Evidence, endpoint: Endpoint) {
        let is_ip = endpoint.host.parse::<IpAddr>().is_ok();
        let _files = self.files.acquire_many(if is_ip { 1 } else { FILES_FOR_A_NAME }).await;
        evidence.direct = Some(self.prober.shake_hands(&endpoint.host, endpoint.port).await);
        evidence.endpoint = Some(endpoint);
    }

    async fn relay(&self, node: &str) -> Relayed {
        let _turn = self.relays.acquire().await;
        let proxy = kube::core::Request::new(format!("{NODES}/{}/proxy", path_segment(node)));
        let connection = match self.api.connection().await {
            Ok(connection) => connection,
            Err(error) => return Relayed::Failed(error.to_string()),
        };
        let call = connection.send(proxy.get("healthz", &GetParams::default()));
        match timeout(self.timeout, call).await {
            Ok(Ok(_)) => Relayed::Reached,
            // The kubelet's own refusal came through a handshake that worked.
            Ok(Err(ApiError::Refused { is_status: false, message, .. }))
                if relayed::is_from_kubelet(&message) =>
            {
                Relayed::Reached
            }
            Ok(Err(error)) if matches!(error.code(), Some(401 | 403)) => {
                self.may_relay.store(false, Ordering::Relaxed);
                Relayed::Forbidden(error.to_string())
            }
            Ok(Err(ApiError::Refused { message, .. })) => {
                Relayed::Failed(crate::text::printable(&message))
            }
            Ok(Err(_)) | Err(_) => Relayed::Failed("nothing in time".to_owned()),
        }
    }
}

/// Kept back for the API's connections, the runtime and the standard streams.
const OTHER_FILES: u64 = 96;
/// More handshakes at once would keep each other waiting for the processor until they timed out.
const MOST_FILES: u64 = 2048;
/// A look-up opens files of its own, and can outlive the dial that it was for.
const FILES_FOR_A_NAME: u32 = 4;
const RELAYS_AT_ONCE: usize = 32;
