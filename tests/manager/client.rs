//! The client certificate, alone and in one folder with the serving one.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubelet_certs::testing::MemorySigner;
use kubelet_certs::{Answer, ErrorKind, Reason};
use prometheus::TextEncoder;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::common::pki::HOUR;
use crate::common::{file_names, tls};
use crate::{ERRORS, IP, Node, Running, TTL};

const CLIENT_ERRORS: &str = "kubelet_certificate_manager_client_expiration_renew_errors";
const CLIENT_TTL: &str = "kubelet_certificate_manager_client_ttl_seconds";

impl Node {
    fn start_client(&self) -> Running {
        let builder = self.builder().lifetime(2 * HOUR);
        let (manager, task) = builder.build_client(self.signer.clone()).unwrap();
        Running { manager, task: tokio::spawn(task) }
    }

    fn metric_types(&self) -> BTreeSet<String> {
        let exposition = TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap();
        exposition.lines().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.into())).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_request_has_its_own_signer_and_no_names_and_lasts_through_a_restart() {
    let node = Node::new(MemorySigner::manual);
    let first = node.start_client();
    first.reaches(Reason::AwaitingApproval).await;
    first.kill().await;
    let second = node.start_client();
    second.reaches(Reason::AwaitingApproval).await;
    node.grant(0).await;
    second.manager.ready().await.unwrap();

    let [request] = node.signer.requests().try_into().unwrap();
    assert_eq!(request.signer_name(), "kubernetes.io/kube-apiserver-client-kubelet");
    assert_eq!(request.usages(), ["digital signature", "client auth"]);
    assert_eq!((request.node_name(), request.names()), ("node-a", &[][..]));
    let files = file_names(&node.folder());
    assert!(
        files.len() == 3 && files[1..] == ["kubelet-client-current.pem", "kubelet-client.lock"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_only_for_server_use_is_refused() {
    let node = Node::new(MemorySigner::manual);
    let (running, request) = (node.start_client(), node.signer.request(0).await);
    let answer = crate::common::pki::Ca::new("CA").sign(&request.to_pem(), |_| ());
    node.signer.answer(&request, Answer::Issued(answer.into()));
    let status = running.reaches(Reason::BadCertificate).await;
    assert!(status.message().contains("client use") && status.certificate().is_none(), "{status}");
}

#[tokio::test(start_paused = true)]
async fn both_certificates_rotate_in_one_folder_and_verify_each_other() {
    let node = Node::new(MemorySigner::automatic);
    let (client, serving) = (node.start_client(), node.start_with(node.builder().lifetime(HOUR)));
    let second = node.builder().build_client(node.signer.clone());
    assert_eq!(second.unwrap_err().kind(), ErrorKind::FolderInUse);

    let mut roots = RootCertStore::empty();
    roots.add(tls::leaf(node.signer.ca())).unwrap();
    let roots = Arc::new(roots);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), tls::provider());
    let server = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(serving.manager.resolver());
    let mut dialler = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_cert_resolver(client.manager.client_resolver());
    dialler.resumption = rustls::client::Resumption::disabled();
    let (server, dialler) = (Arc::new(server), Arc::new(dialler));

    for _ in 0..3 {
        let mut newest = Vec::new();
        for running in [&client, &serving] {
            let old = running.manager.ready().await.unwrap();
            running.manager.renew_now();
            newest.push(tls::leaf(&running.replaces(&old).await));
        }
        let (dialled, accepted) = tls::connect(&dialler, &server, IP).unwrap();
        let shown = [accepted.peer_certificates(), dialled.peer_certificates()];
        assert_eq!(newest, shown.map(|chain| chain.unwrap()[0].clone()));
    }
    // Each has its link, its pair and its previous pair, and the client has its lock.
    assert_eq!(file_names(&node.folder()).len(), 7);
}

#[tokio::test(start_paused = true)]
async fn the_two_client_metrics_are_registered_once_and_kept_apart() {
    let node = Node::new(MemorySigner::manual);
    let before = node.metric_types();
    for round in 0..2 {
        let running = node.start_client();
        running.manager.renew_now();
        let old = running.manager.certificate();
        node.signer.answer(&node.signer.request(2 * round).await, Answer::Denied("no".into()));
        node.grant(2 * round + 1).await;
        running.until(|status| status.certificate() != old.as_ref()).await;
        assert_eq!(node.metric(CLIENT_ERRORS), Some(round as f64 + 1.0));
        assert_eq!(node.metric(CLIENT_TTL).map(|it| (it / 3600.0).round()), Some(2.0));
        assert_eq!((node.metric(ERRORS), node.metric(TTL)), (Some(0.0), Some(f64::INFINITY)));
        running.manager.shutdown().await;
        assert_eq!(node.metric(CLIENT_TTL), Some(f64::INFINITY));
    }

    let rows = include_str!("../../metrics/README.md").lines();
    let rows = rows.filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    let documented = rows
        .filter(|(name, _)| name.starts_with("kubelet_certificate_manager_client_"))
        .map(|(name, rest)| format!("{name} {}", rest.split(' ').next().unwrap()));
    assert_eq!(&node.metric_types() - &before, documented.collect());
}

#[cfg(feature = "kube")]
#[test]
fn a_manager_that_could_never_write_a_working_kubeconfig_is_not_built() {
    use std::os::unix::ffi::OsStrExt;

    use kubelet_certs::{Bootstrap, Manager};

    let dir = tempfile::tempdir().unwrap();
    let path = |name: &[u8]| dir.path().join(std::ffi::OsStr::from_bytes(name));
    std::fs::write(path(b"ca.crt"), crate::common::pki::Ca::new("CA").pem).unwrap();
    let token = |server, ca: &[u8]| Some(Bootstrap::token(server, path(ca), "a.b").unwrap());
    let good = || token("https://127.0.0.1:1", b"ca.crt");
    let within = |folder: &[u8]| Manager::builder("node-a").cert_dir(path(folder));
    for (name, builder, bootstrap, says) in [
        ("no folder", Manager::builder("node-a"), good(), "set cert_dir"),
        ("a folder that YAML cannot name", within(b"\xff"), good(), "not UTF-8"),
        ("no cluster", within(b"pki"), None, "the API server is not known"),
        ("no URL", within(b"pki"), token("not a URL", b"ca.crt"), "https://HOST:PORT"),
        ("no CA", within(b"pki"), token("https://127.0.0.1:1", b"absent.crt"), "absent.crt"),
        ("a short lifetime", within(b"pki").lifetime(HOUR / 60), good(), "10m"),
    ] {
        let error = builder.build_client_for_cluster(path(b"config"), bootstrap).unwrap_err();
        assert!(error.to_string().contains(says), "{name}: {error}");
        assert_eq!(file_names(dir.path()), ["ca.crt"], "{name}");
    }
}
