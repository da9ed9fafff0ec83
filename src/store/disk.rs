//! The lock, and the single steps from which every change to the folder is made.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink,
};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::names::SCRATCH;
use crate::{Error, ErrorKind, files};

/// A folder that no other manager is writing to.
pub(super) struct Disk {
    path: PathBuf,
    /// The folder itself is locked, which needs no file and so works on a full or read-only disk.
    lock: File,
    /// How many more steps succeed, to stand in for a crash.
    #[cfg(test)]
    pub(super) steps_left: std::cell::Cell<Option<usize>>,
}

/// Who may read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) mode: u32,
    /// The group to give it to. With `None` it has the process's.
    pub(crate) group: Option<u32>,
}

/// A file that is written again if it goes missing or changes.
pub(crate) struct KeptFile {
    pub(crate) name: &'static str,
    pub(crate) text: Zeroizing<String>,
    pub(crate) access: Access,
}

impl KeptFile {
    pub(crate) fn private(name: &'static str, text: Zeroizing<String>) -> Self {
        Self { name, text, access: Access::OWNER }
    }

    pub(crate) fn public(name: &'static str, text: String) -> Self {
        Self { name, text: text.into(), access: Access::EVERYONE }
    }
}

impl Access {
    pub(crate) const OWNER: Self = Self { mode: 0o600, group: None };
    const EVERYONE: Self = Self { mode: 0o644, group: None };
}

impl Disk {
    /// Creates the folder if it is missing, and locks it.
    pub(super) fn lock(path: &Path) -> Result<Self, Error> {
        let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
        let lock = created.and_then(|()| File::open(path));
        let lock = lock.map_err(|error| unwritable(path, error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.to_owned(),
                lock,
                #[cfg(test)]
                steps_left: None.into(),
            }),
            Err(TryLockError::Error(error)) => Err(unwritable(path, error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::FolderInUse,
                format!(
                    "the certificate folder {} is in use by another kubelet-certs; stop that one, \
                     or choose another folder",
                    path.display()
                ),
            )),
        }
    }

    /// Takes the folder again if it was removed or replaced under us.
    pub(super) fn relock(&mut self) -> Result<(), Error> {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        if fs::metadata(&self.path).map(identity).ok() != self.lock.metadata().map(identity).ok() {
            *self = Self::lock(&self.path)?;
        }
        Ok(())
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Finds out without writing anything.
    pub(super) fn check_writable(&self) -> Result<(), Error> {
        use rustix::fs::{Access, AtFlags, CWD, accessat};
        let allowed = accessat(CWD, &self.path, Access::WRITE_OK, AtFlags::EACCESS);
        allowed.map_err(|error| unwritable(&self.path, error.into()))
    }

    /// Tries it on a file that has no name, and so leaves the folder as it was.
    pub(super) fn check_group(&self, group: u32) -> Result<(), Error> {
        use rustix::fs::{Mode, OFlags, open};
        let trial =
            open(&self.path, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        trial.map_or(Ok(()), |file| give_to_group(&file.into(), group))
    }

    /// Gives `name` this content, whole or not at all, and durably.
    pub(super) fn put(&self, name: &str, text: &str, access: Access) -> Result<(), Error> {
        let written = self.write_scratch(text, access).and_then(|()| self.rename(SCRATCH, name));
        if written.is_err() {
            // The first error is the one to report, and the next write removes the scratch file
            // too.
            let _ = self.remove(SCRATCH);
        }
        written?;
        self.sync()
    }

    /// As `put`, unless the file is already so.
    pub(super) fn ensure(&self, file: &KeptFile) -> Result<(), Error> {
        if self.holds(file) { Ok(()) } else { self.put(file.name, &file.text, file.access) }
    }

    /// Whether the file is there, with this content and this access.
    pub(super) fn holds(&self, file: &KeptFile) -> bool {
        let path = self.path.join(file.name);
        let has_access = fs::symlink_metadata(&path).is_ok_and(|found| {
            found.mode() & 0o777 == file.access.mode
                && file.access.group.is_none_or(|group| group == found.gid())
        });
        has_access && files::read(&path).is_ok_and(|text| text == file.text)
    }

    pub(super) fn link(&self, name: &str, target: &str) -> Result<(), Error> {
        self.remove(name)?;
        self.step(|| symlink(target, self.path.join(name)))
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.step(|| fs::rename(self.path.join(from), self.path.join(to)))
    }

    pub(super) fn remove(&self, name: &str) -> Result<(), Error> {
        // A read-only file system refuses even to remove what is not there.
        if !self.has(name) {
            return Ok(());
        }
        self.step(|| fs::remove_file(self.path.join(name)))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        fs::symlink_metadata(self.path.join(name)).is_ok()
    }

    pub(super) fn sync(&self) -> Result<(), Error> {
        self.step(|| self.lock.sync_all())
    }

    fn write_scratch(&self, text: &str, access: Access) -> Result<(), Error> {
        self.remove(SCRATCH)?;
        // `create_new` follows no link, and the file is private from its first moment.
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        let mut file = self.step(|| options.open(self.path.join(SCRATCH)))?;
        if let Some(group) = access.group {
            give_to_group(&file, group)?;
        }
        self.step(|| file.set_permissions(Permissions::from_mode(access.mode)))?;
        self.step(|| file.write_all(text.as_bytes()))?;
        self.step(|| file.sync_all())
    }

    fn step<T>(&self, step: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
        #[cfg(test)]
        match self.steps_left.get() {
            Some(0) => return Err(unwritable(&self.path, io::ErrorKind::StorageFull.into())),
            left => self.steps_left.set(left.map(|left| left - 1)),
        }
        step().map_err(|error| unwritable(&self.path, error))
    }
}

impl Drop for Disk {
    /// Closing is not enough while a child that the host has just forked shares the descriptor.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn give_to_group(file: &File, group: u32) -> Result<(), Error> {
    fchown(file, None, Some(group)).map_err(|error| {
        let cure = "make this process a member of that group, or give it CAP_CHOWN";
        Error::new(
            ErrorKind::Io,
            format!("cannot give the key file to group {group}: {error}; {cure}"),
        )
        .caused_by(error)
    })
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    let cure = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
        io::ErrorKind::ReadOnlyFilesystem => "mount it read-write, or choose another",
        io::ErrorKind::PermissionDenied => "run as its owner, or choose another",
        _ => "choose a folder that can be written",
    };
    let path = path.display();
    Error::new(
        ErrorKind::Io,
        format!("cannot write the certificate folder {path}: {error}; {cure}"),
    )
    .caused_by(error)
}
