//! An API server, or a network, that fails.

use std::time::Duration;

use serde_json::json;

use crate::common::eventually;
use crate::harness::network::Cable;
use crate::harness::relay::{Fault, Relay};
use crate::harness::{Plane, REQUESTS, SIGNED, embedded, kubeconfig, request_object};
use crate::{ERRORS, IP, SECOND_IP};

const CREATE: &str = "POST /apis/certificates.k8s.io";
const WATCH_REQUEST: &str = "certificatesigningrequests?&watch=true";
const WATCH_NODE: &str = "nodes?&watch=true";

fn reply(head: &str, body: &str) -> Fault {
    Fault::Reply(format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
}

#[test]
fn a_broken_call_leads_to_no_second_request() {
    let expired =
        || reply("200 OK", "{\"type\":\"ERROR\",\"object\":{\"kind\":\"Status\",\"code\":410}}\n");
    for (name, call, fault, least_wait) in [
        ("throttled", CREATE, reply("429 Too Many Requests\r\nRetry-After: 3", ""), 3000),
        ("server-error", CREATE, reply("500 Internal Server Error", "{\"message\":\"etcd\"}"), 500),
        ("lost-reply", CREATE, Fault::LoseReply, 500),
        ("not-the-api", "GET /api/v1/nodes", reply("200 OK", "<html>"), 500),
        ("request-watch-expired", WATCH_REQUEST, expired(), 500),
        ("request-watch-refused", WATCH_REQUEST, reply("503 Service Unavailable", ""), 500),
        ("node-watch-expired", WATCH_NODE, expired(), 500),
        ("node-watch-ends-at-once", WATCH_NODE, reply("200 OK", ""), 500),
    ] {
        let node = SIGNED.node(name, &[IP]);
        let relay = Relay::start(&node);
        relay.break_next(call, fault);
        let run = node.run(&format!("--node-name {name}"));
        let calls = eventually(name, || Some(relay.calls(call)).filter(|calls| calls.len() >= 2));
        assert!(
            relay.is_spent() && calls[1] - calls[0] >= Duration::from_millis(least_wait),
            "{name}: {calls:?}"
        );
        run.reaches("AwaitingApproval");
        relay.cut();
        node.approve_next();
        run.reaches("Ready");
        assert_eq!(node.requests().len(), 1, "{name}");
    }
}

#[test]
fn a_silent_watch_is_noticed() {
    let case = |name: &str, has_http2: bool| {
        let node = SIGNED.node(name, &[IP]);
        let silence: Box<dyn Fn()> = if has_http2 {
            let cable = Cable::to(&SIGNED);
            let server = format!("https://{}", cable.address);
            let config = kubeconfig(&server, &SIGNED.ca.pem, embedded(&node.credentials));
            std::fs::write(node.dir().join("kubelet.conf"), config).unwrap();
            Box::new(move || cable.silence())
        } else {
            let relay = Relay::start(&node);
            Box::new(move || relay.silence())
        };
        let run = node.run(&format!("--node-name {name}"));
        let watches = || {
            let calls = SIGNED.calls(&format!("system:node:{name}"));
            calls.iter().filter(|call| call["verb"] == "watch").count()
        };
        eventually("both watches", || (watches() == 2).then_some(()));
        run.reaches("AwaitingApproval");
        silence();
        node.approve_next();
        node.set_addresses(&[IP, SECOND_IP]);
        // The watches were asked to last at least five minutes, and the test gives up after two.
        node.approve_next();
        assert!(node.stores(SECOND_IP).covers(IP), "{name}");
        assert_eq!(node.requests().len(), 2, "{name}");
        assert_eq!(run.log().contains("cannot reach"), has_http2, "{name}: {}", run.log());
    };
    std::thread::scope(|scope| {
        scope.spawn(|| case("silent-http-2", true));
        scope.spawn(|| case("silent-http-1", false));
    });
}

#[test]
fn an_api_server_that_is_slow_to_answer_is_waited_for() {
    let plane = Plane::start().with_signer();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rule = json!({
        "apiGroups": ["certificates.k8s.io"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["certificatesigningrequests"],
    });
    let webhook = json!({
        "name": "dead.example.com",
        "clientConfig": { "url": format!("https://{}", silent.local_addr().unwrap()) },
        "rules": [rule],
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    // Each kind waits 10 s for its webhook.
    for kind in ["mutating", "validating"] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        plane.must(
            "POST",
            &path,
            &json!({ "metadata": { "name": "dead" }, "webhooks": [webhook] }),
        );
    }
    let node = plane.node("node-a", &[IP]);
    silent.set_nonblocking(true).unwrap();
    std::thread::scope(|scope| {
        eventually("the webhook to take effect", || {
            scope.spawn(|| {
                plane.call(
                    "POST",
                    &format!("{REQUESTS}?dryRun=All"),
                    &request_object("a", "trial", &[IP]),
                )
            });
            silent.accept().ok()
        });
        let run = node.run("");
        node.approve_next();
        run.reaches("Ready");
        assert_eq!(plane.certificate_calls("system:node:node-a"), ["create", "watch"]);
        assert_eq!(run.metric(ERRORS), Some(0.0));
    });
}

#[test]
fn a_restart_of_the_api_server_is_waited_out() {
    let plane = Plane::start().with_signer();
    let node = plane.node("node-a", &[IP]);
    let run = node.run("");
    run.reaches("AwaitingApproval");
    plane.kill_api_server();
    assert_eq!(run.reaches("ApiUnreachable").0, 503);
    plane.start_api_server();
    node.approve_next();
    run.reaches("Ready");
    assert_eq!(node.requests().len(), 1);

    drop(run);
    plane.kill_api_server();
    assert_eq!(
        node.run("").reaches("ApiUnreachable").0,
        200,
        "the stored certificate needs no API"
    );
    assert!(node.run("--once --timeout 1s").succeed().contains(IP));
}
