//! Shakes hands with a kubelet to see its certificate, and sends nothing after that.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use crate::cluster::AnyCertificate;
use crate::{Certificate, crypto, text};

/// What came of a dial.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Probed {
    Served(Certificate),
    /// It took the connection, and gave no certificate that it has the key of.
    NoCertificate(String),
    Unreachable(String),
}

pub(crate) struct Prober {
    provider: Arc<CryptoProvider>,
    timeout: Duration,
    sends_name: bool,
}

impl Prober {
    /// Go sends the host as the server name unless it is an IP. A stock kubelet shows a reloaded
    /// certificate only to clients that send one.
    pub(crate) fn new(timeout: Duration, sends_name: bool) -> Self {
        // Nothing secret follows, so the cheapest key exchange is offered first.
        let mut provider = Arc::unwrap_or_clone(crypto::provider());
        provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        Self { provider: provider.into(), timeout, sends_name }
    }

    pub(crate) async fn probe(&self, host: &str, port: u16) -> Probed {
        let (deadline, limit) =
            (Instant::now() + self.timeout, humantime::format_duration(self.timeout));
        let stream = match timeout_at(deadline, TcpStream::connect((host, port))).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return Probed::Unreachable(text::root_cause(&error)),
            Err(_) => return Probed::Unreachable(format!("no connection in {limit}")),
        };
        let verifier = AnyCertificate::new(&self.provider);
        let connector = match self.connector(verifier.clone()) {
            Ok(connector) => connector,
            Err(error) => return Probed::Unreachable(error.to_string()),
        };
        let name = ServerName::try_from(host.to_owned()).ok().filter(|_| self.sends_name);
        // rustls sends no name for an IP.
        let name = name.unwrap_or(ServerName::from(Ipv4Addr::UNSPECIFIED));
        let shaken = timeout_at(deadline, connector.connect(name, stream)).await;
        match (shaken, verifier.seen.get()) {
            (Err(_), _) => Probed::Unreachable(format!("no handshake in {limit}")),
            (Ok(Err(error)), Some(chain)) if wants_client_certificate(&error) => read(chain),
            (Ok(Err(error)), _) => Probed::NoCertificate(text::root_cause(&error)),
            (Ok(Ok(_)), chain) => read(chain.map_or(&[], Vec::as_slice)),
        }
    }

    fn connector(&self, verifier: Arc<AnyCertificate>) -> Result<TlsConnector, rustls::Error> {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

/// In TLS 1.2, a server that demands a client certificate says so after it has shown its own.
fn wants_client_certificate(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::AlertReceived(_)))
}

fn read(chain: &[rustls::pki_types::CertificateDer<'static>]) -> Probed {
    match Certificate::from_chain(chain.to_vec()) {
        Ok(certificate) => Probed::Served(certificate),
        Err(error) => Probed::NoCertificate(error.to_string()),
    }
}
