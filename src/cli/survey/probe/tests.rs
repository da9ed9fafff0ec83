use std::time::SystemTime;

use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::certificate::samples::{ips, issue};

#[tokio::test]
async fn a_certificate_counts_as_served_only_if_the_server_has_its_key() {
    let [own, other] =
        [1, 2].map(|ip| issue(&ips(&[ip]), SystemTime::now(), Duration::from_hours(1)));
    let ed25519 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_der();
    let ed25519 = crypto::provider().key_provider.load_private_key(ed25519.try_into().unwrap());
    let (its_key, other_key, ed25519) =
        (&own.for_rustls.key, &other.for_rustls.key, &ed25519.unwrap());
    for (name, version, key, is_served) in [
        ("its own key, in TLS 1.3", &TLS13, its_key, true),
        ("its own key, in TLS 1.2", &TLS12, its_key, true),
        ("a copied certificate, in TLS 1.3", &TLS13, other_key, false),
        ("a copied certificate, in TLS 1.2", &TLS12, other_key, false),
        ("another kind of key, in TLS 1.3", &TLS13, ed25519, false),
        ("another kind of key, in TLS 1.2", &TLS12, ed25519, false),
    ] {
        let chain = own.certificate.chain().to_vec();
        let handshake = dial(version, CertifiedKey::new(chain, key.clone())).await;
        assert_eq!(handshake.doubt, None, "{name}");
        match handshake.probed {
            Probed::Served(certificate) if is_served => assert_eq!(certificate, own.certificate),
            Probed::NoCertificate(cause) if !is_served => {
                assert!(cause.contains("not have the key"))
            }
            probed => panic!("{name}: {probed:?}"),
        }
    }
}

async fn dial(version: &'static SupportedProtocolVersion, served: CertifiedKey) -> Handshake {
    let config = ServerConfig::builder_with_provider(crypto::provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(served)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (stream, _) = listener.accept().await.unwrap();
        TlsAcceptor::from(Arc::new(config)).accept(stream).await.map(drop)
    });
    Prober::new(Duration::from_mins(1), true).dial("127.0.0.1", port).await.conclude()
}
