//! The cluster's settings: when to read them, and which reading to go by.

use std::sync::Arc;
use std::time::Duration;

use crate::backoff::doubling;
use crate::cli::diagnosis::{Assumptions, Order};

#[derive(Default)]
pub(super) struct Cluster {
    /// The last whole reading.
    assumed: Option<(Box<Assumptions>, Arc<Order>)>,
    /// That is also the latest reading.
    is_current: bool,
    is_being_read: bool,
    next_read: Duration,
    /// How many readings in a row have left something out.
    misses: u32,
}

/// What a reading means for the nodes.
pub(super) enum Reading {
    Same,
    /// It is the first, or the order or the CA has changed.
    Different,
    /// With the cause and the cure. The last whole reading stands.
    Failed(String),
}

impl Cluster {
    pub(super) fn assumed(&self) -> Option<&Assumptions> {
        self.assumed.as_ref().map(|(assumed, _)| assumed.as_ref())
    }

    pub(super) fn order(&self) -> Option<Arc<Order>> {
        self.assumed.as_ref().map(|(_, order)| order.clone())
    }

    pub(super) fn current(&self) -> Option<&Assumptions> {
        self.assumed().filter(|_| self.is_current)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (!self.is_being_read).then_some(self.next_read)
    }

    /// Returns whether a reading is to start now.
    pub(super) fn start_read(&mut self, now: Duration) -> bool {
        let is_due = self.deadline().is_some_and(|due| due <= now);
        self.is_being_read |= is_due;
        is_due
    }

    /// An API server that was away may have come back with other flags.
    pub(super) fn read_again(&mut self, now: Duration) {
        self.next_read = self.next_read.min(now);
    }

    pub(super) fn end_read(
        &mut self,
        read: Result<Box<Assumptions>, String>,
        interval: Duration,
        now: Duration,
    ) -> Reading {
        self.is_being_read = false;
        self.is_current = false;
        self.misses = self.misses.saturating_add(1);
        self.next_read = now + doubling(FIRST_RETRY, interval.min(LONGEST_RETRY), self.misses);
        let new = match read {
            Ok(new) => new,
            Err(cause) => return Reading::Failed(cause),
        };
        // Going by the rest would turn every node to "unknown". A missing right is there to stay.
        if let Some(failed) = new.failed_reads.iter().find(|read| !read.is_forbidden) {
            return Reading::Failed(failed.to_string());
        }
        // An API server's pod is missing for a while when its manifest has changed.
        let has_servers = |assumed: &Assumptions| !assumed.facts.visible_api_servers().is_empty();
        if self.assumed().is_some_and(has_servers)
            && !has_servers(&new)
            && self.misses <= MOST_MISSES
        {
            return Reading::Same;
        }

        let is_same = self
            .assumed()
            .is_some_and(|old| old.order == new.order && old.authority == new.authority);
        let order = Arc::new(new.order.clone());
        *self = Self {
            assumed: Some((new, order)),
            is_current: true,
            next_read: now + interval,
            ..Self::default()
        };
        if is_same { Reading::Same } else { Reading::Different }
    }
}

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// About two minutes.
const MOST_MISSES: u32 = 8;
