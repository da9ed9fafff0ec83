//! All reading of a cluster: lists, watches and dials, and who may be believed about what.

mod assumptions;
mod config_map;
mod control_plane;
mod dial;
mod facts;
mod nodes;
mod probe;
mod requests;
mod snapshot;

pub(crate) use assumptions::read_assumptions;
#[expect(unused_imports, reason = "the rollout does not use it yet")]
pub(crate) use control_plane::{Component, read_component_pods};
pub(crate) use dial::{Dialler, read_kubelet_settings};
pub(crate) use facts::read_facts;
pub(crate) use nodes::{Survey, read_addresses};
pub(crate) use probe::Prober;
pub(crate) use requests::{SeenRequest, newest_requests, serving_requests};
pub(crate) use snapshot::{Sources, read_snapshot};
