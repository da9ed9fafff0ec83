//! Edits of several files, which are made together or not at all.
//!
//! First each file gets a copy to go back to, then a note is written, and only then is a file
//! replaced. The note goes last, so a pod that finds one knows that a change was begun. An undo
//! renames the copies, and so needs no free space. All these names start with a dot and do not end
//! in `.conf`, so the kubelet takes none for a manifest or a drop-in.
//!
//! Every call here blocks, so that no signal can end it half way.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cli::edit::{Setting, is_on};
use crate::cli::host::root::Entry;
use crate::{files, text};

/// The note of 0.1.1, which holds the one setting's former value.
pub(super) const FIRST_NOTE: &str = ".kubelet-certs-previous.json";
const FIRST_DRAFT: &str = ".kubelet-certs-draft";

pub(super) struct Transaction {
    parts: Vec<Part>,
    /// One for each part.
    notes: Vec<Note>,
    first_note: Option<Entry>,
    is_resumed: bool,
}

/// One setting in one file.
pub(super) struct Part {
    pub(super) file: Entry,
    pub(super) setting: Setting,
    pub(super) wanted: Value,
    /// What the program runs with, if it has never loaded the file's value.
    pub(super) running: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    /// What the file had.
    previous: Value,
    /// What the program worked with, which an undo goes back to.
    working: Value,
}

impl Transaction {
    /// Takes up a change that was begun, if there is one. It writes nothing.
    pub(super) fn open(parts: Vec<Part>, first_note: Option<Entry>) -> Result<Self, String> {
        let noted = match (parts.first().and_then(Part::noted), &first_note) {
            (Some(note), _) => Some((read_note::<Vec<Note>>(&note)?, note)),
            (None, Some(note)) => {
                let previous = read_note::<Value>(note)?;
                Some((vec![Note { working: previous.clone(), previous }], note.clone()))
            }
            (None, None) => None,
        };
        let is_resumed = noted.is_some();
        let notes = match noted {
            Some((notes, _)) if notes.len() == parts.len() => notes,
            Some((_, note)) => {
                let name = note.name.display();
                return Err(format!("{name} is the note of another change; finish that first"));
            }
            None => parts.iter().map(Part::note).collect::<Result<_, _>>()?,
        };
        Ok(Self { parts, notes, first_note, is_resumed })
    }

    pub(super) fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether each file has its setting as wanted.
    pub(super) fn is_written(&self) -> bool {
        self.parts.iter().all(|part| part.value().is_ok_and(|value| part.is_wanted(&value)))
    }

    /// Whether there is nothing to edit, to load or to finish.
    pub(super) fn is_needless(&self) -> bool {
        !self.is_resumed && self.each().all(|(part, note)| part.is_wanted(&note.working))
    }

    pub(super) fn was_never_loaded(&self) -> bool {
        self.notes.iter().any(|note| note.previous != note.working)
    }

    /// How the program behaves after an undo. The first edit decides that.
    pub(super) fn was_on(&self) -> bool {
        self.notes.first().is_some_and(|note| is_on(&note.working))
    }

    pub(super) fn has_touched_a_file(&self) -> bool {
        self.each().any(|(part, note)| part.value().is_ok_and(|value| value != note.previous))
    }

    pub(super) fn previous(&self) -> Vec<Value> {
        self.notes.iter().map(|note| note.previous.clone()).collect()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Entry> {
        self.parts.iter().map(|part| &part.file)
    }

    pub(super) fn names(&self) -> String {
        text::list(self.files().map(|file| file.name.display()))
    }

    /// The folders that it writes to, by their paths on the host.
    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.files().chain(&self.first_note).filter_map(|file| file.name.parent())
    }

    /// Works out each edit and its undo, and writes nothing.
    pub(super) fn rehearse(&self) -> Result<(), String> {
        self.each().try_for_each(|(part, note)| {
            let text = part.text()?;
            part.edited(&text).and(part.with(&text, &note.working)).map(drop)
        })
    }

    /// Puts aside all that an undo needs.
    pub(super) fn begin(&self) -> Result<(), String> {
        for (part, note) in self.each() {
            let copy = part.beside("before");
            if !(self.is_resumed && copy.exists()) {
                part.write(&copy, "draft", &part.with(&part.text()?, &note.working)?)?;
            }
        }
        let Some(first) = self.parts.first() else { return Ok(()) };
        first.write(&first.beside("note"), "draft", &json!(self.notes).to_string())
    }

    /// Edits each file as it is now, so that nobody else's change is lost.
    pub(super) fn apply(&self) -> Result<(), String> {
        self.parts.iter().try_for_each(|part| part.update(|text| part.edited(text)))
    }

    /// Goes on after a failure, so that as much as possible is as it was.
    pub(super) fn undo(&self) -> Result<(), String> {
        let outcomes = self.each().map(|(part, note)| part.undo(&note.working));
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }

    pub(super) fn clean_up(&self) {
        let mut paths = Vec::new();
        for part in &self.parts {
            paths.extend(["draft", "after", "before"].map(|suffix| part.beside(suffix)));
        }
        if let Some(note) = &self.first_note {
            paths.extend([note.path.with_file_name(FIRST_DRAFT), note.path.clone()]);
        }
        paths.extend(self.parts.first().map(|part| part.beside("note")));
        for path in paths.iter().filter(|path| path.exists()) {
            if let Err(error) = fs::remove_file(path).and_then(|()| sync_folder_of(path)) {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }

    fn each(&self) -> impl Iterator<Item = (&Part, &Note)> {
        self.parts.iter().zip(&self.notes)
    }
}

impl Part {
    fn note(&self) -> Result<Note, String> {
        let previous = self.value()?;
        let unloaded = self.running.clone().filter(|it| is_on(it) != is_on(&previous));
        let working = unloaded.filter(|_| self.is_wanted(&previous));
        Ok(Note { working: working.unwrap_or_else(|| previous.clone()), previous })
    }

    fn noted(&self) -> Option<Entry> {
        let path = self.beside("note");
        let name = self.file.name.with_file_name(path.file_name()?);
        Some(Entry { name, metadata: path.symlink_metadata().ok()?, path })
    }

    fn undo(&self, working: &Value) -> Result<(), String> {
        let copy = Entry { path: self.beside("before"), ..self.file.clone() };
        let before = strict_text(&copy);
        let edited = before.clone().and_then(|before| self.edited(&before));
        // Somebody else's change is kept if there is room to write the file.
        if edited.is_err() || edited != self.text() {
            let outcome = self.update(|text| self.with(text, working));
            if outcome.is_ok() || before.is_err() {
                return outcome;
            }
        }
        let renamed = fs::rename(&copy.path, &self.file.path);
        renamed.and_then(|()| sync_folder_of(&copy.path)).map_err(|error| self.unwritable(&error))
    }

    /// A CA file that somebody else has named is as good as ours.
    fn is_wanted(&self, value: &Value) -> bool {
        is_on(value) == is_on(&self.wanted)
    }

    fn edited(&self, text: &str) -> Result<String, String> {
        if self.is_wanted(&self.read(text)?) {
            return Ok(text.to_owned());
        }
        self.with(text, &self.wanted)
    }

    fn update(&self, edit: impl Fn(&str) -> Result<String, String>) -> Result<(), String> {
        let text = self.text()?;
        let edited = edit(&text)?;
        if edited == text { Ok(()) } else { self.write(&self.file.path, "after", &edited) }
    }

    fn value(&self) -> Result<Value, String> {
        self.read(&self.text()?)
    }

    fn read(&self, text: &str) -> Result<Value, String> {
        self.setting.read(text).map_err(|error| format!("{}: {error}", self.file.name.display()))
    }

    fn with(&self, text: &str, value: &Value) -> Result<String, String> {
        let edited = self.setting.write(text, value);
        edited.map_err(|error| format!("{}: {error}", self.file.name.display()))
    }

    fn text(&self) -> Result<String, String> {
        strict_text(&self.file)
    }

    /// Atomically, and with the file's owner and mode.
    fn write(&self, path: &Path, draft: &str, text: &str) -> Result<(), String> {
        let written = self.file.path.symlink_metadata().and_then(|like| {
            files::replace(path, &self.beside(draft), text.as_bytes(), Some(&like))
        });
        written.map_err(|error| self.unwritable(&error))
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let name = self.file.path.file_name().unwrap_or_default().to_string_lossy();
        self.file.path.with_file_name(format!(".kubelet-certs-{name}.{suffix}"))
    }

    fn unwritable(&self, error: &io::Error) -> String {
        let cure = "check that it is not immutable, and that its disk is writable and has room";
        format!("cannot replace {}: {error}; {cure}", self.file.name.display())
    }
}

fn read_note<T: serde::de::DeserializeOwned>(note: &Entry) -> Result<T, String> {
    let damaged = |_| format!("the note {} is damaged; remove it", note.name.display());
    serde_json::from_str(&strict_text(note)?).map_err(damaged)
}

/// A text that is to be written back cannot have its bytes replaced or converted.
fn strict_text(file: &Entry) -> Result<String, String> {
    let bytes = file.bytes().map_err(|unreadable| unreadable.to_string())?;
    let other = |_| format!("{}: it is not UTF-8; save it as that", file.name.display());
    str::from_utf8(&bytes).map(str::to_owned).map_err(other)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
