//! Reads the node's own kubeconfig, which may not exist yet, for any identity in its cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::config::{AuthInfo, Cluster};
use rustls::crypto::CryptoProvider;

use super::Bootstrap;
use crate::certificate::{Pair, PairSlot, Profile};
use crate::cluster::credentials::{Reader, cluster_id};
use crate::cluster::kubeconfig::load;
use crate::store::names::CURRENT;
use crate::{Error, ErrorKind, files, text};

/// The kubeconfig of a kubelet whose client certificate is in a certificate folder.
#[derive(Debug)]
pub(crate) struct NodeKubeconfig {
    pub(super) path: PathBuf,
    /// The folder's current link, as an absolute path.
    pub(crate) pair_file: PathBuf,
    pub(super) bootstrap: Option<Bootstrap>,
    pub(super) provider: Arc<CryptoProvider>,
    /// From then on, its absence means that the node has left its cluster.
    pub(super) has_existed: AtomicBool,
}

/// Who a call to the node's cluster is made as.
#[derive(Clone, Debug)]
pub(crate) enum Identity {
    Bootstrap,
    /// Whichever pair is in the slot at the time.
    Pair(PairSlot),
}

impl Identity {
    pub(super) fn of(pair: &Pair) -> Self {
        let slot = PairSlot::default();
        slot.set(Some(pair));
        Self::Pair(slot)
    }
}

impl NodeKubeconfig {
    /// It fails for a kubeconfig that is malformed or is not a node's, which must not be rewritten.
    pub(crate) fn open(
        path: &Path,
        cert_dir: &Path,
        bootstrap: Option<Bootstrap>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<Self>, Error> {
        let opened = Self {
            path: path.to_owned(),
            pair_file: absolute(&cert_dir.join(CURRENT.of(Profile::CLIENT)))?,
            bootstrap,
            provider,
            has_existed: AtomicBool::new(false),
        };
        if opened.pair_file.to_str().is_none() {
            return Err(Error::invalid(
                "a kubeconfig cannot name a folder whose path is not UTF-8; choose another",
            ));
        }
        let _ = opened.own_pair()?;
        Ok(Arc::new(opened))
    }

    /// The pair that the kubeconfig itself gives, or why it gives none. The outer error is one
    /// that a new pair would not mend.
    pub(crate) fn own_pair(&self) -> Result<Result<Pair, Error>, Error> {
        let lacks = |what| Ok(Err(Error::new(ErrorKind::NotFound, what)));
        let Some((_, user)) = self.existing(&mut Reader::default())? else {
            return lacks("there is no kubeconfig");
        };
        let has_other_credential = user.token.is_some()
            || user.token_file.is_some()
            || user.password.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some();
        if has_other_credential {
            return Err(self.not_a_nodes("it authenticates with a token or a plugin"));
        }
        let is_given_twice = (user.client_certificate.is_some()
            && user.client_certificate_data.is_some())
            || (user.client_key.is_some() && user.client_key_data.is_some());
        match Reader::default().client_pair(&user, &self.provider) {
            Ok(Some(pair)) if pair.certificate.node_name().is_none() => {
                let subject = text::quoted(pair.certificate.subject());
                Err(self.not_a_nodes(&format!("its certificate is for {subject}")))
            }
            Ok(Some(_)) if is_given_twice => Ok(Err(Error::invalid(
                "the kubeconfig gives its certificate or key both as a file and as data, which a \
                 kubelet refuses",
            ))),
            Ok(Some(pair)) => Ok(Ok(pair)),
            Ok(None) => lacks("the kubeconfig names no client certificate"),
            Err(error) if error.kind() == ErrorKind::Io => Err(error),
            Err(error) => Ok(Err(error)),
        }
    }

    /// The certificate folder whose current link a kubeconfig names, if it names one.
    #[cfg(feature = "cli")]
    pub(crate) fn named_folder(path: &Path) -> Option<PathBuf> {
        let (_, user) = load(&[path.to_owned()], None, &mut Reader::default()).ok()?;
        let file = PathBuf::from(user.client_certificate?);
        let is_link = file.ends_with(CURRENT.of(Profile::CLIENT));
        absolute(&file).ok()?.parent().filter(|_| is_link).map(Path::to_owned)
    }

    /// The node's cluster, and the user of `identity`. A pair is no part of that user.
    pub(in crate::cluster) fn select(
        &self,
        identity: &Identity,
        reader: &mut Reader,
    ) -> Result<(Cluster, AuthInfo), Error> {
        let cluster = self.cluster(reader)?;
        let (Identity::Bootstrap, Some(bootstrap)) = (identity, &self.bootstrap) else {
            return Ok((cluster, AuthInfo::default()));
        };
        let (theirs, user) = bootstrap.select(reader)?;
        let Some(theirs) = theirs else { return Ok((cluster, user)) };
        let mut id_of = |it| reader.trust(it, &self.provider).map(|ca| cluster_id(ca.as_ref()));
        let (their_id, id) = (id_of(&theirs)?, id_of(&cluster)?);
        // One cluster's token is not shown to another. With no CA, only the server tells them apart.
        let difference = if !their_id.is_same_cluster(&id) {
            Some("CA")
        } else {
            (id.0.is_empty() && theirs.server != cluster.server).then_some("server")
        };
        if let Some(what) = difference {
            return Err(Error::invalid(format!(
                "the bootstrap credentials name another {what} than {}; use this cluster's, or move \
                 that file away so that the node takes their server and CA",
                self.path.display()
            )));
        }
        Ok((cluster, user))
    }

    /// The kubeconfig's cluster, or until there is a kubeconfig the bootstrap credentials'.
    pub(super) fn cluster(&self, reader: &mut Reader) -> Result<Cluster, Error> {
        let cluster = match (self.existing(reader)?, &self.bootstrap) {
            (Some((cluster, _)), _) => Some(cluster),
            (None, Some(bootstrap)) => bootstrap.select(reader)?.0,
            (None, None) => None,
        };
        cluster.ok_or_else(|| {
            let message = format!(
                "{} is missing or empty, so the API server is not known; check the path, or give a \
                 bootstrap kubeconfig",
                self.path.display()
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub(super) fn existing(
        &self,
        reader: &mut Reader,
    ) -> Result<Option<(Cluster, AuthInfo)>, Error> {
        match load(std::slice::from_ref(&self.path), None, reader) {
            Ok(selected) => {
                self.has_existed.store(true, Ordering::Relaxed);
                Ok(Some(selected))
            }
            Err(error) if self.has_existed.load(Ordering::Relaxed) => Err(error),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn not_a_nodes(&self, why: &str) -> Error {
        Error::invalid(format!(
            "kubeconfig {} is left alone, as {why}; name that of a kubelet that has a client \
             certificate",
            self.path.display()
        ))
    }
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| files::unreadable(path, error))
}
