//! Signs certificates as kubeadm does: one again for a new key, and a new CA.
//!
//! The old subject and the CA's are copied byte for byte. rcgen would write them anew, and keeps
//! only one of a repeated attribute, such as a second group or a second `DC`.

use std::time::{Duration, SystemTime};

use rustls::SignatureScheme;
use rustls::sign::{Signer, SigningKey};
use x509_parser::oid_registry::{OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_SUBJECT_ALT_NAME};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate};
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::{DERWriter, Tag, construct_der};

use crate::certificate::{Key, Pair};
use crate::{Certificate, Error, clock, crypto};

/// kubeadm's allowance for slow clocks.
const BACKDATE: Duration = Duration::from_mins(5);
/// The one that Go picks for each kind of key, with its identifier.
const SIGNATURES: [(SignatureScheme, &[u64]); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113_549, 1, 1, 11]),
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[1, 2, 840, 10_045, 4, 3, 2]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10_045, 4, 3, 3]),
    (SignatureScheme::ECDSA_NISTP521_SHA512, &[1, 2, 840, 10_045, 4, 3, 4]),
    (SignatureScheme::ED25519, &[1, 3, 101, 112]),
];

/// The last number of an identifier under 2.5.29, whether it is critical, and its DER.
type Extension = (u64, bool, Vec<u8>);

/// What a certificate says. The names and the key are DER.
struct Draft<'a> {
    issuer: &'a [u8],
    subject: &'a [u8],
    public_key: &'a [u8],
    not_before: SystemTime,
    not_after: SystemTime,
    extensions: Vec<Extension>,
}

/// With the subject, the names and the uses of `old`, and an end that is `lifetime` after `now`.
pub(crate) fn reissue(
    old: &Certificate,
    key: Key,
    ca: &Pair,
    now: SystemTime,
    lifetime: Duration,
) -> Result<Pair, Error> {
    let provider = crypto::provider();
    let certificate = certify(old, &key.public_key(&provider)?, ca, now, now + lifetime)?;
    Pair::new(certificate, key, &provider)
}

/// The same for a key that is elsewhere. `public_key` is a DER SubjectPublicKeyInfo.
pub(crate) fn certify(
    old: &Certificate,
    public_key: &[u8],
    ca: &Pair,
    now: SystemTime,
    not_after: SystemTime,
) -> Result<Certificate, Error> {
    let (old, issuer) = (parse(old)?, parse(&ca.certificate)?);
    let draft = Draft {
        issuer: issuer.subject().as_raw(),
        subject: old.subject().as_raw(),
        public_key,
        not_before: now - BACKDATE,
        not_after,
        extensions: extensions(&old, &issuer),
    };
    draft.sign(&*ca.for_rustls.key)
}

/// A self-signed CA with this common name.
pub(crate) fn new_ca(
    name: &str,
    key: Key,
    now: SystemTime,
    lifetime: Duration,
) -> Result<Pair, Error> {
    let provider = crypto::provider();
    let public_key = key.public_key(&provider)?;
    let subject = construct_der(|der| {
        der.write_sequence(|names| {
            names.next().write_set(|set| {
                set.next().write_sequence(|fields| {
                    fields.next().write_oid(&ObjectIdentifier::from_slice(&[2, 5, 4, 3]));
                    fields.next().write_utf8_string(name);
                });
            });
        });
    });
    let also_signs_certificates = construct_der(|der| der.write_bitvec_bytes(&[0b1010_0100], 6));
    let is_a_ca = construct_der(|der| der.write_sequence(|it| it.next().write_bool(true)));
    let key_id = construct_der(|der| der.write_bytes(&crypto::sha256(&public_key)[..20]));
    let draft = Draft {
        issuer: &subject,
        subject: &subject,
        public_key: &public_key,
        not_before: now - BACKDATE,
        not_after: now + lifetime,
        extensions: vec![
            (15, true, also_signs_certificates),
            (19, true, is_a_ca),
            (14, false, key_id),
        ],
    };
    Pair::new(draft.sign(&*key.for_rustls(&public_key, &provider)?)?, key, &provider)
}

/// How this key signs, and the identifier of that.
pub(super) fn signer(key: &dyn SigningKey) -> Result<(Box<dyn Signer>, &'static [u64]), Error> {
    let choose = |(scheme, identifier)| Some((key.choose_scheme(&[scheme])?, identifier));
    let chosen = SIGNATURES.into_iter().find_map(choose);
    chosen.ok_or_else(|| Error::invalid("the CA's key is of a kind that cannot sign here"))
}

impl Draft<'_> {
    fn sign(&self, key: &dyn SigningKey) -> Result<Certificate, Error> {
        let (signer, identifier) = signer(key)?;
        let algorithm = construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_oid(&ObjectIdentifier::from_slice(identifier));
                if signer.scheme() == SignatureScheme::RSA_PKCS1_SHA256 {
                    fields.next().write_null();
                }
            });
        });
        let serial = crypto::random::<16>()?;
        let signed = construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_tagged(Tag::context(0), |version| version.write_u8(2));
                fields.next().write_bigint_bytes(&serial, true);
                fields.next().write_der(&algorithm);
                fields.next().write_der(self.issuer);
                fields.next().write_sequence(|validity| {
                    write_time(validity.next(), self.not_before);
                    write_time(validity.next(), self.not_after);
                });
                fields.next().write_der(self.subject);
                fields.next().write_der(self.public_key);
                fields
                    .next()
                    .write_tagged(Tag::context(3), |der| write_extensions(der, &self.extensions));
            });
        });
        let signature = signer.sign(&signed).map_err(Error::crypto)?;
        let certificate = construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_der(&signed);
                fields.next().write_der(&algorithm);
                fields.next().write_bitvec_bytes(&signature, 8 * signature.len());
            });
        });
        Certificate::from_chain(vec![certificate.into()])
    }
}

/// In Go's order.
fn extensions(old: &X509Certificate<'_>, issuer: &X509Certificate<'_>) -> Vec<Extension> {
    let copied = |number, identifier| {
        let found = old.extensions().iter().find(|it| it.oid == identifier)?;
        Some((number, found.critical, found.value.to_vec()))
    };
    let signs_and_enciphers = construct_der(|der| der.write_bitvec_bytes(&[0b1010_0000], 3));
    let is_no_ca = construct_der(|der| der.write_sequence(|_| ()));
    let issuers_key = issuer.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(identifier) => Some(construct_der(|der| {
            der.write_sequence(|fields| {
                fields
                    .next()
                    .write_tagged_implicit(Tag::context(0), |it| it.write_bytes(identifier.0));
            });
        })),
        _ => None,
    });
    let all = [
        Some((15, true, signs_and_enciphers)),
        copied(37, OID_X509_EXT_EXTENDED_KEY_USAGE),
        Some((19, true, is_no_ca)),
        issuers_key.map(|value| (35, false, value)),
        copied(17, OID_X509_EXT_SUBJECT_ALT_NAME),
    ];
    all.into_iter().flatten().collect()
}

fn write_extensions(der: DERWriter<'_>, extensions: &[Extension]) {
    der.write_sequence(|list| {
        for (number, is_critical, value) in extensions {
            list.next().write_sequence(|fields| {
                fields.next().write_oid(&ObjectIdentifier::from_slice(&[2, 5, 29, *number]));
                if *is_critical {
                    fields.next().write_bool(true);
                }
                fields.next().write_bytes(value);
            });
        }
    });
}

/// RFC 5280 has two digits for the year until 2049, and no part of a second.
fn write_time(der: DERWriter<'_>, time: SystemTime) {
    let seconds = clock::to_unix(clock::clamp(time)).as_secs();
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    match UTCTime::from_datetime_opt(time.into()) {
        Some(short) => der.write_utctime(&short),
        None => der.write_generalized_time(&GeneralizedTime::from_datetime(time.into())),
    }
}

fn parse(certificate: &Certificate) -> Result<X509Certificate<'_>, Error> {
    let der = certificate.chain().first().map(AsRef::as_ref).unwrap_or_default();
    Ok(X509Certificate::from_der(der).map_err(Error::crypto)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificate::samples::{CA, ips, issue};
    use crate::certificate::{KeyAlgorithm, Profile, Trust, VerifyChain};

    #[test]
    fn what_a_new_ca_signs_verifies_under_it_alone() {
        let (now, day) = (SystemTime::now(), Duration::from_hours(24));
        let old = issue(&ips(&[1]), now, day).certificate;
        let trust = |ca: &Pair| Trust::new(ca.certificate.chain().to_vec(), &crypto::provider());
        for algorithm in [KeyAlgorithm::Rsa2048, KeyAlgorithm::EcdsaP256, KeyAlgorithm::EcdsaP384] {
            let ca = new_ca("new", algorithm.generate().unwrap(), now, day).unwrap();
            assert_eq!((ca.certificate.subject(), ca.certificate.is_authority()), ("CN=new", true));
            let leaf = certify(&old, old.public_key(), &ca, now, now + day).unwrap();
            let verifies = |ca| trust(ca).unwrap().verify(&leaf, Profile::SERVING, now).is_ok();
            assert_eq!([&ca, &CA.0].map(verifies), [true, false], "{algorithm}");
        }
    }

    #[test]
    fn only_the_key_and_the_dates_are_new() {
        let old = issue(&ips(&[1, 2]), SystemTime::UNIX_EPOCH, BACKDATE).certificate;
        let trust = Trust::new(CA.0.certificate.chain().to_vec(), &crypto::provider()).unwrap();
        let (now, year) = (clock::from_unix(1_800_000_000), Duration::from_hours(365 * 24));
        for (name, algorithm, lifetime, label) in [
            ("RSA", KeyAlgorithm::Rsa2048, year, "BEGIN RSA PRIVATE KEY"),
            ("ECDSA", KeyAlgorithm::EcdsaP256, year, "BEGIN EC PRIVATE KEY"),
            ("past 2049", KeyAlgorithm::EcdsaP384, 30 * year, "BEGIN EC PRIVATE KEY"),
        ] {
            let pair = reissue(&old, algorithm.generate().unwrap(), &CA.0, now, lifetime).unwrap();
            let new = &pair.certificate;
            assert_eq!((new.subject(), new.names()), (old.subject(), old.names()), "{name}");
            assert_eq!((new.not_before(), new.not_after()), (now - BACKDATE, now + lifetime));
            assert_eq!(KeyAlgorithm::of(new), Some(algorithm), "{name}");
            assert!(pair.key.to_pem().contains(label), "{name}");
            assert!(trust.verify(new, Profile::SERVING, now).is_ok(), "{name}");
            assert!(!new.allows(Profile::CLIENT), "{name}");
        }
    }
}
