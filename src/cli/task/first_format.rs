//! The task and the report of 0.1.1, whose interrupted run may have left a pod to be collected.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::outcome::Outcome;
use super::work::{Change, Edit, Expectation, File, Program, Task, Work};
use crate::cli::edit::{self, Setting};

pub(super) const FORMAT: u32 = 1;

/// With its timeout.
pub(super) fn task(argument: &str) -> Option<(Task, Duration)> {
    let FirstTask { node, target, value, is_first_edit, timeout } =
        serde_json::from_str(argument).ok()?;
    let expects = if edit::is_on(&value) { Expectation::Verified } else { Expectation::Unverified };
    let (program, file, setting) = match target {
        Target::Kubelet { host, port } => (
            Program::Kubelet { host, port, authority: "".into(), running: None },
            File::KubeletConfiguration,
            Setting::ServerTlsBootstrap,
        ),
        Target::ApiServer { host, port } => (
            Program::ApiServer { host, port, is_alone: false },
            File::StaticPod("kube-apiserver.yaml".to_owned()),
            Setting::ManifestFlag,
        ),
    };
    let edits = vec![Edit { file, setting, value }];
    let task = Task { node, work: Work::Make(Change { program, edits, expects, is_first_edit }) };
    Some((task, timeout))
}

pub(super) fn outcome(message: &str) -> Option<Outcome> {
    match serde_json::from_str(message) {
        Ok(FirstOutcome::Changed { previous }) => {
            Some(Outcome::Changed { previous: vec![previous] })
        }
        Ok(FirstOutcome::Elsewhere { folder }) => Some(Outcome::NeedsFolders(vec![folder])),
        Err(_) => serde_json::from_str(message).ok(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FirstTask {
    node: String,
    target: Target,
    value: Value,
    is_first_edit: bool,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Target {
    Kubelet { host: String, port: u16 },
    ApiServer { host: String, port: u16 },
}

/// The outcomes that had another form than they have now.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum FirstOutcome {
    Changed { previous: Value },
    Elsewhere { folder: PathBuf },
}
