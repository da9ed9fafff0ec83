//! The files and processes of the node that the command runs on.

pub(crate) mod agent;
mod configuration;
mod node_files;
mod process;
mod restart;
mod root;
#[cfg(test)]
mod samples;
mod systemd;
mod unit;

pub(crate) use node_files::NodeFiles;
pub(crate) use restart::{kubelets, restart_kubelet};
