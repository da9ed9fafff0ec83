//! `run`, with a node's own credentials.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::common::pki::{DAY, HOUR, valid};
use crate::common::process::{Signal, kubelet_certs};
use crate::common::{CURRENT, eventually, stored, tls};
use crate::harness::{REQUESTS, SIGNED, UNSIGNED, request_object, requested_pem, spawn, text};
use crate::{ERRORS, IP, ROTATIONS, SECOND_IP};

#[test]
fn nothing_is_filed_until_there_is_an_ip_and_then_exactly_one_request() {
    let node = SIGNED.node("first", &["first", "InternalIP=not-an-ip"]);
    let run = node.run("");
    assert_eq!(run.reaches("WaitingForIP").0, 503);
    SIGNED.await_event("first", "WaitingForIP");
    assert!(SIGNED.kubectl("describe node first").contains("WaitingForIP"));
    run.logs("skipping addresses that no certificate can name: InternalIP \"not-an-ip\"");
    assert_eq!(node.requests().len(), 0);

    node.set_addresses(&["first", IP]);
    run.logs("for DNS:first, IP:192.0.2.10 has waited");
    let line = run.logs("kubectl certificate approve ");
    SIGNED.kubectl(line.split_once("kubectl ").unwrap().1);
    assert_eq!(run.reaches("Ready").0, 200);
    let ca = SIGNED.dir().join("ca.crt");
    spawn(
        &node.folder(),
        &format!(
            "openssl verify -purpose sslserver -verify_ip {IP} -CAfile {} {CURRENT}",
            ca.display()
        ),
    )
    .succeed();
    assert_eq!(SIGNED.certificate_calls("system:node:first"), ["create", "watch"]);
    let lines =
        ["INFO WaitingForIP:", "WARN WaitingForIP:"].map(|line| run.log().matches(line).count());
    assert_eq!((lines, run.metric(ERRORS)), ([1, 1], Some(0.0)), "the step, and later its cure");

    drop(run);
    node.run("--once").succeed();
    assert_eq!(node.requests().len(), 1, "a restart files nothing");
}

#[test]
fn the_flags_shape_the_request() {
    let node = SIGNED.node("flags", &["flags"]);
    let run = node
        .run("--once --feature-gates AllowDNSOnlyNodeCSR=true --lifetime 1h --key-type ecdsa-p384");
    assert_eq!(node.approve_next()["spec"]["expirationSeconds"], 3600);
    assert!(run.succeed().contains("DNS:flags\n"));
    assert!(
        spawn(&node.folder(), &format!("openssl x509 -text -in {CURRENT}"))
            .succeed()
            .contains("P-384")
    );
}

#[test]
fn the_cloud_providers_taint_is_waited_for_on_request() {
    let node = SIGNED.node("tainted", &[IP]);
    let taint =
        json!({ "key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule" });
    SIGNED.must("PATCH", &node.path(), &json!({ "spec": { "taints": [taint] } }));
    let run = node.run("--wait-for-cloud-provider");
    run.reaches("WaitingForCloudProvider");
    assert_eq!(node.requests().len(), 0);
    SIGNED.must("PATCH", &node.path(), &json!({ "spec": { "taints": null } }));
    run.reaches("AwaitingApproval");
}

#[test]
fn an_ageing_certificate_is_renewed_in_its_window_with_a_new_key() {
    let node = UNSIGNED.node("ageing", &[IP]);
    let run = node.run("");
    let first = node.new_request(&[]);
    // The real signer's shortest lifetime is ten minutes, so the test signs: 13 s from now is 70 %.
    let (start, lifetime) = (SystemTime::now() - Duration::from_secs(22), Duration::from_secs(50));
    UNSIGNED.answer(
        &first,
        &UNSIGNED.ca.sign(&requested_pem(&first), |params| valid(params, start, lifetime)),
    );
    let old = node.stores(IP);

    let second = node.new_request(&[&first]);
    UNSIGNED.answer(&second, &UNSIGNED.ca.sign(&requested_pem(&second), |_| ()));
    run.await_metric(ROTATIONS, 1.0);
    let filed = humantime::parse_rfc3339(&text(&second["metadata"]["creationTimestamp"])).unwrap();
    let age = filed.duration_since(old.not_before()).unwrap().as_secs();
    assert!((35..=46).contains(&age), "renewed after {age} of 50 s");
    let key = |file: &str| {
        spawn(&node.folder(), &format!("openssl x509 -pubkey -noout -in {file}")).succeed()
    };
    assert_ne!(key(CURRENT), key("kubelet-server-previous.pem"));
}

#[test]
fn a_refusal_is_counted_once_shown_and_remembered() {
    let words = "no\nINFO \x1b[31mforged";
    type Refuse<'a> = &'a dyn Fn(&Value);
    let expired = |request: &Value| {
        let expired = UNSIGNED
            .ca
            .sign(&requested_pem(request), |params| valid(params, SystemTime::now() - DAY, HOUR));
        UNSIGNED.answer(request, &expired);
    };
    let cases: [(&str, Refuse, &str); 3] = [
        (
            "Denied",
            &|request| UNSIGNED.deny(request, "NotYours", words),
            r"NotYours: no\nINFO \u{1b}[31mforged",
        ),
        (
            "SigningFailed",
            &|request| UNSIGNED.fail(request, "SignerValidationFailure", "no"),
            "SignerValidationFailure: no",
        ),
        ("BadCertificate", &expired, "expired at"),
    ];
    for (reason, refuse, says) in cases {
        let node = UNSIGNED.node(&reason.to_lowercase(), &[IP]);
        let run = node.run("");
        refuse(&node.new_request(&[]));
        assert!(run.reaches(reason).1.contains(says) && !run.log().contains('\x1b'), "{reason}");
        assert_eq!(run.metric(ERRORS), Some(1.0), "{reason}");
        assert!(UNSIGNED.await_event(&node.name, reason).contains(says), "{reason}");
        drop(run);
        let restarted = node.run("--once --timeout 1s").finish();
        assert!(restarted.stderr.contains(&format!("timed out: {reason}")), "{restarted:?}");
        assert_eq!((node.requests().len(), stored(&node.folder())), (1, None), "{reason}");
    }
}

#[test]
fn one_request_survives_a_crash_loop_and_its_answer_is_picked_up() {
    let node = UNSIGNED.node("crashing", &[IP]);
    for _ in 0..3 {
        node.run("").reaches("AwaitingApproval");
    }
    let request = node.approve_next();
    assert!(node.run("").reaches("AwaitingSignature").1.contains("The request's age is"));
    let status = kubelet_certs(node.dir(), "status --cert-dir pki").finish();
    assert!(status.stdout.contains(&text(&request["metadata"]["name"])), "{status:?}");

    UNSIGNED.answer(&request, &UNSIGNED.ca.sign(&requested_pem(&request), |_| ()));
    node.run("--once").succeed();
    assert_eq!(node.requests().len(), 1);
}

#[test]
fn a_request_that_is_deleted_or_impersonated_is_filed_again() {
    let node = SIGNED.node("deleted", &[IP]);
    let run = node.run("");
    let first = node.new_request(&[]);
    SIGNED.delete(&first);
    let second = node.new_request(&[&first]);
    drop(run);

    SIGNED.delete(&second);
    let impostor = request_object(&node.name, &text(&second["metadata"]["name"]), &[IP]);
    SIGNED.approve(&SIGNED.must("POST", REQUESTS, &impostor));
    let run = node.run("");
    SIGNED.approve(&node.new_request(&[&first, &second]));
    run.reaches("Ready");
    assert_eq!(run.metric(ERRORS), Some(0.0));
}

#[test]
fn the_node_is_followed_as_it_appears_changes_goes_and_comes_back() {
    let node = SIGNED.unregistered("moving");
    let run = node.run("");
    assert_eq!(run.reaches("NodeNotFound").0, 503);
    node.register(&["192.0.2.99"]);
    let outdated = node.new_request(&[]);
    node.set_addresses(&[IP]);
    SIGNED.approve(&node.new_request(&[&outdated]));
    assert_eq!(node.stores(IP).names().len(), 1);
    run.reaches("Ready");

    SIGNED.must("DELETE", &node.path(), &Value::Null);
    assert_eq!(run.reaches("NodeNotFound").0, 200, "it keeps serving");
    let many = (0..1000).map(|n| format!("2001:db8::{n}")).collect::<Vec<_>>();
    node.register(&many.iter().map(String::as_str).chain([SECOND_IP]).collect::<Vec<_>>());
    SIGNED.approve(&node.new_request(&[&outdated]));
    assert_eq!(node.stores(SECOND_IP).names().len(), 1001);

    node.set_addresses(&[SECOND_IP, IP]);
    let status =
        kubelet_certs(node.dir(), "status --cert-dir pki --kubeconfig kubelet.conf").succeed();
    assert!(
        status.contains("192.0.2.11 (covered)") && status.contains("192.0.2.10 (not covered)"),
        "{status}"
    );
}

#[test]
fn a_cluster_replaces_the_standalone_certificate() {
    let node = SIGNED.node("was-alone", &["was-alone", IP]);
    kubelet_certs(
        node.dir(),
        &format!("run --standalone --once --cert-dir pki --node-name was-alone --node-ip {IP}"),
    )
    .succeed();
    let run = node.run(&format!("--signer-ca {}", SIGNED.dir().join("ca.crt").display()));
    assert_eq!(run.reaches("AwaitingApproval").0, 503);
    node.approve_next();
    let first = node.stores(IP);
    run.signal(Signal::USR1);
    node.approve_next();
    eventually("a rotation", || {
        stored(&node.folder()).filter(|new| tls::leaf(new) != tls::leaf(&first))
    });
}
