//! This node's API server, as a client with a certificate sees it.

use std::net::IpAddr;

use kube::api::GetParams;
use kube::config::Cluster;

use crate::certificate::{Pair, Trust};
use crate::cli::host::agent::kubelet::DIAL;
use crate::cli::host::certificates::Host;
use crate::cluster::{Api, ApiError, Source};
use crate::{Error, ErrorKind, crypto};

pub(super) fn address(host: &Host) -> (String, u16) {
    let flags = host.api_server_flags().unwrap_or_default();
    let bound = flags.value("bind-address").and_then(|it| it.parse::<IpAddr>().ok());
    let bound = bound.filter(|it| !it.is_unspecified()).map(|it| it.to_string());
    let host = bound.or(flags.value("advertise-address").map(str::to_owned));
    let port = flags.value("secure-port").and_then(|it| it.parse().ok());
    (host.unwrap_or_else(|| "127.0.0.1".to_owned()), port.unwrap_or(6443))
}

/// Asks for `/{path}` on a new connection, as the holder of `pair`.
pub(super) async fn ask(
    host: &Host,
    bundle: Option<&Trust>,
    pair: &Pair,
    path: &str,
) -> Result<(), ApiError> {
    let (host, port) = address(host);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let cluster = Cluster {
        server: Some(format!("https://{host}:{port}")),
        // kubeadm gives each API server this name.
        tls_server_name: Some("kubernetes".to_owned()),
        ..Cluster::default()
    };
    let api = Api::new(Source::in_memory(cluster, bundle, pair), crypto::provider());
    let request = kube::core::Request::new("").get(path, &GetParams::default());
    match tokio::time::timeout(DIAL, api.fetch(request)).await {
        Ok(answer) => answer.map(drop),
        Err(_) => {
            Err(ApiError::Unreachable(Error::new(ErrorKind::Io, "the API server does not answer")))
        }
    }
}
