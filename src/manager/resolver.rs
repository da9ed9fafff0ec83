//! The rustls adapter. It is the only module that knows how rustls asks for a certificate.

use std::sync::{Arc, PoisonError, RwLock};

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::Pair;

/// Gives every client the newest certificate, whatever server name it sends, or none.
#[derive(Debug, Default)]
pub(crate) struct Resolver(RwLock<Option<Arc<CertifiedKey>>>);

impl Resolver {
    /// A handshake under way keeps the pair that it started with.
    pub(crate) fn serve(&self, pair: Option<&Pair>) {
        let key = pair.map(|pair| pair.for_rustls.clone());
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = key;
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
