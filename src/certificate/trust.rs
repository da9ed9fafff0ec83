//! Whether a certificate chains to a CA bundle.

use std::path::Path;
use std::time::SystemTime;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;

use super::Certificate;
use super::issued::parse_x509;
use super::pem::Blocks;
use crate::{Error, clock};

/// A bundle of trusted certificates, each with its expiry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trust(Vec<(CertificateDer<'static>, SystemTime)>);

impl Trust {
    pub(crate) fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        if certificates.is_empty() {
            return Err(Error::invalid("there is no CERTIFICATE block; name a PEM file of CAs"));
        }
        let with_expiry = |der: CertificateDer<'static>| {
            let not_after = parse_x509(&der)?.validity().not_after.timestamp();
            Ok((der, clock::from_unix(not_after)))
        };
        certificates.into_iter().map(with_expiry).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::new(Blocks::read(path)?.certificates).map_err(|error| error.about(path.display()))
    }

    /// The CAs that have not expired. Go checks that, and rustls leaves it to its caller.
    pub(crate) fn roots(&self, time: SystemTime) -> RootCertStore {
        let unexpired = self.0.iter().filter(|(_, not_after)| time <= *not_after);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(unexpired.map(|(der, _)| der.clone()));
        roots
    }

    /// Checks the chain for server use. The leaf's own dates and names are the caller's business.
    pub(crate) fn verify(
        &self,
        certificate: &Certificate,
        now: SystemTime,
        provider: &CryptoProvider,
    ) -> Result<(), rustls::Error> {
        let Some((leaf, intermediates)) = certificate.chain().split_first() else {
            return Err(rustls::Error::NoCertificatesPresented);
        };
        // Go trusts a leaf that is itself in the bundle.
        if self.0.iter().any(|(der, _)| der == leaf) && certificate.is_for_servers() {
            return Ok(());
        }
        let time = now.max(certificate.not_before()).min(certificate.not_after());
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(leaf)?,
            &self.roots(time),
            intermediates,
            UnixTime::since_unix_epoch(clock::to_unix(time)),
            provider.signature_verification_algorithms.all,
        )
    }
}
