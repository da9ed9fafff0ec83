//! `enable` and `disable`.

use crate::harness::{
    CP, Cluster, IMAGE, KUBELET_CONFIG, Node, W1, W2, W3, install_chart, kubectl, outside,
    released, succeed, try_kubectl, until,
};
use crate::rollout::{
    APPROVER, Running, api_server_verifies, assert_nothing_is_left, assert_usable, assert_verified,
    configuration, delete_approver, enable, fails, has_setting, objects, on_a_terminal, succeeds,
};

#[test]
fn enable_verifies_a_kubeadm_cluster_and_disable_gives_back_every_byte() {
    let cluster = Cluster::with_workers(&[W1, W2]);
    let all = [CP, W1, W2];
    W1.sh(&format!("echo '# An operator was here.' >>{KUBELET_CONFIG}"));
    let original = configuration(&all);

    cluster.stage("nothing changes without a yes, or if a node would not get its certificate");
    refusals();
    assert_eq!(configuration(&all), original);
    assert_eq!(objects(), "");

    cluster.stage("the image is missing on a node");
    W1.sh(&format!("ctr -n k8s.io images remove {IMAGE}"));
    let screen = on_a_terminal(&enable("-l kubernetes.io/hostname=w1"));
    assert!(screen.contains("error: w1: nothing was changed: the node cannot get"), "{screen}");
    assert!(screen.contains("0s so far; nodes: 0 done, 1 left\r\x1b[K"), "{screen:?}");
    W1.load_image();
    assert_eq!(objects(), "");

    cluster.stage("the approver is gone, so the pod undoes its edit");
    let running = Running::start(&enable("--allow-cidr 192.0.2.0/24"));
    let approver = format!("-n kube-system get {APPROVER}");
    until("the approver is there", || try_kubectl(&approver).is_some());
    drop(running);
    delete_approver();
    fails(&enable("--no-approver --timeout 20s"), "w1: the edit was undone");
    assert_eq!(configuration(&all), original);
    assert_usable(&all);
    assert_nothing_is_left(&all);

    cluster.stage("a second run keeps a third one out, and stops for a node that does not verify");
    W2.sh(&format!(
        "cd /var/lib/kubelet/pki; cp kubelet.crt own.crt
         echo \"tlsCertFile: $PWD/own.crt\ntlsPrivateKeyFile: $PWD/kubelet.key\" >>{KUBELET_CONFIG}
         systemctl restart kubelet"
    ));
    assert_usable(&all);
    let mut running = Running::start(&enable(""));
    running.says("Install the approver");
    fails(&enable(""), "another rollout is running");
    running.says("  cp: nothing was changed: after 10s, the API server would not verify w2");
    assert_eq!(running.exit_code(), Some(1));
    assert!(CP.verifies() && W1.verifies() && !has_setting(W2) && !api_server_verifies(CP));

    cluster.stage("the next run finishes the job");
    W2.sh(&format!("sed -i -E '/^tls(Cert|Priv)/d' {KUBELET_CONFIG}; systemctl restart kubelet"));
    assert_usable(&all);
    succeeds(&enable(""));
    assert_verified(&all);
    assert!(kubectl(&format!("-n kube-system logs {APPROVER}")).contains("192.0.2"));
    assert!(kubectl(&format!("-n kube-system describe {APPROVER}")).contains("--allow-cidr=192"));

    cluster.stage("once it is done, it changes nothing");
    let kubelets = all.map(Node::kubelet_run);
    kubectl("create deployment scraper --image=none --replicas=0 -- a --kubelet-insecure-tls");
    let output = succeeds("enable --yes");
    assert!(output.contains("There is nothing to change") && output.contains("patch deployment"));
    assert_eq!(all.map(Node::kubelet_run), kubelets);

    cluster.stage("a node verifies unaided after a join, and after an upgrade");
    W3.provision();
    W3.join(&[]);
    W3.await_verified();
    W3.sh(&format!(
        "rm /var/lib/kubelet/pki/kubelet-server-*; sed -i /serverTLS/d {KUBELET_CONFIG}"
    ));
    W3.sh("kubeadm upgrade node --ignore-preflight-errors=all; systemctl restart kubelet");
    W3.await_verified();
    W3.await_ready();

    cluster.stage("disable");
    assert!(succeeds("disable --yes").contains("Scrapers that verify kubelets will break"));
    assert_eq!(configuration(&all), original);
    assert!(!has_setting(W3) && !W3.verifies() && !api_server_verifies(CP));
    assert_usable(&[CP, W1, W2, W3]);
    assert_nothing_is_left(&[CP, W1, W2, W3]);
    until("the approver's pods are gone", || objects().is_empty());
}

fn refusals() {
    let plan = succeeds(&enable("--dry-run"));
    assert!(plan.contains("The only API server is restarted") && plan.contains(IMAGE), "{plan}");
    fails(&format!("enable --image {IMAGE}"), "answer y, or pass --yes");
    if released("-image.tar").is_none() {
        fails("enable --yes", "--image");
    }
    fails(&enable("-l no=such"), "no Node matches");
    fails(&enable("--allow-cidr 192.0.2.10/31"), "the approver would not approve w2");

    kubectl("label namespace kube-system pod-security.kubernetes.io/enforce=baseline");
    fails(&enable(""), "the cluster refuses the pod");
    kubectl("label namespace kube-system pod-security.kubernetes.io/enforce-");

    kubectl("-n kube-system create quota full --hard pods=0");
    until("the quota counts pods", || {
        !kubectl("-n kube-system get quota full -o jsonpath={.status.used}").is_empty()
    });
    fails(&enable(""), "relax that quota");
    kubectl("-n kube-system delete quota full");

    let webhook = "{apiVersion: admissionregistration.k8s.io/v1, \
        kind: ValidatingWebhookConfiguration, metadata: {name: dead}, webhooks: [{name: a.b.example, \
        sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: 'https://127.0.0.1:1'}, \
        rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}";
    CP.sh(&format!("echo \"{webhook}\" | kubectl create -f -"));
    until("the webhook is called", || {
        try_kubectl("-n kube-system run a --image a --dry-run=server").is_none()
    });
    fails(&enable(""), "bring that webhook back");
    kubectl("delete validatingwebhookconfiguration dead");

    kubectl("annotate nodes --all cluster.x-k8s.io/machine=a cluster.x-k8s.io/cluster-name=a");
    fails(&enable(""), "Cluster API manages this cluster");
    kubectl("annotate nodes --all cluster.x-k8s.io/machine- cluster.x-k8s.io/cluster-name-");

    install_chart("--set approver.dryRun=true,approver.replicas=0,monitor.enabled=false");
    fails(&enable(""), "the installed approver has --dry-run");
    succeed(&mut outside("helm uninstall kubelet-certs -n kube-system --wait"));
}
