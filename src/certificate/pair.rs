//! A certificate together with its key.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use zeroize::Zeroizing;

use super::pem::Blocks;
use super::{Certificate, Key};
use crate::Error;

/// A whole pair: the chain parses, the key loads, and they belong together.
#[derive(Clone, Debug)]
pub(crate) struct Pair {
    pub(crate) certificate: Certificate,
    pub(crate) key: Key,
    pub(crate) for_rustls: Arc<CertifiedKey>,
}

impl Pair {
    pub(crate) fn new(
        certificate: Certificate,
        key: Key,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        let signing_key = key.for_rustls(certificate.public_key(), provider)?;
        Ok(Self {
            for_rustls: Arc::new(CertifiedKey::new(certificate.chain().to_vec(), signing_key)),
            certificate,
            key,
        })
    }

    pub(crate) fn from_pem(text: &str, provider: &CryptoProvider) -> Result<Self, Error> {
        let mut blocks = Blocks::parse(text)?;
        let certificate = Certificate::from_chain(std::mem::take(&mut blocks.certificates))?;
        Self::new(certificate, blocks.take_key()?, provider)
    }

    /// The chain and then the key, as the kubelet stores them.
    pub(crate) fn to_pem(&self) -> Zeroizing<String> {
        self.key.appended_to(&self.certificate.to_pem())
    }
}

/// Holds the pair that is in use, for those who read it while it is rotated. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct PairSlot(Arc<RwLock<Option<Arc<Pair>>>>);

impl PairSlot {
    pub(crate) fn get(&self) -> Option<Arc<Pair>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set(&self, pair: Option<&Pair>) {
        let mut held = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if held.as_ref().map(|it| &it.certificate) != pair.map(|it| &it.certificate) {
            *held = pair.cloned().map(Arc::new);
        }
    }
}

/// A private key and its certificate chain, for a TLS library other than this crate's rustls.
///
/// The two always belong together. This copy of the key is wiped when it is dropped, and `Debug`
/// does not show it.
#[derive(Clone)]
pub struct KeyAndChain {
    certificate: Certificate,
    key: Key,
    key_pem: Zeroizing<String>,
}

impl KeyAndChain {
    /// The leaf and its intermediates.
    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    /// The key as DER. One that a manager made is PKCS#8, and a stock kubelet's is SEC1.
    pub fn key_der(&self) -> &PrivateKeyDer<'static> {
        self.key.der()
    }

    /// The key as PEM.
    pub fn key_pem(&self) -> &str {
        &self.key_pem
    }

    pub(crate) fn of(pair: &Pair) -> Self {
        let (certificate, key) = (pair.certificate.clone(), pair.key.clone());
        Self { certificate, key_pem: key.to_pem(), key }
    }
}

impl fmt::Debug for KeyAndChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyAndChain")
            .field("certificate", &self.certificate)
            .finish_non_exhaustive()
    }
}
