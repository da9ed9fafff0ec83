//! Against a real API server, signer and kubelet. Run it with `scripts/e2e`.

mod api_faults;
mod approver;
mod bootstrap;
mod change;
mod chart;
mod check;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod credentials;
mod deploy;
mod harness;
mod host;
mod kube_limits;
mod kubectl;
mod kubelets;
mod monitor;
mod new_cluster;
mod released;
mod rotation;

const ERRORS: &str = "kubelet_server_expiration_renew_errors";
const ROTATIONS: &str = "kubelet_certificate_manager_server_rotation_seconds_count";
const IP: &str = "192.0.2.10";
const SECOND_IP: &str = "192.0.2.11";
