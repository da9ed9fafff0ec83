//! The lock, and the single steps from which every change to the folder is made.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink,
};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::names::SCRATCH;
use crate::certificate::Profile;
use crate::{Error, ErrorKind, files};

/// A folder in which no other manager is writing this profile's files.
pub(super) struct Disk {
    path: PathBuf,
    pub(super) profile: &'static Profile,
    /// `None` while the lock file cannot be made. Nothing is written until it can.
    lock: Option<Lock>,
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
    pub(crate) name: String,
    pub(crate) text: Zeroizing<String>,
    pub(crate) access: Access,
}

impl KeptFile {
    pub(crate) fn private(name: impl Into<String>, text: Zeroizing<String>) -> Self {
        Self { name: name.into(), text, access: Access::OWNER }
    }

    pub(crate) fn public(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), text: text.into(), access: Access::EVERYONE }
    }
}

impl Access {
    pub(crate) const OWNER: Self = Self { mode: 0o600, group: None };
    const EVERYONE: Self = Self { mode: 0o644, group: None };
}

impl Disk {
    /// Creates the folder if it is missing, and takes the profile's lock in it.
    pub(super) fn lock(path: &Path, profile: &'static Profile) -> Result<Self, Error> {
        let mut disk = Self {
            path: path.to_owned(),
            profile,
            lock: None,
            #[cfg(test)]
            steps_left: None.into(),
        };
        let needs_file = profile.lock_file.is_some();
        match disk.relock() {
            // The pair on a full or read-only disk is still of use.
            Err(error) if error.kind() == ErrorKind::Io && needs_file && path.is_dir() => Ok(disk),
            locked => locked.map(|()| disk),
        }
    }

    /// Takes the lock again if what it was on was removed or replaced under us.
    pub(super) fn relock(&mut self) -> Result<(), Error> {
        let path = self.profile.lock_file.map_or(self.path.clone(), |name| self.path.join(name));
        if self.lock.as_ref().is_some_and(|lock| lock.is_on(&path)) {
            return Ok(());
        }
        let created = DirBuilder::new().recursive(true).mode(0o755).create(&self.path);
        let file = created.and_then(|()| match self.profile.lock_file {
            Some(_) => open_lock_file(&path),
            None => File::open(&path),
        });
        let file = file.map_err(|error| unwritable(&self.path, error))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unwritable(&self.path, error),
            TryLockError::WouldBlock => Error::new(
                ErrorKind::FolderInUse,
                format!(
                    "the certificate folder {} is in use by another kubelet-certs; stop that one, \
                     or choose another folder",
                    self.path.display()
                ),
            ),
        })?;
        self.lock = Some(Lock(file));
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
        #[cfg(target_os = "linux")]
        let flags = OFlags::TMPFILE | OFlags::WRONLY;
        // Other systems have no such file, so the open fails, and the first write is the trial.
        #[cfg(not(target_os = "linux"))]
        let flags = OFlags::WRONLY;
        let trial = open(&self.path, flags | OFlags::CLOEXEC, Mode::empty());
        trial.map_or(Ok(()), |file| give_to_group(&file.into(), group))
    }

    /// Gives `name` this content, whole or not at all, and durably.
    pub(super) fn put(&self, name: &str, text: &str, access: Access) -> Result<(), Error> {
        let scratch = SCRATCH.of(self.profile);
        let written = self.write_new(&scratch, text, access);
        let written = written.and_then(|()| self.rename(&scratch, name));
        if written.is_err() {
            // The first error is the one to report, and the next write removes the scratch file
            // too.
            let _ = self.remove(&scratch);
        }
        written?;
        self.sync()
    }

    /// As `put`, unless the file is already so.
    pub(super) fn ensure(&self, file: &KeptFile) -> Result<(), Error> {
        if self.holds(file) { Ok(()) } else { self.put(&file.name, &file.text, file.access) }
    }

    /// Whether the file is there, with this content and this access.
    pub(super) fn holds(&self, file: &KeptFile) -> bool {
        let path = self.path.join(&file.name);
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

    pub(super) fn hard_link(&self, name: &str, file: &str) -> Result<(), Error> {
        self.remove(name)?;
        self.step(|| fs::hard_link(self.path.join(file), self.path.join(name)))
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
        self.step(|| File::open(&self.path)?.sync_all())
    }

    fn write_new(&self, name: &str, text: &str, access: Access) -> Result<(), Error> {
        self.remove(name)?;
        // `create_new` follows no link, and the file is private from its first moment.
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        let mut file = self.step(|| options.open(self.path.join(name)))?;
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

/// An `flock` on a file or a folder.
struct Lock(File);

impl Lock {
    fn is_on(&self, path: &Path) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        fs::metadata(path).map(identity).ok() == self.0.metadata().map(identity).ok()
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child that the host has just forked shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// It is opened for reading, so that one that exists can be locked on a read-only disk.
fn open_lock_file(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags =
        OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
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
