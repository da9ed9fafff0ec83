//! A pod, as far as it bears on a change of CA.

use std::time::SystemTime;

use serde::Deserialize;

use super::bounded::{Bounded, ShortText, lenient_time};
use super::ca_change::{AddonPod, KubeadmAddon};
use super::pod::ContainerStatus;
use crate::clock;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct CaPod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

impl CaPod {
    pub(crate) fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    /// It has the cluster's CA mounted, and has had a program running since before `moment`.
    pub(crate) fn has_read_ca_before(&self, moment: i64) -> bool {
        let is_root = |it: &Source| it.config_map.name == "kube-root-ca.crt";
        let has_it = |it: &Volume| is_root(&it.own) || it.projected.sources.iter().any(is_root);
        self.spec.volumes.iter().any(has_it) && self.started().is_some_and(|it| it < moment)
    }

    /// It has a node's kubeconfig or CA mounted, as kube-vip does, and has been running since before
    /// `moment`. kubeadm's own pods are seen to on their nodes.
    pub(crate) fn has_read_host_files_before(&self, moment: i64) -> bool {
        let has_them = |it: &Volume| {
            let rest = it.host_path.path.trim_end_matches('/').strip_prefix("/etc/kubernetes");
            rest.is_some_and(|it| {
                ["", "/pki", "/pki/ca.crt"].contains(&it) || it.ends_with(".conf")
            })
        };
        let kubeadms = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
        let is_kubeadms = self.namespace() == "kube-system"
            && kubeadms.contains(&self.metadata.labels.component.as_str());
        !is_kubeadms
            && self.spec.volumes.iter().any(has_them)
            && self.started().is_some_and(|it| it < moment)
    }

    pub(crate) fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Our own programs read the file again.
    pub(crate) fn is_ours(&self) -> bool {
        self.metadata.labels.name == "kubelet-certs"
    }

    /// What `kubectl rollout restart` takes, or else the pod itself: a kind, and a name.
    pub(crate) fn workload(&self) -> (&'static str, &str) {
        let Metadata { name, labels, .. } = &self.metadata;
        let Some(owner) = self.controller() else { return ("pod", name) };
        let deployment = owner.name.strip_suffix(&labels.hash).and_then(|it| it.strip_suffix('-'));
        match (owner.kind.as_str(), deployment) {
            ("ReplicaSet", Some(deployment)) => ("deployment", deployment),
            ("DaemonSet", _) => ("daemonset", &owner.name),
            ("StatefulSet", _) => ("statefulset", &owner.name),
            _ => ("pod", name),
        }
    }

    /// A mirror pod has no such owner, and a pod without one would not come back.
    pub(crate) fn of_addon(&self) -> Option<AddonPod> {
        let Metadata { name, namespace, labels, .. } = &self.metadata;
        let addon = KubeadmAddon::ALL.into_iter().find(|it| it.label() == labels.app)?;
        let is_replaced = matches!(self.workload().0, "deployment" | "daemonset");
        let is_ready = |it: &Condition| it.r#type.kept == "Ready" && it.status.kept == "True";
        (is_replaced && namespace == "kube-system" && self.metadata.deletion_timestamp.is_none())
            .then_some(AddonPod {
                addon,
                name: name.clone(),
                node: self.spec.node_name.clone(),
                started: self.started().unwrap_or(i64::MAX),
                is_ready: self.status.conditions.kept.iter().any(is_ready),
            })
    }

    fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|it| it.controller)
    }

    /// Of its oldest running container. The API server's clock keeps a slow node's from misleading.
    fn started(&self) -> Option<i64> {
        let Status { container_statuses, init_container_statuses, .. } = &self.status;
        let all = container_statuses.kept.iter().chain(&init_container_statuses.kept);
        let oldest =
            all.filter_map(|it| it.state.running.as_ref()).map(|it| it.started_at).min()?;
        let started = oldest.max(self.metadata.creation_timestamp)?;
        clock::to_unix(started).as_secs().try_into().ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    labels: Labels,
    owner_references: Vec<Owner>,
    #[serde(deserialize_with = "lenient_time")]
    creation_timestamp: Option<SystemTime>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "k8s-app")]
    app: String,
    #[serde(rename = "app.kubernetes.io/name")]
    name: String,
    #[serde(rename = "pod-template-hash")]
    hash: String,
    component: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    #[serde(flatten)]
    own: Source,
    projected: Projected,
    host_path: HostPath,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projected {
    #[serde(deserialize_with = "crate::cluster::objects::nullable")]
    sources: Vec<Source>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    config_map: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

/// Its node writes this.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Bounded<Vec<Condition>, 32>,
    container_statuses: Bounded<Vec<ContainerStatus>, 64>,
    init_container_statuses: Bounded<Vec<ContainerStatus>, 64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: ShortText,
    status: ShortText,
}
