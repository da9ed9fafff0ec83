//! Just enough of a container runtime for a kubelet that has no pods.

use std::convert::Infallible;
use std::path::Path;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;

use super::RUNTIME;

pub fn serve(socket: &Path) {
    let _runtime = RUNTIME.enter();
    let listener = UnixListener::bind(socket).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
                let (status, message) =
                    answer(request.uri().path().rsplit('/').next().unwrap_or_default());
                let _ = request.collect().await;
                let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let trailers =
                    HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]);
                let body = Full::<Bytes>::from(frame)
                    .with_trailers(async { Some(Ok::<_, Infallible>(trailers)) });
                Response::builder().header("content-type", "application/grpc").body(body)
            });
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    });
}

/// The gRPC status and the protobuf message.
fn answer(method: &str) -> (u16, Vec<u8>) {
    const UNIMPLEMENTED: u16 = 12;
    let holds =
        |condition: &str| field(1, &[field(1, condition.as_bytes()), vec![2 << 3, 1]].concat());
    match method {
        "Version" => (
            0,
            [field(1, b"0.1.0"), field(2, b"none"), field(3, b"1.0.0"), field(4, b"v1")].concat(),
        ),
        "Status" => (0, field(1, &[holds("RuntimeReady"), holds("NetworkReady")].concat())),
        "RuntimeConfig" => (UNIMPLEMENTED, Vec::new()),
        _ => (0, Vec::new()),
    }
}

/// A length-delimited field of under 128 bytes.
fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, value.len() as u8], value].concat()
}
