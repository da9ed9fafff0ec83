//! Encrypts a private key for one recipient, with HPKE (RFC 9180).
//!
//! The recipient's secret is made for the occasion. A secret that the nodes already share would
//! not do, since it may be the very thing that has leaked.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use rustls::pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::{Certificate, Key, Pair};
use crate::{Error, crypto};

const PURPOSE: &[u8] = b"kubelet-certs: the key of a CA";

/// The secret with which one sealed key can be opened.
pub(crate) struct Recipient(pub(crate) Zeroizing<Vec<u8>>);

impl Recipient {
    pub(crate) fn generate() -> Result<Self, Error> {
        Ok(Self(Zeroizing::new(crypto::random::<32>()?.to_vec())))
    }

    /// In base64.
    pub(crate) fn public_key(&self) -> String {
        STANDARD.encode(X25519::derive_keypair(&self.0).1.to_bytes())
    }

    /// Fails unless `sealed` was made for this recipient, and holds the key of `certificate`.
    pub(crate) fn open(&self, sealed: &str, certificate: &Certificate) -> Result<Pair, Error> {
        let open = || {
            let (header, body) = sealed.split_once('.')?;
            let plain = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519>(
                &OpModeR::Base,
                &X25519::derive_keypair(&self.0).0,
                &Deserializable::from_bytes(&STANDARD.decode(header).ok()?).ok()?,
                PURPOSE,
                &STANDARD.decode(body).ok()?,
                certificate.public_key(),
            );
            PrivateKeyDer::try_from(plain.ok()?).ok()
        };
        let key =
            open().ok_or_else(|| Error::invalid("the CA's key was not sealed for this node"))?;
        Pair::new(certificate.clone(), Key::new(key), &crypto::provider())
    }
}

impl Pair {
    /// The key, as text that only the [`Recipient`] with this public key can read.
    pub(crate) fn seal(&self, recipient: &str) -> Result<String, Error> {
        let seal = || {
            let sealed = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>(
                &OpModeS::Base,
                &Deserializable::from_bytes(&STANDARD.decode(recipient).ok()?).ok()?,
                PURPOSE,
                self.key.der().secret_der(),
                self.certificate.public_key(),
            );
            sealed.ok()
        };
        let (header, body) =
            seal().ok_or_else(|| Error::invalid("the recipient's public key is malformed"))?;
        Ok(format!("{}.{}", STANDARD.encode(header.to_bytes()), STANDARD.encode(body)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificate::samples::CA;
    use crate::signer::Authority;

    #[test]
    fn only_its_recipient_opens_a_sealed_key() {
        let [recipient, stranger] = [(); 2].map(|()| Recipient::generate().unwrap());
        let other = Authority::generate("other").unwrap().0;
        let sealed = CA.0.seal(&recipient.public_key()).unwrap();
        let mut body = STANDARD.decode(sealed.split_once('.').unwrap().1).unwrap();
        let secret = &CA.0.key.der().secret_der()[40..60];
        assert!(!body.windows(secret.len()).any(|window| window == secret));
        body[0] ^= 1;
        let changed = format!("{}.{}", sealed.split_once('.').unwrap().0, STANDARD.encode(body));
        for (name, opener, sealed, ca, opens) in [
            ("the recipient", &recipient, sealed.as_str(), &CA.0, true),
            ("another node", &stranger, &sealed, &CA.0, false),
            ("as another CA's", &recipient, &sealed, &other, false),
            ("changed on the way", &recipient, &changed, &CA.0, false),
            ("nothing", &recipient, "", &CA.0, false),
        ] {
            assert_eq!(opener.open(sealed, &ca.certificate).is_ok(), opens, "{name}");
        }
        for (name, public_key) in [("short", "AAAA"), ("zero", &STANDARD.encode([0; 32]))] {
            assert!(CA.0.seal(public_key).is_err(), "{name}");
        }
    }
}
