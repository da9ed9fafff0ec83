//! Approves exactly what a node owns. `docs/approver.md` has the policy and its threat model.
//!
//! `node_request`, `fleet`, `policy` and `pattern` decide, and do no I/O.

mod controller;
mod fleet;
mod metrics;
mod node_request;
pub(crate) mod objects;
mod parsed_request;
mod pattern;
mod policy;
mod policy_flags;
mod protected;
mod queue;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use controller::{Controller, Outcome};
pub(crate) use fleet::Fleet;
pub(crate) use node_request::NodeRequest;
pub(crate) use parsed_request::ParsedRequest;
pub(crate) use pattern::Pattern;
pub(crate) use policy::Policy;
pub(crate) use policy_flags::PolicyFlags;
pub(crate) use protected::read_protected;
pub(crate) use verdict::{Decision, Verdict};
