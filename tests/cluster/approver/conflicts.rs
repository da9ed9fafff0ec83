//! Two Nodes with one IP. Each test applies the verdict's advice, and sees real kubelets verify.

use super::*;
use crate::harness::TestNode;

#[test]
fn two_machines_with_one_default_ip_verify_once_they_have_their_node_ip() {
    let plane = install(Plane::start().with_signer());
    let _approver = approver(&plane, "");
    let nodes = [plane.unregistered("first"), plane.unregistered("second")];
    let first_kubelet = start_kubelet(&nodes[0], IP);
    eventually("the first node to verify", || nodes[0].health().ok());
    let second_kubelet = start_kubelet(&nodes[1], IP);

    let advice = conflict_advice(&nodes[1]);
    assert!(advice.contains("--node-ip") && !advice.contains("--shared-cidr"), "{advice}");
    drop((first_kubelet, second_kubelet));
    for (node, own_ip) in nodes.iter().zip(["192.0.2.171", "192.0.2.172"]) {
        spawn(plane.dir(), &format!("ip address replace {own_ip}/32 dev lo")).succeed();
        let _kubelet = start_kubelet(node, own_ip);
        eventually("the node to verify at its own IP", || {
            let address = &plane.get(&node.path())["status"]["addresses"][0]["address"];
            (address == own_ip && node.health().is_ok()).then_some(())
        });
    }
}

#[test]
fn a_node_with_a_dead_nodes_ip_verifies_after_either_cure() {
    let plane = install(Plane::start().with_signer());
    for (cure, ip) in [("command", "192.0.2.173"), ("flag", "192.0.2.174")] {
        spawn(plane.dir(), &format!("ip address replace {ip}/32 dev lo")).succeed();
        let since = "2020-01-01T00:00:00Z";
        let down = json!({ "type": "Ready", "status": "Unknown", "lastTransitionTime": since });
        plane.node(&format!("old-{cure}"), &[ip]).set_status(json!({ "conditions": [down] }));
        let running = approver(&plane, "");
        let node = plane.unregistered(&format!("new-{cure}"));
        let _kubelet = start_kubelet(&node, ip);

        let advice = conflict_advice(&node);
        assert!(advice.contains(&format!("down (NotReady) since {since}")), "{advice}");
        let between = |start, end| advice.split_once(start).unwrap().1.split_once(end).unwrap().0;
        let _running = if cure == "command" {
            plane.kubectl(between("`kubectl ", "`"));
            running
        } else {
            drop(running);
            approver(&plane, between("or else ", " would allow it"))
        };
        eventually("the new node to verify", || node.health().ok());
    }
}

/// A stock kubelet that reports this IP itself, as one with no cloud provider does.
fn start_kubelet(node: &TestNode<'_>, ip: &str) -> Process {
    let command = node.kubelet_command(json!({ "serverTLSBootstrap": true }));
    let command = command.replace("--cloud-provider external", &format!("--node-ip {ip}"));
    node.start_init(&format!("exec {command}"))
}

fn conflict_advice(node: &TestNode<'_>) -> String {
    let request = node.new_request(&[]);
    node.plane.await_event(request["metadata"]["name"].as_str().unwrap(), "ClaimedByAnotherNode")
}
