//! When the next verdict may be written, and whose.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::backoff::Retry;

/// Hands out turns to write. A requester has one write under way at a time.
pub(super) struct Writes {
    /// The requesters that want a turn. One may be here more than once.
    wanted: Vec<Arc<str>>,
    /// When each write that is under way started.
    under_way: BTreeMap<Arc<str>, Duration>,
    /// Whose writes have failed since one last worked.
    failing: BTreeSet<Arc<str>>,
    paused_until: Duration,
    retry: Retry,
    rng: fastrand::Rng,
}

impl Writes {
    pub(super) fn new(rng: fastrand::Rng) -> Self {
        Self {
            wanted: Vec::new(),
            under_way: BTreeMap::new(),
            failing: BTreeSet::new(),
            paused_until: Duration::ZERO,
            retry: Retry::default(),
            rng,
        }
    }

    /// A turn that comes while the requester's last write is under way is lost, so ask again then.
    pub(super) fn want_turn(&mut self, requester: &Arc<str>) {
        self.wanted.push(requester.clone());
    }

    /// The order is random, so that replicas share a backlog and do not race through it.
    pub(super) fn next_turn(&mut self, now: Duration) -> Option<Arc<str>> {
        while self.next_turn_at().is_some_and(|at| at <= now) {
            let requester = self.wanted.swap_remove(self.rng.usize(..self.wanted.len()));
            if !self.under_way.contains_key(&requester) {
                return Some(requester);
            }
        }
        None
    }

    /// `None` if nobody wants a turn, or if only the end of a write can free one.
    pub(super) fn next_turn_at(&self) -> Option<Duration> {
        if self.wanted.is_empty() || self.under_way.len() >= MOST_UNDER_WAY {
            return None;
        }
        // A slow write, as behind a dead webhook, gives up its place to another node's.
        let mut slow_at = self.under_way.values().map(|start| *start + SLOW).collect::<Vec<_>>();
        slow_at.sort_unstable();
        let place_at = slow_at.into_iter().rev().nth(MOST_FAST - 1).unwrap_or_default();
        Some(place_at.max(self.paused_until))
    }

    pub(super) fn started(&mut self, requester: Arc<str>, now: Duration) {
        self.under_way.insert(requester, now);
    }

    pub(super) fn ended(&mut self, requester: &str) {
        self.under_way.remove(requester);
    }

    pub(super) fn succeeded(&mut self) {
        self.failing.clear();
    }

    /// Pauses all writes if the server asks for that, or if many requesters' have failed. One
    /// requester's failures say too little, as it may have brought them about.
    pub(super) fn failed(&mut self, requester: &Arc<str>, asked: Option<Duration>, now: Duration) {
        self.failing.insert(requester.clone());
        let is_outage = asked.is_some() || self.failing.len() >= MOST_FAST;
        if is_outage && !self.is_paused(now) {
            self.paused_until = self.retry.fail(now, self.rng.f64(), asked);
        }
    }

    pub(super) fn is_paused(&self, now: Duration) -> bool {
        now < self.paused_until
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(super) fn is_any_under_way(&self) -> bool {
        !self.under_way.is_empty()
    }
}

const MOST_FAST: usize = 8;
const SLOW: Duration = Duration::from_millis(250);
/// The API server allows a connection 100 streams, and the watches and reads need some.
const MOST_UNDER_WAY: usize = 80;
