//! A plan, its steps and the pods' reports, in words.

use super::config_maps::Template;
use super::state::{ClusterState, NodeState, Serving};
use super::steps::Direction::{self, Disable, Enable};
use super::steps::{Plan, Step};
use super::task::Component::{self, ApiServer, Kubelet};
use super::task::{Report, Task};
use crate::text;

/// The lines that the user agrees to.
pub(super) fn plan(
    direction: Direction,
    plan: &Plan,
    cluster: &ClusterState,
    image: &str,
) -> Vec<String> {
    let mut lines = Vec::new();
    let mut section = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(title.to_owned());
            lines.extend(items.into_iter().map(|item| format!("  {item}.")));
            lines.push(String::new());
        }
    };
    section("Plan:", steps(direction, &plan.steps));
    section("Left alone:", left_alone(direction, plan, cluster));
    let pulled =
        plan.needs_image().then(|| format!("The nodes pull and run {}", text::printable(image)));
    let costs = pulled.into_iter().chain(costs(direction, &plan.steps, cluster));
    section("What it costs:", costs.collect());
    let stop = plan.stop.iter().filter(|_| !plan.steps.is_empty());
    section("It will stop short:", stop.cloned().collect());
    lines
}

pub(super) fn step(direction: Direction, step: &Step) -> String {
    let change = |component| match (direction, component) {
        (Enable, Kubelet) => "Set serverTLSBootstrap in",
        (Disable, Kubelet) => "Take serverTLSBootstrap out of",
        (Enable, ApiServer) => "Add --kubelet-certificate-authority to",
        (Disable, ApiServer) => "Take --kubelet-certificate-authority out of",
    };
    match step {
        Step::Collect(nodes) => format!("Wait for an earlier run's pod on {}", text::list(nodes)),
        Step::InstallApprover => "Install the approver on the control-plane nodes".to_owned(),
        Step::AwaitApprover => "Wait for the approver to be ready".to_owned(),
        Step::AwaitApiServers(nodes) => {
            format!("Wait for the API server on {} to be ready", text::list(nodes))
        }
        Step::RemoveApprover => "Remove the approver".to_owned(),
        Step::Switch(component, nodes) => {
            format!("{} the {} on {}", change(*component), name(*component), text::list(nodes))
        }
        Step::EditTemplate(component) => {
            format!("{} the ConfigMap {}", change(*component), Template::name(*component))
        }
        Step::Forget => "Clear the record of these changes".to_owned(),
    }
}

pub(super) fn report(task: &Task, report: &Report) -> String {
    let outcome = match report {
        Report::Changed { .. } | Report::Unchanged => match (task.component(), task.turns_on()) {
            (Kubelet, true) => "the kubelet's certificate verifies",
            (Kubelet, false) => "the kubelet serves its self-signed certificate",
            (ApiServer, true) => "the API server is up, and verifies every node",
            (ApiServer, false) => "the API server is up",
        }
        .to_owned(),
        Report::OwnCertificate { file } => format!("left alone, since its tlsCertFile is {file}"),
        Report::Elsewhere { folder } => {
            format!("the kubelet's configuration is in {}", folder.display())
        }
        Report::Refused { reason } => format!("nothing was changed: {reason}"),
        Report::Undone { reason } => format!("the edit was undone: {reason}"),
        Report::Stuck { reason } => format!("it needs a look: {reason}"),
    };
    format!("{}: {outcome}", task.node)
}

/// What is left to say once the steps are done.
pub(super) fn ending(direction: Direction, cluster: &ClusterState) -> Option<String> {
    match direction {
        Enable if cluster.is_partial() => Some(
            "Only the selected nodes are switched. Run this without -l to switch the others, the \
             ConfigMaps and the API servers."
                .to_owned(),
        ),
        Enable if !cluster.api_servers().all(NodeState::has_verifying_api_server) => Some(
            "The kubelets are switched. Run this without --stop-after to switch the API servers."
                .to_owned(),
        ),
        Enable => Some(
            "If you keep a kubeadm configuration file of your own, put the settings in it too. \
             `kubeadm upgrade --config` and `kubeadm init phase` go by that file, and would take \
             them out again."
                .to_owned(),
        ),
        Disable if cluster.record.installed_approver => {
            let needy = cluster.nodes.iter().filter(|node| node.needs_approver());
            let mut needy = needy.map(|node| node.name.as_str()).collect::<Vec<_>>();
            if cluster.new_kubelets == Serving::Bootstrap {
                needy.insert(0, "each node that joins");
            }
            Some(format!("The approver stays. It may be needed by {}.", text::list(needy)))
        }
        Disable => None,
    }
}

/// A run of batches is one line, so that a large cluster's plan can be read.
fn steps(direction: Direction, steps: &[Step]) -> Vec<String> {
    let is_same = |a: &Step, b: &Step| match (a, b) {
        (Step::Switch(first, _), Step::Switch(second, _)) => first == second,
        _ => false,
    };
    let line = |run: &[Step]| {
        let [Step::Switch(component, _), _, ..] = run else { return step(direction, &run[0]) };
        let batches = run.iter().map(|step| match step {
            Step::Switch(_, nodes) => nodes.as_slice(),
            _ => &[],
        });
        let largest = batches.clone().map(<[String]>::len).max().unwrap_or_default();
        let all = Step::Switch(*component, batches.flatten().cloned().collect());
        let pace = if largest == 1 { "one".to_owned() } else { format!("up to {largest}") };
        format!("{}, in that order and {pace} at a time", step(direction, &all))
    };
    let lines = steps.chunk_by(is_same).map(line).enumerate();
    lines.map(|(index, line)| format!("{}. {line}", index + 1)).collect()
}

fn left_alone(direction: Direction, plan: &Plan, cluster: &ClusterState) -> Vec<String> {
    let why = |(node, after): (&NodeState, &NodeState)| match &node.serving {
        _ if !node.is_selected || node.serving != after.serving => None,
        _ if node.is_down => Some("down"),
        Serving::Bootstrap if direction == Enable => Some("serverTLSBootstrap is on already"),
        Serving::SelfSigned if direction == Disable => None,
        _ if node.is_windows => Some("Windows, where the setting has to be changed by hand"),
        Serving::OwnFile(_) => Some("a tlsCertFile of its own, which may or may not verify"),
        _ => Some("`enable` did not give it the setting"),
    };
    let mut groups = std::collections::BTreeMap::<&str, Vec<&str>>::new();
    for pair in cluster.nodes.iter().zip(&plan.outcome.nodes) {
        if let Some(why) = why(pair) {
            groups.entry(why).or_default().push(&pair.0.name);
        }
    }
    groups.into_iter().map(|(why, nodes)| format!("{}: {why}", text::list(nodes))).collect()
}

fn costs(direction: Direction, steps: &[Step], cluster: &ClusterState) -> Vec<String> {
    let switches = |component| {
        steps.iter().any(|step| matches!(step, Step::Switch(it, _) if *it == component))
    };
    let is_alone = cluster.api_servers().filter(|node| !node.is_down).count() == 1;
    let costs = [
        (
            switches(Kubelet) || switches(ApiServer),
            "A short-lived pod makes each edit, with what amounts to root on its node",
        ),
        (
            switches(Kubelet),
            "Each kubelet is restarted, which cuts its exec sessions and can briefly mark its pods \
             unready",
        ),
        (
            switches(ApiServer) && is_alone,
            "The only API server is restarted, so the cluster has none for about a minute",
        ),
        (switches(ApiServer) && !is_alone, "Each API server is down for about a minute, in turn"),
        (
            switches(Kubelet) && direction == Disable,
            "Scrapers that verify kubelets will break. Give metrics-server and Prometheus their \
             insecure settings back first",
        ),
    ];
    costs.into_iter().filter(|(applies, _)| *applies).map(|(_, cost)| cost.to_owned()).collect()
}

fn name(component: Component) -> &'static str {
    match component {
        Kubelet => "kubelet",
        ApiServer => "API server",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::rollout::Goal;

    #[test]
    fn a_plan_says_which_nodes_are_left_alone_and_why() {
        let node = |name: &str, serving| NodeState {
            name: name.into(),
            is_selected: true,
            serving,
            ..NodeState::default()
        };
        let nodes = vec![
            node("a", Serving::SelfSigned),
            node("b", Serving::SelfSigned),
            node("c", Serving::Unknown),
            node("done", Serving::Bootstrap),
            node("own", Serving::OwnFile("/a.crt".into())),
            NodeState { is_down: true, ..node("dead", Serving::Unknown) },
            NodeState { is_windows: true, ..node("windows", Serving::SelfSigned) },
        ];
        let cluster = ClusterState { nodes, ..ClusterState::default() };
        let goal =
            Goal { direction: Enable, batch: 5, manages_approver: false, stops_after_nodes: false };
        let text = plan(Enable, &goal.plan(&cluster), &cluster, "a.example/b:1").join("\n");
        for expected in [
            "1. Set serverTLSBootstrap in the kubelet on a, b, c, in that order and up to 2 at a",
            "  done: serverTLSBootstrap is on already.",
            "  own: a tlsCertFile of its own",
            "  dead: down.",
            "  windows: Windows",
            "  The nodes pull and run a.example/b:1.",
            "cuts its exec sessions",
            "It will stop short:\n  a node is down (dead)",
        ] {
            assert!(text.contains(expected), "{expected} is not in:\n{text}");
        }
    }
}
