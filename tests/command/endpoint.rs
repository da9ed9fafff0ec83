//! `--metrics-addr`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::SERVING;
use crate::common::process::kubelet_certs;

#[test]
fn it_answers_while_there_is_no_certificate_and_bounds_its_clients() {
    let dir = tempfile::tempdir().unwrap();
    let run =
        kubelet_certs(dir.path(), &format!("run --kubeconfig absent --cert-dir pki {SERVING}"));
    assert_eq!(run.reaches("ApiUnreachable").0, 503);
    assert!(
        run.get("/metrics").1.contains("\nkubelet_certificate_manager_server_ttl_seconds +Inf\n")
    );

    let connect = || TcpStream::connect(run.address()).unwrap();
    let idle = (0..100).map(|_| connect()).collect::<Vec<_>>();
    for (name, request, expected) in [
        ("health, past a hundred idle clients", "GET /healthz HTTP/1.0\r\n\r\n".to_owned(), "200"),
        ("another path", "GET / HTTP/1.0\r\n\r\n".to_owned(), "404"),
        (
            "another method",
            "POST /metrics HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n".to_owned(),
            "405",
        ),
        ("not HTTP", "\x16\x03\x01\r\n\r\n".to_owned(), "400"),
        ("an oversized head", format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(20_000)), "431"),
    ] {
        let (mut client, mut status) = (connect(), [0; 12]);
        client.write_all(request.as_bytes()).unwrap();
        client.read_exact(&mut status).unwrap();
        assert_eq!(&status[9..], expected.as_bytes(), "{name}");
    }
    assert_eq!(
        (&idle[0]).read(&mut [0]).unwrap(),
        0,
        "the oldest idle client is dropped to make room"
    );
}
