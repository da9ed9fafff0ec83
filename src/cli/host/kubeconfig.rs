//! A kubeconfig on a node, whose files are the host's wherever this process sees them.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use zeroize::Zeroizing;

use super::root::Root;
use crate::certificate::pem::Blocks;
use crate::certificate::{Pair, Trust, parse_bundle};
use crate::cli::edit;
use crate::cluster::Source;
use crate::{Certificate, Error, crypto, files};

/// The cluster and the user of its current context.
pub(super) struct Kubeconfig {
    pub(super) path: PathBuf,
    cluster: Value,
    user: Value,
}

/// What a field such as `client-certificate` gives.
pub(super) enum Given {
    Data(Zeroizing<String>),
    File(PathBuf),
}

impl Kubeconfig {
    pub(super) fn read(root: &Root, path: &Path) -> Result<Self, Error> {
        Self::parse(path, &root.read(path)?).map_err(|error| error.about(path.display()))
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        // The parser's own words could quote a key.
        let config =
            edit::parse(text).map_err(|_| Error::invalid("it is not YAML; put it back"))?;
        let named = |kind: &str, name: &Value| {
            let mut entries = config[format!("{kind}s")].as_array().into_iter().flatten();
            entries.find(|entry| entry["name"] == *name).map_or(&Value::Null, |entry| &entry[kind])
        };
        let context = named("context", &config["current-context"]);
        let (cluster, user) =
            (named("cluster", &context["cluster"]), named("user", &context["user"]));
        if cluster.is_null() {
            return Err(Error::invalid("its current context names no cluster; put it back"));
        }
        Ok(Self { path: path.to_owned(), cluster: cluster.clone(), user: user.clone() })
    }

    /// Data wins over a file, as in client-go.
    pub(super) fn given(&self, field: &str) -> Option<Given> {
        let section = if field == AUTHORITY { &self.cluster } else { &self.user };
        let text = |key: &str| section[key].as_str().filter(|text| !text.is_empty());
        let Some(data) = text(&format!("{field}-data")) else {
            return text(field).map(|name| Given::File(self.path.with_file_name(name)));
        };
        let bytes =
            STANDARD.decode(data.split_whitespace().collect::<String>()).unwrap_or_default();
        Some(Given::Data(files::decode(&Zeroizing::new(bytes))))
    }

    /// The client certificate, and the file that holds it, which may be the kubeconfig itself.
    pub(super) fn certificate(&self, root: &Root) -> Result<Option<(PathBuf, Certificate)>, Error> {
        let Some((file, text)) = self.pem(root, CERTIFICATE)? else { return Ok(None) };
        let certificate = Certificate::from_pem(&text).map_err(|it| it.about(file.display()))?;
        Ok(Some((file, certificate)))
    }

    /// The text of the client's key, or why there is none.
    pub(super) fn key(&self, root: &Root) -> Result<Zeroizing<String>, Error> {
        Ok(self.pem(root, "client-key")?.map(|(_, text)| text).unwrap_or_default())
    }

    pub(super) fn pair(&self, root: &Root) -> Result<Option<Pair>, Error> {
        let Some((_, certificate)) = self.certificate(root)? else { return Ok(None) };
        let key = Blocks::parse(&self.key(root)?)?.take_key()?;
        Pair::new(certificate, key, &crypto::provider()).map(Some)
    }

    /// Its cluster, as the holder of `pair`.
    pub(super) fn source(&self, root: &Root, pair: &Pair) -> Result<Source, Error> {
        let cluster = serde_json::from_value(self.cluster.clone());
        let cluster = cluster.map_err(|it| Error::invalid(it).about(self.path.display()))?;
        let authority = self.pem(root, AUTHORITY)?.map(|(_, text)| parse_bundle(&text));
        Ok(Source::in_memory(cluster, authority.transpose()?.as_ref(), pair))
    }

    /// The CAs, and the file that holds them.
    pub(super) fn authority(&self, root: &Root) -> Option<(PathBuf, Trust)> {
        let (file, text) = self.pem(root, AUTHORITY).ok()??;
        Some((file, parse_bundle(&text).ok()?))
    }

    fn pem(&self, root: &Root, field: &str) -> Result<Option<(PathBuf, Zeroizing<String>)>, Error> {
        Ok(match self.given(field) {
            Some(Given::Data(text)) => Some((self.path.clone(), text)),
            Some(Given::File(file)) => Some((file.clone(), root.read(&file)?)),
            None => None,
        })
    }
}

pub(super) const AUTHORITY: &str = "certificate-authority";
pub(super) const CERTIFICATE: &str = "client-certificate";
