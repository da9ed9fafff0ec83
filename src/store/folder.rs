//! Changes a certificate folder, in an order that leaves it whole after a crash at any step.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use super::disk::Disk;
use super::names::{self, CURRENT, PENDING, PREVIOUS, REFUSAL, SCRATCH, STATE, Suffix, UPDATED};
use super::reader::Located;
use super::{Access, FolderReader, KeptFile, records};
use crate::certificate::{FolderContents, Pair, Profile, Records};
use crate::{Error, ErrorKind};

/// A locked folder.
pub(crate) struct Folder {
    pub(super) disk: Disk,
    provider: Arc<CryptoProvider>,
    /// Files that it was told to keep in place.
    kept: Vec<KeptFile>,
    options: FolderOptions,
}

/// How a folder is kept.
#[derive(Clone, Copy, Default)]
pub(crate) struct FolderOptions {
    /// Who may read the separate key file, if separate files are wanted.
    pub(crate) split_files: Option<Access>,
    /// A stock kubelet, which takes no lock, owns the folder. None of its files is removed, and no
    /// pair counts but the one that it has linked.
    pub(crate) is_guest: bool,
}

impl Folder {
    /// Locks the folder and changes nothing in it. Also returns the best whole pair that it holds.
    pub(crate) fn open(
        path: &Path,
        profile: &'static Profile,
        provider: Arc<CryptoProvider>,
        options: FolderOptions,
        now: SystemTime,
    ) -> Result<(Self, Option<Pair>), Error> {
        let folder = Self { disk: Disk::lock(path, profile)?, provider, kept: Vec::new(), options };
        let best = if options.is_guest {
            folder.reader().current().ok()
        } else {
            folder.reader().best(now)?.map(|located| located.pair)
        };
        // With a pair to serve, a folder that cannot be written is trouble to report and wait out.
        if best.is_none() {
            folder.disk.check_writable()?;
        }
        if let Some(group) = options.split_files.and_then(|access| access.group) {
            folder.disk.check_group(group)?;
        }
        if let Err(error) = folder.reader().pending()
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("ignoring the saved request: {error}");
        }
        Ok((folder, best))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    pub(crate) fn reader(&self) -> FolderReader<'_> {
        FolderReader {
            path: self.disk.path(),
            profile: self.disk.profile,
            provider: &self.provider,
        }
    }

    /// Reports what the folder holds. One that was removed is made and locked again.
    pub(crate) fn inspect(&mut self) -> Result<FolderContents, Error> {
        self.disk.relock()?;
        let reader = self.reader();
        let linked = reader.current().ok();
        let split = linked.iter().flat_map(|pair| self.split_files(pair)).collect::<Vec<_>>();
        let has_named_key =
            [CURRENT, PREVIOUS, PENDING].into_iter().any(|file| self.disk.has(&self.name(file)));
        Ok(FolderContents {
            is_kubelets_link: reader.is_kubelets_link(),
            has_key_files: has_named_key || !reader.dated().is_empty(),
            records: Records {
                request: reader.pending().ok(),
                refusal: reader.refusal(),
                state: reader.state(),
            },
            lacks_split_files: !split.iter().all(|file| self.disk.holds(file)),
            lacks_kept_files: !self.kept.iter().all(|file| self.disk.holds(file)),
            linked,
        })
    }

    /// Makes `pair` the current one. After a crash or a failure, doing it again finishes the change.
    pub(crate) fn write_pair(&mut self, pair: &Pair, now: SystemTime) -> Result<(), Error> {
        self.disk.relock()?;
        self.place(pair, now)
    }

    /// Saves the records, and removes the files of those that are absent.
    pub(crate) fn write_records(&mut self, records: &Records) -> Result<(), Error> {
        self.disk.relock()?;
        self.disk.remove(&self.name(SCRATCH))?;
        // A refusal is saved before its request is forgotten, so that no crash loses both. A
        // request is saved before the state says that one was made.
        for (file, text) in [
            (REFUSAL, records.refusal.as_ref().map(|it| records::format_refusal(it).into())),
            (PENDING, records.request.as_ref().map(records::format_request)),
            (STATE, records::format_state(&records.state).map(Into::into)),
        ] {
            match text {
                Some(text) => self.disk.ensure(&KeptFile::private(self.name(file), text))?,
                None => self.disk.remove(&self.name(file))?,
            }
        }
        Ok(())
    }

    /// Writes the separate files of the linked pair, if they are wanted.
    pub(crate) fn write_split_files(&mut self) -> Result<(), Error> {
        if self.options.split_files.is_none() {
            return Ok(());
        }
        self.disk.relock()?;
        let files = self.split_files(&self.reader().current()?);
        files.iter().try_for_each(|file| self.disk.ensure(file))
    }

    pub(crate) fn write_kept_files(&mut self) -> Result<(), Error> {
        self.disk.relock()?;
        self.kept.iter().try_for_each(|file| self.disk.ensure(file))
    }

    /// Writes a file now, and from then on reports it if it goes missing or changes.
    pub(crate) fn keep(&mut self, file: KeptFile) -> Result<(), Error> {
        let written = self.disk.relock().and_then(|()| self.disk.ensure(&file));
        self.kept.retain(|kept| kept.name != file.name);
        self.kept.push(file);
        written
    }

    /// Puts `pair` in a dated file behind a relative link, skipping the steps that are done.
    fn place(&self, pair: &Pair, now: SystemTime) -> Result<(), Error> {
        let reader = self.reader();
        let outgoing = reader.follow(CURRENT).ok();
        let holds_pair = |file: &String| {
            reader.read_pair(file).is_ok_and(|found| found.certificate == pair.certificate)
        };
        let linked =
            Some(reader.target(CURRENT)).filter(|file| names::is_dated(reader.profile, file));
        let file = match linked.into_iter().chain(reader.dated().pop()).find(holds_pair) {
            Some(file) => file,
            None => {
                let unused = (0..)
                    .map(|n| names::dated(reader.profile, now, n))
                    .find(|name| !self.disk.has(name));
                let file = unused.unwrap_or_default();
                self.disk.put(&file, &pair.to_pem(), Access::OWNER)?;
                file
            }
        };
        self.link_to(&file)?;
        if self.options.is_guest {
            return Ok(());
        }
        self.disk.remove(&self.name(UPDATED))?;
        self.retire_all_but(&file, outgoing)
    }

    fn link_to(&self, file: &str) -> Result<(), Error> {
        let current = self.name(CURRENT);
        let link = fs::read_link(self.path(&current)).ok();
        if link.as_deref() == Some(Path::new(file)) {
            return Ok(());
        }
        // The kubelet may be staging a link of its own at this moment.
        let staged = self.name(if self.options.is_guest { SCRATCH } else { UPDATED });
        self.disk.link(&staged, file)?;
        if self.options.is_guest && link.is_none() && self.disk.has(&current) {
            // It is a file, and the only copy. A rename would leave a moment with no current pair.
            self.disk.hard_link(&self.name(PREVIOUS), &current)?;
        }
        self.disk.rename(&staged, &current)?;
        self.disk.sync()
    }

    /// Renames the outgoing pair to the previous one, which is the step that a stock kubelet's file
    /// watch notices, and removes the other dated files.
    fn retire_all_but(&self, keep: &str, outgoing: Option<Located>) -> Result<(), Error> {
        let reader = self.reader();
        let mut others = reader.dated();
        others.retain(|file| file != keep);
        let outgoing = outgoing.map(|it| it.file).filter(|file| others.contains(file));
        let newest_whole = || others.iter().rfind(|file| reader.read_pair(file).is_ok()).cloned();
        let previous = outgoing.or_else(newest_whole);
        // The rename comes last, or a crash would leave an older file to be taken for the outgoing.
        for file in others.iter().filter(|file| Some(*file) != previous.as_ref()) {
            self.disk.remove(file)?;
        }
        previous.map_or(Ok(()), |file| self.disk.rename(&file, &self.name(PREVIOUS)))
    }

    fn name(&self, file: Suffix) -> String {
        file.of(self.disk.profile)
    }

    fn split_files(&self, pair: &Pair) -> Vec<KeptFile> {
        let Some(access) = self.options.split_files else {
            return Vec::new();
        };
        // The certificate comes second, as it is the file that consumers watch.
        vec![
            KeptFile { name: self.name(names::SPLIT_KEY), text: pair.key.to_pem(), access },
            KeptFile::public(self.name(names::SPLIT_CERTIFICATE), pair.certificate.to_pem()),
        ]
    }
}
