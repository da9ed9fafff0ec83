//! The few fields of the API's objects that we read, and the plain values that they become. The
//! rest is skipped as it is parsed, and what a node can write is bounded.

mod machine;
mod node;
mod request;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

pub(super) use machine::Machine;
pub(crate) use node::Node;
pub(crate) use request::Request;
pub(super) use request::{approval_body, event_about};
use serde::{Deserialize, Deserializer};

use super::bounded::Bounded;
use crate::clock;
pub(crate) use crate::cluster::objects::{NODES, Phase, REQUESTS};

/// Long enough for a time, or for the type or the status of any condition that we look for.
type ShortText = Bounded<String, 64>;

/// A node writes its own times, and one that does not parse must not fail a list of all the others.
fn lenient_time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SystemTime>, D::Error> {
    let text = ShortText::deserialize(input)?;
    Ok(humantime::parse_rfc3339(&text.kept).ok().map(clock::clamp))
}
