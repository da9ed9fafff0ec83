//! The text from which kubeadm writes a component's file, at each join and upgrade.

use std::time::Duration;

use serde_json::Value;

use crate::certificate::KeyAlgorithm;
use crate::cli::edit::{self, Setting};
use crate::cli::flags;
use crate::cli::task::{Component, Issuance};
use crate::{Error, text};

const ALGORITHM: &str = "encryptionAlgorithm";
const LIFETIME: &str = "certificateValidityPeriod";

/// One key of a ConfigMap in `kube-system`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    component: Component,
    pub(crate) text: String,
    /// The value of the component's setting, or null.
    pub(crate) value: Value,
}

impl Template {
    /// The name of the ConfigMap, and the key.
    pub(crate) fn place(component: Component) -> (&'static str, &'static str) {
        match component {
            Component::Kubelet => ("kubelet-config", "kubelet"),
            Component::ApiServer => ("kubeadm-config", "ClusterConfiguration"),
        }
    }

    pub(crate) fn new(component: Component, text: String) -> Result<Self, Error> {
        let value = setting(component).read(&text).map_err(|error| blame(component, error))?;
        Ok(Self { component, text, value })
    }

    /// A top-level string, unless it is absent or empty.
    pub(crate) fn field(&self, name: &str) -> Option<String> {
        let value = edit::field(&self.text, name).ok()?;
        value.as_str().filter(|text| !text.is_empty()).map(String::from)
    }

    /// How a `ClusterConfiguration` has kubeadm make certificates.
    pub(crate) fn issuance(&self) -> Result<Issuance, Error> {
        // Where the older gate is set, it wins.
        let gates = edit::field(&self.text, "featureGates").unwrap_or_default();
        let algorithm = match (gates["PublicKeysECDSA"].as_bool(), self.field(ALGORITHM)) {
            (Some(true), _) => KeyAlgorithm::EcdsaP256,
            (None, Some(name)) => {
                KeyAlgorithm::named(&name).ok_or_else(|| self.not_understood(ALGORITHM, &name))?
            }
            _ => KeyAlgorithm::default(),
        };
        Ok(Issuance { algorithm, lifetime: self.span(LIFETIME)?.unwrap_or(Issuance::YEAR) })
    }

    /// How long it has kubeadm make a CA last.
    pub(crate) fn ca_lifetime(&self) -> Result<Duration, Error> {
        Ok(self.span("caCertificateValidityPeriod")?.unwrap_or(10 * Issuance::YEAR))
    }

    pub(crate) fn with_value(&self, value: &Value) -> Result<Self, Error> {
        self.with(setting(self.component), value)
    }

    /// The same for any setting that the text can have.
    pub(crate) fn with(&self, setting: Setting, value: &Value) -> Result<Self, Error> {
        let text = setting.write(&self.text, value);
        Self::new(self.component, text.map_err(|error| blame(self.component, error))?)
    }

    fn span(&self, field: &str) -> Result<Option<Duration>, Error> {
        let parse = |span: String| {
            let parsed = flags::duration(&span).ok().filter(|it| !it.is_zero());
            parsed.ok_or_else(|| self.not_understood(field, &span))
        };
        self.field(field).map(parse).transpose()
    }

    fn not_understood(&self, field: &str, value: &str) -> Error {
        let fault = format!("its {field} {} is not understood", text::quoted(value));
        blame(self.component, Error::invalid(format!("{fault}; correct it, or use kubeadm")))
    }
}

fn setting(component: Component) -> Setting {
    match component {
        Component::Kubelet => Setting::ServerTlsBootstrap,
        Component::ApiServer => Setting::KubeadmFlag,
    }
}

fn blame(component: Component, error: Error) -> Error {
    error.about(format!("the ConfigMap kube-system/{}", Template::place(component).0))
}
