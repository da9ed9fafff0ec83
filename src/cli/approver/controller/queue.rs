//! The requests that have no verdict on the API server yet, by requester.
//!
//! All that a request can cost is charged to its requester, which the API server has authenticated:
//! memory, calls and log lines. A node that floods us thus uses up only its own share.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::budget::Budget;
use crate::Name;
use crate::cli::policy::{NodeRequest, Ruling};
use crate::cli::view::RequestId;

/// One version of a request that has no verdict.
#[derive(Debug)]
pub(crate) struct PendingRequest {
    pub(crate) id: RequestId,
    pub(crate) name: Box<str>,
    pub(crate) resource_version: Box<str>,
    pub(crate) created: Option<SystemTime>,
    pub(crate) examined: Result<NodeRequest, Ruling>,
    /// What a verdict has to send back, or it would be erased. Only the writer looks into it.
    pub(crate) preserved: Box<str>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) requesters: HashMap<Arc<str>, Requester>,
    /// While a list runs beside the watch, the uids that the watch has closed. The list may be the
    /// older of the two, and must not bring them back.
    closed_during_list: Option<HashSet<Box<str>>>,
}

#[derive(Default)]
pub(super) struct Requester {
    /// Newest first.
    pub(super) entries: Vec<Entry>,
    /// For attempts to write a verdict.
    pub(super) writes: Budget<{ MOST_REQUESTS as u32 }, 5>,
    /// For the log lines and Events of verdicts that are not written.
    pub(super) reports: Budget<20, 10>,
    /// For the warning that requests are being skipped.
    pub(super) warnings: Budget<1, 600>,
}

pub(super) struct Entry {
    pub(super) request: Arc<PendingRequest>,
    pub(super) stage: Stage,
    /// Its last verdict was to wait.
    pub(super) is_waiting: bool,
    /// The last verdict that was reported without being written, and when.
    pub(super) reported: Option<Box<(Ruling, Duration)>>,
    pub(super) failed_writes: u32,
    /// Its last write failed for a cause that does not lie with the request.
    pub(super) has_met_an_outage: bool,
    /// False from the start of a list until the list or the watch shows the request.
    is_listed: bool,
}

/// How far a request has come on the way to a written verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Undecided,
    /// The verdict is final, unless the read of the protected addresses with this number changes it.
    AwaitingRead(u64),
    AwaitingWrite,
    Writing,
    /// The write has failed. It is undecided again at this monotonic time.
    BackingOff(Duration),
}

impl Queue {
    pub(super) fn start_list(&mut self) {
        self.closed_during_list = Some(HashSet::new());
        for entry in self.requesters.values_mut().flat_map(|it| &mut it.entries) {
            entry.is_listed = false;
        }
    }

    /// Ends a complete list, and forgets the requests that were not in it.
    pub(super) fn end_list(&mut self) {
        self.closed_during_list = None;
        for requester in self.requesters.values_mut() {
            requester.entries.retain(|entry| entry.is_listed);
        }
    }

    /// Whether the watch has shown this request since the list started, and so knows better.
    pub(super) fn is_watched(&mut self, id: &RequestId) -> bool {
        self.closed_during_list.as_ref().is_some_and(|closed| closed.contains(&id.uid))
            || self.entry(id).is_some_and(|entry| entry.is_listed)
    }

    /// Adds or updates a request, and returns how many of the requester's had to make room.
    pub(super) fn insert(&mut self, request: PendingRequest) -> usize {
        if let Some(entry) = self.entry(&request.id) {
            entry.is_listed = true;
            if entry.request.resource_version != request.resource_version {
                entry.request = Arc::new(request);
                entry.stage = Stage::Undecided;
            }
            return 0;
        }
        // Kubelets that nobody has answered for a day leave a hundred requests each.
        let share = (SHARED_REQUESTS / self.requesters.len().max(1)).min(MOST_REQUESTS);
        let entries = &mut self.requesters.entry(request.id.requester.clone()).or_default().entries;
        // Nearly every requester has one request, and there may be thousands of them.
        entries.reserve_exact(1);
        entries.push(Entry {
            request: Arc::new(request),
            stage: Stage::Undecided,
            is_waiting: false,
            reported: None,
            failed_writes: 0,
            has_met_an_outage: false,
            is_listed: true,
        });
        // A kubelet waits only for its newest request, so that one always stays.
        entries.sort_by_key(|entry| Reverse(entry.request.age_order()));
        let mut bytes = 0;
        let fitting = entries.iter().take(share).take_while(|entry| {
            bytes += entry.request.size();
            bytes <= MOST_BYTES
        });
        let kept = fitting.count().max(1);
        entries.drain(kept..).count()
    }

    pub(super) fn close(&mut self, id: &RequestId) {
        if let Some(closed) = &mut self.closed_during_list {
            closed.insert(id.uid.clone());
        }
        self.remove(id);
    }

    pub(super) fn remove(&mut self, id: &RequestId) {
        if let Some(requester) = self.requesters.get_mut(&id.requester) {
            requester.entries.retain(|entry| entry.request.id.uid != id.uid);
            requester.entries.shrink_to_fit();
        }
    }

    pub(super) fn entry(&mut self, id: &RequestId) -> Option<&mut Entry> {
        let entries = &mut self.requesters.get_mut(&id.requester)?.entries;
        entries.iter_mut().find(|entry| entry.request.id.uid == id.uid)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.requesters.values().flat_map(|requester| &requester.entries)
    }

    /// Forgets the requesters that have nothing pending and nothing spent.
    pub(super) fn prune(&mut self, now: Duration) {
        self.requesters.retain(|_, it| {
            let is_rested =
                it.writes.is_full(now) && it.reports.is_full(now) && it.warnings.is_full(now);
            !it.entries.is_empty() || !is_rested
        });
    }
}

impl PendingRequest {
    /// Greater for a newer request. Creation times have whole seconds, so the version breaks ties.
    fn age_order(&self) -> (Option<SystemTime>, Option<u64>) {
        (self.created, self.resource_version.parse().ok())
    }

    /// Roughly the memory that its requester has made it take.
    fn size(&self) -> usize {
        let size_of_name = |name: &Name| match name {
            Name::Dns(dns) => size_of::<Name>() + dns.len(),
            Name::Ip(_) => size_of::<Name>(),
        };
        let examined = match &self.examined {
            Ok(request) => request.names.iter().map(size_of_name).sum(),
            Err(denial) => denial.message.len(),
        };
        self.name.len() + self.preserved.len() + examined
    }
}

/// Where there are many requesters, they divide this number among them.
const SHARED_REQUESTS: usize = 5000;
/// For each requester.
const MOST_REQUESTS: usize = 10;
const MOST_BYTES: usize = 256 << 10;
