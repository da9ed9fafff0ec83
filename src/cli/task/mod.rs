//! What the engine tells the agent on a node, and what the agent answers.
//!
//! An [`Assignment`] is the pod's only argument, and an [`Outcome`] is its termination message.
//! Whoever can read pods in `kube-system` sees both, so neither ever holds a secret.

mod access;
mod first_format;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use access::{Access, Capability, ROOT_IN_POD, SYSTEMD_SOCKET};

use super::edit::Setting;
use crate::Error;

/// The release of this program. The engine and the agent have to be of the same one.
pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The kubelet may take 20 s to see a new manifest, and then gives the old server 30 s to end.
pub(crate) const SHUTDOWN: Duration = Duration::from_secs(120);
/// How long a program has to come back after an undo.
pub(crate) const RECOVERY: Duration = Duration::from_secs(180);
/// Kubernetes cuts a termination message off after this many bytes.
pub(crate) const LONGEST_OUTCOME: usize = 4096;

const FORMAT: u32 = 2;

/// A task, with what its pod is given to carry it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Assignment {
    version: u32,
    release: String,
    pub(crate) task: Task,
    pub(crate) access: Access,
    /// How long a program has to come back before its change is undone.
    pub(crate) timeout: Duration,
}

/// What is to be done on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) node: String,
    pub(crate) work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Work {
    /// Finds out whether each change is safe and what it needs, and touches nothing.
    Inspect(Vec<Change>),
    /// Makes the change, sees that it works, and otherwise undoes it.
    Make(Change),
}

/// Edits of one program's files, which are made together or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Change {
    /// It is restarted to take the edits up.
    pub(crate) program: Program,
    pub(crate) edits: Vec<Edit>,
    pub(crate) expects: Expectation,
    /// The setting showed as off and the journal had no entry for the node, so the entry is this
    /// change's to add and to take back.
    pub(crate) is_first_edit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Program {
    Kubelet {
        /// Where the API server dials it.
        host: String,
        port: u16,
        /// The cluster's CA, as PEM.
        authority: Arc<str>,
        /// The `kubeletconfig` that it shows at `/configz`, if it could be asked.
        running: Option<Value>,
    },
    ApiServer {
        /// Where this one server listens.
        host: String,
        port: u16,
        /// No other server takes over, so nothing is gained by waiting for it to drain.
        is_alone: bool,
    },
}

/// The kinds of [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    Kubelet,
    ApiServer,
}

/// One setting in one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub(crate) file: File,
    pub(crate) setting: Setting,
    /// Null removes the setting.
    pub(crate) value: Value,
}

/// A file, by its job. Only the node knows where it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum File {
    /// The kubelet's `--config`.
    KubeletConfiguration,
    /// The file of this name in the kubelet's `staticPodPath`.
    StaticPod(String),
}

/// How the program has to behave for a change to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Expectation {
    /// A kubelet's certificate verifies. An API server verifies, and reaches every node.
    Verified,
    /// A kubelet serves its self-signed certificate. An API server is up, and does not verify.
    Unverified,
}

/// How a task ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    /// One for each change that was inspected, in their order.
    Inspected(Vec<Inspection>),
    /// Nothing was changed, since the node keeps its files in these folders, which the pod lacked.
    NeedsFolders(Vec<PathBuf>),
    /// The change is made, and works. Each edit's setting had this value before.
    Changed { previous: Vec<Value> },
    /// The settings were as wanted, and work.
    Unchanged,
    /// The kubelet has a `tlsCertFile`, and is left alone.
    OwnCertificate { file: String },
    /// Nothing was changed.
    Refused { reason: String },
    /// The change did not work, and the node is as it was.
    Undone { reason: String },
    /// The change did not work, and the node was not seen to recover.
    Stuck { reason: String },
}

/// What a look at a node says about one change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Inspection {
    /// Nothing is seen to stand in its way, and it needs this much.
    Possible(Access),
    /// It would fail or do harm. The reason names the cure.
    Obstructed { reason: String },
    /// The kubelet has a `tlsCertFile`, and is to be left alone.
    OwnCertificate { file: String },
}

impl Assignment {
    pub(crate) fn new(task: Task, access: Access, timeout: Duration) -> Self {
        Self { version: FORMAT, release: RELEASE.to_owned(), task, access, timeout }
    }

    pub(crate) fn to_argument(&self) -> String {
        // Kubernetes would expand `$(NAME)` in an argument.
        json!(self).to_string().replace('$', "\\u0024")
    }

    /// Reads the agent's argument, which has to come from the same release.
    pub(crate) fn accept(argument: &str) -> Result<Self, Error> {
        let unreadable = |error| Error::invalid(format!("cannot read the task: {error}"));
        let fields = serde_json::from_str::<Value>(argument).map_err(unreadable)?;
        if fields["release"] != RELEASE {
            return Err(Error::invalid(format!(
                "this image is of {RELEASE}, and the command is of another release; give --image \
                 the one that `kubelet-certs --version` shows"
            )));
        }
        serde_json::from_value(fields).map_err(unreadable)
    }

    /// Reads the argument of a pod that this release or an earlier one has made.
    pub(crate) fn of_pod(argument: &str) -> Option<Self> {
        let current = serde_json::from_str::<Self>(argument).ok();
        current.filter(|it| it.version == FORMAT).or_else(|| first_format::assignment(argument))
    }

    /// Reads the termination message of this assignment's pod.
    pub(crate) fn outcome(&self, message: &str) -> Option<Outcome> {
        if message.len() > LONGEST_OUTCOME {
            None
        } else if self.version == first_format::FORMAT {
            first_format::outcome(message)
        } else {
            serde_json::from_str(message).ok()
        }
    }
}

impl Change {
    pub(crate) fn component(&self) -> Component {
        match self.program {
            Program::Kubelet { .. } => Component::Kubelet,
            Program::ApiServer { .. } => Component::ApiServer,
        }
    }

    pub(crate) fn turns_on(&self) -> bool {
        self.expects == Expectation::Verified
    }
}
