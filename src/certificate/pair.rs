//! A certificate together with its key.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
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
