//! The signer for a host with no cluster: a CA kept in the certificate folder.

use crate::certificate::Trust;
use crate::clock::Clock;
use crate::signer::{Authority, Terms};
use crate::store::{Folder, KeptFile, names};
use crate::{
    Answer, Certificate, Error, ErrorKind, Progress, Signer, SignerError, SigningRequest, crypto,
    files,
};

pub(crate) struct Standalone {
    authority: Authority,
    clock: Clock,
}

impl Standalone {
    /// Loads the folder's CA, or makes one.
    pub(crate) fn open(folder: &mut Folder, clock: Clock) -> Result<Self, Error> {
        refuse_foreign_ca(folder)?;
        let authority = match folder.reader().read_pair(names::CA_PAIR) {
            Ok(pair) => Authority(pair),
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            Err(error) => {
                if error.kind() != ErrorKind::NotFound || folder.path(names::CA).exists() {
                    tracing::warn!(
                        "making a new standalone CA, so give clients the new ca.crt: {error}"
                    );
                }
                Authority::generate(Certificate::STANDALONE_ISSUER)?
            }
        };
        folder.keep(KeptFile::private(names::CA_PAIR, authority.0.to_pem()))?;
        folder.keep(KeptFile::public(names::CA, authority.0.certificate.to_pem()))?;
        Ok(Self { authority, clock })
    }

    pub(crate) fn trust(&self) -> Result<Trust, Error> {
        Trust::new(self.authority.0.certificate.chain().to_vec(), &crypto::provider())
    }
}

impl Signer for Standalone {
    async fn submit(&self, request: &SigningRequest, _: &Progress) -> Result<Answer, SignerError> {
        Ok(self.authority.answer(&Terms::granting(request, self.clock.wall())))
    }
}

/// `ca.crt` is a common name, and on some nodes the folder's copy is the cluster's CA.
fn refuse_foreign_ca(folder: &Folder) -> Result<(), Error> {
    let path = folder.path(names::CA);
    let is_ours = match files::read(&path) {
        Ok(text) => match Certificate::from_pem(&text) {
            Ok(certificate) => certificate.is_standalone(),
            Err(_) => folder.path(names::CA_PAIR).exists(),
        },
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    is_ours.then_some(()).ok_or_else(|| {
        let message =
            "not the standalone CA, so it is left alone; choose another certificate folder";
        Error::invalid(message).about(path.display())
    })
}
