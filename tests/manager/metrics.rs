//! One registration, for any number of managers.

use kubelet_certs::testing::MemorySigner;
use kubelet_certs::{Answer, ErrorKind, Manager, Metrics, Reason, SignerError};

use crate::common::pki::{DAY, HOUR};
use crate::{ERRORS, Node, Running, TTL};

/// Starts a manager that is denied once, and then gets a certificate for this many hours.
async fn denied_then_granted(node: &Node, hours: u32) -> Running {
    let first = node.signer.requests().len();
    let builder = Manager::builder("node-a").clock(&node.clock).metrics(&node.metrics);
    let running = node.start_with(builder.lifetime(hours * HOUR));
    node.signer.answer(&node.signer.request(first).await, Answer::Denied("no".into()));
    node.grant(first + 1).await;
    running.manager.ready().await.unwrap();
    running
}

fn hours_left(node: &Node) -> f64 {
    (node.metric(TTL).unwrap() / 3600.0).round()
}

#[tokio::test(start_paused = true)]
async fn two_managers_share_a_registry_together_and_one_after_the_other() {
    let node = Node::new(MemorySigner::manual);
    assert_eq!(node.metric(TTL), Some(f64::INFINITY));
    let (long, short) = (denied_then_granted(&node, 5).await, denied_then_granted(&node, 2).await);
    assert_eq!((node.metric(ERRORS), hours_left(&node)), (Some(2.0), 2.0));
    assert_eq!(node.metric("kubelet_certs_state{reason=\"Ready\"}"), Some(2.0));

    // A handle that outlives its task is no live manager.
    let _handle = short.manager.clone();
    short.kill().await;
    assert_eq!(hours_left(&node), 5.0);
    long.kill().await;
    assert_eq!(node.metric(TTL), Some(f64::INFINITY));
    assert_eq!(node.metric("kubelet_certs_expiry_timestamp_seconds"), None);

    let _third = denied_then_granted(&node, 7).await;
    assert_eq!((node.metric(ERRORS), hours_left(&node)), (Some(3.0), 7.0));
    assert_eq!(node.metric("kubelet_certificate_manager_server_rotation_seconds_count"), Some(0.0));
}

#[tokio::test(start_paused = true)]
async fn the_ttl_is_read_at_the_scrape_and_goes_negative() {
    let node = Node::new(MemorySigner::manual);
    let running = denied_then_granted(&node, 2).await;
    node.signer.set_outage(Some(SignerError::unreachable("down")));
    node.clock.set(node.clock.now() + DAY);
    assert_eq!(hours_left(&node), -22.0);
    assert!(!running.reaches(Reason::ApiUnreachable).await.is_ready());
    assert_eq!(node.metric("kubelet_certs_ready"), Some(0.0));
}

#[test]
fn registering_twice_is_an_error_and_the_default_registry_registers_once() {
    let registry = prometheus::Registry::new();
    Metrics::register(&registry).unwrap();
    assert_eq!(Metrics::register(&registry).unwrap_err().kind(), ErrorKind::AlreadyRegistered);

    assert!(Metrics::global().is_ok() && Metrics::global().is_ok());
    assert_eq!(prometheus::gather().iter().filter(|family| family.name() == ERRORS).count(), 1);
}
