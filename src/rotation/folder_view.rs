//! What is known of the folder.

use std::time::Duration;

use super::Write;
use crate::Certificate;
use crate::backoff::Retry;
use crate::certificate::{FolderContents, Records};
use crate::clock::Now;
use crate::condition::Condition;

/// What the folder held when it was last inspected or written.
#[derive(Debug)]
pub(super) struct FolderView {
    pub(super) linked: Option<Certificate>,
    pub(super) has_key_files: bool,
    pub(super) records: Records,
    pub(super) lacks_split_files: bool,
    pub(super) lacks_kept_files: bool,
    /// It is written once, so that one that is removed later stays gone.
    pub(super) must_write_kubeconfig: bool,
    /// A crash may have left a change half done, so each is written once at the start.
    pub(super) must_rewrite_pair: bool,
    pub(super) must_rewrite_records: bool,
    /// Set from when its keys were seen to be gone until they are written again or forgotten.
    pub(super) emptied: Option<Emptied>,
    /// The write that is under way.
    pub(super) writing: Option<Write>,
    /// The last inspection worked.
    pub(super) is_inspectable: bool,
    pub(super) trouble: Option<Condition>,
    pub(super) retry: Retry,
    /// The files that follow from the pair fail apart from it, and cannot hold up a renewal.
    pub(super) side_file_trouble: Option<Condition>,
    pub(super) side_file_retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Emptied {
    /// It may be the start of a reset, so nothing is written before this time.
    WaitingUntil(Duration),
    Restoring,
}

impl FolderView {
    pub(super) fn new(contents: &FolderContents, must_write_kubeconfig: bool) -> Self {
        Self {
            linked: contents.linked.as_ref().map(|pair| pair.certificate.clone()),
            has_key_files: contents.has_key_files,
            records: contents.records.clone(),
            lacks_split_files: contents.lacks_split_files,
            lacks_kept_files: contents.lacks_kept_files,
            must_write_kubeconfig,
            must_rewrite_pair: true,
            must_rewrite_records: true,
            emptied: None,
            writing: None,
            is_inspectable: true,
            trouble: None,
            retry: Retry::default(),
            side_file_trouble: None,
            side_file_retry: Retry::default(),
        }
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Duration> + use<> {
        self.restore_at().into_iter().chain([self.retry.next(), self.side_file_retry.next()])
    }

    pub(super) fn may_write(&self, now: Now) -> bool {
        now.mono >= self.retry.next()
    }

    /// The time for which an emptied folder waits.
    pub(super) fn restore_at(&self) -> Option<Duration> {
        match self.emptied {
            Some(Emptied::WaitingUntil(time)) => Some(time),
            _ => None,
        }
    }

    /// The link and the files behind it are another program's.
    pub(super) fn leave_link_alone(&mut self) {
        self.must_rewrite_pair = false;
    }

    pub(super) fn recover(&mut self) {
        self.trouble = None;
        self.retry = Retry::default();
    }
}
