//! Where credentials come from.

use std::path::PathBuf;
use std::sync::Arc;

use kube::config::{AuthInfo, Cluster};
use rustls::crypto::CryptoProvider;

use super::credentials::{Credentials, Reader, cluster_id, server};
use super::{Identity, NodeKubeconfig, kubeconfig};
use crate::certificate::{ClusterId, PairSlot, Trust};
use crate::{Error, ErrorKind};

/// Where credentials come from. They are read again whenever they may have changed.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Kubeconfig files, merged as kubectl merges them, and the context to use.
    Files(Vec<PathBuf>, Option<String>),
    /// The pod's ServiceAccount.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "a kubelet is not a pod"))]
    InCluster,
    /// The cluster of a node whose client certificate is ours to get, and who to be in it.
    Node(Arc<NodeKubeconfig>, Identity),
    /// A cluster and a user that are in no file that we can name. A pair in the slot takes the
    /// place of the user's own.
    #[cfg(feature = "cli")]
    Memory(Box<(Cluster, AuthInfo)>, PairSlot),
    /// Nowhere that we can see: the host's client has them.
    #[cfg(feature = "kube-5")]
    Host(HostClient),
}

/// What a source said at one moment. It can name its cluster while the user's files are missing,
/// as they are until the kubelet has its client certificate.
pub(crate) struct Reading {
    pub(crate) cluster_id: ClusterId,
    pub(crate) trust: Option<Trust>,
    pub(crate) credentials: Result<Credentials, Error>,
}

/// A client that a host has set up. Its server and credentials are the host's business.
#[cfg(feature = "kube-5")]
#[derive(Clone)]
pub(crate) struct HostClient(pub(crate) kube::Client);

#[cfg(feature = "kube-5")]
impl std::fmt::Debug for HostClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostClient")
    }
}

impl NodeKubeconfig {
    pub(crate) fn source(self: &Arc<Self>, identity: Identity) -> Source {
        Source::Node(self.clone(), identity)
    }
}

impl Source {
    pub(crate) fn file(path: PathBuf) -> Self {
        Self::Files(vec![path], None)
    }

    /// As the holder of `pair`, to a server that the CAs of `authority` verify.
    #[cfg(feature = "cli")]
    pub(crate) fn in_memory(
        cluster: Cluster,
        authority: Option<&Trust>,
        pair: &crate::certificate::Pair,
    ) -> Self {
        use base64::Engine;
        let encode =
            |trust: &Trust| base64::engine::general_purpose::STANDARD.encode(trust.to_pem());
        let certificate_authority_data = authority.map(encode);
        let cluster =
            Cluster { certificate_authority: None, certificate_authority_data, ..cluster };
        let slot = PairSlot::default();
        slot.set(Some(pair));
        Self::Memory(Box::new((cluster, AuthInfo::default())), slot)
    }

    pub(crate) fn load(&self, provider: &CryptoProvider) -> Result<Credentials, Error> {
        self.read(provider)?.credentials
    }

    /// An error of the kind `NotFound`, here or in the credentials, is worth waiting out.
    pub(crate) fn read(&self, provider: &CryptoProvider) -> Result<Reading, Error> {
        let mut reader = Reader::default();
        let (cluster, user) = self.select(&mut reader)?;
        let trust = reader.trust(&cluster, provider).map_err(|error| self.locate(error))?;
        let credentials = reader.credentials(cluster, user, trust.clone(), provider);
        let credentials = credentials.and_then(|credentials| self.add_held_pair(credentials));
        let credentials = credentials.map_err(|error| self.locate(error));
        Ok(Reading { cluster_id: cluster_id(trust.as_ref()), trust, credentials })
    }

    /// Fails unless the server and its CA can be read, whatever the state of the user's files.
    pub(crate) fn check_cluster(&self, provider: &CryptoProvider) -> Result<(), Error> {
        let mut reader = Reader::default();
        let (cluster, _) = self.select(&mut reader)?;
        reader.trust(&cluster, provider).and(server(&cluster)).map(drop)
    }

    /// The cluster and the user, with the files that they name not read yet.
    pub(super) fn select(&self, reader: &mut Reader) -> Result<(Cluster, AuthInfo), Error> {
        match self {
            Self::InCluster => kubeconfig::in_cluster(),
            Self::Files(paths, context) => kubeconfig::load(paths, context.as_deref(), reader),
            Self::Node(kubeconfig, identity) => kubeconfig.select(identity, reader),
            #[cfg(feature = "cli")]
            Self::Memory(login, _) => Ok((**login).clone()),
            // The name is never dialled or shown.
            #[cfg(feature = "kube-5")]
            Self::Host(_) => {
                let cluster = Cluster { server: Some("host.invalid".into()), ..Cluster::default() };
                Ok((cluster, AuthInfo::default()))
            }
        }
    }

    /// The client that calls go through, if it is not ours to make.
    pub(super) fn host_client(&self) -> Option<kube::Client> {
        match self {
            #[cfg(feature = "kube-5")]
            Self::Host(client) => Some(client.0.clone()),
            _ => None,
        }
    }

    /// Whether a pair in memory has been rotated since `credentials` were read. It does no I/O.
    pub(super) fn has_moved_on_from(&self, credentials: &Credentials) -> bool {
        let Some(slot) = self.held_pair() else {
            return false;
        };
        let used = credentials.client_pair.as_ref().map(|pair| &pair.certificate);
        slot.get().as_ref().map(|pair| &pair.certificate) != used
    }

    fn held_pair(&self) -> Option<&PairSlot> {
        match self {
            Self::Node(_, Identity::Pair(slot)) => Some(slot),
            #[cfg(feature = "cli")]
            Self::Memory(_, slot) => slot.get().map(|_| slot),
            _ => None,
        }
    }

    fn add_held_pair(&self, mut credentials: Credentials) -> Result<Credentials, Error> {
        if let Some(slot) = self.held_pair() {
            let none = "there is no client certificate yet; wait until its manager is ready";
            let pair = slot.get().ok_or_else(|| Error::new(ErrorKind::NotFound, none))?;
            credentials.version.file_digests.push(pair.certificate.fingerprint());
            credentials.client_pair = Some(Arc::unwrap_or_clone(pair));
        }
        Ok(credentials)
    }

    /// Says which kubeconfig an error is about.
    fn locate(&self, error: Error) -> Error {
        match self {
            Self::Files(paths, _) => kubeconfig::locate(error, paths),
            _ => error,
        }
    }
}
