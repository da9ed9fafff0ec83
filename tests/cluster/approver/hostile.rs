//! What a node, other software or a broken webhook can do to the approver. The `hostile` benchmark
//! has the memory and the times.

use std::net::TcpListener;

use super::*;
use crate::harness::free_port;

const USER: &str = "system:serviceaccount:kube-system:kubelet-certs-approver";

#[test]
fn another_approvers_request_is_left_alone_unless_a_flag_says_so() {
    let plane = install(Plane::start());
    plane.kubectl("-n kube-system create serviceaccount operator");
    plane.kubectl(
        "create clusterrolebinding operator --clusterrole system:node-bootstrapper \
         --serviceaccount kube-system:operator",
    );
    log_in(&plane, "operator");
    let operator = crate::harness::client_for(&plane.dir().join("operator"));
    let request = request_object("tenant", "operators", &["minio.tenant.svc"]);
    let request = eventually("the operator's right", || {
        let (status, filed) = crate::harness::call(&operator, "POST", REQUESTS, &request);
        (status == 201).then_some(filed)
    });

    let table = approver(&plane, "--once").succeed();
    assert!(!table.contains("operators"), "{table}");
    assert_eq!((condition(&plane.reread(&request)), plane.events("operators").len()), (None, 0));

    approver(&plane, "--deny-non-nodes --dry-run").logs("this is a dry run");
    approver(&plane, "--once --deny-non-nodes").succeed();
    assert_eq!(decided(&plane, &request), "Denied/NotANode");
}

#[test]
fn no_node_can_give_itself_a_label_that_marks_the_control_plane() {
    let plane = install(Plane::start());
    // The approver dials this address, so it is the API server's.
    let node = plane.node("rke", &["127.0.0.1"]);
    let newcomer = plane.unregistered("newcomer");
    for role in ["control-plane", "controlplane"] {
        let labels = json!({ format!("node-role.kubernetes.io/{role}"): "true" });
        let patch = json!({ "metadata": { "labels": labels } });
        let own = json!({ "metadata": { "name": "newcomer", "labels": labels } });
        let statuses = [
            node.call("PATCH", &node.path(), &patch).0,
            node.call("PATCH", &format!("{}/status", node.path()), &patch).0,
            newcomer.call("POST", "/api/v1/nodes", &own).0,
        ];
        assert_eq!(statuses, [403; 3], "{role}");
    }

    let _approver = approver(&plane, "--allow-cidr 127.0.0.0/8");
    let request = node.file("rke", &["127.0.0.1"]);
    plane.await_event("rke", "ControlPlaneAddress");
    plane.kubectl("label node rke node-role.kubernetes.io/controlplane=true");
    assert_eq!(decided(&plane, &request), APPROVED);
}

#[test]
fn a_flood_from_one_node_costs_few_calls_and_lines() {
    let plane = install(Plane::start());
    let (evil, honest) = (plane.node("evil", &[IP]), plane.node("honest", &[SECOND_IP]));
    let running = approver(&plane, "");
    running.await_metric(READY, 1.0);

    let repeated = evil.file("repeated", &vec!["a"; 250_000]);
    assert_eq!(decided(&plane, &repeated), "Denied/MalformedRequest");
    let mut padded = request_object("evil", "padded", &[IP]);
    padded["metadata"]["finalizers"] = (0..20_000).map(|n| format!("a.b/{n}")).collect();
    assert_eq!(decided(&plane, &evil.call("POST", REQUESTS, &padded).1), "Denied/MalformedRequest");

    let (start, calls_before) = (std::time::Instant::now(), plane.calls(USER).len());
    for n in 0..200 {
        plane.file_as("evil", &request_object("evil", &format!("evil-{n}"), &[IP, "192.0.2.50"]));
        evil.set_addresses(&[[IP, "192.0.2.50"][n % 2]]);
    }
    assert_eq!(decided(&plane, &honest.file("honest", &[SECOND_IP])), APPROVED);
    plane.await_event("honest", "OwnedByNode");
    running.await_metric("kubelet_certs_approver_skipped_requests_total", 190.0);

    // The shares grow with time, so a slow machine is allowed more.
    let (calls, lines) = (plane.calls(USER).len() - calls_before, running.log().lines().count());
    let seconds = start.elapsed().as_secs() as usize;
    assert!(calls <= 60 + seconds && lines <= 30 + seconds, "{calls} calls and {lines} lines");

    let report =
        kubelet_certs(plane.dir(), "check --kubeconfig admin.conf -o json").finish().stdout;
    assert!(report.contains("evil-199") && report.contains("NotInNodeStatus"), "{report}");
}

#[test]
fn a_dead_webhook_slows_only_the_verdicts_that_it_sees() {
    let plane = install(Plane::start());
    // It takes connections, and never answers.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = |label: &str, port: u16, failure_policy: &str| {
        json!({
            "name": format!("{label}.example.com"),
            "clientConfig": { "url": format!("https://127.0.0.1:{port}") },
            "objectSelector": { "matchLabels": { "webhook": label } },
            "rules": [{
                "apiGroups": ["certificates.k8s.io"],
                "apiVersions": ["v1"],
                "operations": ["UPDATE"],
                "resources": ["certificatesigningrequests/approval"],
            }],
            "failurePolicy": failure_policy,
            "timeoutSeconds": 10,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        })
    };
    // Two, one after the other, for 20 s. The last shows when the configuration is in force.
    let port = dead.local_addr().unwrap().port();
    let mut second = webhook("dead", port, "Ignore");
    second["name"] = json!("second.example.com");
    let webhooks =
        [webhook("dead", port, "Ignore"), second, webhook("canary", free_port(), "Fail")];
    let configuration = json!({ "metadata": { "name": "a" }, "webhooks": webhooks });
    let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    plane.must("POST", path, &configuration);

    let file = |node: &str, label: &str, index: usize| {
        let ip = format!("192.0.2.{}", 20 + index);
        let mut request = request_object(node, node, &[&ip]);
        request["metadata"]["labels"] = json!({ "webhook": label });
        plane.node(node, &[&ip]).call("POST", REQUESTS, &request).1
    };
    let canary = file("canary", "canary", 0);
    let trial = || plane.call("PUT", &format!("{REQUESTS}/canary/approval?dryRun=All"), &canary).0;
    eventually("the webhooks to take effect", || (trial() == 500).then_some(()));
    plane.delete(&canary);

    let slow = (1..=20).map(|n| file(&format!("slow-{n}"), "dead", n)).collect::<Vec<_>>();
    let running = approver(&plane, "");
    let writes = || plane.certificate_calls(USER).iter().filter(|verb| *verb == "update").count();
    eventually("all slow writes to start", || (writes() == slow.len()).then_some(()));
    assert_eq!(decided(&plane, &file("quick", "none", 21)), APPROVED);
    assert!(slow.iter().all(|request| condition(&plane.reread(request)).is_none()));

    assert!(slow.iter().all(|request| decided(&plane, request) == APPROVED));
    assert_eq!(writes(), slow.len() + 1);
    assert!(!running.log().contains("WARN"), "{}", running.log());
}
