//! What plans have added to a cluster, so that another plan removes that and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::cli::edit;
use crate::cli::task::{Change, Component, Outcome};
use crate::cli::view::{Addon, CaChange, NodeView, ScraperEdit, Serving, View};

/// Each format only adds fields. The first had no `version` and no `imagePullSecrets`, the second
/// no `installedMonitor` and no `scrapers`, and the third no `caChange`.
const FORMAT: u64 = 4;

/// It is kept as JSON in a ConfigMap, and every later release has to be able to read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Journal {
    /// The image that was last used.
    pub(crate) image: Option<String>,
    pub(crate) image_pull_secrets: Vec<String>,
    pub(crate) installed_approver: bool,
    /// The policy that it was installed with, so that it comes back the same if it is deleted.
    pub(crate) approver_flags: Vec<String>,
    pub(crate) kubelets: Entries,
    pub(crate) api_servers: Entries,
    pub(crate) installed_monitor: bool,
    /// In the order of their edits.
    pub(crate) scrapers: Vec<ScraperEntry>,
    /// The latest, which stays once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ca_change: Option<CaChange>,
}

/// A scraper that may have been made to verify.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ScraperEntry {
    pub(crate) edit: ScraperEdit,
    pub(crate) is_seen_working: bool,
}

/// What was done about one component's setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entries {
    /// The value that each node had before. Null stands for none.
    pub(crate) nodes: BTreeMap<String, Value>,
    pub(crate) template: Option<TemplateEntry>,
}

/// An edit of the ConfigMap from which kubeadm writes the component's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TemplateEntry {
    pub(crate) previous: Value,
    /// The names of the nodes that had the setting by then, and the UIDs of those that may have.
    /// Any other node has it from the template.
    kept: BTreeSet<String>,
}

/// What a step writes in the journal. The engine itself notes each change on a node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Note {
    ApproverInstalled {
        flags: Vec<String>,
    },
    MonitorInstalled,
    /// It was removed, or is now Helm's.
    GivenUp(Addon),
    ScraperEdited(Box<ScraperEdit>),
    ScraperWorks(Box<ScraperEdit>),
    ScraperRestored(Box<ScraperEdit>),
    TemplateEdited(Component),
    TemplateRestored(Component),
    /// No edit is left to undo.
    EditsUndone,
    CaChange(Box<CaChange>),
}

impl Journal {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let damaged = |error| {
            Error::invalid(format!(
                "it is damaged ({error}); repair it, or delete it and undo by hand"
            ))
        };
        let fields = serde_json::from_str::<Value>(text).map_err(damaged)?;
        if fields["version"].as_u64() > Some(FORMAT) {
            return Err(Error::invalid("a later release has written it; use that release"));
        }
        serde_json::from_value(fields).map_err(damaged)
    }

    pub(super) fn to_text(&self) -> String {
        let mut fields = json!(self);
        fields["version"] = json!(FORMAT);
        format!("{fields:#}")
    }

    pub(crate) fn of(&self, component: Component) -> &Entries {
        match component {
            Component::Kubelet => &self.kubelets,
            Component::ApiServer => &self.api_servers,
        }
    }

    pub(crate) fn has_edits(&self) -> bool {
        self.kubelets != Entries::default() || self.api_servers != Entries::default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.installed_approver
            && !self.installed_monitor
            && self.scrapers.is_empty()
            && !self.has_edits()
            && self.ca_change.is_none()
    }

    /// The value to give back to this node, if it may have the setting from one of our plans.
    pub(crate) fn previous(&self, component: Component, node: &NodeView) -> Option<&Value> {
        let Entries { nodes, template } = self.of(component);
        let is_inherited = |it: &&TemplateEntry| {
            !it.kept.contains(node.name()) && !it.kept.contains(&node.node.uid)
        };
        let inherited = template.as_ref().filter(is_inherited).map(|it| &it.previous);
        nodes.get(node.name()).or(inherited).filter(|_| node.may_be_on(component))
    }

    pub(crate) fn note(&mut self, note: &Note, view: &View) {
        match *note {
            Note::ApproverInstalled { ref flags } => {
                self.installed_approver = true;
                self.approver_flags.clone_from(flags);
            }
            Note::MonitorInstalled => self.installed_monitor = true,
            Note::GivenUp(Addon::Approver) => self.installed_approver = false,
            Note::GivenUp(Addon::Monitor) => self.installed_monitor = false,
            Note::ScraperEdited(ref edit) | Note::ScraperWorks(ref edit) => {
                let is_seen_working = matches!(note, Note::ScraperWorks(_));
                self.scrapers.retain(|it| it.edit != **edit);
                self.scrapers.push(ScraperEntry { edit: *edit.clone(), is_seen_working });
            }
            Note::ScraperRestored(ref edit) => self.scrapers.retain(|it| it.edit != **edit),
            Note::TemplateEdited(component) => {
                let previous = view.template(component).value.clone();
                let entry = TemplateEntry { previous, kept: self.kept(component, view) };
                self.of_mut(component).template.get_or_insert(entry);
            }
            // The nodes that have the setting from the template are now remembered by name.
            Note::TemplateRestored(component) => {
                let entry = |node: &NodeView| {
                    Some((node.name().to_owned(), self.previous(component, node)?.clone()))
                };
                let ours = view.nodes.iter().filter_map(entry).collect::<Vec<_>>();
                self.of_mut(component).nodes.extend(ours);
                self.of_mut(component).template = None;
            }
            Note::EditsUndone => {
                (self.kubelets, self.api_servers) = Default::default();
                self.ca_change.take_if(|it| it.progress.has_ended());
            }
            Note::CaChange(ref change) => self.ca_change = Some(*change.clone()),
        }
    }

    /// Notes a change before its pod exists, so that a lost pod cannot hide its edit.
    pub(crate) fn begin(&mut self, node: &str, change: &Change) {
        if change.turns_on() && change.is_first_edit {
            self.of_mut(change.component()).nodes.entry(node.to_owned()).or_insert(Value::Null);
        }
    }

    /// Notes how a change has ended.
    pub(crate) fn end(&mut self, node: &str, change: &Change, outcome: &Outcome) {
        let nodes = &mut self.of_mut(change.component()).nodes;
        let was_on = |previous: &[Value]| previous.first().is_some_and(edit::is_on);
        match outcome {
            Outcome::Changed { .. } | Outcome::Unchanged if !change.turns_on() => {
                nodes.remove(node);
            }
            Outcome::Changed { previous } if !was_on(previous) => {
                // A node writes its own outcome, so only a way of saying "off" is kept.
                let is_off = |value: &&Value| **value == false || **value == "";
                let previous = previous.first().filter(is_off).cloned().unwrap_or_default();
                nodes.insert(node.to_owned(), previous);
            }
            Outcome::Unchanged | Outcome::Stuck { .. } => {}
            // The file is as somebody else wrote it.
            _ if change.turns_on() && change.is_first_edit => {
                nodes.remove(node);
            }
            _ => {}
        }
    }

    /// The nodes that have the setting from somebody else, by name, and those that may, by UID. So
    /// the first keep it if their Node is made again, and a dead node's successor does not.
    fn kept(&self, component: Component, view: &View) -> BTreeSet<String> {
        let changed = &self.of(component).nodes;
        let is_kept = |it: &&NodeView| it.may_be_on(component) && !changed.contains_key(it.name());
        let key = |it: &NodeView| {
            let is_known = match component {
                Component::Kubelet => it.serving == Serving::Bootstrap,
                Component::ApiServer => it.has_verifying_api_server(),
            };
            if is_known { it.node.name.clone() } else { it.node.uid.clone() }
        };
        view.nodes.iter().filter(is_kept).map(key).collect()
    }

    fn of_mut(&mut self, component: Component) -> &mut Entries {
        match component {
            Component::Kubelet => &mut self.kubelets,
            Component::ApiServer => &mut self.api_servers,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::task::{Expectation, Program};

    #[test]
    fn the_journal_follows_what_each_pod_reports() {
        let changed = |previous| Some(Outcome::Changed { previous: vec![previous] });
        let undone = Some(Outcome::Undone { reason: String::new() });
        let refused = Some(Outcome::Refused { reason: String::new() });
        let stuck = Some(Outcome::Stuck { reason: String::new() });
        let (none, null, off) = (None, Some(json!(null)), Some(json!(false)));
        for (name, before, is_first_edit, outcome, expected) in [
            ("added", &none, true, changed(json!(null)), &null),
            ("it was false", &none, true, changed(json!(false)), &off),
            ("the file had it, and was only taken up", &none, true, changed(json!(true)), &none),
            ("a node makes its value up", &none, true, changed(json!({"a": "b"})), &null),
            ("the pod is lost", &none, true, None, &null),
            ("a lost pod's edit is taken up", &null, false, changed(json!(true)), &null),
            ("undone", &none, true, undone, &none),
            ("not known to be undone", &none, true, stuck, &null),
            ("a node that could not be asked", &none, false, changed(json!(null)), &null),
            ("such a node had it already", &none, false, Some(Outcome::Unchanged), &none),
            ("an earlier run's edit outlasts a refusal", &off, false, refused, &off),
        ] {
            let change = Change {
                program: Program::ApiServer { host: String::new(), port: 0, is_alone: true },
                edits: Vec::new(),
                expects: Expectation::Verified,
                is_first_edit,
            };
            let mut journal = Journal::default();
            journal.api_servers.nodes.extend(before.clone().map(|value| ("cp".into(), value)));
            journal.begin("cp", &change);
            if let Some(outcome) = outcome {
                journal.end("cp", &change, &outcome);
            }
            assert_eq!(journal.api_servers.nodes.get("cp"), expected.as_ref(), "{name}");
        }
    }

    #[test]
    fn the_first_format_opens_whole() {
        let mut stored = json!({
            "image": "a", "installedApprover": true, "approverFlags": ["--allow-cidr=10.0.0.0/8"],
            "kubelets": {"nodes": {"w1": false}, "template": {"previous": null, "kept": ["w2"]}},
            "apiServers": {"nodes": {"cp1": null}, "template": null},
        });
        let written = Journal::parse(&stored.to_string()).unwrap().to_text();
        (stored["version"], stored["imagePullSecrets"]) = (json!(4), json!([]));
        (stored["installedMonitor"], stored["scrapers"]) = (json!(false), json!([]));
        assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), stored);
    }

    #[test]
    fn the_third_format_opens_whole() {
        let word = json!({"container": 0, "list": "args", "position": 2, "word": "--a"});
        let jobs = json!({"jobs": {"key": "a.yml", "jobs": [{"name": "nodes", "lacksCa": true}]}});
        let entry = |switch| json!({"edit": {"namespace": "a", "name": "b", "switch": switch}, "isSeenWorking": true});
        let scrapers = json!([entry(json!({"flags": [word]})), entry(jobs)]);
        let stored = json!({"version": 3, "installedMonitor": true, "scrapers": scrapers});
        let written = json!(Journal::parse(&stored.to_string()).unwrap());
        assert_eq!((&written["scrapers"], &written["installedMonitor"]), (&scrapers, &json!(true)));
    }

    #[test]
    fn the_fourth_format_opens_whole() {
        let ca = crate::certificate::samples::CA.0.certificate.to_pem();
        let change = json!({
            "stage": "switch", "isComplete": true, "since": 3, "authorities": {"old": ca, "new": ca},
            "endorsement": "AAAA", "prepared": ["a UID"], "preparedAt": 2, "hasSwitched": true,
            "isDropping": false, "droppedAt": null, "givenUp": ["w1"],
        });
        let journal =
            Journal::parse(&json!({"version": 4, "caChange": change}).to_string()).unwrap();
        assert_eq!((&json!(journal)["caChange"], journal.is_empty()), (&change, false));
    }

    #[test]
    fn a_journal_that_cannot_be_understood_is_not_guessed_at() {
        for (text, expected) in [
            (r#"{"version": 5}"#, "a later release"),
            (r#"{"kubelets": 1}"#, "damaged"),
            ("", "damaged"),
        ] {
            assert!(Journal::parse(text).unwrap_err().to_string().contains(expected), "{text}");
        }
    }
}
