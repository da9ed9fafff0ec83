//! One node's story on a real control plane. Run it with `scripts/demo`.

mod common;
#[path = "cluster/harness/mod.rs"]
mod harness;

use common::process::{Process, kubelet_certs};
use common::{CURRENT, tls};
use harness::{Plane, TestNode};

const CHECK: &str =
    "check --kubeconfig admin.conf --kubelet-preferred-address-types InternalIP,Hostname";

fn main() {
    say("Starting etcd, kube-apiserver and the signer.");
    let plane = Plane::start().with_signer();
    let node = plane.node("node-a", &["node-a"]);
    // Stands in for the kubelet, and serves whatever is stored.
    let file = node.folder().join(CURRENT);
    node.set_port(
        tls::listen("0.0.0.0", move || tls::fixed(std::fs::read_to_string(&file).ok().as_deref()))
            .port(),
    );

    say("node-a has only a host name, so nothing is requested.");
    println!("$ kubelet-certs run --kubeconfig kubelet.conf --cert-dir pki &");
    let run = node.run("");
    println!("{}", run.logs("WaitingForIP"));
    kubectl(&plane, "get csr");
    assert!(node.requests().is_empty());

    say("The cloud gives it an IP, and a request follows.");
    gain(&node, &run, "192.0.2.10");
    println!("$ kubelet-certs {CHECK}\n{}", kubelet_certs(plane.dir(), CHECK).succeed());

    say("It moves to another IP, and the certificate is rotated.");
    gain(&node, &run, "192.0.2.11");
    println!(
        "$ kubelet-certs status --cert-dir pki\n{}",
        kubelet_certs(node.dir(), "status --cert-dir pki").succeed()
    );
}

fn gain(node: &TestNode<'_>, run: &Process, ip: &str) {
    node.set_addresses(&["node-a", ip]);
    println!("{}", run.logs(&format!("{ip} has waited")));
    say(&format!("Until it is approved, the API server cannot verify {ip}."));
    println!("{}", node.health().unwrap_err());
    kubectl(
        node.plane,
        &format!(
            "certificate approve {}",
            harness::text(&node.new_request(&[])["metadata"]["name"])
        ),
    );
    println!("{}", run.logs(&format!("{ip}, expires")));
    say("Now it dials the node by that IP, and verifies it.");
    kubectl(node.plane, "get --raw /api/v1/nodes/node-a/proxy/healthz");
}

fn say(sentence: &str) {
    println!("\n# {sentence}");
}

fn kubectl(plane: &Plane, words: &str) {
    let printed = plane.kubectl(words);
    println!(
        "$ kubectl {words}\n{}",
        Some(printed.trim_end()).filter(|it| !it.is_empty()).unwrap_or("(nothing)")
    );
}
