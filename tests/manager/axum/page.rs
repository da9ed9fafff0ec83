use std::sync::Arc;

use axum_server::tls_rustls::RustlsConfig;
use rustls::{ConfigBuilder, ServerConfig, server::WantsServerCert};

pub async fn serve(
    app: axum::Router,
    listener: std::net::TcpListener,
    tls: ConfigBuilder<ServerConfig, WantsServerCert>,
    manager: kubelet_certs::Manager,
) -> std::io::Result<()> {
    let tls = RustlsConfig::from_config(Arc::new(tls.with_cert_resolver(manager.resolver())));
    listener.set_nonblocking(true)?;
    axum_server::from_tcp_rustls(listener, tls)?.serve(app.into_make_service()).await
}
