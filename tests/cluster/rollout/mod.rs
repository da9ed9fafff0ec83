//! `enable` and `disable`, against a bare API server that is dressed as kubeadm's.

use serde_json::{Value, json};

use crate::common::process::{Finished, kubelet_certs};
use crate::harness::Plane;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";

fn kubeadm_cluster() -> Plane {
    let plane = Plane::start();
    plane.kubectl("-n kube-system create serviceaccount default");
    for words in [
        "kube-root-ca.crt --from-file ca.crt",
        "kubelet-config --from-literal 'kubelet=kind: KubeletConfiguration'",
        "kubeadm-config --from-literal 'ClusterConfiguration=kind: ClusterConfiguration\n\
         apiVersion: kubeadm.k8s.io/v1beta4'",
    ] {
        plane.kubectl(&format!("-n kube-system create configmap {words}"));
    }
    for (name, address) in [("cp", "192.0.2.10"), ("w1", "192.0.2.11")] {
        let node = plane.node(name, &[address]);
        node.set_status(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    }
    plane.kubectl("label node cp node-role.kubernetes.io/control-plane=");
    mirror_pod(&plane, "cp", "kube-apiserver", &[]);
    let signs = ["--root-ca-file=/ca.crt", "--cluster-signing-cert-file=/ca.crt"];
    mirror_pod(&plane, "cp", "kube-controller-manager", &signs);
    plane
}

fn mirror_pod(plane: &Plane, node: &str, program: &str, flags: &[&str]) {
    let name = format!("{program}-{node}");
    let annotations = json!({
        "kubernetes.io/config.mirror": "a",
        "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": "192.0.2.10:6443",
    });
    let container = json!({"name": program, "image": "a", "command": [program], "args": flags});
    let pod = json!({
        "metadata": {"name": name, "labels": {"component": program}, "annotations": annotations},
        "spec": {"nodeName": node, "containers": [container]},
    });
    plane.must("POST", PODS, &pod);
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    plane.must("PATCH", &format!("{PODS}/{name}/status"), &json!({"status": status}));
}

fn ready_approver(plane: &Plane, namespace: &str, image: &str) {
    let labels = json!({
        "app.kubernetes.io/name": "kubelet-certs", "app.kubernetes.io/component": "approver",
    });
    let container = json!({"name": "approver", "image": image, "args": ["approve"]});
    let deployment = json!({
        "metadata": {"name": "a", "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    });
    let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    plane.must("POST", &deployments, &deployment);
    let status: Value = json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    plane.must("PATCH", &format!("{deployments}/a/status"), &json!({"status": status}));
}

fn plan(plane: &Plane, flags: &str) -> Finished {
    let words = format!("enable --dry-run --kubeconfig admin.conf {flags}");
    kubelet_certs(plane.dir(), &words).finish()
}

#[test]
fn a_tenants_deployment_is_not_taken_for_the_approver() {
    let plane = kubeadm_cluster();
    plane.kubectl("create namespace tenant");
    ready_approver(&plane, "tenant", "tenant.example/image");
    let Finished { stdout, stderr, .. } = plan(&plane, "");
    assert!(!(stdout + &stderr).contains("tenant.example"));
    assert!(plan(&plane, "--image a.example/b").stdout.contains("Install the approver"));

    // With the right to approve, it is an approver. Its image still runs on no node.
    plane.kubectl(
        "create clusterrolebinding a --clusterrole cluster-admin --serviceaccount tenant:default",
    );
    let stdout = plan(&plane, "--image a.example/b").stdout;
    assert!(stdout.contains("Plan:") && !stdout.contains("Install the approver"), "{stdout}");
    assert!(!plan(&plane, "").stdout.contains("tenant.example"));
}

#[test]
fn a_workers_mirror_pod_is_not_taken_for_an_api_server() {
    let plane = kubeadm_cluster();
    mirror_pod(&plane, "w1", "kube-apiserver", &[]);
    let Finished { stdout, stderr, .. } = plan(&plane, "--image a.example/b");
    assert!(stdout.contains("to the API server on cp.\n"), "{stdout}");
    assert!(stderr.contains("w1 shows an API server"), "{stderr}");
}
