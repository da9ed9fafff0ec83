//! A pod's argument, and the versions that it has had.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Access;
use super::first_format;
use super::outcome::{LONGEST_OUTCOME, Outcome};
use super::work::Task;
use crate::Error;

/// The release of this program. The engine and the agent have to be of the same one.
pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");
const FORMAT: u32 = 2;

/// A task, with what its pod is given to carry it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Assignment {
    version: u32,
    release: String,
    pub(crate) task: Task,
    pub(crate) access: Access,
    /// How long a program has to come back before its change is undone.
    pub(crate) timeout: Duration,
}

impl Assignment {
    pub(crate) fn new(task: Task, access: Access, timeout: Duration) -> Self {
        Self { version: FORMAT, release: RELEASE.to_owned(), task, access, timeout }
    }

    pub(crate) fn to_argument(&self) -> String {
        // Kubernetes would expand `$(NAME)` in an argument.
        json!(self).to_string().replace('$', "\\u0024")
    }

    /// Reads the agent's argument, which has to come from the same release.
    pub(crate) fn accept(argument: &str) -> Result<Self, Error> {
        let unreadable = |error| Error::invalid(format!("cannot read the task: {error}"));
        let fields = serde_json::from_str::<Value>(argument).map_err(unreadable)?;
        if fields["release"] != RELEASE {
            return Err(Error::invalid(format!(
                "this image is of {RELEASE}, and the command is of another release; give --image \
                 the one that `kubelet-certs --version` shows"
            )));
        }
        serde_json::from_value(fields).map_err(unreadable)
    }

    /// Reads the argument of a pod that this release or an earlier one has made.
    pub(crate) fn of_pod(argument: &str) -> Option<Self> {
        let current = serde_json::from_str::<Self>(argument).ok();
        current.filter(|it| it.version == FORMAT).or_else(|| {
            let (task, timeout) = first_format::task(argument)?;
            let first = Self::new(task, Access::default(), timeout);
            Some(Self { version: first_format::FORMAT, release: String::new(), ..first })
        })
    }

    /// Reads the termination message of this assignment's pod.
    pub(crate) fn outcome(&self, message: &str) -> Option<Outcome> {
        if message.len() > LONGEST_OUTCOME {
            None
        } else if self.version == first_format::FORMAT {
            first_format::outcome(message)
        } else {
            serde_json::from_str(message).ok()
        }
    }
}
