//! `approve` and `check` on a large cluster.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use crate::common::pki::serving;
use crate::common::process::{BINARY, kubelet_certs};
use crate::common::tls;
use crate::harness::{Plane, REQUESTS, RUNTIME, request_object, spawn, text};
use crate::{mebibytes, median, time_until};

const LIVE_PORT: u16 = 10250;
const SILENT_PORT: u16 = 10251;

pub fn backlog() {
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

pub fn large_cluster() {
    let plane = Plane::start();
    spawn(plane.dir(), "ip address replace 198.18.0.1/16 dev lo").succeed();
    let _silent = listen(SILENT_PORT);
    serve_kubelets(&plane, 5000);
    for nodes in [0..500, 500..5000] {
        let count = nodes.end;
        in_parallel(nodes, |index| register(&plane, index, 50));
        file_requests(&plane, count);
        let (time, busy, peak) = approve(&plane, count);
        println!(
            "approve, {count} Nodes: {time:.1} s, its own CPU {busy:.2} s, peak memory {peak:.1} MiB"
        );

        let words =
            "check --kubeconfig admin.conf --kubelet-preferred-address-types InternalIP -o json";
        let start = Instant::now();
        let report =
            spawn(plane.dir(), &format!("prlimit --nofile=1024 {BINARY} {words}")).finish().stdout;
        let time = start.elapsed().as_secs_f64();
        let having = |reason| report.matches(&format!("\"reason\": \"{reason}\"")).count();
        assert_eq!((having("Ready"), having("Unreachable")), (count / 10 * 9, count / 10));
        println!("check, {count} Nodes, a tenth silent, 1,024 files: {time:.1} s");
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

fn in_parallel(indices: Range<usize>, work: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (indices, work) = (indices.clone(), &work);
            scope.spawn(move || indices.skip(thread).step_by(4).for_each(work));
        }
    });
}

fn ip(index: usize) -> String {
    format!("198.18.{}.{}", 1 + index / 250, 1 + index % 250)
}

fn register(plane: &Plane, index: usize, images: usize) {
    let name = format!("node-{index}");
    let image = |n| {
        let repository = format!("registry.example/some-team/some-application-{n}");
        json!({ "names": [format!("{repository}@sha256:{n:064}"), format!("{repository}:v1.2.3")], "sizeBytes": 123_456_789 })
    };
    let condition = |kind| {
        json!({
            "type": kind,
            "status": "True",
            "reason": "KubeletReports",
            "message": "the kubelet is posting its status",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
            "lastHeartbeatTime": "2026-01-01T00:00:00Z",
        })
    };
    let labels = (0..15)
        .map(|n| (format!("example.com/some-label-{n}"), "some-value"))
        .collect::<HashMap<_, _>>();
    let node = json!({
        "metadata": { "name": name, "labels": labels },
        "status": {
            "addresses": [
                { "type": "InternalIP", "address": ip(index) },
                { "type": "Hostname", "address": name },
                { "type": "InternalDNS", "address": format!("{name}.nodes.example.com") },
            ],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": if index % 10 == 9 { SILENT_PORT } else { LIVE_PORT } } },
            "conditions": (["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].map(condition)),
            "images": (0..images).map(image).collect::<Vec<_>>(),
        },
    });
    plane.must("POST", "/api/v1/nodes", &node);
}

/// Leaves one pending request for each node, and no other request or Event.
fn file_requests(plane: &Plane, count: usize) {
    for collection in [REQUESTS, "/api/v1/namespaces/default/events"] {
        plane.must("DELETE", collection, &Value::Null);
    }
    in_parallel(0..count, |index| {
        let name = format!("node-{index}");
        plane.file_as(
            &name,
            &request_object(
                &name,
                &name,
                &[&name, &format!("{name}.nodes.example.com"), &ip(index)],
            ),
        );
    });
}

fn listen(port: u16) -> TcpListener {
    let _runtime = RUNTIME.enter();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([0, 0, 0, 0], port))).unwrap();
    socket.listen(4096).unwrap()
}

/// Serves each node's own certificate at its IP.
fn serve_kubelets(plane: &Plane, count: usize) {
    let kubelet = |index| {
        let pair = plane.ca.issue(serving("any", &[&ip(index)])).pem();
        (
            ip(index).parse::<IpAddr>().unwrap(),
            TlsAcceptor::from(tls::server(tls::fixed(Some(&pair)))),
        )
    };
    let (kubelets, listener) =
        (Arc::new((0..count).map(kubelet).collect::<HashMap<_, _>>()), listen(LIVE_PORT));
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(kubelets[&stream.local_addr().unwrap().ip()].accept(stream));
        }
    });
}
