//! What an agent is asked to do.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ca::{CaTask, CaWork};
use super::renewal::{Issuance, Renewal};
use crate::cli::edit::Setting;

/// The kubelet may take 20 s to see a new manifest, and then gives the old server 30 s to end.
pub(crate) const SHUTDOWN: Duration = Duration::from_secs(120);
/// How long a program has to come back after an undo.
pub(crate) const RECOVERY: Duration = Duration::from_secs(180);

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
    /// Reads the node's certificates, and answers with a `NodeReport`.
    Read(Reading),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reading {
    pub(crate) part: Part,
    /// The host and port at which to dial the kubelet.
    pub(crate) kubelet: Option<(String, u16)>,
}

/// The two sets of certificates that a node can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Part {
    /// The kubelet's two, and the CAs that it trusts
    Kubelet,
    /// Those that kubeadm manages
    ControlPlane,
}

/// Edits of one program's files, or new certificates for it. They are made together or not at all.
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
    /// All of kubeadm's static pods, for a renewal or a change of CA.
    ControlPlane(Issuance),
}

/// The kinds of [`Program`]. The control plane counts as its API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Expectation {
    /// A kubelet's certificate verifies. An API server verifies, and reaches every node.
    Verified,
    /// A kubelet serves its self-signed certificate. An API server is up, and does not verify.
    Unverified,
    /// It uses new keys and certificates. No setting is edited.
    Renewed(Renewal),
    /// It has done its part in a change of CA.
    Ca(Box<CaTask>),
}

impl Work {
    pub(crate) fn changes(&self) -> &[Change] {
        match self {
            Self::Inspect(changes) => changes,
            Self::Make(change) => std::slice::from_ref(change),
            Self::Read(_) => &[],
        }
    }

    pub(crate) fn changes_mut(&mut self) -> &mut [Change] {
        match self {
            Self::Inspect(changes) => changes,
            Self::Make(change) => std::slice::from_mut(change),
            Self::Read(_) => &mut [],
        }
    }
}

impl Change {
    pub(crate) fn renewing(program: Program, renewal: Renewal) -> Self {
        let expects = Expectation::Renewed(renewal);
        Self { program, edits: Vec::new(), expects, is_first_edit: false }
    }

    pub(crate) fn of_ca(program: Program, task: CaTask) -> Self {
        let expects = Expectation::Ca(Box::new(task));
        Self { program, edits: Vec::new(), expects, is_first_edit: false }
    }

    pub(crate) fn component(&self) -> Component {
        match self.program {
            Program::Kubelet { .. } => Component::Kubelet,
            Program::ApiServer { .. } | Program::ControlPlane(_) => Component::ApiServer,
        }
    }

    pub(crate) fn restarts(&self, component: Component) -> bool {
        let restarts = match (&self.program, self.ca_task().map(|it| &it.work)) {
            (Program::ControlPlane(_), Some(CaWork::Trust { restart, .. })) => restart.is_some(),
            (Program::ControlPlane(_), _) | (_, Some(CaWork::Look)) => false,
            _ => true,
        };
        restarts && self.component() == component
    }

    /// Whether it restarts an API server while no other takes over.
    pub(crate) fn stops_the_api(&self) -> bool {
        match (&self.program, self.ca_task().map(|it| &it.work)) {
            (Program::ApiServer { is_alone, .. }, _) => *is_alone,
            (_, Some(CaWork::Trust { restart: Some(restart), .. })) => restart.is_alone,
            _ => false,
        }
    }

    /// Whether it changes a setting.
    pub(crate) fn is_edit(&self) -> bool {
        matches!(self.expects, Expectation::Verified | Expectation::Unverified)
    }

    pub(crate) fn ca_task(&self) -> Option<&CaTask> {
        let Expectation::Ca(task) = &self.expects else { return None };
        Some(task)
    }

    pub(crate) fn renewal(&self) -> Option<&Renewal> {
        let Expectation::Renewed(renewal) = &self.expects else { return None };
        Some(renewal)
    }

    pub(crate) fn turns_on(&self) -> bool {
        self.expects == Expectation::Verified
    }
}
