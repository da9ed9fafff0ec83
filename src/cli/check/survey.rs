//! Gathers the evidence: Nodes, their requests, and a dial of each.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use kube::api::GetParams;

use super::Report;
use super::api_server::ApiServers;
use super::diagnosis::{Dial, Evidence, diagnose, is_from_kubelet, relayed_fault};
use super::requests::newest_requests;
use crate::certificate::Trust;
use crate::cli::approver::Policy;
use crate::cli::approver::objects::{NODES, Node};
use crate::cli::probe::Prober;
use crate::cluster::{Api, ApiError, Selection, path_segment};
use crate::condition::Condition;
use crate::node::{self, AddressType, Endpoint};
use crate::{Error, Reason, crypto, text};

pub(crate) struct Survey {
    pub(crate) api: Api,
    /// With none, every Node that the selector matches.
    pub(crate) nodes: Vec<String>,
    pub(crate) selector: Option<String>,
    /// With none, what the API server's pods show.
    pub(crate) address_types: Vec<AddressType>,
    /// With none, the kubeconfig's CA.
    pub(crate) authority: Option<PathBuf>,
    pub(crate) via_api_server: bool,
    pub(crate) timeout: Duration,
    pub(crate) policy: Policy,
}

impl Survey {
    /// `progress` is told how many nodes are done, and of how many.
    pub(crate) async fn run(
        &self,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Report, Error> {
        let (trust, authority) = self.trust().await?;
        let nodes = self.nodes().await?;
        let mut notes = Vec::new();
        let api_servers = ApiServers::read(&self.api).await;
        let (address_types, address_types_from) = match (&self.address_types, &api_servers) {
            (given, _) if !given.is_empty() => {
                (given.clone(), "from --kubelet-preferred-address-types")
            }
            (_, Some(pods)) if pods.agree => {
                (pods.address_types.clone(), "as the API server's pods show")
            }
            (_, Some(pods)) => (
                pods.address_types.clone(),
                "as the first API server's pod shows; the others differ",
            ),
            (_, None) => (
                AddressType::DEFAULT_PREFERENCE.to_vec(),
                "the API server's default, as its pods cannot be seen",
            ),
        };
        let mut requests = newest_requests(&self.api, &self.policy).await.unwrap_or_else(|error| {
            notes.push(format!("requests are left out: {error}"));
            HashMap::new()
        });

        let total = nodes.len();
        let prober = Prober::new(self.timeout, true);
        let dial = async |node: Node| {
            let Node { metadata, status, .. } = &node;
            let dial = match node::endpoint(
                &metadata.name,
                &status.addresses,
                node.kubelet_port(),
                &address_types,
            ) {
                Some(endpoint) => {
                    Some((endpoint.clone(), self.dial(&metadata.name, &endpoint, &prober).await?))
                }
                None => None,
            };
            Ok::<_, Error>(Evidence {
                name: node.metadata.name,
                addresses: node.status.addresses,
                dial,
                request: None,
            })
        };
        let concurrency = if self.via_api_server { RELAYED_AT_ONCE } else { dials_at_once() };
        let mut dials = std::pin::pin!(stream::iter(nodes).map(dial).buffer_unordered(concurrency));
        let mut findings = Vec::with_capacity(total);
        while let Some(mut evidence) = dials.try_next().await? {
            let now = SystemTime::now();
            evidence.request = requests.remove(&evidence.name);
            findings.push(diagnose(evidence, trust.as_ref(), now));
            progress(findings.len(), total);
        }
        findings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Report {
            findings,
            address_types: address_types.clone(),
            address_types_from,
            authority,
            notes,
            is_partial: self.is_partial(),
            has_other_orders: self.address_types.is_empty()
                && api_servers.as_ref().is_some_and(|pods| !pods.agree),
            is_relayed: self.via_api_server,
            api_server_verifies: api_servers.map(|pods| pods.verify),
            now: SystemTime::now(),
        })
    }

    fn is_partial(&self) -> bool {
        self.selector.is_some() || !self.nodes.is_empty()
    }

    /// The CA, and where it comes from.
    async fn trust(&self) -> Result<(Option<Trust>, String), Error> {
        if let Some(path) = &self.authority {
            return Ok((
                Some(Trust::read(path, &crypto::provider())?),
                format!("the CA in {}", path.display()),
            ));
        }
        let trust = self.api.connection().await?.credentials.trust.clone();
        if trust.is_none() && !self.via_api_server {
            return Err(Error::invalid(
                "the kubeconfig has no CA; name the kubelets' with --kubelet-certificate-authority",
            ));
        }
        Ok((trust, "the kubeconfig's CA".to_owned()))
    }

    async fn nodes(&self) -> Result<Vec<Node>, Error> {
        let mut selection = Selection::<Node>::new(NODES).labels(self.selector.as_deref());
        if let [only] = self.nodes.as_slice() {
            selection = selection.named(only);
        }
        let (mut nodes, _) = selection.collect(&self.api).await?;
        nodes.retain(|node| self.nodes.is_empty() || self.nodes.contains(&node.metadata.name));
        let is_missing = |name: &&String| nodes.iter().all(|node| node.metadata.name != **name);
        let missing = self.nodes.iter().filter(is_missing).collect::<Vec<_>>();
        match missing.is_empty() {
            true => Ok(nodes),
            false => Err(Error::invalid(format!(
                "{}: no Node matches {}; see `kubectl get nodes`",
                Reason::NodeNotFound,
                text::list(missing)
            ))),
        }
    }

    async fn dial(&self, name: &str, endpoint: &Endpoint, prober: &Prober) -> Result<Dial, Error> {
        if !self.via_api_server {
            return Ok(Dial::Direct(prober.probe(&endpoint.host, endpoint.port).await));
        }
        let path = format!("{NODES}/{}/proxy", path_segment(name));
        let request = kube::core::Request::new(path).get("healthz", &GetParams::default());
        let connection = self.api.connection().await?;
        let unanswered =
            || Condition::new(Reason::Unreachable, "the API server's dial did not end in time");
        Ok(Dial::Relayed(
            match tokio::time::timeout(self.timeout, connection.send(request)).await {
                Ok(Ok(_)) => None,
                // The kubelet's own refusal came through a handshake that worked.
                Ok(Err(ApiError::Refused { is_status: false, message, .. }))
                    if is_from_kubelet(&message) =>
                {
                    None
                }
                Ok(Err(error)) if matches!(error.code(), Some(401 | 403)) => {
                    return Err(error.into());
                }
                Ok(Err(ApiError::Refused { message, .. })) => Some(relayed_fault(&message)),
                Ok(Err(_)) | Err(_) => Some(unanswered()),
            },
        ))
    }
}

/// A dial takes a socket, and a look-up before it may take another.
fn dials_at_once() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(256, |files| (files / 4).clamp(1, 256) as usize)
}

const RELAYED_AT_ONCE: usize = 32;
