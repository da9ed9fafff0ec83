//! A kubeadm cluster, as a plan sees it. All of it comes from sources that may be believed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::addon::{Addon, Installed};
use super::api_server::{ApiServer, NODE_NAME_FLAG};
use super::ca_change::CaView;
use super::command_line::{CommandLine, is_true};
use super::kubeadm::ClusterConfiguration;
use super::kubelet::Serving;
use super::node::Node;
use super::scraper::{Scraper, ScraperEdit, ScraperOutcome};
use super::template::Template;
use super::tenants::Budget;
use crate::cli::edit::is_on;
use crate::cli::task::{Component, Standing};

#[derive(Clone, Debug)]
pub(crate) struct View {
    /// In the order of their names.
    pub(crate) nodes: Vec<NodeView>,
    pub(crate) approver: Option<Installed>,
    /// `None` too if the plan has no need to know.
    pub(crate) monitor: Option<Installed>,
    /// Empty unless the plan is to switch them.
    pub(crate) scrapers: Vec<Scraper>,
    /// What has come of each that this run has tried.
    pub(crate) tried_scrapers: Vec<(ScraperEdit, ScraperOutcome)>,
    /// The approver's inventory, or the one that an earlier approver has left.
    pub(crate) inventory: Option<Arc<str>>,
    pub(crate) kubelet_config: Template,
    pub(crate) kubeadm_config: Template,
    pub(crate) controller_managers: Vec<CommandLine>,
    /// The cluster's CA, as PEM. Empty until it is published.
    pub(crate) authority: Arc<str>,
    /// The PodDisruptionBudgets, by `NAMESPACE/NAME`.
    pub(crate) budgets: BTreeMap<Arc<str>, Budget>,
    /// Nodes that show an API server, and are not of the control plane.
    pub(crate) unvouched: BTreeSet<String>,
    /// Empty unless the plan is to change the CA.
    pub(crate) ca: CaView,
}

/// A Node, and what is known of the programs on it.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeView {
    pub(crate) node: Node,
    /// [`Node::is_down`], when it was read.
    pub(crate) is_down: bool,
    /// It is among the nodes that the user has asked for.
    pub(crate) is_selected: bool,
    pub(crate) serving: Serving,
    /// What the mirror pod of its API server shows.
    pub(crate) api_server: Option<Box<ApiServer>>,
    /// It is read only for a kubelet that is to be restarted.
    pub(crate) exposure: Option<Exposure>,
    /// What an agent has found to stand in the way of a change.
    pub(crate) obstacles: Vec<(Component, String)>,
    /// How this run's renewals have ended here.
    pub(crate) renewals: Vec<(Component, Tried)>,
    /// Where an agent has last seen it stand in a change of CA.
    pub(crate) standings: Vec<(Component, Standing)>,
}

/// How a renewal has ended that has left its node working.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tried {
    Renewed,
    /// Some or all of its certificates are as they were.
    InVain,
}

/// What a restart of a node's kubelet puts at risk.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Exposure {
    /// Each running pod that the new kubelet would reject, as `NAMESPACE/NAME`, and why.
    pub(crate) rejected: Vec<(String, String)>,
    /// How many ready pods each budget has here. They can show as unready for a moment.
    pub(crate) budgeted: Vec<(Arc<str>, u32)>,
}

impl View {
    pub(crate) fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.get(self.position(name)?)
    }

    pub(crate) fn node_mut(&mut self, name: &str) -> Option<&mut NodeView> {
        self.position(name).and_then(|index| self.nodes.get_mut(index))
    }

    pub(crate) fn has_failed_scraper(&self) -> bool {
        self.tried_scrapers.iter().any(|(_, outcome)| outcome.is_failure())
    }

    pub(crate) fn addon_mut(&mut self, addon: Addon) -> &mut Option<Installed> {
        match addon {
            Addon::Approver => &mut self.approver,
            Addon::Monitor => &mut self.monitor,
        }
    }

    pub(crate) fn control_plane(&self) -> impl Iterator<Item = &NodeView> {
        self.nodes.iter().filter(|it| it.node.is_control_plane)
    }

    pub(crate) fn api_servers(&self) -> impl Iterator<Item = &ApiServer> {
        self.nodes.iter().filter_map(|it| it.api_server.as_deref())
    }

    /// The label selector leaves some node out.
    pub(crate) fn is_partial(&self) -> bool {
        self.nodes.iter().any(|node| !node.is_selected)
    }

    pub(crate) fn template(&self, component: Component) -> &Template {
        match component {
            Component::Kubelet => &self.kubelet_config,
            Component::ApiServer => &self.kubeadm_config,
        }
    }

    pub(crate) fn template_mut(&mut self, component: Component) -> &mut Template {
        match component {
            Component::Kubelet => &mut self.kubelet_config,
            Component::ApiServer => &mut self.kubeadm_config,
        }
    }

    /// What a node that joins would serve.
    pub(crate) fn new_kubelets(&self) -> Serving {
        match self.kubelet_config.field("tlsCertFile") {
            Some(file) => Serving::OwnFile(file),
            None if is_on(&self.kubelet_config.value) => Serving::Bootstrap,
            None => Serving::SelfSigned,
        }
    }

    /// Whether an API server would verify after an upgrade.
    pub(crate) fn new_api_servers_verify(&self) -> bool {
        is_on(&self.kubeadm_config.value)
    }

    /// Whether it would check the kubelets' common names too.
    pub(crate) fn new_api_servers_check_node_names(&self) -> bool {
        let config = serde_saphyr::from_str::<ClusterConfiguration>(&self.kubeadm_config.text);
        config.is_ok_and(|config| config.argument(NODE_NAME_FLAG).is_some_and(is_true))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|it| it.name().cmp(name)).ok()
    }
}

impl NodeView {
    pub(crate) fn name(&self) -> &str {
        &self.node.name
    }

    /// Whether the component has its setting, or is not known to lack it.
    pub(crate) fn may_be_on(&self, component: Component) -> bool {
        match component {
            Component::Kubelet => self.serving == Serving::Bootstrap || !self.serving.is_known(),
            Component::ApiServer => {
                self.api_server.as_ref().map_or(self.node.is_control_plane, |it| it.verifies())
            }
        }
    }

    pub(crate) fn has_verifying_api_server(&self) -> bool {
        self.api_server.as_ref().is_some_and(|server| server.verifies())
    }

    pub(crate) fn has_ready_api_server(&self) -> bool {
        self.api_server.as_ref().is_some_and(|server| server.is_ready)
    }

    pub(crate) fn obstacle(&self, component: Component) -> Option<&str> {
        self.obstacles.iter().find(|(it, _)| *it == component).map(|(_, reason)| reason.as_str())
    }

    pub(crate) fn renewal(&self, component: Component) -> Option<Tried> {
        self.renewals.iter().find(|(it, _)| *it == component).map(|(_, tried)| *tried)
    }

    pub(crate) fn standing(&self, component: Component) -> Option<Standing> {
        self.standings.iter().find(|(it, _)| *it == component).map(|(_, standing)| *standing)
    }

    pub(crate) fn set_standing(&mut self, component: Component, standing: Option<Standing>) {
        self.standings.retain(|(it, _)| *it != component);
        self.standings.extend(standing.map(|it| (component, it)));
    }

    /// Its control plane if it has one, and then its kubelet.
    pub(crate) fn components(&self) -> impl Iterator<Item = Component> + use<> {
        let control_plane = self.node.is_control_plane.then_some(Component::ApiServer);
        control_plane.into_iter().chain([Component::Kubelet])
    }

    /// The pods that a restart of its kubelet is known to lose, and why.
    pub(crate) fn rejected_pods(&self) -> &[(String, String)] {
        self.exposure.as_ref().map_or(&[], |exposure| &exposure.rejected)
    }

    pub(crate) fn budgeted_pods(&self) -> &[(Arc<str>, u32)] {
        self.exposure.as_ref().map_or(&[], |exposure| &exposure.budgeted)
    }
}
