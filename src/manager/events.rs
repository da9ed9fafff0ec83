//! Posts an Event on the Node while the manager is blocked or failing.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::cluster::{Api, ClusterEvent};
use crate::{Manager, Reason};

/// It ends with the manager.
pub(super) async fn post_events(api: Api, mut manager: Manager) {
    let mut history = History::default();
    let mut is_failing = false;
    let (mut status, mut since) = (manager.status(), Instant::now());
    loop {
        let (reason, message) = (status.reason(), status.with_advice());
        let due = history.due(reason, &message, since).filter(|_| status.node_name.is_some());
        tokio::select! {
            changed = manager.changed() => {
                let Ok(latest) = changed else { return };
                if latest.reason() != reason {
                    since = Instant::now();
                }
                status = latest;
            }
            () = sleep_until(due.unwrap_or(since)), if due.is_some() => {
                let node_name = status.node_name.as_deref().unwrap_or_default();
                let event = ClusterEvent::about_node(node_name, reason, message);
                let posted = event.post(&api).await;
                if let Err(error) = &posted && !is_failing {
                    tracing::warn!("cannot post Events on the Node: {error}");
                }
                is_failing = posted.is_err();
                let delivered = posted.ok().map(|()| event.message);
                history.0.insert(reason, Attempt { at: Instant::now(), delivered });
            }
        }
    }
}

/// The last attempt to post each reason.
#[derive(Default)]
struct History(HashMap<Reason, Attempt>);

struct Attempt {
    at: Instant,
    /// The message, if it got there.
    delivered: Option<String>,
}

impl History {
    /// When to post, for a state that began at `since`: at most once a minute for each reason.
    fn due(&self, reason: Reason, message: &str, since: Instant) -> Option<Instant> {
        // There is nobody to tell, or no Node to tell it about.
        if matches!(reason, Reason::ApiUnreachable | Reason::NodeNotFound) {
            return None;
        }
        let earliest = since + reason.normal_time()?;
        let Some(last) = self.0.get(&reason) else {
            return Some(earliest);
        };
        let is_repeat = last.delivered.as_deref() == Some(message);
        let pause = if is_repeat { ClusterEvent::REFRESH } else { Duration::from_mins(1) };
        Some(earliest.max(last.at + pause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_rate_limited() {
        let start = Instant::now();
        let told = |message: Option<&str>| {
            Some(Attempt { at: start, delivered: message.map(str::to_owned) })
        };
        for (name, reason, last, expected) in [
            ("all is well", Reason::Ready, None, None),
            ("the API is down", Reason::ApiUnreachable, None, None),
            ("a first failure", Reason::Denied, None, Some(0)),
            ("a first wait", Reason::WaitingForIP, None, Some(30)),
            ("the same again", Reason::Denied, told(Some("now")), Some(1800)),
            ("other words", Reason::Denied, told(Some("before")), Some(60)),
            ("the last post failed", Reason::Denied, told(None), Some(60)),
        ] {
            let log = History(last.map(|last| (reason, last)).into_iter().collect());
            let due = log.due(reason, "now", start);
            assert_eq!(due.map(|due| (due - start).as_secs()), expected, "{name}");
        }
    }
}
