//! `rotate-ca`, from a laptop that has a copy of the first admin.conf.

mod extended;
pub mod laptop;
pub mod scene;

use laptop::Laptop;
use scene::{Scene, assert_only_ca, ca_of, issuers, trusted};

use crate::harness::{CP, Cluster, W1, W2, kubectl, try_kubectl, until};
use crate::rollout::{assert_verified, succeeds};

#[test]
fn the_ca_is_changed_in_three_stages_and_the_old_one_opens_nothing() {
    let cluster = Cluster::stacked(&[W1]);
    let both = [CP, W1];
    let scene = Scene::set_up(W1);
    let (laptop, old) = (Laptop::new(), ca_of(CP));
    let api_server = || CP.sh("pgrep -x kube-apiserver");

    cluster.stage("prepare");
    laptop.fails("switch", "old", "begin one with");
    let addons = scene.addon_pods();
    let printed = laptop.succeeds("prepare", "old");
    assert!(printed.contains("kubectl -n default rollout restart deployment/workload"));
    assert!(printed.contains("needs that file as its CA before `switch`"));
    assert!(scene.addon_pods().is_disjoint(&addons));
    for node in both {
        assert_eq!((trusted(node), issuers(node)), ([2].into(), ["CN=kubernetes".into()].into()));
    }
    assert!(laptop.can_log_in("old"));
    assert!(laptop.succeeds("prepare", "old").contains("There is nothing to change."));
    kubectl("rollout restart deployment/workload");
    kubectl("rollout status deployment/workload --timeout=5m");
    laptop.fails("finish", "old", "the old CA still signs");

    cluster.stage("switch, with the kubeconfig from before the change");
    let started = api_server();
    let printed = laptop.succeeds("switch --write-kubeconfig new", "old");
    assert!(!printed.contains("deployment/workload"), "it has been restarted");
    assert_eq!(api_server(), started, "this stage needs no outage");
    let new = ca_of(CP);
    assert_ne!(new, old);
    assert!(laptop.can_log_in("new") && !laptop.can_log_in("old"));
    laptop.give_bundle("old", "old-with-bundle");
    assert!(laptop.can_log_in("old-with-bundle"));
    assert_verified(&both);
    assert!(
        succeeds("check --via-apiserver --wait 2m").contains("`rotate-ca switch` was completed")
    );
    scene.await_metric(
        "kubelet_certs_ca_change_timestamp_seconds{stage=\"switch\",state=\"complete\"}",
    );
    let status = laptop.succeeds("status", "old");
    assert!(status.contains("cp, w1: trusts both CAs, and has certificates from the new CA."));

    cluster.stage("finish");
    laptop.fails("finish", "old-with-bundle", "you would be locked out");
    let printed = laptop.succeeds("finish --write-kubeconfig new", "new");
    assert!(printed.contains("does not end ServiceAccount tokens"));
    assert!(laptop.can_log_in("new") && !laptop.can_log_in("old-with-bundle"));
    assert_only_ca(&new, &both);
    scene.assert_works();
    laptop.fails("abort", "new", "no way back");

    cluster.stage("a node joins by the printed hash");
    let hash = printed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    assert!(CP.sh("kubeadm token create --print-join-command").contains(hash));
    W2.provision();
    W2.join(&[]);
    W2.await_verified();
    until("its log can be read", || {
        try_kubectl("get --raw /api/v1/nodes/w2/proxy/healthz").is_some()
    });
    assert_verified(&[CP, W1, W2]);
}
