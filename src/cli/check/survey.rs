//! Gathers the evidence: the cluster's facts, its Nodes, their requests, and a dial of each.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;

use super::assumptions::{Authority, CLUSTER_CA, Certainty, OPENSHIFT_CA, Order};
use super::diagnosis::{Neighbours, diagnose};
use super::dial::Dialler;
use super::evidence::{Evidence, Node, Relayed};
use super::facts::{Unread, config_map};
use super::objects::NodeObject;
use super::requests::newest_requests;
use super::symptom::Standard;
use super::{Distribution, Facts, Finding, Report};
use crate::certificate::Trust;
use crate::certificate::pem::Blocks;
use crate::cli::approver::Policy;
use crate::cluster::objects::NODES;
use crate::cluster::{Api, Selection};
use crate::node::{AddressType, NodeAddress};
use crate::{Error, ErrorKind, Reason, crypto, text};

/// What to check, and what to hold it to. It can be run any number of times.
pub(crate) struct Survey {
    pub(crate) api: Api,
    /// With none, every Node that the selector matches.
    pub(crate) nodes: Vec<String>,
    pub(crate) selector: Option<String>,
    /// With none, what the cluster shows.
    pub(crate) address_types: Vec<AddressType>,
    /// With none, the cluster's CA.
    pub(crate) authority: Option<PathBuf>,
    pub(crate) via_api_server: bool,
    pub(crate) timeout: Duration,
    pub(crate) policy: Policy,
}

impl Survey {
    /// `progress` is told how many nodes are done, and of how many.
    pub(crate) async fn run(&self, progress: impl FnMut(usize, usize)) -> Result<Report, Error> {
        let given = self.given_authority().await?;
        let kubeconfigs = self.api.connection().await?.credentials.trust.clone();
        let facts = Facts::read(&self.api).await;
        let mut notes = Vec::new();
        if let Err(unread) = &facts.api_servers {
            notes.push(format!("the API servers' flags could not be read: {unread}"));
        }
        let order = Order::choose(&self.address_types, &facts);
        let authority = match given {
            Some(given) => given,
            None => self.clusters_authority(kubeconfigs, &facts, &mut notes).await?,
        };

        let dialler = Arc::new(Dialler::new(self.api.clone(), order.clone(), self.timeout));
        let (evidence, requests) = tokio::join!(
            self.dial_all(&dialler, facts.api_servers_verify(), progress),
            newest_requests(&self.api, &self.policy),
        );
        let mut evidence = evidence?;
        let mut requests = requests.unwrap_or_else(|error| {
            notes.push(format!("requests are left out: {error}"));
            HashMap::new()
        });
        for one in &mut evidence {
            one.request = requests.remove(&one.node.name);
        }

        let neighbours = self.neighbours(&evidence).await;
        let is_as_it_stands = self.authority.is_none() && self.address_types.is_empty();
        let standard = Standard {
            order: &order,
            authority: &authority,
            facts: &facts,
            is_about_today: self.via_api_server || is_as_it_stands,
            now: SystemTime::now(),
        };
        let conclude = async |mut evidence: Evidence| {
            let finding = diagnose(&evidence, &neighbours, &standard);
            let is_worth_asking =
                evidence.served().is_some() || finding.condition.reason == Reason::Undetermined;
            if finding.is_ready() || !is_worth_asking {
                return (finding, false);
            }
            dialler.ask_further(&mut evidence).await;
            (diagnose(&evidence, &neighbours, &standard), evidence.settings.is_some())
        };
        let concluded = stream::iter(evidence).map(conclude).buffer_unordered(ASKED_AT_ONCE);
        let (mut findings, had_settings): (Vec<Finding>, Vec<bool>) = concluded.unzip().await;
        findings.sort_by(|a, b| a.name.cmp(&b.name));
        let now = standard.now;
        Ok(Report {
            findings,
            order,
            authority,
            facts,
            notes,
            configz_reads: had_settings.into_iter().filter(|had| *had).count(),
            is_partial: self.is_partial(),
            is_relayed: self.via_api_server,
            now,
        })
    }

    fn is_partial(&self) -> bool {
        self.selector.is_some() || !self.nodes.is_empty()
    }

    async fn given_authority(&self) -> Result<Option<Authority>, Error> {
        let Some(path) = self.authority.clone() else {
            return Ok(None);
        };
        let source = format!("the CA in {}", path.display());
        let read = tokio::task::spawn_blocking(move || Trust::read(&path, &crypto::provider()));
        let trust = read.await.map_err(|error| Error::new(ErrorKind::Io, error))??;
        Ok(Some(Authority { trust: Some(trust), source, certainty: Certainty::Known }))
    }

    /// A kubeconfig's CA may be only that of a gateway, so the cluster's own comes first.
    async fn clusters_authority(
        &self,
        kubeconfigs: Option<Trust>,
        facts: &Facts,
        notes: &mut Vec<String>,
    ) -> Result<Authority, Error> {
        let (namespace, name, key) = match facts.distribution {
            Distribution::OpenShift => ("openshift-config-managed", OPENSHIFT_CA, "ca-bundle.crt"),
            _ => ("kube-system", CLUSTER_CA, "ca.crt"),
        };
        let parse = |pem: String| {
            let certificates = Blocks::parse(&pem).map(|blocks| blocks.certificates);
            let trust = certificates.and_then(|it| Trust::new(it, &crypto::provider()));
            trust.map_err(|error| Unread { is_forbidden: false, message: error.to_string() })
        };
        let published = config_map(&self.api, namespace, name, key).await;
        let published = published.and_then(|pem| pem.map(parse).transpose());
        if let Err(unread) = &published {
            notes.push(format!("the ConfigMap {name} could not be read: {unread}"));
        }
        let mut authority = Authority::choose(kubeconfigs, published, name, facts);
        if authority.trust.is_none() {
            let lack = "neither the kubeconfig nor the cluster shows a CA";
            if !self.via_api_server {
                let cure = "name the kubelets' with --kubelet-certificate-authority";
                return Err(Error::invalid(format!("{lack}; {cure}")));
            }
            authority.source = "no CA".to_owned();
            authority.certainty = Certainty::Doubted(lack.to_owned());
        }
        Ok(authority)
    }

    /// Each Node is dialled as the list brings it, so that the silent ones time out together.
    async fn dial_all(
        &self,
        dialler: &Arc<Dialler>,
        api_servers_verify: bool,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Evidence>, Error> {
        let mut selection = Selection::<NodeObject>::new(NODES).labels(self.selector.as_deref());
        if let [only] = self.nodes.as_slice() {
            selection = selection.named(only);
        }
        let mut missing = self.nodes.iter().collect::<HashSet<_>>();
        let mut dials = JoinSet::new();
        let via_api_server = self.via_api_server;
        let dial = |object: NodeObject| {
            let node = Node::from(object);
            if self.nodes.is_empty() || missing.remove(&node.name) {
                let dialler = dialler.clone();
                dials.spawn(async move {
                    if via_api_server {
                        dialler.relayed(node, api_servers_verify).await
                    } else {
                        dialler.direct(node).await
                    }
                });
            }
        };
        selection.list(&self.api, dial).await?;
        if !missing.is_empty() {
            let missing = text::list(self.nodes.iter().filter(|name| missing.contains(name)));
            let reason = Reason::NodeNotFound;
            let message = format!("{reason}: no Node matches {missing}; see `kubectl get nodes`");
            return Err(Error::invalid(message));
        }

        let total = dials.len();
        let mut evidence = Vec::with_capacity(total);
        while let Some(dialled) = dials.join_next().await {
            evidence.push(dialled.map_err(|error| Error::new(ErrorKind::Io, error))?);
            progress(evidence.len(), total);
        }
        evidence.sort_by(|a, b| a.node.name.cmp(&b.node.name));
        // One refusal could be a kubelet's imitation, and must not hide the other nodes.
        let is_forbidden = |one: &Evidence| matches!(one.relayed, Some(Relayed::Forbidden(_)));
        if let Some(Relayed::Forbidden(words)) = evidence.first().and_then(|it| it.relayed.as_ref())
            && evidence.iter().all(is_forbidden)
        {
            return Err(Error::new(ErrorKind::Io, format!("{words}; grant that right")));
        }
        Ok(evidence)
    }

    async fn neighbours(&self, evidence: &[Evidence]) -> Neighbours {
        let mut neighbours = Neighbours::default();
        for Evidence { node, endpoint, .. } in evidence {
            neighbours.names.insert(node.name.clone());
            if let Some(endpoint) = endpoint {
                let sharers = neighbours.by_endpoint.entry(endpoint.to_string()).or_default();
                sharers.push(node.name.clone());
            }
        }
        // The node that answered may be one that was not selected.
        let owners = evidence.iter().filter_map(Evidence::other_owner);
        let strangers = owners.filter(|it| !neighbours.names.contains(*it)).collect::<Vec<_>>();
        if self.is_partial() && !strangers.is_empty() {
            let add = |node: NodeObject| {
                neighbours.names.insert(node.metadata.name);
            };
            if Selection::new(NODES).list(&self.api, add).await.is_err() {
                neighbours.names.extend(strangers.into_iter().map(str::to_owned));
            }
        }
        neighbours
    }
}

/// One Node's addresses, read as its own kubelet may read them.
pub(crate) async fn read_addresses(api: &Api, name: &str) -> Result<Vec<NodeAddress>, Error> {
    let (mut nodes, _) = Selection::<NodeObject>::new(NODES).named(name).collect(api).await?;
    let missing = || Error::invalid(format!("there is no Node named {name}; set --node-name"));
    Ok(Node::from(nodes.pop().ok_or_else(missing)?).addresses)
}

const ASKED_AT_ONCE: usize = 32;
