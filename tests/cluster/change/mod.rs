//! The plans, against a bare API server with stand-ins for the nodes.

mod addons;
mod consent;
mod harm;
mod images;
mod renew;
mod resuming;
mod rotate_ca;
mod round_trip;
mod scrapers;
mod strangers;

use serde_json::{Value, json};

use crate::harness::kubeadm::{CONFIG_MAPS, Cluster};
use crate::harness::text;

const ENABLE: &str = "enable --yes --image a.example/b";
const DISABLE: &str = "disable --yes";
/// Of the journal, the lock and the pods' rights.
const OWN_NAME: &str = "kubelet-certs-rollout";
const BINDING: &str =
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubelet-certs-rollout";
const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kubelet-certs-rollout";
const APPROVER: &str = "/apis/apps/v1/namespaces/kube-system/deployments/kubelet-certs-approver";
const NONE: [&str; 0] = [];

/// Null if there is none.
fn journal(cluster: &Cluster) -> Value {
    let stored = cluster.find(&format!("{CONFIG_MAPS}/{OWN_NAME}"));
    let parse = |it: Value| serde_json::from_str(&text(&it["data"]["record.json"])).unwrap();
    stored.map(parse).unwrap_or_default()
}

fn write_journal(cluster: &Cluster, journal: &Value) {
    cluster.config_map(OWN_NAME, "record.json", &journal.to_string());
}

/// The nodes whose kubelets the journal has.
fn noted_kubelets(cluster: &Cluster) -> Vec<String> {
    let journal = journal(cluster);
    journal["kubelets"]["nodes"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect()
}

fn own_labels(component: &str) -> Value {
    json!({"app.kubernetes.io/name": "kubelet-certs", "app.kubernetes.io/component": component})
}

/// Everything is switched, and the run has left nothing but its journal.
#[track_caller]
fn assert_enabled(cluster: &Cluster) {
    let nodes = cluster.list("/api/v1/nodes");
    let names = Vec::from_iter(nodes.iter().map(|node| text(&node["metadata"]["name"])));
    assert_eq!(cluster.kubelets.switched(), names);
    assert!(cluster.verifies("cp"));
    let objects = cluster.objects();
    let has =
        |name: &str, words| objects[&format!("{CONFIG_MAPS}/{name}")].to_string().contains(words);
    assert!(has("kubelet-config", "serverTLSBootstrap: true"));
    assert!(has("kubeadm-config", "kubelet-certificate-authority"));
    let left = Vec::from_iter(objects.keys().filter(|path| path.contains(OWN_NAME)));
    assert_eq!(left, [&format!("{CONFIG_MAPS}/{OWN_NAME}")]);
}
