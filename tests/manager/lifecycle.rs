//! The way from addresses to a served certificate, and on to the next.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kubelet_certs::testing::MemorySigner;
use kubelet_certs::{ErrorKind, KeyType, Reason, SignerError};

use crate::common::pki::{Ca, HOUR, serving};
use crate::common::{CURRENT, file_names, stored, tls};
use crate::{ERRORS, IP, Node, pass};

#[tokio::test(start_paused = true)]
async fn the_request_is_withheld_until_there_is_an_ip() {
    for (name, gates, requests_without_ip) in
        [("by default", "", 0), ("with the gate", "AllowDNSOnlyNodeCSR=true", 1)]
    {
        let node = Node::new(MemorySigner::automatic);
        node.set_ips(&[]);
        // The TLS client goes by the real clock, which the hours below must not outrun.
        node.clock.set(node.clock.now() - 2 * HOUR);
        let running = node.start_with(node.builder().feature_gates(gates.parse().unwrap()));
        pass(HOUR).await;
        assert_eq!(node.signer.requests().len(), requests_without_ip, "{name}");
        assert_eq!(
            running.manager.status().reason() == Reason::WaitingForIP,
            gates.is_empty(),
            "{name}"
        );
        assert!(!running.verifies(&node.signer.ca().to_pem(), IP), "{name}");

        node.set_ips(&[IP]);
        pass(HOUR).await;
        assert_eq!(node.signer.requests().len(), requests_without_ip + 1, "{name}");
        assert!(
            [IP, "node-a"].iter().all(|host| running.verifies(&node.signer.ca().to_pem(), host)),
            "{name}"
        );
        assert_eq!(node.metric(ERRORS), Some(0.0), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_ageing_certificate_is_renewed_in_its_window_with_a_new_key() {
    for key_type in [KeyType::EcdsaP256, KeyType::EcdsaP384] {
        let node = Node::new(MemorySigner::automatic);
        let running = node.start_with(node.builder().lifetime(HOUR).key_type(key_type));
        let mut old = running.manager.ready().await.unwrap();
        for _ in 0..5 {
            let new = running.replaces(&old).await;
            let age = node.clock.now().duration_since(old.not_before()).unwrap();
            assert!((0.7..0.901).contains(&age.div_duration_f64(HOUR)), "{key_type:?}: {age:?}");
            old = new;
        }
        // A request's name is a digest of its key.
        let keys = node
            .signer
            .requests()
            .iter()
            .map(|it| it.name().to_owned())
            .collect::<std::collections::HashSet<_>>();
        assert_eq!(keys.len(), 6, "{key_type:?}");
        let ages = node.metric("kubelet_certificate_manager_server_rotation_seconds_sum").unwrap();
        assert_eq!(
            node.metric("kubelet_certificate_manager_server_rotation_seconds_count"),
            Some(5.0)
        );
        assert!((5.0 * 2520.0..5.0 * 3241.0).contains(&ages), "{key_type:?}: {ages}");
        assert_eq!(file_names(&node.folder()).len(), 3, "{key_type:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_serves_the_stored_certificate_at_once_and_files_nothing() {
    let node = Node::new(MemorySigner::automatic);
    let first = node.start();
    let (certificate, renew_at) =
        (first.manager.ready().await.unwrap(), first.manager.status().renew_at());
    let second = node.builder().build(node.signer.clone(), node.addresses.subscribe());
    assert_eq!(second.unwrap_err().kind(), ErrorKind::FolderInUse);
    first.kill().await;

    let restarted = node.start();
    assert!(restarted.verifies(&node.signer.ca().to_pem(), IP), "before its task has run");
    pass(HOUR).await;
    assert_eq!(restarted.manager.certificate(), Some(certificate));
    assert_eq!(restarted.manager.status().renew_at(), renew_at);
    assert_eq!(node.signer.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_gained_address_renews() {
    let many = (0..1999).map(|n| format!("2001:db8::{n}")).collect::<Vec<_>>();
    let many = many.iter().map(String::as_str).collect::<Vec<_>>();
    for (name, ips, requests) in [
        ("one is lost", &[IP][..], 1),
        ("all are lost", &[], 1),
        ("one is spelled another way", &["::ffff:192.0.2.10", "192.0.2.11"], 1),
        ("one is gained", &[IP, "192.0.2.11", "2001:db8::1"], 2),
        ("as many as the limit allows", &many, 2),
    ] {
        let node = Node::new(MemorySigner::automatic);
        node.set_ips(&[IP, "192.0.2.11"]);
        let running = node.start();
        running.manager.ready().await.unwrap();
        node.set_ips(ips);
        pass(Duration::from_secs(1)).await;
        assert_eq!(node.signer.requests().len(), requests, "{name}");
        let certificate = stored(&node.folder()).unwrap();
        assert!(
            ips.iter().all(|ip| certificate.covers(ip)) && running.manager.status().is_ready(),
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_handshake_fails_and_no_connection_drops_through_rotations() {
    let node = Node::new(MemorySigner::automatic);
    let running = node.start();
    let mut certificate = running.manager.ready().await.unwrap();
    let (client, server) =
        (tls::client(&node.signer.ca().to_pem(), None), tls::server(running.manager.resolver()));
    let (mut open_client, mut open_server) = tls::connect(&client, &server, IP).unwrap();

    let (seen, leaves) = std::sync::mpsc::channel();
    let is_done = Arc::new(AtomicBool::new(false));
    let stop = is_done.clone();
    let dialler = std::thread::spawn(move || {
        while !stop.load(Ordering::Relaxed) {
            let (connection, _) = tls::connect(&client, &server, IP).unwrap();
            seen.send(connection.peer_certificates().unwrap()[0].clone()).unwrap();
        }
    });
    for _ in 0..10 {
        running.manager.renew_now();
        certificate = running.replaces(&certificate).await;
        assert!(leaves.iter().any(|leaf| leaf == tls::leaf(&certificate)), "a handshake failed");
    }
    is_done.store(true, Ordering::Relaxed);
    dialler.join().unwrap();

    open_client.writer().write_all(b"alive").unwrap();
    tls::transfer(&mut open_client, &mut open_server).unwrap();
    let mut received = [0; 5];
    open_server.reader().read_exact(&mut received).unwrap();
    assert_eq!(&received, b"alive");
}

#[tokio::test(start_paused = true)]
async fn the_standalone_ca_renews_a_ten_second_certificate_in_time() {
    let node = Node::new(MemorySigner::automatic);
    let running = node.start_standalone(node.builder().lifetime(Duration::from_secs(10)));
    let mut old = running.manager.ready().await.unwrap();
    assert!(running.verifies(&std::fs::read_to_string(node.folder().join("ca.crt")).unwrap(), IP));
    for _ in 0..20 {
        let new = running.replaces(&old).await;
        let age = node.clock.now().duration_since(old.not_before()).unwrap();
        assert!((7000..9010).contains(&age.as_millis()), "{age:?}");
        old = new;
    }
}

#[tokio::test(start_paused = true)]
async fn a_signer_replaces_the_standalone_certificate() {
    let node = Node::new(MemorySigner::manual);
    let standalone = node.start_standalone(node.builder());
    let old = standalone.manager.ready().await.unwrap();
    standalone.kill().await;

    let running = node.start();
    assert!(!running.reaches(Reason::AwaitingApproval).await.is_ready());
    node.grant(0).await;
    assert_eq!(running.replaces(&old).await.issuer(), node.signer.ca().subject());
}

#[tokio::test(start_paused = true)]
async fn a_handle_says_so_when_its_task_is_gone() {
    let node = Node::new(MemorySigner::manual);
    let (mut manager, task) =
        node.builder().build(node.signer.clone(), node.addresses.subscribe()).unwrap();
    drop(task);
    assert_eq!(manager.ready().await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(manager.changed().await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[cfg(feature = "kube")]
#[tokio::test]
async fn the_cluster_client_installs_no_process_wide_provider() {
    let node = Node::new(MemorySigner::manual);
    let (server, config) =
        (tls::listen("127.0.0.1", || tls::fixed(None)), node.scratch.path().join("config"));
    std::fs::write(&config, crate::common::anonymous_kubeconfig(server)).unwrap();
    let (manager, task) = node.builder().build_for_cluster(config).unwrap();
    let running = crate::Running { manager, task: tokio::spawn(task) };
    assert!(running.reaches(Reason::ApiUnreachable).await.message().contains("alert"));
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

/// Written out by hand, so that a change to the writer cannot hide a change to the format.
#[tokio::test(start_paused = true)]
async fn a_folder_in_format_one_opens_whole() {
    let (node, ca) = (Node::new(MemorySigner::manual), Ca::new("cluster"));
    let (current, key) =
        (ca.issue(serving("node-a", &["node-a"])), rcgen::KeyPair::generate().unwrap());
    let request =
        serving("node-a", &["node-a", IP]).serialize_request(&key).unwrap().pem().unwrap();
    let until = humantime::format_rfc3339_millis(node.clock.now() + HOUR);
    let files = [
        ("kubelet-server-2026-01-02-03-04-05_001.pem", current.pem()),
        ("kubelet-server-previous.pem", ca.issue(serving("node-a", &[IP])).pem()),
        (
            "kubelet-server-pending.pem",
            format!("Since: 2026-01-02T03:04:05Z\n{request}{}", key.serialize_pem()),
        ),
        (
            "kubelet-server-refusal.json",
            format!(r#"{{"count":9,"message":"no","reason":"Denied","until":"{until}"}}"#) + "\n",
        ),
    ];
    std::fs::create_dir(node.folder()).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(node.folder().join(name), text).unwrap());
    std::os::unix::fs::symlink(files[0].0, node.folder().join(CURRENT)).unwrap();

    node.signer.set_outage(Some(SignerError::unreachable("down")));
    let running = node.start();
    let status = running.reaches(Reason::ApiUnreachable).await;
    assert!(status.request_name().is_some() && running.verifies(&ca.pem, "node-a"));
    for (name, text) in files {
        assert!(
            std::fs::read_to_string(node.folder().join(name)).unwrap() == text,
            "{name} has changed"
        );
    }
    node.signer.set_outage(None);
    assert_eq!(running.reaches(Reason::Denied).await.message(), "no");
}

#[tokio::test]
async fn the_folder_is_free_as_soon_as_the_task_is_dropped() {
    let node = Node::new(MemorySigner::automatic);
    // Each round stops the task one poll later, and so in the middle of another piece of file work.
    for polls in 0..200 {
        let built = node.builder().build_standalone(node.addresses.subscribe());
        let (manager, mut task) = built.unwrap_or_else(|error| panic!("round {polls}: {error}"));
        manager.renew_now();
        for _ in 0..polls % 20 {
            let mut is_woken = false;
            let poll_and_wait = std::future::poll_fn(|context| {
                if std::mem::replace(&mut is_woken, true) {
                    return std::task::Poll::Ready(());
                }
                std::pin::Pin::new(&mut task).poll(context)
            });
            manager.renew_now();
            poll_and_wait.await;
        }
        let _ = futures_util::FutureExt::now_or_never(task);
    }
    assert!(stored(&node.folder()).unwrap().covers(IP));
}

#[test]
fn an_error_keeps_its_source() {
    let node = Node::new(MemorySigner::manual);
    std::fs::write(node.scratch.path().join("file"), "").unwrap();
    for (name, builder, expected) in [
        (
            "a missing bundle",
            node.builder().signer_ca("/nonexistent"),
            std::io::ErrorKind::NotFound,
        ),
        (
            "a folder below a file",
            node.builder().cert_dir(node.scratch.path().join("file/pki")),
            std::io::ErrorKind::NotADirectory,
        ),
    ] {
        let error = builder.build(node.signer.clone(), node.addresses.subscribe()).unwrap_err();
        let source =
            std::error::Error::source(&error).and_then(|it| it.downcast_ref::<std::io::Error>());
        assert_eq!(source.map(std::io::Error::kind), Some(expected), "{name}");
    }
}
