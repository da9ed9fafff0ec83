//! What takes too long for CI. `scripts/e2e-nodes --all` runs them.

use crate::harness::{
    CP, Cluster, KUBELET_CONFIG, Node, W1, W2, W3, install_chart, kubectl, nodes, try_kubectl,
    until,
};
use crate::rollout::{
    APPROVER, MANIFEST, Running, api_server_flag, api_server_verifies, assert_nothing_is_left,
    assert_usable, assert_verified, configuration, enable, fails, has_setting, succeeds,
};

const CP2: Node = Node { name: "cp2", number: 20 };

#[test]
fn enable_is_killed_at_every_step() {
    let cluster = Cluster::with_workers(&[W1, W2]);
    let all = [CP, W1, W2];
    let original = configuration(&all);

    cluster.stage("killed as it installs the approver");
    Running::start(&enable("")).says("Install the approver");

    for node in [W1, W2, CP] {
        cluster.stage(&format!("killed while a pod works on {}", node.name));
        let mut running = Running::start(&enable(""));
        running.says(&format!("Set serverTLSBootstrap in the kubelet on {}", node.name));
        until("the file is edited", || has_setting(node));
        drop(running);
        node.await_verified();
        assert_usable(&all);
    }

    cluster.stage("killed as it edits kubelet-config");
    Running::start(&enable("")).says("Set serverTLSBootstrap in the ConfigMap");

    cluster.stage("the new API server cannot reach a node, so its edit is undone");
    let mut running = Running::start(&enable("--timeout 30s"));
    until("the manifest is edited", is_manifest_edited);
    W2.sh("iptables -I INPUT -p tcp --dport 10250 -j REJECT");
    running.says("  cp: the edit was undone: after 30s, the API server cannot reach w2");
    assert_eq!(running.exit_code(), Some(1));
    assert!(!api_server_verifies(CP));
    W2.sh("iptables -D INPUT -p tcp --dport 10250 -j REJECT");

    cluster.stage("killed while a pod works on the API server");
    let mut running = Running::start(&enable(""));
    running.says("Add --kubelet-certificate-authority to the API server");
    until("the manifest is edited", is_manifest_edited);
    drop(running);
    until("the new API server runs", || api_server_flag(CP) == Some(true));
    assert_usable(&all);

    cluster.stage("killed as it edits kubeadm-config");
    Running::start(&enable("")).says("Add --kubelet-certificate-authority to the ConfigMap");

    cluster.stage("the last run finishes, and the record has missed nothing");
    succeeds(&enable(""));
    assert_verified(&all);
    succeeds("disable --yes");
    assert_eq!(configuration(&all), original);
    assert_nothing_is_left(&all);
}

#[test]
fn a_pod_is_deleted_a_node_dies_and_the_api_server_does_not_start() {
    let cluster = Cluster::with_workers(&[W1, W2, W3]);
    let all = [CP, W1, W2, W3];
    let original = configuration(&all);

    cluster.stage("a pod that is deleted undoes its edit");
    let running = Running::start(&enable("--no-approver"));
    until("the file is edited", || has_setting(W1));
    kubectl("-n kube-system delete pod kubelet-certs-rollout-w1");
    assert_eq!(running.exit_code(), Some(1));
    assert_eq!(configuration(&all), original);
    assert_usable(&all);
    assert_nothing_is_left(&all);

    cluster.stage("a node dies in the middle of a batch");
    let running = Running::start(&enable(""));
    until("the file is edited", || has_setting(W2));
    W2.off();
    assert_eq!(running.exit_code(), Some(1));
    assert!(W3.verifies() && !has_setting(CP));
    fails(&enable(""), "a node is down (w2)");
    assert!(CP.verifies() && !api_server_verifies(CP));

    cluster.stage("it comes back, and its pod finishes the edit");
    W2.boot();
    W2.await_ready();
    succeeds(&enable("--stop-after nodes"));
    assert!(W2.verifies());
    assert_nothing_is_left(&all);

    // The CA is there for our pod, and not in any folder that the API server's pod mounts.
    cluster.stage("the API server would not find its CA file");
    CP.sh("mkdir /etc/unmounted; cp /etc/kubernetes/pki/ca.crt /etc/unmounted");
    move_certificates("/etc/kubernetes/pki", "/etc/unmounted");
    let before = configuration(&all);
    fails(&enable(""), "/etc/unmounted/ca.crt is not mounted in its container");
    assert_eq!(configuration(&all), before);
    move_certificates("/etc/unmounted", "/etc/kubernetes/pki");

    cluster.stage("the API server does not start after the edit");
    let before = configuration(&all);
    let mut running = Running::start(&enable("--timeout 20s"));
    until("the manifest is edited", is_manifest_edited);
    CP.sh("mv /etc/kubernetes/pki/sa.pub /root");
    until("the edit is undone", || !is_manifest_edited());
    CP.sh("mv /root/sa.pub /etc/kubernetes/pki");
    running.says("  cp: the edit was undone: after 20s, the API server is not up");
    assert_eq!(running.exit_code(), Some(1));
    assert_eq!(configuration(&all), before);
    assert_usable(&all);
    assert_nothing_is_left(&all);

    cluster.stage("a second run finishes the job");
    succeeds(&enable(""));
    assert_verified(&all);
}

#[test]
fn two_api_servers_are_switched_in_turn() {
    let cluster = Cluster::with_workers(&[W1]);
    CP2.provision();
    nodes(&["promote", CP2.name, CP.name]);
    let ready = "-n kube-system wait --for=condition=Ready pod/kube-apiserver-cp2";
    until("the second API server is ready", || try_kubectl(ready).is_some());
    let all = [CP, CP2, W1];

    let inventory = tempfile::NamedTempFile::new().unwrap();
    let entries =
        all.map(|node| format!("{{name: {}, addresses: [{}]}}", node.name, node.address()));
    std::fs::write(&inventory, format!("nodes: [{}]", entries.join(", "))).unwrap();
    let flags = format!("--inventory {}", inventory.path().display());

    cluster.stage("with a kubelet that is configured elsewhere, one API server is always up");
    W1.sh(&format!(
        "mkdir /etc/elsewhere; cp {KUBELET_CONFIG} /etc/elsewhere/kubelet
         echo KUBELET_EXTRA_ARGS=--config=/etc/elsewhere/kubelet >/etc/default/kubelet
         systemctl restart kubelet"
    ));
    assert_usable(&all);
    std::thread::scope(|scope| {
        let rollout = scope.spawn(|| succeeds(&enable(&flags)));
        // The second is asked again, in case the turn passed from one to the other meanwhile.
        while !rollout.is_finished() {
            assert!(is_ready(CP) || is_ready(CP2) || is_ready(CP), "both API servers are down");
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    });
    assert_verified(&all);
    assert!(api_server_verifies(CP2));

    cluster.stage("Helm adopts the approver");
    install_chart(
        "--set approver.replicas=1 --set approver.inventory.configMap=kubelet-certs-inventory",
    );
    kubectl(&format!("-n kube-system rollout status {APPROVER} --timeout=5m"));
    assert!(!succeeds("disable --dry-run").contains("Remove the approver"));
}

fn is_manifest_edited() -> bool {
    CP.sh(&format!("cat {MANIFEST}")).contains("--kubelet-certificate-authority")
}

fn move_certificates(from: &str, to: &str) {
    CP.sh(&format!(
        "kubectl -n kube-system get cm kubeadm-config -o yaml |
         sed 's|certificatesDir: {from}|certificatesDir: {to}|' | kubectl replace -f -"
    ));
}

fn is_ready(node: Node) -> bool {
    W1.try_sh(&format!("curl -skf -m 10 https://{}:6443/readyz", node.address())).is_some()
}
