//! Reads anybody's PKCS#10 request.
//!
//! The signer reads the same bytes with Go's parsers. Whatever they see and we do not could be
//! signed unjudged, so anything that two parsers might read differently is refused.

use base64::Engine;
use x509_parser::asn1_rs::Any;
use x509_parser::error::X509Error;
use x509_parser::oid_registry as oid;
use x509_parser::prelude::{
    FromDer, ParsedCriAttribute, ParsedExtension, SubjectPublicKeyInfo, X509CertificationRequest,
    X509CertificationRequestInfo, X509Extension,
};
use x509_parser::public_key::PublicKey;

use crate::certificate::Subject;
use crate::{Error, Name};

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
}

impl ParsedRequest {
    /// Takes one block of plain base64 lines and nothing else. A header line, for one, is skipped
    /// by Go and could hide a whole second request.
    pub(crate) fn from_pem(bytes: &[u8]) -> Result<Self, Error> {
        let text = str::from_utf8(bytes.trim_ascii()).unwrap_or_default();
        let mut lines = text.lines();
        let is_framed = lines.next() == Some("-----BEGIN CERTIFICATE REQUEST-----")
            && lines.next_back() == Some("-----END CERTIFICATE REQUEST-----");
        match base64::engine::general_purpose::STANDARD.decode(lines.collect::<String>()) {
            Ok(der) if is_framed => Self::from_der(&der),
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
        };
        let ambiguous =
            || Error::invalid("its subject or extensions are repeated or oddly encoded");
        check_subject(info).ok_or_else(ambiguous)?;
        for extension in extensions(info).ok_or_else(ambiguous)? {
            parsed.note(extension.parsed_extension())?;
        }
        Ok(parsed)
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

/// x509-parser ends a list quietly at the first element that it cannot read, where Go may go on. So
/// the elements of each list are counted, and compared with what was parsed.
fn check_subject(info: &X509CertificationRequestInfo<'_>) -> Option<()> {
    let subject = only(info.subject.as_raw())?;
    let counts = elements(subject.data)?.into_iter().map(|set| Some(elements(set.data)?.len()));
    let parsed = info.subject.iter().map(|set| Some(set.iter().count()));
    counts.eq(parsed).then_some(())
}

/// The requested extensions, if they are all in one list and none is there twice.
fn extensions<'a>(info: &'a X509CertificationRequestInfo<'a>) -> Option<&'a [X509Extension<'a>]> {
    let fields = elements(only(info.raw)?.data)?;
    let [_version, _subject, _key, attributes] = fields.as_slice() else {
        return None;
    };
    let attributes = elements(attributes.data)?;
    let mut lists = attributes.iter().zip(info.attributes()).filter_map(|(raw, attribute)| {
        match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(asked) => Some((raw, &asked.extensions)),
            _ => None,
        }
    });
    let list = lists.next();
    (attributes.len() == info.attributes().len() && lists.next().is_none()).then_some(())?;
    let Some((raw, extensions)) = list else {
        return Some(&[]);
    };
    let [_type, values] = <[_; 2]>::try_from(elements(raw.data)?).ok()?;
    let kinds =
        extensions.iter().map(|it| it.oid.as_bytes()).collect::<std::collections::HashSet<_>>();
    let is_whole = elements(only(values.data)?.data)?.len() == kinds.len();
    (is_whole && extensions.iter().all(|it| check_names(it).is_some())).then_some(extensions)
}

fn check_names(extension: &X509Extension<'_>) -> Option<()> {
    let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() else {
        return Some(());
    };
    let raw = elements(only(extension.value)?.data)?;
    // Go passes over a DNS name or an IP that is marked as constructed.
    let mut pairs = raw.iter().zip(&names.general_names);
    let are_plain =
        pairs.all(|(raw, name)| Name::from_x509(name).is_none() || raw.header.is_primitive());
    (are_plain && raw.len() == names.general_names.len()).then_some(())
}

/// The DER elements that fill `bytes` exactly.
fn elements(mut bytes: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut elements = Vec::new();
    while !bytes.is_empty() {
        let (rest, element) = Any::from_der(bytes).ok()?;
        elements.push(element);
        bytes = rest;
    }
    Some(elements)
}

fn only(bytes: &[u8]) -> Option<Any<'_>> {
    let [element] = <[_; 1]>::try_from(elements(bytes)?).ok()?;
    Some(element)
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
