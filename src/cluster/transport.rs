//! Builds a kube client for one set of credentials.
//!
//! kube's ready-made stack installs a process-wide crypto provider, which a library must not do, so
//! the client is put together here on a TLS configuration of our own.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use kube::client::middleware::BaseUriLayer;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use zeroize::Zeroizing;

use super::credentials::Credentials;
use super::unverified::AnyCertificate;
use crate::Error;

pub(super) fn client(
    credentials: &Credentials,
    provider: &Arc<CryptoProvider>,
) -> Result<kube::Client, Error> {
    let mut https =
        HttpsConnectorBuilder::new().with_tls_config(tls(credentials, provider)?).https_or_http();
    if let Some(name) = credentials.tls_server_name() {
        let name = ServerName::try_from(name.to_owned());
        let name =
            name.map_err(|_| Error::invalid("tls-server-name is not a host name; correct it"))?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);

    let Some(proxy) = proxy(credentials)? else {
        return finish(https.wrap_connector(tcp), credentials);
    };
    match proxy.uri().scheme_str() {
        Some("http") => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(auth) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(auth.clone());
            }
            finish(https.wrap_connector(tunnel), credentials)
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            finish(https.wrap_connector(socks), credentials)
        }
        _ => Err(unsupported_proxy()),
    }
}

fn finish<C>(connector: C, credentials: &Credentials) -> Result<kube::Client, Error>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        // A fixed buffer bounds the memory that a large list takes on each connection.
        .http1_max_buf_size(64 << 10)
        .build::<_, Body>(connector);
    let headers = headers(credentials)?;
    let service = tower::ServiceBuilder::new()
        .layer(BaseUriLayer::new(credentials.server.clone()))
        .map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(headers.clone());
            request
        })
        .service(http);
    Ok(kube::Client::new(service, "default"))
}

fn tls(credentials: &Credentials, provider: &Arc<CryptoProvider>) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::crypto)?;
    let builder = match &credentials.trust {
        // As in client-go, a CA is never set aside for insecure-skip-tls-verify.
        Some(trust) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trust.certificates().cloned());
            builder.with_root_certificates(roots)
        }
        None if credentials.cluster.insecure_skip_tls_verify == Some(true) => {
            builder.dangerous().with_custom_certificate_verifier(AnyCertificate::new(provider))
        }
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        }
    };
    Ok(match &credentials.client_pair {
        Some(pair) => builder
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.for_rustls.clone()))),
        None => builder.with_no_client_auth(),
    })
}

/// `proxy-url`, else the environment's. As in Go, the environment never applies to loopback.
fn proxy(credentials: &Credentials) -> Result<Option<Intercept>, Error> {
    let host = host(&credentials.server);
    match credentials.cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => {
            let proxy = Matcher::builder().all(url).build().intercept(&credentials.server);
            proxy.map(Some).ok_or_else(unsupported_proxy)
        }
        None if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) => {
            Ok(None)
        }
        None => Ok(Matcher::from_env().intercept(&credentials.server)),
    }
}

/// A URL's host, without the brackets around IPv6.
pub(crate) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn unsupported_proxy() -> Error {
    Error::invalid("the proxy is not an http:// or socks5:// URL; correct proxy-url or HTTPS_PROXY")
}

fn headers(credentials: &Credentials) -> Result<HeaderMap, Error> {
    let value = |text: &str| {
        let unfit = |_| {
            Error::invalid("the token or the user to act as has a control character; replace it")
        };
        HeaderValue::from_str(text).map_err(unfit)
    };
    let mut headers = HeaderMap::new();
    headers
        .insert(header::USER_AGENT, value(concat!("kubelet-certs/", env!("CARGO_PKG_VERSION")))?);
    if let Some(token) = &credentials.token {
        let mut bearer = value(&Zeroizing::new(["Bearer ", token.trim()].concat()))?;
        bearer.set_sensitive(true);
        headers.insert(header::AUTHORIZATION, bearer);
    }
    for (name, text) in &credentials.impersonate {
        headers.append(*name, value(text)?);
    }
    Ok(headers)
}
