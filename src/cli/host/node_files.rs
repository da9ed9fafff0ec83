//! Finds a node's serving certificate and its name among its own files.

use std::path::{Path, PathBuf};

use crate::cli::diagnosis::{Origin, Stored};
use crate::cli::view::{Distribution, KubeletSettings};
use crate::store::FolderReader;
use crate::{Certificate, Error, ErrorKind, files, node};

pub(crate) struct NodeFiles<'a> {
    pub(crate) reader: FolderReader<'a>,
    /// No folder was named, so the usual places of each distribution are tried too.
    pub(crate) is_default: bool,
}

impl NodeFiles<'_> {
    /// A file that may not be read is an error. One that is absent or damaged is a finding.
    pub(crate) fn serving_certificate(&self) -> Result<Stored, Error> {
        let folder = self.reader.path;
        let settings = self.kubeadm_settings();
        let distribution =
            if settings.is_some() { Distribution::Kubeadm } else { Distribution::Other };
        let fixed =
            |path: PathBuf, distribution| Ok(Stored { distribution, ..Stored::in_file(&path)? });
        // A file that the configuration names wins over whatever is in the folder.
        let named = settings.as_ref().and_then(KubeletSettings::fixed_file).map(PathBuf::from);
        if let Some(path) = named.filter(|path| path.is_absolute() && is_there(path)) {
            return fixed(path, distribution);
        }

        let certificate = match self.reader.current() {
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let in_folder = IN_FOLDER.map(|name| (folder.join(name), distribution));
                let elsewhere = ELSEWHERE.map(|(path, owner)| (PathBuf::from(path), owner));
                let elsewhere = elsewhere.into_iter().filter(|_| self.is_default);
                if let Some((path, owner)) = elsewhere.chain(in_folder).find(|it| is_there(&it.0)) {
                    return fixed(path, owner);
                }
                Err(error)
            }
            read => read.map(|pair| pair.certificate),
        };
        // A kubelet that has lost its setting goes back to its default, and leaves its link behind.
        let is_kubelets = std::fs::read_link(folder.join(CURRENT)).is_ok_and(|it| it.is_absolute());
        let is_unused = is_kubelets
            && settings.is_some_and(|settings| !settings.has_source())
            && !self.flags_name_a_source()
            && is_there(&folder.join(KUBELET_DEFAULT));
        if is_unused {
            return fixed(folder.join(KUBELET_DEFAULT), distribution);
        }
        Ok(Stored { path: folder.join(CURRENT), certificate, origin: Origin::Folder, distribution })
    }

    /// The name in the kubelet's client certificate, which is the one that `run` goes by.
    pub(crate) fn node_name(&self) -> Option<String> {
        let link = self.reader.path.join("kubelet-client-current.pem");
        // The kubelet's link is absolute, and the folder may be mounted elsewhere.
        let target = std::fs::read_link(&link).unwrap_or(link);
        let client = read_certificate(&self.reader.path.join(target.file_name()?)).ok()?;
        Some(client.common_name()?.strip_prefix(node::USER_PREFIX)?.to_owned())
    }

    /// Looks in the files from which kubeadm's unit takes the kubelet's flags.
    fn flags_name_a_source(&self) -> bool {
        let own = self.reader.path.join("../kubeadm-flags.env");
        let system = ["/etc/default/kubelet", "/etc/sysconfig/kubelet"].map(PathBuf::from);
        let paths = system.into_iter().filter(|_| self.is_default).chain([own]);
        paths.filter_map(|path| files::read(&path).ok()).any(|flags| {
            ["--rotate-server-certificates", "--tls-cert-file", "--config-dir"]
                .iter()
                .any(|it| flags.contains(it))
        })
    }

    /// kubeadm keeps the kubelet's configuration beside the certificate folder.
    fn kubeadm_settings(&self) -> Option<KubeletSettings> {
        let yaml = files::read(&self.reader.path.join("../config.yaml")).ok()?;
        serde_saphyr::from_str(&yaml).ok().filter(|_| yaml.contains("KubeletConfiguration"))
    }
}

impl Stored {
    pub(crate) fn in_file(path: &Path) -> Result<Self, Error> {
        let certificate = match read_certificate(path) {
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            read => read,
        };
        let base_name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_current = base_name == CURRENT || base_name == "kubelet-server-cert.pem";
        let owner = ELSEWHERE.into_iter().find(|(known, _)| Path::new(known) == path);
        Ok(Self {
            path: path.to_owned(),
            certificate,
            origin: if is_current { Origin::Folder } else { Origin::File },
            distribution: owner.map_or(Distribution::Other, |(_, owner)| owner),
        })
    }
}

fn read_certificate(path: &Path) -> Result<Certificate, Error> {
    Certificate::from_pem(&files::read(path)?).map_err(|error| error.about(path.display()))
}

/// A file behind a folder that may not be entered counts, so that the user is told of that.
fn is_there(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

const CURRENT: &str = "kubelet-server-current.pem";
/// Where a kubelet that is given no certificate keeps its self-signed one.
const KUBELET_DEFAULT: &str = "kubelet.crt";
const IN_FOLDER: [&str; 2] = ["serving-kubelet.crt", KUBELET_DEFAULT];
const ELSEWHERE: [(&str, Distribution); 4] = [
    ("/var/lib/rancher/k3s/agent/serving-kubelet.crt", Distribution::K3s),
    ("/var/lib/rancher/rke2/agent/serving-kubelet.crt", Distribution::Rke2),
    ("/var/snap/microk8s/current/certs/kubelet-server-current.pem", Distribution::MicroK8s),
    ("/var/snap/microk8s/current/certs/kubelet.crt", Distribution::MicroK8s),
];
