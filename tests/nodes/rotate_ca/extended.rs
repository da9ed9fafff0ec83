//! The faults that can meet a change of CA.

use super::laptop::Laptop;
use super::scene::{Scene, assert_only_ca, ca_of, issuers, trusted};
use crate::harness::{CP, Cluster, IMAGE, Node, W1, W2, W3, kubectl, nodes, try_kubectl, until};
use crate::reader::Reader;
use crate::renew::renew;
use crate::rollout::{assert_usable, assert_verified, enable, succeeds};
use crate::traffic::Traffic;

const CP2: Node = Node { name: "cp2", number: 20 };
const PKI: &str = "/etc/kubernetes/pki";

fn promote(node: Node) {
    node.provision();
    nodes(&["promote", node.name, CP.name]);
    node.await_ready();
}

fn cut_power(node: Node) {
    node.off();
    node.boot();
    assert_usable(&[node]);
}

fn await_down(node: Node) {
    let ready = format!(
        "get node {} -o 'jsonpath={{.status.conditions[?(@.type==\"Ready\")].status}}'",
        node.name
    );
    until("it is seen to be down", || try_kubectl(&ready).is_some_and(|it| it == "Unknown"));
}

/// Returns the moment that the agent has begun to replace this file.
fn await_link(node: Node, file: &str) {
    node.sh(&format!("timeout 200 sh -c 'until test -L {file}; do sleep 0.01; done'"));
}

#[test]
fn with_two_api_servers_one_always_answers_and_the_key_passes_encrypted() {
    let cluster = Cluster::stacked(&[W1]);
    promote(CP2);
    let all = [CP, CP2, W1];
    let scene = Scene::set_up(W1);
    let laptop = Laptop::new();
    assert_usable(&all);
    let traffic = Traffic::to_any(&[CP, CP2]);
    let pods = laptop.path("pods");
    let watch = format!(
        "while :; do kubectl -n kube-system get pods -w -o json >>{}; done",
        pods.display()
    );
    let watch = crate::rollout::Running::of(&format!("timeout 900 sh -c '{watch}'"));

    cluster.stage("prepare is killed while the key is on its way, and then between the servers");
    drop(laptop.start("prepare", "old", "Store the new CA's key"));
    drop(laptop.start("prepare", "old", "Have the control plane trust both CAs on cp2"));
    laptop.succeeds("prepare --write-kubeconfig next", "old");
    let key = CP.sh(&format!("cat {PKI}/ca-new.key"));
    assert_eq!(CP2.sh(&format!("cat {PKI}/ca-new.key")), key);
    watch.interrupt();
    let seen = std::fs::read_to_string(pods).unwrap();
    assert!(seen.contains("sealed") && !seen.contains("PRIVATE KEY"));
    assert!(!seen.contains(&key.lines().nth(5).unwrap()[..32]));

    cluster.stage("switch is killed between the servers");
    drop(laptop.start(
        "switch --write-kubeconfig next",
        "next",
        "Give the control plane certificates from the new CA on cp2",
    ));
    laptop.succeeds("switch --write-kubeconfig next", "next");
    let new = ca_of(CP);

    cluster.stage("finish is killed between the servers");
    drop(laptop.start("finish", "next", "Have the control plane drop the old CA on cp2"));
    laptop.fails("abort", "next", "no way back");
    laptop.succeeds("finish", "next");
    traffic.assert_no_outage();
    assert_only_ca(&new, &all);
    scene.assert_works();
}

#[test]
fn a_power_cut_in_each_stage_locks_nobody_out() {
    let cluster = Cluster::stacked(&[W1]);
    let both = [CP, W1];
    let scene = Scene::set_up(W1);
    let laptop = Laptop::new();

    cluster.stage("the control plane loses its power in prepare");
    let running = laptop.start("prepare", "old", "Have the control plane trust both CAs");
    await_link(CP, &format!("{PKI}/ca.crt"));
    CP.off();
    drop(running);
    CP.boot();
    assert_usable(&both);
    laptop.succeeds("prepare", "old");

    cluster.stage("and in switch, which goes on from another machine with the first kubeconfig");
    let running = laptop.start("switch", "old", "Give the control plane");
    await_link(CP, &format!("{PKI}/ca.key"));
    until("it has switched", || issuers(CP).len() == 2);
    CP.off();
    drop(running);
    CP.boot();
    assert_usable(&both);
    laptop.sh("mkdir other; cp old other/old");
    laptop.succeeds("switch", "other/old");
    assert!(laptop.can_log_in("other/old.rotate-ca"));
    let new = ca_of(CP);

    cluster.stage("a worker loses its power in finish, which the first kubeconfig still ends");
    let finish = "finish --write-kubeconfig last";
    let running = laptop.start(finish, "old", "Have the kubelet drop the old CA on w1");
    await_link(W1, "/etc/kubernetes/kubelet.conf");
    drop(running);
    cut_power(W1);
    laptop.succeeds(finish, "old");
    assert!(laptop.can_log_in("last"));
    assert_only_ca(&new, &both);
    scene.assert_works();
}

#[test]
fn abort_goes_back_from_each_point_and_unfit_clusters_are_refused() {
    let cluster = Cluster::with_workers(&[W1]);
    let both = [CP, W1];
    succeeds(&enable(""));
    let (laptop, old) = (Laptop::new(), ca_of(CP));
    let settings = || {
        CP.sh("cat /etc/kubernetes/manifests/*")
            + &kubectl("-n kube-system get cm kubeadm-config -o jsonpath={.data}")
    };
    let before = settings();

    cluster.stage("an external CA, and one that the front proxy shares");
    CP.sh(&format!("mv {PKI}/ca.key /root/"));
    laptop.fails("prepare", "old", "the CA is external");
    CP.sh(&format!("mv /root/ca.key {PKI}; cp {PKI}/front-proxy-ca.crt /root/; cat {PKI}/ca.crt >>{PKI}/front-proxy-ca.crt"));
    laptop.fails("prepare", "old", "the front proxy shares the cluster's CA");
    CP.sh(&format!("cp /root/front-proxy-ca.crt {PKI}"));
    assert!(laptop.succeeds("status", "old").contains("No change of CA is under way."));
    // The API server has published it as a CA of the front proxy meanwhile.
    kubectl("-n kube-system delete configmap extension-apiserver-authentication");

    cluster.stage("abort, with only a key made");
    let kubelets = both.map(Node::kubelet_run);
    let running = laptop.start("prepare", "old", "Make the new CA");
    until("it is made", || CP.try_sh(&format!("test -e {PKI}/ca-new.key")).is_some());
    drop(running);
    laptop.succeeds("abort", "old");
    assert_eq!(both.map(Node::kubelet_run), kubelets);
    assert_only_ca(&old, &both);

    cluster.stage("the operator's own CA, and a caller with a token");
    laptop.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 400 -subj /O=a/CN=own \
             -keyout own.key -out own.crt
         kubectl create serviceaccount admin
         kubectl create clusterrolebinding by-token --clusterrole cluster-admin --serviceaccount default:admin
         cp old token; kubectl --kubeconfig token config unset users
         kubectl --kubeconfig token config set-credentials kubernetes-admin --token $(kubectl create token admin)",
    );
    laptop.succeeds("prepare --ca-cert own.crt --ca-key own.key", "token");
    laptop.succeeds("switch", "token");
    assert!(!laptop.path("token.rotate-ca").exists());
    assert_eq!(ca_of(CP), laptop.sh("cat own.crt"));
    assert_eq!(
        both.map(issuers),
        [["CN=own,O=a".to_owned()].into(), ["CN=own,O=a".to_owned()].into()]
    );

    cluster.stage("abort after switch, by a caller of the new CA, is killed once that is dropped");
    std::fs::write(laptop.path("new"), CP.sh("cat /etc/kubernetes/admin.conf")).unwrap();
    drop(laptop.start("abort", "new", "Have the kubelet drop the new CA"));
    assert!(!laptop.can_log_in("new"));
    laptop.succeeds("abort", "new");
    assert!(laptop.can_log_in("new.rotate-ca") && laptop.can_log_in("old"));
    assert_only_ca(&old, &both);
    assert_eq!(settings(), before);
}

#[test]
fn nodes_that_are_down_join_or_are_upgraded_between_stages_are_caught_up() {
    let cluster = Cluster::stacked(&[W1, W2]);
    succeeds(&enable(""));
    let laptop = Laptop::new();

    cluster.stage("a node misses prepare, and stops switch");
    W2.off();
    await_down(W2);
    laptop.fails("prepare", "old", "a node is down (w2)");
    laptop.succeeds("prepare --give-up w2", "old");
    laptop.fails("switch", "old", "w2 was not seen to trust both CAs");
    assert_eq!(issuers(CP).len(), 1);

    cluster.stage("kubeadm upgrades the control plane, and a second one joins");
    let version = CP.sh("cat /etc/kubernetes-version");
    CP.sh(&format!(
        "kubeadm upgrade apply {} --force --ignore-preflight-errors=all --skip-phases=addon \
         --etcd-upgrade=false --patches /root/etcd-patches; systemctl restart kubelet",
        version.trim()
    ));
    assert_eq!(trusted(CP), [1, 2].into(), "kubeadm has left one CA in its kubeconfigs");
    succeeds(&renew("w1"));
    promote(CP2);

    cluster.stage("switch mends both, without the node that is given up");
    let printed = laptop.succeeds("switch --give-up w2 --write-kubeconfig new", "old");
    assert_eq!([CP, CP2].map(trusted), [[2].into(), [2].into()]);
    let new = ca_of(CP);
    assert_eq!(ca_of(CP2), new);

    cluster.stage("the printed way back brings that node in, and a worker joins");
    W2.boot();
    let bundle = laptop.sh("cat ca-bundle-*.crt");
    W2.sh(&format!("echo '{}' >{PKI}/ca.crt", bundle.trim()));
    let token = CP.sh("kubeadm token create --ttl 10m");
    let commands = printed.lines().filter_map(|line| line.trim().strip_prefix("sudo "));
    for command in commands.map(|it| it.replace("NODE", W2.name)) {
        W2.sh(&format!("echo {} | {command}", token.trim()));
    }
    W2.await_ready();
    W2.await_verified();
    W3.provision();
    W3.join(&[]);
    W3.await_verified();

    cluster.stage(
        "a node that is down stops finish, and one with an old client certificate is renewed",
    );
    let pair = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let request = W1.sh(&format!("openssl x509 -x509toreq -in {pair} -key {pair}"));
    let old = CP.sh(&format!(
        "cd {PKI}; sed '1,/END/d' ca.crt >/root/old.crt
         echo '{request}' | openssl x509 -req -CA /root/old.crt -CAkey ca-old.key -set_serial 1"
    ));
    W1.sh(&format!(
        "key=$(openssl pkey -in {pair}); echo \"{old}$key\" >{pair}; systemctl restart kubelet"
    ));
    W3.off();
    await_down(W3);
    laptop.fails("finish", "new", "a node is down (w3)");
    assert_eq!(trusted(CP), [2].into());

    cluster.stage("it is given up, comes back with the old CA, and is caught up");
    let printed = laptop.succeeds("finish --give-up w3", "new");
    assert!(printed.contains("w1: kubelet-client is renewed"));
    W3.boot();
    W3.await_ready();
    assert_eq!(trusted(W3), [2].into());
    laptop.fails("prepare", "new", "the last change gave up w3");
    laptop.succeeds("finish", "new");
    assert_only_ca(&new, &[CP, CP2, W1, W2, W3]);
    assert_verified(&[CP, CP2, W1, W2, W3]);
}

/// Its kubelets are self-signed, and its API server does not verify them.
#[test]
fn the_manuals_page_changes_the_ca_of_a_cluster_as_kubeadm_made_it() {
    let _cluster = Cluster::with_workers(&[W1]);
    let (laptop, old) = (Laptop::new(), ca_of(CP));
    let page = Reader::open("change-ca", &laptop.path(""));
    laptop.sh("cp old own");
    let follow = |section, stage: &str| {
        let flags = format!("--image {IMAGE}{}", if stage == "status" { "" } else { " --yes" });
        let command = format!("KUBECONFIG=own kubelet-certs rotate-ca {stage} {flags}");
        page.run((section, 0), &[(&format!("kubelet-certs rotate-ca {stage}"), &command)])
    };

    follow("1. Prepare", "prepare");
    follow("Go back", "abort");
    assert_eq!((ca_of(CP), trusted(CP), trusted(W1)), (old.clone(), [1].into(), [1].into()));

    follow("1. Prepare", "prepare");
    page.run(("1. Prepare", 1), &[("kubectl", "KUBECONFIG=own kubectl")]);
    follow("2. Switch", "switch");
    assert!(laptop.can_log_in("own") && !laptop.can_log_in("old"));
    assert!(follow("Where it stands", "status").contains("rotate-ca finish"));
    follow("3. Finish", "finish");
    assert!(laptop.can_log_in("new.conf") && !laptop.can_log_in("own"));
    assert_ne!(ca_of(CP), old);
    assert_eq!([CP, W1].map(trusted), [[1].into(), [1].into()]);
    assert_usable(&[CP, W1]);
    page.assert_all_was_followed();
}
