//! Reads one key of a ConfigMap.

use std::collections::HashMap;

use kube::api::GetParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cli::view::Unread;
use crate::cluster::{Api, ApiError};

/// One key of a ConfigMap. `None` if there is no such ConfigMap or key.
pub(super) async fn config_map(
    api: &Api,
    namespace: &str,
    name: &str,
    key: &str,
) -> Result<Option<String>, Unread> {
    #[derive(Deserialize)]
    struct ConfigMap {
        data: Option<HashMap<String, String>>,
    }

    let collection = kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/configmaps"));
    match api.call::<ConfigMap>(collection.get(name, &GetParams::default())).await {
        Ok(found) => Ok(found.data.and_then(|mut data| data.remove(key))),
        Err(ApiError::Refused { code: 404, is_status: true, .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The YAML under one key of a ConfigMap in kube-system.
pub(super) async fn read_yaml<T: DeserializeOwned>(
    api: &Api,
    name: &str,
    key: &str,
) -> Result<Option<T>, Unread> {
    let yaml = config_map(api, "kube-system", name, key).await?;
    let parsed = yaml.map(|yaml| serde_saphyr::from_str(&yaml)).transpose();
    parsed.map_err(|_| Unread::malformed(&format!("the YAML in the ConfigMap {name}")))
}
