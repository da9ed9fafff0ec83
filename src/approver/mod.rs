//! Approves exactly what a node owns. `docs/approver.md` has the policy and its threat model.
//!
//! `petition`, `fleet`, `policy` and `pattern` decide, and do no I/O.

mod controller;
mod fleet;
mod landmarks;
mod metrics;
mod pattern;
mod petition;
mod policy;
mod queue;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use controller::{Controller, Outcome};
pub(crate) use fleet::Fleet;
pub(crate) use landmarks::read_protected;
pub(crate) use pattern::Pattern;
pub(crate) use petition::Petition;
pub(crate) use policy::Policy;
#[cfg(test)]
pub(crate) use verdict::Ground;
pub(crate) use verdict::{Decision, Verdict};
