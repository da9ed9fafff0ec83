//! The kubelet, as the pod on its node sees it.

use std::time::{Duration, SystemTime};

use super::inspection::Site;
use super::program::{Running, within};
use super::restarts::{Restarts, SEE_JOURNAL};
use crate::certificate::{Trust, parse_bundle};
use crate::cli::diagnosis::Verdict;
use crate::cli::survey::Prober;
use crate::cli::view::{Handshake, Probed};

pub(super) const DIAL: Duration = Duration::from_secs(5);

pub(super) struct Kubelet<'a> {
    restarts: Restarts<'a>,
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
        let trust =
            parse_bundle(authority).map_err(|it| it.about("the cluster's CA").to_string())?;
        let restarts = Restarts::new(&site.root, site.procfs, Some(site.kubelet));
        Ok(Self { restarts, node, host, port, trust })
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
}

impl Running for Kubelet<'_> {
    async fn may_turn_on(&self) -> Result<(), String> {
        Ok(())
    }

    async fn reload(&self) -> Result<(), String> {
        self.restarts.restart().await
    }

    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        let attempt = async || {
            self.restarts.started()?;
            self.judge(self.shake_hands().await, is_on)
        };
        within(limit, attempt).await
    }
}
