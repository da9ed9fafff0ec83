//! Keeps `check`'s diagnosis current, and reports it by metrics, Events and the readiness gate.
//! `docs/monitor.md` says what it promises.
//!
//! `controller` decides when to dial, what to believe and what to write, and does no I/O. `sources`
//! follows the API for it, and `driver` carries out its actions, the writes through `writes`.

mod controller;
mod driver;
mod metrics;
mod sources;
mod writes;

pub(crate) use controller::Settings;
pub(crate) use driver::{Driver, Target};
