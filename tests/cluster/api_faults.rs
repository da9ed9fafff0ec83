//! An API server, or a network, that fails.

use std::time::Duration;

use crate::common::eventually;
use crate::harness::relay::{Fault, Relay};
use crate::harness::{Plane, SIGNED};
use crate::{IP, SECOND_IP};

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
    let node = SIGNED.node("silent", &[IP]);
    let relay = Relay::start(&node);
    let run = node.run("--node-name silent");
    eventually("both watches", || {
        [WATCH_NODE, WATCH_REQUEST].iter().all(|it| !relay.calls(it).is_empty()).then_some(())
    });
    run.reaches("AwaitingApproval");
    relay.silence();
    node.approve_next();
    node.set_addresses(&[IP, SECOND_IP]);
    run.logs("the watch has gone silent");
    node.approve_next();
    assert!(node.stores(SECOND_IP).covers(IP));
    assert_eq!(node.requests().len(), 2);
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
