//! Where a kubelet's configuration says that its serving certificate comes from.

use serde::Deserialize;

/// Two fields of a `KubeletConfiguration`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct KubeletSettings {
    #[serde(rename = "serverTLSBootstrap")]
    pub(crate) server_tls_bootstrap: bool,
    /// Empty if it is not set. In `configz`, a kubelet that was given no certificate shows the
    /// path of its self-signed default here.
    #[serde(rename = "tlsCertFile")]
    pub(crate) tls_cert_file: String,
}

impl KubeletSettings {
    /// Whether it says where the certificate comes from at all.
    pub(crate) fn has_source(&self) -> bool {
        self.server_tls_bootstrap || !self.tls_cert_file.is_empty()
    }

    /// The file that it serves, unless that is one which `run` keeps fresh.
    pub(crate) fn fixed_file(&self) -> Option<&str> {
        let base_name = self.tls_cert_file.rsplit('/').next()?;
        let is_fixed = !base_name.is_empty() && !base_name.starts_with("kubelet-server-");
        is_fixed.then_some(&self.tls_cert_file)
    }
}
