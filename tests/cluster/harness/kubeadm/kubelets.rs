//! Kubelets that answer `/configz` and `/healthz`, all on one socket.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Map, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::super::RUNTIME;
use crate::common::pki::{Ca, HOUR, Pair, kubelet_default, serving};
use crate::common::tls;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kubelet {
    SelfSigned,
    Switched,
    /// It is switched, and answers with a 401.
    Refusing,
}

pub struct Kubelets {
    pub port: u16,
    machines: Arc<Mutex<Machines>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Machines {
    /// By the node's name.
    addresses: BTreeMap<String, String>,
    by_address: BTreeMap<String, Machine>,
}

#[derive(Clone)]
struct Machine {
    kubelet: Kubelet,
    self_signed: TlsAcceptor,
    issued: TlsAcceptor,
}

impl Kubelets {
    /// Listens on every address of the test's own network namespace.
    pub(super) fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("0.0.0.0:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let machines = Arc::new(Mutex::new(Machines::default()));
        let known = machines.clone();
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let address = stream.local_addr().unwrap().ip().to_string();
                if let Some(machine) = known.lock().unwrap().by_address.get(&address) {
                    tokio::spawn(machine.clone().answer(stream));
                }
            }
        });
        Self { port, machines, server }
    }

    pub(super) fn add(&self, node: &str, address: &str, ca: &Ca) {
        let acceptor = |pair: Pair| TlsAcceptor::from(tls::server(tls::fixed(Some(&pair.pem()))));
        let machine = Machine {
            kubelet: Kubelet::SelfSigned,
            self_signed: acceptor(kubelet_default(node, HOUR)),
            issued: acceptor(ca.issue(serving(node, &[node, address]))),
        };
        let mut machines = self.machines.lock().unwrap();
        machines.addresses.insert(node.to_owned(), address.to_owned());
        machines.by_address.insert(address.to_owned(), machine);
    }

    pub(super) fn count(&self) -> usize {
        self.machines.lock().unwrap().by_address.len()
    }

    /// Returns what it was before.
    pub fn set(&self, node: &str, kubelet: Kubelet) -> Kubelet {
        let Machines { addresses, by_address } = &mut *self.machines.lock().unwrap();
        std::mem::replace(&mut by_address.get_mut(&addresses[node]).unwrap().kubelet, kubelet)
    }

    /// The names of the nodes, in order.
    pub fn switched(&self) -> Vec<String> {
        let Machines { addresses, by_address } = &*self.machines.lock().unwrap();
        let switched = addresses.iter().filter(|it| by_address[it.1].kubelet == Kubelet::Switched);
        switched.map(|(node, _)| node.clone()).collect()
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Machine {
    async fn answer(self, stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let is_switched = self.kubelet != Kubelet::SelfSigned;
        let acceptor = if is_switched { self.issued } else { self.self_signed };
        let mut stream = BufReader::new(acceptor.accept(stream).await?);
        let mut head = String::new();
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        let (status, body) = match self.kubelet {
            Kubelet::Refusing => ("401 Unauthorized", "Unauthorized".to_owned()),
            _ if head.starts_with("GET /configz") => ("200 OK", configz(is_switched)),
            _ => ("200 OK", "ok".to_owned()),
        };
        let fields = format!("Content-Length: {}\r\nConnection: close", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}").as_bytes()).await?;
        stream.shutdown().await
    }
}

/// As large as a real one, which each pod carries in its argument.
fn configz(is_switched: bool) -> String {
    let setting = |index| (format!("someOtherSetting{index}"), json!("1m0s"));
    let mut settings = (0..110).map(setting).collect::<Map<_, _>>();
    let (key, value) = match is_switched {
        true => ("serverTLSBootstrap", json!(true)),
        false => ("tlsCertFile", json!("/var/lib/kubelet/pki/kubelet.crt")),
    };
    settings.insert(key.to_owned(), value);
    json!({"kubeletconfig": settings}).to_string()
}
