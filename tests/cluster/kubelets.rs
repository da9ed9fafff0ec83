//! Both ways of use, each ending with the API server verifying the node by its IP.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::common::pki::subject;
use crate::common::process::{BINARY, Signal};
use crate::common::{CURRENT, eventually, stored, tls};
use crate::harness::joining::{JOINABLE, JOINERS};
use crate::harness::{REQUESTS, SIGNED, TestNode, embedded, free_port, spawn, text};
use crate::{ERRORS, IP, ROTATIONS, SECOND_IP};

const RUNS: &str = "kubelet_certs_on_change_runs_total{result=\"success\"}";

/// The port in the kubelet's configuration.
fn port_of(node: &TestNode<'_>) -> Value {
    let config = fs::read(node.dir().join("kubelet.json")).unwrap();
    serde_json::from_slice::<Value>(&config).unwrap()["port"].clone()
}

/// The API server's dial fails until each request is approved, and works after it.
fn verifies_after_each_approval(node: &TestNode<'_>) {
    for ip in [IP, SECOND_IP] {
        node.set_addresses(&[&node.name, ip]);
        let request = node.new_request(&[]);
        eventually("a failed handshake", || {
            node.health().err().filter(|error| error.contains("tls: "))
        });
        node.plane.approve(&request);
        eventually("the API server to verify the node", || node.health().ok());
    }
    assert_eq!(node.requests().len(), 2);
}

#[test]
fn linked_into_the_example_kubelet() {
    let node = SIGNED.unregistered("linked");
    let example = example_kubelet();
    let (example, ca) = (example.display(), SIGNED.dir().join("ca.crt"));
    let mut kubelet = spawn(
        node.dir(),
        &format!(
            "{example} --kubeconfig kubelet.conf --cert-dir pki --client-ca-file {} \
             --hostname-override Linked \
             --cloud-provider external --port 0",
            ca.display()
        ),
    );
    // Its kubeconfig embeds a pair, with which it asks for one that it can rotate.
    SIGNED.approve(&eventually("its client request", || node.client_requests().pop()));
    kubelet.logs("WaitingForIP");
    verifies_after_each_approval(&node);
    assert!(kubelet.is_running());
    let metrics = || text(&SIGNED.get(&format!("{}/proxy/metrics", node.path())));
    eventually("the rotation's sample", || {
        crate::common::sample(&metrics(), ROTATIONS).filter(|count| *count == 1.0)
    });

    let port =
        SIGNED.get(&node.path())["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].clone();
    let anonymous =
        spawn(node.dir(), &format!("openssl s_client -tls1_2 -connect {SECOND_IP}:{port}"))
            .finish();
    assert!(anonymous.code != Some(0) && anonymous.stderr.contains("alert"), "{anonymous:?}");
}

#[test]
fn the_example_joins_with_a_token_and_rotates_both_certificates_under_load() {
    const ROTATION_COUNT: usize = 3;
    let (plane, node) = (&*JOINABLE, JOINABLE.unregistered("joins"));
    let token = plane.token(JOINERS);
    fs::remove_file(node.kubeconfig()).unwrap();
    fs::write(node.dir().join("token"), &token.text).unwrap();
    let port = free_port();
    let start = |flags: &str| {
        let example = example_kubelet();
        let words = format!(
            "{} --client-ca-file {}/ca.crt --kubeconfig kubelet.conf --cert-dir pki --port {port} \
             --hostname-override joins --cloud-provider external {flags}",
            example.display(),
            plane.dir().display(),
        );
        spawn(node.dir(), &words)
    };
    let load = "--node-status-update-frequency 5ms";
    let kubelet = start(&format!("--server {} --token-file token {load}", plane.url()));
    node.await_kubelet();
    node.set_addresses(&[IP]);
    node.approve_next();
    eventually("the API server to verify the node", || node.health().ok());

    let client = tls::client(&plane.ca.pem, Some(&node.credentials.pem()));
    let address = format!("{IP}:{port}").parse().unwrap();
    let (served, is_done) = (Mutex::new(HashSet::new()), AtomicBool::new(false));
    let heartbeats = || plane.calls(&node.user()).iter().filter(|it| it["verb"] == "patch").count();
    let rotate = || {
        for round in 1..=ROTATION_COUNT {
            let old = node.client_certificate();
            kubelet.signal(Signal::USR1);
            node.approve_next();
            eventually("both new certificates", || {
                let is_served = served.lock().unwrap().len() > round;
                (is_served && node.client_certificate() != old).then_some(())
            });
            let before = heartbeats();
            eventually("more calls", || (heartbeats() > before + 100).then_some(()));
        }
    };
    served.lock().unwrap().insert(tls::dial(&client, address).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut dials = 0;
            while !is_done.load(Ordering::Relaxed) {
                dials += 1;
                let leaf = tls::dial(&client, address).unwrap();
                served.lock().unwrap().insert(leaf);
                node.health().unwrap();
            }
            println!("{dials} handshakes, as many proxied calls, {} heartbeats", heartbeats());
        });
        let rotated = scope.spawn(rotate).join();
        is_done.store(true, Ordering::Relaxed);
        rotated.unwrap();
    });

    let metrics = text(&plane.get(&format!("{}/proxy/metrics", node.path())));
    let value = |series| crate::common::sample(&metrics, series).unwrap();
    let client_errors = "kubelet_certificate_manager_client_expiration_renew_errors";
    assert_eq!([value(ERRORS), value(client_errors)], [0.0; 2]);
    assert_eq!((value("kubelet_certificate_manager_client_ttl_seconds") / 86_400.0).round(), 365.0);
    assert!(!kubelet.log().contains("failed"), "{}", kubelet.log());
    kubelet.signal(Signal::TERM);
    let ended = kubelet.finish();
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    token.assert_not_leaked(&ended.stderr, node.dir());

    // From now on it needs no token, and no request.
    let _kubelet = start("");
    eventually("the API server to verify it again", || node.health().ok());
    let own = std::iter::repeat_n(node.user(), ROTATION_COUNT);
    assert_eq!(node.client_requesters(), Vec::from_iter([token.user].into_iter().chain(own)));
    assert_eq!(node.requests().len(), 1 + ROTATION_COUNT);
}

#[test]
fn beside_the_real_kubelet_from_its_first_boot() {
    let node = SIGNED.unregistered("beside");
    fs::remove_file(node.dir().join("kubelet.conf")).unwrap();
    SIGNED.kubectl(
        "create clusterrolebinding bootstrap --clusterrole system:node-bootstrapper \
        --user bootstrap",
    );
    SIGNED.write_kubeconfig(
        node.dir(),
        "bootstrap.conf",
        embedded(&SIGNED.ca.issue(subject("bootstrap", None))),
    );
    let file = node.folder().join(CURRENT);
    let kubelet = node.kubelet_command(
        json!({ "tlsCertFile": file, "tlsPrivateKeyFile": file, "rotateCertificates": true }),
    );
    let port = port_of(&node);
    let init = node.start_init(&format!(
        "{BINARY} run --kubeconfig kubelet.conf --cert-dir pki --placeholder --metrics-addr 127.0.0.1:0 \
           --kubelet-addr 127.0.0.1:{port} --on-change '{BINARY} restart-kubelet' &
         until test -e pki/{CURRENT}; do sleep 0.1; done
         while :; do echo >> starts; {kubelet} --bootstrap-kubeconfig bootstrap.conf 2>> kubelet.log; done"
    ));
    let client_request =
        || SIGNED.list(REQUESTS).into_iter().find(|it| it["spec"]["username"] == "bootstrap");
    SIGNED.approve(&eventually("the kubelet's client request", client_request));
    node.await_kubelet();
    init.reaches("WaitingForIP");
    assert!(stored(&node.folder()).unwrap().issuer().contains("placeholder"));

    verifies_after_each_approval(&node);
    init.await_metric("kubelet_certs_kubelet_state{reason=\"Ready\"}", 1.0);
    assert_eq!(
        fs::read_to_string(node.dir().join("starts")).unwrap().len(),
        3,
        "one start and two restarts"
    );
    assert!(node.folder().join("kubelet-client-current.pem").exists());
}

#[test]
fn a_stale_kubelet_gets_the_command_again() {
    let node = SIGNED.node("stale", &[IP]);
    let earlier = node.run("--once");
    node.approve_next();
    earlier.succeed();
    let old = fs::read_to_string(node.folder().join(CURRENT)).unwrap();
    let kubelet = tls::listen("127.0.0.1", move || tls::fixed(Some(&old)));
    let run =
        node.run(&format!("--kubelet-addr {kubelet} --on-change true --on-change-min-interval 0s"));
    run.reaches("Ready");
    run.signal(Signal::USR1);
    node.approve_next();
    run.await_metric(RUNS, 2.0);
    assert_eq!(run.metric("kubelet_certs_kubelet_state{reason=\"StaleCertificate\"}"), Some(1.0));
}

#[test]
fn a_kubelet_that_a_restart_would_not_help_is_left_alone() {
    let case = |name: &str, bootstraps: bool, has_own: bool, runs: f64, says: &str| {
        let node = SIGNED.node(name, &[IP]);
        let _kubelet = node.start_kubelet(json!({ "serverTLSBootstrap": bootstraps }));
        let theirs = bootstraps.then(|| node.new_request(&[]));
        if has_own {
            node.approve_next();
            node.stores(IP);
        }
        let link = || fs::read_link(node.folder().join(CURRENT)).ok();
        let (before, address) = (link(), format!("127.0.0.1:{}", port_of(&node)));
        eventually("the kubelet to listen", || std::net::TcpStream::connect(&address).ok());
        let flags = format!("--kubelet-addr {address} --on-change true");
        let run = node.run(&flags);
        if has_own {
            run.logs(says);
            run.await_metric("kubelet_certs_kubelet_state{reason=\"Ready\"}", 1.0);
            assert_eq!((link(), node.requests().len()), (before, 1), "{name}");
        } else {
            SIGNED.approve(&node.new_request(&Vec::from_iter(&theirs)));
            // It comes 30 s after the dial, and a repeat of the command would come after 15 s.
            let explains = |event: &Value| text(&event["message"]).contains(says);
            eventually(name, || SIGNED.events(name).into_iter().find(explains));
        }
        assert_eq!(run.metric(RUNS), Some(runs), "{name}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| case("reads-another-file", false, false, 1.0, "Set tlsCertFile"));
        scope.spawn(|| case("awaits-its-own", true, false, 0.0, "has serverTLSBootstrap"));
        scope.spawn(|| case("has-its-own", true, true, 0.0, "has serverTLSBootstrap"));
    });
}

#[test]
fn we_and_the_real_kubelet_take_over_each_others_folder() {
    let node = SIGNED.node("shared", &["shared", IP]);
    let run = node.run("--once");
    node.approve_next();
    run.succeed();
    // Kubelet 1.30 learns of a new address only when it reports its status.
    let settings = json!({ "serverTLSBootstrap": true, "nodeStatusUpdateFrequency": "1s", "nodeStatusReportFrequency": "1s" });
    let kubelet = node.start_kubelet(settings);
    eventually("the kubelet to serve our certificate", || node.health().ok());
    assert_eq!(node.requests().len(), 1);

    // Both now rotate in one folder. Ours is stopped, so that the kubelet's request is the only
    // one.
    let run = node.run("");
    run.reaches("Ready");
    run.signal(Signal::STOP);
    node.set_addresses(&["shared", IP, SECOND_IP]);
    node.approve_next();
    let theirs = node.stores(SECOND_IP);
    assert!(fs::read_link(node.folder().join(CURRENT)).unwrap().is_absolute());
    run.signal(Signal::CONT);
    run.logs("serverTLSBootstrap: true");
    drop((run, kubelet));

    node.run("--once --timeout 30s").succeed();
    assert_eq!((stored(&node.folder()), node.requests().len()), (Some(theirs), 2));
}

/// Beside the debug build, even when [`BINARY`] is a released one.
fn example_kubelet() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_kubelet-certs")).with_file_name("examples/kubelet")
}
