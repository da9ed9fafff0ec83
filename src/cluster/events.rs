//! Core `v1` Events, so that `kubectl describe` explains a wait or a failure.

use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Api, ApiError, objects};
use crate::{Reason, crypto, text};

/// One Event about a cluster-scoped object.
#[derive(Clone, Debug)]
pub(crate) struct ClusterEvent {
    pub(crate) api_version: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) is_warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl ClusterEvent {
    /// Events expire after an hour, so one that still holds is posted again this often.
    pub(crate) const REFRESH: Duration = Duration::from_mins(30);

    /// A warning about the Node by this name.
    pub(crate) fn about_node(name: &str, reason: Reason, message: String) -> Self {
        Self {
            api_version: "v1",
            kind: "Node",
            name: name.to_owned(),
            // The kubelet gives a Node's name as its uid, and `kubectl describe` looks for that.
            uid: name.to_owned(),
            is_warning: true,
            reason: reason.as_str(),
            message,
        }
    }

    /// Creates the Event, or brings up to date the one for this object and reason.
    pub(crate) async fn post(&self, api: &Api) -> Result<(), ApiError> {
        let events = kube::core::Request::new("/api/v1/namespaces/default/events");
        let identity = crypto::sha256([&self.name, &self.uid, self.reason].join("/").as_bytes());
        let name = format!("kubelet-certs.{}", text::hex(&identity[..12]));
        let now = objects::now();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name },
            "involvedObject": {
                "apiVersion": self.api_version, "kind": self.kind, "name": self.name, "uid": self.uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": { "component": "kubelet-certs" },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let create = events.create(&PostParams::default(), event.to_string().into());
        match api.call::<IgnoredAny>(create).await {
            Err(error) if error.code() == Some(409) => {
                let patch = Patch::Merge(json!({ "message": self.message, "lastTimestamp": now }));
                api.call::<IgnoredAny>(events.patch(&name, &PatchParams::default(), &patch)).await
            }
            created => created,
        }
        .map(drop)
    }
}
