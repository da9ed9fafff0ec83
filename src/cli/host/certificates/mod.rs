//! Finds a node's certificates, from what its programs really run with. `status`, `bootstrap` and
//! the pods of `--from-nodes` all read a node through this. It writes nothing.

mod client;
mod control_plane;
mod kubelet;
mod serving;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::path::Path;

use zeroize::Zeroizing;

pub(crate) use client::Acceptance;
pub(crate) use kubelet::{Kubelet, Places};
pub(crate) use serving::OneFile;

use super::process::Procfs;
use super::root::Root;
use crate::certificate::pem::Blocks;
use crate::cli::view::{Record, Renewer, Role, Source};
use crate::{Certificate, Error, ErrorKind, crypto, text};

/// The node that this process runs on.
pub(crate) struct Host {
    pub(super) root: Root,
    pub(super) procfs: Procfs,
}

impl Host {
    pub(crate) fn this() -> Self {
        Self { root: Root::of_host(), procfs: Procfs::of_host() }
    }
}

fn record(role: Role, file: &Path, certificate: &Certificate, renewer: Renewer) -> Record {
    in_file(file, Record::new(role, certificate, Source::File, renewer))
}

/// Whether the text that was read for a certificate's key is known not to be that.
fn lacks_its_key(
    certificate: &Certificate,
    key: Result<Zeroizing<String>, Error>,
    is_needed: bool,
) -> bool {
    match key.and_then(|text| Blocks::parse(&text)?.take_key()) {
        Ok(key) => key.is_for_another(certificate.public_key(), &crypto::provider()),
        Err(error) if error.kind() == ErrorKind::NotFound => is_needed,
        Err(error) => error.kind() == ErrorKind::InvalidInput,
    }
}

fn in_file(file: &Path, record: Record) -> Record {
    Record { file: Some(text::printable(&file.to_string_lossy())), ..record }
}
