//! How long `enable` takes and how long things are away, beside the same edits made by hand, and how
//! long `list`, `renew` and `rotate-ca` take. It prints its figures, and asserts none of them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::harness::{CP, Cluster, Node, W1, W2, install_chart, until};
use crate::list::from_nodes;
use crate::renew::renew;
use crate::rollout::{
    MANIFEST, Running, api_server_flag, assert_usable, assert_verified, enable, succeeds,
};
use crate::rotate_ca::laptop::Laptop;
use crate::rotate_ca::scene::Scene;
use crate::traffic::Traffic;

/// Asks a URL five times a second, each time on a new connection, until the cluster is destroyed.
struct Watcher(Arc<Mutex<Vec<Instant>>>);

#[test]
fn enable_on_one_control_plane_node_and_two_workers() {
    let _cluster = Cluster::with_workers(&[W1, W2]);
    let all = [CP, W1, W2];
    // A kubelet answers a stranger with 401, which shows that its handshake works.
    let kubelets = all.map(|node| Watcher::start(node, "10250/healthz", "401"));
    let api_server = Watcher::start(CP, "6443/readyz", "200");

    let start = Instant::now();
    let mut running = Running::start(&enable(""));
    for (line, event) in [
        ("Install the approver", "the nodes were inspected"),
        ("Set serverTLSBootstrap in the kubelet", "the approver was ready"),
        ("Set serverTLSBootstrap in the ConfigMap", "every kubelet verified"),
        ("  cp: the API server is up", "the API server verified them"),
    ] {
        running.says(line);
        println!("{event} after {:.1?}", start.elapsed());
    }
    assert_eq!(running.exit_code(), Some(0));
    println!("the command ended after {:.1?}", start.elapsed());
    assert_verified(&all);
    for (node, watcher) in all.iter().zip(&kubelets) {
        println!("the kubelet on {} was away for {:.1?}", node.name, watcher.longest_gap());
    }
    println!("the API server was away for {:.1?}", api_server.longest_gap());

    CP.sh(&format!(
        "sed /--kubelet-certificate-authority/d {MANIFEST} >/etc/draft; mv /etc/draft {MANIFEST}"
    ));
    until("the API server is replaced", || api_server_flag(CP) == Some(false));
    assert_usable(&all);
    println!("after an edit by hand, it was away for {:.1?}", api_server.longest_gap());
}

#[test]
fn list_and_status_on_three_nodes() {
    let _cluster = Cluster::with_workers(&[W1, W2]);
    let time = |_| {
        let start = Instant::now();
        succeeds(&from_nodes("list"));
        start.elapsed()
    };
    println!("list --from-nodes took {:.1?}", (0..5).map(time).collect::<Vec<_>>());

    install_chart(
        "--set approver.enabled=false,monitor.enabled=false,nodeStatus.enabled=true,nodeStatus.hostNetwork=true",
    );
    for _ in 0..100 {
        until("it is scraped", || {
            CP.try_sh("curl -sf 127.0.0.1:9813/metrics 127.0.0.1:9814/metrics").is_some()
        });
    }
    let peaks = CP.sh(
        "for pid in $(pgrep -f '^/kubelet-certs status'); do grep VmHWM /proc/$pid/status; done",
    );
    println!("the two pods of status on the control-plane node:\n{peaks}");
}

#[test]
fn renew_on_three_nodes() {
    let _cluster = Cluster::stacked(&[W1, W2]);
    succeeds(&enable(""));
    for _ in 0..3 {
        let traffic = Traffic::start(&[CP], "kube-apiserver-cp");
        let start = Instant::now();
        succeeds(&renew("--all --control-plane"));
        println!("renew --all --control-plane took {:.1?}", start.elapsed());
        traffic.assert_no_outage();
    }
}

#[test]
fn rotate_ca_on_three_nodes() {
    let _cluster = Cluster::stacked(&[W1, W2]);
    let _scene = Scene::set_up(W2);
    // Kubelets are slow to see new pods for a minute after `enable` has restarted the API server.
    succeeds(&from_nodes("list"));
    let (laptop, api_server) = (Laptop::new(), Watcher::start(CP, "6443/readyz", "200"));
    let mut total = Duration::ZERO;
    for (stage, kubeconfig) in [("prepare", "old"), ("switch", "next"), ("finish", "next")] {
        let start = Instant::now();
        laptop.succeeds(&format!("{stage} --write-kubeconfig next"), kubeconfig);
        let took = start.elapsed();
        total += took;
        println!(
            "{stage} took {took:.1?}, and the API server was away for {:.1?}",
            api_server.longest_gap()
        );
    }
    println!("the three stages took {total:.1?}");
}

impl Watcher {
    fn start(node: Node, port_and_path: &str, status: &'static str) -> Self {
        let script = format!(
            "curl -sk -m 1 --rate 5/s --http1.1 -H 'Connection: close' -o /dev/null \
             -w '%{{stderr}}%{{http_code}}\\n' 'https://{}:{port_and_path}?[1-9999]'",
            node.address()
        );
        let mut curl = W1.command(&script).stderr(Stdio::piped()).spawn().unwrap();
        let answers = Arc::new(Mutex::new(Vec::new()));
        let watcher = Self(answers.clone());
        std::thread::spawn(move || {
            let lines = BufReader::new(curl.stderr.take().unwrap()).lines().map_while(Result::ok);
            for _ in lines.filter(|line| line == status) {
                answers.lock().unwrap().push(Instant::now());
            }
            curl.wait().unwrap();
        });
        watcher.await_answer();
        watcher
    }

    /// The longest time between two answers, since this was last called.
    fn longest_gap(&self) -> Duration {
        self.await_answer();
        let mut answers = self.0.lock().unwrap();
        let longest = answers.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        *answers = vec![*answers.last().unwrap()];
        longest
    }

    fn await_answer(&self) {
        let now = Instant::now();
        until("it answers", || self.0.lock().unwrap().last().is_some_and(|last| *last > now));
    }
}
