//! Whether a certificate chains to a CA bundle, as Go's `crypto/x509` and `crypto/tls` judge it.
//!
//! Kubernetes' clients are written in Go, and rustls's verifier answers otherwise in both
//! directions: it does not look at a root's own constraints or dates, and it refuses a leaf that is
//! marked as a CA, has only `anyExtendedKeyUsage` or has a long chain. So the rules are here, while
//! parsing is x509-parser's and each signature is checked by the crypto provider.

mod constraints;
mod error;
mod path;
mod proven;
mod signature;
mod syntax;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::CertificateDer;

use error::all;
pub(crate) use error::{ChainError, Objection};
pub(super) use syntax::check_served;

use super::der::parse_x509;
use super::pem::Blocks;
use super::{Certificate, Profile};
use crate::Error;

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

/// A bundle of trusted CAs.
#[derive(Clone, Debug)]
pub(crate) struct Trust {
    authorities: Arc<[CertificateDer<'static>]>,
    /// The DER subject of each, so that only those that a chain names need be parsed again.
    subjects: Arc<[Vec<u8>]>,
    algorithms: WebPkiSupportedAlgorithms,
    proven: proven::Proven,
}

impl Trust {
    pub(crate) fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        if certificates.is_empty() {
            return Err(Error::invalid("there is no CERTIFICATE block; name a PEM file of CAs"));
        }
        let subjects =
            certificates.iter().map(|der| Ok(parse_x509(der)?.subject().as_raw().into()));
        Ok(Self {
            subjects: subjects.collect::<Result<_, Error>>()?,
            authorities: certificates.into(),
            algorithms: provider.signature_verification_algorithms,
            proven: Default::default(),
        })
    }

    pub(crate) fn read(path: &Path, provider: &CryptoProvider) -> Result<Self, Error> {
        Self::new(Blocks::read(path)?.certificates, provider)
            .map_err(|error| error.about(path.display()))
    }

    /// The CAs, in the bundle's order.
    pub(crate) fn certificates(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.authorities.iter()
    }

    /// Each CA by itself, in the bundle's order.
    #[cfg(feature = "cli")]
    pub(crate) fn members(&self) -> impl Iterator<Item = Certificate> {
        self.certificates().filter_map(|der| Certificate::from_chain(vec![der.clone()]).ok())
    }

    /// The bundle with only some of its CAs, which may be none.
    #[cfg(feature = "cli")]
    pub(crate) fn only(&self, is_kept: impl Fn(&CertificateDer<'static>) -> bool) -> Self {
        let pairs = self.certificates().zip(self.subjects.iter());
        let (authorities, subjects): (Vec<_>, Vec<_>) = pairs
            .filter(|(der, _)| is_kept(der))
            .map(|(der, it)| (der.clone(), it.clone()))
            .unzip();
        Self { authorities: authorities.into(), subjects: subjects.into(), ..self.clone() }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn to_pem(&self) -> String {
        self.members().map(|it| it.to_pem()).collect()
    }

    /// Whether one of these CAs is behind the certificate, whatever their dates and constraints say
    /// today. What this build cannot check counts as theirs.
    #[cfg(feature = "cli")]
    pub(crate) fn has_issued(&self, certificate: &Certificate) -> bool {
        let is_client = !certificate.allows(Profile::SERVING);
        let profile = if is_client { Profile::CLIENT } else { Profile::SERVING };
        match self.verify(certificate, profile, certificate.not_before()) {
            Err(ChainError::Untrusted(objection)) => objection.is_about_a_ca,
            Ok(()) | Err(ChainError::Undetermined(_)) => true,
        }
    }

    /// Whether the key of one of these CAs has made this signature.
    #[cfg(feature = "cli")]
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.certificates().filter_map(|der| syntax::parse(der).ok()).any(|ca| {
            let mut algorithms = self.algorithms.all.iter().copied();
            algorithms
                .any(|it| signature::verify([it].into_iter(), &ca, message, signature).is_ok())
        })
    }

    /// Checks a TLS server's proof that it has the key of `leaf`, whatever else `leaf` says.
    #[cfg(feature = "cli")]
    pub(crate) fn verify_handshake(
        algorithms: &WebPkiSupportedAlgorithms,
        leaf: &CertificateDer<'_>,
        message: &[u8],
        signed: &rustls::DigitallySignedStruct,
    ) -> Result<(), ChainError> {
        const NOT_ITS_KEY: &str = "it does not have the key of the certificate that it shows";
        let leaf = syntax::parse(leaf)?;
        if !signature::scheme_suits_key(signed.scheme, &leaf) {
            return ChainError::untrusted(NOT_ITS_KEY);
        }
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let candidates = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match signature::verify(candidates, &leaf, message, signed.signature()) {
            Err(ChainError::Untrusted(_)) => ChainError::untrusted(NOT_ITS_KEY),
            verified => verified,
        }
    }
}

/// The CAs in a PEM text.
#[cfg(feature = "cli")]
pub(crate) fn parse_bundle(text: &str) -> Result<Trust, Error> {
    Trust::new(Blocks::parse(text)?.certificates, &crate::crypto::provider())
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.authorities == other.authorities
    }
}

impl VerifyChain for Trust {
    fn verify(
        &self,
        certificate: &Certificate,
        profile: &Profile,
        now: SystemTime,
    ) -> Result<(), ChainError> {
        let served =
            certificate.chain().iter().map(syntax::parse).collect::<Result<Vec<_>, _>>()?;
        let Some((leaf, intermediates)) = served.split_first() else {
            return ChainError::untrusted("there is no certificate");
        };
        let is_named = |subject: &[u8]| served.iter().any(|it| it.issuer().as_raw() == subject);
        let roots = self.authorities.iter().zip(self.subjects.iter());
        let roots =
            roots.filter(|(_, subject)| is_named(subject)).map(|(der, _)| syntax::parse(der));
        let roots = roots.collect::<Result<Vec<_>, _>>()?;

        let search = path::Search::new(
            &roots,
            intermediates,
            self.algorithms.all,
            &self.proven,
            profile,
            now,
        );
        // Go trusts a leaf that is itself in the bundle.
        let is_in_bundle = self.certificates().any(|der| der.as_ref() == leaf.as_raw());
        all([certificate.syntax(), search.run(leaf, is_in_bundle)])
    }
}
