//! Tells a node that is silent from a monitor that is cut off.
//!
//! A node's silence is believed only if another node, a witness, has answered between two dials
//! that it failed. When no node answers at all, the monitor is blind.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::node::Outcome;

#[derive(Default)]
pub(super) struct Reachability {
    /// A pod reaches its own node whatever the network does, so that one is no witness.
    own_node: Option<String>,
    /// The other nodes that answered their last dial.
    witnesses: BTreeSet<Arc<str>>,
    /// The nodes that did not, and are not known to be down.
    silent: BTreeSet<Arc<str>>,
    never_dialled: HashSet<Arc<str>>,
    /// When the latest dial that a witness answered had started.
    last_answer: Option<Duration>,
    is_blind: bool,
}

impl Reachability {
    pub(super) fn new(own_node: Option<String>) -> Self {
        Self { own_node, ..Self::default() }
    }

    pub(super) fn add(&mut self, node: &Arc<str>) {
        self.never_dialled.insert(node.clone());
    }

    pub(super) fn remove(&mut self, node: &str) {
        self.witnesses.remove(node);
        self.silent.remove(node);
        self.never_dialled.remove(node);
    }

    pub(super) fn note(
        &mut self,
        node: &Arc<str>,
        outcome: Outcome,
        is_down: bool,
        started: Duration,
    ) {
        self.remove(node);
        if outcome == Outcome::Answered && self.own_node.as_deref() != Some(node) {
            self.witnesses.insert(node.clone());
            self.last_answer = self.last_answer.max(Some(started));
        } else if outcome == Outcome::Silent && !is_down {
            self.silent.insert(node.clone());
        }
    }

    /// Decides whether the monitor is blind, and returns whether that is a change.
    pub(super) fn review(&mut self) -> bool {
        let is_nothing_heard = self.witnesses.is_empty() && !self.silent.is_empty();
        // A node that has yet to be dialled may answer, but its arrival does not end blindness.
        let is_blind = is_nothing_heard && (self.is_blind || self.has_dialled_all());
        std::mem::replace(&mut self.is_blind, is_blind) != is_blind
    }

    pub(super) fn is_blind(&self) -> bool {
        self.is_blind
    }

    pub(super) fn has_dialled_all(&self) -> bool {
        self.never_dialled.is_empty()
    }

    pub(super) fn has_answer_since(&self, time: Duration) -> bool {
        self.last_answer >= Some(time)
    }

    /// Each witness that is silent too calls for more, so a cut is soon known for what it is.
    pub(super) fn pick_witnesses(&self, rng: &mut fastrand::Rng) -> Vec<Arc<str>> {
        let first = rng.usize(..self.witnesses.len().max(1));
        let from_first = self.witnesses.iter().cycle().skip(first);
        from_first.take(WITNESSES.min(self.witnesses.len())).cloned().collect()
    }

    pub(super) fn silent_nodes(&self) -> Vec<Arc<str>> {
        self.silent.iter().cloned().collect()
    }
}

const WITNESSES: usize = 3;
