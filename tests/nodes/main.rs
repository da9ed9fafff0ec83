//! What we ship, on real kubeadm nodes. Run it with `scripts/e2e-nodes`.
//!
//! A cluster takes half a minute to build, so each test takes one through several named stages.

mod benchmark;
mod bootstrap;
mod enable;
mod extended;
mod harm;
mod harness;
mod kubespray;
mod link;
mod list;
mod manual;
mod monitor;
mod prometheus;
mod reader;
mod readme;
mod renew;
mod rollout;
mod rotate_ca;
mod scrapers;
mod sidecar;
mod traffic;
mod upgrade;
