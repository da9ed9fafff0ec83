//! The library page's axum server.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use axum::routing::get;
use kubelet_certs::Manager;
use kubelet_certs::node::{AddressType, NodeAddress};
use rustls::{ClientConnection, ServerConfig, StreamOwned};
use tokio::sync::watch;

use crate::common::tls;

mod page {
    include!("axum/page.rs");
}

#[test]
fn the_page_shows_the_code_that_is_tested() {
    let block = format!("```rust\n{}```", include_str!("axum/page.rs"));
    assert!(include_str!("../../docs/library.md").contains(&block));
}

#[tokio::test]
async fn the_pages_server_answers_with_each_new_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let (_addresses, feed) =
        watch::channel(vec![NodeAddress::new(AddressType::InternalIP, "127.0.0.1")]);
    let (mut manager, task) =
        Manager::builder("node-a").cert_dir(folder.path()).build_standalone(feed).unwrap();
    tokio::spawn(task);
    manager.ready().await.unwrap();

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::Router::new().route("/healthz", get(async || "ok"));
    let builder = ServerConfig::builder_with_provider(tls::provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    tokio::spawn(page::serve(app, listener, builder, manager.clone()));

    let ca = std::fs::read_to_string(folder.path().join("ca.crt")).unwrap();
    for case in ["the first certificate", "a renewed one"] {
        let (certificate, client) = (manager.certificate().unwrap(), tls::client(&ca, None));
        let ask = move || {
            let connection = ClientConnection::new(client, address.ip().into()).unwrap();
            let mut stream = StreamOwned::new(connection, TcpStream::connect(address).unwrap());
            stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).unwrap();
            (answer, stream.conn.peer_certificates().unwrap()[0].clone())
        };
        let (answer, served) = tokio::task::spawn_blocking(ask).await.unwrap();
        assert!(answer.ends_with("\r\n\r\nok"), "{case}: {answer}");
        assert_eq!(served, tls::leaf(&certificate), "{case}");

        manager.renew_now();
        while manager.certificate().as_ref() == Some(&certificate) {
            manager.changed().await.unwrap();
        }
    }
}
