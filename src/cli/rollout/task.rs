//! What a rollout tells the pod on a node, and what the pod reports back.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::edit;

/// One change to one node. It is the pod's only argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Task {
    pub(super) node: String,
    pub(super) target: Target,
    /// The value to give the setting. Null removes it.
    pub(super) value: Value,
    /// The setting showed as off and the record had no entry for the node, so the entry is this
    /// task's to add and to take back.
    pub(super) is_first_edit: bool,
    /// The one folder of the host that the pod can write to.
    pub(super) folder: PathBuf,
    /// How long the component has to come back before the edit is undone.
    pub(super) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Target {
    Kubelet {
        /// Where the API server dials it.
        host: String,
        port: u16,
        /// The cluster's CA, as PEM.
        authority: String,
    },
    ApiServer {
        manifest: PathBuf,
        /// Where this one server listens.
        host: String,
        port: u16,
    },
}

/// The two programs that a rollout switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Component {
    Kubelet,
    ApiServer,
}

/// How a task ended. It is the pod's termination message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Report {
    /// The edit is made, and works.
    Changed { previous: Value },
    /// The setting was already as wanted, and works.
    Unchanged,
    /// The kubelet has a `tlsCertFile`, and is left alone.
    OwnCertificate { file: String },
    /// The kubelet's configuration is in another folder, which the next pod has to mount.
    Elsewhere { folder: PathBuf },
    /// Nothing was changed.
    Refused { reason: String },
    /// The edit did not work, and the node is as it was.
    Undone { reason: String },
    /// The edit did not work, and the node was not seen to recover.
    Stuck { reason: String },
}

/// Where the pod mounts the CA file that the API server is to use.
pub(super) const AUTHORITY_IN_POD: &str = "/authority/ca.crt";

impl Task {
    pub(super) fn component(&self) -> Component {
        match self.target {
            Target::Kubelet { .. } => Component::Kubelet,
            Target::ApiServer { .. } => Component::ApiServer,
        }
    }

    pub(super) fn turns_on(&self) -> bool {
        edit::is_on(&self.value)
    }
}

/// Where the pod sees a path of the host.
pub(super) fn in_pod(path: &Path) -> PathBuf {
    Path::new("/host").join(path.strip_prefix("/").unwrap_or(path))
}
