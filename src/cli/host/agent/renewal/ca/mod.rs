//! A node's part in a change of CA.
//!
//! Each piece of work brings the node to a state, from whatever state it is in, and is safe to cut
//! off. It ends by reading the node again, so that the plan goes by what was seen.

mod files;
mod job;
mod keys;
mod kubelet_bundles;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod trust;

pub(in crate::cli::host::agent) use job::CaJob;
