//! The plans. Each is pure: its next step follows from what the cluster shows, and the journal.

mod approver;
mod batches;
mod disable;
mod due;
mod enable;
mod manifests;
mod monitor;
mod preconditions;
mod renew;
mod rotate_ca;
mod scrapers;
mod switch;
#[cfg(test)]
mod tests;

pub(crate) use approver::ApproverSettings;
pub(crate) use disable::disable;
pub(crate) use due::Due;
pub(crate) use enable::enable;
pub(crate) use renew::{Wish, renew};
pub(crate) use rotate_ca::{CaWish, HandOver, SHORTEST_LIFE, check_order, looks, rotate_ca};
pub(crate) use switch::Scope;
