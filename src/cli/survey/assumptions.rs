//! Finds the address order and the CA that the API server verifies kubelets with, or would.

use std::path::{Path, PathBuf};

use super::config_map::config_map;
use super::facts::{read_facts, read_version};
use crate::certificate::Trust;
use crate::certificate::pem::Blocks;
use crate::cli::diagnosis::{Assumptions, Authority, Bundle, Certainty, Order};
use crate::cli::view::{Distribution, Facts, Unread};
use crate::cluster::{Api, ApiError};
use crate::node::AddressType;
use crate::{Error, ErrorKind, crypto};

/// Takes the order and the CA from the cluster, unless they are given.
pub(crate) async fn read_assumptions(
    api: &Api,
    address_types: &[AddressType],
    authority_file: Option<&Path>,
) -> Result<Assumptions, Error> {
    let given = match authority_file {
        Some(path) => Some(read_file(path.to_owned()).await?),
        None => None,
    };
    let kubeconfigs = api.connection().await?.credentials.trust.clone();
    // Each optional read would otherwise wait out a silent server in its turn.
    if let Err(error @ ApiError::Unreachable(_)) = read_version(api).await {
        return Err(error.into());
    }
    let facts = read_facts(api).await;
    let mut failed_reads = Vec::new();
    if let Some(unread) = &facts.distribution_unread {
        failed_reads.push(unread.about("the kind of cluster"));
    }
    if let Err(unread) = &facts.api_servers {
        failed_reads.push(unread.about("the API servers' flags"));
    }
    let authority = match given {
        Some(given) => given,
        None => find_authority(api, kubeconfigs, &facts, &mut failed_reads).await,
    };
    Ok(Assumptions {
        order: Order::choose(address_types, &facts),
        authority,
        facts,
        failed_reads,
        is_about_today: authority_file.is_none() && address_types.is_empty(),
    })
}

async fn read_file(path: PathBuf) -> Result<Authority, Error> {
    let source = format!("the CA in {}", path.display());
    let read = tokio::task::spawn_blocking(move || Trust::read(&path, &crypto::provider()));
    let trust = read.await.map_err(|error| Error::new(ErrorKind::Io, error))??;
    Ok(Authority::given(trust, source))
}

/// A kubeconfig's CA may be only that of a gateway, so what the cluster shows comes first.
async fn find_authority(
    api: &Api,
    kubeconfigs: Option<Trust>,
    facts: &Facts,
    failed_reads: &mut Vec<Unread>,
) -> Authority {
    let (mut bundle, mut published) = if facts.distribution == Distribution::OpenShift {
        let bundle = Bundle::OpenShiftKubelets;
        (bundle, read(api, "openshift-config-managed", bundle, "ca-bundle.crt").await)
    } else {
        (Bundle::Cluster, read_cluster_ca(api).await)
    };

    // The API server publishes its CA for clients, which is the one that it uses for kubelets if
    // both flags name one file. It keeps former CAs there, so that is only a second choice.
    let servers = facts.visible_api_servers();
    let mut may_trust_more = false;
    let is_one_file = servers.iter().all(|it| it.kubelet_authority == it.client_authority);
    if facts.api_servers_verify() && is_one_file {
        let clusters = published.as_ref().ok().and_then(Option::as_ref).or(kubeconfigs.as_ref());
        let is_clusters = |der| clusters.is_some_and(|it| it.certificates().any(|own| own == der));
        let clients = read(api, "kube-system", Bundle::Clients, "client-ca-file").await;
        let is_better = match &clients {
            Ok(Some(trust)) => !trust.certificates().any(is_clusters),
            Ok(None) => false,
            Err(unread) => !unread.is_forbidden,
        };
        if let Ok(Some(trust)) = &clients {
            may_trust_more = !is_better && !trust.certificates().all(is_clusters);
        }
        if is_better {
            bundle = Bundle::Clients;
            published = clients;
        }
    }
    if let Err(unread) = &published {
        failed_reads.push(unread.about(&format!("the ConfigMap {}", bundle.name())));
    }
    let mut authority = Authority::choose(kubeconfigs, published, bundle, facts);
    if may_trust_more && authority.certainty == Certainty::Known {
        authority.certainty = Certainty::Likely;
    }
    authority
}

/// Each namespace has a copy, and a user may have the right to only one of them.
async fn read_cluster_ca(api: &Api) -> Result<Option<Trust>, Unread> {
    let first = read(api, "kube-system", Bundle::Cluster, "ca.crt").await;
    if let Ok(Some(_)) = first {
        return first;
    }
    match read(api, "kube-public", Bundle::Cluster, "ca.crt").await {
        found @ Ok(Some(_)) => found,
        _ => first,
    }
}

async fn read(
    api: &Api,
    namespace: &str,
    bundle: Bundle,
    key: &str,
) -> Result<Option<Trust>, Unread> {
    let Some(pem) = config_map(api, namespace, bundle.name(), key).await? else {
        return Ok(None);
    };
    let trust = Blocks::parse(&pem).and_then(|it| Trust::new(it.certificates, &crypto::provider()));
    trust.map(Some).map_err(|error| Unread { is_forbidden: false, message: error.to_string() })
}
