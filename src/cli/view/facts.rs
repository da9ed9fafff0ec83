//! What a cluster shows of its own settings, and what of them could not be read.

use super::api_server::ApiServer;
use super::ca_change::CaProgress;
use super::distribution::Distribution;
use super::kubeadm::{CERTIFICATES_DIR, ClusterConfiguration};
use super::kubelet::KubeletSettings;
use super::scraper::Configured;
use super::unread::Unread;
use super::workloads::Workloads;

/// The settings that decide whether kubelets are verified.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub(crate) distribution: Distribution,
    /// A read that failed, and might have shown another distribution.
    pub(crate) distribution_unread: Option<Unread>,
    /// The API server's minor version.
    pub(crate) minor_version: Option<u32>,
    /// Empty where they do not show their flags, as in a managed cluster.
    pub(crate) api_servers: Result<Vec<ApiServer>, Unread>,
    /// Static pods that look like API servers, on Nodes that lack the control-plane label.
    pub(crate) unvouched_api_servers: Vec<String>,
    /// kubeadm's `kubelet-config` ConfigMap.
    pub(crate) kubelet_config: Result<Option<KubeletSettings>, Unread>,
    /// kubeadm's `kubeadm-config` ConfigMap.
    pub(crate) kubeadm_config: Result<Option<ClusterConfiguration>, Unread>,
    pub(crate) workloads: Result<Workloads, Unread>,
    /// `None` unless they were looked for, which takes wide rights.
    pub(crate) configured_scrapers: Option<Configured>,
    /// A `rotate-ca` that has not ended. `None` too if its record may not be read.
    pub(crate) ca_change: Option<CaProgress>,
}

impl Facts {
    /// The API servers whose flags were seen.
    pub(crate) fn visible_api_servers(&self) -> &[ApiServer] {
        self.api_servers.as_deref().unwrap_or_default()
    }

    /// Where a control-plane node has the cluster's CA, if kubeadm has made it. Safe to print.
    pub(crate) fn cluster_authority_file(&self) -> String {
        let mut in_use = self.visible_api_servers().iter().map(|it| it.client_authority.clone());
        match &self.kubeadm_config {
            Ok(Some(config)) => config.cluster_authority(),
            _ => in_use.next().flatten().unwrap_or_else(|| format!("{CERTIFICATES_DIR}/ca.crt")),
        }
    }

    /// The file that the API servers log in to kubelets with.
    pub(crate) fn kubelet_client_file(&self) -> Option<&str> {
        self.visible_api_servers()
            .iter()
            .find_map(|it| it.flags.value("kubelet-client-certificate"))
    }

    /// Whether they all verify, and in the same way, so that any one speaks for the others.
    pub(crate) fn api_servers_verify_alike(&self) -> bool {
        let is_alike = |[one, other]: &[ApiServer; 2]| {
            one.address_types == other.address_types
                && one.kubelet_authority == other.kubelet_authority
        };
        self.api_servers_verify() && self.visible_api_servers().array_windows().all(is_alike)
    }

    /// Whether the API servers were seen, and each has `--kubelet-certificate-authority`.
    pub(crate) fn api_servers_verify(&self) -> bool {
        let servers = self.visible_api_servers();
        !servers.is_empty() && servers.iter().all(|it| it.verifies() && !it.has_unseen_peers)
    }
}
