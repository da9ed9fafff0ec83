//! Gathers the evidence: Nodes, their requests, and a dial of each.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use kube::api::GetParams;

use super::Report;
use super::api_server::ApiServers;
use super::diagnosis::{
    Dial, Evidence, NewestRequest, RequestState, diagnose, is_from_kubelet, relayed_fault,
};
use crate::approver::{Fleet, Petition, Policy, read_protected};
use crate::certificate::{ParsedRequest, Trust};
use crate::cluster::objects::{NODES, Node, Phase, Request};
use crate::cluster::{Api, ApiError, Selection, path_segment};
use crate::node::{self, AddressType, Endpoint};
use crate::probe::Prober;
use crate::reason::Condition;
use crate::{Certificate, Error, Reason, crypto, files, text};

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
        let mut requests = self.requests(&nodes).await.unwrap_or_else(|error| {
            notes.push(format!("requests are left out: {error}"));
            HashMap::new()
        });

        let (provider, total) = (crypto::provider(), nodes.len());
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
            let distrust = |it: &Certificate| {
                Some(trust.as_ref()?.verify(it, now, &provider).err()?.to_string())
            };
            evidence.request = requests.remove(&evidence.name);
            findings.push(diagnose(evidence, &distrust, now));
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
            return Ok((Some(Trust::read(path)?), format!("the CA in {}", path.display())));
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

    /// The newest serving request of each node.
    async fn requests(&self, nodes: &[Node]) -> Result<HashMap<String, NewestRequest>, ApiError> {
        // Creation times have whole seconds. Within one, the request that is still open is the
        // later.
        let age = |it: &Request| {
            let version = it.metadata.resource_version.parse::<u64>().ok();
            // Anybody may file for a node, and must not hide the node's own request that way.
            let is_own = it.spec.username.starts_with(node::USER_PREFIX);
            (
                is_own,
                it.metadata.creation_timestamp,
                !matches!(it.phase(), Phase::Denied(_) | Phase::Failed(_)),
                version,
            )
        };
        let mut newest = HashMap::<String, Request>::new();
        let keep_newest = |request: Request| {
            if let Some(node) = subject_node(&request)
                && newest.get(&node).is_none_or(|kept| age(kept) <= age(&request))
            {
                newest.insert(node, request);
            }
        };
        Request::serving().list(&self.api, keep_newest).await?;

        let (now, mut fleet) = (SystemTime::now(), Fleet::new(self.policy.stale_node_after));
        let mut protected = Err(String::new());
        if newest.values().any(|request| request.phase() == Phase::Pending) {
            fleet.begin_list();
            nodes.iter().for_each(|node| _ = fleet.apply(node, now));
            // The policy has to see every Node's claims, and not only those that were asked about.
            let rest = match self.is_partial() {
                true => Selection::<Node>::new(NODES)
                    .list(&self.api, |node| _ = fleet.apply(&node, now))
                    .await
                    .map(drop),
                false => Ok(()),
            };
            protected =
                rest.and(read_protected(&self.api).await).map_err(|error| error.to_string());
        }
        let describe = |(node, request): (String, Request)| {
            let state = match request.phase() {
                Phase::Pending => RequestState::Pending(match Petition::examine(&request.spec) {
                    Ok(petition) => self.policy.judge(&petition, &fleet, &protected, now),
                    Err(verdict) => verdict,
                }),
                Phase::Approved => RequestState::Approved,
                Phase::Denied(words) => RequestState::Denied(words),
                Phase::Failed(words) => RequestState::Failed(words),
                Phase::Issued(pem) => {
                    RequestState::Issued(Certificate::from_pem(&files::decode(&pem)).ok())
                }
            };
            let names = ParsedRequest::from_pem(&request.spec.request.0)
                .map(|it| it.names)
                .unwrap_or_default();
            let (name, created) =
                (text::printable(&request.metadata.name), request.metadata.creation_timestamp);
            (node, NewestRequest { name, names, created, state })
        };
        Ok(newest.into_iter().map(describe).collect())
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

/// The node that filed a request, or else the one that it was filed for.
fn subject_node(request: &Request) -> Option<String> {
    match request.spec.username.strip_prefix(node::USER_PREFIX) {
        Some(name) => Some(name.to_owned()),
        None => ParsedRequest::from_pem(&request.spec.request.0)
            .ok()?
            .subject
            .node_name()
            .map(str::to_owned),
    }
}

/// A dial takes a socket, and a look-up before it may take another.
fn dials_at_once() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(256, |files| (files / 4).clamp(1, 256) as usize)
}

const RELAYED_AT_ONCE: usize = 32;
