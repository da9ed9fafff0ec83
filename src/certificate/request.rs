//! PKCS#10 requests: making ours, and reading anybody's.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, DistinguishedName, DnType, SanType};
use rustls::crypto::CryptoProvider;
use x509_parser::error::X509Error;
use x509_parser::oid_registry::{self as oid};
use x509_parser::prelude::{
    FromDer, ParsedCriAttribute, ParsedExtension, SubjectPublicKeyInfo, X509CertificationRequest,
};
use x509_parser::public_key::PublicKey;
use zeroize::Zeroizing;

use super::issued::Subject;
use super::pem::{self, Blocks};
use super::{Key, KeyType, Name};
use crate::{Error, crypto, node, text};

/// What a [`Signer`](crate::Signer) is asked to sign. It holds no private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SigningRequest {
    name: String,
    node_name: String,
    der: Vec<u8>,
    names: Arc<[Name]>,
    public_key: Vec<u8>,
    lifetime: Option<Duration>,
}

impl SigningRequest {
    /// The `spec.signerName` for certificates.k8s.io.
    pub const SIGNER_NAME: &'static str = "kubernetes.io/kubelet-serving";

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

    /// The names that are asked for.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// The `spec.usages` for certificates.k8s.io.
    pub fn usages(&self) -> &[&str] {
        &["digital signature", "server auth"]
    }

    /// The lifetime that is asked for. With `None` the signer decides.
    pub fn lifetime(&self) -> Option<Duration> {
        self.lifetime
    }

    pub(crate) fn shared_names(&self) -> Arc<[Name]> {
        self.names.clone()
    }

    /// The DER SubjectPublicKeyInfo.
    pub(crate) fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    fn from_der(der: Vec<u8>, lifetime: Option<Duration>) -> Result<Self, Error> {
        let parsed = ParsedRequest::from_der(&der)?;
        let (Some(node_name), Some(true)) = (parsed.subject.node_name(), parsed.signature_holds)
        else {
            return Err(Error::invalid("the request is damaged, or is not a node's"));
        };
        Ok(Self {
            name: format!("kubelet-serving-{}", text::hex(&parsed.public_key_hash()[..12])),
            node_name: node_name.to_owned(),
            names: parsed.names.into(),
            public_key: parsed.public_key,
            der,
            lifetime,
        })
    }
}

/// One of our requests, with the key that its answer will need.
#[derive(Clone, Debug)]
pub(crate) struct KeyedRequest {
    pub(crate) request: SigningRequest,
    pub(crate) key: Key,
}

impl KeyedRequest {
    pub(crate) fn new(
        node_name: &str,
        names: &[Name],
        key_type: KeyType,
        lifetime: Option<Duration>,
    ) -> Result<Self, Error> {
        let key = Key::generate(key_type)?;
        let request = request_params(node_name, names)?.serialize_request(&*key.for_rcgen()?);
        let der = request.map_err(Error::crypto)?.der().to_vec();
        let request = SigningRequest::from_der(der, lifetime)?;
        Ok(Self { request, key })
    }

    pub(crate) fn from_pem(text: &str, provider: &CryptoProvider) -> Result<Self, Error> {
        let mut blocks = Blocks::parse(text)?;
        let der = blocks.requests.pop().ok_or_else(|| Error::invalid("there is no request"))?;
        // A restored request is followed and never filed again, so its lifetime is not needed.
        let (request, key) = (SigningRequest::from_der(der, None)?, blocks.take_key()?);
        key.for_rustls(request.public_key(), provider)?;
        Ok(Self { request, key })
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

/// Everything in a request that bears on whether to sign it.
#[derive(Clone, Debug)]
pub(crate) struct ParsedRequest {
    pub(crate) subject: Subject,
    pub(crate) names: Vec<Name>,
    /// It has e-mail, URI or other names as well.
    pub(crate) has_other_names: bool,
    /// Its extensions ask to sign certificates or revocation lists.
    pub(crate) asks_for_ca: bool,
    /// Its extensions ask for a purpose other than serving.
    pub(crate) asks_for_other_use: bool,
    /// ECDSA on P-256 or larger, Ed25519, or RSA of at least 2048 bits.
    pub(crate) key_is_sound: bool,
    /// `None` if the back end does not implement the algorithm.
    pub(crate) signature_holds: Option<bool>,
    pub(crate) public_key: Vec<u8>,
}

impl ParsedRequest {
    /// Takes exactly one block, so that the signer cannot read another than the one we judged.
    pub(crate) fn from_pem(bytes: &[u8]) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(bytes);
        match Blocks::parse(&text)?.requests.as_slice() {
            [der] if text.matches("-----BEGIN").count() == 1 => Self::from_der(der),
            _ => Err(Error::invalid("it is not exactly one CERTIFICATE REQUEST block")),
        }
    }

    fn from_der(der: &[u8]) -> Result<Self, Error> {
        let Ok(([], request)) = X509CertificationRequest::from_der(der) else {
            return Err(Error::invalid("it is not a PKCS#10 request"));
        };
        let info = &request.certification_request_info;
        let mut parsed = Self {
            subject: Subject::new(&info.subject),
            names: Vec::new(),
            has_other_names: false,
            asks_for_ca: false,
            asks_for_other_use: false,
            key_is_sound: is_sound(&info.subject_pki),
            signature_holds: match request.verify_signature() {
                Err(X509Error::SignatureUnsupportedAlgorithm) => None,
                verified => Some(verified.is_ok()),
            },
            public_key: info.subject_pki.raw.to_vec(),
        };
        // Go reads every extension request, so a second one must not hide a name from us.
        for attribute in info.iter_attributes() {
            if let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() {
                for extension in &asked.extensions {
                    parsed.note(extension.parsed_extension())?;
                }
            }
        }
        Ok(parsed)
    }

    pub(crate) fn public_key_hash(&self) -> [u8; 32] {
        crypto::sha256(&self.public_key)
    }

    fn note(&mut self, extension: &ParsedExtension<'_>) -> Result<(), Error> {
        match extension {
            ParsedExtension::SubjectAlternativeName(names) => {
                for name in &names.general_names {
                    match Name::from_x509(name) {
                        Some(name) => self.names.push(name),
                        None => self.has_other_names = true,
                    }
                }
            }
            ParsedExtension::BasicConstraints(constraints) => self.asks_for_ca |= constraints.ca,
            ParsedExtension::KeyUsage(usage) => {
                self.asks_for_ca |= usage.key_cert_sign() || usage.crl_sign();
            }
            ParsedExtension::ExtendedKeyUsage(uses) => {
                self.asks_for_other_use |= uses.any
                    || uses.client_auth
                    || uses.code_signing
                    || uses.email_protection
                    || uses.time_stamping
                    || uses.ocsp_signing
                    || !uses.other.is_empty();
            }
            ParsedExtension::ParseError { .. } => {
                return Err(Error::invalid("it has a malformed extension"));
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_sound(key: &SubjectPublicKeyInfo<'_>) -> bool {
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => {
            let mut digits = rsa.modulus.iter().skip_while(|byte| **byte == 0);
            let top = digits.next().map_or(0, |byte| 8 - byte.leading_zeros() as usize);
            top + 8 * digits.count() >= 2048
        }
        Ok(PublicKey::EC(_)) => {
            let curve = key.algorithm.parameters.as_ref().and_then(|any| any.as_oid().ok());
            let sound = [oid::OID_EC_P256, oid::OID_NIST_EC_P384, oid::OID_NIST_EC_P521];
            curve.is_some_and(|curve| sound.contains(&curve))
        }
        _ => key.algorithm.algorithm == oid::OID_SIG_ED25519,
    }
}
