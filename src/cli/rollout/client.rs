//! Reads and writes whole objects as JSON, through the outages that a rollout itself causes.

use std::time::Duration;

use hyper::{Method, Request, header};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Api, ApiError, Selection};

pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const PODS: &str = "/api/v1/namespaces/kube-system/pods";
pub(super) const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// The name of the record, of the lock, and of the pods' ServiceAccount.
pub(super) const OWN_NAME: &str = "kubelet-certs-rollout";
pub(super) const POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Client {
    pub(super) api: Api,
    /// How long a call is repeated while the API server is away.
    pub(super) patience: Duration,
}

impl Client {
    /// `None` if there is no such object.
    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        unless(NOT_FOUND, self.send(Method::GET, path, JSON, &Value::Null).await)
    }

    /// What `keep` makes of each object that has these labels.
    pub(super) async fn list<T>(
        &self,
        collection: &str,
        labels: Option<&str>,
        keep: impl Fn(Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let selection = Selection::<Value>::new(collection).labels(labels);
        let attempt = async || {
            let mut kept = Vec::new();
            selection.list(&self.api, |object| kept.push(keep(object))).await?;
            Ok(kept)
        };
        self.patiently(attempt).await
    }

    /// `None` if it exists already, as it does when only the answer to an earlier try was lost.
    pub(super) async fn create(
        &self,
        collection: &str,
        object: &Value,
    ) -> Result<Option<Value>, ApiError> {
        unless(CONFLICT, self.send(Method::POST, collection, JSON, object).await)
    }

    /// `None` if the object has changed since it was read.
    pub(super) async fn replace(
        &self,
        path: &str,
        object: &Value,
    ) -> Result<Option<Value>, ApiError> {
        unless(CONFLICT, self.send(Method::PUT, path, JSON, object).await)
    }

    /// A server-side apply.
    pub(super) async fn apply(
        &self,
        path: &str,
        manager: &str,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let path = format!("{path}?fieldManager={manager}&force=true");
        self.send(Method::PATCH, &path, "application/apply-patch+yaml", object).await
    }

    /// An object that is gone already is no error.
    pub(super) async fn delete(&self, path: &str) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": "Background"});
        unless(NOT_FOUND, self.send(Method::DELETE, path, JSON, &options).await).map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let attempt = async || {
            let request = Request::builder().method(&method).uri(path);
            let request = request.header(header::CONTENT_TYPE, content_type).body(body.clone());
            self.api.call(request.map_err(kube::core::request::Error::BuildRequest)).await
        };
        self.patiently(attempt).await
    }

    async fn patiently<T>(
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
}

/// The labels of everything that a rollout makes for its own use.
pub(super) fn own_labels() -> Value {
    json!({"app.kubernetes.io/name": "kubelet-certs", "app.kubernetes.io/component": "rollout"})
}

/// The labels of one of our components, as a selector.
pub(super) fn selector(component: &str) -> String {
    format!("app.kubernetes.io/name=kubelet-certs,app.kubernetes.io/component={component}")
}

/// The path of a namespaced or cluster-wide object whose kind takes a plain `s` in the plural.
pub(super) fn path_of(object: &Value) -> String {
    let version = string(&object["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace = object["metadata"]["namespace"].as_str();
    let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let kind = string(&object["kind"]).to_lowercase();
    format!("/{root}/{version}{scope}/{kind}s/{}", string(&object["metadata"]["name"]))
}

/// Empty unless it is a string.
pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The status of an object's `Ready` condition.
pub(super) fn readiness(object: &Value) -> Option<&str> {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == "Ready")?["status"].as_str()
}

fn unless(code: u16, outcome: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match outcome {
        Err(error) if error.code() == Some(code) => Ok(None),
        outcome => outcome.map(Some),
    }
}

const JSON: &str = "application/json";
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const STARTING: Duration = Duration::from_secs(5);
