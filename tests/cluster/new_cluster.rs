//! A node that is reset, or whose cluster is built again or signs with a CA of its own.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::IP;
use crate::common::pki::{Ca, HOUR, serving, valid};
use crate::common::process::{Process, Signal, kubelet_certs};
use crate::common::{CURRENT, eventually, file_names, stored};
use crate::harness::{SIGNED, TestNode, UNSIGNED, requested_pem, spawn};

/// Plays the signer of the cluster that has none.
fn sign_next(node: &TestNode<'_>, signer: &Ca) {
    let request = node.new_request(&[]);
    UNSIGNED.answer(&request, &signer.sign(&requested_pem(&request), |_| ()));
}

fn await_ready_from(node: &TestNode<'_>, ca: &Ca, run: &Process) {
    let ca_file = node.dir().join("expected.crt");
    fs::write(&ca_file, &ca.pem).unwrap();
    eventually("a certificate from the right CA", || {
        let verify = format!("openssl verify -CAfile expected.crt pki/{CURRENT}");
        (spawn(node.dir(), &verify).finish().code == Some(0)).then_some(())
    });
    assert_eq!(run.reaches("Ready").0, 200);
}

/// What `kubeadm reset` does to the two things that we read, in its order.
fn reset(node: &TestNode<'_>) {
    fs::remove_dir_all(node.folder()).unwrap();
    fs::remove_file(node.dir().join("kubelet.conf")).unwrap();
}

/// The old cluster goes on answering, and its CA has the same name as the new one's.
#[test]
fn a_node_that_joins_a_rebuilt_cluster_gets_its_certificate() {
    let case = |name: &str, is_reset: bool, stays_up: bool| {
        let (node, joined) = (SIGNED.node(name, &[IP]), UNSIGNED.node(name, &[IP]));
        let mut run = Some(node.run("--placeholder"));
        node.approve_next();
        let old = node.stores(IP);
        run.as_ref().unwrap().reaches("Ready");
        run.take_if(|_| !stays_up);
        if is_reset {
            reset(&node);
        }
        if is_reset && stays_up {
            let written = eventually(name, || stored(&node.folder()));
            assert!(written.issuer().contains("placeholder"), "{name}: {written:?}");
            assert_eq!(file_names(&node.folder()).len(), 2, "{name}: a key was written back");
        }

        fs::copy(joined.dir().join("kubelet.conf"), node.dir().join("kubelet.conf")).unwrap();
        let run = run.unwrap_or_else(|| node.run("--placeholder"));
        assert_eq!(run.reaches("AwaitingApproval").0, 503, "{name}");
        sign_next(&joined, &UNSIGNED.ca);
        await_ready_from(&node, &UNSIGNED.ca, &run);
        assert_ne!(stored(&node.folder()), Some(old), "{name}");
        assert_eq!((node.requests().len(), joined.requests().len()), (1, 1), "{name}");
    };
    // Each waits for a wake-up, so they wait together.
    std::thread::scope(|scope| {
        for (name, is_reset, stays_up) in [
            ("reset-while-up", true, true),
            ("reset-while-down", true, false),
            ("moved-while-up", false, true),
            ("moved-while-down", false, false),
        ] {
            scope.spawn(move || case(name, is_reset, stays_up));
        }
    });
}

#[test]
fn a_folder_in_format_one_costs_at_most_one_request_ever() {
    let (separate, former) = (Ca::new("kubelet CA"), Ca::new("kubernetes"));
    for (name, issuer, signer, requests) in [
        ("format-1-same-ca", &UNSIGNED.ca, &UNSIGNED.ca, 0),
        ("format-1-former-cluster", &former, &UNSIGNED.ca, 1),
        ("format-1-separate-signer", &separate, &separate, 1),
    ] {
        let node = UNSIGNED.node(name, &[IP]);
        let mut params = serving(name, &[IP]);
        valid(&mut params, SystemTime::now() - HOUR, Duration::from_hours(1000));
        let dated = "kubelet-server-2026-01-02-03-04-05.pem";
        fs::create_dir(node.folder()).unwrap();
        fs::write(node.folder().join(dated), issuer.issue(params).pem()).unwrap();
        std::os::unix::fs::symlink(dated, node.folder().join(CURRENT)).unwrap();

        if requests > 0 {
            // The answer comes while it is down.
            node.run("").reaches("AwaitingApproval");
            sign_next(&node, signer);
        }
        for _ in 0..3 {
            node.run("--once --timeout 60s").succeed();
        }
        await_ready_from(&node, signer, &node.run(""));
        assert_eq!(node.requests().len(), requests, "{name}");
        let status = "status --cert-dir pki --kubeconfig kubelet.conf -o json";
        let status = kubelet_certs(node.dir(), status).succeed();
        assert!(status.contains(r#""reason": "Ready""#), "{name}: status disagrees: {status}");
    }
}

#[test]
fn a_folder_that_is_emptied_within_its_cluster_is_written_again() {
    let node = SIGNED.node("emptied", &[IP]);
    let run = node.run("");
    node.approve_next();
    let certificate = node.stores(IP);
    run.reaches("Ready");
    fs::remove_dir_all(node.folder()).unwrap();
    assert_eq!((node.stores(IP), node.requests().len()), (certificate, 1));
}

#[test]
fn each_new_value_of_the_renew_annotation_renews_once() {
    let node = SIGNED.node("annotated", &[IP]);
    let annotate = |value: &str| {
        let patch = json!({ "metadata": { "annotations": { "kubelet-certs/renew": value } } });
        SIGNED.must("PATCH", &node.path(), &patch);
    };
    let run = node.run("");
    node.approve_next();
    node.stores(IP);
    annotate("while it runs");
    node.approve_next();
    run.await_metric(crate::ROTATIONS, 1.0);
    run.signal(Signal::TERM);
    run.finish();
    node.run("--once").succeed();
    assert_eq!(node.requests().len(), 2, "the same value after a restart");

    annotate("while it is down");
    let run = node.run("--once");
    node.approve_next();
    run.succeed();
    assert_eq!(node.requests().len(), 3);
}
