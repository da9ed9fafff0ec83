//! The files and processes of the node that the command runs on.

pub(crate) mod agent;
mod certificates;
mod configuration;
mod kubeconfig;
mod process;
mod restart;
mod root;
#[cfg(all(test, target_os = "linux"))]
mod samples;
mod systemd;
mod unit;

pub(crate) use agent::{LocalRenewal, read_all};
pub(crate) use certificates::{Acceptance, Host, Kubelet, OneFile, Places};
pub(crate) use restart::{kubelets, restart_kubelet};
