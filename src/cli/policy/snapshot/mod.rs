//! All that the policy knows about a cluster, as plain values.

mod attestations;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, SystemTime};

pub(crate) use attestations::{Attestation, Attestations};
use ipnet::IpNet;
pub(crate) use nodes::{Conflict, NodeClaims, NodeIndex, Precedence};

use crate::{Name, text};

/// The Nodes, the protected addresses and the evidence, and whether each of them is up to date.
pub(crate) struct Snapshot {
    pub(crate) nodes: NodeIndex,
    pub(crate) protected: ProtectedAddresses,
    inventory: Attestations,
    machines: Attestations,
    /// Has an entry for each source that is in use.
    states: BTreeMap<Source, State>,
}

/// Where one part of a snapshot comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Nodes,
    ProtectedAddresses,
    Inventory,
    Machines,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Reading,
    Current,
    Failed(String),
}

/// News from a source.
#[derive(Debug)]
pub(crate) enum Update {
    /// The Nodes or the Machines follow, one by one.
    ListStarted(Source),
    ListEnded(Source),
    Node(NodeClaims),
    NodeDeleted(String),
    /// A Machine's name, and what it attests now.
    Machine(String, Option<Attestation>),
    Inventory(Attestations),
    ProtectedAddresses(ProtectedAddresses),
    /// With the cause and the cure.
    Failed(Source, String),
}

/// The addresses at which clients expect a Service or the API server.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProtectedAddresses {
    /// The service range, and the `kubernetes` Service's IPs. No node gets these.
    pub(crate) services: BTreeSet<IpNet>,
    /// In canonical form. Only a control-plane node gets these.
    pub(crate) api_server: BTreeSet<Name>,
    /// What this cluster does not have, for the log.
    pub(crate) absent: Vec<&'static str>,
}

impl Snapshot {
    /// A snapshot that has yet to hear from the cluster and from these sources of evidence.
    pub(crate) fn new(evidence: &[Source], stale_node_after: Option<Duration>) -> Self {
        let sources = [Source::Nodes, Source::ProtectedAddresses].iter().chain(evidence);
        Self {
            nodes: NodeIndex::new(stale_node_after),
            protected: ProtectedAddresses::default(),
            inventory: Attestations::default(),
            machines: Attestations::default(),
            states: sources.map(|source| (*source, State::Reading)).collect(),
        }
    }

    /// Takes in an update, and returns whether it can change a verdict.
    pub(crate) fn apply(&mut self, update: Update, now: SystemTime) -> bool {
        match update {
            Update::ListStarted(source) => {
                match source {
                    Source::Nodes => self.nodes.start_list(),
                    Source::Machines => self.machines = Attestations::default(),
                    Source::ProtectedAddresses | Source::Inventory => {}
                }
                // A failure stands until a list has got to its end.
                self.failure(source).is_none() && self.set_state(source, State::Reading)
            }
            Update::ListEnded(source) => {
                if source == Source::Nodes {
                    self.nodes.end_list();
                }
                self.set_state(source, State::Current)
            }
            Update::Node(node) => self.nodes.apply(node, now),
            Update::NodeDeleted(name) => self.nodes.remove(&name),
            Update::Machine(name, attestation) => self.machines.set(&name, attestation),
            Update::Inventory(evidence) => {
                self.inventory = evidence;
                self.set_state(Source::Inventory, State::Current);
                true
            }
            Update::ProtectedAddresses(protected) => {
                let has_changed = self.protected != protected;
                self.protected = protected;
                self.set_state(Source::ProtectedAddresses, State::Current) || has_changed
            }
            Update::Failed(source, cause) => {
                // A denial is for good, and must not rest on what may no longer be so.
                if source == Source::ProtectedAddresses {
                    self.protected = ProtectedAddresses::default();
                }
                self.set_state(source, State::Failed(cause))
            }
        }
    }

    /// Why the snapshot is incomplete, if it is. Nothing is approved on an incomplete one.
    pub(crate) fn problem(&self) -> Option<String> {
        let failure = self.states.keys().find_map(|source| self.failure(*source));
        failure.map(str::to_owned).or_else(|| self.problem_with(&Source::ALL))
    }

    pub(crate) fn problem_with(&self, sources: &[Source]) -> Option<String> {
        sources.iter().find_map(|source| match self.states.get(source)? {
            State::Current => None,
            State::Reading => Some(format!("still reading {source}")),
            State::Failed(cause) => Some(cause.clone()),
        })
    }

    pub(crate) fn failure(&self, source: Source) -> Option<&str> {
        match self.states.get(&source)? {
            State::Failed(cause) => Some(cause),
            State::Reading | State::Current => None,
        }
    }

    /// Whether a verdict would be worth reporting: the Nodes are known, and no source is half read.
    pub(crate) fn is_settled(&self) -> bool {
        self.failure(Source::Nodes).is_none()
            && self.states.values().all(|state| *state != State::Reading)
    }

    /// The nodes to which the evidence gives `name`, which is in canonical form.
    pub(crate) fn attested_owners(&self, name: &Name) -> impl Iterator<Item = &str> {
        self.inventory.owners(name).chain(self.machines.owners(name))
    }

    /// Returns whether that is a change.
    fn set_state(&mut self, source: Source, state: State) -> bool {
        self.states.insert(source, state.clone()) != Some(state)
    }
}

impl Source {
    const ALL: [Self; 4] = [Self::Nodes, Self::ProtectedAddresses, Self::Inventory, Self::Machines];
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nodes => "the Nodes",
            Self::ProtectedAddresses => "the protected addresses",
            Self::Inventory => "the inventory",
            Self::Machines => "the Machines",
        })
    }
}

impl fmt::Display for ProtectedAddresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "protected from every node: {}", text::list(&self.services))?;
        write!(f, "; for control-plane nodes only: {}", text::list(&self.api_server))?;
        if !self.absent.is_empty() {
            write!(f, "; not found, and so not protected: {}", text::list(&self.absent))?;
        }
        Ok(())
    }
}
