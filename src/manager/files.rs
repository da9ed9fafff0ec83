//! The files that a manager reads and writes, for use from async code.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::crypto::CryptoProvider;

use crate::certificate::Trust;
use crate::rotation::{Authorities, Inspection, Kubeconfig};
use crate::store::Folder;
use crate::{Error, files};

/// Everything that an inspection reads.
pub(super) struct Files {
    pub(super) folder: SharedFolder,
    pub(super) signer_ca: Option<SignerCa>,
    pub(super) read_kubeconfig: Option<Box<dyn Fn() -> Kubeconfig + Send + Sync>>,
    pub(super) write_kubeconfig: Option<WriteKubeconfig>,
    pub(super) provider: Arc<CryptoProvider>,
}

/// Has the kubeconfig name the current link. It blocks.
pub(super) type WriteKubeconfig = Box<dyn Fn() -> Result<(), Error> + Send + Sync>;

/// The CAs that answers have to chain to.
pub(super) enum SignerCa {
    File(PathBuf),
    Fixed(Trust),
}

impl Files {
    /// It blocks.
    pub(super) fn inspect_now(&self) -> Inspection {
        // The folder first. A reset that empties it has then had the longest to remove the
        // kubeconfig.
        let folder = self.folder.lock().as_mut().map(Folder::inspect);
        let signer_ca = self.signer_ca.as_ref().map(|signer_ca| match signer_ca {
            SignerCa::File(path) => Trust::read(path, &self.provider),
            SignerCa::Fixed(trust) => Ok(trust.clone()),
        });
        Inspection {
            folder,
            signer_ca: signer_ca.map(|read| read.map(|trust| Authorities(Arc::new(trust)))),
            kubeconfig: self.read_kubeconfig.as_ref().map(|read| read()),
        }
    }

    pub(super) async fn inspect(self: &Arc<Self>) -> Inspection {
        if !self.folder.exists && self.signer_ca.is_none() && self.read_kubeconfig.is_none() {
            return self.inspect_now();
        }
        let files = self.clone();
        files::off_runtime(move || files.inspect_now()).await
    }
}

/// The folder, if there is one. Clones share it.
#[derive(Clone)]
pub(crate) struct SharedFolder {
    /// `None` also once it is closed.
    folder: Arc<Mutex<Option<Folder>>>,
    exists: bool,
}

impl SharedFolder {
    pub(super) fn new(folder: Option<Folder>) -> Self {
        Self { exists: folder.is_some(), folder: Arc::new(Mutex::new(folder)) }
    }

    /// With no folder there is nothing to write, and that is a success.
    pub(crate) async fn write(
        &self,
        work: impl FnOnce(&mut Folder) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        if !self.exists {
            return Ok(());
        }
        let shared = self.clone();
        files::off_runtime(move || shared.lock().as_mut().map_or(Ok(()), work)).await
    }

    /// Unlocks the folder, after waiting for any write that has begun. Later ones do nothing.
    pub(super) fn close(&self) {
        self.lock().take();
    }

    fn lock(&self) -> MutexGuard<'_, Option<Folder>> {
        self.folder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
