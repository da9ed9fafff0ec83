//! What a cluster shows of its own settings. Each read is optional, and one that fails is recorded
//! as that, never as an absent thing.

mod api_server;
mod distribution;
mod kubeadm;
mod kubelet;
mod workloads;

use std::collections::HashMap;
use std::fmt;

use kube::api::GetParams;
use serde::Deserialize;

pub(crate) use api_server::ApiServer;
pub(crate) use distribution::Distribution;
use distribution::Identity;
pub(crate) use kubeadm::ClusterConfiguration;
pub(crate) use kubelet::KubeletSettings;
pub(crate) use workloads::Workloads;

use crate::cluster::{Api, ApiError};

/// A node cannot give itself this label.
pub(crate) const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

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
}

/// Why something could not be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unread {
    pub(crate) is_forbidden: bool,
    pub(crate) message: String,
}

impl Facts {
    pub(crate) async fn read(api: &Api) -> Self {
        let (identity, kubelet_config, kubeadm_config, workloads) = tokio::join!(
            distribution::identify(api),
            kubeadm::read_yaml(api, "kubelet-config", "kubelet"),
            kubeadm::read_yaml(api, "kubeadm-config", "ClusterConfiguration"),
            Workloads::read(api),
        );
        let Identity { mut distribution, minor_version, unread } = identity;
        let mut api_servers = ApiServer::read_all(api, distribution).await;
        let mut unvouched_api_servers = Vec::new();
        if let Ok(servers) = &mut api_servers {
            let unvouched = servers.extract_if(.., |server| server.is_unvouched);
            unvouched_api_servers.extend(unvouched.map(|server| server.name));
        }
        let has_kubeadm_pod = api_servers.iter().flatten().any(|server| server.is_from_kubeadm);
        let is_kubeadm = has_kubeadm_pod || matches!(kubeadm_config, Ok(Some(_)));
        if distribution == Distribution::Other && is_kubeadm {
            distribution = Distribution::Kubeadm;
        }
        Self {
            distribution,
            distribution_unread: unread,
            minor_version,
            api_servers,
            unvouched_api_servers,
            kubelet_config,
            kubeadm_config,
            workloads,
        }
    }

    /// The API servers whose flags were seen.
    pub(crate) fn visible_api_servers(&self) -> &[ApiServer] {
        self.api_servers.as_deref().unwrap_or_default()
    }

    /// Whether they all verify, and in the same way, so that any one speaks for the others.
    pub(super) fn api_servers_verify_alike(&self) -> bool {
        let is_alike = |[one, other]: &[ApiServer; 2]| {
            one.address_types == other.address_types
                && one.kubelet_authority == other.kubelet_authority
        };
        self.api_servers_verify() && self.visible_api_servers().array_windows().all(is_alike)
    }

    /// Whether API servers were seen, and each has `--kubelet-certificate-authority`.
    pub(crate) fn api_servers_verify(&self) -> bool {
        let servers = self.visible_api_servers();
        !servers.is_empty() && servers.iter().all(ApiServer::verifies)
    }
}

/// One key of a ConfigMap. `None` if there is no such ConfigMap or key.
pub(super) async fn config_map(
    api: &Api,
    namespace: &str,
    name: &str,
    key: &str,
) -> Result<Option<String>, Unread> {
    #[derive(Deserialize)]
    struct ConfigMap {
        data: Option<HashMap<String, String>>,
    }

    let collection = kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/configmaps"));
    match api.call::<ConfigMap>(collection.get(name, &GetParams::default())).await {
        Ok(found) => Ok(found.data.and_then(|mut data| data.remove(key))),
        Err(ApiError::Refused { code: 404, is_status: true, .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Unread {
    /// The same, with a message that says what was being read.
    pub(super) fn about(&self, what: &str) -> Self {
        Self {
            is_forbidden: self.is_forbidden,
            message: format!("{what} could not be read: {self}"),
        }
    }

    fn malformed(what: &str) -> Self {
        Self { is_forbidden: false, message: format!("{what} is malformed") }
    }
}

impl From<ApiError> for Unread {
    fn from(error: ApiError) -> Self {
        Self { is_forbidden: error.code() == Some(403), message: error.to_string() }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A pod's specification, or that of a workload's template.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

impl Container {
    /// The words of its command line, those inside a shell's `-c` too.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.command.iter().chain(&self.args).flat_map(|word| word.split_whitespace())
    }
}
