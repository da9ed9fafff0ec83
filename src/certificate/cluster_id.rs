//! Telling one cluster from another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A cluster, as known by the keys of the CAs that its kubeconfig names. A cluster that is built
/// again keeps its name and often its address, but gets a new CA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterId(pub(crate) BTreeSet<String>);

impl ClusterId {
    /// While a cluster changes its CA, kubeconfigs name both the old one and the new one. So one
    /// CA in common makes it the same cluster.
    pub(crate) fn is_same_cluster(&self, other: &Self) -> bool {
        self == other || !self.0.is_disjoint(&other.0)
    }

    /// Whether `earlier` is known, and each of its CAs is still here.
    pub(crate) fn has_all_of(&self, earlier: &Self) -> bool {
        !earlier.0.is_empty() && earlier.0.is_subset(&self.0)
    }
}
