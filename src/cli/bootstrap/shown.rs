//! The client certificate as `status` shows it, with no network.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use super::plan::fault;
use crate::certificate::Profile;
use crate::cli::output;
use crate::cluster::Source;
use crate::store::{FolderReader, names};
use crate::{Certificate, Reason, text};

pub(crate) struct ClientCertificate {
    /// The folder's link, or the kubeconfig if that gives another certificate.
    file: PathBuf,
    certificate: Certificate,
    reason: Reason,
    message: String,
    cure: &'static str,
}

impl ClientCertificate {
    /// Finds the kubelet's. If the kubeconfig gives another than the folder, it is the one that
    /// expires first, as either can keep the kubelet from its cluster.
    pub(crate) fn find(
        folder: FolderReader<'_>,
        kubeconfig: Option<&Path>,
        node_name: Option<&str>,
        now: SystemTime,
    ) -> Option<Self> {
        let folder = FolderReader { profile: Profile::CLIENT, ..folder };
        let named = kubeconfig.and_then(|path| {
            let pair = Source::file(path.to_owned()).load(folder.provider).ok()?.client_pair?;
            pair.certificate.node_name().is_some().then(|| (path.to_owned(), pair.certificate))
        });
        let linked = folder.current().ok();
        let linked = linked.map(|pair| (folder.path_of(names::CURRENT), pair.certificate));
        // The kubelet passes over one in the folder that has expired.
        let linked = linked.filter(|(_, linked)| {
            now <= linked.not_after() || named.as_ref().is_none_or(|(_, named)| named == linked)
        });
        let (file, certificate) =
            linked.into_iter().chain(named).min_by_key(|it| it.1.not_after())?;

        let (reason, message, cure) = match fault(&certificate, node_name, now) {
            None => (Reason::Ready, "it is in date".to_owned(), Reason::Ready.cure()),
            Some(fault) if now < certificate.not_before() => {
                (fault.reason(), format!("it {fault}"), "Check this node's clock.")
            }
            Some(fault) => (fault.reason(), format!("it {fault}"), CURE),
        };
        Some(Self { file, certificate, reason, message, cure })
    }

    pub(crate) fn fields(&self, now: SystemTime) -> [(&'static str, String); 3] {
        let Self { reason, message, cure, .. } = self;
        let cure = if *reason == Reason::Ready { String::new() } else { format!(". {cure}") };
        [
            ("Client certificate", format!("{reason}: {message}{cure}")),
            ("Client file", self.file_text()),
            ("Client expires", text::moment(self.certificate.not_after(), now)),
        ]
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        let mut fields = output::certificate_json(&self.certificate);
        fields["file"] = json!(self.file_text());
        fields["reason"] = json!(self.reason);
        fields["message"] = json!(self.message);
        fields["cure"] = json!(self.cure);
        fields
    }

    fn file_text(&self) -> String {
        text::printable(&self.file.to_string_lossy())
    }
}

const CURE: &str = "Run `kubelet-certs bootstrap` on this node, which says if it needs a token.";
