//! `approve` on a large cluster.

mod hostile;
mod memory_limit;

use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::process::kubelet_certs;
use crate::harness::{Plane, REQUESTS, text};
use crate::scale::{file_requests, in_parallel, register, write_inventory};
use crate::{Benchmark, cpu_seconds, mebibytes, median, time_until};

pub const BENCHMARKS: &[Benchmark] =
    &[("backlog", backlog), ("scale", scale), ("hostile", hostile::measure)];

fn backlog() {
    let plane = Plane::start();
    in_parallel(0..1000, |index| register(&plane, index, 0));
    let inventory = write_inventory(&plane, 5000);
    let (mut plain, mut attested, mut blind) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3 {
        file_requests(&plane, 1000);
        plain.push(approve(&plane, 1000, "").seconds);
        file_requests(&plane, 1000);
        attested.push(approve(&plane, 1000, &inventory).seconds);
        file_requests(&plane, 1000);
        blind.push(approve_blindly(&plane));
    }
    let [plain, attested, blind] = [plain, attested, blind].map(median);
    println!(
        "1,000 requests, median of 3: {plain:.2} s, and {attested:.2} s with an inventory of 5,000; \
         a blind loop on four connections {blind:.2} s ({:.2} and {:.2} times)",
        plain / blind,
        attested / blind
    );
}

fn scale() {
    let plane = Plane::start();
    for nodes in [0..500, 500..5000] {
        let count = nodes.end;
        in_parallel(nodes, |index| register(&plane, index, 50));
        for flags in [String::new(), write_inventory(&plane, count)] {
            file_requests(&plane, count);
            let Cost { seconds, cpu_seconds, peak_mebibytes } = approve(&plane, count, &flags);
            println!(
                "{count} Nodes, approve {flags}: {seconds:.1} s, its own CPU {cpu_seconds:.2} s, \
                 peak memory {peak_mebibytes:.1} MiB"
            );
        }
    }
}

/// The times are until all are approved, and the memory is once the Events are posted too.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mebibytes: f64,
}

fn approve(plane: &Plane, count: usize, flags: &str) -> Cost {
    let start = Instant::now();
    let words = format!("approve --kubeconfig admin.conf --metrics-addr 127.0.0.1:0 {flags}");
    let approver = kubelet_certs(plane.dir(), &words);
    let address = approver.address();
    let approvals =
        "kubelet_certs_approver_verdicts_total{reason=\"OwnedByNode\",verdict=\"approve\"}";
    let approved =
        || crate::common::sample(&crate::common::process::get(&address, "/metrics").1, approvals);
    let seconds = time_until(start, Duration::from_millis(20), || approved() == Some(count as f64));
    let cpu_seconds = cpu_seconds(approver.id());
    let events = || plane.get("/api/v1/events?limit=1")["metadata"]["remainingItemCount"].as_u64();
    time_until(start, Duration::from_millis(500), || events() >= Some(count as u64 - 1));
    Cost { seconds, cpu_seconds, peak_mebibytes: mebibytes(approver.status_field("VmHWM")) }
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
