//! Core `v1` Events, so that `kubectl describe` explains a wait or a failure.

use std::collections::HashMap;
use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Api, ApiError, objects};
use crate::manager::NodeFeed;
use crate::{Manager, Reason, crypto, text};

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

/// Posts an Event on the Node while the manager is blocked or failing.
pub(crate) async fn report_events(api: Api, mut manager: Manager, feed: watch::Receiver<NodeFeed>) {
    let mut log = Posted::default();
    let (mut status, mut since) = (manager.status(), Instant::now());
    loop {
        let reason = status.reason();
        let message = status.with_advice();
        let node_name = feed.borrow().name.clone();
        let due = node_name.as_ref().and_then(|_| log.due(reason, &message, since));
        tokio::select! {
            changed = manager.changed() => {
                let Ok(latest) = changed else { return };
                if latest.reason() != reason {
                    since = Instant::now();
                }
                status = latest;
            }
            () = sleep_until(due.unwrap_or(since)), if due.is_some() => {
                let event = about_node(node_name.unwrap_or_default(), reason, message);
                let posted = event.post(&api).await;
                log.0.insert(reason, (Instant::now(), posted.ok().map(|()| event.message)));
            }
        }
    }
}

fn about_node(name: String, reason: Reason, message: String) -> ClusterEvent {
    // The kubelet gives a Node's name as its uid, and `kubectl describe` looks for that.
    let (uid, reason) = (name.clone(), reason.as_str());
    ClusterEvent { api_version: "v1", kind: "Node", name, uid, is_warning: true, reason, message }
}

/// For each reason, the time of the last attempt and the message that it delivered.
#[derive(Default)]
struct Posted(HashMap<Reason, (Instant, Option<String>)>);

impl Posted {
    /// When to post, for a state that began at `since`: at most once a minute for each reason.
    fn due(&self, reason: Reason, message: &str, since: Instant) -> Option<Instant> {
        let earliest = match reason {
            // There is nobody to tell, or nothing to tell it about.
            Reason::ApiUnreachable | Reason::NodeNotFound => return None,
            _ if reason.is_failure() => since,
            // A wait that an approver ends at once is no news.
            Reason::WaitingForIP
            | Reason::WaitingForCloudProvider
            | Reason::AwaitingApproval
            | Reason::AwaitingSignature
            | Reason::NameNotCovered => since + Duration::from_secs(3),
            _ => return None,
        };
        Some(match self.0.get(&reason) {
            None => earliest,
            Some((at, Some(told))) if told == message => earliest.max(*at + ClusterEvent::REFRESH),
            Some((at, _)) => earliest.max(*at + Duration::from_mins(1)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_rate_limited() {
        let start = Instant::now();
        let told = |message: Option<&str>| Some((start, message.map(str::to_owned)));
        for (name, reason, last, expected) in [
            ("all is well", Reason::Ready, None, None),
            ("the API is down", Reason::ApiUnreachable, None, None),
            ("a first failure", Reason::Denied, None, Some(0)),
            ("a first wait", Reason::WaitingForIP, None, Some(3)),
            ("the same again", Reason::Denied, told(Some("now")), Some(1800)),
            ("other words", Reason::Denied, told(Some("before")), Some(60)),
            ("the last post failed", Reason::Denied, told(None), Some(60)),
        ] {
            let log = Posted(last.map(|last| (reason, last)).into_iter().collect());
            let due = log.due(reason, "now", start);
            assert_eq!(due.map(|due| (due - start).as_secs()), expected, "{name}");
        }
    }
}
