//! The API server, as the pod on its node sees it. The pod's environment names this one server, so
//! no call goes to another.

use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::{HostFile, Program, within};
use crate::cli::policy::Policy;
use crate::cli::rollout::command_line::CommandLine;
use crate::cli::rollout::edit::Setting;
use crate::cli::rollout::task::{AUTHORITY_IN_POD, Task, in_pod};
use crate::cli::survey::Survey;
use crate::cluster::{Api, Source};
use crate::{crypto, text};

/// The kubelet may take 20 s to see a new manifest, and then gives the old server 30 s to end.
pub(in crate::cli::rollout) const SHUTDOWN: Duration = Duration::from_secs(120);
/// Lets a kubelet that has only just restarted, or a right that was only just granted, catch up.
const SETTLING: Duration = Duration::from_secs(10);
const CALL: Duration = Duration::from_secs(10);
/// For a dial of every node. Without a limit, a server that hangs would put off the undo.
const SURVEY: Duration = Duration::from_secs(120);

pub(super) struct ApiServer<'a> {
    file: HostFile,
    host: &'a str,
    /// When the flag is taken out, an undo has only to bring the server back.
    must_reach_nodes: bool,
}

impl<'a> ApiServer<'a> {
    pub(super) fn new(task: &Task, manifest: &Path, host: &'a str) -> Self {
        let file = HostFile {
            setting: Setting::ManifestFlag,
            name: manifest.to_owned(),
            path: in_pod(manifest),
            scratch: in_pod(&task.folder),
        };
        Self { file, host, must_reach_nodes: task.turns_on() }
    }

    /// The flags of this server's processes. A pod on the node may run another cluster's.
    fn processes(&self) -> Vec<CommandLine> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let bytes = entries.filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
        let is_this_server = |flags: &CommandLine| {
            let program = flags.0.first().and_then(|path| path.rsplit('/').next());
            program == Some("kube-apiserver")
                && flags.value("advertise-address").is_none_or(|address| address == self.host)
        };
        bytes.map(|bytes| CommandLine::of_process(&bytes)).filter(is_this_server).collect()
    }

    async fn is_up(&self) -> Result<(), String> {
        let down = |cause: String| format!("the API server is not up ({cause})");
        if self.processes().is_empty() {
            return Err(down("it has no process; see `crictl logs` on the node".to_owned()));
        }
        let ask = async {
            let request = kube::core::Request::new("").get("readyz", &Default::default());
            client().connection().await?.send(request).await
        };
        match timeout(CALL, ask).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(down(text::quoted(&error.to_string()))),
            Err(_) => Err(down("it does not answer".to_owned())),
        }
    }

    /// Dials every Node with this server's CA file and address order, from here or through it.
    async fn nodes_verify(&self, via_api_server: bool) -> Result<(), String> {
        let flags = self.processes().pop().ok_or("the API server has no process")?;
        let survey = Survey {
            api: client(),
            nodes: Vec::new(),
            selector: None,
            address_types: flags.address_types(),
            authority: Some(AUTHORITY_IN_POD.into()),
            via_api_server,
            timeout: CALL,
            policy: Policy::default(),
        };
        let report = timeout(SURVEY, survey.run(|_, _| {})).await;
        let report = report.map_err(|_| "the nodes could not be dialled in time")?;
        let report = report.map_err(|error| error.to_string())?;
        let failing = report.findings.iter().filter(|finding| !finding.is_ready());
        let Some(first) = failing.clone().next() else { return Ok(()) };
        let names = text::list(failing.map(|finding| &finding.name));
        let who = if via_api_server { "cannot reach" } else { "would not verify" };
        let why = crate::condition::Condition::new(first.verdict.reason, &first.verdict.message);
        Err(format!("the API server {who} {names} ({}: {why})", first.name))
    }
}

impl Program for ApiServer<'_> {
    fn file(&self) -> &HostFile {
        &self.file
    }

    /// A node that the server cannot reach even now would only cause an undo, and a second outage.
    async fn may_turn_on(&self) -> Result<(), String> {
        let attempt = async || {
            self.nodes_verify(false).await?;
            self.nodes_verify(true).await
        };
        within(SETTLING, attempt).await
    }

    /// The kubelet sees the new manifest by itself.
    fn reload(&self) -> Result<(), String> {
        Ok(())
    }

    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        let old_is_gone = async || {
            if self.processes().iter().all(|flags| flags.verifies() == is_on) {
                return Ok(());
            }
            Err("the API server still runs with its old flags; see whether a copy of its manifest \
                 lies in the same folder"
                .to_owned())
        };
        within(if limit.is_zero() { limit } else { SHUTDOWN }, old_is_gone).await?;
        let new_works = async || {
            old_is_gone().await?;
            self.is_up().await?;
            if is_on && self.must_reach_nodes {
                self.nodes_verify(true).await?;
            }
            Ok(())
        };
        within(limit, new_works).await
    }
}

/// A new one each time, so that no connection to the old process is used.
fn client() -> Api {
    Api::new(Source::InCluster, crypto::provider())
}
