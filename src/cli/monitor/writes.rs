//! The three calls with which the monitor changes the cluster.

use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;

use super::controller::{Change, Write, WriteError};
use crate::cli::diagnosis::Answer;
use crate::cli::view::SERVING_CONDITION;
use crate::cluster::objects::{self, NODES};
use crate::cluster::{Api, ApiError, ClusterEvent, path_segment};
use crate::{Error, Reason};

pub(super) async fn send(api: &Api, write: &Write) -> Result<(), WriteError> {
    let Write { node, resource_version, change } = write;
    // The API server refuses a patch with an old version. So nothing is written over another
    // writer's change, to a Node whose addresses have changed, or to a new Node by the same name.
    let metadata = json!({ "resourceVersion": resource_version });
    let (nodes, name) = (Request::new(NODES), path_segment(node));
    let params = PatchParams::default();
    let request = match change {
        Change::Condition { status, reason, message, is_transition } => {
            let mut condition = json!({
                "type": SERVING_CONDITION,
                "status": match status {
                    Answer::Yes => "True",
                    Answer::No => "False",
                    Answer::Unknown => "Unknown",
                },
                "reason": reason,
                "message": message,
                "lastHeartbeatTime": objects::now(),
            });
            if *is_transition {
                condition["lastTransitionTime"] = json!(objects::now());
            }
            // A strategic patch merges conditions by their type.
            let body = json!({ "metadata": metadata, "status": { "conditions": [condition] } });
            nodes.patch_subresource("status", &name, &params, &Patch::Strategic(body))
        }
        Change::Taints(kept) => {
            let body = json!({ "metadata": metadata, "spec": { "taints": kept } });
            nodes.patch(&name, &params, &Patch::Merge(body))
        }
        Change::Event { reason, message, .. } => {
            let event = ClusterEvent::about_node(node, *reason, message.clone());
            let event = ClusterEvent { is_warning: *reason != Reason::Ready, ..event };
            return event.post(api).await.map_err(failure);
        }
    };
    api.call::<IgnoredAny>(request).await.map(drop).map_err(|error| match error.code() {
        Some(404 | 409) => WriteError::Conflict,
        _ => failure(error),
    })
}

fn failure(error: ApiError) -> WriteError {
    WriteError::Failed { retry_after: error.retry_after(), cause: Error::from(error).to_string() }
}
