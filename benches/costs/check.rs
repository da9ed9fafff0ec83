//! `check` on a large cluster.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use kube::api::ListParams;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use crate::Benchmark;
use crate::common::pki::serving;
use crate::common::process::BINARY;
use crate::common::tls;
use crate::harness::{Plane, RUNTIME, spawn};
use crate::scale::{LIVE_PORT, SILENT_PORT, in_parallel, ip, register};

pub const BENCHMARKS: &[Benchmark] = &[("check", large_cluster)];

/// The default of `--timeout`, in seconds.
const TIMEOUT: f64 = 5.0;

fn large_cluster() {
    let plane = Plane::start();
    spawn(plane.dir(), "ip address replace 198.18.0.1/16 dev lo").succeed();
    let _silent = listen(SILENT_PORT);
    serve_kubelets(&plane, 5000);
    for nodes in [0..500, 500..5000] {
        let count = nodes.end;
        in_parallel(nodes, |index| register(&plane, index, 50));
        let words =
            "check --kubeconfig admin.conf --kubelet-preferred-address-types InternalIP -o json";
        let start = Instant::now();
        let report =
            spawn(plane.dir(), &format!("prlimit --nofile=1024 {BINARY} {words}")).finish().stdout;
        let time = start.elapsed().as_secs_f64();
        let having = |reason| report.matches(&format!("\"reason\": \"{reason}\"")).count();
        assert_eq!((having("Ready"), having("Unreachable")), (count / 10 * 9, count / 10));
        let list = bare_list(&plane);
        let floor = list + TIMEOUT;
        println!(
            "check, {count} Nodes, a tenth silent, 1,024 files: {time:.1} s, which is {:.2} times \
             its floor of {floor:.1} s (a bare list in {list:.1} s, and one time-out)",
            time / floor
        );
    }
}

/// The seconds that it takes to receive every Node in pages of 500, with no Node parsed.
fn bare_list(plane: &Plane) -> f64 {
    let client = plane.admin();
    let mut params = ListParams::default().limit(500);
    let start = Instant::now();
    loop {
        let request = kube::core::Request::new("/api/v1/nodes").list(&params).unwrap();
        let page = RUNTIME.block_on(client.request_text(request)).unwrap();
        let (head, _) = page.split_once("\"items\"").unwrap();
        let Some((_, token)) = head.split_once("\"continue\":\"") else {
            return start.elapsed().as_secs_f64();
        };
        params = params.continue_token(token.split('"').next().unwrap());
    }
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
