//! The one file that a pod edits on its node, and the note that says what it held before.
//!
//! Every call here blocks, so that no signal can end an edit half way.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::cli::rollout::edit::Setting;
use crate::{Error, ErrorKind, files};

const NOTE: &str = ".kubelet-certs-previous.json";
const DRAFT: &str = ".kubelet-certs-draft";

pub(super) struct HostFile {
    pub(super) setting: Setting,
    /// Its path on the host, for messages.
    pub(super) name: PathBuf,
    /// Its path as this process sees it.
    pub(super) path: PathBuf,
    /// Holds the note and the draft. For a manifest it is the folder above, since the kubelet
    /// runs what lies in the manifest's own.
    pub(super) scratch: PathBuf,
}

impl HostFile {
    pub(super) fn text(&self) -> Result<String, Error> {
        let metadata = self.metadata()?;
        if !metadata.is_file() || metadata.len() > files::LARGEST_FILE as u64 {
            return Err(self.invalid("it is a link, or no small file; make the change by hand"));
        }
        let bytes = fs::read(&self.path).map_err(|error| self.failed("read", &error))?;
        String::from_utf8(bytes).map_err(|_| self.invalid("it is not UTF-8; save it as that"))
    }

    pub(super) fn value(&self) -> Result<Value, Error> {
        self.setting.read(&self.text()?).map_err(|error| error.about(self.name.display()))
    }

    /// Edits the file as it is now, so that nobody else's change is lost. Returns whether that
    /// changed it.
    pub(super) fn set(&self, value: &Value) -> Result<bool, Error> {
        let text = self.text()?;
        let edited = self.setting.write(&text, value);
        let edited = edited.map_err(|error| error.about(self.name.display()))?;
        if edited == text {
            return Ok(false);
        }
        let written = self.replace(&self.path, &edited, Some(&self.metadata()?));
        written.map_err(|error| self.failed("replace", &error))?;
        Ok(true)
    }

    /// The value from before an edit that was begun and not finished.
    pub(super) fn noted(&self) -> Result<Option<Value>, Error> {
        match fs::read(self.scratch.join(NOTE)) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|_| {
                self.invalid(&format!("the note {NOTE} near it is damaged; remove that"))
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failed("read the note about", &error)),
        }
    }

    pub(super) fn note(&self, previous: &Value) -> Result<(), Error> {
        let written = self.replace(&self.scratch.join(NOTE), &previous.to_string(), None);
        written.map_err(|error| self.failed("write a note about", &error))
    }

    pub(super) fn remove_note(&self) {
        if let Err(error) = fs::remove_file(self.scratch.join(NOTE)) {
            tracing::warn!("{}", self.failed("remove the note about", &error));
        }
    }

    /// Atomically, and with the owner and the mode of `like`.
    fn replace(&self, path: &Path, text: &str, like: Option<&Metadata>) -> io::Result<()> {
        files::replace(path, &self.scratch.join(DRAFT), text.as_bytes(), like)
    }

    fn metadata(&self) -> Result<Metadata, Error> {
        fs::symlink_metadata(&self.path).map_err(|error| self.failed("read", &error))
    }

    fn invalid(&self, message: &str) -> Error {
        Error::invalid(message).about(self.name.display())
    }

    fn failed(&self, verb: &str, error: &io::Error) -> Error {
        let name = self.name.display();
        let cure = "check that it is root's, on a writable disk with some room";
        Error::new(ErrorKind::Io, format!("cannot {verb} {name}: {error}; {cure}"))
    }
}
