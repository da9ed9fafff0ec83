//! One hostile node among 5,000, against an approver that has the chart's memory limit.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::memory_limit::MemoryLimit;
use crate::common::process::{Process, kubelet_certs};
use crate::harness::{Plane, REQUESTS, condition, request_object};
use crate::scale::{in_parallel, ip, register, write_inventory};
use crate::{mebibytes, median, time_until};

const NODES: usize = 5000;
const LIMIT: u64 = 32 << 20;
const ACCOUNT: &str = "kubelet-certs-approver";

/// It is given the name of the node that makes it. Each has its own, so that each starts with a
/// full share, and what the earlier ones have left adds up.
type Attack = fn(&Plane, &str);

const ATTACKS: &[(&str, Attack)] = &[
    ("no attack", |_, _| std::thread::sleep(Duration::from_secs(5))),
    ("20 requests with the name `a` 250,000 times", |plane, node| {
        file_many(plane, node, 20, &request_object(node, "", &vec!["a"; 250_000]));
    }),
    ("2,000 requests of 2,000 names", |plane, node| {
        file_many(plane, node, 2000, &request_with(node, &names(node, 2000, 1)));
    }),
    ("40 requests of 2,000 names of 250 bytes, all in its status", |plane, node| {
        set_addresses(plane, node, &names(node, 4000, 4));
        file_many(plane, node, 40, &request_with(node, &names(node, 2000, 4)));
    }),
    ("40 requests with a huge name, or huge labels, finalizers or owners", huge_metadata),
    ("10 statuses of 1.4 MB", huge_statuses),
    ("addresses that flap ten times a second, with 50 requests waiting", flapping),
];

pub fn measure() {
    let plane = Plane::start();
    in_parallel(0..NODES, |index| register(&plane, index, 0));
    plane.kubectl(&format!("apply -f {}/deploy/approver.yaml", env!("CARGO_MANIFEST_DIR")));
    let token = plane.kubectl(&format!("-n kube-system create token {ACCOUNT}"));
    plane.write_kubeconfig(plane.dir(), ACCOUNT, json!({ "token": token.trim() }));
    let inventory = write_inventory(&plane, NODES);
    let words = format!("approve --kubeconfig {ACCOUNT} --metrics-addr 127.0.0.1:0 {inventory}");

    let too_small = MemoryLimit::new(LIMIT / 16);
    assert_eq!(too_small.start(plane.dir(), &words).finish().code, None, "the limit does not bind");
    let limit = MemoryLimit::new(LIMIT);
    println!("{NODES} Nodes and their inventory, under 32 MiB by {}; 2 MiB kills it", limit.kind());

    let approver = limit.start(plane.dir(), &words);
    approver.await_metric("kubelet_certs_approver_ready", 1.0);
    let mut honest_nodes = 0..NODES;
    for (number, (name, attack)) in ATTACKS.iter().enumerate() {
        let node = format!("evil-{number}");
        plane.must("POST", "/api/v1/nodes", &json!({ "metadata": { "name": node } }));
        let lines_before = approver.log().lines().count();
        let start = Instant::now();
        let mut waits = Vec::new();
        std::thread::scope(|scope| {
            let attacker = scope.spawn(|| attack(&plane, &node));
            while !attacker.is_finished() {
                waits.push(honest_wait(&plane, honest_nodes.next().unwrap()));
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        // Each honest request is one line.
        let lines = approver.log().lines().count().saturating_sub(lines_before + waits.len());
        println!(
            "{name}, in {:.0} s: {} honest nodes waited {}; the floor was {}; {} verdicts written \
             and {lines} log lines; peak memory {:.1} MiB",
            start.elapsed().as_secs_f64(),
            waits.len(),
            median_and_worst(waits.iter().map(|wait| wait.approved).collect()),
            median_and_worst(waits.iter().map(|wait| wait.floor).collect()),
            verdicts_written(&plane, &node),
            peak(&approver),
        );
    }
    calls_while_flapping(&plane);
    drop(approver);

    let start = Instant::now();
    let approver = limit.start(plane.dir(), &words);
    approver.logs("the inventory has");
    honest_wait(&plane, honest_nodes.next().unwrap());
    let approved = start.elapsed().as_secs_f64();
    let ready = time_until(start, Duration::from_millis(100), || approver.get("/readyz").0 == 200);
    println!(
        "a restart with all of that pending: an honest node approved after {approved:.1} s, ready \
         after {ready:.1} s; peak memory {:.1} MiB",
        peak(&approver)
    );
    drop(approver);

    let with_attacks = check(&plane);
    plane.must("DELETE", REQUESTS, &Value::Null);
    println!("check: {with_attacks}; with no request at all, {}", check(&plane));
}

/// In seconds from the API server's taking an honest request.
struct Wait {
    approved: f64,
    /// Until a blind approval, sent in that instant, can be read back.
    floor: f64,
}

fn honest_wait(plane: &Plane, index: usize) -> Wait {
    let node = format!("node-{index}");
    let request = request_object(&node, &node, &[&node, &ip(index)]);
    // The approver leaves a request for another signer alone.
    let mut twin = request.clone();
    twin["metadata"]["name"] = json!(format!("twin-of-{node}"));
    twin["spec"]["signerName"] = json!("example.com/twin");
    plane.file_as(&node, &twin);
    plane.file_as(&node, &request);

    let start = Instant::now();
    let wait_for = |request: &Value| {
        time_until(start, Duration::from_millis(10), || condition(&plane.reread(request)).is_some())
    };
    std::thread::scope(|scope| {
        let floor = scope.spawn(|| {
            plane.approve(&twin);
            wait_for(&twin)
        });
        Wait { approved: wait_for(&request), floor: floor.join().unwrap() }
    })
}

fn median_and_worst(seconds: Vec<f64>) -> String {
    let worst = seconds.iter().copied().fold(0.0, f64::max);
    format!("{:.0} ms (median), at most {:.0} ms", 1000.0 * median(seconds), 1000.0 * worst)
}

fn approvers_calls(plane: &Plane) -> Vec<Value> {
    plane.calls(&format!("system:serviceaccount:kube-system:{ACCOUNT}"))
}

fn verdicts_written(plane: &Plane, node: &str) -> usize {
    let is_its = |name: &str| name.starts_with(node);
    let calls = approvers_calls(plane).into_iter().filter(|call| call["verb"] == "update");
    calls.filter(|call| call["objectRef"]["name"].as_str().is_some_and(is_its)).count()
}

/// With no honest requests, so that every call is the attacker's doing.
fn calls_while_flapping(plane: &Plane) {
    plane.must("POST", "/api/v1/nodes", &json!({ "metadata": { "name": "flapping" } }));
    let calls_before = approvers_calls(plane).len();
    let start = Instant::now();
    flapping(plane, "flapping");
    let calls = approvers_calls(plane).len() - calls_before;
    println!("flapping alone: {calls} calls in {:.0} s", start.elapsed().as_secs_f64());
}

fn check(plane: &Plane) -> String {
    let start = Instant::now();
    let words =
        "check --kubeconfig admin.conf --kubelet-preferred-address-types InternalIP -o json";
    let mut check = kubelet_certs(plane.dir(), words);
    let mut peak = 0;
    let seconds = time_until(start, Duration::from_millis(5), || {
        // A process that has just ended shows no size.
        let status = std::fs::read_to_string(format!("/proc/{}/status", check.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = size.map_or(peak, |it| it.trim().trim_end_matches(" kB").parse().unwrap());
        !check.is_running()
    });
    assert!(check.finish().stdout.contains("\"node-4999\""));
    format!("{seconds:.1} s and {:.1} MiB", mebibytes(peak))
}

fn peak(process: &Process) -> f64 {
    mebibytes(process.status_field("VmHWM"))
}

fn huge_metadata(plane: &Plane, node: &str) {
    let owner = json!({ "apiVersion": "v1", "kind": "a", "name": "<".repeat(1 << 20), "uid": "1" });
    for (field, value) in [
        ("labels", (0..30_000).map(|n| (format!("label-{n}"), json!(""))).collect()),
        ("finalizers", (0..40_000).map(|n| format!("a.b/{n}")).collect()),
        ("ownerReferences", json!([owner])),
    ] {
        let mut request = request_with(node, &names(node, 1, 1));
        request["metadata"][field] = value;
        file_many(plane, node, 10, &request);
    }
    for n in 0..10 {
        // A write to etcd has the name three times.
        let name = format!("{node}-{n}-{}", "<".repeat(1 << 18));
        plane.file_as(node, &request_object(node, &name, &[node]));
    }
}

fn huge_statuses(plane: &Plane, node: &str) {
    for round in 0..5 {
        // Go's JSON spells each of these with six bytes.
        set_addresses(plane, node, &[format!("{round}{}", "<".repeat(1_400_000))]);
        let many = (0..60_000).map(|n| format!("{round}-{n}")).collect::<Vec<_>>();
        set_addresses(plane, node, &many);
    }
}

fn flapping(plane: &Plane, node: &str) {
    let names = names(node, 200, 1);
    file_many(plane, node, 50, &request_with(node, &names));
    for round in 0..200 {
        set_addresses(plane, node, &names[..if round % 2 == 0 { names.len() } else { round }]);
        std::thread::sleep(Duration::from_millis(90));
    }
}

/// One IP, and then DNS names of so many long labels.
fn names(node: &str, count: usize, labels: usize) -> Vec<String> {
    let padding = format!(".{}", "a".repeat(58)).repeat(labels - 1);
    let width = if labels == 1 { 1 } else { 58 };
    let dns_names = (1..count).map(|n| format!("{node}.{n:0width$}{padding}.example"));
    ["203.0.113.1".to_owned()].into_iter().chain(dns_names).collect()
}

fn request_with(node: &str, names: &[String]) -> Value {
    request_object(node, "", &names.iter().map(String::as_str).collect::<Vec<_>>())
}

fn file_many(plane: &Plane, node: &str, count: usize, request: &Value) {
    let mut request = request.clone();
    request["metadata"]["generateName"] = json!(format!("{node}-"));
    for _ in 0..count {
        plane.file_as(node, &request);
    }
}

fn set_addresses(plane: &Plane, node: &str, addresses: &[String]) {
    let addresses = addresses.iter().map(|it| json!({ "type": "Hostname", "address": it }));
    let status = json!({ "addresses": addresses.collect::<Vec<_>>() });
    let update = json!({ "metadata": { "name": node }, "status": status });
    plane.must("PUT", &format!("/api/v1/nodes/{node}/status"), &update);
}
