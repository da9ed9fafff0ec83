//! Reads a cluster into the plain values that the steps are decided from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::approver::Installed;
use super::client::{CONFIG_MAPS, Client, PODS, items, readiness, selector, string};
use super::command_line::CommandLine;
use super::config_maps::{Template, read_record};
use super::edit::{CA_FLAG, is_on};
use super::state::{ApiServerState, ClusterState, NodeState, Serving};
use super::task::{Component, Report, Task};
use crate::Error;
use crate::cli::flags;
use crate::cli::survey::read_kubelet_settings;
use crate::cli::view::{CONTROL_PLANE_LABEL, KubeletSettings};
use crate::cluster::objects::NODES;
use crate::node::NodeAddress;

const ASKED_AT_ONCE: usize = 32;
const ANSWER: Duration = Duration::from_secs(10);
const ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
const KUBEADM_KUBELET_FOLDER: &str = "/var/lib/kubelet";

/// Asks each kubelet for its settings once, and then learns of changes from the pods' reports.
#[derive(Default)]
pub(super) struct Observer {
    selector: Option<String>,
    serving: HashMap<String, Serving>,
    kubelet_folders: HashMap<String, PathBuf>,
}

/// What decides the next step, and what else it takes to carry one out.
pub(super) struct Observation {
    pub(super) state: ClusterState,
    pub(super) nodes: HashMap<String, Node>,
    /// By the name of its node.
    pub(super) api_servers: HashMap<String, ApiServerPod>,
    pub(super) approver: Option<Installed>,
    pub(super) kubelet_config: Template,
    pub(super) kubeadm_config: Template,
    /// The cluster's CA, as PEM.
    pub(super) authority: String,
}

pub(super) struct Node {
    state: NodeState,
    pub(super) addresses: Vec<NodeAddress>,
    pub(super) port: Option<i32>,
}

pub(super) struct ApiServerPod {
    pub(super) flags: CommandLine,
    pub(super) state: ApiServerState,
    pub(super) host: String,
    pub(super) port: u16,
}

impl Observer {
    pub(super) fn new(selector: Option<String>) -> Self {
        Self { selector, ..Self::default() }
    }

    pub(super) async fn observe(&mut self, client: &Client) -> Result<Observation, Error> {
        let kubeadm_config = Template::read(client, Component::ApiServer).await?;
        let kubelet_config = Template::read(client, Component::Kubelet).await?;
        let root_ca = client.get(&format!("{CONFIG_MAPS}/kube-root-ca.crt")).await?;
        let approver = Installed::find(client).await?;
        let mut api_servers = api_servers(client).await?;
        let node_of = |pod: Value| string(&pod["spec"]["nodeName"]).to_owned();
        let with_pod = client.list(PODS, Some(&selector("rollout")), node_of).await?;
        let mut nodes = client.list(NODES, None, |node| Node::from(&node)).await?;
        nodes.sort_by(|a, b| a.state.name.cmp(&b.state.name));
        // Any node can publish a mirror pod, but none can give itself the control-plane label.
        let is_vouched = |name: &String| {
            nodes.iter().any(|node| node.state.is_control_plane && node.state.name == *name)
        };
        for (node, _) in api_servers.extract_if(|node, _| !is_vouched(node)) {
            tracing::warn!(
                "{node} shows an API server, and is no control-plane node: not believed"
            );
        }
        let selected = self.selected(client).await?;
        let all_verify =
            !api_servers.is_empty() && api_servers.values().all(|pod| pod.state.verifies);
        self.ask_kubelets(client, &nodes, all_verify).await;

        let complete = |Node { state, .. }: &Node| NodeState {
            is_selected: selected.as_ref().is_none_or(|names| names.contains(&state.name)),
            serving: self.serving.get(&state.name).cloned().unwrap_or_default(),
            api_server: api_servers.get(&state.name).map(|pod| pod.state),
            has_pod: with_pod.contains(&state.name),
            ..state.clone()
        };
        let new_kubelets = match kubelet_config.field("tlsCertFile") {
            Some(file) => Serving::OwnFile(file),
            None if is_on(&kubelet_config.value()?) => Serving::Bootstrap,
            None => Serving::SelfSigned,
        };
        let state = ClusterState {
            nodes: nodes.iter().map(complete).collect(),
            approver: approver.as_ref().map(|approver| approver.state),
            new_kubelets,
            new_api_servers_verify: is_on(&kubeadm_config.value()?),
            record: read_record(client).await?,
        };
        Ok(Observation {
            state,
            nodes: nodes.into_iter().map(|node| (node.state.name.clone(), node)).collect(),
            api_servers,
            approver,
            kubelet_config,
            kubeadm_config,
            authority: string(&root_ca.unwrap_or_default()["data"]["ca.crt"]).to_owned(),
        })
    }

    pub(super) fn learn(&mut self, task: &Task, report: &Report) {
        if task.component() != Component::Kubelet {
            return;
        }
        let node = task.node.clone();
        self.serving.remove(&node);
        match report {
            Report::Changed { .. } | Report::Unchanged if task.turns_on() => {
                self.serving.insert(node, Serving::Bootstrap);
            }
            Report::Changed { .. } | Report::Unchanged => {
                self.serving.insert(node, Serving::SelfSigned);
            }
            Report::OwnCertificate { file } => {
                self.serving.insert(node, Serving::OwnFile(file.clone()));
            }
            Report::Elsewhere { folder } => {
                self.kubelet_folders.insert(node, folder.clone());
            }
            Report::Refused { .. } | Report::Undone { .. } | Report::Stuck { .. } => {}
        }
    }

    /// The folder of a node's kubelet configuration: kubeadm's, until a pod has seen another.
    pub(super) fn kubelet_folder(&self, node: &str) -> &Path {
        self.kubelet_folders.get(node).map_or(Path::new(KUBEADM_KUBELET_FOLDER), PathBuf::as_path)
    }

    async fn selected(&self, client: &Client) -> Result<Option<HashSet<String>>, Error> {
        let Some(selector) = self.selector.as_deref() else { return Ok(None) };
        let name = |node: Value| string(&node["metadata"]["name"]).to_owned();
        let names = client.list(NODES, Some(selector), name).await?;
        if names.is_empty() {
            return Err(Error::invalid(
                "no Node matches -l; see `kubectl get nodes --show-labels`",
            ));
        }
        Ok(Some(names.into_iter().collect()))
    }

    async fn ask_kubelets(&mut self, client: &Client, nodes: &[Node], all_verify: bool) {
        let is_new = |node: &&NodeState| !node.is_down && !self.serving.contains_key(&node.name);
        let ask = async |node: &NodeState| {
            let settings = read_kubelet_settings(&client.api, &node.name);
            let settings = tokio::time::timeout(ANSWER, settings).await.ok().and_then(Result::ok);
            (node.name.clone(), settings.map_or(Serving::Unknown, |it| serving(it, all_verify)))
        };
        let new = nodes.iter().map(|node| &node.state).filter(is_new);
        let answers = stream::iter(new).map(ask).buffer_unordered(ASKED_AT_ONCE);
        let answers = answers.collect::<Vec<_>>().await;
        self.serving.extend(answers);
    }
}

impl Observation {
    /// The CA file that the API servers are to verify kubelets with. One that is in use comes
    /// first, because it is known to work.
    pub(super) fn authority_file(&self) -> String {
        let in_use = self.authorities_in_use().pop_first().map(String::from);
        let recorded = self.kubeadm_config.value().ok().filter(is_on);
        let recorded = recorded.map(|file| string(&file).to_owned());
        in_use.or(recorded).unwrap_or_else(|| self.cluster_authority_file())
    }

    /// The CA files that API servers verify kubelets with today.
    pub(super) fn authorities_in_use(&self) -> BTreeSet<&str> {
        self.api_servers.values().filter_map(|server| server.flags.value(CA_FLAG)).collect()
    }

    pub(super) fn cluster_authority_file(&self) -> String {
        let folder = self.kubeadm_config.field("certificatesDir");
        let folder = folder.as_deref().unwrap_or("/etc/kubernetes/pki");
        format!("{}/ca.crt", folder.trim_end_matches('/'))
    }

    pub(super) fn manifest_folder(&self) -> PathBuf {
        let folder = self.kubelet_config.field("staticPodPath");
        folder.as_deref().unwrap_or("/etc/kubernetes/manifests").into()
    }
}

/// The mirror pod of each API server, by the name of its node.
pub(super) async fn api_servers(client: &Client) -> Result<HashMap<String, ApiServerPod>, Error> {
    let read = |pod: Value| {
        let endpoint = pod["metadata"]["annotations"][ENDPOINT_ANNOTATION].as_str()?;
        let (host, port) = flags::host_and_port(endpoint).ok()?;
        let containers = items(&pod["spec"]["containers"]);
        let container = containers.iter().find(|it| it["name"] == "kube-apiserver")?;
        let flags = CommandLine::of_container(container);
        let is_ready = readiness(&pod) == Some("True");
        let state = ApiServerState { verifies: flags.verifies(), is_ready };
        let node = string(&pod["spec"]["nodeName"]).to_owned();
        Some((node, ApiServerPod { flags, state, host, port }))
    };
    let pods = client.list(PODS, Some("component=kube-apiserver"), read).await?;
    Ok(pods.into_iter().flatten().collect())
}

/// A kubelet that says it is not ready can still be asked, and may still run a pod.
pub(super) fn is_down(node: &Value) -> bool {
    !matches!(readiness(node), Some("True" | "False"))
}

impl From<&Value> for Node {
    fn from(node: &Value) -> Self {
        let metadata = &node["metadata"];
        let status = &node["status"];
        let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_i64();
        Self {
            state: NodeState {
                name: string(&metadata["name"]).to_owned(),
                uid: string(&metadata["uid"]).to_owned(),
                is_control_plane: metadata["labels"][CONTROL_PLANE_LABEL].is_string(),
                is_down: is_down(node),
                is_windows: status["nodeInfo"]["operatingSystem"] == "windows",
                ..NodeState::default()
            },
            addresses: serde_json::from_value(status["addresses"].clone()).unwrap_or_default(),
            port: port.and_then(|port| port.try_into().ok()),
        }
    }
}

/// A kubelet that was given no certificate shows the path of its self-signed default. If it has
/// answered an API server that verifies, somebody has put a real certificate there.
fn serving(settings: KubeletSettings, was_verified: bool) -> Serving {
    let file = settings.tls_cert_file;
    let is_default = file.is_empty() || file.ends_with("/kubelet.crt");
    if settings.server_tls_bootstrap && file.is_empty() {
        Serving::Bootstrap
    } else if is_default && !was_verified {
        Serving::SelfSigned
    } else {
        Serving::OwnFile(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_that_already_verifies_is_not_taken_for_self_signed() {
        const DEFAULT: &str = "/var/lib/kubelet/pki/kubelet.crt";
        for (name, server_tls_bootstrap, file, was_verified, expected) in [
            ("kubeadm's", false, DEFAULT, false, Serving::SelfSigned),
            ("replaced in place", false, DEFAULT, true, Serving::OwnFile(DEFAULT.into())),
            ("switched", true, "", true, Serving::Bootstrap),
            ("both settings", true, "/a.crt", false, Serving::OwnFile("/a.crt".into())),
        ] {
            let settings = KubeletSettings { server_tls_bootstrap, tls_cert_file: file.into() };
            assert_eq!(serving(settings, was_verified), expected, "{name}");
        }
    }
}
