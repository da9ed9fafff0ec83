//! Reads and writes whole objects, through the outages that a plan itself causes.

use std::time::Duration;

use hyper::{Method, Request, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::cluster::{Api, ApiError, Selection};

pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const PODS: &str = "/api/v1/namespaces/kube-system/pods";
pub(crate) const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// The name of the journal, of the lock, and of the pods' ServiceAccount.
pub(crate) const OWN_NAME: &str = "kubelet-certs-rollout";
/// The journal's key in its ConfigMap.
pub(crate) const JOURNAL_KEY: &str = "record.json";
pub(crate) const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) api: Api,
    /// How long a call is repeated while the API server is away.
    pub(crate) patience: Duration,
}

impl Client {
    pub(crate) fn with_patience(&self, patience: Duration) -> Self {
        Self { api: self.api.clone(), patience }
    }

    /// `None` if there is no such object.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        unless(NOT_FOUND, self.send(Method::GET, path, JSON, Vec::new()).await)
    }

    /// What `keep` makes of each object, as it arrives.
    pub(crate) async fn list<T: DeserializeOwned + Send + 'static, Kept>(
        &self,
        selection: &Selection<T>,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        let attempt = async || {
            let mut kept = Vec::new();
            selection.list(&self.api, |object| kept.extend(keep(object))).await?;
            Ok(kept)
        };
        self.patiently(attempt).await
    }

    /// `None` if it exists already, as it does when only the answer to an earlier try was lost.
    pub(crate) async fn create<Answer: DeserializeOwned>(
        &self,
        collection: &str,
        object: &impl Serialize,
    ) -> Result<Option<Answer>, ApiError> {
        unless(CONFLICT, self.send(Method::POST, collection, JSON, body(object)?).await)
    }

    /// False if the object has changed since it was read.
    pub(crate) async fn replace(
        &self,
        path: &str,
        object: &impl Serialize,
    ) -> Result<bool, ApiError> {
        let outcome = self.send::<IgnoredAny>(Method::PUT, path, JSON, body(object)?).await;
        Ok(unless(CONFLICT, outcome)?.is_some())
    }

    /// A server-side apply.
    pub(crate) async fn apply(
        &self,
        path: &str,
        manager: &str,
        object: &impl Serialize,
    ) -> Result<(), ApiError> {
        let path = format!("{path}?fieldManager={manager}&force=true");
        let patch = "application/apply-patch+yaml";
        self.send::<IgnoredAny>(Method::PATCH, &path, patch, body(object)?).await.map(drop)
    }

    /// A JSON merge patch.
    pub(crate) async fn merge(&self, path: &str, patch: &impl Serialize) -> Result<(), ApiError> {
        let kind = "application/merge-patch+json";
        self.send::<IgnoredAny>(Method::PATCH, path, kind, body(patch)?).await.map(drop)
    }

    /// An object that is gone already is no error.
    pub(crate) async fn delete(&self, path: &str) -> Result<(), ApiError> {
        self.delete_with_grace(path, None).await
    }

    pub(crate) async fn delete_with_grace(
        &self,
        path: &str,
        grace_period_seconds: Option<i64>,
    ) -> Result<(), ApiError> {
        let propagation_policy = Some("Background".to_owned());
        let options =
            DeleteOptions { propagation_policy, grace_period_seconds, ..Default::default() };
        let outcome = self.send::<IgnoredAny>(Method::DELETE, path, JSON, body(&options)?).await;
        unless(NOT_FOUND, outcome).map(drop)
    }

    pub(crate) async fn patiently<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let start = Instant::now();
        let mut was_away = false;
        loop {
            match attempt().await {
                Err(error) if start.elapsed() >= self.patience => return Err(error),
                Err(ApiError::Unreachable(_) | ApiError::Refused { code: 429 | 500.., .. }) => {
                    was_away = true;
                }
                // A server that has only just started knows nobody's rights yet.
                Err(ApiError::Refused { code: 403, .. })
                    if was_away || start.elapsed() < STARTING => {}
                outcome => return outcome,
            }
            sleep(POLL).await;
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<T, ApiError> {
        let attempt = async || {
            let request = Request::builder().method(&method).uri(path);
            let request = request.header(header::CONTENT_TYPE, content_type).body(body.clone());
            self.api.call(request.map_err(kube::core::request::Error::BuildRequest)).await
        };
        self.patiently(attempt).await
    }
}

/// Selects the objects of one of our components.
pub(crate) fn own_selector(component: &str) -> String {
    format!("app.kubernetes.io/name=kubelet-certs,app.kubernetes.io/component={component}")
}

fn body(object: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(object).map_err(|error| Error::invalid(error).into())
}

fn unless<T>(code: u16, outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(error) if error.code() == Some(code) => Ok(None),
        outcome => outcome.map(Some),
    }
}

const JSON: &str = "application/json";
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const STARTING: Duration = Duration::from_secs(5);
