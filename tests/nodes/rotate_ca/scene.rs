//! What runs in the cluster while its CA changes, and what OpenSSL finds on the nodes.

use std::collections::BTreeSet;

use crate::harness::{CP, KUBELET_CONFIG, Node, install_chart, kubectl, nodes, try_kubectl, until};
use crate::renew::FUNCTIONS;
use crate::rollout::{APPROVER, assert_usable, assert_verified, enable, succeeds};

/// Verification, the approver, the monitor, a sidecar, a workload, and kubeadm's addons.
pub struct Scene;

impl Scene {
    /// `sidecars` gets its serving certificate from `run`.
    pub fn set_up(sidecars: Node) -> Self {
        install_chart(
            "--set monitor.hostNetwork=true --set monitor.interval=10s --set monitor.nodeCondition=true",
        );
        // kube-proxy is a unit on these nodes, and a pod where kubeadm has installed it.
        for name in kubectl("get nodes -o jsonpath={.items[*].metadata.name}").split_whitespace() {
            nodes(&["on", name, "systemctl", "disable", "--now", "kube-proxy"]);
        }
        kubectl("apply -f tests/nodes/rotate_ca/scene.yaml");
        kubectl(&format!("-n kube-system rollout status {APPROVER} --timeout=5m"));
        succeeds(&enable("--stop-after nodes"));
        let pair = "/var/lib/kubelet/pki/kubelet-server-current.pem";
        sidecars.sh(&format!(
            "sed -i /serverTLSBootstrap/d {KUBELET_CONFIG}
             printf 'tlsCertFile: %s\\ntlsPrivateKeyFile: %s\\n' {pair} {pair} >>{KUBELET_CONFIG}
             systemctl restart kubelet"
        ));
        assert_usable(&[sidecars]);
        kubectl(&format!("label node {} sidecar=yes", sidecars.name));
        install_chart(
            "--reuse-values --set sidecar.enabled=true --set-string sidecar.nodeSelector.sidecar=yes --wait",
        );
        succeeds(&enable(""));
        Self
    }

    pub fn addon_pods(&self) -> BTreeSet<String> {
        let pods = "-n kube-system get pods -l 'k8s-app in (kube-proxy,kube-dns)' -o name";
        kubectl(pods).lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str) {
        let address =
            "-n kube-system get pods -l app.kubernetes.io/component=monitor -o jsonpath={..hostIP}";
        until(series, || {
            let metrics =
                CP.try_sh(&format!("curl -sf -m 5 {}:9812/metrics", kubectl(address).trim()));
            metrics.is_some_and(|it| it.contains(series))
        });
    }

    /// The approver approves, the signer signs, the monitor sees, and the workload's log can be read.
    #[track_caller]
    pub fn assert_works(&self) {
        succeeds(&crate::renew::renew("--all"));
        self.await_metric("kubelet_certs_monitor_ready 1");
        self.await_metric("kubelet_certs_node_state{node=\"cp\",reason=\"Ready\"} 1");
        until("the log can be read", || try_kubectl("logs deployment/workload").is_some());
    }
}

/// The CA that the node signs with, as PEM.
pub fn ca_of(node: Node) -> String {
    node.sh("openssl x509 -in /etc/kubernetes/pki/ca.crt")
}

/// How many CAs each of the node's bundles has.
pub fn trusted(node: Node) -> BTreeSet<usize> {
    bundles(node).iter().map(|it| it.matches("BEGIN").count()).collect()
}

/// Of the certificates that the cluster's CA is to sign.
pub fn issuers(node: Node) -> BTreeSet<String> {
    let listed = node.sh(&format!(
        "{FUNCTIONS} for file in $(all | grep -v 'etcd\\|front-proxy\\|/ca-'); do
             crt $file | openssl x509 -noout -issuer -nameopt RFC2253 | cut -d= -f2-
         done"
    ));
    listed.lines().map(String::from).collect()
}

/// Every node and every ConfigMap has this CA and no other, and all is as kubeadm would leave it.
#[track_caller]
pub fn assert_only_ca(ca: &str, nodes: &[Node]) {
    let name = CP.sh("openssl x509 -in /etc/kubernetes/pki/ca.crt -noout -subject -nameopt RFC2253 | cut -d= -f2-");
    for node in nodes.iter().copied() {
        assert!(bundles(node).iter().all(|it| it.trim() == ca.trim()), "{}", node.name);
        assert_eq!(issuers(node), [name.trim().to_owned()].into(), "{}", node.name);
        assert_eq!(node.sh("find /etc/kubernetes -path '*/tmp' -prune -o -name 'ca-*' -print"), "");
        node.sh("! grep -rs ca-signer /etc/kubernetes/manifests");
    }
    for (name, key) in
        [("kube-root-ca.crt", "ca\\.crt"), ("extension-apiserver-authentication", "client-ca-file")]
    {
        assert_eq!(
            kubectl(&format!("-n kube-system get cm {name} -o 'jsonpath={{.data.{key}}}'")),
            ca
        );
    }
    let for_joiners = "kubectl -n kube-public get cm cluster-info -o 'jsonpath={.data.kubeconfig}' \
                       | sed -n 's/.*authority-data: //p' | base64 -d";
    assert_eq!(CP.sh(for_joiners), ca);
    assert!(!kubectl("-n kube-system get cm kubeadm-config -o yaml").contains("ca-signer"));
    assert_verified(nodes);
}

fn bundles(node: Node) -> Vec<String> {
    let all = node.sh(
        "cat /etc/kubernetes/pki/ca.crt
         for file in /etc/kubernetes/*.conf; do echo ,; sed -n 's/.*authority-data: //p' $file | base64 -d; done",
    );
    all.split(',').map(String::from).collect()
}
