//! What has been released, as its users depend on it: names and types, and no results.
//!
//! Nothing here is ever edited or removed. A release adds a module with what is new in it. The
//! parts that need a cluster are in `tests/cluster/released.rs`.

mod command_0_1;
#[path = "../common/mod.rs"]
mod common;
mod library_0_1;
