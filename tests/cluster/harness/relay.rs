//! A TCP relay to the real API server that breaks on demand.
//!
//! It takes plain HTTP and adds the node's TLS itself, so that it can tell which call it breaks.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;

use super::{RUNTIME, TestNode, kubeconfig};
use crate::common::tls;

#[derive(Clone)]
pub struct Relay {
    state: Arc<Mutex<State>>,
    /// Tells the open connections to close, or with `true`, to stay open and carry nothing.
    sever: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    faults: Vec<(&'static str, Fault)>,
    calls: Vec<(Instant, String)>,
}

#[derive(Clone)]
pub enum Fault {
    /// This response comes instead of the API server's.
    Reply(String),
    /// The call gets through, and its reply is lost.
    LoseReply,
}

impl Relay {
    /// Starts a relay, and points the node's `kubelet.conf` at it.
    pub fn start(node: &TestNode<'_>) -> Self {
        let relay = Self { state: Arc::default(), sever: watch::Sender::new(false) };
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::fs::write(
            node.dir().join("kubelet.conf"),
            kubeconfig(&url, &node.plane.ca.pem, json!({})),
        )
        .unwrap();
        let connector =
            TlsConnector::from(tls::client(&node.plane.ca.pem, Some(&node.credentials.pem())));
        let (serving, port) = (relay.clone(), node.plane.port);
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().carry(client, connector.clone(), port));
            }
        });
        relay
    }

    /// Breaks the next call whose request line has `text`.
    pub fn break_next(&self, text: &'static str, fault: Fault) {
        self.state.lock().unwrap().faults.push((text, fault));
    }

    pub fn is_spent(&self) -> bool {
        self.state.lock().unwrap().faults.is_empty()
    }

    /// When the calls came whose request line has `text`.
    pub fn calls(&self, text: &str) -> Vec<Instant> {
        let state = self.state.lock().unwrap();
        state.calls.iter().filter(|(_, line)| line.contains(text)).map(|(at, _)| *at).collect()
    }

    pub fn cut(&self) {
        self.sever.send_replace(false);
    }

    pub fn silence(&self) {
        self.sever.send_replace(true);
    }

    async fn carry(
        self,
        mut client: TcpStream,
        connector: TlsConnector,
        port: u16,
    ) -> std::io::Result<()> {
        let mut sever = self.sever.subscribe();
        let server = TcpStream::connect(("127.0.0.1", port)).await?;
        let mut server = connector.connect("127.0.0.1".try_into().unwrap(), server).await?;
        let (mut up, mut down, mut loses_reply) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
        loop {
            tokio::select! {
                read = client.read(&mut up) => match &up[..read?] {
                    [] => return Ok(()),
                    bytes => match self.fault_for(bytes) {
                        Some(Fault::Reply(response)) => return client.write_all(response.as_bytes()).await,
                        fault => {
                            loses_reply |= fault.is_some();
                            server.write_all(bytes).await?;
                        }
                    },
                },
                read = server.read(&mut down) => match read? {
                    length if length == 0 || loses_reply => return Ok(()),
                    length => client.write_all(&down[..length]).await?,
                },
                _ = sever.changed() => {
                    let stays_open = *sever.borrow();
                    if stays_open {
                        std::future::pending::<()>().await;
                    }
                    return Ok(());
                }
            }
        }
    }

    fn fault_for(&self, bytes: &[u8]) -> Option<Fault> {
        let line = String::from_utf8_lossy(bytes)
            .lines()
            .next()
            .filter(|line| line.ends_with(" HTTP/1.1"))?
            .to_owned();
        let mut state = self.state.lock().unwrap();
        let index = state.faults.iter().position(|(text, _)| line.contains(text));
        state.calls.push((Instant::now(), line));
        Some(state.faults.remove(index?).1)
    }
}
