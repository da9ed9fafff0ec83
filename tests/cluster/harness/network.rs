//! Things that stand between a client and the API server: proxies, a front, and a cable.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{Plane, RUNTIME};
use crate::common::tls;

/// What a proxy or a front has seen, a line for each client or call.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn add(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Listens on every address of the namespace, with TLS if it is given a PEM pair.
fn listen<F: Future<Output: Send> + Send + 'static>(
    pair: Option<&str>,
    serve: impl Fn(Box<dyn Socket>) -> F + Clone + Send + 'static,
) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("0.0.0.0:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let acceptor = pair.map(|pair| TlsAcceptor::from(tls::server(tls::fixed(Some(pair)))));
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (acceptor, serve) = (acceptor.clone(), serve.clone());
            tokio::spawn(async move {
                let socket: Box<dyn Socket> = match acceptor {
                    Some(acceptor) => Box::new(acceptor.accept(socket).await.ok()?),
                    None => Box::new(socket),
                };
                let served = serve(socket);
                Some(served.await)
            });
        }
    });
    port
}

/// A proxy that takes CONNECT, SOCKS5 or a plain request, and leads to this port on loopback
/// whatever it is asked for. It notes the protocol and any login.
pub fn proxy(to_port: u16, pair: Option<&str>, seen: &Seen) -> u16 {
    let seen = seen.clone();
    listen(pair, move |mut client| {
        let seen = seen.clone();
        async move {
            let mut server = TcpStream::connect(("127.0.0.1", to_port)).await?;
            let mut buffer = [0; 4096];
            let length = client.read(&mut buffer).await?;
            let head = String::from_utf8_lossy(&buffer[..length]).into_owned();
            if buffer[0] == 5 {
                seen.add("socks5".into());
                client.write_all(&[5, 0]).await?;
                let _request = client.read(&mut buffer).await?;
                client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            } else {
                let is_login =
                    |line: &&str| line.to_lowercase().starts_with("proxy-authorization:");
                let login = head.lines().find(is_login).and_then(|line| line.rsplit(' ').next());
                let way = if head.starts_with("CONNECT ") { "tunnel" } else { "forward" };
                seen.add(login.map_or(way.to_owned(), |login| format!("{way} {login}")));
                if way == "tunnel" {
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                } else {
                    server.write_all(&buffer[..length]).await?;
                }
            }
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        }
    })
}

/// Passes each call on to the API server as the administrator, and notes any Authorization header.
/// If `throttles`, it answers the first call on Nodes with a 429.
pub fn front(plane: &Plane, pair: Option<&str>, throttles: bool, seen: &Seen) -> u16 {
    let (admin, seen) = (plane.admin(), seen.clone());
    let has_throttled = Arc::new(Mutex::new(std::collections::HashSet::new()));
    let answer = move |request: Request<Incoming>| {
        let (admin, seen) = (admin.clone(), seen.clone());
        let agent = request.headers()["user-agent"].clone();
        let is_throttled = throttles
            && request.uri().path().ends_with("/nodes")
            && has_throttled.lock().unwrap().insert(agent);
        async move {
            if request.headers().contains_key("authorization") {
                seen.add("authorization".into());
            }
            if is_throttled {
                seen.add("429".into());
                let busy = Response::builder().status(429).header("retry-after", "1");
                return Ok::<_, Infallible>(busy.body(Body::empty()).unwrap());
            }
            let path = request.uri().path_and_query().unwrap().as_str();
            Ok(admin.send(Request::get(path).body(Body::empty()).unwrap()).await.unwrap())
        }
    };
    listen(pair, move |client| {
        let service = hyper::service::service_fn(answer.clone());
        http1::Builder::new().serve_connection(TokioIo::new(client), service)
    })
}

/// Carries TCP to the API server untouched, so TLS and HTTP/2 go from end to end.
pub struct Cable {
    pub address: SocketAddr,
    silence: watch::Sender<()>,
}

impl Cable {
    pub fn to(plane: &Plane) -> Self {
        let (silence, to_port) = (watch::Sender::new(()), plane.port);
        let silenced = silence.clone();
        let port = listen(None, move |mut client| {
            let mut silenced = silenced.subscribe();
            async move {
                let mut server = TcpStream::connect(("127.0.0.1", to_port)).await?;
                tokio::select! {
                    carried = tokio::io::copy_bidirectional(&mut client, &mut server) => return carried,
                    _ = silenced.changed() => {}
                }
                std::future::pending().await
            }
        });
        Self { address: ([127, 0, 0, 1], port).into(), silence }
    }

    /// The open connections stay open and carry nothing. New ones work.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }
}
