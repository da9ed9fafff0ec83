//! The client certificate as `status` shows it, with no network.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::plan::fault;
use crate::certificate::Profile;
use crate::cli::diagnosis::{Cure, Verdict};
use crate::cluster::Source;
use crate::store::{FolderReader, names};
use crate::{Certificate, Reason};

pub(crate) struct ClientCertificate {
    /// The folder's link, or the kubeconfig if that gives another certificate.
    pub(crate) file: PathBuf,
    pub(crate) certificate: Certificate,
    pub(crate) verdict: Verdict,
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

        let cure = if now < certificate.not_before() { Cure::NodeClock } else { Cure::Bootstrap };
        let verdict = match fault(&certificate, node_name, now) {
            None => Verdict::certain(Reason::Ready, "it is in date"),
            Some(fault) => Verdict::of_fault(&fault, &certificate, "it", now).with_cure(cure),
        };
        Some(Self { file, certificate, verdict })
    }
}
