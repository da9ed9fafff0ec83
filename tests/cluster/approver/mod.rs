//! `approve`, with the rights that the chart gives it. Each test has a control plane to itself.

mod conflicts;
mod differential;
mod evidence;
mod hostile;
mod mutations;
mod placement;

use serde_json::{Value, json};

use crate::common::eventually;
use crate::common::process::{BINARY, Process, kubelet_certs};
use crate::deploy::{DEPLOY, log_in};
use crate::harness::{Plane, REQUESTS, base64, condition, request_object, spawn};
use crate::{IP, SECOND_IP};

const APPROVED: &str = "Approved/OwnedByNode";
const READY: &str = "kubelet_certs_approver_ready";
const ACCOUNT: &str = "kubelet-certs-approver";

fn install(plane: Plane) -> Plane {
    install_with(plane, "")
}

fn install_with(plane: Plane, helm_flags: &str) -> Plane {
    let chart = format!("{DEPLOY}/helm/kubelet-certs -n kube-system --kubeconfig admin.conf");
    spawn(plane.dir(), &format!("helm install kubelet-certs {chart} {helm_flags}")).succeed();
    log_in(&plane, ACCOUNT);
    plane
}

fn approver(plane: &Plane, flags: &str) -> Process {
    kubelet_certs(
        plane.dir(),
        &format!("approve --kubeconfig {ACCOUNT} --metrics-addr 127.0.0.1:0 {flags}"),
    )
}

/// With no kubeconfig, and the ServiceAccount's files where a pod has them.
fn approver_as_in_a_pod(plane: &Plane) -> Process {
    let token = plane.kubectl(&format!("-n kube-system create token {ACCOUNT}"));
    std::fs::write(plane.dir().join("token"), token).unwrap();
    let (mount, port) = ("/var/run/secrets/kubernetes.io/serviceaccount", plane.port);
    let script = format!(
        "mount -t tmpfs none /run; mkdir -p {mount}; cp token ca.crt {mount}; exec env -i \
         KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={port} HOME=/run \
         {BINARY} approve --metrics-addr 127.0.0.1:0"
    );
    spawn(plane.dir(), &format!("unshare --mount sh -ec '{script}'"))
}

#[track_caller]
fn decided(plane: &Plane, request: &Value) -> String {
    eventually("a verdict", || condition(&plane.reread(request)))
}

/// Waits until the approver is not ready, in words that have `text`.
#[track_caller]
fn await_not_ready(approver: &Process, text: &str) {
    eventually(text, || {
        let (status, body) = approver.get("/readyz");
        (status == 503 && body.contains(text)).then_some(())
    });
}

#[test]
fn two_replicas_serve_honest_nodes_and_refuse_a_liar() {
    let plane = install(Plane::start().with_signer());
    let replicas = [approver(&plane, ""), approver_as_in_a_pod(&plane)];
    replicas.iter().for_each(|replica| replica.await_metric(READY, 1.0));
    replicas[0].logs("protected from every node: 10.96.0.");

    let (ours, stock) =
        (plane.node("node-1", &["node-1", IP]), plane.node("node-10", &["node-10", SECOND_IP]));
    let _kubelet = stock.start_kubelet(json!({ "serverTLSBootstrap": true }));
    ours.run("--once").succeed();
    eventually("the stock kubelet's certificate", || stock.health().ok());

    let published = "clusters: [{name: '', cluster: {server: 'https://node-1.lb.example:6443'}}]";
    plane.kubectl(&format!(
        "-n kube-public create configmap cluster-info --from-literal \"kubeconfig={published}\""
    ));
    let slice = json!({
        "metadata": { "name": "kubernetes", "labels": { "kubernetes.io/service-name": "kubernetes" } },
        "addressType": "IPv4",
        "endpoints": [{ "addresses": ["192.0.2.200"] }],
    });
    plane.must("POST", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", &slice);
    for (name, stolen, denial, reason) in [
        ("its-neighbours-name", "node-10", false, "ClaimedByAnotherNode"),
        ("its-neighbours-ip", SECOND_IP, false, "ClaimedByAnotherNode"),
        ("the-services-name", "kubernetes.default.svc", true, "ProtectedName"),
        ("the-services-ip", "10.96.0.1", true, "ProtectedName"),
        ("the-api-servers-ip", "192.0.2.200", false, "ControlPlaneAddress"),
        ("the-load-balancer", "node-1.lb.example", false, "ControlPlaneAddress"),
    ] {
        let kind =
            if stolen.parse::<std::net::IpAddr>().is_ok() { "ExternalIP" } else { "ExternalDNS" };
        let addresses =
            json!([{ "type": "InternalIP", "address": IP }, { "type": kind, "address": stolen }]);
        let lie = ours.call(
            "PATCH",
            &format!("{}/status", ours.path()),
            &json!({ "status": { "addresses": addresses } }),
        );
        assert_eq!(lie.0, 200, "{name}");
        let request = ours.file(name, &[IP, stolen]);
        plane.await_event(name, reason);
        assert_eq!(
            condition(&plane.reread(&request)),
            denial.then(|| format!("Denied/{reason}")),
            "{name}"
        );
    }

    ours.set_addresses(&[IP, SECOND_IP]);
    let owners = stock.file("the owner's? #1", &[SECOND_IP]);
    assert_eq!(decided(&plane, &owners), APPROVED, "a liar cannot block the owner");
    assert_eq!(plane.reread(&owners)["metadata"]["labels"], owners["metadata"]["labels"]);

    let late = plane.node("late", &["late"]);
    let early = late.file("early", &["192.0.2.12"]);
    plane.await_event("early", "NotInNodeStatus");
    late.set_addresses(&["late", "192.0.2.12"]);
    assert_eq!(decided(&plane, &early), APPROVED);

    let approvals =
        "kubelet_certs_approver_verdicts_total{reason=\"OwnedByNode\",verdict=\"approve\"}";
    eventually("each approval to be counted once", || {
        (replicas.iter().map(|replica| replica.metric(approvals).unwrap()).sum::<f64>() == 4.0)
            .then_some(())
    });
    for replica in &replicas {
        replica.await_metric("kubelet_certs_approver_waiting_requests", 4.0);
        assert!(!replica.log().contains("WARN"));
    }
}

#[test]
fn once_and_dry_run_print_a_table_and_touch_only_undecided_serving_requests() {
    let plane = install(Plane::start());
    let node = plane.node("node-a", &[IP]);
    let file = |name: &str, edit: &dyn Fn(&mut Value)| {
        let mut request = request_object(&node.name, name, &[IP]);
        edit(&mut request);
        node.call("POST", REQUESTS, &request).1
    };
    let huge = (0..20_000).map(|n| format!("name-{n}.example.com")).collect::<Vec<_>>();
    let huge = request_object(&node.name, "", &huge.iter().map(String::as_str).collect::<Vec<_>>());
    let mut cases = vec![
        (file("good", &|_| ()), Some(APPROVED)),
        (node.file("waiting", &[SECOND_IP]), None),
        (file("other-signer", &|it| it["spec"]["signerName"] = "example.com/other".into()), None),
        (file("decided", &|_| ()), Some("Denied/ByHand")),
    ];
    plane.deny(&cases[3].0, "ByHand", "no");
    // No URL can hold this name, which ends the first page of 500, and it must not stop the others.
    for n in 0..499 {
        plane.file_as("busy", &request_object("busy", &format!("a-{n}"), &[IP]));
    }
    assert_eq!(file(&"b".repeat(70_000), &|_| ())["kind"], "CertificateSigningRequest");

    let huge = |n| file(&format!("huge-{n}"), &|it| it["spec"] = huge["spec"].clone());
    cases.push((huge(0), Some("Denied/MalformedRequest")));
    for (name, key, verdict) in [
        ("rsa", "rsa:2048", Some(APPROVED)),
        ("ed25519", "ed25519", Some(APPROVED)),
        ("small-rsa", "rsa:1024", Some("Denied/WeakKey")),
        ("p-521", "ec -pkeyopt ec_paramgen_curve:P-521 -sha512", None),
    ] {
        let subject =
            format!("-subj /O=system:nodes/CN=system:node:node-a -addext subjectAltName=IP:{IP}");
        let pem =
            spawn(node.dir(), &format!("openssl req -newkey {key} -nodes -keyout key {subject}"))
                .succeed();
        cases.push((file(name, &|it| it["spec"]["request"] = base64(&pem)), verdict));
    }
    // Go's JSON spells each of these with six bytes.
    let condition_message = "<".repeat(1_450_000);
    plane.node("bloated", &[]).set_status(json!({ "conditions": [{ "type": "Ready", "status": "True", "message": condition_message }] }));

    let table = approver(&plane, "--once --dry-run").succeed();
    let row = |name: &str| {
        table
            .lines()
            .find(|line| line.starts_with(name))
            .map(|line| line.split_whitespace().nth(2).unwrap())
    };
    assert_eq!(
        ["good", "waiting", "huge-0", "other-signer", "decided"].map(row),
        [Some("approve"), Some("wait"), Some("deny"), None, None]
    );
    assert_eq!((condition(&plane.reread(&cases[0].0)), plane.events("good").len()), (None, 0));

    let written = approver(&plane, "--once").finish();
    assert_eq!(written.code, Some(0), "{written:?}");
    assert!(written.stderr.contains("\"system:node:busy\" has submitted too many"), "{written:?}");
    for (request, expected) in &cases {
        assert_eq!(
            condition(&plane.reread(request)).as_deref(),
            *expected,
            "{}",
            request["metadata"]["name"]
        );
    }
    assert_eq!(plane.events("good").len(), 1);
}

#[test]
fn missing_rights_are_named_and_an_outage_is_waited_out() {
    let plane = install(Plane::start());
    let node = plane.node("node-a", &[IP]);
    let request = node.file("first", &[IP]);
    plane.kubectl(&format!("-n kube-public delete rolebinding {ACCOUNT}"));
    let once = approver(&plane, "--once").finish();
    assert!(once.code == Some(1) && once.stdout.contains("ClusterUnreadable"), "{once:?}");
    let running = approver(&plane, "");
    running.logs("cannot get resource \"configmaps\"");
    assert_eq!((running.get("/readyz").0, condition(&plane.reread(&request))), (503, None));

    plane.kubectl(&format!("apply -f {DEPLOY}/approver.yaml"));
    assert_eq!(decided(&plane, &request), APPROVED);
    plane.kill_api_server();
    running.await_metric(READY, 0.0);
    plane.start_api_server();
    assert_eq!(decided(&plane, &node.file("second", &[IP])), APPROVED);
    running.await_metric(READY, 1.0);
}

#[test]
fn a_verdict_that_an_admission_policy_refuses_is_tried_again() {
    let plane = install(Plane::start());
    let node = plane.node("node-a", &[IP]);
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let rule = json!({
        "apiGroups": ["certificates.k8s.io"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["certificatesigningrequests/approval"],
    });
    let spec = json!({
        "matchConstraints": { "resourceRules": [rule] },
        "validations": [{ "expression": "object.metadata.name != 'held'" }],
    });
    plane.must(
        "POST",
        &format!("{policies}ies"),
        &json!({ "metadata": { "name": "a" }, "spec": spec }),
    );
    let spec = json!({ "policyName": "a", "validationActions": ["Deny"] });
    plane.must(
        "POST",
        &format!("{policies}ybindings"),
        &json!({ "metadata": { "name": "a" }, "spec": spec }),
    );
    let held = node.file("held", &[IP]);
    let trial = || plane.call("PUT", &format!("{REQUESTS}/held/approval?dryRun=All"), &held).0;
    eventually("the policy to take effect", || (trial() == 422).then_some(()));

    // A short staleness limit also shortens the time between reviews.
    let running = approver(&plane, "--stale-node-after 1s");
    running.logs("cannot write the verdict");
    assert_eq!(decided(&plane, &node.file("free", &[IP])), APPROVED);
    plane.must("DELETE", &format!("{policies}ybindings/a"), &Value::Null);
    assert_eq!(decided(&plane, &held), APPROVED);
}
