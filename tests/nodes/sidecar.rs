//! The chart, the systemd unit, the DaemonSet and the check Job, set up as the docs say.

use crate::harness::{
    CP, Cluster, KUBELET_CONFIG, Node, W1, W2, install_chart, kubectl, try_kubectl, until,
};

const PATCHES: &str = "/etc/kubernetes/patches";
const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
/// The chart's values for a DaemonSet that runs on [`W2`] alone.
const DAEMON_SET: &str =
    r"--set sidecar.enabled=true --set 'sidecar.nodeSelector.kubernetes\.io/hostname=w2'";

#[test]
fn the_chart_the_unit_the_daemon_set_and_the_job_work_on_real_nodes() {
    let cluster = Cluster::with_workers(&[W2]);

    cluster.stage("the chart's approver starts");
    install_chart("");
    kubectl("-n kube-system rollout status deployment/kubelet-certs-approver --timeout=5m");

    cluster.stage("the unit, from a first boot");
    W1.provision();
    install_unit(W1);
    W1.join(&["--patches", PATCHES]);
    W1.await_verified();

    cluster.stage("the unit, through a reboot");
    let serial = W1.served_serial();
    W1.off();
    W1.boot();
    W1.await_verified();
    assert_eq!(W1.served_serial(), serial);
    assert_eq!(requests_of(W1), 1);

    cluster.stage("the unit, through a new IP");
    W1.off();
    let moved = Node { number: 21, ..W1 };
    moved.boot();
    moved.await_verified();

    cluster.stage("the DaemonSet gets a certificate, and touches no kubelet");
    let kubelet = W2.kubelet_run();
    install_chart(DAEMON_SET);
    await_daemon_set();
    assert_eq!(W2.kubelet_run(), kubelet);
    assert!(!W2.verifies());

    cluster.stage("the DaemonSet hands its certificate to a kubelet that reads the file");
    W2.sh(&format!(
        "printf 'tlsCertFile: %s\\ntlsPrivateKeyFile: %s\\n' {CURRENT} {CURRENT} >>{KUBELET_CONFIG}
         systemctl restart kubelet"
    ));
    W2.await_verified();
    let serial = W2.served_serial();
    install_chart(&format!(
        "{DAEMON_SET} --set sidecar.restartKubelet=true \
         --set 'sidecar.args={{--on-change-min-interval=1s}}'"
    ));
    await_daemon_set();
    W2.sh("kill -USR1 $(pgrep -xf '/kubelet-certs run .*')");
    until("w2 serves the new certificate", || {
        W2.served_serial().is_some_and(|now| Some(now) != serial)
    });
    assert!(W2.verifies());

    cluster.stage("the Job names the one node that is still self-signed");
    let summary = run_check_job();
    assert!(summary.contains(CP.name) && summary.contains("UntrustedIssuer"), "{summary}");
    assert!(!summary.contains(W2.name), "{summary}");
}

fn install_unit(node: Node) {
    let patch = "kubeletconfiguration+merge.yaml";
    node.put(&format!("deploy/kubeadm/patches/{patch}"), &format!("{PATCHES}/{patch}"));
    node.put("deploy/systemd/kubelet-certs.service", "/etc/systemd/system/kubelet-certs.service");
    node.sh("systemctl enable --now kubelet-certs");
}

fn await_daemon_set() {
    kubectl("-n kube-system rollout status daemonset/kubelet-certs-sidecar --timeout=5m");
}

/// How many serving certificates the node has asked for.
fn requests_of(node: Node) -> usize {
    let users = kubectl(
        "get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving \
         -o jsonpath={.items[*].spec.username}",
    );
    users.split(' ').filter(|user| *user == format!("system:node:{}", node.name)).count()
}

/// Applies the Job, and returns its termination message.
fn run_check_job() -> String {
    kubectl("apply -f deploy/check-job.yaml");
    let query = "-n kube-system get pods -l job-name=kubelet-certs-check \
        -o jsonpath={.items[*].status.containerStatuses[*].state.terminated.message}";
    until("the Job has ended", || try_kubectl(query).is_some_and(|summary| !summary.is_empty()));
    kubectl(query)
}
