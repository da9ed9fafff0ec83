//! The memory that a list of Nodes takes in our decoder, and in kube's `Api::list`.

use std::path::Path;

use kube::api::{Api, ListParams};
use serde_json::json;

use crate::common::process::{Process, command, kubelet_certs};
use crate::harness::{Plane, RUNTIME, client_for};
use crate::mebibytes;
use crate::scale::{in_parallel, register};

/// Set to a kubeconfig, it makes this program do kube's half, so that its memory is its own.
pub const AS_CHILD: &str = "KUBELET_CERTS_LIST_WITH_KUBE";

pub fn compare() {
    let plane = Plane::start();
    in_parallel(0..500, |index| register(&plane, index, 50));
    for has_bloated_node in [false, true] {
        if has_bloated_node {
            // Go's JSON spells each of these with six bytes.
            let condition =
                json!({ "type": "Ready", "status": "True", "message": "<".repeat(1_400_000) });
            plane.node("bloated", &[]).set_status(json!({ "conditions": [condition] }));
        }
        let ours = kubelet_certs(
            plane.dir(),
            "approve --kubeconfig admin.conf --metrics-addr 127.0.0.1:0",
        );
        ours.await_metric("kubelet_certs_approver_ready", 1.0);
        let mut child = command(std::env::current_exe().unwrap(), plane.dir());
        let theirs = Process::spawn(child.env(AS_CHILD, "admin.conf")).succeed();
        println!(
            "a page of 500 Nodes{}: the whole approver peaks at {:.1} MiB; kube's list adds {}",
            if has_bloated_node { ", one of 8 MiB" } else { "" },
            mebibytes(ours.status_field("VmHWM")),
            theirs.trim(),
        );
    }
}

/// Makes the call that `Api::list` makes, and keeps nothing of any Node.
pub fn with_kube(kubeconfig: &Path) {
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(client_for(kubeconfig));
    RUNTIME.block_on(nodes.list(&ListParams::default().limit(1).labels("none"))).unwrap();
    let before = peak_kibibytes();
    let request =
        kube::core::Request::new(nodes.resource_url()).list(&ListParams::default().limit(500));
    let client = nodes.into_client();
    let listing = client.request::<kube::core::ObjectList<NoFields>>(request.unwrap());
    assert_eq!(RUNTIME.block_on(listing).unwrap().items.len(), 500);
    println!("{:.1} MiB", mebibytes(peak_kibibytes() - before));
}

#[derive(Clone, serde::Deserialize)]
struct NoFields {}

fn peak_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse().unwrap()
}
