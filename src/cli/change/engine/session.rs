//! What every part of a run shares.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::caller::Caller;
use super::console::Console;
use super::image::Image;
use super::journal::{Journal, Note};
use super::objects::update_journal;
use crate::cli::client::Client;
use crate::cli::survey::{Chosen, Extras, Observer};
use crate::cli::task::{Access, Component};
use crate::cli::view::View;
use crate::{Error, ErrorKind};

/// The flags that every plan takes.
pub(crate) struct Options {
    /// As the user gave it, so it may be empty.
    pub(crate) image: Image,
    pub(crate) chosen: Chosen,
    pub(crate) extras: Extras,
    /// The most nodes that are changed at once.
    pub(crate) batch: usize,
    /// How long a program has to come back before its change is undone.
    pub(crate) timeout: Duration,
    pub(crate) shows_differences: bool,
    pub(crate) is_dry_run: bool,
    pub(crate) is_confirmed: bool,
    /// For a plan that replaces the caller's own credentials.
    pub(crate) caller: Option<Rc<Caller>>,
}

pub(super) struct Session<'a> {
    pub(super) client: Client,
    pub(super) options: &'a Options,
    pub(super) console: &'a dyn Console,
    pub(super) image: Image,
    pub(super) view: View,
    pub(super) journal: Journal,
    /// What a change needs, by the UID of each Node whose inspection found it possible.
    pub(super) access: HashMap<(String, Component), Access>,
    /// What the next inspection of a node has to see, if it keeps its files in unusual places.
    pub(super) wider_access: HashMap<String, Access>,
}

impl Session<'_> {
    /// With the view, which each of its calls changes.
    pub(super) fn observer(&mut self) -> (Observer<'_>, &mut View) {
        let Options { chosen, extras, .. } = self.options;
        (Observer { client: &self.client, chosen, extras: *extras }, &mut self.view)
    }

    pub(super) fn access_for(&self, node: &str, component: Component) -> Option<&Access> {
        self.access.get(&(self.view.node(node)?.node.uid.clone(), component))
    }

    pub(super) async fn note(&mut self, note: Option<&Note>) -> Result<(), Error> {
        let Some(note) = note else { return Ok(()) };
        let change = |journal: &mut Journal| {
            journal.note(note, &self.view);
            if matches!(note, Note::ApproverInstalled { .. } | Note::MonitorInstalled) {
                self.note_image(journal);
            }
        };
        self.journal = update_journal(&self.client, change).await?;
        Ok(())
    }

    pub(super) fn note_image(&self, journal: &mut Journal) {
        journal.image = Some(self.image.reference.clone());
        journal.image_pull_secrets.clone_from(&self.image.pull_secrets);
    }
}

/// An error that is nobody's wrong input.
pub(super) fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, message)
}
