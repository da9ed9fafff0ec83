//! What Go's parser refuses, and x509-parser lets through.

use std::collections::HashSet;

use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{Any, Tag};
use x509_parser::oid_registry as oid;
use x509_parser::prelude::{
    GeneralName, ParsedExtension, X509Certificate, X509Extension, X509Version,
};

use super::constraints::NameConstraints;
use super::error::{ChainError, Objection, all};
use super::signature::{LARGEST_RSA, rsa_bits};
use crate::certificate::der::{self, parse_x509};

pub(super) fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, ChainError> {
    parse_x509(der).or_else(|_| ChainError::undetermined("a certificate cannot be parsed"))
}

/// Go parses all that a server sends, and ends the handshake for one that it would not have used.
pub(in crate::certificate) fn check_served(
    chain: &[X509Certificate<'_>],
) -> Result<(), ChainError> {
    all(chain.iter().map(|certificate| {
        if rsa_bits(certificate).is_some_and(|bits| bits > LARGEST_RSA) {
            return ChainError::untrusted(format!("an RSA key of over {LARGEST_RSA} bits"));
        }
        check(certificate)
    }))
}

/// The causes are noun phrases, such as "a repeated extension".
pub(super) fn check(certificate: &X509Certificate<'_>) -> Result<(), ChainError> {
    let names = [certificate.subject(), certificate.issuer()];
    let mut attributes = names.into_iter().flat_map(|name| name.iter_attributes());
    let has_known_version = certificate.version().0 <= X509Version::V3.0;
    if has_known_version && matches!(certificate.raw_serial(), [0x80..=0xff, ..]) {
        let words = "a negative serial number";
        return ChainError::untrusted(Objection { is_negative_serial: true, ..words.into() });
    }
    let refusals = [
        (!has_known_version, "an unknown version"),
        (matches!(certificate.raw_serial(), [] | [0, ..0x80, ..]), "a malformed serial number"),
        (certificate.signature != certificate.signature_algorithm, "two signature algorithms"),
        (!attributes.all(|it| is_text(it.attr_value())), "a malformed subject or issuer"),
        (!has_readable_key(certificate), "a kind of key that Go cannot read"),
    ];
    if let Some((_, cause)) = refusals.into_iter().find(|(applies, _)| *applies) {
        return ChainError::untrusted(cause);
    }
    let extensions = certificate.extensions();
    if certificate.version() != X509Version::V3 && !extensions.is_empty() {
        return ChainError::undetermined("extensions in a certificate before version 3");
    }
    let mut seen = HashSet::new();
    if !extensions.iter().all(|extension| seen.insert(extension.oid.as_bytes())) {
        return ChainError::untrusted("a repeated extension");
    }
    all(extensions.iter().map(check_extension))?;
    if !der::is_strict(certificate.as_raw()) || certificate.signature_value.unused_bits != 0 {
        return ChainError::undetermined("an encoding that is not DER");
    }
    Ok(())
}

/// Go refuses a critical extension that it does not act on, in a certificate that it uses.
pub(super) fn check_critical(certificate: &X509Certificate<'_>) -> Result<(), ChainError> {
    all(certificate.extensions().iter().map(|extension| {
        let is_handled = match extension.parsed_extension() {
            _ if may_bind_policies(extension) => {
                return ChainError::undetermined("it does not follow policy constraints");
            }
            ParsedExtension::SubjectAlternativeName(names) => {
                names.general_names.iter().any(|name| {
                    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
                    matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_))
                })
            }
            _ if extension.oid == oid::OID_X509_EXT_NAME_CONSTRAINTS => {
                !NameConstraints::parse(extension.value)?.has_unknown_kinds
            }
            _ => is_read_by_go(extension),
        };
        if extension.critical && !is_handled {
            return ChainError::untrusted(format!(
                "unhandled critical extension {}",
                extension.oid
            ));
        }
        Ok(())
    }))
}

/// Go has read the policy extensions only since 1.24, and since then these can end a chain.
fn may_bind_policies(extension: &X509Extension<'_>) -> bool {
    const ANY_POLICY: &[u8] = &[85, 29, 32, 0];
    match extension.parsed_extension() {
        ParsedExtension::PolicyConstraints(constraints) => {
            extension.critical || constraints.require_explicit_policy.is_some()
        }
        ParsedExtension::PolicyMappings(all) => {
            let pairs = all.mappings.iter();
            let mut policies =
                pairs.flat_map(|it| [&it.issuer_domain_policy, &it.subject_domain_policy]);
            extension.critical || policies.any(|policy| policy.as_bytes() == ANY_POLICY)
        }
        ParsedExtension::InhibitAnyPolicy(_) => extension.critical,
        _ => false,
    }
}

fn check_extension(extension: &X509Extension<'_>) -> Result<(), ChainError> {
    let id = &extension.oid;
    match extension.parsed_extension() {
        _ if *id == oid::OID_X509_EXT_NAME_CONSTRAINTS => {
            NameConstraints::parse(extension.value).map(drop)
        }
        _ if !is_read_by_go(extension) => Ok(()),
        parsed if parsed.error().is_some() || !der::is_strict(extension.value) => {
            ChainError::undetermined(format!("it cannot read the extension {id}"))
        }
        ParsedExtension::SubjectAlternativeName(names) => {
            all(names.general_names.iter().map(check_name))
        }
        ParsedExtension::CertificatePolicies(policies) => {
            let mut seen = HashSet::new();
            if policies.iter().all(|policy| seen.insert(policy.policy_id.as_bytes())) {
                return Ok(());
            }
            ChainError::undetermined("only newer versions of Go refuse a repeated policy")
        }
        ParsedExtension::AuthorityKeyIdentifier(_)
        | ParsedExtension::SubjectKeyIdentifier(_)
        | ParsedExtension::AuthorityInfoAccess(_)
            if extension.critical =>
        {
            ChainError::undetermined(format!("only newer versions of Go refuse a critical {id}"))
        }
        _ => Ok(()),
    }
}

fn is_read_by_go(extension: &X509Extension<'_>) -> bool {
    [
        oid::OID_X509_EXT_KEY_USAGE,
        oid::OID_X509_EXT_BASIC_CONSTRAINTS,
        oid::OID_X509_EXT_SUBJECT_ALT_NAME,
        oid::OID_X509_EXT_CRL_DISTRIBUTION_POINTS,
        oid::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
        oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
        oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
        oid::OID_X509_EXT_CERTIFICATE_POLICIES,
        oid::OID_X509_EXT_POLICY_CONSTRAINTS,
        oid::OID_X509_EXT_POLICY_MAPPINGS,
        oid::OID_X509_EXT_INHIBIT_ANY_POLICY,
        oid::OID_PKIX_AUTHORITY_INFO_ACCESS,
    ]
    .contains(&extension.oid)
}

fn check_name(name: &GeneralName<'_>) -> Result<(), ChainError> {
    use GeneralName::{DNSName, IPAddress, Invalid, RFC822Name, URI};
    match name {
        DNSName(text) | RFC822Name(text) | URI(text) if !text.is_ascii() => {
            ChainError::untrusted("a name that is not ASCII")
        }
        IPAddress(bytes) if !matches!(bytes.len(), 4 | 16) => {
            ChainError::untrusted("an IP of an impossible length")
        }
        URI(uri) if !is_plain_uri(uri) => ChainError::undetermined("it cannot read a URI name"),
        Invalid(..) => ChainError::undetermined("it cannot read one of the names"),
        _ => Ok(()),
    }
}

/// `scheme://host/path` with nothing to escape, such as a SPIFFE ID. Go's URL parser takes those.
fn is_plain_uri(uri: &str) -> bool {
    let Some((scheme, rest)) = uri.split_once("://") else {
        return false;
    };
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    !scheme.is_empty()
        && scheme.bytes().all(|c| c.is_ascii_alphabetic())
        && crate::certificate::is_well_formed(host)
        && path.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._~/:".contains(&c))
}

/// Whether an attribute's value is of a string type that Go knows, and keeps to that type.
fn is_text(value: &Any<'_>) -> bool {
    let is_printable = |c: &u8| c.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(c);
    match value.tag() {
        Tag::PrintableString => value.data.iter().all(is_printable),
        Tag::Utf8String => str::from_utf8(value.data).is_ok(),
        Tag::Ia5String => value.data.is_ascii(),
        Tag::NumericString => value.data.iter().all(|c| c.is_ascii_digit() || *c == b' '),
        Tag::BmpString => value.data.len().is_multiple_of(2),
        Tag::T61String => true,
        _ => false,
    }
}

/// Go skips a key whose algorithm it does not know, and is strict about one that it does.
fn has_readable_key(certificate: &X509Certificate<'_>) -> bool {
    const UNCOMPRESSED: u8 = 4;
    const P224: &[u8] = &[43, 129, 4, 0, 33];
    let key = certificate.public_key();
    let parameters = key.algorithm.parameters.as_ref();
    if key.algorithm.algorithm == oid::OID_KEY_TYPE_EC_PUBLIC_KEY {
        let curves = [oid::OID_EC_P256, oid::OID_NIST_EC_P384, oid::OID_NIST_EC_P521];
        let is_known = |curve: &Any<'_>| {
            curve.data == P224 || curves.iter().any(|known| known.as_bytes() == curve.data)
        };
        parameters.is_some_and(is_known)
            && key.subject_public_key.data.first() == Some(&UNCOMPRESSED)
    } else if key.algorithm.algorithm == oid::OID_PKCS1_RSAENCRYPTION {
        parameters.is_some_and(|it| it.tag() == Tag::Null) && rsa_bits(certificate).is_some()
    } else {
        true
    }
}
