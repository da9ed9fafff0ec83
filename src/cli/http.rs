//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::{Error, ErrorKind};

/// An empty host means every interface, as in Go.
pub(super) async fn bind(address: Option<&(String, u16)>) -> Result<Option<TcpListener>, Error> {
    let Some((host, port)) = address else {
        return Ok(None);
    };
    let everywhere = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    let bound = if host.is_empty() {
        TcpListener::bind(&everywhere.map(|ip| (ip, *port).into())[..]).await
    } else {
        TcpListener::bind((host.as_str(), *port)).await
    };
    bound.map(Some).map_err(|error| {
        let cure = "give --metrics-addr a free port on an address of this host";
        Error::new(ErrorKind::Io, format!("cannot listen on {host}:{port}: {error}; {cure}"))
            .caused_by(error)
    })
}

/// Serves in the background. `readiness` gives whether to answer 200, and the body.
pub(super) fn serve(
    listener: Option<TcpListener>,
    registry: Registry,
    readiness: impl Fn() -> (bool, String) + Send + Sync + 'static,
) {
    let Some(listener) = listener else { return };
    if let Err(error) = super::logging::register_metrics(&registry) {
        tracing::warn!("cannot count dropped log lines: {error}");
    }
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving /metrics, /healthz and /readyz on http://{address}");
    }
    let respond =
        Arc::new(move |request: &Request<Incoming>| route(request, &registry, &readiness));
    tokio::spawn(async move {
        let mut clients = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Most likely there are no file descriptors left.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // The oldest client makes room, so that idle ones cannot lock out a probe.
            clients.retain(|client| !client.is_finished());
            if clients.len() >= MOST_CLIENTS {
                clients.pop_front().inspect(|oldest| oldest.abort());
            }
            let respond = respond.clone();
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(&request)))
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(LONGEST_VISIT / 2)
                .max_buf_size(16 << 10)
                .keep_alive(false)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service);
            clients.push_back(tokio::spawn(async move {
                let _ = tokio::time::timeout(LONGEST_VISIT, connection).await;
            }));
            // The new client gets its turn before a flood can push it out.
            tokio::task::yield_now().await;
        }
    });
}

/// The readiness of a controller that has this problem, or none.
pub(super) fn readiness(problem: Option<String>) -> (bool, String) {
    (problem.is_none(), problem.unwrap_or_else(|| "Ready".to_owned()) + "\n")
}

fn route(
    request: &Request<Incoming>,
    registry: &Registry,
    readiness: &impl Fn() -> (bool, String),
) -> Response<String> {
    let mut content_type = "text/plain; charset=utf-8";
    let (status, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
        }
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz" => match readiness() {
            (true, body) => (StatusCode::OK, body),
            (false, body) => (StatusCode::SERVICE_UNAVAILABLE, body),
        },
        "/metrics" => match TextEncoder::new().encode_to_string(&registry.gather()) {
            Ok(text) => {
                content_type = TEXT_FORMAT;
                // The encoder writes Rust's spelling of infinity, and the format documents Go's.
                (StatusCode::OK, text.replace(" inf\n", " +Inf\n"))
            }
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

const MOST_CLIENTS: usize = 64;
const LONGEST_VISIT: Duration = Duration::from_secs(10);
