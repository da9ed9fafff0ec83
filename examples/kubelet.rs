//! The front end of a kubelet. From a server, a CA and a join token it gets its client certificate,
//! registers its Node, gets its serving certificate, and serves `/healthz` and `/metrics` over HTTPS
//! to clients that have a certificate from the client CA. It runs no pods, and authorizes nobody
//! beyond that. SIGUSR1 rotates both certificates, and SIGTERM stops it.
//!
//! ```text
//! cargo run --example kubelet -- --server https://192.0.2.1:6443 --client-ca-file ca.crt \
//!     --token-file token --kubeconfig kubelet.conf --cert-dir pki
//! ```

use std::convert::Infallible;
use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams};
use kubelet_certs::node::{AddressSettings, CloudProvider, Host, NodeIps, ObservedNode};
use kubelet_certs::{Bootstrap, Manager, Metrics};
use prometheus::{Registry, TextEncoder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

/// But for the first two, each flag means what it means to the kubelet.
#[derive(Parser)]
struct Flags {
    /// The API server to join, which the client CA also verifies
    #[arg(long, requires = "token_file")]
    server: Option<String>,
    #[arg(long, requires = "server")]
    token_file: Option<PathBuf>,
    #[arg(long)]
    kubeconfig: PathBuf,
    #[arg(long)]
    client_ca_file: PathBuf,
    #[arg(long)]
    cert_dir: PathBuf,
    #[arg(long)]
    hostname_override: Option<String>,
    #[arg(long, default_value = "")]
    node_ip: NodeIps,
    #[arg(long, value_parser = ["external"])]
    cloud_provider: Option<String>,
    #[arg(long, default_value = "0.0.0.0")]
    address: IpAddr,
    #[arg(long, default_value_t = 10250)]
    port: u16,
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    node_status_update_frequency: Duration,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let flags = Flags::parse();
    let listener = TcpListener::bind((flags.address, flags.port)).await?;
    let host = Host::detect(flags.hostname_override.as_deref())?;
    flags.node_ip.validate(&host)?;
    let mut settings = AddressSettings::default();
    settings.hostname_override = flags.hostname_override.clone();
    settings.node_ips = flags.node_ip.clone();
    let name = settings.node_name(&host)?;
    let mut client_cas = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(&flags.client_ca_file)? {
        client_cas.add(certificate?)?;
    }
    let clients = WebPkiClientVerifier::builder_with_provider(client_cas.into(), provider());
    let registry = Registry::new();

    // From here to the blank line is all that the two certificates take.
    let metrics = Metrics::register(&registry)?;
    let builder = || Manager::builder(&name).cert_dir(&flags.cert_dir).metrics(&metrics);
    let token = flags.token_file.as_ref().map(fs::read_to_string).transpose()?;
    let join =
        |(server, token): (_, String)| Bootstrap::token(server, &flags.client_ca_file, &token);
    let bootstrap = flags.server.as_ref().zip(token).map(join).transpose()?;
    let (client, task) = builder().build_client_for_cluster(&flags.kubeconfig, bootstrap)?;
    tokio::spawn(task);
    client.ready().await?;
    let nodes = Api::<Node>::all(client.kube_5_client()?);
    let (serving, task) = builder().build_for_cluster(&flags.kubeconfig)?;
    tokio::spawn(task);
    let tls = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_cert_resolver(serving.resolver());

    let mut rotate = signal(SignalKind::user_defined1())?;
    let mut stop = signal(SignalKind::terminate())?;
    let node = register(&nodes, &name).await?;
    if flags.cloud_provider.is_some() {
        settings.cloud_provider = CloudProvider::External(ObservedNode::from(&node).addresses);
    }
    let status = json!({ "status": {
        "addresses": settings.addresses(&host)?,
        "daemonEndpoints": { "kubeletEndpoint": { "Port": listener.local_addr()?.port() } },
    }});
    nodes.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    let heartbeats = tokio::spawn(send_heartbeats(nodes, name, flags.node_status_update_frequency));
    let mut server = tokio::spawn(serve(listener, TlsAcceptor::from(Arc::new(tls)), registry));
    loop {
        tokio::select! {
            _ = rotate.recv() => [&client, &serving].into_iter().for_each(Manager::renew_now),
            _ = stop.recv() => break,
            ended = &mut server => return Ok(ended??),
        }
    }
    heartbeats.abort();
    tokio::join!(client.shutdown(), serving.shutdown());
    Ok(())
}

/// Creates the Node if it is missing.
async fn register(nodes: &Api<Node>, name: &str) -> kube::Result<Node> {
    if let Some(node) = nodes.get_opt(name).await? {
        return Ok(node);
    }
    let mut node = Node::default();
    node.metadata.name = Some(name.to_owned());
    nodes.create(&Default::default(), &node).await
}

/// Keeps the Node's Ready condition fresh. It is False, as no pod would run here.
async fn send_heartbeats(nodes: Api<Node>, name: String, interval: Duration) {
    loop {
        let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let ready = json!({ "type": "Ready", "status": "False", "lastHeartbeatTime": now });
        let patch = Patch::Strategic(json!({ "status": { "conditions": [ready] } }));
        if let Err(error) = nodes.patch_status(&name, &PatchParams::default(), &patch).await {
            tracing::error!("a heartbeat failed: {error}");
        }
        tokio::time::sleep(interval).await;
    }
}

async fn serve(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    registry: Registry,
) -> std::io::Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        let (acceptor, registry) = (acceptor.clone(), registry.clone());
        tokio::spawn(tokio::time::timeout(Duration::from_secs(60), async move {
            let stream = TokioIo::new(acceptor.accept(socket).await.ok()?);
            let service = hyper::service::service_fn(|request| {
                std::future::ready(respond(&request, &registry))
            });
            http1::Builder::new().serve_connection(stream, service).await.ok()
        }));
    }
}

/// The host picks its own provider. rustls deprecates ring's, which has no post-quantum exchange.
#[allow(deprecated)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[cfg(feature = "aws-lc-rs")]
    use rustls::crypto::aws_lc_rs as backend;
    #[cfg(not(feature = "aws-lc-rs"))]
    use rustls::crypto::ring as backend;
    backend::default_provider().into()
}

fn respond<B>(request: &Request<B>, registry: &Registry) -> Result<Response<String>, Infallible> {
    let body = match request.uri().path() {
        "/healthz" => Some("ok".to_owned()),
        "/metrics" => TextEncoder::new().encode_to_string(&registry.gather()).ok(),
        _ => None,
    };
    let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let mut response = Response::new(body.unwrap_or_default());
    *response.status_mut() = status;
    Ok(response)
}
