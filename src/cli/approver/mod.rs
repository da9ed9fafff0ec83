//! Approves exactly what a node owns. `docs/approver.md` has the policy and its threat model.
//!
//! Three parts decide. They take plain values, and do no I/O:
//!
//! - `snapshot` is what is known of the cluster, with the evidence of who owns which address;
//! - `policy` judges one request against a snapshot;
//! - `controller` says when to judge, write and report.
//!
//! `sources` reads the API and the inventory into such values, and `driver` carries out what the
//! controller asks for.

mod bounded;
mod controller;
mod driver;
mod metrics;
pub(crate) mod objects;
mod policy;
mod policy_flags;
mod snapshot;
mod sources;

pub(crate) use controller::{Mode, Outcome};
pub(crate) use driver::Approver;
pub(crate) use policy::{Decision, ParsedRequest, Policy};
pub(crate) use policy_flags::PolicyFlags;
pub(crate) use sources::read_snapshot;
