//! The API server, as the pod on its node sees it. The pod's environment names this one server, so
//! no call goes to another.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::inspection::Site;
use super::obstacle::Obstacle;
use super::program::{Running, within};
use crate::cli::diagnosis::Finding;
use crate::cli::host::process::{Process, Procfs};
use crate::cli::policy::Policy;
use crate::cli::survey::{Route, Survey};
use crate::cli::task::SHUTDOWN;
use crate::cli::view;
use crate::cluster::{Api, Source};
use crate::condition::Condition;
use crate::{Reason, crypto, text};

/// Lets a kubelet that has only just restarted, or a right that was only just granted, catch up.
const SETTLING: Duration = Duration::from_secs(10);
const CALL: Duration = Duration::from_secs(10);
/// For a dial of every node. Without a limit, a server that hangs would put off the undo.
const SURVEY: Duration = Duration::from_secs(120);
/// Lets the requests finish that a server had taken before it stopped listening.
pub(super) const LAST_REQUESTS: Duration = Duration::from_secs(1);

pub(super) struct ApiServer<'a> {
    procfs: &'a Procfs,
    user: u32,
    host: &'a str,
    port: u16,
    is_alone: bool,
    /// The CA file to verify kubelets with. When the flag is taken out there is none, and an undo
    /// has only to bring the server back.
    authority: Option<PathBuf>,
}

impl<'a> ApiServer<'a> {
    pub(super) fn new(
        site: &Site<'a>,
        host: &'a str,
        port: u16,
        is_alone: bool,
    ) -> Result<Self, Obstacle> {
        let user = site.manifest()?.user();
        // A change that was begun has to get as far as its undo, even with no CA file.
        let authority = site
            .change
            .turns_on()
            .then(|| site.authority().ok().flatten().map(|file| file.path).unwrap_or_default());
        Ok(Self { procfs: site.procfs, user, host, port, is_alone, authority })
    }

    /// Waits until no process has the other setting.
    pub(super) async fn await_old_end(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        // Only once, so that a server that the kubelet starts again as it was is left running.
        let mut may_end_it = self.is_alone && !limit.is_zero();
        let is_gone = async || {
            if may_end_it
                && self.old_is_gone(is_on).is_err()
                && refuses_connections(self.host, self.port).await
            {
                may_end_it = false;
                self.end_old(is_on).await;
            }
            self.old_is_gone(is_on)
        };
        within(limit, is_gone).await
    }

    /// A server that no longer listens waits for its watches until the kubelet kills it. With no
    /// other server to take over, all of that time is an outage.
    async fn end_old(&self, is_on: bool) {
        sleep(LAST_REQUESTS).await;
        if !refuses_connections(self.host, self.port).await {
            return;
        }
        for (process, _) in self.processes().filter(|(_, server)| server.verifies() != is_on) {
            if let Err(error) = process.kill() {
                tracing::warn!("cannot end the old API server: {error}");
            }
        }
    }

    /// The host's network may also have another cluster's server, at another address or port.
    fn processes(&self) -> impl Iterator<Item = (Process, view::ApiServer)> {
        let port = self.port.to_string();
        let processes = self.procfs.api_servers(self.user).into_iter().filter(move |it| {
            it.flags.value("advertise-address").is_none_or(|address| address == self.host)
                && it.flags.value("secure-port").is_none_or(|given| given == port)
        });
        processes.map(|process| (process.clone(), view::ApiServer::new("", process.flags)))
    }

    fn old_is_gone(&self, is_on: bool) -> Result<(), String> {
        if self.processes().all(|(_, server)| server.verifies() == is_on) {
            return Ok(());
        }
        Err("the API server still runs with its old flags; see `journalctl -u kubelet` on the node"
            .to_owned())
    }

    async fn is_up(&self) -> Result<(), String> {
        let down = |cause: String| format!("the API server is not up ({cause})");
        if self.processes().next().is_none() {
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
        let (_, server) = self.processes().last().ok_or("the API server has no process")?;
        let survey = Survey {
            api: client(),
            nodes: Vec::new(),
            selector: None,
            address_types: server.address_types,
            authority: self.authority.clone(),
            route: if via_api_server { Route::ApiServer } else { Route::Both },
            timeout: CALL,
            policy: Policy::default(),
            reads_scrapers: false,
        };
        let report = timeout(SURVEY, survey.run(|_, _| {})).await;
        let report = report.map_err(|_| "the nodes could not be dialled in time")?;
        let report = report.map_err(|error| error.to_string())?;
        // Those two do not come from verifying, and are usual just after an API server's restart.
        let is_apart = |reason| matches!(reason, Reason::ApiServerRefused | Reason::NotReporting);
        let fault = |finding: &Finding| {
            let link = finding.link.as_deref().filter(|it| via_api_server && !is_apart(it.reason));
            link.or(Some(&finding.verdict)).filter(|it| !it.is_ready()).cloned()
        };
        let failing = report.findings.iter().filter_map(|it| Some((&it.name, fault(it)?)));
        let Some((first, verdict)) = failing.clone().next() else { return Ok(()) };
        let names = text::list(failing.map(|(name, _)| name));
        let who = if via_api_server { "cannot reach" } else { "would not verify" };
        let why = Condition::new(verdict.reason, &verdict.message);
        Err(format!("the API server {who} {names} ({first}: {why})"))
    }
}

impl Running for ApiServer<'_> {
    /// A node that the server cannot reach even now would only cause an undo, and a second outage.
    async fn may_turn_on(&self) -> Result<(), String> {
        let attempt = async || {
            self.nodes_verify(false).await?;
            self.nodes_verify(true).await
        };
        within(SETTLING, attempt).await
    }

    /// The kubelet sees the new manifest by itself.
    async fn reload(&self) -> Result<(), String> {
        Ok(())
    }

    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        self.await_old_end(is_on, if limit.is_zero() { limit } else { SHUTDOWN }).await?;
        let new_works = async || {
            self.old_is_gone(is_on)?;
            self.is_up().await?;
            if is_on && self.authority.is_some() {
                self.nodes_verify(true).await?;
            }
            Ok(())
        };
        within(limit, new_works).await
    }
}

pub(super) async fn refuses_connections(host: &str, port: u16) -> bool {
    let dial = timeout(CALL, TcpStream::connect((host, port))).await;
    matches!(dial, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

/// A new one each time, so that no connection to the old process is used.
fn client() -> Api {
    Api::new(Source::InCluster, crypto::provider())
}
