//! Which kubelets are restarted together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::cli::view::{Budget, NodeView};

/// If this many kubelets get no certificate before any gets one, the fault is not theirs.
pub(super) const MOST_IN_VAIN: usize = 3;

/// Up to `size` workers. Once there are none, one control-plane node.
///
/// A restart can mark a node's pods unready for a moment, so a batch has no more of a budget's
/// pods than that allows. A node that has too many by itself shares its batch with none of the rest.
pub(super) fn next_batch<'a>(
    due: impl Iterator<Item = &'a NodeView> + Clone,
    size: usize,
    budgets: &BTreeMap<Arc<str>, Budget>,
) -> Vec<&'a NodeView> {
    let mut disrupted = HashMap::<&str, u32>::new();
    let fits = |node: &&'a NodeView| {
        let is_over = |(name, pods): &(Arc<str>, u32)| {
            let allowed = budgets.get(name).map_or(u32::MAX, |it| it.disruptions_allowed);
            disrupted.get(&**name).is_some_and(|others| others + pods > allowed)
        };
        if node.node.is_control_plane || node.budgeted_pods().iter().any(is_over) {
            return false;
        }
        for (name, pods) in node.budgeted_pods() {
            *disrupted.entry(name).or_default() += pods;
        }
        true
    };
    let workers = due.clone().filter(fits).take(size).collect::<Vec<_>>();
    if workers.is_empty() { due.take(1).collect() } else { workers }
}
