//! Holds the keys and certificates that the state machine only hears about.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use crate::certificate::{Assessment, Names, Pair, Profile, Requirements, Trust};
use crate::condition::Condition;
use crate::rotation::Held;
use crate::store::{Folder, Pending};
use crate::tls::Resolver;
use crate::{Certificate, Error, ErrorKind, text};

/// The stored pair, the request and the answer, and the standards that they are held to.
pub(super) struct Keeper {
    pub(super) stored: Option<Pair>,
    pub(super) pending: Option<Pending>,
    /// The checked answer, until it is stored.
    pub(super) answer: Option<Pair>,
    /// `None` until it is certain. Until then no pair is turned away for its subject.
    pub(super) node_name: Option<String>,
    pub(super) trust: Option<Trust>,
    pub(super) trust_file: Option<PathBuf>,
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) resolver: Arc<Resolver>,
}

impl Keeper {
    /// The stored pair, unless it is another node's.
    pub(super) fn current(&self) -> Option<&Pair> {
        self.stored.as_ref().filter(|pair| pair.certificate.is_usable_by(self.node_name.as_deref()))
    }

    /// `None` if it is another node's.
    pub(super) fn describe(&self, pair: &Pair, now: SystemTime) -> Option<Held> {
        let certificate =
            Some(&pair.certificate).filter(|it| it.is_usable_by(self.node_name.as_deref()))?;
        Some(Held { defect: self.defect(certificate, now), ..Held::from(certificate) })
    }

    /// Serves the stored pair if it is ours, and describes it.
    pub(super) fn serve_stored(&self, now: SystemTime) -> Option<Held> {
        self.resolver.serve(self.current());
        self.describe(self.stored.as_ref()?, now)
    }

    pub(super) fn warn_if_foreign(&self) {
        if let (Some(pair), Some(name), None) = (&self.stored, &self.node_name, self.current()) {
            let subject = text::quoted(pair.certificate.subject());
            tracing::warn!(
                "not serving the stored certificate: it is for {subject}, and this node is {name}"
            );
        }
    }

    /// Whether the bundle changed. One that is being rewritten leaves the last in force.
    pub(super) fn reload_trust(&mut self) -> bool {
        match self.trust_file.as_deref().map(|path| Trust::read(path, &self.provider)) {
            Some(Ok(trust)) => self.trust.replace(trust) != self.trust,
            Some(Err(error)) => {
                tracing::warn!("keeping the signer's CA bundle as it was: {error}");
                false
            }
            None => false,
        }
    }

    fn defect(&self, certificate: &Certificate, now: SystemTime) -> Option<Condition> {
        let required = Requirements {
            profile: Profile::SERVING,
            node_name: None,
            names: Names::Listed(&[]),
            trust: self.trust.as_ref().map(|trust| trust as _),
        };
        let assessment = Assessment::new(certificate, &required, now);
        let fault = assessment.lasting_faults().next()?;
        Some(Condition::new(fault.reason(), format!("the stored certificate {fault}")))
    }
}

impl From<&Certificate> for Held {
    fn from(certificate: &Certificate) -> Self {
        // The serial number and the key are random, so the fingerprint is too.
        let [a, b, c, d, ..] = certificate.fingerprint();
        Self {
            not_before: certificate.not_before(),
            not_after: certificate.not_after(),
            names: certificate.shared_names(),
            draw: f64::from(u32::from_be_bytes([a, b, c, d])) / f64::from(u32::MAX),
            defect: None,
        }
    }
}

/// The folder, if there is one, for use from async code.
#[derive(Clone, Default)]
pub(crate) struct SharedFolder(Option<Arc<Mutex<Folder>>>);

impl SharedFolder {
    pub(super) fn new(folder: Option<Folder>) -> Self {
        Self(folder.map(|folder| Arc::new(Mutex::new(folder))))
    }

    /// Runs `work` off the runtime's threads, as a sync can take seconds.
    pub(crate) async fn run<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Folder) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(folder) = self.0.clone() else {
            return Ok(T::default());
        };
        let locked = move || work(&mut folder.lock().unwrap_or_else(PoisonError::into_inner));
        let done = tokio::task::spawn_blocking(locked).await;
        done.map_err(|error| Error::new(ErrorKind::Stopped, error))?
    }
}
