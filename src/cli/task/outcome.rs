//! What an agent answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::Access;
use super::ca::{CaReport, Standing};
use super::renewal::Renewed;
use super::work::{Change, Component, Work};
use crate::text;

/// Kubernetes cuts a termination message off after this many bytes.
pub(crate) const LONGEST_OUTCOME: usize = 4096;

/// How a task ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    /// One for each change that was inspected, in their order.
    Inspected(Vec<Inspection>),
    /// Nothing was changed, since the node keeps its files in these folders, which the pod lacked.
    NeedsFolders(Vec<PathBuf>),
    /// The change is made, and works. Each edit's setting had this value before.
    Changed { previous: Vec<Value> },
    /// The settings were as wanted, and work.
    Unchanged,
    /// The new certificates work, and the old keys are deleted.
    Renewed(Renewed),
    /// Its part in a change of CA is done, as far as it can be.
    Ca(CaReport),
    /// The kubelet has a `tlsCertFile`, and is left alone.
    OwnCertificate { file: String },
    /// Nothing was changed.
    Refused { reason: String },
    /// The change did not work, and the node is as it was.
    Undone { reason: String },
    /// The change did not work, and the node was not seen to recover.
    Stuck { reason: String },
}

/// What a look at a node says about one change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Inspection {
    /// Nothing is seen to stand in its way, and it needs this much.
    Possible(Access),
    /// It would fail or do harm. The reason names the cure.
    Obstructed { reason: String },
    /// The kubelet has a `tlsCertFile`, and is to be left alone.
    OwnCertificate { file: String },
    /// For a change of CA: where it stands, and what any part of that needs or what is in the way.
    Stands(Standing, Result<Access, String>),
}

impl Inspection {
    fn answers((inspection, change): (&Self, &Change)) -> bool {
        match inspection {
            Self::Obstructed { .. } => true,
            Self::Stands(..) => change.ca_task().is_some(),
            Self::Possible(_) | Self::OwnCertificate { .. } => change.ca_task().is_none(),
        }
    }
}

impl Outcome {
    /// Whether an honest agent could give it for this work.
    pub(crate) fn answers(&self, work: &Work) -> bool {
        match (self, work) {
            (Self::Inspected(found), Work::Inspect(changes)) => {
                found.len() == changes.len() && found.iter().zip(changes).all(Inspection::answers)
            }
            (Self::Inspected(_), Work::Make(_)) => false,
            (Self::NeedsFolders(_) | Self::Refused { .. }, _)
            | (Self::Undone { .. } | Self::Stuck { .. }, Work::Make(_)) => true,
            (Self::Renewed(renewed), Work::Make(change)) => {
                let is_for_kubelet = change.component() == Component::Kubelet;
                change.renewal().is_some()
                    && renewed.certificates.iter().all(|it| it.role.is_kubelets() == is_for_kubelet)
            }
            (Self::Ca(report), Work::Make(change)) => {
                change.ca_task().is_some_and(|task| report.product.answers(&task.work))
            }
            (_, Work::Make(change)) => change.is_edit(),
            (_, Work::Inspect(_) | Work::Read(_)) => false,
        }
    }

    /// What went wrong, if anything did.
    pub(crate) fn failure(&self) -> Option<String> {
        let (state, reason) = match self {
            Self::Refused { reason } => ("nothing was changed", reason),
            Self::Undone { reason } => ("the edit was undone", reason),
            Self::Stuck { reason } => ("it needs a look", reason),
            _ => return None,
        };
        Some(format!("{state}: {}", text::printable(reason)))
    }
}
