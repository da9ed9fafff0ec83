use std::time::Duration;

use serde_json::json;

use super::*;
use crate::cli::rollout::task::{Report, Target, Task};

const ENABLE: Goal = Goal {
    direction: Direction::Enable,
    batch: 2,
    manages_approver: true,
    stops_after_nodes: false,
};
const DISABLE: Goal = Goal { direction: Direction::Disable, ..ENABLE };

type Change = fn(&mut ClusterState);

#[test]
fn enable_takes_the_steps_that_the_cluster_still_needs() {
    let cases: &[(&str, Goal, Change, &str)] = &[
        (
            "a new cluster",
            ENABLE,
            |_| {},
            "install, w1, w2+w3, w4, cp1, cp2, kubelet-config, api cp1, api cp2, kubeadm-config",
        ),
        (
            "no approver, and only the nodes",
            Goal { manages_approver: false, stops_after_nodes: true, batch: 9, ..ENABLE },
            |_| {},
            "w1, w2+w3+w4, cp1, cp2, kubelet-config",
        ),
        (
            "a selector",
            ENABLE,
            |it| it.nodes.iter_mut().for_each(|node| node.is_selected = node.name == "w3"),
            "install, w3",
        ),
        (
            "nodes that are left alone, and a node that cannot be asked",
            Goal { stops_after_nodes: true, ..ENABLE },
            |it| {
                node(it, "w1").serving = Serving::Bootstrap;
                node(it, "w2").serving = Serving::OwnFile("/a.crt".into());
                node(it, "w3").is_windows = true;
                node(it, "w4").serving = Serving::Unknown;
            },
            "install, w4, cp1, cp2, kubelet-config",
        ),
        (
            "a node is down, with a pod on it",
            ENABLE,
            |it| {
                node(it, "w1").is_down = true;
                node(it, "w1").has_pod = true;
            },
            "install, w2, w3+w4, cp1, cp2, kubelet-config, stop: a node is down (w1)",
        ),
        (
            "a killed run's pod, and Helm's approver is not up",
            ENABLE,
            |it| {
                switch_kubelets(it);
                node(it, "w2").has_pod = true;
                it.approver =
                    Some(ApproverState { is_available: false, has_failed: true, is_helms: true });
            },
            "collect w2, await, api cp1, api cp2, kubeadm-config",
        ),
        (
            "our approver did not start",
            ENABLE,
            |it| {
                enable(it);
                it.approver = Some(ApproverState { has_failed: true, ..Default::default() });
            },
            "install",
        ),
        (
            "the other API server is not ready",
            ENABLE,
            |it| {
                switch_kubelets(it);
                node(it, "cp2").api_server =
                    Some(ApiServerState { verifies: true, is_ready: false });
            },
            "await cp2, api cp1, kubeadm-config",
        ),
        (
            "a mirror pod has the flag, and is not ready",
            ENABLE,
            |it| {
                enable(it);
                it.new_api_servers_verify = false;
                node(it, "cp2").api_server =
                    Some(ApiServerState { verifies: true, is_ready: false });
            },
            "await cp2, kubeadm-config",
        ),
        (
            "a mirror pod is missing",
            ENABLE,
            |it| {
                switch_kubelets(it);
                node(it, "cp2").api_server = None;
            },
            "await cp2, api cp1, api cp2, kubeadm-config",
        ),
        (
            "an upgrade from the user's own file has lost the settings",
            ENABLE,
            |it| {
                enable(it);
                node(it, "w2").serving = Serving::SelfSigned;
                it.new_api_servers_verify = false;
            },
            "w2, kubeadm-config",
        ),
        (
            "our approver is only unready for a moment",
            ENABLE,
            |it| {
                enable(it);
                it.approver = Some(ApproverState::default());
            },
            "await",
        ),
        ("it is done", ENABLE, enable, ""),
    ];
    for (name, goal, change, expected) in cases {
        let mut cluster = new_cluster();
        change(&mut cluster);
        assert_plan(name, goal, &cluster, expected);
    }
}

#[test]
fn disable_removes_only_what_enable_added() {
    const API_SERVERS: &str = "kubeadm-config, api cp1, api cp2";
    const ALL: &str = "kubeadm-config, api cp1, api cp2, kubelet-config, w1+w2, w3+w4, cp1, cp2";
    // Each case changes the cluster before `enable`, and after it.
    let cases: &[(&str, Goal, Change, Change, String)] = &[
        ("everything", DISABLE, |_| {}, |_| {}, format!("{ALL}, forget, remove")),
        (
            "a node that had the setting keeps it, and the approver",
            DISABLE,
            |it| node(it, "w1").serving = Serving::Bootstrap,
            |_| {},
            format!("{API_SERVERS}, kubelet-config, w2+w3, w4, cp1, cp2, forget"),
        ),
        (
            "nodes that have joined since",
            DISABLE,
            |_| {},
            |it| {
                let joined = NodeState { name: "cp3".into(), ..node(it, "cp1").clone() };
                it.nodes.push(joined);
            },
            format!(
                "{API_SERVERS}, api cp3, kubelet-config, w1+w2, w3+w4, cp1, cp2, cp3, forget, \
                 remove"
            ),
        ),
        (
            "a template that had the setting keeps it, and the approver",
            DISABLE,
            |it| it.new_kubelets = Serving::Bootstrap,
            |_| {},
            format!("{API_SERVERS}, w1+w2, w3+w4, cp1, cp2, forget"),
        ),
        (
            "an approver that was there",
            DISABLE,
            |it| it.approver = Some(ApproverState { is_available: true, ..Default::default() }),
            |_| {},
            format!("{ALL}, forget"),
        ),
        (
            "an approver that Helm has adopted",
            DISABLE,
            |_| {},
            |it| it.approver = Some(ApproverState { is_helms: true, ..Default::default() }),
            format!("{ALL}, forget"),
        ),
        (
            "an API server that verified before",
            DISABLE,
            |it| {
                node(it, "cp1").api_server = Some(ApiServerState { verifies: true, is_ready: true })
            },
            |_| {},
            "kubeadm-config, api cp2, stop: the API server on cp1 would refuse".into(),
        ),
        (
            "a control-plane node is down",
            DISABLE,
            |_| {},
            |it| node(it, "cp1").is_down = true,
            "kubeadm-config, api cp2, stop: a node is down (cp1)".into(),
        ),
        (
            "a worker is down",
            DISABLE,
            |_| {},
            |it| node(it, "w1").is_down = true,
            format!(
                "{API_SERVERS}, kubelet-config, w2+w3, w4, cp1, cp2, stop: a node is down (w1)"
            ),
        ),
        (
            "a selector",
            DISABLE,
            |_| {},
            |it| it.nodes.iter_mut().for_each(|node| node.is_selected = node.name == "w3"),
            format!("{API_SERVERS}, w3"),
        ),
        (
            "only the nodes",
            Goal { stops_after_nodes: true, ..DISABLE },
            |_| {},
            |_| {},
            format!("{ALL}, forget"),
        ),
        (
            "an API server that is not ready goes first",
            DISABLE,
            |_| {},
            |it| {
                node(it, "cp2").api_server =
                    Some(ApiServerState { verifies: true, is_ready: false })
            },
            format!("{}, forget, remove", ALL.replace("api cp1, api cp2", "api cp2, api cp1")),
        ),
        (
            "the only ready API server waits for the other",
            DISABLE,
            |_| {},
            |it| {
                node(it, "cp2").api_server =
                    Some(ApiServerState { verifies: false, is_ready: false })
            },
            format!("{}, forget, remove", ALL.replace("api cp1, api cp2", "await cp2, api cp1")),
        ),
        (
            "kubeadm-config has the flag from somebody else",
            DISABLE,
            |it| it.new_api_servers_verify = true,
            |_| {},
            "api cp1, api cp2, stop: kubeadm-config has".into(),
        ),
        (
            "a node that was down has been replaced under its name",
            DISABLE,
            |it| {
                node(it, "w1").is_down = true;
                node(it, "w1").serving = Serving::Unknown;
            },
            |it| {
                let like = node(it, "w2").clone();
                *node(it, "w1") = NodeState { name: "w1".into(), uid: "new".into(), ..like };
            },
            "kubelet-config, w1+w2, w3+w4, cp1, cp2, forget, remove".into(),
        ),
        ("there is no record", DISABLE, |_| {}, |it| it.record = Record::default(), String::new()),
    ];
    for (name, goal, before, after, expected) in cases {
        let mut cluster = new_cluster();
        before(&mut cluster);
        enable(&mut cluster);
        after(&mut cluster);
        assert_plan(name, goal, &cluster, expected);
    }
}

#[test]
fn a_run_that_is_cut_short_at_any_step_can_be_resumed_or_undone() {
    let mut cluster = new_cluster();
    for goal in [ENABLE, DISABLE] {
        let steps = goal.plan(&cluster).steps;
        for (done, step) in steps.iter().enumerate() {
            assert_eq!(goal.plan(&cluster).steps, steps[done..]);
            let undone = DISABLE.plan(&cluster).outcome;
            assert_eq!(undone, new_cluster(), "before {step:?}");
            goal.assume_done(step, &mut cluster);
            let verifies = cluster.api_servers().any(|node| node.may_be_on(ApiServer));
            let is_self_signed = |node: &NodeState| node.serving == Serving::SelfSigned;
            assert!(!(verifies && cluster.nodes.iter().any(is_self_signed)), "after {step:?}");
        }
    }
}

#[test]
fn the_record_follows_what_each_pod_reports() {
    let changed = |previous| Some(Report::Changed { previous });
    let undone = Some(Report::Undone { reason: String::new() });
    let refused = Some(Report::Refused { reason: String::new() });
    let stuck = Some(Report::Stuck { reason: String::new() });
    for (name, is_first_edit, report, expected) in [
        ("added", true, changed(json!(null)), Some(json!(null))),
        ("it was false", true, changed(json!(false)), Some(json!(false))),
        ("the pod is lost", true, None, Some(json!(null))),
        ("undone", true, undone, None),
        ("not known to be undone", true, stuck, Some(json!(null))),
        ("a node that could not be asked", false, changed(json!(null)), Some(json!(null))),
        ("an earlier run's edit outlasts a refusal", false, refused, Some(json!(false))),
        ("such a node had it already", false, Some(Report::Unchanged), None),
    ] {
        let task = Task {
            node: "w1".into(),
            target: Target::Kubelet { host: String::new(), port: 0, authority: String::new() },
            value: json!(true),
            is_first_edit,
            folder: "/".into(),
            timeout: Duration::ZERO,
        };
        let mut record = Record::default();
        if name.starts_with("an earlier") {
            record.kubelets.nodes.insert("w1".into(), json!(false));
        }
        record.begin(&task);
        if let Some(report) = report {
            record.end(&task, &report);
        }
        assert_eq!(record.kubelets.previous("w1", "uid"), expected.as_ref(), "{name}");
    }
}

#[test]
fn the_stored_form_of_the_record_stays_readable() {
    let stored = json!({
        "image": "a", "installedApprover": true, "approverFlags": ["--allow-cidr=10.0.0.0/8"],
        "kubelets": {"nodes": {"w1": false}, "template": {"previous": null, "kept": ["w2"]}},
        "apiServers": {"nodes": {"cp1": null}, "template": null},
    });
    let record = serde_json::from_value::<Record>(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(record).unwrap(), stored);
}

#[track_caller]
fn assert_plan(name: &str, goal: &Goal, cluster: &ClusterState, expected: &str) {
    let plan = goal.plan(cluster);
    let words = plan.steps.iter().map(|step| match step {
        Step::Collect(nodes) => format!("collect {}", nodes.join("+")),
        Step::InstallApprover => "install".into(),
        Step::AwaitApprover => "await".into(),
        Step::AwaitApiServers(nodes) => format!("await {}", nodes.join("+")),
        Step::RemoveApprover => "remove".into(),
        Step::Switch(Kubelet, nodes) => nodes.join("+"),
        Step::Switch(ApiServer, nodes) => format!("api {}", nodes.join("+")),
        Step::EditTemplate(Kubelet) => "kubelet-config".into(),
        Step::EditTemplate(ApiServer) => "kubeadm-config".into(),
        Step::Forget => "forget".into(),
    });
    let words = words.chain(plan.stop.iter().map(|reason| format!("stop: {reason}")));
    let mut words = words.collect::<Vec<_>>().join(", ");
    if expected.contains("stop: ") {
        words.truncate(expected.len());
    }
    assert_eq!(words, expected, "{name}");
}

fn new_cluster() -> ClusterState {
    let node = |name: &str| {
        let is_control_plane = name.starts_with("cp");
        let api_server = ApiServerState { verifies: false, is_ready: true };
        NodeState {
            name: name.into(),
            uid: format!("uid of {name}"),
            is_control_plane,
            is_selected: true,
            serving: Serving::SelfSigned,
            api_server: is_control_plane.then_some(api_server),
            ..NodeState::default()
        }
    };
    ClusterState {
        nodes: ["cp1", "cp2", "w1", "w2", "w3", "w4"].map(node).into(),
        new_kubelets: Serving::SelfSigned,
        ..ClusterState::default()
    }
}

fn enable(cluster: &mut ClusterState) {
    *cluster = ENABLE.plan(cluster).outcome;
}

fn switch_kubelets(cluster: &mut ClusterState) {
    *cluster = Goal { stops_after_nodes: true, ..ENABLE }.plan(cluster).outcome;
}

fn node<'a>(cluster: &'a mut ClusterState, name: &str) -> &'a mut NodeState {
    cluster.nodes.iter_mut().find(|node| node.name == name).unwrap()
}
