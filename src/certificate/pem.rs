//! PEM, as people and programs really write it.

use std::path::Path;

use base64::Engine;
use rustls::pki_types::pem::{self, PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::Key;
use crate::{Error, files};

pub(crate) const CERTIFICATE: &str = "CERTIFICATE";
pub(crate) const REQUEST: &str = "CERTIFICATE REQUEST";

/// The blocks of a PEM text, in any order and with anything around them.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) certificates: Vec<CertificateDer<'static>>,
    pub(crate) requests: Vec<Vec<u8>>,
    pub(crate) keys: Vec<Key>,
}

impl Blocks {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > files::LARGEST_FILE {
            return Err(Error::invalid("the PEM text is larger than the limit of 2 MiB"));
        }
        let mut blocks = Self::default();
        for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(tidy(text).as_bytes()) {
            let (kind, der) = section.map_err(describe)?;
            let key = match kind {
                SectionKind::PrivateKey => PrivateKeyDer::Pkcs8(der.into()),
                SectionKind::EcPrivateKey => PrivateKeyDer::Sec1(der.into()),
                SectionKind::RsaPrivateKey => PrivateKeyDer::Pkcs1(der.into()),
                SectionKind::Certificate => {
                    blocks.certificates.push(der.into());
                    continue;
                }
                SectionKind::Csr => {
                    blocks.requests.push(der);
                    continue;
                }
                _ => continue,
            };
            blocks.keys.push(Key::new(key));
        }
        Ok(blocks)
    }

    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&files::read(path)?).map_err(|error| error.about(path.display()))
    }

    /// The first key, which is the one that Go uses.
    pub(crate) fn take_key(&mut self) -> Result<Key, Error> {
        let key = self.keys.drain(..).next();
        key.ok_or_else(|| Error::invalid("there is no unencrypted PRIVATE KEY block"))
    }
}

impl Key {
    pub(crate) fn to_pem(&self) -> Zeroizing<String> {
        let label = match self.der() {
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Zeroizing::new(encode(label, self.der().secret_der()))
    }

    /// `public` and then the key, as one file holds them.
    pub(crate) fn appended_to(&self, public: &str) -> Zeroizing<String> {
        Zeroizing::new([public, &self.to_pem()].concat())
    }
}

/// One block, with 64 characters a line.
pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    // Sized in advance, so that growing leaves no copy of a key behind.
    let mut text = String::with_capacity(2 * (der.len() + label.len()) + 40);
    text.extend(["-----BEGIN ", label, "-----\n"]);
    for line in der.chunks(48) {
        base64::engine::general_purpose::STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text.extend(["-----END ", label, "-----\n"]);
    text
}

/// Removes indentation and stray byte-order marks, and parts blocks that `cat` ran together.
fn tidy(text: &str) -> Zeroizing<String> {
    let mut tidy = Zeroizing::new(String::with_capacity(2 * text.len() + 1));
    for line in text.split(['\n', '\r', '\u{feff}']).map(str::trim) {
        match line.find("----------BEGIN ") {
            Some(at) => tidy.extend([&line[..at + 5], "\n", &line[at + 5..], "\n"]),
            None => tidy.extend([line, "\n"]),
        }
    }
    tidy
}

/// The parser's own messages quote the input, which may be part of a key.
fn describe(error: pem::Error) -> Error {
    Error::invalid(match error {
        pem::Error::MissingSectionEnd { .. } => "a PEM block has no END line, so it was cut short",
        pem::Error::IllegalSectionStart { .. } => "a PEM block's BEGIN line is malformed",
        _ => "a PEM block is encrypted or is not valid base64",
    })
}
