//! One context of a kubeconfig, held in memory, where its CAs and its certificate can be changed.

use std::path::Path;

use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext,
};
use zeroize::Zeroizing;

use super::client::{embed_authorities, embed_pair, to_text};
use super::credentials::Reader;
use super::kubeconfig::malformed;
use super::source::Source;
use crate::certificate::{Pair, PairSlot, Trust};
use crate::{Error, crypto, files};

#[derive(Clone)]
pub(crate) struct Login {
    cluster: Cluster,
    user: AuthInfo,
    /// `None` if it goes by the system's CAs, or by none.
    pub(crate) trust: Option<Trust>,
    /// `None` with a token or a plugin.
    pub(crate) pair: Option<Pair>,
}

impl Login {
    pub(crate) fn read(source: &Source) -> Result<Self, Error> {
        let credentials = source.load(&crypto::provider())?;
        let (cluster, user) = source.select(&mut Reader::default())?;
        let mut login = Self { cluster, user, trust: None, pair: None };
        // The files that it names may be relative to its own folder, and a copy is kept elsewhere.
        let absolute = |file: &mut String| {
            if let Ok(path) = std::path::absolute(&*file) {
                *file = path.to_string_lossy().into_owned();
            }
        };
        let plugin = login.user.exec.as_mut().and_then(|it| it.command.as_mut());
        plugin.filter(|it| it.contains('/')).into_iter().for_each(absolute);
        login.user.token_file.iter_mut().for_each(absolute);
        credentials.trust.into_iter().for_each(|trust| login.set_trust(trust));
        credentials.client_pair.into_iter().for_each(|pair| login.set_pair(pair));
        Ok(login)
    }

    /// Fails if the file has more than this one login, which writing it anew would lose.
    pub(crate) fn read_only_one(path: &Path) -> Result<Self, Error> {
        let all = Kubeconfig::from_yaml(&files::read(path)?).map_err(|it| malformed(path, &it))?;
        if all.contexts.len() > 1 || all.clusters.len() > 1 || all.auth_infos.len() > 1 {
            return Err(Error::invalid("it has other contexts, clusters or users"));
        }
        Self::read(&Source::file(path.to_owned()))
    }

    /// Whether it is for the same cluster, and has the same subject, token or plugin. A tunnel can
    /// give two clusters one address, so the two need a CA in common.
    pub(crate) fn is_same_caller(&self, other: &Self) -> bool {
        let user = |it: &Self| match &it.pair {
            Some(pair) => Zeroizing::new(pair.certificate.subject().to_owned()),
            None => Zeroizing::new(serde_json::to_string(&it.user).unwrap_or_default()),
        };
        let shares_ca = match (&self.trust, &other.trust) {
            (Some(own), Some(others)) => {
                own.members().any(|ca| others.members().any(|it| it == ca))
            }
            (own, others) => own.is_none() && others.is_none(),
        };
        self.cluster.server == other.cluster.server && shares_ca && user(self) == user(other)
    }

    pub(crate) fn set_trust(&mut self, trust: Trust) {
        embed_authorities(&mut self.cluster, &trust.to_pem());
        self.trust = Some(trust);
    }

    pub(crate) fn set_pair(&mut self, pair: Pair) {
        embed_pair(&mut self.user, &pair);
        self.pair = Some(pair);
    }

    /// A pair that is put into `slot` is used from the next call on.
    pub(crate) fn source(&self, slot: PairSlot) -> Source {
        Source::Memory(Box::new((self.cluster.clone(), self.user.clone())), slot)
    }

    /// It sends no credential, and verifies nothing. So nothing that it reads may be believed.
    pub(crate) fn unverified_source(&self) -> Source {
        let cluster = Cluster {
            certificate_authority_data: None,
            insecure_skip_tls_verify: Some(true),
            ..self.cluster.clone()
        };
        Source::Memory(Box::new((cluster, AuthInfo::default())), PairSlot::default())
    }

    /// A kubeconfig whose context, cluster and user all have this name.
    pub(crate) fn to_kubeconfig(&self, name: &str) -> Result<Zeroizing<String>, Error> {
        let name = name.to_owned();
        let context =
            Context { cluster: name.clone(), user: Some(name.clone()), ..Context::default() };
        to_text(&Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            clusters: vec![NamedCluster {
                name: name.clone(),
                cluster: Some(self.cluster.clone()),
                ..NamedCluster::default()
            }],
            auth_infos: vec![NamedAuthInfo {
                name: name.clone(),
                auth_info: Some(self.user.clone()),
                ..NamedAuthInfo::default()
            }],
            contexts: vec![NamedContext {
                name: name.clone(),
                context: Some(context),
                ..NamedContext::default()
            }],
            current_context: Some(name),
            ..Kubeconfig::default()
        })
    }
}
