//! `rotate-ca`: trust both CAs, sign with the other one, and drop the one that is left behind.
//!
//! Each stage repeats the work of those before it wherever a node is seen to lack that, and so
//! catches up a node that has come back, joined or been upgraded. `abort` is the same with the two
//! CAs the other way round.
//!
//! Two rules keep everybody in. Nothing signs with a CA until every node trusts it, and nothing
//! drops a CA until no node needs it. `gates` has both.

mod gates;
mod keys;
mod nodes;
mod objects;
mod situation;
mod stages;

pub(crate) use gates::{SHORTEST_LIFE, check_order};
pub(crate) use situation::{CaWish, HandOver, looks};
pub(crate) use stages::rotate_ca;
