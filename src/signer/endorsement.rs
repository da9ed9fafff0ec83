//! An old CA's word that another is its successor.
//!
//! It is a bare signature, and no cross-signed certificate. So other clients that lack the new CA
//! fail at `rotate-ca switch`, while there is still a way back, and not at `finish`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::reissue::signer;
use crate::certificate::{Pair, Trust};
use crate::{Certificate, Error};

/// In base64.
pub(crate) fn endorse(old: &Pair, new: &Certificate) -> Result<String, Error> {
    let signature = signer(&*old.for_rustls.key)?.0.sign(&statement(new));
    Ok(STANDARD.encode(signature.map_err(Error::crypto)?))
}

pub(crate) fn is_endorsed(new: &Certificate, endorsement: &str, trust: &Trust) -> bool {
    STANDARD.decode(endorsement).is_ok_and(|it| trust.has_signed(&statement(new), &it))
}

/// No certificate starts with these words, so the CA cannot have signed them for another purpose.
fn statement(new: &Certificate) -> Vec<u8> {
    [b"kubelet-certs: the next CA is ".as_slice(), &new.fingerprint()].concat()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::certificate::KeyAlgorithm;
    use crate::crypto;
    use crate::signer::new_ca;

    #[test]
    fn an_endorsement_holds_only_for_its_two_cas() {
        let make = |algorithm: KeyAlgorithm| {
            new_ca("a", algorithm.generate().unwrap(), SystemTime::now(), Duration::ZERO).unwrap()
        };
        let [rsa, ecdsa, new] =
            [KeyAlgorithm::Rsa2048, KeyAlgorithm::EcdsaP256, KeyAlgorithm::EcdsaP384].map(make);
        for (name, signer, trusted, offered, holds) in [
            ("RSA", &rsa, &rsa, &new, true),
            ("ECDSA", &ecdsa, &ecdsa, &new, true),
            ("by itself", &new, &rsa, &new, false),
            ("of another CA", &rsa, &rsa, &ecdsa, false),
        ] {
            let endorsement = endorse(signer, &new.certificate).unwrap();
            let trust = Trust::new(trusted.certificate.chain().to_vec(), &crypto::provider());
            let found = is_endorsed(&offered.certificate, &endorsement, &trust.unwrap());
            assert_eq!(found, holds, "{name}");
        }
    }
}
