//! What a plan is to the engine: stages, which give their steps as data.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::journal::{Journal, Note};
use crate::cli::policy::Policy;
use crate::cli::task::{Authorities, Cas, Change, Component};
use crate::cli::view::{Addon, KubeadmAddon, ScraperEdit, View};
use crate::{Error, text};

/// Stages, each of which begins once all before it are done.
///
/// A plan keeps no state, so running it again resumes, and changes nothing once it is done.
pub(crate) struct Plan(pub(crate) Vec<Box<dyn Stage>>);

/// A part of a plan. Both functions are pure.
pub(crate) trait Stage {
    fn next(&self, view: &View, journal: &Journal) -> Next;

    /// Refuses, before anything is changed, if the whole plan's `steps` would fail or do harm.
    /// Returns what it needs of the approver, which only the engine can find out.
    fn check(&self, _: &[Step], _: &View, _: &Journal) -> Result<Option<Approval>, Error> {
        Ok(None)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Next {
    Do(Step),
    Done,
    /// The goal is not reached, and no step is safe.
    Stop(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    /// What it does, without the names of its nodes.
    pub(crate) title: String,
    /// For the journal, which must never lack a change that is there. So an addition is noted
    /// before the action, and a removal after it.
    pub(crate) before: Option<Note>,
    pub(crate) action: Action,
    pub(crate) after: Option<Note>,
    /// What has to hold before the next step.
    pub(crate) awaits: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    None,
    /// Makes a change on each of these nodes, all at once.
    Change(Vec<(String, Change)>),
    /// Sets a component's setting in the ConfigMap from which kubeadm writes its file.
    EditTemplate(Component, Value),
    /// Makes or updates these objects, in this order. One that is somebody else's is left alone.
    Install(Vec<Manifest>),
    /// Deletes those of these objects that `Install` has made, last first.
    Remove(Vec<Manifest>),
    /// Has a scraper verify, and puts it back unless it is seen to work. It keeps its own notes.
    SwitchScraper(ScraperEdit),
    RestoreScraper(ScraperEdit),
    Ca(CaAction),
    /// Looks at these nodes, for these changes.
    Inspect(Vec<(String, Vec<Change>)>),
    /// The engine's own: waits for the pods that an earlier run has left on these nodes.
    Collect(Vec<String>),
}

/// What a change of CA does off the nodes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CaAction {
    /// Gives `cluster-info` this PEM bundle, and this endorsement or none.
    SetForJoiners(String, Option<String>),
    /// Gives `extension-apiserver-authentication` this PEM bundle.
    SetForClients(String),
    /// Sets the file that kubeadm has the controller manager sign from. Null is kubeadm's own.
    SetSignersFile(Value),
    DeleteUploadedCerts,
    /// Deletes these pods, this many at a time, and waits for their successors.
    RestartPods(KubeadmAddon, Vec<String>, usize),
    /// Writes the caller's next kubeconfig, with both CAs, and goes on with its certificate.
    WriteKubeconfig(Authorities),
}

/// A Kubernetes object whose kind takes a plain `s` in the plural.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Manifest(pub(crate) Value);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    Ready(Addon),
    Gone(Addon),
    /// The mirror pod of the API server on this node shows as ready.
    ApiServerReady(String),
    /// `kube-root-ca.crt` has just these.
    Published(Authorities, Cas),
}

/// An approver with this policy has to approve the serving requests of these nodes.
pub(crate) struct Approval {
    pub(crate) policy: Policy,
    pub(crate) inventory: Option<Arc<str>>,
    pub(crate) nodes: Vec<String>,
}

/// The error of a precondition that does not hold.
pub(crate) fn refusal(cause: impl fmt::Display) -> Error {
    Error::invalid(cause)
}

impl Plan {
    pub(crate) fn next(&self, view: &View, journal: &Journal) -> Next {
        let mut nexts = self.0.iter().map(|stage| stage.next(view, journal));
        nexts.find(|next| *next != Next::Done).unwrap_or(Next::Done)
    }
}

impl Step {
    pub(crate) fn new(title: impl Into<String>, action: Action) -> Self {
        Self { title: title.into(), before: None, action, after: None, awaits: Vec::new() }
    }

    pub(crate) fn waiting(title: impl Into<String>, awaits: Vec<Condition>) -> Self {
        Self { awaits, ..Self::new(title, Action::None) }
    }

    /// The nodes that get a pod, or have one.
    pub(crate) fn nodes(&self) -> Vec<&String> {
        match &self.action {
            Action::Change(changes) => changes.iter().map(|(node, _)| node).collect(),
            Action::Inspect(changes) => changes.iter().map(|(node, _)| node).collect(),
            Action::Collect(nodes) => nodes.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn changes(&self) -> &[(String, Change)] {
        match &self.action {
            Action::Change(changes) => changes,
            _ => &[],
        }
    }

    /// The nodes on which it restarts this component.
    pub(crate) fn restarts(&self, component: Component) -> impl Iterator<Item = &String> {
        let changes = self.changes().iter();
        changes.filter(move |(_, change)| change.restarts(component)).map(|(node, _)| node)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nodes() {
            nodes if nodes.is_empty() => f.write_str(&self.title),
            nodes => write!(f, "{} on {}", self.title, text::list(nodes)),
        }
    }
}

impl Manifest {
    pub(crate) fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    pub(super) fn path(&self) -> String {
        let version = self.0["apiVersion"].as_str().unwrap_or_default();
        let root = if version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace().map(|it| format!("/namespaces/{it}")).unwrap_or_default();
        format!("/{root}/{version}{scope}/{}s/{}", self.kind().to_lowercase(), self.name())
    }
}
