//! The ConfigMaps from which kubeadm writes a node's files at each join and upgrade.

use std::collections::HashMap;

use serde::Deserialize;

/// Where kubeadm keeps the kubeconfigs.
pub(crate) const KUBERNETES_DIR: &str = "/etc/kubernetes";
/// Where kubeadm keeps the certificates, unless it is told otherwise.
pub(crate) const CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";

/// Beside `ca.crt` while that holds two CAs, since the controller manager signs only from a file
/// that holds one.
pub(crate) const SIGNER_FILE: &str = "ca-signer.crt";
/// `ca.crt` as it was before its CAs changed places. Its time shows when they came.
pub(crate) const BEFORE_SWITCH: &str = "ca-before-switch.crt";

/// The part of kubeadm's `ClusterConfiguration` that holds the API server's flags.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterConfiguration {
    api_version: String,
    certificates_dir: Option<String>,
    api_server: Option<Component>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Component {
    extra_args: Option<Arguments>,
}

/// A map until v1beta3, and a list since.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Arguments {
    List(Vec<Argument>),
    Map(HashMap<String, serde_json::Value>),
}

#[derive(Clone, Debug, Deserialize)]
struct Argument {
    name: String,
    #[serde(default)]
    value: serde_json::Value,
}

impl ClusterConfiguration {
    /// The file that it gives the API server as `--kubelet-certificate-authority`.
    pub(crate) fn kubelet_authority(&self) -> Option<&str> {
        self.argument(FLAG).filter(|file| !file.is_empty())
    }

    /// The value that it gives a flag of the API server.
    pub(crate) fn argument(&self, flag: &str) -> Option<&str> {
        let value = match self.api_server.as_ref()?.extra_args.as_ref()? {
            Arguments::List(list) => &list.iter().rfind(|argument| argument.name == flag)?.value,
            Arguments::Map(map) => map.get(flag)?,
        };
        value.as_str()
    }

    /// Where a control-plane node keeps its certificates.
    pub(crate) fn certificates_dir(&self) -> &str {
        self.certificates_dir.as_deref().unwrap_or(CERTIFICATES_DIR).trim_end_matches('/')
    }

    /// The file of the cluster's CA on a control-plane node.
    pub(crate) fn cluster_authority(&self) -> String {
        crate::text::printable(&format!("{}/ca.crt", self.certificates_dir()))
    }

    /// The entry of `apiServer.extraArgs` that names `file`, in this version's form.
    pub(crate) fn entry_for(&self, file: &str) -> String {
        if self.api_version.ends_with("/v1beta3") {
            format!("{FLAG}: {file}")
        } else {
            format!("- {{name: {FLAG}, value: {file}}}")
        }
    }
}

const FLAG: &str = "kubelet-certificate-authority";
