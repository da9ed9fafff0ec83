//! The library's manager of the client certificate, and the clients that it shares with a host.

use std::fs;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, WatchEvent, WatchParams};
use kubelet_certs::{Bootstrap, Builder, Certificate, Manager, Reason, Status};
use rcgen::ExtendedKeyUsagePurpose::ClientAuth;
use serde_json::{Value, json};

use crate::IP;
use crate::common::pki::{Ca, node_subject};
use crate::common::{eventually, sample};
use crate::harness::joining::{CLIENT_CURRENT, JOINABLE, JOINERS, Token};
use crate::harness::{RUNTIME, TestNode, UNSIGNED, call, embedded, requested_pem, spawn, text};

/// A manager that is shut down when this is dropped.
struct Running(Manager);

impl Running {
    fn start(node: &TestNode<'_>, bootstrap: Option<Bootstrap>) -> Self {
        Self::spawn(builder(node).build_client_for_cluster(node.kubeconfig(), bootstrap).unwrap())
    }

    fn spawn((manager, task): (Manager, kubelet_certs::Task)) -> Self {
        RUNTIME.spawn(task);
        Self(manager)
    }

    #[track_caller]
    fn until(&self, is_so: impl FnMut(&Status) -> bool) -> Status {
        let waiting = async { tokio::time::timeout(PATIENCE, self.0.wait_for(is_so)).await };
        let reached = RUNTIME.block_on(waiting);
        reached.unwrap_or_else(|_| panic!("stuck at {}", self.0.status())).unwrap()
    }

    #[track_caller]
    fn replaces(&self, old: Option<&Certificate>) -> Certificate {
        self.until(|status| status.is_ready() && status.certificate() != old);
        self.0.certificate().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNTIME.block_on(self.0.shutdown());
    }
}

fn builder(node: &TestNode<'_>) -> Builder {
    Manager::builder(&node.name).cert_dir(node.folder())
}

#[test]
fn it_files_with_its_own_pair_while_that_is_accepted_and_otherwise_with_the_token() {
    let (plane, token) = (&*JOINABLE, JOINABLE.token(JOINERS));
    let foreign = Ca::new("kubernetes").issue(node_subject("from-another-ca"));
    for (name, stored, in_kubeconfig, files_as_itself) in [
        ("has-nothing", None, None, false),
        ("is-due", Some(plane.client_pair("is-due", 95)), None, true),
        ("has-expired", Some(plane.client_pair("has-expired", 200)), None, false),
        ("is-a-clone", Some(plane.client_pair("the-original", 1)), None, false),
        ("from-another-ca", Some(foreign), None, false),
        ("embeds-one", None, Some(plane.client_pair("embeds-one", 1)), true),
        ("embeds-an-old-one", None, Some(plane.client_pair("embeds-an-old-one", 200)), false),
    ] {
        let node = plane.unregistered(name);
        fs::remove_file(node.kubeconfig()).unwrap();
        stored.inspect(|pair| node.store_client_pair(pair));
        if let Some(pair) = in_kubeconfig {
            plane.write_kubeconfig(node.dir(), "kubelet.conf", embedded(&pair));
        }
        let old = node.client_certificate();
        let bootstrap = Bootstrap::kubeconfig(node.bootstrap_kubeconfig(&token));
        let new = Running::start(&node, Some(bootstrap)).replaces(old.as_ref());

        let requester = if files_as_itself { node.user() } else { token.user.clone() };
        assert_eq!(node.client_requesters(), [requester], "{name}");
        assert!(new.names().is_empty() && node.client_certificate() == Some(new), "{name}");
        assert!(fs::read_to_string(node.kubeconfig()).unwrap().contains(CLIENT_CURRENT), "{name}");
        assert_eq!(node.whoami(), node.user(), "{name}");
        token.assert_not_leaked("", node.dir());
    }
}

#[test]
fn an_expired_node_says_what_it_lacks_and_takes_a_token_that_comes_later() {
    let node = JOINABLE.unregistered("waits-for-a-token");
    node.store_client_pair(&JOINABLE.client_pair(&node.name, 200));
    let says = |running: &Running, words: &str| {
        running.until(|it| it.reason() == Reason::Forbidden && it.to_string().contains(words));
    };
    says(&Running::start(&node, None), "kubeadm token create");

    let running =
        Running::start(&node, Some(Bootstrap::kubeconfig(node.dir().join("bootstrap.conf"))));
    says(&running, "bootstrap.conf");
    node.bootstrap_kubeconfig(&Token::unknown());
    says(&running, "wrong or has expired");
    let token = JOINABLE.token(JOINERS);
    node.bootstrap_kubeconfig(&token);
    running.until(Status::is_ready);
    assert_eq!(node.client_requesters(), [token.user]);
}

#[test]
fn a_node_that_is_reset_does_not_join_again_by_itself() {
    let (node, token) = (JOINABLE.unregistered("is-reset"), JOINABLE.token(JOINERS));
    fs::remove_file(node.kubeconfig()).unwrap();
    let bootstrap = Bootstrap::token(JOINABLE.url(), JOINABLE.dir().join("ca.crt"), &token.text);
    let running = Running::start(&node, Some(bootstrap.unwrap()));
    running.replaces(None);

    fs::remove_file(node.kubeconfig()).unwrap();
    fs::remove_dir_all(node.folder()).unwrap();
    running.0.renew_now();
    let status = running.until(|status| status.certificate().is_none());
    assert!(status.message().contains("left its cluster"), "{status}");
    assert!(running.0.key_and_chain().is_none());
    drop(running);
    assert!(!node.kubeconfig().exists() && node.client_certificate().is_none());
    assert_eq!(node.client_requesters(), [token.user]);
}

#[test]
fn a_kubelets_pair_is_used_on_a_disk_that_has_no_room_for_our_lock() {
    let node = JOINABLE.unregistered("read-only");
    spawn(node.dir(), "sh -ec 'mkdir pki; mount -t tmpfs none pki'").succeed();
    node.store_client_pair(&JOINABLE.client_pair(&node.name, 95));
    spawn(node.dir(), "mount -o remount,ro pki").succeed();
    let (old, running) = (node.client_certificate(), Running::start(&node, None));
    let status = running.until(|status| status.reason() == Reason::StoreFailed);
    assert!(status.is_ready() && status.message().contains("read-write"), "{status}");
    assert_eq!(node.client_requests().len(), 0);

    spawn(node.dir(), "mount -o remount,rw pki").succeed();
    running.replaces(old.as_ref());
    drop(running);
    spawn(node.dir(), "umount pki").succeed();
}

#[test]
fn an_answer_that_the_api_server_refuses_does_not_lock_the_node_out() {
    let node = UNSIGNED.unregistered("wrong-client-ca");
    node.store_client_pair(&UNSIGNED.client_pair(&node.name, 95));
    let (old, running) = (node.client_certificate(), Running::start(&node, None));
    let request = eventually("its request", || node.client_requests().pop());
    UNSIGNED.approve(&request);
    let answer = Ca::new("unknown to the API server")
        .sign(&requested_pem(&request), |params| params.extended_key_usages = vec![ClientAuth]);
    UNSIGNED.answer(&request, &answer);
    let status = running.until(|status| status.reason() == Reason::BadCertificate);
    assert!(status.is_ready() && status.message().contains("--client-ca-file"), "{status}");
    assert_eq!(node.client_certificate(), old);
}

#[test]
fn we_and_the_real_kubelet_write_one_kubeconfig_and_take_over_each_others_client_pair() {
    let (node, token) = (JOINABLE.unregistered("handed-over"), JOINABLE.token(JOINERS));
    fs::remove_file(node.kubeconfig()).unwrap();
    let bootstrap = node.bootstrap_kubeconfig(&token);
    let run_kubelet = || {
        let kubelet = node.kubelet_command(json!({ "rotateCertificates": true }));
        let _kubelet = node.start_init(&format!("{kubelet} --bootstrap-kubeconfig bootstrap.conf"));
        node.await_kubelet();
    };
    // Older kubelets write this empty field.
    let kubeconfig =
        || fs::read_to_string(node.kubeconfig()).unwrap().replace("preferences: {}\n", "");
    run_kubelet();
    let (theirs, their_kubeconfig) = (node.client_certificate(), kubeconfig());

    fs::remove_file(node.kubeconfig()).unwrap();
    let running = Running::start(&node, Some(Bootstrap::kubeconfig(bootstrap)));
    assert_eq!(
        (running.0.status().reason(), running.0.certificate()),
        (Reason::Ready, theirs.clone())
    );
    running.0.renew_now();
    let ours = running.replaces(theirs.as_ref());
    drop(running);
    assert_eq!(kubeconfig(), their_kubeconfig);

    JOINABLE.must("DELETE", &node.path(), &Value::Null);
    run_kubelet();
    assert_eq!(node.client_certificate(), Some(ours));
    assert_eq!(node.client_requesters(), [token.user, node.user()]);
}

#[test]
fn a_hosts_client_follows_the_rotation_and_serves_the_other_manager() {
    let (plane, node) = (&*JOINABLE, JOINABLE.node("hosted", &[IP]));
    let short = || builder(&node).lifetime(Duration::from_mins(10));
    let client_of =
        |manager: &Manager| RUNTIME.block_on(async { manager.kube_5_client().unwrap() });
    let get_node = |client: &kube::Client| call(client, "GET", &node.path(), &Value::Null);

    let bootstrap =
        Bootstrap::token(plane.url(), plane.dir().join("ca.crt"), &Token::unknown().text);
    let (idle, task) = short().build_client_for_cluster(node.kubeconfig(), bootstrap.ok()).unwrap();
    assert!(idle.kube_5_client().is_err(), "there is no runtime here");
    let (code, error) = get_node(&client_of(&idle));
    assert!(code == 0 && text(&error).contains("no client certificate yet"), "{error}");
    drop(task);

    node.store_client_pair(&plane.client_pair(&node.name, 1));
    let running =
        Running::spawn(short().build_client_for_cluster(node.kubeconfig(), None).unwrap());
    let client = client_of(&running.0);
    let (nodes, own) = (Api::<Node>::all(client.clone()), "metadata.name=hosted");
    let version = text(&get_node(&client).1["metadata"]["resourceVersion"]);
    let watch = RUNTIME.block_on(nodes.watch(&WatchParams::default().fields(own), &version));
    let mut watch = watch.unwrap().boxed();

    // The API server counts calls by the time that their certificate has left, and no other test
    // has one with under half an hour.
    let calls_with_the_new_pair = || {
        let metrics = text(&plane.get("/metrics"));
        let bucket = "apiserver_client_certificate_expiration_seconds_bucket";
        let under = |limit| sample(&metrics, &format!("{bucket}{{le=\"{limit}\"}}")).unwrap();
        under(1800) - under(0)
    };
    assert_eq!(calls_with_the_new_pair(), 0.0);
    let old = running.0.certificate();
    running.0.renew_now();
    running.replaces(old.as_ref());
    let before = calls_with_the_new_pair();
    (0..10).for_each(|_| assert_eq!(get_node(&client).0, 200));
    assert_eq!(calls_with_the_new_pair() - before, 10.0);

    node.set_port(1);
    let event = RUNTIME.block_on(watch.try_next()).unwrap();
    assert!(matches!(event, Some(WatchEvent::Modified(_))), "the open watch gave {event:?}");

    let serving = Running::spawn(builder(&node).build_with_kube_5_client(client).unwrap());
    node.approve_next();
    assert!(serving.replaces(None).covers(IP));
}

#[test]
fn a_client_that_kube_itself_has_built_gets_a_serving_certificate() {
    let node = JOINABLE.unregistered("own-client");
    let client = crate::harness::client_for(&node.kubeconfig());
    let serving = Running::spawn(builder(&node).build_with_kube_5_client(client).unwrap());
    serving.until(|status| status.reason() == Reason::NodeNotFound);
    node.register(&[IP]);
    node.approve_next();
    assert!(serving.replaces(None).covers(IP));
}

/// Only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(120);
