//! What `enable` has added to a cluster, so that `disable` removes that and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::edit;
use super::task::{Component, Report, Task};

/// It is kept as JSON in a ConfigMap, and a later version has to be able to read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    /// The image that `enable` last used.
    pub(super) image: Option<String>,
    pub(super) installed_approver: bool,
    /// The policy that it was installed with, so that it comes back the same if it is deleted.
    pub(super) approver_flags: Vec<String>,
    pub(super) kubelets: Changes,
    pub(super) api_servers: Changes,
}

/// What was done about one component's setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Changes {
    /// The value that each node had before. Null stands for none.
    pub(super) nodes: BTreeMap<String, Value>,
    pub(super) template: Option<TemplateChange>,
}

/// An edit of the ConfigMap from which kubeadm writes the component's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TemplateChange {
    pub(super) previous: Value,
    /// The names of the nodes that had the setting by then, and the UIDs of those that may have.
    /// Any other node has it from the template.
    pub(super) kept: BTreeSet<String>,
}

impl Record {
    pub(super) fn of(&self, component: Component) -> &Changes {
        match component {
            Component::Kubelet => &self.kubelets,
            Component::ApiServer => &self.api_servers,
        }
    }

    pub(super) fn of_mut(&mut self, component: Component) -> &mut Changes {
        match component {
            Component::Kubelet => &mut self.kubelets,
            Component::ApiServer => &mut self.api_servers,
        }
    }

    pub(super) fn has_edits(&self) -> bool {
        self.kubelets != Changes::default() || self.api_servers != Changes::default()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.installed_approver && !self.has_edits()
    }

    /// Notes a task before its pod exists, so that a lost pod cannot hide its edit.
    pub(super) fn begin(&mut self, task: &Task) {
        if task.turns_on() && task.is_first_edit {
            self.of_mut(task.component()).nodes.entry(task.node.clone()).or_insert(Value::Null);
        }
    }

    /// Notes how a task ended.
    pub(super) fn end(&mut self, task: &Task, report: &Report) {
        let nodes = &mut self.of_mut(task.component()).nodes;
        match report {
            Report::Changed { previous } if task.turns_on() => {
                if !edit::is_on(previous) {
                    nodes.insert(task.node.clone(), previous.clone());
                }
            }
            Report::Changed { .. } | Report::Unchanged if !task.turns_on() => {
                nodes.remove(&task.node);
            }
            Report::Changed { .. } | Report::Unchanged | Report::Stuck { .. } => {}
            Report::OwnCertificate { .. }
            | Report::Elsewhere { .. }
            | Report::Refused { .. }
            | Report::Undone { .. } => {
                if task.turns_on() && task.is_first_edit {
                    nodes.remove(&task.node);
                }
            }
        }
    }
}

impl Changes {
    /// The value to give back to this node, if its setting is one that `enable` added.
    pub(super) fn previous(&self, node: &str, uid: &str) -> Option<&Value> {
        let is_inherited = |it: &&TemplateChange| !it.kept.contains(node) && !it.kept.contains(uid);
        let inherited = self.template.as_ref().filter(is_inherited);
        self.nodes.get(node).or(inherited.map(|template| &template.previous))
    }

    pub(super) fn add_template(&mut self, previous: Value, kept: BTreeSet<String>) {
        self.template.get_or_insert(TemplateChange { previous, kept });
    }

    /// Forgets the template, and remembers those of `ours` that have the setting from it.
    pub(super) fn remove_template(&mut self, ours: Vec<String>) {
        let Some(TemplateChange { previous, .. }) = self.template.take() else { return };
        for node in ours {
            self.nodes.entry(node).or_insert_with(|| previous.clone());
        }
    }
}
