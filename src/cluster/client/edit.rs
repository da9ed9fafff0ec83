//! Gives a kubeconfig other credentials or CAs, and keeps all else that it says.

use std::path::Path;

use kube::config::{AuthInfo, Cluster, Kubeconfig};
use zeroize::Zeroizing;

use crate::Error;
use crate::cluster::kubeconfig::malformed;

/// The kubeconfig at `path`, which has this `text`, with its certificate and key in `pair_file`.
pub(crate) fn with_pair_file(
    path: &Path,
    text: &str,
    pair_file: &Path,
) -> Result<Zeroizing<String>, Error> {
    edited(path, text, |_, user| *user = naming(pair_file, user.clone()))
}

/// The same with `pair` embedded, and with these CAs embedded if any are given.
#[cfg(feature = "cli")]
pub(crate) fn with_embedded_pair(
    path: &Path,
    text: &str,
    pair: &crate::certificate::Pair,
    authorities: Option<&str>,
) -> Result<Zeroizing<String>, Error> {
    edited(path, text, |cluster, user| {
        embed_pair(user, pair);
        cluster.zip(authorities).into_iter().for_each(|(it, pem)| embed_authorities(it, pem));
    })
}

/// The same with these CAs embedded, and with its user as it is.
#[cfg(feature = "cli")]
pub(crate) fn with_authorities(
    path: &Path,
    text: &str,
    authorities: &str,
) -> Result<Zeroizing<String>, Error> {
    edited(path, text, |cluster, _| {
        cluster.into_iter().for_each(|it| embed_authorities(it, authorities));
    })
}

#[cfg(feature = "cli")]
pub(crate) fn embed_pair(user: &mut AuthInfo, pair: &crate::certificate::Pair) {
    (user.client_certificate, user.client_key) = (None, None);
    user.client_certificate_data = Some(encode(&pair.certificate.to_pem()));
    user.client_key_data = Some(encode(&pair.key.to_pem()).into());
}

#[cfg(feature = "cli")]
pub(crate) fn embed_authorities(cluster: &mut Cluster, pem: &str) {
    (cluster.certificate_authority, cluster.certificate_authority_data) = (None, Some(encode(pem)));
}

#[cfg(feature = "cli")]
fn encode(pem: &str) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pem)
}

pub(super) fn naming(pair_file: &Path, user: AuthInfo) -> AuthInfo {
    let file = Some(pair_file.to_string_lossy().into_owned());
    AuthInfo {
        client_certificate: file.clone(),
        client_key: file,
        client_certificate_data: None,
        client_key_data: None,
        ..user
    }
}

pub(crate) fn to_text(config: &Kubeconfig) -> Result<Zeroizing<String>, Error> {
    // By way of JSON's map, which sorts the keys as Go does. No error may quote a value.
    let sorted = serde_json::to_value(config).ok();
    // Each value stays on its key's line, where scripts look for it.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let yaml = sorted.and_then(|it| serde_saphyr::to_string_with_options(&it, options).ok());
    yaml.map(Zeroizing::new).ok_or_else(|| Error::invalid("the kubeconfig cannot be put as YAML"))
}

fn edited(
    path: &Path,
    text: &str,
    edit: impl FnOnce(Option<&mut Cluster>, &mut AuthInfo),
) -> Result<Zeroizing<String>, Error> {
    // As it is written, with its relative paths.
    let mut config = Kubeconfig::from_yaml(text).map_err(|error| malformed(path, &error))?;
    let current = config.current_context.as_ref();
    let context = config.contexts.iter().find(|named| Some(&named.name) == current);
    let context = context.and_then(|named| named.context.clone()).unwrap_or_default();
    let user = config.auth_infos.iter_mut().find(|it| Some(&it.name) == context.user.as_ref());
    let user = user.ok_or_else(|| {
        Error::invalid("its context names no user; add one").about(path.display())
    })?;
    let cluster = config.clusters.iter_mut().find(|named| named.name == context.cluster);
    edit(cluster.and_then(|named| named.cluster.as_mut()), user.auth_info.get_or_insert_default());
    to_text(&config)
}
