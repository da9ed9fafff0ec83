//! Approves exactly what a node owns, by the rules in `policy`.
//!
//! `controller` says when to judge, write and report, and does no I/O. `driver` feeds it the
//! snapshot and the `requests`, and carries out what it asks for.

mod controller;
mod driver;
mod metrics;
mod requests;
mod writes;

pub(crate) use controller::{Mode, Outcome};
pub(crate) use driver::Approver;
