mod addons;
mod renew;
mod rotate_ca;
mod world;

use serde_json::json;
use world::World;

use super::{ApproverSettings, Scope};
use crate::cli::change::engine::{Action, Condition, Forecast, Image, Journal, Plan, Step};
use crate::cli::task::Component::{ApiServer, Kubelet};
use crate::cli::task::RELEASE;
use crate::cli::view::{Addon, Budget, Distribution, Exposure, Installed, NodeView, Serving};

const ALL: Scope = Scope {
    batch: 2,
    allows_pod_loss: false,
    manages_approver: true,
    stops_after_nodes: false,
    installs_monitor: false,
};
const NODES: Scope = Scope { stops_after_nodes: true, ..ALL };
const CA: Option<&str> = Some("/etc/kubernetes/pki/ca.crt");

const NAME_CHECK: &str = "--enable-kubelet-cert-cn-validation";

type Twist = fn(&mut World);

#[test]
fn enable_takes_the_steps_that_the_cluster_still_needs() {
    let cases: &[(&str, Scope, Twist, &str)] = &[
        (
            "a new cluster",
            ALL,
            |_| {},
            "install, w1, w2+w3, w4, cp1, cp2, kubelet-config, api cp1, api cp2, kubeadm-config",
        ),
        (
            "no approver, and only the nodes",
            Scope { manages_approver: false, batch: 9, ..NODES },
            |_| {},
            "w1, w2+w3+w4, cp1, cp2, kubelet-config",
        ),
        ("a selector", ALL, select_w3, "install, w3"),
        (
            "nodes that are left alone, and a node that cannot be asked",
            NODES,
            |it| {
                it.node("w1").serving = Serving::Bootstrap;
                it.node("w2").serving = Serving::OwnFile("/a.crt".into());
                (it.node("w3").node.is_windows, it.node("w3").serving) = (true, Serving::Bootstrap);
                it.node("w4").serving = Serving::Unknown;
            },
            "install, w4, cp1, cp2, kubelet-config",
        ),
        (
            "Helm's approver is not up",
            ALL,
            |it| {
                it.run(&enable(NODES));
                it.view.approver = Some(Installed { is_helms: true, ..failed_approver() });
            },
            "await, api cp1, api cp2, kubeadm-config",
        ),
        (
            "our approver did not start",
            ALL,
            |it| {
                it.run(&enable(ALL));
                it.view.approver = Some(failed_approver());
            },
            "install",
        ),
        (
            "our approver is only unready for a moment",
            ALL,
            |it| {
                it.run(&enable(ALL));
                it.view.approver =
                    Some(Installed { release: Some(RELEASE.into()), ..Installed::default() });
            },
            "await",
        ),
        (
            "the other API server is not ready",
            ALL,
            |it| {
                it.run(&enable(NODES));
                it.set_api_server("cp2", CA, false);
            },
            "await cp2, api cp1, kubeadm-config",
        ),
        (
            "the only API server answers, and does not show as ready yet",
            ALL,
            |it| {
                it.view.nodes.remove(1);
                it.run(&enable(NODES));
                it.set_api_server("cp1", None, false);
            },
            "api cp1, kubeadm-config",
        ),
        (
            "a mirror pod has the flag, and is not ready",
            ALL,
            |it| {
                it.run(&enable(NODES));
                it.set_api_server("cp1", CA, true);
                it.set_api_server("cp2", CA, false);
            },
            "await cp2, kubeadm-config",
        ),
        (
            "a mirror pod is missing",
            ALL,
            |it| {
                it.run(&enable(NODES));
                it.node("cp2").api_server = None;
            },
            "await cp2, api cp1, api cp2, kubeadm-config",
        ),
        (
            "a phase of kubeadm, run from the user's own file, has lost the settings",
            ALL,
            |it| {
                it.run(&enable(ALL));
                it.node("w2").serving = Serving::SelfSigned;
                it.set_template(ApiServer, json!(null));
            },
            "w2, kubeadm-config",
        ),
        ("it is done", ALL, |it| drop(it.run(&enable(ALL))), ""),
    ];
    for (name, scope, twist, expected) in cases {
        assert_plan(name, &enable(*scope), &twisted(*twist), expected);
    }
}

#[test]
fn enable_goes_around_a_node_that_it_would_harm_and_stops_before_the_api_servers() {
    const OTHERS: &str = "install, w2, w3+w4, cp1, cp2, kubelet-config, stop:";
    const KUBELETS: &str = "install, w1, w2+w3, w4, cp1, cp2, kubelet-config";
    let cases: &[(&str, Scope, Twist, String)] = &[
        ("down", ALL, |it| it.node("w1").is_down = true, format!("{OTHERS} a node is down (w1)")),
        (
            "Windows",
            NODES,
            |it| it.node("w1").node.is_windows = true,
            format!("{OTHERS} an API server that verifies would lose the Windows node w1"),
        ),
        (
            "a node that runs no kubelet",
            NODES,
            |it| it.node("w1").node.distribution = Some(Distribution::VirtualKubelet),
            format!("{OTHERS} an API server that verifies would lose the Virtual Kubelet node w1"),
        ),
        ("a pod at risk", ALL, endanger_a_pod, format!("{OTHERS} a restart of the kubelet on w1")),
        (
            "its loss is allowed",
            Scope { allows_pod_loss: true, ..NODES },
            endanger_a_pod,
            KUBELETS.into(),
        ),
        (
            "an obstacle",
            ALL,
            |it| it.node("w1").obstacles.push((Kubelet, "a drop-in".into())),
            format!("{OTHERS} w1: a drop-in"),
        ),
        (
            "an obstacle to the second API server spares the first",
            ALL,
            |it| it.node("cp2").obstacles.push((ApiServer, "a copy".into())),
            format!("{KUBELETS}, stop: cp2: a copy"),
        ),
        (
            "one kubelet refuses the API server",
            ALL,
            |it| it.node("w1").serving = Serving::Refuses(403),
            format!("{OTHERS} the kubelet on w1 answers the API server with 403"),
        ),
        (
            "all of them do",
            ALL,
            |it| it.view.nodes.iter_mut().for_each(|node| node.serving = Serving::Refuses(401)),
            "stop: the kubelet on cp1, cp2, w1, w2, w3, w4 answers the API server with 401".into(),
        ),
    ];
    for (name, scope, twist, expected) in cases {
        assert_plan(name, &enable(*scope), &twisted(*twist), expected);
    }
}

#[test]
fn a_batch_holds_no_more_of_a_budgets_pods_than_it_allows() {
    for (name, allowed, pods, expected) in [
        ("one may go", 1, [0, 1, 1, 1], "w1, w2, w3, w4"),
        ("two may go", 2, [0, 1, 1, 1], "w1, w2+w3, w4"),
        ("a node with none fills the batch", 1, [0, 1, 1, 0], "w1, w2+w4, w3"),
        ("none may go", 0, [0, 2, 0, 1], "w1, w2+w3, w4"),
        ("all may go", 3, [0, 1, 1, 1], "w1, w2+w3+w4"),
    ] {
        let mut world = World::new();
        let budget = json!({"status": {"disruptionsAllowed": allowed}});
        world.view.budgets.insert("a/b".into(), serde_json::from_value::<Budget>(budget).unwrap());
        for (node, pods) in ["w1", "w2", "w3", "w4"].into_iter().zip(pods) {
            let budgeted = Vec::from_iter((pods > 0).then(|| ("a/b".into(), pods)));
            world.node(node).exposure = Some(Exposure { budgeted, ..Exposure::default() });
        }
        let expected = format!("install, {expected}, cp1, cp2, kubelet-config");
        assert_plan(name, &enable(Scope { batch: 9, ..NODES }), &world, &expected);
    }
}

#[test]
fn disable_removes_only_what_enable_added() {
    const API_SERVERS: &str = "kubeadm-config, api cp1, api cp2";
    const EDITS: &str = "kubeadm-config, api cp1, api cp2, kubelet-config, w1+w2, w3+w4, cp1, cp2";
    const BUT_W1: &str = "kubeadm-config, api cp1, api cp2, kubelet-config, w2+w3, w4, cp1, cp2";
    // Each case changes the cluster before `enable`, and after it.
    let cases: &[(&str, Scope, Twist, Twist, String)] = &[
        ("everything", ALL, |_| {}, |_| {}, format!("{EDITS}, remove")),
        (
            "a node that had the setting keeps it, and the approver",
            ALL,
            |it| it.node("w1").serving = Serving::Bootstrap,
            |_| {},
            BUT_W1.to_owned(),
        ),
        (
            "nodes that have joined since",
            ALL,
            |_| {},
            |it| {
                let mut joined = it.node("cp1").clone();
                joined.node.name = "cp3".into();
                it.view.nodes.insert(2, joined);
            },
            format!("{API_SERVERS}, api cp3, kubelet-config, w1+w2, w3+w4, cp1, cp2, cp3, remove"),
        ),
        (
            "a template that had the setting keeps it, and the approver",
            ALL,
            |it| it.set_template(Kubelet, json!(true)),
            |_| {},
            format!("{API_SERVERS}, w1+w2, w3+w4, cp1, cp2"),
        ),
        (
            "an approver that was there",
            ALL,
            |it| it.view.approver = Some(Installed { is_available: true, ..Installed::default() }),
            |_| {},
            EDITS.to_owned(),
        ),
        (
            "an approver that Helm has adopted",
            ALL,
            |_| {},
            |it| it.view.approver = Some(Installed { is_helms: true, ..Installed::default() }),
            format!("{EDITS}, forget"),
        ),
        (
            "a Node that has been deleted",
            ALL,
            |_| {},
            |it| drop(it.view.nodes.remove(2)),
            format!("{BUT_W1}, forget, remove"),
        ),
        (
            "an API server that verified before",
            ALL,
            |it| it.set_api_server("cp1", CA, true),
            |_| {},
            "kubeadm-config, api cp2, stop: the API server on cp1 would refuse".into(),
        ),
        (
            "a control-plane node is down",
            ALL,
            |_| {},
            |it| it.node("cp1").is_down = true,
            "kubeadm-config, api cp2, stop: a node is down (cp1)".into(),
        ),
        (
            "an obstacle to an API server",
            ALL,
            |_| {},
            |it| it.node("cp1").obstacles.push((ApiServer, "a copy".into())),
            "kubeadm-config, api cp2, stop: cp1: a copy".into(),
        ),
        (
            "a control-plane node has lost its label",
            ALL,
            |_| {},
            |it| {
                (it.node("cp1").node.is_control_plane, it.node("cp1").api_server) = (false, None);
                it.view.unvouched.insert("cp1".into());
            },
            "kubeadm-config, api cp2, stop: `enable` has switched an API server on cp1".into(),
        ),
        (
            "a worker is down",
            ALL,
            |_| {},
            |it| it.node("w1").is_down = true,
            format!("{BUT_W1}, stop: a node is down (w1)"),
        ),
        ("a pod at risk", ALL, |_| {}, endanger_a_pod, format!("{BUT_W1}, stop: a restart of")),
        ("a selector", ALL, |_| {}, select_w3, format!("{API_SERVERS}, w3")),
        ("only the nodes", NODES, |_| {}, |_| {}, EDITS.to_owned()),
        (
            "an API server that is not ready goes first",
            ALL,
            |_| {},
            |it| it.set_api_server("cp2", CA, false),
            format!("{}, remove", EDITS.replace("api cp1, api cp2", "api cp2, api cp1")),
        ),
        (
            "the only ready API server waits for the other",
            ALL,
            |_| {},
            |it| it.set_api_server("cp2", None, false),
            format!("{}, forget, remove", EDITS.replace("api cp1, api cp2", "await cp2, api cp1")),
        ),
        (
            "kubeadm-config has the flag from somebody else",
            ALL,
            |it| it.set_template(ApiServer, json!(CA)),
            |_| {},
            "api cp1, api cp2, stop: kubeadm-config has".into(),
        ),
        (
            "a node that was down has been replaced under its name",
            ALL,
            |it| (it.node("w1").is_down, it.node("w1").serving) = (true, Serving::Unknown),
            |it| {
                let node = it.node("w1");
                (node.is_down, node.serving, node.node.uid) =
                    (false, Serving::Bootstrap, "new".into());
            },
            "kubelet-config, w1+w2, w3+w4, cp1, cp2, remove".into(),
        ),
        (
            "an API server checks the name in a kubelet's certificate",
            ALL,
            |_| {},
            |it| {
                it.node("cp2").api_server.as_mut().unwrap().flags =
                    [NAME_CHECK].into_iter().collect()
            },
            format!("stop: the API server on cp2 has {NAME_CHECK}"),
        ),
        (
            "new API servers will",
            ALL,
            |it| {
                it.set_kubeadm_config("apiServer: {extraArgs: [{name: enable-kubelet-cert-cn-validation, value: 'true'}]}")
            },
            |_| {},
            format!("stop: kubeadm-config has {NAME_CHECK}"),
        ),
        ("there is no journal", ALL, |_| {}, |it| it.journal = Journal::default(), String::new()),
    ];
    for (name, scope, before, after, expected) in cases {
        let mut world = twisted(*before);
        world.run(&enable(ALL));
        after(&mut world);
        assert_plan(name, &super::disable(*scope), &world, expected);
    }
}

#[test]
fn a_run_that_is_killed_after_any_write_can_be_resumed_or_undone() {
    let (enable, disable) = (enable(Scope { installs_monitor: true, ..ALL }), super::disable(ALL));
    let mut new = World::new();
    new.add_scraper("kube-system", "metrics-server", json!({}));
    let mut enabled = new.clone();
    enabled.run(&enable);
    assert!(enabled.view.nodes.iter().all(|node| node.serving == Serving::Bootstrap));
    assert!(enabled.view.control_plane().all(NodeView::has_verifying_api_server));

    for (name, start, plan) in [("enable", &new, &enable), ("disable", &enabled, &disable)] {
        for writes in 0.. {
            let mut killed = start.clone();
            if killed.run_for(plan, writes).is_some() {
                assert!(writes > 50, "{name} took only {writes} writes");
                break;
            }
            let case = format!("{name}, killed after {writes} writes");
            let verifies = killed.view.api_servers().any(|server| server.verifies());
            let is_self_signed = |node: &NodeView| node.serving == Serving::SelfSigned;
            let verifies = verifies || !killed.verifying_scrapers.is_empty();
            assert!(!(verifies && killed.view.nodes.iter().any(is_self_signed)), "{case}");

            let mut resumed = killed.clone();
            resumed.run(&enable);
            assert_eq!(resumed.settings(), enabled.settings(), "{case}");
            for mut undone in [killed, resumed] {
                undone.run(&disable);
                assert_eq!(undone.settings(), new.settings(), "{case}");
                assert!(undone.journal.is_empty(), "{case}");
            }
        }
    }
}

#[test]
fn nothing_is_changed_that_a_ca_file_in_use_may_refuse() {
    let corp = Some("/corp.crt");
    for (name, files, are_kubelets_switched, expected) in [
        ("none in use", [None, None], false, ""),
        ("the cluster's", [CA, None], false, ""),
        ("another, and a kubelet", [corp, None], false, "may refuse"),
        ("another, for the second API server", [corp, None], true, ""),
        ("two, for upgrades", [corp, CA], true, "different files"),
    ] {
        let (mut world, plan) = (World::new(), enable(ALL));
        if are_kubelets_switched {
            world.run(&enable(NODES));
        }
        world.set_api_server("cp1", files[0], true);
        world.set_api_server("cp2", files[1], true);
        let World { view, journal, .. } = &world;
        let steps = Forecast::new(&plan, view, journal).unwrap().steps;
        let error = plan.0.iter().find_map(|stage| stage.check(&steps, view, journal).err());
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(
            error.contains(expected) && error.is_empty() == expected.is_empty(),
            "{name}: {error}"
        );
    }
}

/// The forecast has to be as expected, and the same as what then happens.
#[track_caller]
fn assert_plan(name: &str, plan: &Plan, world: &World, expected: &str) {
    let forecast = Forecast::new(plan, &world.view, &world.journal).unwrap();
    assert_eq!(forecast.steps, world.clone().run(plan), "{name}");
    let stop = forecast.stop.iter().map(|reason| format!("stop: {reason}"));
    let mut words = forecast.steps.iter().map(in_short).chain(stop).collect::<Vec<_>>().join(", ");
    if expected.contains("stop: ") {
        words.truncate(expected.len());
    }
    assert_eq!(words, expected, "{name}");
}

fn in_short(step: &Step) -> String {
    let nodes = step.nodes().into_iter().cloned().collect::<Vec<_>>().join("+");
    match (&step.action, step.awaits.first()) {
        (Action::Change(_), _) if step.restarts(Kubelet).next().is_some() => nodes,
        (Action::Change(_), _) => format!("api {nodes}"),
        (Action::EditTemplate(Kubelet, _), _) => "kubelet-config".into(),
        (Action::EditTemplate(ApiServer, _), _) => "kubeadm-config".into(),
        (Action::Install(_), Some(Condition::Ready(Addon::Monitor))) => "install monitor".into(),
        (Action::Remove(_), Some(Condition::Gone(Addon::Monitor))) => "remove monitor".into(),
        (Action::Install(_), _) => "install".into(),
        (Action::Remove(_), _) => "remove".into(),
        (Action::SwitchScraper(edit), _) => format!("+{}", edit.name),
        (Action::RestoreScraper(edit), _) => format!("-{}", edit.name),
        (_, Some(Condition::ApiServerReady(node))) => format!("await {node}"),
        (_, Some(_)) => "await".into(),
        (_, None) => "forget".into(),
    }
}

fn enable(scope: Scope) -> Plan {
    super::enable(scope, ApproverSettings::default(), Image::default())
}

fn twisted(twist: Twist) -> World {
    let mut world = World::new();
    twist(&mut world);
    world
}

fn select_w3(world: &mut World) {
    world.view.nodes.iter_mut().for_each(|node| node.is_selected = node.name() == "w3");
}

fn endanger_a_pod(world: &mut World) {
    let rejected = vec![("a/b".into(), "why".into())];
    world.node("w1").exposure = Some(Exposure { rejected, ..Exposure::default() });
}

fn failed_approver() -> Installed {
    Installed { failure: Some("no image".into()), ..Installed::default() }
}
