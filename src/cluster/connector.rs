//! Opens a connection to the API server: TCP, then any proxy, then TLS.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::builderstates::WantsProtocols1;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::proxy::{Protocol, Proxy};
use super::url::port;

pub(super) type Connector = BoxCloneSyncService<Uri, Socket, BoxError>;

/// How to secure a connection. As in Go, an `https://` proxy is held to the same settings as the
/// server.
pub(super) struct Tls {
    pub(super) config: ClientConfig,
    pub(super) server_name: Option<ServerName<'static>>,
}

/// The versions of HTTP to offer.
#[derive(Clone, Copy)]
pub(super) enum Http {
    Any,
    /// hyper opens no second HTTP/2 connection when the first has all the streams that the API
    /// server allows. A kubelet, with a watch for each Secret of each pod, would then hang.
    #[cfg_attr(not(feature = "kube-5"), expect(dead_code, reason = "it is for a host's calls"))]
    One,
}

pub(super) fn connector(server: &Uri, tls: &Tls, proxy: Option<&Proxy>, http: Http) -> Connector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // The limit is shared among a name's addresses, so one that is silent does not use it all.
    tcp.set_connect_timeout(Some(LONGEST_CONNECT));
    if let Http::One = http {
        // HTTP/1.1 has no pings, so without these a watch would never notice a dead server.
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
        tcp.set_keepalive_retries(Some(3));
    }
    let route = match proxy {
        None => boxed(tcp, false),
        Some(proxy) => through(proxy, tcp, server, tls),
    };
    let secured = match http {
        Http::Any => tls.builder().enable_http1().enable_http2().wrap_connector(route),
        Http::One => tls.builder().enable_http1().wrap_connector(route),
    };
    boxed(secured, false)
}

/// The value of `Proxy-Authorization`, if the proxy has a login.
pub(super) fn proxy_authorization(proxy: &Proxy) -> Option<HeaderValue> {
    let (user, password) = proxy.login.as_ref()?;
    let encoded = base64::engine::general_purpose::STANDARD.encode([user, ":", password].concat());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Whether the proxy is handed each request, and not asked for a tunnel.
pub(super) fn is_forwarded(server: &Uri, proxy: &Proxy) -> bool {
    server.scheme_str() == Some("http") && proxy.protocol != Protocol::Socks5
}

fn through(proxy: &Proxy, tcp: HttpConnector, server: &Uri, tls: &Tls) -> Connector {
    let address = proxy.address.clone();
    if proxy.protocol == Protocol::Socks5 {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = &proxy.login {
            socks = socks.with_auth(user.clone(), password.to_string());
        }
        return boxed(socks.map_request(with_port), false);
    }
    let to_proxy = boxed(tls.builder().enable_http1().wrap_connector(tcp), false);
    if is_forwarded(server, proxy) {
        return boxed(to_proxy.map_request(move |_: Uri| address.clone()), true);
    }
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(authorization) = proxy_authorization(proxy) {
        tunnel = tunnel.with_auth(authorization);
    }
    boxed(tunnel, false)
}

/// hyper's SOCKS client takes a missing port for 443, whatever the scheme.
fn with_port(server: Uri) -> Uri {
    let spelled = format!("http://{}:{}", server.host().unwrap_or_default(), port(&server));
    spelled.parse().unwrap_or(server)
}

impl Tls {
    fn builder(&self) -> HttpsConnectorBuilder<WantsProtocols1> {
        let builder = HttpsConnectorBuilder::new().with_tls_config(self.config.clone());
        match self.server_name.clone() {
            Some(name) => builder
                .https_or_http()
                .with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder.https_or_http(),
        }
    }
}

/// Gives one step of the way a time limit, and the same type as every other step.
fn boxed<S>(step: S, is_forwarded: bool) -> Connector
where
    S: Service<Uri, Response: Stream, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(tower::service_fn(move |uri| {
        let connecting = tokio::time::timeout(LONGEST_CONNECT, step.clone().oneshot(uri));
        async move {
            let Ok(connected) = connecting.await else {
                return Err(format!("no connection in {}s", LONGEST_CONNECT.as_secs()).into());
            };
            Ok(Socket { stream: Box::new(connected.map_err(Into::into)?), is_forwarded })
        }
    }))
}

trait Stream: Read + Write + Connection + Send + Unpin + 'static {}

impl<T: Read + Write + Connection + Send + Unpin + 'static> Stream for T {}

/// A connection, by whichever way it was made.
pub(super) struct Socket {
    stream: Box<dyn Stream>,
    is_forwarded: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        let connected = self.stream.connected();
        if self.is_forwarded { connected.proxy(true) } else { connected }
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// As long as client-go gives a dial.
const LONGEST_CONNECT: Duration = Duration::from_secs(30);
