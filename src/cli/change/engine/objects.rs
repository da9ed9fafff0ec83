//! Writes to the cluster's objects: the journal, kubeadm's templates, and what a plan installs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::journal::Journal;
use super::step::Manifest;
use crate::Error;
use crate::cli::client::{CONFIG_MAPS, Client, JOURNAL_KEY, OWN_NAME, PODS};
use crate::cli::edit::CA_FLAG;
use crate::cli::survey::read_template;
use crate::cli::task::Component;
use crate::cli::view::{ApiServer, SEEN_RUNNING, Template};
use crate::cluster::ApiError;

/// The `app.kubernetes.io/component` of all that the engine makes for its own use.
pub(super) const OWN_COMPONENT: &str = "rollout";
/// Marks the objects that a plan has installed. No other is changed or removed.
const MARK: &str = "kubelet-certs/installed-by";

pub(super) fn own_metadata(name: &str) -> ObjectMeta {
    let labels = [
        ("app.kubernetes.io/name", "kubelet-certs"),
        ("app.kubernetes.io/component", OWN_COMPONENT),
    ];
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        ..ObjectMeta::default()
    }
}

pub(super) async fn read_journal(client: &Client) -> Result<Journal, Error> {
    parse_journal(client.get(&journal_path()).await?.as_ref())
}

/// Returns the journal as it now is. One that is left with nothing to undo is deleted.
pub(super) async fn update_journal(
    client: &Client,
    change: impl Fn(&mut Journal),
) -> Result<Journal, Error> {
    loop {
        let stored = client.get::<ConfigMap>(&journal_path()).await?;
        let mut journal = parse_journal(stored.as_ref())?;
        change(&mut journal);
        if journal.is_empty() {
            client.delete(&journal_path()).await?;
            return Ok(journal);
        }
        let data = Some(BTreeMap::from([(JOURNAL_KEY.to_owned(), journal.to_text())]));
        let is_written = match stored {
            Some(stored) => client.replace(&journal_path(), &ConfigMap { data, ..stored }).await?,
            None => {
                let new =
                    ConfigMap { metadata: own_metadata(OWN_NAME), data, ..Default::default() };
                client.create::<IgnoredAny>(CONFIG_MAPS, &new).await?.is_some()
            }
        };
        if is_written {
            return Ok(journal);
        }
    }
}

/// Edits the ConfigMap as it is now, so that nobody else's change is lost.
pub(super) async fn edit_template(
    client: &Client,
    component: Component,
    edit: impl Fn(&Template) -> Result<Template, Error>,
) -> Result<(), Error> {
    let (name, key) = Template::place(component);
    loop {
        let (mut object, template) = read_template(client, component).await?;
        object.data.get_or_insert_default().insert(key.to_owned(), edit(&template)?.text);
        if client.replace(&format!("{CONFIG_MAPS}/{name}"), &object).await? {
            return Ok(());
        }
    }
}

pub(super) async fn install(client: &Client, manifests: &[Manifest]) -> Result<(), Error> {
    for manifest in manifests {
        let path = manifest.path();
        if client.get(&path).await?.is_none_or(|existing| is_installed_by_us(&existing)) {
            let mut marked = manifest.0.clone();
            marked["metadata"]["annotations"][MARK] = json!("enable");
            // When Helm adopts an object, it owns only the fields that "helm" has written.
            client.apply(&path, "helm", &marked).await?;
        }
    }
    Ok(())
}

pub(super) async fn remove(client: &Client, manifests: &[Manifest]) -> Result<(), Error> {
    for path in manifests.iter().rev().map(Manifest::path) {
        if client.get(&path).await?.is_some_and(|existing| is_installed_by_us(&existing)) {
            client.delete(&path).await?;
        }
    }
    Ok(())
}

/// Puts [`SEEN_RUNNING`] on the server's mirror pod.
pub(super) async fn mark_as_running(client: &Client, server: &ApiServer) -> Result<(), Error> {
    let file = server.flags.value(CA_FLAG).unwrap_or_default();
    let metadata = ObjectMeta {
        name: Some(server.name.clone()),
        annotations: Some([(SEEN_RUNNING.to_owned(), file.to_owned())].into()),
        ..ObjectMeta::default()
    };
    let (path, pod) = (format!("{PODS}/{}", server.name), Pod { metadata, ..Pod::default() });
    match client.apply(&path, "kubelet-certs", &pod).await {
        // Without the mark, the plan waits for the kubelet.
        Ok(()) | Err(ApiError::Refused { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn is_installed_by_us(object: &Value) -> bool {
    object["metadata"]["annotations"][MARK].is_string()
}

fn parse_journal(stored: Option<&ConfigMap>) -> Result<Journal, Error> {
    let Some(stored) = stored else { return Ok(Journal::default()) };
    let text = stored.data.as_ref().and_then(|data| data.get(JOURNAL_KEY));
    Journal::parse(text.map_or("", String::as_str))
        .map_err(|error| error.about(format!("the record in the ConfigMap kube-system/{OWN_NAME}")))
}

fn journal_path() -> String {
    format!("{CONFIG_MAPS}/{OWN_NAME}")
}
