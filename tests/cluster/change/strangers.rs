//! What a tenant or a worker can write steers no run.

use serde_json::json;

use super::*;
use crate::harness::kubeadm::{CA_FLAG, PODS, Reply, SIGNER_FLAGS, Work};

#[test]
fn a_tenants_deployment_is_not_taken_for_the_approver() {
    let cluster = Cluster::new(0);
    let labels = own_labels("approver");
    let container = json!({"name": "a", "image": "tenant.example/a", "args": ["approve"]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let deployment = json!({
        "metadata": {"name": "a", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    let deployments = "/apis/apps/v1/namespaces/tenant/deployments";
    cluster.must("POST", deployments, &deployment);
    cluster.make_available(&format!("{deployments}/a"));
    // A released binary has an image of its own, and any other asks for one.
    let assert_image_unused = || {
        let output = cluster.run("enable --dry-run").output;
        assert!(output.contains("name it with --image") || output.contains("pull and run"));
        assert!(!output.contains("tenant.example"), "{output}");
    };
    assert_image_unused();
    cluster.run(ENABLE).ends(0, &[]);
    assert!(cluster.find(APPROVER).is_some());
    cluster.run(DISABLE).ends(0, &[]);

    // With the right to approve, it is an approver. Its image still runs on no node.
    cluster.kubectl(
        "create clusterrolebinding a --clusterrole cluster-admin --serviceaccount tenant:default",
    );
    assert_image_unused();
    cluster.run(ENABLE).ends(0, &[]);
    assert_eq!(cluster.find(APPROVER), None);
}

#[test]
fn a_workers_mirror_pod_is_not_taken_for_an_api_server() {
    let cluster = Cluster::new(2);
    cluster.static_pod("w1", "kube-apiserver", &[]);
    cluster.static_pod("w2", "kube-apiserver", &["--kubelet-certificate-authority=/w2.crt"]);
    let run = cluster.run_with(ENABLE, |visit| {
        if visit.work == Work::ApiServer(true) {
            assert_eq!(visit.node, "cp");
            assert!(visit.pod.to_string().contains(CA_FLAG.split_once('=').unwrap().1));
        }
        Reply::Works
    });
    run.ends(0, &["w1 shows an API server", "w2 shows an API server"]);
    assert_enabled(&cluster);
}

#[test]
fn a_workers_mirror_pod_is_not_taken_for_a_controller_manager() {
    for (name, real, workers, code) in [
        ("it hides that nothing signs", None, &SIGNER_FLAGS[..], 1),
        ("it says that nothing signs", Some(&SIGNER_FLAGS), &[], 0),
    ] {
        let cluster = Cluster::new(1);
        if real.is_none() {
            cluster.remove(&format!("{PODS}/kube-controller-manager-cp"));
        }
        cluster.static_pod("w1", "kube-controller-manager", workers);
        let run = cluster.run(ENABLE);
        assert_eq!(run.ends(code, &[]).output.contains("nothing signs"), code == 1, "{name}");
        assert_eq!(cluster.kubelets.switched().is_empty(), code == 1, "{name}");
    }
}

#[test]
fn a_pod_that_only_has_our_labels_or_our_name_is_not_believed() {
    let change = json!({
        "program": {"apiServer": {"host": "192.0.2.101", "port": 6443, "isAlone": false}},
        "edits": [], "expects": "verified", "isFirstEdit": true,
    });
    let argument = json!({
        "version": 2, "release": env!("CARGO_PKG_VERSION"), "access": {},
        "task": {"node": "w1", "work": {"make": change}}, "timeout": {"secs": 120, "nanos": 0},
    });
    let mirror = json!({"kubernetes.io/config.mirror": "a"});
    for (name, annotations, code, words) in [
        ("finished", json!({}), 0, "nodes verify"),
        ("mirrored", mirror.clone(), 0, "nodes verify"),
        ("kubelet-certs-rollout-w1", mirror.clone(), 0, "nodes verify"),
        ("kubelet-certs-rollout-cp", mirror, 0, "nodes verify"),
    ] {
        let cluster = Cluster::new(1);
        let args = ["rollout-agent".to_owned(), argument.to_string()];
        let pod = json!({
            "metadata": {"name": name, "labels": own_labels("rollout"), "annotations": annotations},
            "spec": {"nodeName": "w1", "containers": [{"name": "agent", "image": "a", "args": args}]},
        });
        cluster.must("POST", PODS, &pod);
        cluster.end_pod(name, r#"{"changed":{"previous":[null]}}"#);
        let before = cluster.objects();

        assert!(!cluster.run(ENABLE).ends(code, &[words]).output.contains("earlier run"), "{name}");
        assert_eq!(journal(&cluster)["apiServers"]["nodes"].get("w1"), None, "{name}");
        cluster.run(DISABLE).ends(0, &[]);
        assert_eq!(cluster.objects(), before, "{name}");
    }
}

#[test]
fn a_workers_false_outcome_stops_the_run_and_reaches_no_other_node() {
    let (inspect, switch) = (Work::Inspect, Work::Kubelet(true));
    let changed = json!({"changed": {"previous": [null]}});
    let escapes = "\x1b[2J\r\u{9b}\x07";
    let obstructed = json!({"inspected": [{"obstructed": {"reason": escapes}}]});
    let folders = json!({"needsFolders": ["/a", "b", "/a/../c", escapes]});
    for (name, work, outcome, words) in [
        ("a change, for an inspection", inspect, changed.clone(), "left no report"),
        ("too few findings", inspect, json!({"inspected": []}), "left no report"),
        ("an inspection, for a change", switch, obstructed.clone(), "left no report"),
        ("huge", switch, json!({"undone": {"reason": "o".repeat(500_000)}}), "left no report"),
        ("escapes in a failure", switch, json!({"stuck": {"reason": escapes}}), "needs a look"),
        ("escapes in an obstacle", inspect, obstructed, "not safe"),
        ("ever more folders to inspect", inspect, folders.clone(), "too many places"),
        ("ever more folders to change", switch, folders, "too many places"),
        ("a change that was not made", switch, changed, "again and again"),
    ] {
        let cluster = Cluster::new(1);
        let run = cluster.run_with(ENABLE, |visit| {
            let volumes = visit.pod["spec"]["volumes"].as_array().unwrap();
            for path in volumes.iter().map(|volume| text(&volume["hostPath"]["path"])) {
                assert!(path.starts_with('/') && !path.contains(".."), "{name}: {path}");
                assert!(path != "/a" || visit.is(inspect, "w1"), "{name}: {visit}");
            }
            if visit.is(work, "w1") { Reply::Says(outcome.to_string()) } else { Reply::Works }
        });
        let output = &run.ends(1, &[words, "w1"]).output;
        assert!(output.len() < 10_000 && run.visits.len() < 15, "{name}: {run:?}");
        assert!(!output.contains(|it: char| it.is_control() && it != '\n'), "{name}: {output:?}");
        assert!(!cluster.verifies("cp"), "{name}");
        let left = |path: &&String| path.contains(OWN_NAME) && !path.starts_with(CONFIG_MAPS);
        assert_eq!(cluster.objects().keys().find(left), None, "{name}");
    }
}

#[test]
fn a_worker_that_fails_its_inspection_does_not_keep_verification_on() {
    let cluster = Cluster::new(2);
    cluster.run(ENABLE).ends(0, &[]);
    let run = cluster.run_with(DISABLE, |visit| {
        if visit.is(Work::Inspect, "w1") { Reply::Says(String::new()) } else { Reply::Works }
    });
    let changes = run.ends(1, &["w1: nothing was changed"]).changes();
    assert_eq!(changes, ["-apiserver cp", "-kubelet w2", "-kubelet cp"]);
}
