//! The kubelet, as the pod on its node sees it.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::Pid;

use super::inspection::Site;
use super::program::{Running, within};
use crate::certificate::Trust;
use crate::certificate::pem::Blocks;
use crate::cli::diagnosis::Verdict;
use crate::cli::host::process::Procfs;
use crate::cli::host::restart::Supervisor;
use crate::cli::survey::Prober;
use crate::cli::task::SYSTEMD_SOCKET;
use crate::cli::view::{Handshake, Probed};
use crate::crypto;

const DIAL: Duration = Duration::from_secs(5);
/// A kubelet serves before it has set up its cgroups, and exits if that then fails.
const STARTUP: Duration = Duration::from_secs(2);
const SEE_JOURNAL: &str = "see `journalctl -u kubelet` on the node";

pub(super) struct Kubelet<'a> {
    procfs: &'a Procfs,
    supervisor: Supervisor,
    /// The processes that were running at the last restart, whose answers prove nothing.
    replaced: RefCell<Vec<Pid>>,
    node: &'a str,
    host: &'a str,
    port: u16,
    trust: Trust,
}

impl<'a> Kubelet<'a> {
    pub(super) fn new(
        site: &Site<'a>,
        node: &'a str,
        host: &'a str,
        port: u16,
        authority: &str,
    ) -> Result<Self, String> {
        let trust = Blocks::parse(authority)
            .and_then(|blocks| Trust::new(blocks.certificates, &crypto::provider()))
            .map_err(|error| error.about("the cluster's CA").to_string())?;
        let socket = site.root.local(Path::new(SYSTEMD_SOCKET));
        let supervisor = Supervisor::of(site.kubelet, site.procfs, &socket);
        let replaced = RefCell::default();
        Ok(Self { procfs: site.procfs, supervisor, replaced, node, host, port, trust })
    }

    /// A node cannot always reach its own public address, so loopback stands in for it.
    async fn shake_hands(&self) -> Handshake {
        let prober = Prober::new(DIAL, true);
        let handshake = prober.dial(self.host, self.port).await.conclude();
        if handshake.was_answered() {
            return handshake;
        }
        prober.dial("127.0.0.1", self.port).await.conclude()
    }

    fn judge(&self, handshake: Handshake, is_on: bool) -> Result<(), String> {
        match &handshake.probed {
            Probed::Unreachable(cause) => {
                Err(format!("the kubelet does not answer ({cause}); {SEE_JOURNAL}"))
            }
            Probed::NoCertificate(_) if handshake.doubt.is_none() || !is_on => {
                let cure = "see in `kubectl get csr` whether its request was approved and signed";
                Err(format!("the kubelet has no certificate; {cure}"))
            }
            Probed::Served(served) if !is_on && served.belongs_to(self.node) => {
                Err("the kubelet still serves a certificate that it requested".to_owned())
            }
            _ if !is_on => Ok(()),
            _ => {
                match Verdict::of_handshake(handshake, self.host, &self.trust, SystemTime::now()) {
                    verdict if verdict.is_ready() => Ok(()),
                    verdict => Err(format!(
                        "{}; if the kubelet has stored a wrong one, remove kubelet-server-current.pem \
                     from its pki folder",
                        verdict.message
                    )),
                }
            }
        }
    }

    fn has_started(&self) -> Result<(), String> {
        let kubelets = self.procfs.kubelets();
        if kubelets.iter().any(|it| self.replaced.borrow().contains(&it.pid)) {
            return Err(format!("the kubelet has not been restarted; {SEE_JOURNAL}"));
        }
        if !kubelets.iter().any(|it| self.procfs.age_of(it) >= STARTUP) {
            return Err(format!("the kubelet does not stay up; {SEE_JOURNAL}"));
        }
        Ok(())
    }
}

impl Running for Kubelet<'_> {
    async fn may_turn_on(&self) -> Result<(), String> {
        Ok(())
    }

    async fn reload(&self) -> Result<(), String> {
        let old = self.procfs.kubelets().iter().map(|it| it.pid).collect();
        self.supervisor.restart().await?;
        self.replaced.replace(old);
        Ok(())
    }

    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        let attempt = async || {
            self.has_started()?;
            self.judge(self.shake_hands().await, is_on)
        };
        within(limit, attempt).await
    }
}
