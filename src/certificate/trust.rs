//! Whether a certificate chains to a CA bundle.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;

use super::issued::parse_x509;
use super::pem::Blocks;
use super::{Certificate, Profile};
use crate::{Error, clock};

/// Checks a certificate's chain. The simulation has an implementation that needs no cryptography.
pub(crate) trait VerifyChain {
    /// The leaf's own dates and names are the caller's business.
    fn verify(
        &self,
        certificate: &Certificate,
        profile: &Profile,
        now: SystemTime,
    ) -> Result<(), ChainError>;
}

/// Why a chain was not verified, in a few words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ChainError {
    Untrusted(String),
    /// It takes something that this build lacks.
    Undetermined(String),
}

/// A bundle of trusted CAs.
#[derive(Clone, Debug)]
pub(crate) struct Trust {
    /// Each with its expiry.
    authorities: Arc<[(CertificateDer<'static>, SystemTime)]>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(crate) fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        if certificates.is_empty() {
            return Err(Error::invalid("there is no CERTIFICATE block; name a PEM file of CAs"));
        }
        let with_expiry = |der: CertificateDer<'static>| {
            let not_after = parse_x509(&der)?.validity().not_after.timestamp();
            Ok((der, clock::from_unix(not_after)))
        };
        let authorities =
            certificates.into_iter().map(with_expiry).collect::<Result<_, Error>>()?;
        Ok(Self { authorities, algorithms: provider.signature_verification_algorithms })
    }

    pub(crate) fn read(path: &Path, provider: &CryptoProvider) -> Result<Self, Error> {
        Self::new(Blocks::read(path)?.certificates, provider)
            .map_err(|error| error.about(path.display()))
    }

    /// The CAs, in the bundle's order.
    pub(crate) fn certificates(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.authorities.iter().map(|(der, _)| der)
    }

    /// The CAs that have not expired. Go checks that, and rustls leaves it to its caller.
    fn roots(&self, time: SystemTime) -> RootCertStore {
        let unexpired = self.authorities.iter().filter(|(_, not_after)| time <= *not_after);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(unexpired.map(|(der, _)| der.clone()));
        roots
    }
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.certificates().eq(other.certificates())
    }
}

impl VerifyChain for Trust {
    fn verify(
        &self,
        certificate: &Certificate,
        profile: &Profile,
        now: SystemTime,
    ) -> Result<(), ChainError> {
        let Some((leaf, intermediates)) = certificate.chain().split_first() else {
            return Err(ChainError::Untrusted("there is no certificate".into()));
        };
        // Go trusts a leaf that is itself in the bundle.
        if self.certificates().any(|der| der == leaf) && certificate.allows(profile) {
            return Ok(());
        }
        let time = now.max(certificate.not_before()).min(certificate.not_after());
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(leaf)?,
            &self.roots(time),
            intermediates,
            UnixTime::since_unix_epoch(clock::to_unix(time)),
            self.algorithms.all,
        )?;
        Ok(())
    }
}

impl From<rustls::Error> for ChainError {
    fn from(error: rustls::Error) -> Self {
        use rustls::CertificateError::{
            UnsupportedSignatureAlgorithmContext, UnsupportedSignatureAlgorithmForPublicKeyContext,
        };
        match error {
            rustls::Error::InvalidCertificate(
                UnsupportedSignatureAlgorithmContext { .. }
                | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ) => Self::Undetermined("it lacks the signature's algorithm".into()),
            error => Self::Untrusted(error.to_string()),
        }
    }
}
