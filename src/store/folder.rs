//! Changes a certificate folder, in an order that leaves it whole after a crash at any step.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use super::disk::Disk;
use super::inventory::Located;
use super::names::{self, CURRENT, PENDING, PREVIOUS, REFUSAL, UPDATED};
use super::{Access, Inventory, KeptFile, Pending, records};
use crate::certificate::Pair;
use crate::rotation::Refusal;
use crate::{Error, ErrorKind};

/// A locked folder, and what should be in it.
pub(crate) struct Folder {
    pub(super) disk: Disk,
    provider: Arc<CryptoProvider>,
    current: Option<Pair>,
    /// A pair whose installation failed part of the way, and so may already be behind the link.
    attempted: Option<Pair>,
    kept: Vec<KeptFile>,
    /// Who may read the separate key file, if separate files are wanted.
    split: Option<Access>,
    /// An interrupted change may have left files behind.
    is_untidy: bool,
}

/// What an earlier process, or a kubelet, left in the folder.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) current: Option<Pair>,
    pub(crate) pending: Option<Pending>,
    pub(crate) refusal: Option<Refusal>,
}

impl Folder {
    /// Locks and reads the folder. Nothing in it changes until [`Self::repair`].
    pub(crate) fn open(
        path: &Path,
        provider: Arc<CryptoProvider>,
        split: Option<Access>,
        now: SystemTime,
    ) -> Result<(Self, Found), Error> {
        let disk = Disk::lock(path)?;
        let inventory = Inventory { path, provider: &provider };
        let current = inventory.best(now)?.map(|located| located.pair);
        // With a pair to serve, a folder that cannot be written is trouble to report and wait out.
        if current.is_none() {
            disk.check_writable()?;
        }
        if let Some(Access::Group(group)) = split {
            disk.check_group(group)?;
        }
        let pending = inventory.pending().inspect_err(|error| {
            if error.kind() != ErrorKind::NotFound {
                tracing::warn!("ignoring the saved request: {error}");
            }
        });
        // A crash can come between storing an answer and forgetting its request.
        let stored_key = current.as_ref().map(|pair| pair.certificate.public_key());
        let pending = pending.ok().filter(|it| Some(it.keyed.request.public_key()) != stored_key);
        let found = Found { current: current.clone(), pending, refusal: inventory.refusal() };

        let kept = found.pending.iter().map(|it| KeptFile::private(PENDING, it.to_text()));
        let kept = kept.chain(found.refusal.iter().map(refusal_file)).collect();
        let folder =
            Self { disk, provider, current, attempted: None, kept, split, is_untidy: true };
        Ok((folder, found))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    pub(crate) fn read_pair(&self, name: &str) -> Result<Pair, Error> {
        self.inventory().read_pair(name)
    }

    /// Makes the disk match what should be in it. If another program has put a whole pair behind
    /// the link, that pair stays, and is returned.
    pub(crate) fn repair(&mut self, now: SystemTime) -> Result<Option<Pair>, Error> {
        self.disk.relock()?;
        let on_disk = self.inventory().follow(CURRENT).ok();
        let is = |pair: &Option<Pair>| {
            let both = pair.as_ref().zip(on_disk.as_ref());
            both.is_some_and(|(pair, found)| pair.certificate == found.pair.certificate)
        };
        if is(&self.attempted) {
            // The manager still holds this answer, and its next try finishes the change.
            return Ok(None);
        }
        let is_foreign = on_disk.is_some() && !is(&self.current) && !self.is_untidy;
        if let Some(found) = on_disk.as_ref().filter(|_| is_foreign) {
            self.current = Some(found.pair.clone());
            return Ok(self.current.clone());
        }
        if let Some(pair) = self.current.clone().filter(|_| self.is_untidy || on_disk.is_none()) {
            if !self.is_untidy {
                tracing::warn!(
                    "{} is gone or damaged; writing it again",
                    self.path(CURRENT).display()
                );
            }
            self.place(&pair, now)?;
        }
        self.is_untidy = false;
        self.write_kept().map(|()| None)
    }

    /// Whether the pair that should be current is the one behind the link.
    pub(crate) fn is_linked(&self) -> bool {
        let linked = self.inventory().current().ok().map(|pair| pair.certificate);
        self.current.as_ref().is_none_or(|pair| Some(&pair.certificate) == linked.as_ref())
    }

    /// Has the next repair make `pair` the current one.
    pub(crate) fn hold(&mut self, pair: Pair) -> &mut Self {
        (self.current, self.is_untidy) = (Some(pair), true);
        self
    }

    /// Makes an answer current, and forgets the request and any refusals before it.
    pub(crate) fn install_answer(&mut self, pair: &Pair, now: SystemTime) -> Result<(), Error> {
        self.disk.relock()?;
        self.attempted = Some(pair.clone());
        self.place(pair, now)?;
        self.write_split(pair)?;
        (self.current, self.is_untidy) = (self.attempted.take(), false);
        // The answer is safe by now, and `repair` removes whatever stays behind.
        let _ = [self.forget(REFUSAL), self.forget_request()];
        Ok(())
    }

    pub(crate) fn save_request(&mut self, pending: &Pending) -> Result<(), Error> {
        let saved = self.keep(KeptFile::private(PENDING, pending.to_text()));
        saved.inspect_err(|_| self.kept.retain(|file| file.name != PENDING))
    }

    pub(crate) fn forget_request(&mut self) -> Result<(), Error> {
        // An answer that is given up half installed is not the next repair's to keep.
        self.is_untidy |= self.attempted.take().is_some();
        self.forget(PENDING)
    }

    pub(crate) fn save_refusal(&mut self, refusal: &Refusal) -> Result<(), Error> {
        self.keep(refusal_file(refusal))
    }

    /// Writes a file now, and again whenever a repair finds it changed or gone.
    pub(crate) fn keep(&mut self, file: KeptFile) -> Result<(), Error> {
        let written = self.disk.relock().and_then(|()| self.disk.ensure(&file));
        self.kept.retain(|kept| kept.name != file.name);
        self.kept.push(file);
        written
    }

    fn forget(&mut self, name: &str) -> Result<(), Error> {
        self.kept.retain(|file| file.name != name);
        self.disk.relock()?;
        self.disk.remove(name)
    }

    fn inventory(&self) -> Inventory<'_> {
        Inventory { path: self.disk.path(), provider: &self.provider }
    }

    /// Puts `pair` in a dated file behind a relative link, skipping the steps that are done.
    fn place(&self, pair: &Pair, now: SystemTime) -> Result<(), Error> {
        let inventory = self.inventory();
        let outgoing = inventory.follow(CURRENT).ok();
        let holds_pair = |file: &String| {
            inventory.read_pair(file).is_ok_and(|found| found.certificate == pair.certificate)
        };
        let linked = Some(inventory.target(CURRENT)).filter(|file| names::is_dated(file));
        let file = match linked.into_iter().chain(inventory.dated().pop()).find(holds_pair) {
            Some(file) => file,
            None => {
                let unused = (0..).map(|n| names::dated(now, n)).find(|name| !self.disk.has(name));
                let file = unused.unwrap_or_default();
                self.disk.put(&file, &pair.to_pem(), Access::Owner)?;
                file
            }
        };
        if !std::fs::read_link(self.path(CURRENT)).is_ok_and(|link| link == Path::new(&file)) {
            self.disk.link(UPDATED, &file)?;
            self.disk.rename(UPDATED, CURRENT)?;
            self.disk.sync()?;
        }
        self.disk.remove(UPDATED)?;
        self.retire_all_but(&file, outgoing)
    }

    /// Renames the outgoing pair to the previous one, which is the step that a stock kubelet's file
    /// watch events, and removes the other dated files.
    fn retire_all_but(&self, keep: &str, outgoing: Option<Located>) -> Result<(), Error> {
        let inventory = self.inventory();
        let mut others = inventory.dated();
        others.retain(|file| file != keep);
        let outgoing = outgoing.map(|it| it.file).filter(|file| others.contains(file));
        let newest_whole =
            || others.iter().rfind(|file| inventory.read_pair(file).is_ok()).cloned();
        let previous = outgoing.or_else(newest_whole);
        // The rename comes last, or a crash would leave an older file to be taken for the outgoing.
        for file in others.iter().filter(|file| Some(*file) != previous.as_ref()) {
            self.disk.remove(file)?;
        }
        previous.map_or(Ok(()), |file| self.disk.rename(&file, PREVIOUS))
    }

    fn write_kept(&self) -> Result<(), Error> {
        for name in [PENDING, REFUSAL, names::SCRATCH] {
            if self.kept.iter().all(|file| file.name != name) {
                self.disk.remove(name)?;
            }
        }
        self.kept.iter().try_for_each(|file| self.disk.ensure(file))?;
        self.current.iter().try_for_each(|pair| self.write_split(pair))
    }

    fn write_split(&self, pair: &Pair) -> Result<(), Error> {
        let Some(access) = self.split else {
            return Ok(());
        };
        // The certificate comes second, as it is the file that consumers watch.
        self.disk.ensure(&KeptFile { name: names::SPLIT_KEY, text: pair.key.to_pem(), access })?;
        self.disk.ensure(&KeptFile::public(names::SPLIT_CERTIFICATE, pair.certificate.to_pem()))
    }
}

fn refusal_file(refusal: &Refusal) -> KeptFile {
    KeptFile::private(REFUSAL, records::format_refusal(refusal).into())
}
