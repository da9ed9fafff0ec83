//! The rustls adapter. It is the only module that knows how rustls asks for a certificate.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::PairSlot;

/// Gives every peer the newest certificate, whatever it asks for. A handshake under way keeps the
/// pair that it started with.
#[derive(Debug)]
pub(super) struct Resolver(pub(super) PairSlot);

impl Resolver {
    fn newest(&self) -> Option<Arc<CertifiedKey>> {
        self.0.get().map(|pair| pair.for_rustls.clone())
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.newest()
    }
}

impl ResolvesClientCert for Resolver {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.newest()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
