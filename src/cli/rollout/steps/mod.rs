//! The next step of a rollout, as a pure function of what the cluster shows.
//!
//! A run keeps no state of its own, so running it again resumes, and changes nothing once it is
//! done. The plan that the user sees is this same function, run ahead as if each step worked.

#[cfg(test)]
mod tests;

use serde_json::Value;

use super::record::{Changes, Record};
use super::state::{ApiServerState, ApproverState, ClusterState, NodeState, Serving};
use super::task::Component::{self, ApiServer, Kubelet};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Enable,
    Disable,
}

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(crate) direction: Direction,
    /// The most workers whose kubelets are restarted at once.
    pub(crate) batch: usize,
    pub(crate) manages_approver: bool,
    pub(crate) stops_after_nodes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// Waits for the pods that an earlier run left on these nodes, and removes them.
    Collect(Vec<String>),
    InstallApprover,
    AwaitApprover,
    RemoveApprover,
    /// Waits until the API servers on these nodes show as ready.
    AwaitApiServers(Vec<String>),
    /// Turns a component's setting on or off on these nodes, all at once.
    Switch(Component, Vec<String>),
    /// Does the same in the ConfigMap from which kubeadm writes the component's file.
    EditTemplate(Component),
    /// Drops from the record whatever is no longer ours to undo.
    Forget,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Next {
    Do(Step),
    Done,
    /// The goal is not reached, and no step is safe.
    Stop(String),
}

/// Every step to come, and why they would stop short of the goal, if they would.
#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) stop: Option<String>,
    /// The cluster as the steps would leave it.
    pub(super) outcome: ClusterState,
}

impl Plan {
    /// Whether it starts any pod.
    pub(super) fn needs_image(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Switch(..) | Step::InstallApprover))
    }
}

impl Goal {
    pub(super) fn next(&self, cluster: &ClusterState) -> Next {
        let leftovers = names(cluster.nodes.iter().filter(|node| node.has_pod && !node.is_down));
        if !leftovers.is_empty() {
            return Next::Do(Step::Collect(leftovers));
        }
        match self.direction {
            Direction::Enable => self.next_to_enable(cluster),
            Direction::Disable => self.next_to_disable(cluster),
        }
    }

    pub(super) fn plan(&self, cluster: &ClusterState) -> Plan {
        let mut outcome = cluster.clone();
        let mut steps = Vec::new();
        loop {
            match self.next(&outcome) {
                Next::Do(step) => {
                    self.assume_done(&step, &mut outcome);
                    steps.push(step);
                }
                Next::Done => return Plan { steps, stop: None, outcome },
                Next::Stop(reason) => return Plan { steps, stop: Some(reason), outcome },
            }
        }
    }

    fn next_to_enable(&self, cluster: &ClusterState) -> Next {
        if self.manages_approver {
            match cluster.approver {
                Some(ApproverState { is_available: true, .. }) => {}
                // Ours may have a wrong image, which this run can put right.
                Some(ApproverState { has_failed: true, is_helms: false, .. })
                    if cluster.record.installed_approver =>
                {
                    return Next::Do(Step::InstallApprover);
                }
                Some(_) => return Next::Do(Step::AwaitApprover),
                None => return Next::Do(Step::InstallApprover),
            }
        }

        let is_due = |node: &&NodeState| {
            node.is_selected && matches!(node.serving, Serving::SelfSigned | Serving::Unknown)
        };
        let due = cluster.nodes.iter().filter(is_due).collect::<Vec<_>>();
        let has_had_canary = cluster.nodes.iter().any(|node| {
            node.serving == Serving::Bootstrap
                && cluster.record.kubelets.nodes.contains_key(&node.name)
        });
        if let Some(step) = next_batch(&due, if has_had_canary { self.batch } else { 1 }) {
            return Next::Do(step);
        }
        if !cluster.is_partial() && cluster.new_kubelets == Serving::SelfSigned {
            return Next::Do(Step::EditTemplate(Kubelet));
        }
        if let Some(stop) = stop_for_down(&due) {
            return stop;
        }
        if cluster.is_partial() || self.stops_after_nodes {
            return Next::Done;
        }

        let due = cluster.api_servers().find(|node| !node.has_verifying_api_server());
        if let Some(node) = due {
            if let Some(stop) = stop_for_down(&cluster.nodes.iter().collect::<Vec<_>>()) {
                return stop;
            }
            if let Some(step) = await_unready_api_servers(cluster) {
                return Next::Do(step);
            }
            return Next::Do(Step::Switch(ApiServer, vec![node.name.clone()]));
        }
        if !cluster.new_api_servers_verify {
            // A mirror pod that is not ready may show a flag that its server no longer has.
            let wait = await_unready_api_servers(cluster);
            return Next::Do(wait.unwrap_or(Step::EditTemplate(ApiServer)));
        }
        Next::Done
    }

    fn next_to_disable(&self, cluster: &ClusterState) -> Next {
        let record = &cluster.record;
        if record.api_servers.template.is_some() {
            return Next::Do(Step::EditTemplate(ApiServer));
        }
        let api_servers = cluster.ours(ApiServer);
        // One that is not ready goes first, since the cluster is doing without it already.
        let restartable = api_servers.iter().filter(|it| !it.is_down && it.api_server.is_some());
        if let Some(node) = restartable.min_by_key(|node| node.has_ready_api_server()) {
            let wait = await_unready_api_servers(cluster).filter(|_| node.has_ready_api_server());
            return Next::Do(wait.unwrap_or(Step::Switch(ApiServer, vec![node.name.clone()])));
        }
        if let Some(stop) = stop_for_down(&api_servers) {
            return stop;
        }

        let mut due = cluster.ours(Kubelet);
        due.retain(|node| node.is_selected && !node.is_windows);
        let is_template_due = record.kubelets.template.is_some() && !cluster.is_partial();
        if (is_template_due || !due.is_empty() || !api_servers.is_empty())
            && let Some(stop) =
                stop_for_unseen_api_server(cluster).or_else(|| stop_for_verifying(cluster))
        {
            return stop;
        }
        if is_template_due {
            return Next::Do(Step::EditTemplate(Kubelet));
        }
        if let Some(next) = next_batch(&due, self.batch).map(Next::Do).or(stop_for_down(&due)) {
            return next;
        }
        if cluster.is_partial() {
            return Next::Done;
        }

        let is_helms = cluster.approver.is_some_and(|approver| approver.is_helms);
        if record.has_edits() || (record.installed_approver && is_helms) {
            return Next::Do(Step::Forget);
        }
        let is_needed = cluster.nodes.iter().any(NodeState::needs_approver)
            || cluster.new_kubelets == Serving::Bootstrap;
        let may_remove = self.manages_approver && !self.stops_after_nodes;
        if record.installed_approver && may_remove && !is_needed {
            return Next::Do(Step::RemoveApprover);
        }
        Next::Done
    }

    /// Changes `cluster` as `step` would.
    fn assume_done(&self, step: &Step, cluster: &mut ClusterState) {
        let turns_on = self.direction == Direction::Enable;
        let serving = if turns_on { Serving::Bootstrap } else { Serving::SelfSigned };
        match step {
            Step::Collect(_) => cluster.nodes.iter_mut().for_each(|node| node.has_pod = false),
            Step::InstallApprover | Step::AwaitApprover => {
                cluster.approver = Some(ApproverState { is_available: true, ..Default::default() });
                cluster.record.installed_approver |= *step == Step::InstallApprover;
            }
            Step::RemoveApprover => {
                cluster.approver = None;
                cluster.record.installed_approver = false;
            }
            Step::AwaitApiServers(names) => {
                for node in cluster.nodes.iter_mut().filter(|node| names.contains(&node.name)) {
                    let verifies = node.has_verifying_api_server();
                    node.api_server = Some(ApiServerState { verifies, is_ready: true });
                }
            }
            Step::Switch(component, names) => {
                for node in cluster.nodes.iter_mut().filter(|node| names.contains(&node.name)) {
                    match component {
                        Kubelet => node.serving = serving.clone(),
                        ApiServer => {
                            node.api_server =
                                Some(ApiServerState { verifies: turns_on, is_ready: true });
                        }
                    }
                    if turns_on {
                        let changed = &mut cluster.record.of_mut(*component).nodes;
                        changed.insert(node.name.clone(), Value::Null);
                    }
                }
            }
            Step::EditTemplate(component) => {
                match component {
                    Kubelet => cluster.new_kubelets = serving,
                    ApiServer => cluster.new_api_servers_verify = turns_on,
                }
                let kept = cluster.kept(*component);
                let ours = names(cluster.ours(*component).into_iter());
                let changes = cluster.record.of_mut(*component);
                if turns_on {
                    changes.add_template(Value::Null, kept);
                } else {
                    changes.remove_template(ours);
                }
            }
            Step::Forget => forget(&mut cluster.record, cluster.approver),
        }
    }
}

/// What [`Step::Forget`] does to the record.
pub(super) fn forget(record: &mut Record, approver: Option<ApproverState>) {
    record.kubelets = Changes::default();
    record.api_servers = Changes::default();
    record.installed_approver &= !approver.is_some_and(|approver| approver.is_helms);
}

/// Workers in batches, and then the control-plane nodes, singly.
fn next_batch(due: &[&NodeState], size: usize) -> Option<Step> {
    let mut due = due.iter().copied().filter(|node| node.can_run_pod());
    let mut batch = names(due.clone().filter(|node| !node.is_control_plane).take(size));
    if batch.is_empty() {
        batch.push(due.next()?.name.clone());
    }
    Some(Step::Switch(Kubelet, batch))
}

/// A kubelet that has just restarted shows its pods as unready for a moment.
fn await_unready_api_servers(cluster: &ClusterState) -> Option<Step> {
    let is_unready = |node: &&NodeState| !node.is_down && !node.has_ready_api_server();
    let unready = names(cluster.api_servers().filter(is_unready));
    (!unready.is_empty()).then_some(Step::AwaitApiServers(unready))
}

fn stop_for_down(nodes: &[&NodeState]) -> Option<Next> {
    let down = nodes.iter().copied().filter(|node| node.is_down);
    stop_for(down, |nodes| {
        format!("a node is down ({nodes}); run this again once it is back, or its Node is deleted")
    })
}

fn stop_for_unseen_api_server(cluster: &ClusterState) -> Option<Next> {
    stop_for(cluster.api_servers().filter(|node| node.api_server.is_none()), |nodes| {
        format!("no kube-apiserver pod shows on {nodes}; run this again once it does")
    })
}

fn stop_for_verifying(cluster: &ClusterState) -> Option<Next> {
    if cluster.new_api_servers_verify {
        return Some(Next::Stop(
            "kubeadm-config has a kubelet-certificate-authority that `enable` did not add, so an \
             upgrade would cut self-signed kubelets off; remove it yourself, and run this again"
                .to_owned(),
        ));
    }
    stop_for(cluster.api_servers().filter(|node| node.may_be_on(ApiServer)), |nodes| {
        format!(
            "the API server on {nodes} would refuse a self-signed kubelet, and `enable` did not \
             give it --kubelet-certificate-authority; remove that flag yourself, and run this again"
        )
    })
}

fn stop_for<'a>(
    nodes: impl Iterator<Item = &'a NodeState>,
    reason: impl FnOnce(String) -> String,
) -> Option<Next> {
    let names = names(nodes);
    (!names.is_empty()).then(|| Next::Stop(reason(text::list(names))))
}

fn names<'a>(nodes: impl Iterator<Item = &'a NodeState>) -> Vec<String> {
    nodes.map(|node| node.name.clone()).collect()
}
