//! How long `enable` takes. It prints its figures, and asserts none of them.

use std::time::Instant;

use crate::harness::{CP, Cluster, W1, W2};
use crate::rollout::{Running, assert_verified, enable};

#[test]
fn enable_on_one_control_plane_node_and_two_workers() {
    let _cluster = Cluster::with_workers(&[W1, W2]);
    let start = Instant::now();
    let mut running = Running::start(&enable(""));
    running.says("Set serverTLSBootstrap in the kubelet");
    let approver = start.elapsed();
    running.says("Set serverTLSBootstrap in the ConfigMap");
    let kubelets = start.elapsed();
    running.says("  cp: the API server is up, and verifies every node");
    let api_server = start.elapsed();
    assert_eq!(running.exit_code(), Some(0));
    let total = start.elapsed();
    assert_verified(&[CP, W1, W2]);
    println!("the approver was ready after {approver:.1?}");
    println!("every kubelet verified after {kubelets:.1?}");
    println!("the API server verified them after {api_server:.1?}");
    println!("the command ended after {total:.1?}");
}
