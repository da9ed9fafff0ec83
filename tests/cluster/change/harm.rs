//! What would do harm is found before the restart.

use serde_json::json;

use super::*;
use crate::harness::kubeadm::{Kubelet, Reply, Work};

fn tenants_pod(cluster: &Cluster, name: &str, node: &str, selector: &Value) {
    let containers = [json!({"name": "a", "image": "a"})];
    let pod = json!({
        "metadata": {"name": name, "labels": {"app": "web"}},
        "spec": {"nodeName": node, "nodeSelector": selector, "containers": containers},
    });
    cluster.running_pod("tenant", &pod);
}

#[test]
fn a_kubelet_that_would_reject_a_pod_is_restarted_only_with_allow_pod_loss() {
    for (name, is_during_run, is_allowed) in [
        ("relabelled before", false, false),
        ("relabelled before, and allowed", false, true),
        ("relabelled meanwhile", true, false),
        ("relabelled meanwhile, and allowed", true, true),
    ] {
        let cluster = Cluster::new(2);
        cluster.label("w2", "pool", if is_during_run { "old" } else { "new" });
        tenants_pod(&cluster, "data", "w2", &json!({"pool": "old"}));
        let flag = if is_allowed { "--allow-pod-loss" } else { "" };
        let named = "tenant/data on w2: it selects pool=old";
        let run = cluster.run_with(&format!("{ENABLE} {flag}"), |visit| {
            if visit.is(Work::Kubelet(true), "w1") {
                cluster.label("w2", "pool", "new");
            } else if visit.is(Work::Kubelet(true), "w2") {
                assert!(visit.process.printed().contains(named), "{name}");
            }
            Reply::Works
        });
        if is_allowed {
            run.ends(0, &[named]);
            assert_enabled(&cluster);
        } else {
            run.ends(1, &["tenant/data (it selects pool=old", "--allow-pod-loss"]);
            assert_eq!(run.changes(), ["+kubelet w1", "+kubelet cp"], "{name}");
        }
    }
}

#[test]
fn a_self_signed_windows_node_stops_the_plan_before_the_api_server() {
    let cluster = Cluster::new(1);
    let status = json!({"status": {"nodeInfo": {"operatingSystem": "windows"}}});
    cluster.must("PATCH", "/api/v1/nodes/w1/status", &status);
    let run = cluster.run(&format!("{ENABLE} --dry-run"));
    assert!(!run.ends(1, &["the Windows node w1"]).output.contains("to the API server"));
    assert_eq!(cluster.run(ENABLE).ends(1, &["Windows"]).visits, ["inspect cp", "+kubelet cp"]);

    cluster.kubelets.set("w1", Kubelet::Switched);
    assert_eq!(cluster.run(ENABLE).ends(0, &[]).changes(), ["+apiserver cp"]);
}

#[test]
fn a_kubelet_that_is_self_signed_again_is_switched_before_the_api_server() {
    for (name, is_made_again, flags) in [
        ("its Node is made again", true, ""),
        ("so, and no API server is to follow", true, "--stop-after nodes"),
        ("its file is put back", false, ""),
    ] {
        let cluster = Cluster::new(1);
        let run = cluster.run_with(&format!("{ENABLE} {flags}"), |visit| {
            if visit.is(Work::Kubelet(true), "cp") && is_made_again {
                cluster.remove("/api/v1/nodes/w1");
                cluster.join("w1");
            } else if visit.is(Work::Kubelet(true), "cp") {
                cluster.kubelets.set("w1", Kubelet::SelfSigned);
            }
            Reply::Works
        });
        let expected = ["+kubelet w1", "+kubelet cp", "+kubelet w1"];
        assert_eq!(run.ends(0, &[]).changes()[..3], expected, "{name}");
        let inspections = run.visits.iter().filter(|it| *it == "inspect w1").count();
        assert_eq!(inspections, 1 + usize::from(is_made_again), "{name}");
        assert_eq!(cluster.kubelets.switched(), ["cp", "w1"], "{name}");
    }
}

#[test]
fn kubelets_that_answer_401_are_named_and_not_restarted() {
    let cluster = Cluster::new(1);
    for node in ["cp", "w1"] {
        cluster.kubelets.set(node, Kubelet::Refusing);
    }
    let before = cluster.objects();
    let run = cluster.run(ENABLE);
    assert_eq!(run.ends(1, &["401", "--kubelet-client-certificate"]).visits, NONE);
    assert_eq!(cluster.objects(), before);
}

#[test]
fn batches_keep_within_a_budget_and_the_plan_says_where_they_cannot() {
    let cluster = Cluster::new(5);
    for (pod, node) in [("a", "w2"), ("b", "w3"), ("c", "w4"), ("d", "w4")] {
        tenants_pod(&cluster, pod, node, &json!({}));
    }
    let budgets = "/apis/policy/v1/namespaces/tenant/poddisruptionbudgets";
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}});
    cluster.must("POST", budgets, &json!({"metadata": {"name": "web"}, "spec": spec}));
    let status = json!({"status": {"disruptionsAllowed": 1, "currentHealthy": 4}});
    cluster.must("PATCH", &format!("{budgets}/web/status"), &status);

    // A whole batch is noted before its first pod.
    let mut noted = Vec::new();
    let run = cluster.run_with(ENABLE, |visit| {
        if visit.work == Work::Kubelet(true) {
            noted.push(noted_kubelets(&cluster).join(" "));
        }
        Reply::Works
    });
    run.ends(0, &["PodDisruptionBudget tenant/web allows 1 unready, and has more pods on w4."]);
    noted.dedup();
    assert_eq!(noted, ["w1", "w1 w2 w5", "w1 w2 w3 w5", "w1 w2 w3 w4 w5", "cp w1 w2 w3 w4 w5"]);
}

#[test]
fn an_obstacle_that_an_inspection_finds_is_named_before_any_edit() {
    let (possible, obstructed) =
        (json!({"possible": {}}), json!({"obstructed": {"reason": "a stray file"}}));
    for (name, node, found, expected) in [
        ("a kubelet's", "w1", json!([obstructed]), &["+kubelet cp"][..]),
        ("an API server's", "cp", json!([possible, obstructed]), &["+kubelet w1", "+kubelet cp"]),
    ] {
        let cluster = Cluster::new(1);
        let run = cluster.run_with(ENABLE, |visit| match visit.work {
            Work::Inspect if visit.node == node => {
                Reply::Says(json!({"inspected": found}).to_string())
            }
            Work::Inspect => Reply::Works,
            _ => {
                assert!(visit.process.printed().contains("not safe: a stray file"), "{name}");
                Reply::Works
            }
        });
        let stop = format!("error: {node}: a stray file");
        assert_eq!(run.ends(1, &[&stop]).changes(), expected, "{name}");
    }
}

#[test]
fn an_edit_that_was_undone_stops_the_run_and_is_not_kept_in_the_journal() {
    let cluster = Cluster::new(2);
    let run = cluster.run_with(ENABLE, |visit| match visit.work {
        Work::Inspect => Reply::Works,
        _ => Reply::Says(json!({"undone": {"reason": "no certificate"}}).to_string()),
    });
    assert_eq!(run.ends(1, &["the edit was undone: no certificate"]).changes(), ["+kubelet w1"]);
    assert_eq!(noted_kubelets(&cluster), NONE);
}
