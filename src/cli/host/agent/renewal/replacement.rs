//! Replaces several files of one folder in a single step, and can take that back in a single step.
//!
//! kubeadm keeps a certificate and its key in two files. A power cut between two renames would
//! leave an API server that cannot start, and so no pod to mend it. So for a while each file is a
//! link through `current`, and it is `current` that is renamed:
//!
//! ```text
//! apiserver.crt -> .kubelet-certs-renewal/current/apiserver.crt
//! .kubelet-certs-renewal/current -> old, and then new
//! ```
//!
//! At every step the files are all old or all new, so whoever finds such links only has to
//! settle them. Every call here blocks, so that no signal can end it half way.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use crate::cli::host::root::Entry;
use crate::files;

/// The name of the folder that has the old and the new files. Two replacements can share a parent.
#[derive(Clone, Copy)]
pub(super) struct Stage(&'static str);

pub(super) struct Replacement {
    folder: Entry,
    stage: Stage,
    /// By their names in the folder.
    files: Vec<(OsString, Zeroizing<String>)>,
}

impl Replacement {
    pub(super) fn new(folder: Entry, stage: Stage) -> Self {
        Self { folder, stage, files: Vec::new() }
    }

    /// The one of `all` that is for this folder, which is added if there is none.
    pub(super) fn of<'a>(all: &'a mut Vec<Self>, folder: &Entry, stage: Stage) -> &'a mut Self {
        let index = all.iter().position(|it| it.folder.name == folder.name).unwrap_or_else(|| {
            all.push(Self::new(folder.clone(), stage));
            all.len() - 1
        });
        &mut all[index]
    }

    pub(super) fn add(&mut self, file: &Path, content: Zeroizing<String>) {
        self.files.push((file.file_name().unwrap_or_default().to_owned(), content));
    }

    /// Writes the new files aside. Readers go on seeing the old ones.
    pub(super) fn stage(&self) -> Result<(), String> {
        self.explained(self.stage.settle(&self.folder.path).and_then(|()| self.write_and_link()))
    }

    pub(super) fn forward(&self) -> Result<(), String> {
        self.explained(self.point("forward", "old"))
    }

    pub(super) fn back(&self) -> Result<(), String> {
        let has_switched =
            fs::read_link(self.staged("current")).is_ok_and(|it| it == Path::new("new"));
        self.explained(if has_switched { self.point("back", "new") } else { Ok(()) })
    }

    /// Keeps the files that readers see, and deletes the others.
    pub(super) fn settle(&self) -> Result<(), String> {
        self.explained(self.stage.settle(&self.folder.path))
    }

    fn write_and_link(&self) -> io::Result<()> {
        let folders = ["", "old", "new"].map(|name| self.staged(name));
        for folder in &folders {
            step(|| fs::create_dir(folder))?;
            // A program need not be root, and the files keep their own modes.
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        for (name, content) in &self.files {
            let (file, new) = (self.folder.path.join(name), self.staged("new").join(name));
            let like = file.metadata().ok();
            step(|| {
                files::replace(&new, &self.staged("draft"), content.as_bytes(), like.as_ref())
            })?;
            if like.is_some() {
                step(|| fs::hard_link(&file, self.staged("old").join(name)))?;
            }
        }
        // The links for both ways are made now, so that going back needs no free space.
        for (link, target) in [("current", "old"), ("forward", "new"), ("back", "old")] {
            step(|| symlink(target, self.staged(link)))?;
        }
        folders.iter().chain([&self.folder.path]).try_for_each(|folder| sync(folder))?;
        for (name, _) in &self.files {
            step(|| symlink(self.stage.through_current(Path::new(name)), self.staged("link")))?;
            step(|| fs::rename(self.staged("link"), self.folder.path.join(name)))?;
        }
        sync(&self.folder.path)
    }

    fn point(&self, link: &str, outgoing: &str) -> io::Result<()> {
        step(|| fs::rename(self.staged(link), self.staged("current")))?;
        sync(&self.staged(""))?;
        // The API server watches the files that it has read, and reloads at any event on them.
        for entry in fs::read_dir(self.staged(outgoing))? {
            let file = entry?.path();
            fs::set_permissions(&file, file.metadata()?.permissions())?;
        }
        Ok(())
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.folder.path.join(self.stage.0).join(name)
    }

    fn explained(&self, outcome: io::Result<()>) -> Result<(), String> {
        outcome.map_err(|error| unwritable(&self.folder, &error))
    }
}

pub(super) fn unwritable(folder: &Entry, error: &io::Error) -> String {
    let cure = "check that they are not immutable, and that the disk is writable and has room";
    format!("cannot replace the files in {}: {error}; {cure}", folder.name.display())
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

impl Stage {
    pub(super) const KUBEADMS: Self = Self(".kubelet-certs-renewal");
    pub(super) const KUBELETS: Self = Self(".kubelet-certs-kubeconfig");

    /// Whether a file is a link that somebody else has made, which a rename would destroy.
    pub(super) fn is_foreign_link(self, file: &Path) -> bool {
        file.is_symlink() && !self.is_our_link(file)
    }

    /// Whether a replacement in this folder was cut off, or is under way.
    pub(super) fn is_in(self, folder: &Entry) -> bool {
        folder.path.join(self.0).exists()
    }

    fn settle(self, folder: &Path) -> io::Result<()> {
        let stage = folder.join(self.0);
        if !stage.exists() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()? {
            let (file, target) =
                (entry.path(), self.through_current(Path::new(&entry.file_name())));
            match self.is_our_link(&file) {
                true if file.exists() => step(|| fs::rename(folder.join(&target), &file))?,
                // There was no such file before.
                true => step(|| fs::remove_file(&file))?,
                false => {}
            }
        }
        sync(folder)?;
        step(|| fs::remove_dir_all(&stage))?;
        sync(folder)
    }

    pub(super) fn is_our_link(self, file: &Path) -> bool {
        let name = Path::new(file.file_name().unwrap_or_default());
        fs::read_link(file).is_ok_and(|target| target == self.through_current(name))
    }

    /// It is relative, because a pod may have the folder at another path.
    fn through_current(self, name: &Path) -> PathBuf {
        Path::new(self.0).join("current").join(name)
    }
}

/// One change of the disk. A test lets only so many succeed, to stand in for a power cut.
fn step(change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    #[cfg(test)]
    STEPS_LEFT.set(STEPS_LEFT.get().checked_sub(1).ok_or(io::ErrorKind::Interrupted)?);
    change()
}

#[cfg(test)]
thread_local! {
    pub(super) static STEPS_LEFT: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}
