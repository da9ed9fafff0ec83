//! What is written to the folder, and what becomes of one that somebody else has changed.

use std::time::Duration;

use super::folder_view::Emptied;
use super::work::Work;
use super::{Action, Rotation, Write};
use crate::backoff::Retry;
use crate::certificate::{Fault, FolderContents, Pair, Records, SavedState};
use crate::clock::Now;
use crate::condition::Condition;
use crate::{Error, Reason};

impl Rotation {
    /// Whether there is a certificate, and it is the one behind the link.
    pub(crate) fn is_on_disk(&self) -> bool {
        self.certificate().is_some() && self.certificate() == self.folder.linked.as_ref()
    }

    /// Whether the separate files, if any are wanted, are those of the linked pair.
    pub(crate) fn has_split_files(&self) -> bool {
        !self.folder.lacks_split_files
    }

    pub(super) fn next_side_file_write(&self, now: Now) -> Option<Write> {
        self.owed_side_file_write(now).filter(|_| now.mono >= self.folder.side_file_retry.next())
    }

    pub(super) fn next_write(&self, now: Now) -> Option<Write> {
        self.owed_write(now).filter(|_| self.folder.may_write(now))
    }

    pub(super) fn begin_write(&mut self, write: &Write) {
        if let (Write::Pair(pair), Work::Storing { answer, is_accepted, .. }) =
            (write, &mut self.work)
        {
            *is_accepted |= pair.certificate == answer.certificate;
        }
        self.folder.writing = Some(write.clone());
    }

    pub(super) fn written(&mut self, now: Now, outcome: Result<(), Error>) {
        let Some(write) = self.folder.writing.take() else {
            return;
        };
        match (write, outcome) {
            (Write::Pair(pair), Ok(())) => {
                self.folder.recover();
                if self.is_answer(&pair) {
                    self.answer_stored(now);
                }
                self.folder.linked = Some(pair.certificate);
                self.folder.has_key_files = true;
                self.folder.emptied = None;
                self.folder.must_rewrite_pair = false;
                self.folder.lacks_split_files = true;
                self.folder.side_file_retry = Retry::default();
            }
            (Write::Records(records), Ok(())) => {
                self.folder.recover();
                self.folder.has_key_files =
                    records.request.is_some() || self.folder.linked.is_some();
                self.folder.records = *records;
                self.folder.must_rewrite_records = false;
                self.request_saved();
            }
            (Write::Pair(_) | Write::Records(_), Err(error)) => {
                if self.work.waits_for_disk() {
                    self.outbox.push_back(Action::CountFailure(Reason::StoreFailed));
                }
                self.folder_failed(now, &error);
                // It may have got as far as the link, which must not be taken for another's change.
                self.inspect_next();
            }
            (Write::SplitFiles, Ok(())) => self.folder.lacks_split_files = false,
            (Write::KeptFiles, Ok(())) => self.folder.lacks_kept_files = false,
            (Write::Kubeconfig, Ok(())) => self.folder.must_write_kubeconfig = false,
            (Write::SplitFiles | Write::KeptFiles | Write::Kubeconfig, Err(error)) => {
                self.folder.side_file_trouble = Some(Condition::new(Reason::StoreFailed, error));
                self.folder.side_file_retry.fail(now.mono, self.rng.f64(), None);
            }
        }
    }

    pub(super) fn folder_failed(&mut self, now: Now, error: &Error) {
        self.folder.trouble = Some(Condition::new(Reason::StoreFailed, error));
        self.folder.retry.fail(now.mono, self.rng.f64(), None);
    }

    /// `is_in_same_cluster` is false if the kubeconfig has gone, cannot be read, or has just named
    /// another cluster.
    pub(super) fn folder_inspected(
        &mut self,
        now: Now,
        contents: Result<FolderContents, Error>,
        is_in_same_cluster: bool,
    ) {
        self.folder.is_inspectable = contents.is_ok();
        let contents = match contents {
            Ok(contents) => contents,
            Err(error) => {
                self.folder.emptied = self.folder.emptied.and(Some(Emptied::Restoring));
                if self.folder.may_write(now) {
                    self.folder_failed(now, &error);
                }
                return;
            }
        };
        let linked_before = self.folder.linked.take();
        let had_key_files = self.folder.has_key_files || self.folder.emptied.is_some();
        self.folder.linked = contents.linked.as_ref().map(|pair| pair.certificate.clone());
        self.folder.has_key_files = contents.has_key_files;
        self.folder.records = contents.records;
        self.folder.lacks_split_files = contents.lacks_split_files;
        self.folder.lacks_kept_files = contents.lacks_kept_files;

        if had_key_files && !contents.has_key_files {
            self.folder_emptied(now, is_in_same_cluster);
        } else {
            self.folder.emptied = None;
            match contents.linked {
                _ if self.folder.linked == linked_before => {}
                Some(pair) if self.is_current(&pair) || self.is_answer(&pair) => {}
                Some(pair) => self.consider_other_writers(now, pair),
                None if self.settings.is_guest => {}
                None => self.warn("the stored certificate is gone or damaged; writing it again"),
            }
        }
    }

    /// While a write is owed, only that write can show that the folder works again.
    pub(super) fn review_folder_trouble(&mut self, now: Now) {
        if self.owed_side_file_write(now).is_none() {
            self.folder.side_file_trouble = None;
            self.folder.side_file_retry = Retry::default();
        }
        if self.folder.trouble.is_none() || !self.folder.is_inspectable {
            return;
        }
        let owes_placeholder =
            self.settings.wants_placeholder && self.current_of_this_node().is_none();
        if self.owed_write(now).is_none() && !owes_placeholder {
            self.folder.recover();
        }
    }

    /// An accident is undone from memory. A reset is not: its purpose is that the keys are gone.
    fn folder_emptied(&mut self, now: Now, is_in_same_cluster: bool) {
        let defect = self.current.as_ref().and_then(|current| current.defect());
        let is_former_clusters = matches!(defect, Some(Fault::UntrustedIssuer { .. }));
        if !is_in_same_cluster || (is_former_clusters && self.cluster.is_some()) {
            return self.forget_keys(now);
        }
        let wait = if self.cluster.is_some() { RESET_TAKES } else { Duration::ZERO };
        self.folder.emptied.get_or_insert(Emptied::WaitingUntil(now.mono + wait));
        if self.folder.restore_at().is_some_and(|time| now.mono >= time) {
            self.folder.emptied = Some(Emptied::Restoring);
            self.warn("the certificate folder was emptied; writing it again");
        }
    }

    fn forget_keys(&mut self, now: Now) {
        self.folder.emptied = None;
        self.current = None;
        self.saved_state = SavedState::default();
        self.leave_cluster(now);
        let news = "the certificate folder was emptied and the kubeconfig no longer names the same \
            cluster, so the keys are forgotten";
        self.outbox.push_back(Action::Inform(news.into()));
    }

    /// The first difference between the folder and what should be in it.
    fn owed_write(&self, now: Now) -> Option<Write> {
        let records = Records {
            request: self.work.request().cloned(),
            refusal: self.refusal.clone(),
            state: self.saved_state.clone(),
        };
        if self.folder.must_rewrite_records || records != self.folder.records {
            return Some(Write::Records(Box::new(records)));
        }
        if let Some(answer) =
            self.work.answer().filter(|it| now.wall >= it.certificate.not_before())
        {
            return Some(Write::Pair(answer.clone()));
        }
        let is_owed = self.folder.must_rewrite_pair || !self.is_on_disk();
        let current = self.current_of_this_node().filter(|_| is_owed && !self.settings.is_guest);
        current.map(|current| Write::Pair(current.pair.clone()))
    }

    fn owed_side_file_write(&self, now: Now) -> Option<Write> {
        // Until there is a good pair to name, the kubeconfig may hold the better one.
        let lacks_kubeconfig = self.folder.must_write_kubeconfig
            && !self.is_kubeconfig_missing
            && self.is_on_disk()
            && self.is_ready(now);
        if lacks_kubeconfig {
            Some(Write::Kubeconfig)
        } else if self.folder.lacks_split_files {
            Some(Write::SplitFiles)
        } else {
            self.folder.lacks_kept_files.then_some(Write::KeptFiles)
        }
    }

    fn is_current(&self, pair: &Pair) -> bool {
        self.current.as_ref().is_some_and(|current| current.pair.certificate == pair.certificate)
    }

    fn is_answer(&self, pair: &Pair) -> bool {
        self.work.answer().is_some_and(|answer| answer.certificate == pair.certificate)
    }
}

/// `kubeadm reset` empties the folder first, and removes the kubeconfig within this time.
const RESET_TAKES: Duration = Duration::from_secs(10);
