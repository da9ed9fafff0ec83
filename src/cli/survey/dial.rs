//! Dials nodes, from here and through the API server, as many at once as there is room for.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use kube::api::GetParams;
use rustix::process::{Resource, getrlimit};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::time::timeout;

use super::probe::Prober;
use crate::cli::diagnosis::{Evidence, Order, OtherAddress};
use crate::cli::view::{Handshake, KubeletSettings, Node, RelayFailure, Relayed, is_from_kubelet};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, path_segment};
use crate::node::{AddressType, Endpoint};
use crate::text;

pub(crate) struct Dialler {
    api: Api,
    order: Order,
    prober: Prober,
    timeout: Duration,
    /// One permit for each file that dials may have open.
    files: Semaphore,
    relays: Semaphore,
    /// Signatures are checked in turn, so that a backlog of them does not hold up a handshake.
    signatures: Mutex<()>,
    /// Cleared once the API server refuses to relay for us, so that it is not asked for each node.
    may_relay: AtomicBool,
    /// How many certain failures were asked about.
    refined: AtomicUsize,
    /// How many relayed dials got no answer.
    silences: AtomicUsize,
}

impl Dialler {
    pub(crate) fn new(api: Api, order: Order, timeout: Duration) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let files = limit.saturating_sub(OTHER_FILES).clamp(FILES_FOR_A_NAME.into(), MOST_FILES);
        Self {
            api,
            order,
            prober: Prober::new(timeout, true),
            timeout,
            files: Semaphore::new(files as usize),
            relays: Semaphore::new(RELAYS_AT_ONCE),
            signatures: Mutex::new(()),
            may_relay: AtomicBool::new(true),
            refined: AtomicUsize::new(0),
            silences: AtomicUsize::new(0),
        }
    }

    /// Until the guard is dropped, dials go on but none that was answered returns.
    pub(super) async fn postpone_signatures(&self) -> MutexGuard<'_, ()> {
        self.signatures.lock().await
    }

    /// Dials from here. A guessed order that picks a name is not relied on: most API servers dial
    /// the InternalIP, so that is dialled too.
    pub(crate) async fn direct(&self, node: Node) -> Evidence {
        let mut evidence = Evidence::new(node);
        let Some(first) = evidence.node.endpoint(&self.order.types) else {
            return evidence;
        };
        let by_ip = evidence.node.endpoint(&[AddressType::InternalIP]);
        let Some(second) = by_ip.filter(|it| self.order.is_guess && it.host != first.host) else {
            evidence.direct = Some(self.shake_hands(&first).await);
            evidence.endpoint = Some(first);
            return evidence;
        };
        let (at_first, at_second) =
            tokio::join!(self.shake_hands(&first), self.shake_hands(&second));
        let mut dials = [(first, at_first), (second, at_second)];
        dials.sort_by_key(|(_, handshake)| !handshake.was_answered());
        let [(endpoint, handshake), (other, at_other)] = dials;
        evidence.other_address = OtherAddress::between(&handshake, &at_other, other.host);
        Evidence { endpoint: Some(endpoint), direct: Some(handshake), ..evidence }
    }

    /// Has the API server dial. Unless that settles it, the certificate is looked at from here too.
    pub(super) async fn relayed(&self, node: Node, api_servers_verify: bool) -> Evidence {
        let mut evidence = Evidence::new(node);
        let outcome = self.relay(&evidence.node.name).await;
        let mut endpoint = evidence.node.endpoint(&self.order.types);
        let mut is_known = !self.order.is_guess;
        let is_worth_a_look = match &outcome {
            Relayed::Reached => !api_servers_verify,
            Relayed::Failed(failure) => {
                if let Some(address) = failure.dialled(&evidence.node.addresses) {
                    endpoint = evidence.node.endpoint(&[address.kind]);
                    is_known = true;
                }
                failure.is_about_certificate()
            }
            Relayed::Forbidden(_) => false,
        };
        if let Some(endpoint) = endpoint.as_ref().filter(|_| is_worth_a_look) {
            evidence.direct = Some(self.shake_hands(endpoint).await);
        }
        evidence.endpoint = endpoint.filter(|_| is_known || evidence.served().is_some());
        evidence.relayed = Some(outcome);
        evidence
    }

    /// Asks the API server about a node that failed, and then the kubelet for its settings.
    /// Where the answer is certain this only refines the cure, so only so many are asked.
    pub(super) async fn ask_further(&self, evidence: &mut Evidence, is_doubtful: bool) {
        let is_enough =
            !is_doubtful && self.refined.fetch_add(1, Ordering::Relaxed) >= MOST_REFINED;
        if is_enough || self.silences.load(Ordering::Relaxed) >= RELAYS_AT_ONCE {
            return;
        }
        let name = &evidence.node.name;
        if evidence.relayed.is_none() && self.may_relay.load(Ordering::Relaxed) {
            let outcome = self.relay(name).await;
            // Its complaint shows which address it dials, and that ends the guessing.
            if let Relayed::Failed(failure) = &outcome
                && let Some(address) = failure.dialled(&evidence.node.addresses)
                && let Some(endpoint) = evidence.node.endpoint(&[address.kind])
                && self.order.is_guess
                && evidence.endpoint.as_ref() != Some(&endpoint)
            {
                evidence.direct = Some(self.shake_hands(&endpoint).await);
                evidence.endpoint = Some(endpoint);
            }
            evidence.relayed = Some(outcome);
        }
        if evidence.relayed == Some(Relayed::Reached) {
            let _turn = self.relays.acquire().await;
            let settings = timeout(self.timeout, read_kubelet_settings(&self.api, name)).await;
            evidence.settings = settings.ok().and_then(Result::ok);
        }
    }

    async fn shake_hands(&self, endpoint: &Endpoint) -> Handshake {
        let is_ip = endpoint.host.parse::<IpAddr>().is_ok();
        let files = self.files.acquire_many(if is_ip { 1 } else { FILES_FOR_A_NAME }).await;
        // Boxed, so that the thousands that wait for their turn hold no room for a connection.
        let dialled = Box::pin(self.prober.dial(&endpoint.host, endpoint.port)).await;
        drop(files);
        if dialled.has_signature() {
            let _turn = self.signatures.lock().await;
            return dialled.conclude();
        }
        dialled.conclude()
    }

    async fn relay(&self, node: &str) -> Relayed {
        let _turn = self.relays.acquire().await;
        // Boxed for the same reason as a dial.
        Box::pin(self.relay_now(node)).await
    }

    async fn relay_now(&self, node: &str) -> Relayed {
        let failed = |words: &str| Relayed::Failed(RelayFailure::unexplained(words.to_owned()));
        let Ok(connection) = self.api.connection().await else { return failed("no connection") };
        let call = connection.send(node_proxy(node).get("healthz", &GetParams::default()));
        match timeout(self.timeout, call).await {
            Ok(Ok(_)) => Relayed::Reached,
            // The kubelet's own refusal came through a handshake that worked.
            Ok(Err(ApiError::Refused { is_status: false, message, .. }))
                if is_from_kubelet(&message) =>
            {
                Relayed::Reached
            }
            Ok(Err(error)) if matches!(error.code(), Some(401 | 403)) => {
                self.may_relay.store(false, Ordering::Relaxed);
                Relayed::Forbidden(error.to_string())
            }
            Ok(Err(ApiError::Refused { is_status: true, message, .. })) => {
                Relayed::Failed(RelayFailure::parse(&message))
            }
            Ok(Err(ApiError::Refused { code, .. })) => failed(&format!("status {code}")),
            Ok(Err(_)) | Err(_) => {
                self.silences.fetch_add(1, Ordering::Relaxed);
                failed("no answer in time")
            }
        }
    }
}

/// What a running kubelet's `configz` shows. It takes the right to get `nodes/proxy`, and an API
/// server that accepts the kubelet's certificate or does not verify it.
pub(super) async fn read_kubelet_settings(
    api: &Api,
    node: &str,
) -> Result<KubeletSettings, ApiError> {
    let settings = read_configz::<KubeletSettings>(api, node).await?;
    Ok(KubeletSettings { tls_cert_file: text::printable(&settings.tls_cert_file), ..settings })
}

/// All of `configz`, in a form that may be shown in a pod's arguments.
pub(crate) async fn read_running_configuration(api: &Api, node: &str) -> Option<Value> {
    /// A kubelet's is some 3 KB, and an argument can have 128 KiB.
    const LONGEST: usize = 32 * 1024;
    const ANSWER: Duration = Duration::from_secs(10);

    let raw = timeout(ANSWER, read_configz::<Box<RawValue>>(api, node)).await.ok()?.ok()?;
    let text = Some(raw.get()).filter(|text| text.len() <= LONGEST)?;
    let mut fields = serde_json::from_str::<serde_json::Map<_, _>>(text).ok()?;
    // It may hold a password.
    fields.remove("staticPodURLHeader");
    Some(fields.into())
}

async fn read_configz<T: DeserializeOwned>(api: &Api, node: &str) -> Result<T, ApiError> {
    #[derive(Deserialize)]
    struct Configz<T> {
        kubeletconfig: T,
    }

    let request = node_proxy(node).get("configz", &GetParams::default());
    Ok(api.call::<Configz<T>>(request).await?.kubeletconfig)
}

fn node_proxy(node: &str) -> kube::core::Request {
    kube::core::Request::new(format!("{NODES}/{}/proxy", path_segment(node)))
}

/// Kept back for the API's connections, the runtime and the standard streams.
const OTHER_FILES: u64 = 96;
/// More handshakes at once would keep each other waiting for the processor until they timed out.
const MOST_FILES: u64 = 2048;
/// A look-up opens files of its own, and can outlive the dial that it was for.
const FILES_FOR_A_NAME: u32 = 4;
const RELAYS_AT_ONCE: usize = 32;
const MOST_REFINED: usize = 500;
