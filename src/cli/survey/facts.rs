//! Reads what a cluster shows of its own settings. Each read is optional, and one that fails is
//! recorded as that, never as an absent thing.

use std::collections::HashMap;

use kube::api::{GetParams, ListParams};
use serde::Deserialize;

use super::addons::keep_believed_approvers;
use super::ca_change::read_progress;
use super::config_map::{config_map, read_yaml};
use super::control_plane::{Component, read_component_pods};
use super::flagz::read_flagz;
use crate::cli::view::{
    ApiServer, CONTROL_PLANE_LABEL, ClusterConfiguration, ClusterSigns, Distribution, Facts,
    NodeObject, Unread, Workloads,
};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, Selection};
use crate::text;

pub(crate) async fn read_facts(api: &Api) -> Facts {
    // From the API server's cache: in etcd, it would have to decode every Node to match a label.
    let labelled = ListParams::default().labels(CONTROL_PLANE_LABEL).match_any();
    let (version, control_plane, kubelet_config, kubeadm_config, workloads, ca_change) = tokio::join!(
        read_version(api),
        list_nodes(api, labelled),
        read_yaml(api, "kubelet-config", "kubelet"),
        read_yaml(api, "kubeadm-config", "ClusterConfiguration"),
        read_workloads(api),
        read_progress(api),
    );
    let version = version.map_err(Unread::from);
    // A worker may report what it likes, so one is asked only if the control plane has no Node.
    let workers = match &control_plane {
        Ok(nodes) if nodes.is_empty() => list_nodes(api, ListParams::default().limit(1)).await,
        _ => Ok(Vec::new()),
    };
    let errors = [version.as_ref().err(), control_plane.as_ref().err(), workers.as_ref().err()];
    let distribution_unread = errors.into_iter().flatten().find(|it| !it.is_forbidden).cloned();
    let version = version.unwrap_or_default();
    let sample = control_plane.iter().chain(&workers).flatten().next();
    let nobody = NodeObject::default();
    let sample = sample.unwrap_or(&nobody);
    let recognise = |has_kubeadm| {
        let config = kubeadm_config.as_ref().ok().and_then(Option::as_ref);
        let certificates_dir = config.map(ClusterConfiguration::certificates_dir);
        sample.cluster_distribution(&ClusterSigns {
            server_version: &version,
            has_kubeadm,
            certificates_dir,
        })
    };

    let mut unvouched_api_servers = Vec::new();
    let mut api_servers = match (recognise(None), &control_plane) {
        (Distribution::K3s, nodes) => {
            let servers = |nodes: &Vec<_>| nodes.iter().filter_map(ApiServer::of_k3s).collect();
            nodes.as_ref().map(servers).map_err(Unread::clone)
        }
        (Distribution::OpenShift, _) => read_openshift(api).await,
        (_, nodes) => read_pods(api, nodes, &mut unvouched_api_servers).await,
    };
    let minor_version = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
    let is_hidden = api_servers.as_ref().map_or_else(|it| it.is_forbidden, Vec::is_empty);
    if is_hidden && let Some(server) = read_flagz(api, minor_version).await {
        api_servers = Ok(vec![server]);
    }
    let has_kubeadm_pod = api_servers.iter().flatten().any(|server| server.endpoint.is_some());
    let distribution = recognise(match &kubeadm_config {
        _ if has_kubeadm_pod => Some(true),
        Ok(config) => Some(config.is_some()),
        // kubeadm's control plane has Nodes.
        Err(_) => control_plane.as_ref().is_ok_and(Vec::is_empty).then_some(false),
    });
    Facts {
        distribution,
        distribution_unread,
        minor_version,
        api_servers,
        unvouched_api_servers,
        kubelet_config,
        kubeadm_config,
        workloads,
        configured_scrapers: None,
        ca_change,
    }
}

pub(super) async fn read_version(api: &Api) -> Result<String, ApiError> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }

    let request = kube::core::Request::new("").get("version", &GetParams::default());
    Ok(api.call::<Version>(request).await?.git_version)
}

async fn list_nodes(api: &Api, params: ListParams) -> Result<Vec<NodeObject>, Unread> {
    #[derive(Deserialize)]
    struct NodeList {
        items: Vec<NodeObject>,
    }

    Ok(api.call::<NodeList>(kube::core::Request::new(NODES).list(&params)).await?.items)
}

pub(super) async fn read_workloads(api: &Api) -> Result<Workloads, Unread> {
    let mut found = Workloads::default();
    for kind in ["deployment", "daemonset", "statefulset"] {
        let all = Selection::new(&format!("/apis/apps/v1/{kind}s"));
        all.list(api, |object| found.add(kind, object)).await?;
    }
    keep_believed_approvers(api, &mut found).await;
    Ok(found)
}

async fn read_pods(
    api: &Api,
    control_plane: &Result<Vec<NodeObject>, Unread>,
    unvouched: &mut Vec<String>,
) -> Result<Vec<ApiServer>, Unread> {
    let names = control_plane.iter().flatten().map(|node| node.metadata.name.clone()).collect();
    let pods = read_component_pods(api, Component::ApiServer, &names).await?;
    // A list that failed might have vouched for them.
    if !pods.unvouched.is_empty() {
        control_plane.as_ref().map_err(Unread::clone)?;
    }
    unvouched.extend(pods.unvouched.iter().map(|pod| text::printable(&pod.name)));
    Ok(pods.believed.into_iter().map(ApiServer::from).collect())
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
    Ok(vec![ApiServer::new(NAME, flags.collect())])
}
