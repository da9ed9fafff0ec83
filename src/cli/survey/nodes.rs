//! Gathers the evidence about each Node, and has it diagnosed.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;

use super::assumptions::read_assumptions;
use super::dial::Dialler;
use super::requests::newest_requests;
use crate::cli::diagnosis::{
    Assumptions, Evidence, Finding, Neighbours, Report, Verdict, diagnose, explain,
};
use crate::cli::policy::Policy;
use crate::cli::view::{Node, NodeObject, Relayed};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, Selection};
use crate::node::{AddressType, NodeAddress};
use crate::{Error, ErrorKind, Reason, text};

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
        let mut assumed =
            read_assumptions(&self.api, &self.address_types, self.authority.as_deref()).await?;
        if self.via_api_server {
            assumed.is_about_today = true;
        } else {
            assumed.require_authority()?;
        }
        let mut notes = assumed.failed_reads.iter().map(ToString::to_string).collect::<Vec<_>>();

        let dialler = Arc::new(Dialler::new(self.api.clone(), assumed.order.clone(), self.timeout));
        let (judged, requests) = tokio::join!(
            self.dial_all(&dialler, &assumed, progress),
            newest_requests(&self.api, &self.policy, |_| true),
        );
        let (mut evidence, verdicts) = judged?;
        let mut requests = requests.unwrap_or_else(|error| {
            notes.push(format!("requests are left out: {error}"));
            HashMap::new()
        });
        for one in &mut evidence {
            one.request = requests.remove(&one.node.name);
        }

        let neighbours = self.neighbours(&evidence).await;
        let now = SystemTime::now();
        let criteria = assumed.criteria(now);
        let conclude = async |(mut evidence, verdict): (Evidence, Verdict)| {
            let finding = explain(verdict, &evidence, &neighbours, &criteria);
            let is_worth_asking =
                evidence.served().is_some() || finding.verdict.reason == Reason::Undetermined;
            if finding.is_ready() || !is_worth_asking {
                return (finding, false);
            }
            dialler.ask_further(&mut evidence, !finding.verdict.is_certain).await;
            (diagnose(&evidence, &neighbours, &criteria), evidence.settings.is_some())
        };
        let judged = evidence.into_iter().zip(verdicts);
        let concluded = stream::iter(judged).map(conclude).buffer_unordered(ASKED_AT_ONCE);
        let (mut findings, had_settings): (Vec<Finding>, Vec<bool>) = concluded.unzip().await;
        findings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Report {
            findings,
            assumed,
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

    /// Each Node is dialled as the list brings it, so that the silent ones time out together.
    /// The others' signatures and certificates are verified during that wait.
    async fn dial_all(
        &self,
        dialler: &Arc<Dialler>,
        assumed: &Assumptions,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<(Vec<Evidence>, Vec<Verdict>), Error> {
        let api_servers_verify = assumed.facts.api_servers_verify_alike();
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
        let postponed = dialler.postpone_signatures().await;
        selection.list(&self.api, dial).await?;
        drop(postponed);
        if !missing.is_empty() {
            let missing = text::list(self.nodes.iter().filter(|name| missing.contains(name)));
            let reason = Reason::NodeNotFound;
            let message = format!("{reason}: no Node matches {missing}; see `kubectl get nodes`");
            return Err(Error::invalid(message));
        }

        let total = dials.len();
        let mut judged = Vec::with_capacity(total);
        while let Some(dialled) = dials.join_next().await {
            let evidence = dialled.map_err(|error| Error::new(ErrorKind::Io, error))?;
            let verdict = assumed.criteria(SystemTime::now()).judge(&evidence);
            judged.push((evidence, verdict));
            progress(judged.len(), total);
        }
        judged.sort_by(|(a, _), (b, _)| a.node.name.cmp(&b.node.name));
        let (evidence, verdicts): (Vec<_>, Vec<_>) = judged.into_iter().unzip();
        // One refusal could be a kubelet's imitation, and must not hide the other nodes.
        let is_forbidden = |one: &Evidence| matches!(one.relayed, Some(Relayed::Forbidden(_)));
        if let Some(Relayed::Forbidden(words)) = evidence.first().and_then(|it| it.relayed.as_ref())
            && evidence.iter().all(is_forbidden)
        {
            return Err(Error::new(ErrorKind::Io, format!("{words}; grant that right")));
        }
        Ok((evidence, verdicts))
    }

    async fn neighbours(&self, evidence: &[Evidence]) -> Neighbours {
        let mut neighbours = Neighbours::default();
        let now = SystemTime::now();
        for Evidence { node, endpoint, .. } in evidence {
            neighbours.names.insert(node.name.clone());
            neighbours.outages.extend(node.outage(now).map(|outage| (node.name.clone(), outage)));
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
