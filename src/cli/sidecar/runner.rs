//! Follows the manager, dials the kubelet, and runs the command when the handover says so.

use std::path::{Path, PathBuf};
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::watch;

use super::Command;
use super::handover::Handover;
use super::metrics::SidecarMetrics;
use crate::backoff::doubling;
use crate::cli::probe::{Probed, Prober};
use crate::clock::{Clock, WAKE_UP};
use crate::condition::Condition;
use crate::manager::SharedFolder;
use crate::store::{KeptFile, names};
use crate::{Certificate, Error, ErrorKind, Manager, Reason, Status, crypto, files, metrics, text};

pub(crate) struct SidecarSettings {
    pub(crate) command: Option<Command>,
    pub(crate) command_timeout: Duration,
    pub(crate) min_interval: Duration,
    pub(crate) kubelet: Option<(String, u16)>,
}

/// What the last dial of the kubelet found.
pub(crate) struct KubeletCondition(watch::Receiver<Option<Condition>>);

impl KubeletCondition {
    pub(crate) fn trouble(&self) -> Option<Condition> {
        self.0.borrow().clone().filter(|found| found.reason != Reason::Ready)
    }
}

pub(crate) struct Sidecar {
    settings: SidecarSettings,
    manager: Manager,
    folder: SharedFolder,
    certificate_file: PathBuf,
    handover: Handover,
    kubelet: watch::Sender<Option<Condition>>,
    metrics: SidecarMetrics,
    clock: Clock,
}

impl Sidecar {
    /// Call it before the manager's task first runs, so that no change can go unrecorded.
    pub(crate) async fn new(
        settings: SidecarSettings,
        manager: Manager,
        folder: SharedFolder,
        cert_dir: &Path,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let stored = manager.certificate();
        let handed = match files::read(&cert_dir.join(names::HANDED_OVER)) {
            Ok(record) => Certificate::from_pem(&record).ok(),
            // With no record, the kubelet is taken to have started with what is stored.
            Err(_) => stored.clone(),
        };
        let (clock, file) = (Clock::system(), cert_dir.join(names::CURRENT));
        let (interval, rng) = (settings.min_interval, crypto::jitter());
        let sidecar = Self {
            handover: Handover::new(handed.clone(), stored.as_ref(), interval, clock.now(), rng),
            certificate_file: std::path::absolute(&file).unwrap_or(file),
            kubelet: watch::Sender::new(None),
            metrics: SidecarMetrics::register(registry).map_err(metrics::already_registered)?,
            settings,
            manager,
            folder,
            clock,
        };
        sidecar.record(handed.as_ref()).await;
        Ok(sidecar)
    }

    pub(crate) fn kubelet_condition(&self) -> KubeletCondition {
        KubeletCondition(self.kubelet.subscribe())
    }

    /// It ends only if the manager does.
    pub(crate) async fn run(mut self) -> Result<(), Error> {
        let (mut next_dial, mut dials) = (Duration::ZERO, 0);
        let mut status = self.manager.status();
        loop {
            let now = self.clock.now().mono;
            // A kubelet that has caught up by itself is not restarted.
            if now >= next_dial || self.due(&status).is_some_and(|due| due <= now) {
                self.dial(&status).await;
                dials = u32::saturating_add(dials, 1);
                next_dial =
                    self.clock.now().mono + doubling(Duration::from_secs(1), WAKE_UP, dials);
            }
            let mut wake = self.due(&status);
            if wake.is_some_and(|due| due <= self.clock.now().mono) {
                // A failure is logged and counted, and the handover schedules the retry.
                let _ = self.hand_over(&status).await;
                (next_dial, dials) = (self.clock.now().mono + Duration::from_secs(1), 0);
                continue;
            }
            if self.settings.kubelet.is_some() {
                wake = Some(wake.map_or(next_dial, |due| due.min(next_dial)));
            }
            tokio::select! {
                changed = self.manager.changed() => {
                    let latest = changed?;
                    if latest.certificate != status.certificate {
                        (next_dial, dials) = (Duration::ZERO, 0);
                    }
                    if let Some(adopted) = latest.certificate().filter(|_| latest.is_adopted) {
                        self.note_handed(adopted).await;
                    }
                    status = latest;
                }
                () = self.clock.sleep_until(wake.unwrap_or_default()), if wake.is_some() => {}
            }
        }
    }

    /// For `--once`: runs the command now if the kubelet has not been given the certificate.
    pub(crate) async fn finish(mut self, status: &Status) -> Result<(), Error> {
        self.dial(status).await;
        // Repeats for a stale kubelet are not counted across runs, so here there are none.
        match deliverable(status).is_some_and(|stored| !self.handover.has(stored)) {
            true => self.hand_over(status).await,
            false => Ok(()),
        }
    }

    fn due(&mut self, status: &Status) -> Option<Duration> {
        self.settings.command.as_ref()?;
        let found = self.kubelet.borrow().as_ref().map(|found| found.reason);
        let is_stale = found == Some(Reason::StaleCertificate);
        self.handover.due(self.clock.now(), deliverable(status)?, status.first_ip, is_stale)
    }

    async fn hand_over(&mut self, status: &Status) -> Result<(), Error> {
        let (Some(command), Some(stored)) = (&self.settings.command, deliverable(status)) else {
            return Ok(());
        };
        tracing::info!("running the --on-change command");
        let outcome = command.run(&self.certificate_file, self.settings.command_timeout).await;
        self.metrics.count_run(outcome.is_ok());
        self.handover.ran(self.clock.now(), stored, outcome.is_ok());
        if self.handover.has_given_up() {
            tracing::warn!(
                "if the kubelet stays stale, the command is not run again until the next certificate; \
                 check that its tlsCertFile is {}",
                self.certificate_file.display()
            );
        }
        if let Err(cause) = outcome {
            let error = Error::new(
                ErrorKind::Io,
                format!("the --on-change command failed: {cause}; run it by hand to see why"),
            );
            tracing::warn!("{error}");
            return Err(error);
        }
        self.record(Some(stored)).await;
        Ok(())
    }

    async fn dial(&mut self, status: &Status) {
        let (Some((host, port)), Some(stored)) = (&self.settings.kubelet, status.certificate())
        else {
            return;
        };
        let prober = Prober::new(DIAL_TIMEOUT, false);
        let (reason, message) = match prober.probe(host, *port).await {
            Probed::Served(served) if served == *stored && served.is_placeholder() => {
                (Reason::NoCertificate, "serves the placeholder".to_owned())
            }
            Probed::Served(served) if served.fingerprint() == stored.fingerprint() => {
                (Reason::Ready, "serves the stored certificate".to_owned())
            }
            Probed::Served(served) => {
                let (issuer, end) = (text::quoted(served.issuer()), text::time(served.not_after()));
                (
                    Reason::StaleCertificate,
                    format!("serves another certificate, from {issuer} until {end}"),
                )
            }
            Probed::NoCertificate(cause) => {
                (Reason::NoCertificate, format!("serves no certificate: {cause}"))
            }
            Probed::Unreachable(cause) => {
                (Reason::Unreachable, format!("cannot be dialled: {cause}"))
            }
        };
        let found = Condition::new(reason, format!("the kubelet at {host} port {port} {message}"));
        self.metrics.set_kubelet(reason);
        if self.kubelet.send_replace(Some(found.clone())).as_ref() != Some(&found) {
            match reason {
                Reason::Ready => tracing::info!(%reason, "{found}"),
                _ => tracing::warn!(%reason, "{found}"),
            }
        }
        if reason == Reason::Ready {
            self.note_handed(stored).await;
        }
    }

    /// The kubelet has `stored`, though no command of ours gave it that.
    async fn note_handed(&mut self, stored: &Certificate) {
        if !self.handover.has(stored) {
            self.handover.handed_over(stored);
            self.record(Some(stored)).await;
        }
    }

    /// An empty record says that nothing has been handed over.
    async fn record(&self, handed: Option<&Certificate>) {
        if self.settings.command.is_none() {
            return;
        }
        let file = KeptFile::public(
            names::HANDED_OVER,
            handed.map(Certificate::to_pem).unwrap_or_default(),
        );
        if let Err(error) = self.folder.run(move |folder| folder.keep(file)).await {
            tracing::warn!("the command may run once more after a restart: {error}");
        }
    }
}

/// A certificate that another program stored is that program's to hand over.
fn deliverable(status: &Status) -> Option<&Certificate> {
    status.certificate().filter(|_| status.is_ready && status.is_on_disk && !status.is_adopted)
}

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
