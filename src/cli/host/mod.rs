//! The files and processes of the node that the command runs on.

mod node_files;
mod restart;

pub(crate) use node_files::NodeFiles;
pub(crate) use restart::{kubelets, restart_kubelet};
