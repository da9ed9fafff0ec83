//! The operator's own CA.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;

use crate::certificate::pem::Blocks;
use crate::certificate::{Pair, Profile, Recipient, VerifyChain, parse_bundle};
use crate::cli::change::plans::SHORTEST_LIFE;
use crate::cli::task::LONGEST_OUTCOME;
use crate::{Certificate, Error, Name, crypto, signer, text};

/// What an agent's report needs besides a sealed key, or a certificate and its endorsement.
const ROOM: usize = 400;
const LONGEST_ENDORSEMENT: usize = 700;

#[derive(Args)]
pub(super) struct GivenFlags {
    /// Your own CA's certificate, in place of a new one
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca_cert: Option<PathBuf>,
    /// Its key, which reaches the control-plane nodes encrypted
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
}

impl GivenFlags {
    pub(super) fn read(self) -> Result<Option<Pair>, Error> {
        let Some((cert_file, key_file)) = self.ca_cert.zip(self.ca_key) else { return Ok(None) };
        let chain = Blocks::read(&cert_file)?.certificates;
        let certificate =
            Certificate::from_chain(chain).map_err(|it| it.about(cert_file.display()))?;
        let key = Blocks::read(&key_file)?.take_key();
        let pair = key.and_then(|key| Pair::new(certificate, key, &crypto::provider()));
        let pair = pair.map_err(|error| error.about(key_file.display()))?;
        check(&pair, SystemTime::now()).map_err(|error| error.about(cert_file.display()))?;
        Ok(Some(pair))
    }
}

fn check(ca: &Pair, now: SystemTime) -> Result<(), Error> {
    let certificate = &ca.certificate;
    let longest = (certificate.to_pem().len() + LONGEST_ENDORSEMENT)
        .max(ca.seal(&Recipient::generate()?.public_key())?.len());
    let fault = if certificate.chain().len() > 1 {
        "it has several certificates, and the controller manager signs with only one; give the CA's \
         own alone"
            .to_owned()
    } else if !certificate.is_authority() {
        "it is no CA; give one with basicConstraints CA:TRUE".to_owned()
    } else if now < certificate.not_before() {
        format!("it is not valid until {}; wait for that", text::time(certificate.not_before()))
    } else if now + SHORTEST_LIFE > certificate.not_after() {
        format!("it ends at {}; give one that lasts", text::moment(certificate.not_after(), now))
    } else if longest + ROOM > LONGEST_OUTCOME {
        "it is too large to pass between nodes; give one with a key of at most 4096 bits, and a \
         certificate of at most 2 KB"
            .to_owned()
    } else {
        return check_signs(ca, now);
    };
    Err(Error::invalid(fault))
}

/// Has it sign one certificate of each kind that the cluster needs.
fn check_signs(ca: &Pair, now: SystemTime) -> Result<(), Error> {
    let trust = parse_bundle(&ca.certificate.to_pem())?;
    let model = signer::Authority::generate("model")?;
    for (profile, names) in
        [(Profile::SERVING, &[Name::Dns("kubernetes".into())][..]), (Profile::CLIENT, &[])]
    {
        let public_key = model.0.certificate.public_key();
        let terms = signer::Terms {
            profile,
            node_name: "a",
            names,
            public_key,
            not_before: now,
            not_after: now,
        };
        let leaf = signer::certify(&model.issue(&terms)?, public_key, ca, now, now)?;
        if trust.verify(&leaf, profile, now).is_err() {
            return Err(Error::invalid(
                "a certificate that it signs for the cluster would not verify; give a CA that may \
                 sign for servers and clients of any name",
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose,
    };

    use super::*;

    #[test]
    fn a_ca_that_could_not_serve_the_cluster_is_refused() {
        type Twist = fn(&mut CertificateParams);
        let cases: &[(&str, Twist, &str)] = &[
            ("a good one", |_| {}, ""),
            ("no CA", |it| it.is_ca = IsCa::NoCa, "it is no CA"),
            ("ended", |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1), "it ends at"),
            ("not begun", |it| it.not_before = rcgen::date_time_ymd(4000, 1, 1), "not valid until"),
            (
                "it may not sign",
                |it| it.key_usages = vec![KeyUsagePurpose::CrlSign],
                "would not verify",
            ),
            (
                "it is for other names",
                |it| {
                    let permitted_subtrees = vec![GeneralSubtree::DnsName("a.example".into())];
                    it.name_constraints = Some(rcgen::NameConstraints {
                        permitted_subtrees,
                        excluded_subtrees: Vec::new(),
                    });
                },
                "would not verify",
            ),
            (
                "huge",
                |it| it.distinguished_name.push(rcgen::DnType::CommonName, "a".repeat(1500)),
                "too large",
            ),
        ];
        for (name, twist, expected) in cases {
            let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            twist(&mut params);
            let pem = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
            let ca = Pair::from_pem(&pem, &crypto::provider()).unwrap();
            let found =
                check(&ca, SystemTime::now()).err().map(|it| it.to_string()).unwrap_or_default();
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{name}: {found}"
            );
        }
    }
}
