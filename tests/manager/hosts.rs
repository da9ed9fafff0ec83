//! What a host needs that has its own TLS library, its own Node watch or its own signer.

use std::fs;

use kubelet_certs::node::ObservedNode;
use kubelet_certs::testing::{self, MemorySigner};
use kubelet_certs::{Answer, ErrorKind, Manager, Name, Reason, Signer, SigningRequest};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::watch;

use crate::common::tls;
use crate::{IP, Node, Running};

#[tokio::test(start_paused = true)]
async fn the_key_and_chain_and_the_separate_files_follow_each_rotation() {
    let node = Node::new(MemorySigner::manual);
    let running = node.start_with(node.builder().split_files(true));
    assert!(running.manager.key_and_chain().is_none());
    for round in 0..2 {
        let old = running.manager.certificate();
        running.manager.renew_now();
        node.grant(round).await;
        let status = running.until(|status| status.certificate() != old.as_ref()).await;

        let pair = running.manager.key_and_chain().unwrap();
        assert_eq!(Some(pair.certificate()), status.certificate());
        let (chain, key) = (pair.certificate().to_pem(), pair.key_pem());
        assert!(PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap() == *pair.key_der());
        let server = tls::server(tls::fixed(Some(&format!("{chain}{key}"))));
        tls::connect(&tls::client(&node.signer.ca().to_pem(), None), &server, IP).unwrap();
        let read = |file| fs::read_to_string(node.folder().join(file)).unwrap();
        assert!(read("kubelet-server-cert.pem") == chain && read("kubelet-server-key.pem") == key);
        let shown = format!("{pair:?}");
        assert!(!shown.contains("key") && !shown.contains(key.lines().nth(1).unwrap()));
    }
    let no_folder = Manager::builder("a").split_files(true).build_client(node.signer.clone());
    assert_eq!(no_folder.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn a_reported_taint_withholds_the_request_only_if_that_is_asked_for() {
    for (waits, reason) in
        [(true, Reason::WaitingForCloudProvider), (false, Reason::AwaitingApproval)]
    {
        let node = Node::new(MemorySigner::manual);
        let mut observed = ObservedNode::from(node.addresses.borrow().clone());
        observed.has_cloud_taint = true;
        let (reports, observed) = watch::channel(observed);
        let builder = node.builder().wait_for_cloud_provider(waits);
        let (manager, task) = builder.build_for_node(node.signer.clone(), observed).unwrap();
        let running = Running { manager, task: tokio::spawn(task) };
        running.reaches(reason).await;
        assert_eq!(node.signer.requests().is_empty(), waits);

        reports.send_modify(|node| node.has_cloud_taint = false);
        node.grant(0).await;
        assert!(running.manager.ready().await.unwrap().covers(IP));
    }
}

#[cfg(feature = "kube-5")]
#[test]
fn a_node_from_k8s_openapi_converts_with_its_taint() {
    use k8s_openapi::api::core::v1 as api;
    use kubelet_certs::node::AddressType::{self, *};
    use serde_json::json;

    let cloud = "node.cloudprovider.kubernetes.io/uninitialized";
    let all = [Hostname, InternalDNS, InternalIP, ExternalDNS, ExternalIP];
    let cases: [(_, Vec<&str>, _, &[AddressType], _); 3] = [
        ("every type", all.map(AddressType::as_str).into(), cloud, &all, true),
        ("types that a kubelet ignores", vec!["internalip", "Mesh"], "a", &[Other, Other], false),
        ("no address", vec![], cloud, &[], true),
    ];
    for (name, types, taint, expected, has_cloud_taint) in cases {
        let addresses = Vec::from_iter(types.iter().map(|it| json!({ "type": it, "address": IP })));
        let node = serde_json::from_value::<api::Node>(json!({
            "spec": { "taints": [{ "key": taint, "effect": "NoSchedule" }] },
            "status": { "addresses": addresses },
        }));
        let observed = ObservedNode::from(&node.unwrap());
        let kinds = Vec::from_iter(observed.addresses.iter().map(|entry| entry.kind));
        assert_eq!((&*kinds, observed.has_cloud_taint), (expected, has_cloud_taint), "{name}");
        if !expected.contains(&Other) {
            let back = Vec::from_iter(observed.addresses.iter().map(api::NodeAddress::from));
            assert_eq!(json!(back), json!(addresses), "{name}");
        }
    }
    assert_eq!(ObservedNode::from(&api::Node::default()), ObservedNode::default());
}

#[tokio::test(start_paused = true)]
async fn a_signer_can_be_called_with_no_manager() {
    let signer = Node::new(MemorySigner::manual).signer;
    let request = testing::serving_request("Node-A", &[Name::Ip(IP.parse().unwrap())]).unwrap();
    assert_eq!(
        (request.signer_name(), request.node_name()),
        (SigningRequest::SIGNER_NAME, "node-a")
    );
    let (progress, mut reports) = testing::progress();
    let (answer, ()) = tokio::join!(signer.submit(&request, &progress), async {
        assert_eq!(reports.recv().await, Some(Reason::AwaitingApproval));
        signer.approve(&request);
        assert_eq!(reports.recv().await, Some(Reason::AwaitingSignature));
        signer.answer(&request, Answer::Denied("no".into()));
    });
    drop(progress);
    assert_eq!((answer, reports.recv().await), (Ok(Answer::Denied("no".into())), None));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_frees_the_folder_keeps_the_request_and_ends_every_wait() {
    let node = Node::new(MemorySigner::manual);
    let Running { manager, task } = node.start();
    let waiting = manager.wait_for(|status| status.reason() == Reason::AwaitingApproval).await;
    let (never, ()) = tokio::join!(manager.ready(), manager.shutdown());
    assert_eq!(never.unwrap_err().kind(), ErrorKind::Stopped);

    let next = node.start();
    assert_eq!(next.manager.status().request_name(), waiting.unwrap().request_name());
    task.await.unwrap();
    manager.shutdown().await;
    node.grant(0).await;
    next.manager.ready().await.unwrap();
    assert_eq!(node.signer.requests().len(), 1);
}
