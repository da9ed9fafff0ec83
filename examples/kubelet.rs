//! The front end of a kubelet: it registers its Node, reports its addresses and port, and serves
//! `/healthz` and `/metrics` over HTTPS to clients that have a certificate from the client CA. It
//! runs no pods, and authorizes nobody beyond that.
//!
//! ```text
//! cargo run --example kubelet -- --kubeconfig kubelet.conf --client-ca-file ca.crt --cert-dir pki
//! ```

use std::convert::Infallible;
use std::error::Error;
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
use kubelet_certs::node::{AddressSettings, CloudProvider, Host, NodeIps};
use kubelet_certs::{Manager, Metrics};
use prometheus::{Registry, TextEncoder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// Each flag means what it means to the kubelet.
#[derive(Parser)]
struct Flags {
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
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let flags = Flags::parse();
    let listener = TcpListener::bind((flags.address, flags.port)).await?;
    let node_name = register(&flags, listener.local_addr()?.port()).await?;
    let mut client_cas = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(&flags.client_ca_file)? {
        client_cas.add(certificate?)?;
    }
    let clients = WebPkiClientVerifier::builder_with_provider(client_cas.into(), provider());
    let registry = Registry::new();

    // This is all that the serving certificate takes.
    let (manager, task) = Manager::builder(node_name)
        .cert_dir(&flags.cert_dir)
        .metrics(&Metrics::register(&registry)?)
        .build_for_cluster(&flags.kubeconfig)?;
    tokio::spawn(task);
    let tls = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_cert_resolver(manager.resolver());

    let acceptor = TlsAcceptor::from(Arc::new(tls));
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

/// Creates the Node if it is missing, reports its addresses and port, and returns its name.
async fn register(flags: &Flags, port: u16) -> Result<String, Box<dyn Error>> {
    let kubeconfig = kube::config::Kubeconfig::read_from(&flags.kubeconfig)?;
    let nodes = Api::<Node>::all(kubeconfig.try_into()?);
    let host = Host::detect(flags.hostname_override.as_deref())?;
    flags.node_ip.validate(&host)?;
    let mut settings = AddressSettings::default();
    settings.hostname_override = flags.hostname_override.clone();
    settings.node_ips = flags.node_ip.clone();
    let name = settings.node_name(&host)?;

    let node = match nodes.get_opt(&name).await? {
        Some(node) => node,
        None => {
            let node = serde_json::from_value(json!({ "metadata": { "name": name } }))?;
            nodes.create(&Default::default(), &node).await?
        }
    };
    if flags.cloud_provider.is_some() {
        let current = node.status.and_then(|status| status.addresses).unwrap_or_default();
        settings.cloud_provider = CloudProvider::External(serde_json::from_value(json!(current))?);
    }
    let status = json!({ "status": {
        "addresses": settings.addresses(&host)?,
        "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
    }});
    nodes.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(name)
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
