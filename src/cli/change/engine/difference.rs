//! Each object and setting that some steps change, as it is and as it would be.

use std::collections::BTreeMap;

use serde_json::Value;

use super::console::Difference;
use super::objects::is_installed_by_us;
use super::step::{Action, CaAction, Manifest, Step};
use crate::cli::client::Client;
use crate::cli::edit::{CA_FLAG, Setting};
use crate::cli::task::{CaWork, Component, Edit, File, Issuance, Program, members};
use crate::cli::view::{NodeView, Serving, Template, View};
use crate::{Error, text};

pub(super) async fn differences(
    client: &Client,
    steps: &[Step],
    view: &View,
) -> Result<Vec<Difference>, Error> {
    let mut all = Vec::new();
    for run in steps.chunk_by(|a, b| a.title == b.title) {
        match &run[0].action {
            Action::Change(_) => all.extend(on_nodes(run, view)),
            Action::EditTemplate(component, value) => {
                let template = view.template(*component);
                all.push(Difference {
                    subject: format!("ConfigMap kube-system/{}", Template::place(*component).0),
                    before: template.text.clone(),
                    after: template.with_value(value)?.text,
                });
            }
            action @ (Action::Install(manifests) | Action::Remove(manifests)) => {
                for manifest in manifests {
                    let stays = matches!(action, Action::Install(_));
                    all.extend(of_object(client, manifest, stays).await?);
                }
            }
            action @ (Action::SwitchScraper(edit) | Action::RestoreScraper(edit)) => {
                let mut object = client.get::<Value>(&edit.path()).await?.unwrap_or_default();
                let before = edit.part_of(&object);
                // One that cannot be edited shows no change, and its step says why.
                let _ = edit.apply(&mut object, matches!(action, Action::SwitchScraper(_)));
                all.push(Difference {
                    subject: edit.to_string(),
                    before,
                    after: edit.part_of(&object),
                });
            }
            Action::Ca(action) => all.extend(of_ca_action(action, view)?),
            Action::None | Action::Inspect(_) | Action::Collect(_) => {}
        }
    }
    all.retain(|difference| difference.before != difference.after);
    Ok(all)
}

/// Nodes that get the same edit share an entry.
fn on_nodes(steps: &[Step], view: &View) -> Vec<Difference> {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for (name, change) in steps.iter().flat_map(Step::changes) {
        let Some(node) = view.node(name) else { continue };
        if let Some(renewal) = change.renewal() {
            let each = |words: &str| {
                renewal.roles.iter().map(|role| format!("{role}: {words}\n")).collect()
            };
            let new = match change.program {
                Program::ControlPlane(Issuance { algorithm, lifetime }) => {
                    format!("a new {algorithm} key, for {}", text::span(lifetime))
                }
                _ => "a new key, for as long as the signer gives".to_owned(),
            };
            groups
                .entry(("The certificates", each("its present key"), each(&new)))
                .or_default()
                .push(name);
        }
        if let Some((task, before)) = change.ca_task().zip(node.standing(change.component())) {
            let (after, is_kubelet) =
                (before.after(&task.work), change.component() == Component::Kubelet);
            let whose = if is_kubelet { "The kubelet" } else { "The control plane" };
            let lines = [before, after].map(|it| match task.work {
                CaWork::Trust { .. } => format!("trusts {}", it.known.as_str()),
                CaWork::Issue(_) => format!("has certificates from {}", it.needed.as_str()),
                _ => String::new(),
            });
            let [before, after] = lines;
            groups.entry((whose, before, after)).or_default().push(name);
        }
        for Edit { file, setting, value } in &change.edits {
            let file = match file {
                File::KubeletConfiguration => "The kubelet's configuration",
                File::StaticPod(name) => name,
            };
            groups
                .entry((file, running(*setting, node), line(*setting, value)))
                .or_default()
                .push(name);
        }
    }
    let entry = |((file, before, after), nodes)| Difference {
        subject: format!("{file} on {}", text::list(nodes)),
        before,
        after,
    };
    groups.into_iter().map(entry).collect()
}

/// The setting as the program runs with it. Only a pod on the node can read the file.
fn running(setting: Setting, node: &NodeView) -> String {
    match setting {
        Setting::ServerTlsBootstrap if !node.serving.is_known() => {
            "serverTLSBootstrap: (unknown)".to_owned()
        }
        Setting::ServerTlsBootstrap => line(setting, &(node.serving == Serving::Bootstrap).into()),
        _ => {
            let file = node.api_server.as_ref().and_then(|it| it.kubelet_authority.as_deref());
            line(setting, &file.into())
        }
    }
}

fn line(setting: Setting, value: &Value) -> String {
    match (setting, value) {
        (_, Value::Null) => String::new(),
        (Setting::ServerTlsBootstrap, _) => format!("serverTLSBootstrap: {value}"),
        _ => format!("--{CA_FLAG}={}", value.as_str().unwrap_or_default()),
    }
}

async fn of_object(
    client: &Client,
    manifest: &Manifest,
    stays: bool,
) -> Result<Option<Difference>, Error> {
    let existing = client.get::<Value>(&manifest.path()).await?;
    if existing.as_ref().is_some_and(|it| !is_installed_by_us(it)) {
        return Ok(None);
    }
    let yaml = |object: Option<Value>| {
        let text = object.map(|it| serde_saphyr::to_string(&it)).transpose();
        text.map(Option::unwrap_or_default).map_err(Error::invalid)
    };
    let namespace = manifest.namespace().map(|it| format!("{it}/")).unwrap_or_default();
    Ok(Some(Difference {
        subject: format!("{} {namespace}{}", manifest.kind(), manifest.name()),
        before: yaml(existing.map(|it| only_fields_of(&manifest.0, it)))?,
        after: yaml(stays.then(|| manifest.0.clone()))?,
    }))
}

/// Leaves out what the API server adds to an object, such as defaults and the status.
fn only_fields_of(ours: &Value, existing: Value) -> Value {
    match (ours, existing) {
        (Value::Object(ours), Value::Object(mut existing)) => {
            let field = |(key, value): (&String, &Value)| {
                // It also drops what is empty or false.
                let is_blank = *value == false || value.as_array().is_some_and(Vec::is_empty);
                let theirs = existing.remove(key).or(is_blank.then(|| value.clone()))?;
                Some((key.clone(), only_fields_of(value, theirs)))
            };
            ours.iter().filter_map(field).collect::<serde_json::Map<_, _>>().into()
        }
        (Value::Array(ours), Value::Array(existing)) => {
            let ours = ours.iter().chain(std::iter::repeat(&Value::Null));
            ours.zip(existing).map(|(ours, existing)| only_fields_of(ours, existing)).collect()
        }
        (_, existing) => existing,
    }
}

fn of_ca_action(action: &CaAction, view: &View) -> Result<Option<Difference>, Error> {
    let subjects =
        |bundle: &str| members(bundle).iter().map(|it| format!("{}\n", it.subject())).collect();
    let (subject, before, after) = match action {
        CaAction::SetForJoiners(bundle, _) => (
            "The CAs in ConfigMap kube-public/cluster-info",
            subjects(view.ca.for_joiners.as_deref().unwrap_or_default()),
            subjects(bundle),
        ),
        CaAction::SetForClients(bundle) => (
            "The CAs in ConfigMap kube-system/extension-apiserver-authentication",
            subjects(&view.ca.for_clients),
            subjects(bundle),
        ),
        CaAction::SetSignersFile(file) => (
            "ConfigMap kube-system/kubeadm-config",
            view.kubeadm_config.text.clone(),
            view.kubeadm_config.with(Setting::KubeadmSigner, file)?.text,
        ),
        _ => return Ok(None),
    };
    Ok(Some(Difference { subject: subject.to_owned(), before, after }))
}
