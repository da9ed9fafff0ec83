//! Remembers what a server shows in a handshake, so that it can be judged afterwards.

use std::sync::OnceLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};

use crate::certificate::{ChainError, Trust};

/// Takes any chain and any signature, and remembers them. rustls's own check of the signature would
/// refuse certificates that Go accepts, so [`Proof::check`] checks it against the bare key.
#[derive(Debug, Default)]
pub(super) struct Observer {
    pub(super) chain: OnceLock<Vec<CertificateDer<'static>>>,
    pub(super) proof: OnceLock<Proof>,
}

/// The server's signature over the handshake.
#[derive(Debug)]
pub(super) struct Proof {
    leaf: CertificateDer<'static>,
    message: Vec<u8>,
    signed: DigitallySignedStruct,
}

impl Proof {
    pub(super) fn check(&self, algorithms: &WebPkiSupportedAlgorithms) -> Result<(), ChainError> {
        Trust::verify_handshake(algorithms, &self.leaf, &self.message, &self.signed)
    }
}

impl Observer {
    fn keep_proof(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let leaf = leaf.clone().into_owned();
        self.proof.get_or_init(|| Proof {
            leaf,
            message: message.to_vec(),
            signed: signed.clone(),
        });
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for Observer {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = [leaf].into_iter().chain(intermediates);
        self.chain.get_or_init(|| chain.map(|der| der.clone().into_owned()).collect());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.keep_proof(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.keep_proof(message, leaf, signed)
    }

    /// What Go offers, whether or not this build can check it, so that the certificate is shown.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![
            SignatureScheme::RSA_PSS_SHA256,
            SignatureScheme::ECDSA_NISTP256_SHA256,
            SignatureScheme::ED25519,
            SignatureScheme::RSA_PSS_SHA384,
            SignatureScheme::RSA_PSS_SHA512,
            SignatureScheme::RSA_PKCS1_SHA256,
            SignatureScheme::RSA_PKCS1_SHA384,
            SignatureScheme::RSA_PKCS1_SHA512,
            SignatureScheme::ECDSA_NISTP384_SHA384,
            SignatureScheme::ECDSA_NISTP521_SHA512,
        ]
    }
}
