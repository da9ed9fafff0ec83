//! `monitor`, with the chart's own rights, against a real API server and a real kubelet.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use kubelet_certs::Certificate;
use serde_json::{Value, json};

use crate::check::{BY_IP, VERIFYING, report, show_api_server};
use crate::common::eventually;
use crate::common::pki::{HOUR, Pair, kubelet_default, serving};
use crate::common::process::{Process, Signal, kubelet_certs};
use crate::common::tls;
use crate::deploy::{DEPLOY, log_in};
use crate::harness::{Plane, TestNode, free_port, spawn, text};

const ACCOUNT: &str = "kubelet-certs-monitor";
const USER: &str = "system:serviceaccount:kube-system:kubelet-certs-monitor";
const TAINT: &str = "example.com/unverified";
const GATE: &str = "--node-condition --remove-taint example.com/unverified";
const GATE_VALUES: &str = "monitor.nodeCondition=true,monitor.removeTaint=example.com/unverified";
const READY: &str = "kubelet_certs_monitor_ready";
const ENABLED: &str = "kubelet_certs_verification_enabled";

/// A kubelet whose certificate the test can change.
struct Kubelet(Arc<Mutex<Option<String>>>);

impl Kubelet {
    fn start(node: &TestNode<'_>, pair: Option<Pair>) -> Self {
        let kubelet = Self(Arc::new(Mutex::new(pair.map(|pair| pair.pem()))));
        let pair = kubelet.0.clone();
        node.set_port(
            tls::listen("0.0.0.0", move || tls::fixed(pair.lock().unwrap().as_deref())).port(),
        );
        kubelet
    }

    fn serve(&self, pair: &Pair) {
        *self.0.lock().unwrap() = Some(pair.pem());
    }
}

pub fn install(plane: &Plane, values: &str) {
    let release = format!("kubelet-certs {DEPLOY}/helm/kubelet-certs -n kube-system");
    let flags = format!("--kubeconfig admin.conf --set approver.enabled=false,{values}");
    spawn(plane.dir(), &format!("helm upgrade --install {release} {flags}")).succeed();
    log_in(plane, ACCOUNT);
}

fn cluster(values: &str) -> Plane {
    let plane = Plane::start();
    show_api_server(&plane, "api", &format!("{BY_IP} {VERIFYING}"));
    install(&plane, values);
    plane
}

pub fn monitor(plane: &Plane, flags: &str) -> Process {
    let words =
        format!("monitor --kubeconfig {ACCOUNT} --metrics-addr 127.0.0.1:0 --timeout 60s {flags}");
    kubelet_certs(plane.dir(), &words)
}

fn verifying<'a>(plane: &'a Plane, name: &str, ip: &str) -> (TestNode<'a>, Kubelet) {
    let node = plane.node(name, &[ip]);
    let kubelet = Kubelet::start(&node, Some(plane.ca.issue(serving(name, &[ip]))));
    (node, kubelet)
}

#[track_caller]
pub fn await_state(monitor: &Process, node: &str, reason: &str) {
    monitor.await_metric(
        &format!("kubelet_certs_node_state{{node=\"{node}\",reason=\"{reason}\"}}"),
        1.0,
    );
}

/// `ServingCertificateReady`, once it has this status and reason.
#[track_caller]
fn await_condition(node: &TestNode<'_>, status: &str, reason: &str) -> Value {
    eventually(reason, || {
        let conditions = node.plane.get(&node.path())["status"]["conditions"].take();
        let ours =
            conditions.as_array()?.iter().find(|it| it["type"] == "ServingCertificateReady")?;
        (ours["status"] == status && ours["reason"] == reason).then(|| ours.clone())
    })
}

/// The monitor's calls that change a Node.
fn patches(plane: &Plane) -> usize {
    let calls = plane.calls(USER).into_iter();
    calls.filter(|call| call["verb"] == "patch" && call["objectRef"]["resource"] == "nodes").count()
}

/// Returns once the monitor has read the cluster's settings twice more, so over a whole interval.
fn await_an_interval(plane: &Plane) {
    let reads = || {
        plane.calls(USER).iter().filter(|it| it["objectRef"]["name"] == "kubelet-config").count()
    };
    let before = reads();
    eventually("an interval", || (reads() >= before + 3).then_some(()));
}

#[test]
fn it_counts_the_nodes_that_lack_an_approver_and_reads_scrapers_only_if_it_is_asked_to() {
    const UNAPPROVED: &str = "kubelet_certs_nodes_without_approver";
    const INSECURE: &str = "kubelet_certs_verification_findings{id=\"InsecureWorkload\"}";
    let plane = cluster("monitor.readScrapers=true");
    let _node = verifying(&plane, "a", "192.0.2.21");
    let jobs = std::fs::read_to_string(format!("{DEPLOY}/scraper/prometheus.yaml")).unwrap();
    let data = json!({"a": jobs.replace("verify: false", "verify: true")});
    let scraper = json!({"metadata": {"name": "a"}, "data": data});
    plane.must("POST", "/api/v1/namespaces/default/configmaps", &scraper);

    let monitors = [("", 0.0), ("--read-scrapers", 1.0)].map(|(flag, insecure)| {
        let monitor = monitor(&plane, &format!("--interval 1s {flag}"));
        monitor.await_metric(UNAPPROVED, 1.0);
        monitor.await_metric(INSECURE, insecure);
        monitor
    });
    plane.kubectl("-n kube-system create deployment a --image a.example/csr-approver");
    plane.make_available("/apis/apps/v1/namespaces/kube-system/deployments/a");
    monitors.iter().for_each(|monitor| monitor.await_metric(UNAPPROVED, 0.0));
}

#[test]
fn it_exports_what_check_finds_and_follows_each_change() {
    let plane = cluster("monitor.nodeCondition=false");
    let (ready, kubelet) = verifying(&plane, "ready", "192.0.2.21");
    let [default, pending, denied, down] =
        [("default", 22), ("pending", 23), ("denied", 24), ("down", 25)]
            .map(|(name, number)| plane.node(name, &[&format!("192.0.2.{number}")]));
    Kubelet::start(&default, Some(kubelet_default("default", HOUR)));
    Kubelet::start(&pending, None);
    pending.file("csr-pending", &["192.0.2.23"]);
    Kubelet::start(&denied, None);
    plane.deny(&denied.file("csr-denied", &["192.0.2.24"]), "Test", "no");
    down.set_port(free_port());
    down.set_status(json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] }));
    plane.node("no-ip", &[]);

    let monitor = monitor(&plane, "--interval 1s");
    let checked = report(&plane, &format!("--kubeconfig {ACCOUNT}"));
    let reasons = checked["nodes"].as_array().unwrap().iter().map(|node| {
        let (name, reason) = (text(&node["name"]), text(&node["reason"]));
        await_state(&monitor, &name, &reason);
        if reason != "Ready" {
            assert!(plane.await_event(&name, &reason).contains(&text(&node["cure"])), "{name}");
        }
        reason
    });
    assert_eq!(
        reasons.collect::<Vec<_>>(),
        ["UntrustedIssuer", "Denied", "Unreachable", "WaitingForIP", "AwaitingApproval", "Ready"]
    );
    monitor.await_metric(ENABLED, 1.0);
    assert_eq!(monitor.get("/readyz").0, 200);
    assert_eq!(monitor.metric("kubelet_certs_node_down{node=\"down\"}"), Some(1.0));
    assert_eq!(plane.events("ready"), [Value::Null; 0]);
    assert_documented(&monitor.get("/metrics").1);

    let renewed = plane.ca.issue(serving("ready", &["192.0.2.21"]));
    let expiry = Certificate::from_pem(&renewed.certificate).unwrap().not_after();
    kubelet.serve(&kubelet_default("ready", HOUR));
    await_state(&monitor, "ready", "UntrustedIssuer");
    assert!(plane.await_event("ready", "UntrustedIssuer").contains("serverTLSBootstrap"));
    assert!(plane.kubectl("describe node ready").contains("self-signed default"));
    kubelet.serve(&renewed);
    plane.await_event("ready", "Ready");
    let series = "kubelet_certs_node_expiry_timestamp_seconds{node=\"ready\"}";
    monitor.await_metric(series, expiry.duration_since(UNIX_EPOCH).unwrap().as_secs_f64());
    assert_eq!(monitor.get("/metrics").1.matches("node_state{node=\"ready\"").count(), 1);

    let finding = |id| format!("kubelet_certs_verification_findings{{id=\"{id}\"}}");
    assert_eq!(monitor.metric(&finding("Approver")), None, "it is unknown");
    show_api_server(&plane, "api", BY_IP);
    plane.kubectl("create deployment scraper --image=none -- a --kubelet-insecure-tls");
    monitor.await_metric(ENABLED, 0.0);
    monitor.await_metric(&finding("ApiServerFlag"), 1.0);
    monitor.await_metric(&finding("InsecureWorkload"), 1.0);
    monitor.logs("patch deployment scraper");

    plane.must("DELETE", &ready.path(), &Value::Null);
    eventually("its series to go", || {
        (!monitor.get("/metrics").1.contains("\"ready\"")).then_some(())
    });
    assert_eq!(patches(&plane), 0);
    monitor.signal(Signal::TERM);
    monitor.succeed();
}

fn assert_documented(exposition: &str) {
    let (_, section) =
        include_str!("../../metrics/README.md").split_once("\n## The monitor\n").unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` | gauge"));
    let types = exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let shared = ["kubelet_certs_build_info", "kubelet_certs_log_lines_dropped_total"];
    // These have a series only if there is something to say, and other tests give them that.
    let is_due = |name: &&str| {
        let sometimes = ["_problem", "_unseen", "_in_time", "_probe_state", "_ca_change_"];
        !sometimes.iter().any(|it| name.contains(it))
    };
    assert_eq!(
        rows.map(|(name, _)| name).filter(is_due).chain(shared).collect::<BTreeSet<_>>(),
        types.map(|(name, _)| name).collect()
    );
}

#[test]
fn two_replicas_keep_the_gate_and_disturb_no_other_writer() {
    let plane = cluster(GATE_VALUES);
    let _witness = verifying(&plane, "witness", "192.0.2.21");
    let monitors = [(); 2].map(|()| monitor(&plane, &format!("{GATE} --interval 1s")));
    let node = plane.node("new", &["192.0.2.22"]);
    let kubelet = Kubelet::start(&node, None);
    let others = json!([
        { "key": "a", "value": "b", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" },
        { "key": "example.com/unverified-too", "effect": "NoSchedule" },
    ]);
    let ours = |effect| json!({ "key": TAINT, "value": "x", "effect": effect });
    let taints = json!([ours("NoSchedule"), others[0], ours("NoExecute"), others[1]]);
    plane.must("PATCH", &node.path(), &json!({ "spec": { "taints": taints } }));
    // Two addresses of one type are what a careless strategic patch would merge.
    node.set_addresses(&["192.0.2.22", "192.0.2.23"]);
    node.set_status(json!({ "conditions": [
        { "type": "Ready", "status": "True", "reason": "KubeletReady" },
        { "type": "KernelDeadlock", "status": "False", "message": "another writer's" },
    ] }));

    let waiting = await_condition(&node, "False", "NoCertificate");
    assert!(text(&waiting["message"]).contains("Restart a kubelet"), "{waiting}");
    node.file("csr", &["192.0.2.22"]);
    let pending = await_condition(&node, "False", "AwaitingApproval");
    assert_eq!(pending["lastTransitionTime"], waiting["lastTransitionTime"]);
    let before = plane.get(&node.path());
    assert_eq!(before["spec"]["taints"], taints);

    kubelet.serve(&plane.ca.issue(serving("new", &["192.0.2.22"])));
    await_condition(&node, "True", "Ready");
    let after = eventually("the taint to go", || {
        Some(plane.get(&node.path())).filter(|it| it["spec"]["taints"] == others)
    });
    assert_eq!(node.health(), Ok(()));
    let theirs = |node: &Value| {
        let mut status = node["status"].clone();
        let conditions = status["conditions"].as_array_mut().unwrap();
        conditions.retain(|it| it["type"] != "ServingCertificateReady");
        assert_eq!(conditions.len(), 2);
        status
    };
    assert_eq!(theirs(&after), theirs(&before));

    monitors.iter().for_each(|monitor| await_state(monitor, "new", "Ready"));
    await_an_interval(&plane);
    let written = patches(&plane);
    await_an_interval(&plane);
    assert_eq!(patches(&plane), written, "nothing has changed");

    kubelet.serve(&kubelet_default("new", HOUR));
    await_condition(&node, "False", "UntrustedIssuer");
    assert_eq!(plane.get(&node.path())["spec"]["taints"], others, "a taint is never added");
    assert!(monitors.iter().all(|monitor| !monitor.log().contains("cannot")));
}

#[test]
fn the_gates_rights_come_only_with_the_gate() {
    let plane = cluster("monitor.nodeCondition=false");
    let (node, _kubelet) = verifying(&plane, "a", "192.0.2.21");
    plane.kubectl(&format!("taint node a {TAINT}:NoSchedule"));
    let monitor = monitor(&plane, GATE);
    monitor.logs("cannot remove the taint of a: the API server answered 403");
    let (code, problem) = monitor.get("/readyz");
    assert!(code == 503 && problem.contains("grant that right"), "{problem}");

    let may = |what: &str| {
        let words = format!("kubectl --kubeconfig {ACCOUNT} auth can-i {what}");
        spawn(plane.dir(), &words).finish().code == Some(0)
    };
    for (values, expected) in [
        ("monitor.nodeCondition=false", [false, false, false]),
        ("monitor.nodeCondition=true", [true, false, false]),
        ("monitor.removeTaint=a/b", [false, true, false]),
        (GATE_VALUES, [true, true, false]),
    ] {
        install(&plane, values);
        let rights =
            ["patch nodes --subresource=status", "patch nodes", "get nodes --subresource=proxy"];
        eventually(values, || (rights.map(may) == expected).then_some(()));
    }
    monitor.await_metric(READY, 1.0);
    await_condition(&node, "True", "Ready");
    assert!(!plane.get(&node.path())["spec"].to_string().contains(TAINT));
}

#[test]
fn its_own_trouble_is_said_once_and_flips_no_condition() {
    let plane = cluster(GATE_VALUES);
    let nodes = [("a", "192.0.2.201"), ("b", "192.0.2.202")]
        .map(|(name, ip)| verifying(&plane, name, ip).0);
    let monitor = monitor(&plane, &format!("{GATE} --interval 1s"));
    let conditions = || nodes.each_ref().map(|node| await_condition(node, "True", "Ready"));
    let before = conditions();

    // No other test uses these addresses.
    let route =
        |words: &str| spawn(plane.dir(), &format!("ip route {words} table local")).succeed();
    route("add prohibit 192.0.2.200/30");
    monitor.await_metric(READY, 0.0);
    await_an_interval(&plane);
    assert!(monitor.get("/readyz").1.contains("no node answers"));
    assert!(!monitor.get("/metrics").1.contains("kubelet_certs_node_state"));
    route("delete prohibit 192.0.2.200/30");
    monitor.await_metric(READY, 1.0);

    plane.kill_api_server();
    monitor.await_metric(READY, 0.0);
    eventually("an unknown answer", || monitor.metric(ENABLED).is_none().then_some(()));
    let warnings = monitor.log().matches(" WARN ").count();
    plane.start_api_server();
    monitor.await_metric(READY, 1.0);
    monitor.await_metric(ENABLED, 1.0);
    assert_eq!(warnings, 2, "{}", monitor.log());
    assert_eq!(conditions(), before);
    assert_eq!(plane.events("a"), [Value::Null; 0]);
}

#[test]
fn a_dial_leaves_no_error_in_a_real_kubelets_log() {
    let plane = cluster("monitor.nodeCondition=false");
    let node = plane.unregistered("stock");
    let kubelet = node.start_kubelet(json!({}));
    node.set_addresses(&["192.0.2.10"]);
    let monitor = monitor(&plane, "--interval 1s");
    await_state(&monitor, "stock", "UntrustedIssuer");
    await_an_interval(&plane);

    // A client that hangs up early shows that the kubelet does log such errors.
    let port = &plane.get(&node.path())["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"];
    let rude =
        std::net::TcpStream::connect(format!("192.0.2.10:{port}")).unwrap().local_addr().unwrap();
    kubelet.logs(&format!("TLS handshake error from {rude}"));
    assert_eq!(kubelet.log().matches("http: ").count(), 1, "{}", kubelet.log());
}
