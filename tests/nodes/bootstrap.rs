//! A stock kubelet whose client certificate has expired, and its way back.

use crate::harness::{CP, Cluster, W1, kubectl, until};

const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

#[test]
fn a_kubelet_whose_client_certificate_has_expired_is_ready_again_after_bootstrap() {
    let cluster = Cluster::with_workers(&[W1]);
    cluster.stage("a healthy node is left alone");
    for node in [CP, W1] {
        let printed = node.sh("kubelet-certs bootstrap");
        assert!(printed.contains("nothing was changed") && printed.contains("no restart"));
    }

    cluster.stage("the node comes back after its certificate has expired");
    // Its own key, certified by the cluster's CA until yesterday.
    let request = W1.sh(&format!("openssl x509 -x509toreq -in {CURRENT} -key {CURRENT}"));
    let expired = CP.sh(&format!(
        "cd /etc/kubernetes/pki
         echo '{request}' | openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -days -1"
    ));
    W1.sh(&format!(
        "(echo '{expired}'; openssl pkey -in {CURRENT}) >/root/expired.pem
         cat /root/expired.pem >{CURRENT}
         sync"
    ));
    W1.off();
    mark_as_silent();
    W1.boot();
    until("the kubelet has given up", || {
        W1.try_sh("journalctl --boot --unit kubelet | grep -q 'certificate.* is expired'").is_some()
    });
    assert!(kubectl("get node w1").contains("NotReady"));

    cluster.stage("check, status and bootstrap each say what to do");
    assert!(CP.sh("kubelet-certs check w1 || true").contains("kubelet-certs bootstrap"));
    assert!(W1.sh("kubelet-certs status || true").contains("kubelet-certs bootstrap"));
    assert!(W1.sh("! kubelet-certs bootstrap 2>&1").contains("kubeadm token create"));

    cluster.stage("bootstrap, with a token from kubeadm");
    let kubeconfig = W1.sh(&format!("cat {KUBECONFIG}"));
    let token = CP.sh("kubeadm token create --ttl 10m");
    let printed = W1.sh(&format!("echo '{token}' | kubelet-certs bootstrap --token-file -"));
    eprint!("{printed}");
    W1.sh(&restart_command(&printed));
    W1.await_ready();
    assert_eq!(W1.sh(&format!("cat {KUBECONFIG}")), kubeconfig);
    assert_eq!(W1.sh("ls /var/lib/kubelet/pki/kubelet-client-2*.pem | wc -l").trim(), "2");

    cluster.stage("an expired certificate in the kubeconfig is mended with no token");
    W1.sh(&format!(
        "kubectl --kubeconfig {KUBECONFIG} config set-credentials default-auth --embed-certs \
         --client-certificate /root/expired.pem --client-key /root/expired.pem"
    ));
    let printed = W1.sh("kubelet-certs bootstrap");
    assert!(printed.contains("It needs a restart") && printed.contains(".bak"), "{printed}");
    assert_eq!(W1.sh(&format!("cat {KUBECONFIG}")), kubeconfig);
    W1.sh("systemctl stop kubelet");
    mark_as_silent();
    W1.sh(&restart_command(&printed));
    W1.await_ready();
}

/// Does what the node controller would do 50 s later. Only the kubelet sets it back.
fn mark_as_silent() {
    let ready = r#"{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}"#;
    kubectl(&format!(
        r#"patch node w1 --subresource status -p '{{"status": {{"conditions": [{ready}]}}}}'"#
    ));
}

fn restart_command(printed: &str) -> String {
    printed.lines().last().unwrap().rsplit_once(": ").expect(printed).1.to_owned()
}
