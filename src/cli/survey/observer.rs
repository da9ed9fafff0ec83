//! Reads a kubeadm cluster into a [`View`], and keeps that fresh without reading all of it again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde_json::Value;

use super::addons::{read_approver, read_monitor};
use super::ca_change;
use super::control_plane::{self, read_component_pods};
use super::facts::read_workloads;
use super::relay::read_kubelet_settings;
use super::scrapers::read_configured_scrapers;
use crate::Error;
use crate::cli::client::{CONFIG_MAPS, Client};
use crate::cli::diagnosis::rejected_pods;
use crate::cli::task::Component;
use crate::cli::view::{
    ApiServer, BoundPod, Budget, Exposure, Node, NodeObject, NodeView, Offer, Relayed, Serving,
    Template, View,
};
use crate::cluster::objects::NODES;
use crate::cluster::{Selection, path_segment};

const KUBELETS_AT_ONCE: usize = 32;
/// All of a node's pods are held while it is judged.
const NODES_AT_ONCE: usize = 8;
const ANSWER: Duration = Duration::from_secs(10);

pub(crate) struct Observer<'a> {
    pub(crate) client: &'a Client,
    pub(crate) chosen: &'a Chosen,
    pub(crate) extras: Extras,
}

/// What only some plans need to see.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) monitor: bool,
    pub(crate) scrapers: bool,
    pub(crate) ca: bool,
}

/// The nodes whose kubelets may be changed.
#[derive(Clone, Debug)]
pub(crate) enum Chosen {
    All,
    Labelled(String),
    /// No other kubelet is asked anything.
    Named(Vec<String>),
    AllBut(Vec<String>),
}

impl Observer<'_> {
    pub(crate) async fn read(&self) -> Result<View, Error> {
        let mut view = View {
            kubeadm_config: read_template(self.client, Component::ApiServer).await?.1,
            kubelet_config: read_template(self.client, Component::Kubelet).await?.1,
            nodes: Vec::new(),
            approver: None,
            monitor: None,
            scrapers: Vec::new(),
            tried_scrapers: Vec::new(),
            inventory: None,
            controller_managers: Vec::new(),
            authority: Arc::default(),
            budgets: BTreeMap::new(),
            unvouched: Default::default(),
            ca: Default::default(),
        };
        self.refresh(&mut view).await?;
        self.refresh_scrapers(&mut view).await;
        Ok(view)
    }

    /// Lists the Nodes again. What is known of each stays, unless it has been made anew.
    pub(crate) async fn refresh(&self, view: &mut View) -> Result<(), Error> {
        let selected = self.selected().await?;
        let renew = |object: NodeObject| {
            let earlier = view.node(&object.metadata.name);
            let is_selected = match self.chosen {
                Chosen::AllBut(names) => !names.contains(&object.metadata.name),
                _ => selected.as_ref().is_none_or(|it| it.contains(&object.metadata.name)),
            };
            Some(NodeView { is_selected, ..renewed(earlier, object) })
        };
        let mut nodes = self.client.list(&Selection::new(NODES), renew).await?;
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        let is_first_look = view.nodes.is_empty();
        view.nodes = nodes;
        if let Chosen::Named(names) | Chosen::AllBut(names) = self.chosen
            && let Some(name) = names.iter().find(|name| is_first_look && view.node(name).is_none())
        {
            return Err(Error::invalid(format!(
                "there is no Node {name}; see `kubectl get nodes`"
            )));
        }

        for component in [Component::ApiServer, Component::Kubelet] {
            *view.template_mut(component) = read_template(self.client, component).await?.1;
        }
        let published = format!("{CONFIG_MAPS}/kube-root-ca.crt");
        let published = self.client.get::<ConfigMap>(&published).await?;
        view.authority =
            published.and_then(|it| it.data?.remove("ca.crt")).unwrap_or_default().into();
        self.refresh_control_plane(view).await?;
        self.refresh_addons(view).await?;
        self.refresh_budgets(view).await?;
        if self.extras.ca {
            ca_change::refresh(self.client, &mut view.ca).await?;
        }
        self.ask_kubelets(view, |node| node.serving == Serving::Unknown).await;
        Ok(())
    }

    pub(crate) async fn refresh_addons(&self, view: &mut View) -> Result<(), Error> {
        (view.approver, view.inventory) = read_approver(self.client).await?;
        if self.extras.monitor {
            view.monitor = read_monitor(self.client).await?;
        }
        Ok(())
    }

    /// What cannot be read is left to the check that follows a plan, which names it.
    pub(crate) async fn refresh_scrapers(&self, view: &mut View) {
        if self.extras.scrapers {
            let api = &self.client.api;
            let (workloads, others) =
                tokio::join!(read_workloads(api), read_configured_scrapers(api));
            view.scrapers = workloads.unwrap_or_default().scrapers;
            view.scrapers.extend(others.found);
        }
    }

    pub(crate) async fn refresh_control_plane(&self, view: &mut View) -> Result<(), Error> {
        let vouched = view.control_plane().map(|node| node.name().to_owned()).collect();
        let read = async |component| {
            let attempt = async || read_component_pods(&self.client.api, component, &vouched).await;
            self.client.patiently(attempt).await
        };
        let managers = read(control_plane::Component::ControllerManager).await?.believed;
        view.controller_managers = managers.into_iter().map(|pod| pod.flags).collect();

        let pods = read(control_plane::Component::ApiServer).await?;
        view.unvouched = pods.unvouched.into_iter().filter_map(|pod| pod.node).collect();
        view.nodes.iter_mut().for_each(|node| node.api_server = None);
        // Only kubeadm's own pod says where its server listens.
        for pod in pods.believed.into_iter().filter(|pod| pod.endpoint.is_some()) {
            let node = pod.node.as_deref().and_then(|name| view.node_mut(name));
            if let Some(node) = node.filter(|it| it.node.is_control_plane) {
                node.api_server = Some(Box::new(ApiServer::from(pod)));
            }
        }
        Ok(())
    }

    pub(crate) async fn refresh_budgets(&self, view: &mut View) -> Result<(), Error> {
        let all = Selection::new("/apis/policy/v1/poddisruptionbudgets");
        let named = |budget: Budget| Some((Arc::from(budget.name.as_str()), budget));
        view.budgets = self.client.list(&all, named).await?.into_iter().collect();
        Ok(())
    }

    /// Reads these Nodes again, each with what a restart of its kubelet would put at risk.
    pub(crate) async fn refresh_nodes(
        &self,
        view: &mut View,
        names: &[String],
    ) -> Result<(), Error> {
        let read = async |name: &String| {
            Ok::<_, Error>((name.clone(), self.read_with_exposure(view, name).await?))
        };
        let read = stream::iter(names).map(read).buffer_unordered(NODES_AT_ONCE);
        for (name, fresh) in read.try_collect::<Vec<_>>().await? {
            match (view.node_mut(&name), fresh) {
                (Some(node), Some(fresh)) => *node = fresh,
                _ => view.nodes.retain(|node| node.name() != name),
            }
        }
        Ok(())
    }

    /// Asks these kubelets where their certificates come from. Silence changes nothing.
    pub(crate) async fn ask_kubelets(&self, view: &mut View, is_due: impl Fn(&NodeView) -> bool) {
        let all_verify =
            view.api_servers().next().is_some() && view.api_servers().all(ApiServer::verifies);
        let ask = async |node: &mut NodeView| {
            let settings = read_kubelet_settings(&self.client.api, node.name());
            match tokio::time::timeout(ANSWER, settings).await {
                Ok(Ok(settings)) => node.serving = Serving::of(settings, all_verify),
                Ok(Err(error)) => {
                    if let (Some(Relayed::Refused(_)), Some(code @ (401 | 403))) =
                        (Relayed::of_error(&error), error.code())
                    {
                        node.serving = Serving::Refuses(code);
                    }
                }
                _ => {}
            }
        };
        // In a change of CA, the agents see what each kubelet serves.
        let counts = |node: &NodeView| {
            !self.extras.ca && (node.is_selected || !matches!(self.chosen, Chosen::Named(_)))
        };
        let due =
            view.nodes.iter_mut().filter(|node| !node.is_down && counts(node) && is_due(node));
        stream::iter(due).for_each_concurrent(KUBELETS_AT_ONCE, ask).await;
    }

    /// `None` if it has been deleted.
    async fn read_with_exposure(&self, view: &View, name: &str) -> Result<Option<NodeView>, Error> {
        let Some(object) = self.client.get::<Value>(&node_path(name)).await? else {
            return Ok(None);
        };
        let malformed = |error| Error::invalid(error).about(format!("the Node {name}"));
        let offer = Offer::deserialize(&object).map_err(malformed)?;
        let object = NodeObject::deserialize(&object).map_err(malformed)?;

        // The API server's cache has an index by node. In etcd, it would read every pod each time.
        let bound = Selection::new("/api/v1/pods").fields(format!("spec.nodeName={name}")).cached();
        let pods = self.client.list(&bound, |pod: BoundPod| pod.is_active().then_some(pod)).await?;
        let exposure =
            Exposure { rejected: rejected_pods(&offer, &pods), budgeted: budgeted(view, &pods) };
        Ok(Some(NodeView { exposure: Some(exposure), ..renewed(view.node(name), object) }))
    }

    async fn selected(&self) -> Result<Option<HashSet<String>>, Error> {
        let selector = match self.chosen {
            Chosen::All | Chosen::AllBut(_) => return Ok(None),
            Chosen::Named(names) => return Ok(Some(names.iter().cloned().collect())),
            Chosen::Labelled(selector) => selector,
        };
        let labelled = Selection::<NodeObject>::new(NODES).labels(Some(selector));
        let names = self.client.list(&labelled, |node| Some(node.metadata.name)).await?;
        if names.is_empty() {
            return Err(Error::invalid(
                "no Node matches -l; see `kubectl get nodes --show-labels`",
            ));
        }
        Ok(Some(names.into_iter().collect()))
    }
}

/// `None` if it has been deleted.
pub(crate) async fn read_node(client: &Client, name: &str) -> Result<Option<Node>, Error> {
    Ok(client.get::<NodeObject>(&node_path(name)).await?.map(Node::from))
}

/// The ConfigMap from which kubeadm writes a component's file, and its text.
pub(crate) async fn read_template(
    client: &Client,
    component: Component,
) -> Result<(ConfigMap, Template), Error> {
    let (name, key) = Template::place(component);
    let object = client.get::<ConfigMap>(&format!("{CONFIG_MAPS}/{name}")).await?;
    let object = object.ok_or_else(|| {
        Error::invalid(format!(
            "there is no ConfigMap kube-system/{name}, so kubeadm does not manage this cluster; \
             `kubelet-certs check` gives the settings to make by hand"
        ))
    })?;
    let text = object.data.as_ref().and_then(|data| data.get(key)).cloned().unwrap_or_default();
    Ok((object, Template::new(component, text)?))
}

fn node_path(name: &str) -> String {
    format!("{NODES}/{}", path_segment(name))
}

/// A Node that was deleted and made again may be another machine, so nothing is known of it.
fn renewed(earlier: Option<&NodeView>, object: NodeObject) -> NodeView {
    let node = Node::from(object);
    let known = earlier.filter(|it| it.node.uid == node.uid).cloned().unwrap_or_default();
    NodeView { is_down: node.is_down(SystemTime::now()), node, ..known }
}

/// How many of these pods each budget counts as healthy.
fn budgeted(view: &View, pods: &[BoundPod]) -> Vec<(Arc<str>, u32)> {
    let mut counts = BTreeMap::<Arc<str>, u32>::new();
    for pod in pods.iter().filter(|pod| pod.is_ready()) {
        let prefix = format!("{}/", pod.metadata.namespace);
        let from_there = view.budgets.range(Arc::from(prefix.as_str())..);
        let nearby = from_there.take_while(|(name, _)| name.starts_with(&prefix));
        for (name, _) in nearby.filter(|(_, budget)| budget.selects(pod)) {
            *counts.entry(name.clone()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}
