//! Our own PKCS#10 requests.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, DistinguishedName, DnType, SanType};
use rustls::crypto::CryptoProvider;
use x509_parser::prelude::{FromDer, ParsedExtension, X509CertificationRequest};
use zeroize::Zeroizing;

use super::pem::{self, Blocks};
use super::{Certificate, Key, KeyType, Name, Pair, Profile, Subject};
use crate::{Error, crypto, files, node, text};

/// What a [`Signer`](crate::Signer) is asked to sign. It holds no private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SigningRequest {
    profile: &'static Profile,
    name: String,
    node_name: String,
    der: Vec<u8>,
    names: Arc<[Name]>,
    public_key: Vec<u8>,
    lifetime: Option<Duration>,
}

impl SigningRequest {
    /// The [`signer_name`](Self::signer_name) of a request for a serving certificate.
    pub const SIGNER_NAME: &'static str = Profile::SERVING.signer_name;

    /// The `spec.signerName` for certificates.k8s.io. It tells a request for a serving certificate
    /// from one for a client certificate.
    pub fn signer_name(&self) -> &str {
        self.profile.signer_name
    }

    /// The name to file the request under. It follows from the key, so it is the same after a
    /// restart and differs for every new request.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node in the subject, which is `O=system:nodes, CN=system:node:NAME`.
    pub fn node_name(&self) -> &str {
        &self.node_name
    }

    /// The PKCS#10 request as DER.
    pub fn der(&self) -> &[u8] {
        &self.der
    }

    /// The PKCS#10 request as PEM, for `spec.request`.
    pub fn to_pem(&self) -> String {
        pem::encode(pem::REQUEST, &self.der)
    }

    /// The names that are asked for. A client certificate has none.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// The `spec.usages` for certificates.k8s.io.
    pub fn usages(&self) -> &[&str] {
        self.profile.usages
    }

    /// The lifetime that is asked for. With `None` the signer decides.
    pub fn lifetime(&self) -> Option<Duration> {
        self.lifetime
    }

    pub(crate) fn profile(&self) -> &'static Profile {
        self.profile
    }

    /// The DER SubjectPublicKeyInfo.
    pub(crate) fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    fn from_der(
        profile: &'static Profile,
        der: Vec<u8>,
        lifetime: Option<Duration>,
    ) -> Result<Self, Error> {
        let damaged = || Error::invalid("the request is damaged, or is not a node's");
        let (_, parsed) = X509CertificationRequest::from_der(&der).map_err(|_| damaged())?;
        parsed.verify_signature().map_err(|_| damaged())?;
        let info = &parsed.certification_request_info;
        let node_name = Subject::new(&info.subject).node_name().ok_or_else(damaged)?.to_owned();
        let mut names = Vec::new();
        for extension in parsed.requested_extensions().into_iter().flatten() {
            if let ParsedExtension::SubjectAlternativeName(listed) = extension {
                names.extend(listed.general_names.iter().filter_map(Name::from_x509));
            }
        }
        let public_key = info.subject_pki.raw.to_vec();
        let digest = text::hex(&crypto::sha256(&public_key)[..12]);
        let name = format!("{}-{digest}", profile.request_prefix);
        Ok(Self { profile, name, node_name, der, names: names.into(), public_key, lifetime })
    }
}

/// One of our requests, with the key that its answer will need.
#[derive(Clone, Debug)]
pub(crate) struct KeyedRequest {
    pub(crate) request: SigningRequest,
    pub(crate) key: Key,
}

impl KeyedRequest {
    pub(crate) fn generate(
        profile: &'static Profile,
        node_name: &str,
        names: &[Name],
        key_type: KeyType,
        lifetime: Option<Duration>,
    ) -> Result<Self, Error> {
        let key = Key::generate(key_type)?;
        let request = request_params(node_name, names)?.serialize_request(&*key.for_rcgen()?);
        let der = request.map_err(Error::crypto)?.der().to_vec();
        let request = SigningRequest::from_der(profile, der, lifetime)?;
        Ok(Self { request, key })
    }

    pub(crate) fn from_pem(
        profile: &'static Profile,
        text: &str,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        let mut blocks = Blocks::parse(text)?;
        let der = blocks.requests.pop().ok_or_else(|| Error::invalid("there is no request"))?;
        // A restored request is followed and never filed again, so its lifetime is not needed.
        let (request, key) = (SigningRequest::from_der(profile, der, None)?, blocks.take_key()?);
        key.for_rustls(request.public_key(), provider)?;
        Ok(Self { request, key })
    }

    /// Pairs a signer's answer with this request's key, if it is a certificate for that key.
    pub(crate) fn pair_with(
        &self,
        answer: &[u8],
        provider: &CryptoProvider,
    ) -> Result<Pair, Error> {
        Pair::new(Certificate::from_pem(&files::decode(answer))?, self.key.clone(), provider)
    }

    /// A request with no signature, for the simulation. `serial` stands for its public key.
    #[cfg(test)]
    pub(crate) fn unsigned(
        profile: &'static Profile,
        serial: u64,
        node_name: &str,
        names: Arc<[Name]>,
        key: Key,
    ) -> Self {
        let request = SigningRequest {
            profile,
            name: serial.to_string(),
            node_name: node_name.to_owned(),
            der: Vec::new(),
            names,
            public_key: serial.to_be_bytes().to_vec(),
            lifetime: None,
        };
        Self { request, key }
    }

    pub(crate) fn to_pem(&self) -> Zeroizing<String> {
        self.key.appended_to(&self.request.to_pem())
    }
}

/// A node's subject and these names.
pub(crate) fn request_params(node_name: &str, names: &[Name]) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    let subject = &mut params.distinguished_name;
    subject.push(DnType::OrganizationName, node::GROUP);
    subject.push(DnType::CommonName, format!("{}{node_name}", node::USER_PREFIX));
    for name in names {
        params.subject_alt_names.push(match name {
            Name::Dns(name) => SanType::DnsName(name.as_str().try_into().map_err(Error::crypto)?),
            Name::Ip(ip) => SanType::IpAddress(*ip),
        });
    }
    Ok(params)
}
