//! The ConfigMaps that a rollout reads and writes: kubeadm's two templates, and its own record.

use serde_json::{Value, json};

use super::client::{CONFIG_MAPS, Client, OWN_NAME, own_labels, string};
use super::edit::{self, Setting};
use super::record::Record;
use super::task::Component;
use crate::Error;

const RECORD_KEY: &str = "record.json";

/// The ConfigMap from which kubeadm writes a component's file, at a join and at an upgrade.
pub(super) struct Template {
    component: Component,
    object: Value,
}

impl Template {
    pub(super) fn name(component: Component) -> &'static str {
        match component {
            Component::Kubelet => "kubelet-config",
            Component::ApiServer => "kubeadm-config",
        }
    }

    pub(super) async fn read(client: &Client, component: Component) -> Result<Self, Error> {
        let name = Self::name(component);
        let object = client.get(&format!("{CONFIG_MAPS}/{name}")).await?.ok_or_else(|| {
            Error::invalid(format!(
                "there is no ConfigMap kube-system/{name}, so kubeadm does not manage this \
                 cluster; `kubelet-certs check` gives the settings to make by hand"
            ))
        })?;
        Ok(Self { component, object })
    }

    /// The value of the setting that a rollout changes.
    pub(super) fn value(&self) -> Result<Value, Error> {
        self.setting().read(self.text()).map_err(|error| self.blame(error))
    }

    /// A top-level string, unless it is absent or empty.
    pub(super) fn field(&self, name: &str) -> Option<String> {
        let value = edit::field(self.text(), name).ok()?;
        value.as_str().filter(|text| !text.is_empty()).map(String::from)
    }

    pub(super) fn with_value(&self, value: &Value) -> Result<Value, Error> {
        let text = self.setting().write(self.text(), value).map_err(|error| self.blame(error))?;
        let mut object = self.object.clone();
        object["data"][self.key()] = json!(text);
        Ok(object)
    }

    /// Edits the ConfigMap as it is now, so that nobody else's change is lost.
    pub(super) async fn write(
        client: &Client,
        component: Component,
        value: &Value,
    ) -> Result<(), Error> {
        let path = format!("{CONFIG_MAPS}/{}", Self::name(component));
        loop {
            let edited = Self::read(client, component).await?.with_value(value)?;
            if client.replace(&path, &edited).await?.is_some() {
                return Ok(());
            }
        }
    }

    fn text(&self) -> &str {
        string(&self.object["data"][self.key()])
    }

    fn key(&self) -> &'static str {
        match self.component {
            Component::Kubelet => "kubelet",
            Component::ApiServer => "ClusterConfiguration",
        }
    }

    fn setting(&self) -> Setting {
        match self.component {
            Component::Kubelet => Setting::ServerTlsBootstrap,
            Component::ApiServer => Setting::KubeadmFlag,
        }
    }

    fn blame(&self, error: Error) -> Error {
        error.about(format!("the ConfigMap kube-system/{}", Self::name(self.component)))
    }
}

pub(super) async fn read_record(client: &Client) -> Result<Record, Error> {
    parse_record(client.get(&record_path()).await?.as_ref())
}

/// A record that is left with nothing to undo is deleted.
pub(super) async fn update_record(
    client: &Client,
    change: impl Fn(&mut Record),
) -> Result<(), Error> {
    loop {
        let stored = client.get(&record_path()).await?;
        let mut record = parse_record(stored.as_ref())?;
        change(&mut record);
        if record.is_empty() {
            return Ok(client.delete(&record_path()).await?);
        }
        let data = json!({RECORD_KEY: format!("{:#}", json!(record))});
        let written = match stored {
            Some(mut object) => {
                object["data"] = data;
                client.replace(&record_path(), &object).await?
            }
            None => {
                let metadata = json!({"name": OWN_NAME, "labels": own_labels()});
                client.create(CONFIG_MAPS, &json!({"metadata": metadata, "data": data})).await?
            }
        };
        if written.is_some() {
            return Ok(());
        }
    }
}

fn parse_record(stored: Option<&Value>) -> Result<Record, Error> {
    let Some(object) = stored else { return Ok(Record::default()) };
    serde_json::from_str(string(&object["data"][RECORD_KEY])).map_err(|error| {
        Error::invalid(format!(
            "the record in the ConfigMap kube-system/{OWN_NAME} is damaged ({error}); repair it, or \
             delete it and undo by hand"
        ))
    })
}

fn record_path() -> String {
    format!("{CONFIG_MAPS}/{OWN_NAME}")
}
