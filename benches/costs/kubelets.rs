//! Thousands of kubelets' TLS ports, on two sockets.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::common::pki::serving;
use crate::common::tls;
use crate::harness::{Plane, RUNTIME, spawn};
use crate::scale::{LIVE_PORT, SILENT_PORT, ip};

/// Each has no certificate until it is given one.
pub struct Kubelets {
    by_ip: Arc<Mutex<HashMap<IpAddr, TlsAcceptor>>>,
    server: JoinHandle<()>,
    _silent: TcpListener,
}

impl Kubelets {
    pub fn start(plane: &Plane) -> Self {
        spawn(plane.dir(), "ip address replace 198.18.0.1/16 dev lo").succeed();
        let by_ip = Arc::new(Mutex::new(HashMap::<IpAddr, TlsAcceptor>::new()));
        let (kubelets, listener) = (by_ip.clone(), listen(LIVE_PORT));
        let server = RUNTIME.spawn(async move {
            let without_certificate = acceptor(None);
            while let Ok((stream, _)) = listener.accept().await {
                let kubelets = kubelets.lock().unwrap();
                let kubelet = kubelets.get(&stream.local_addr().unwrap().ip());
                tokio::spawn(kubelet.unwrap_or(&without_certificate).accept(stream));
            }
        });
        Self { by_ip, server, _silent: listen(SILENT_PORT) }
    }

    /// Gives a node a good certificate, and returns it.
    pub fn certify(&self, plane: &Plane, index: usize) -> String {
        let (name, ip) = (format!("node-{index}"), ip(index));
        let names = [&name, &format!("{name}.nodes.example.com"), &ip].map(String::to_owned);
        let pair = plane.ca.issue(serving(&name, &names.each_ref().map(String::as_str)));
        self.by_ip.lock().unwrap().insert(ip.parse().unwrap(), acceptor(Some(&pair.pem())));
        pair.certificate
    }
}

impl Drop for Kubelets {
    /// The next benchmark needs the port.
    fn drop(&mut self) {
        self.server.abort();
        RUNTIME.block_on(&mut self.server).unwrap_err();
    }
}

fn acceptor(pair: Option<&str>) -> TlsAcceptor {
    TlsAcceptor::from(tls::server(tls::fixed(pair)))
}

fn listen(port: u16) -> TcpListener {
    let _runtime = RUNTIME.enter();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(SocketAddr::from(([0, 0, 0, 0], port))).unwrap();
    socket.listen(4096).unwrap()
}
