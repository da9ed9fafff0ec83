//! `approve` on a large cluster.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::process::kubelet_certs;
use crate::harness::{Plane, REQUESTS, text};
use crate::scale::{file_requests, in_parallel, register};
use crate::{Benchmark, mebibytes, median, time_until};

pub const BENCHMARKS: &[Benchmark] = &[("backlog", backlog), ("scale", scale)];

fn backlog() {
    let plane = Plane::start();
    in_parallel(0..1000, |index| register(&plane, index, 0));
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..6 {
        file_requests(&plane, 1000);
        times[round % 2].push(if round % 2 == 0 {
            approve(&plane, 1000).0
        } else {
            approve_blindly(&plane)
        });
    }
    let [own, blind] = times.map(median);
    println!(
        "1,000 requests, median of 3: {own:.2} s; a blind loop on four connections {blind:.2} s \
         ({:.2} times)",
        own / blind
    );
}

fn scale() {
    let plane = Plane::start();
    for nodes in [0..500, 500..5000] {
        let count = nodes.end;
        in_parallel(nodes, |index| register(&plane, index, 50));
        file_requests(&plane, count);
        let (time, busy, peak) = approve(&plane, count);
        println!(
            "approve, {count} Nodes: {time:.1} s, its own CPU {busy:.2} s, peak memory {peak:.1} MiB"
        );
    }
}

/// The seconds until all are approved, the CPU seconds that the approver used for that, and its
/// peak memory once the Events are posted too.
fn approve(plane: &Plane, count: usize) -> (f64, f64, f64) {
    let start = Instant::now();
    let approver =
        kubelet_certs(plane.dir(), "approve --kubeconfig admin.conf --metrics-addr 127.0.0.1:0");
    let address = approver.address();
    let approvals =
        "kubelet_certs_approver_verdicts_total{reason=\"OwnedByNode\",verdict=\"approve\"}";
    let approved =
        || crate::common::sample(&crate::common::process::get(&address, "/metrics").1, approvals);
    let time = time_until(start, Duration::from_millis(20), || approved() == Some(count as f64));
    let schedule = std::fs::read_to_string(format!("/proc/{}/schedstat", approver.id())).unwrap();
    let busy = schedule.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9;
    let events = || plane.get("/api/v1/events?limit=1")["metadata"]["remainingItemCount"].as_u64();
    time_until(start, Duration::from_millis(500), || events() >= Some(count as u64 - 1));
    (time, busy, mebibytes(approver.status_field("VmHWM")))
}

fn approve_blindly(plane: &Plane) -> f64 {
    let start = Instant::now();
    let requests = plane.list(REQUESTS);
    in_parallel(0..requests.len(), |index| {
        let mut request = requests[index].clone();
        request["status"] = json!({ "conditions": [{ "type": "Approved", "status": "True" }] });
        plane.must(
            "PUT",
            &format!("{REQUESTS}/{}/approval", text(&request["metadata"]["name"])),
            &request,
        );
    });
    start.elapsed().as_secs_f64()
}
