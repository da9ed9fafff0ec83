//! How each API server dials kubelets, by its flags.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::{CONTROL_PLANE_LABEL, Container, Distribution, PodSpec, Unread, config_map};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, Selection};
use crate::node::AddressType::{self, ExternalIP, Hostname, InternalIP};
use crate::text;

/// One API server's flags.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ApiServer {
    /// Its pod's name, or else what shows its flags.
    pub(crate) name: String,
    /// The Node that it runs on.
    pub(crate) node: Option<String>,
    pub(crate) address_types: Vec<AddressType>,
    /// The file that `--kubelet-certificate-authority` names.
    pub(crate) kubelet_authority: Option<String>,
    /// The file that `--client-ca-file` names.
    pub(crate) client_authority: Option<String>,
    pub(crate) is_from_kubeadm: bool,
    /// It is a static pod on a Node that lacks the control-plane label. Any node can show such a
    /// pod, so its flags are not believed.
    pub(super) is_unvouched: bool,
    /// It is a static pod that its kubelet has not reported as running, so the server that does run
    /// may have other flags.
    pub(crate) is_pending: bool,
}

impl ApiServer {
    pub(crate) fn verifies(&self) -> bool {
        self.kubelet_authority.is_some()
    }

    /// The file that it verifies kubelets with, unless that holds the cluster's own CA.
    pub(crate) fn separate_authority(&self) -> Option<&str> {
        let file = self.kubelet_authority.as_deref()?;
        let base_name = file.rsplit('/').next();
        // k3s and RKE2 have one CA for servers, which is the cluster's, and another for clients.
        let is_clusters = base_name == Some(RANCHER_AUTHORITY)
            || match &self.client_authority {
                Some(client_authority) => client_authority == file,
                None => base_name == Some("ca.crt"),
            };
        (!is_clusters).then_some(file)
    }

    pub(super) async fn read_all(
        api: &Api,
        distribution: Distribution,
    ) -> Result<Vec<Self>, Unread> {
        match distribution {
            Distribution::K3s => read_k3s(api).await,
            Distribution::OpenShift => read_openshift(api).await,
            _ => read_pods(api).await,
        }
    }

    pub(in crate::cli::check) fn from_words(name: &str, words: &[&str]) -> Self {
        let file = |flag| {
            let last = values(words, flag).pop();
            last.filter(|file| !file.is_empty()).map(text::printable)
        };
        // This flag adds up when it is repeated, and the API server minds the case of its values.
        let lists = values(words, "--kubelet-preferred-address-types");
        let known = AddressType::DEFAULT_PREFERENCE;
        let listed = lists.iter().flat_map(|list| list.split(','));
        let listed = listed.filter_map(|name| known.iter().find(|kind| kind.as_str() == name));
        Self {
            name: text::printable(name),
            node: None,
            address_types: if lists.is_empty() {
                known.to_vec()
            } else {
                listed.copied().collect()
            },
            kubelet_authority: file("--kubelet-certificate-authority"),
            client_authority: file("--client-ca-file"),
            is_from_kubeadm: false,
            is_unvouched: false,
            is_pending: false,
        }
    }

    /// `words` are the arguments of `k3s server`.
    pub(in crate::cli::check) fn from_k3s_words(node: &str, words: &[&str]) -> Self {
        let passed_on = values(words, "--kube-apiserver-arg").into_iter();
        let passed_on = passed_on.map(|flag| format!("--{}", flag.trim_start_matches('-')));
        let mut flags = vec![format!("--kubelet-certificate-authority={RANCHER_AUTHORITY}")];
        flags.extend(passed_on);
        let flags = flags.iter().map(String::as_str).collect::<Vec<_>>();
        let mut server = Self::from_words(&format!("k3s on {node}"), &flags);
        if values(&flags, "--kubelet-preferred-address-types").is_empty() {
            let external = words.iter().position(|word| *word == "--flannel-external-ip");
            server.address_types = if external.is_some_and(|at| words.get(at + 1) != Some(&"false"))
            {
                vec![ExternalIP, InternalIP, Hostname]
            } else {
                vec![InternalIP, ExternalIP, Hostname]
            };
        }
        Self { node: Some(node.to_owned()), ..server }
    }
}

async fn read_pods(api: &Api) -> Result<Vec<ApiServer>, Unread> {
    let mut servers = Vec::<ApiServer>::new();
    // The label of kubeadm and RKE2, and then that of kOps and Talos.
    for label in ["component=kube-apiserver", "k8s-app=kube-apiserver"] {
        let pods = Selection::<Object>::new("/api/v1/namespaces/kube-system/pods");
        let running = pods.fields("status.phase!=Failed,status.phase!=Succeeded".to_owned());
        let add = |Object { metadata, spec, status }| {
            let words = spec.containers.iter().flat_map(Container::words).collect::<Vec<_>>();
            let server = ApiServer {
                node: spec.node_name.clone(),
                is_from_kubeadm: metadata.annotations.kubeadm_endpoint.is_some(),
                is_unvouched: metadata.annotations.mirror.is_some(),
                is_pending: metadata.annotations.mirror.is_some() && status.phase == "Pending",
                ..ApiServer::from_words(&metadata.name, &words)
            };
            if servers.iter().all(|seen| seen.name != server.name) {
                servers.push(server);
            }
        };
        running.labels(Some(label)).list(api, add).await?;
    }
    if servers.iter().any(|server| server.is_unvouched) {
        let mut control_plane = HashSet::new();
        let add = |node: Object| {
            control_plane.insert(Some(node.metadata.name));
        };
        Selection::new(NODES).labels(Some(CONTROL_PLANE_LABEL)).list(api, add).await?;
        for server in &mut servers {
            server.is_unvouched &= !control_plane.contains(&server.node);
        }
    }
    Ok(servers)
}

/// k3s runs its API server in its own process, and records its arguments on its Node.
async fn read_k3s(api: &Api) -> Result<Vec<ApiServer>, Unread> {
    let mut servers = Vec::new();
    let add = |Object { metadata, .. }| {
        let arguments = metadata.annotations.k3s_arguments.unwrap_or_default();
        if let Ok(words) = serde_json::from_str::<Vec<String>>(&arguments) {
            let words = words.iter().map(String::as_str).collect::<Vec<_>>();
            servers.push(ApiServer::from_k3s_words(&metadata.name, &words));
        }
    };
    let nodes = Selection::<Object>::new(NODES);
    nodes.labels(Some(CONTROL_PLANE_LABEL)).list(api, add).await?;
    Ok(servers)
}

/// OpenShift's operator keeps the flags of all its API servers in one ConfigMap.
async fn read_openshift(api: &Api) -> Result<Vec<ApiServer>, Unread> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        api_server_arguments: HashMap<String, Vec<String>>,
    }

    const NAME: &str = "openshift-kube-apiserver/config";
    let Some(yaml) = config_map(api, "openshift-kube-apiserver", "config", "config.yaml").await?
    else {
        return Ok(Vec::new());
    };
    let config = serde_saphyr::from_str::<Config>(&yaml).map_err(|_| Unread::malformed(NAME))?;
    let flags = config.api_server_arguments.iter();
    let flags = flags.map(|(flag, values)| format!("--{flag}={}", values.join(",")));
    let flags = flags.collect::<Vec<_>>();
    Ok(vec![ApiServer::from_words(NAME, &flags.iter().map(String::as_str).collect::<Vec<_>>())])
}

/// The values of `--flag=value` and `--flag value`, without a shell's quotes.
fn values<'a>(words: &[&'a str], flag: &str) -> Vec<&'a str> {
    let mut words = words.iter().copied();
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        match word.strip_prefix(flag) {
            Some("") => values.extend(words.next()),
            Some(rest) => values.extend(rest.strip_prefix('=')),
            None => {}
        }
    }
    values.into_iter().map(|value| value.trim_matches(['"', '\''])).collect()
}

/// A pod or a Node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint")]
    kubeadm_endpoint: Option<String>,
    #[serde(rename = "k3s.io/node-args")]
    k3s_arguments: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

const RANCHER_AUTHORITY: &str = "server-ca.crt";
