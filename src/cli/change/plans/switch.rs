//! What `enable` and `disable` share: the steps that turn a component's setting on or off, and
//! the reasons to stop.

use serde_json::Value;

use super::batches::next_batch;
use crate::cli::change::engine::{Action, Condition, Journal, Next, Note, Step};
use crate::cli::edit::{Setting, is_on};
use crate::cli::task::{Change, Component, Edit, Expectation, File, Program};
use crate::cli::view::{NodeView, Serving, Template, View};
use crate::node::{self, AddressType};
use crate::text;

/// How much the user has asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    /// The most workers whose kubelets are restarted at once.
    pub(crate) batch: usize,
    pub(crate) allows_pod_loss: bool,
    pub(crate) manages_approver: bool,
    pub(crate) stops_after_nodes: bool,
    pub(crate) installs_monitor: bool,
}

impl Scope {
    /// Whether nothing is known that speaks against a restart of its kubelet.
    pub(super) fn can_restart(&self, node: &NodeView) -> bool {
        !node.is_down
            && node.node.foreign_kind().is_none()
            && node.obstacle(Component::Kubelet).is_none()
            && (self.allows_pod_loss || node.rejected_pods().is_empty())
    }

    /// Says why these kubelets cannot be restarted, if any of them cannot.
    pub(super) fn stop_for_kubelets(&self, nodes: &[&NodeView]) -> Option<Next> {
        stop_for_obstacles(Component::Kubelet, nodes)
            .or_else(|| self.stop_for_pod_loss(nodes))
            .or_else(|| stop_for_down(nodes))
    }

    pub(super) fn stop_for_pod_loss(&self, nodes: &[&NodeView]) -> Option<Next> {
        let losing =
            nodes.iter().filter(|it| !self.allows_pod_loss && !it.rejected_pods().is_empty());
        // No plan that was shown has named a pod whose node has changed since.
        let pods = losing.clone().flat_map(|node| node.rejected_pods());
        stop_for(losing.copied(), |nodes| {
            let pods = text::list(pods.map(|(pod, why)| format!("{pod} ({why})")));
            format!(
                "a restart of the kubelet on {nodes} would kill a running pod: {pods}; move it or \
                 mend the cause, or pass --allow-pod-loss"
            )
        })
    }

    /// The next batch of `due`, up to `size` nodes. `value` gives each node's new setting.
    pub(super) fn switch_kubelets(
        &self,
        due: &[&NodeView],
        size: usize,
        view: &View,
        journal: &Journal,
        value: impl Fn(&NodeView) -> Value,
    ) -> Option<Step> {
        let able = due.iter().copied().filter(|node| self.can_restart(node));
        let batch = next_batch(able, size, &view.budgets);
        let change = |node: &&NodeView| {
            (node.name().to_owned(), change_of(kubelet(node, view), node, value(node), journal))
        };
        let title = format!("{} the kubelet", verb(Component::Kubelet, &value(batch.first()?)));
        Some(Step::new(title, Action::Change(batch.iter().map(change).collect())))
    }
}

/// A node's kubelet, as the API server dials it.
pub(super) fn kubelet(node: &NodeView, view: &View) -> Program {
    let order = view.api_servers().next().map(|server| server.address_types.as_slice());
    let order = order.unwrap_or(AddressType::DEFAULT_PREFERENCE);
    // With no address of those types, the agent finds that the node's name is not covered.
    let by_name = || node::endpoint(node.name(), &[], node.node.port, order);
    let endpoint = node.node.endpoint(order).or_else(by_name);
    let (host, port) = endpoint.map(|it| (it.host, it.port)).unwrap_or_default();
    Program::Kubelet { host, port, authority: view.authority.clone(), running: None }
}

pub(super) fn switch_api_server(
    node: &NodeView,
    value: Value,
    view: &View,
    journal: &Journal,
) -> Step {
    let endpoint = node.api_server.as_ref().and_then(|server| server.endpoint.clone());
    let (host, port) = endpoint.unwrap_or_default();
    let is_alone = is_alone(node, view);
    let title = format!("{} the API server", verb(Component::ApiServer, &value));
    let change = change_of(Program::ApiServer { host, port, is_alone }, node, value, journal);
    Step::new(title, Action::Change(vec![(node.name().to_owned(), change)]))
}

/// Whether no other API server takes over while this node's is away.
pub(super) fn is_alone(node: &NodeView, view: &View) -> bool {
    view.control_plane().all(|it| it.name() == node.name() || it.is_down)
}

/// Does the same in the ConfigMap from which kubeadm writes the component's file.
pub(super) fn edit_template(component: Component, value: Value) -> Step {
    let title =
        format!("{} the ConfigMap {}", verb(component, &value), Template::place(component).0);
    let turns_on = is_on(&value);
    Step {
        before: turns_on.then_some(Note::TemplateEdited(component)),
        after: (!turns_on).then_some(Note::TemplateRestored(component)),
        ..Step::new(title, Action::EditTemplate(component, value))
    }
}

/// One API server is restarted only while the others can take its place. A kubelet that has just
/// restarted shows its pods as unready for a moment.
pub(super) fn await_api_servers(view: &View) -> Option<Step> {
    let up = view.control_plane().filter(|node| !node.is_down).collect::<Vec<_>>();
    // The only one is answering us, so it is enough that its pod shows what it runs with.
    let is_settled = |node: &NodeView| {
        node.api_server.as_ref().is_some_and(|it| it.is_ready || (up.len() == 1 && !it.is_pending))
    };
    let names = up.iter().filter(|node| !is_settled(node)).map(|node| node.name().to_owned());
    let names = names.collect::<Vec<_>>();
    let title = format!("Wait for the API server on {} to be ready", text::list(&names));
    let awaits = names.into_iter().map(Condition::ApiServerReady).collect::<Vec<_>>();
    (!awaits.is_empty()).then(|| Step::waiting(title, awaits))
}

pub(super) fn stop_for_down(nodes: &[&NodeView]) -> Option<Next> {
    stop_for(nodes.iter().copied().filter(|node| node.is_down), |nodes| {
        format!("a node is down ({nodes}); run this again once it is back, or its Node is deleted")
    })
}

pub(super) fn stop_for_obstacles(component: Component, nodes: &[&NodeView]) -> Option<Next> {
    let mut found = nodes.iter().filter_map(|node| Some((node.name(), node.obstacle(component)?)));
    let (first, reason) = found.next()?;
    let others = found.map(|(name, _)| name).collect::<Vec<_>>();
    let mut message = format!("{first}: {reason}. Then run this again");
    if !others.is_empty() {
        message += &format!(", once you have also seen to {}", text::list(others));
    }
    Some(Next::Stop(message))
}

pub(super) fn stop_for<'a>(
    nodes: impl Iterator<Item = &'a NodeView>,
    reason: impl FnOnce(String) -> String,
) -> Option<Next> {
    let mut names = nodes.map(NodeView::name).peekable();
    names.peek().is_some().then(|| Next::Stop(reason(text::list(names))))
}

/// One stop with the reasons of all of these.
pub(super) fn all_of(stops: impl IntoIterator<Item = Option<Next>>) -> Option<Next> {
    let reason = |stop| if let Some(Next::Stop(reason)) = stop { Some(reason) } else { None };
    let reasons = stops.into_iter().filter_map(reason).collect::<Vec<_>>();
    (!reasons.is_empty()).then(|| Next::Stop(reasons.join(". Also, ")))
}

fn change_of(program: Program, node: &NodeView, value: Value, journal: &Journal) -> Change {
    let (file, setting, was_off, entries) = match program {
        Program::Kubelet { .. } => (
            File::KubeletConfiguration,
            Setting::ServerTlsBootstrap,
            node.serving == Serving::SelfSigned,
            &journal.kubelets,
        ),
        Program::ApiServer { .. } | Program::ControlPlane(_) => (
            File::StaticPod("kube-apiserver.yaml".to_owned()),
            Setting::ManifestFlag,
            !node.has_verifying_api_server(),
            &journal.api_servers,
        ),
    };
    Change {
        program,
        expects: if is_on(&value) { Expectation::Verified } else { Expectation::Unverified },
        edits: vec![Edit { file, setting, value }],
        is_first_edit: was_off && !entries.nodes.contains_key(node.name()),
    }
}

fn verb(component: Component, value: &Value) -> &'static str {
    match (component, is_on(value)) {
        (Component::Kubelet, true) => "Set serverTLSBootstrap in",
        (Component::Kubelet, false) => "Take serverTLSBootstrap out of",
        (Component::ApiServer, true) => "Add --kubelet-certificate-authority to",
        (Component::ApiServer, false) => "Take --kubelet-certificate-authority out of",
    }
}
