//! For a host's tests: an in-memory signer, a settable clock, and what it takes to call a [`Signer`].
//!
//! ```
//! use kubelet_certs::node::{AddressType, NodeAddress};
//! use kubelet_certs::testing::{Clock, MemorySigner};
//! use kubelet_certs::{Answer, Manager, Reason};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), kubelet_certs::Error> {
//! let clock = Clock::new();
//! let signer = MemorySigner::manual(&clock)?;
//! let address = NodeAddress::new(AddressType::InternalIP, "192.0.2.10");
//! let (_addresses, feed) = tokio::sync::watch::channel(vec![address]);
//! let (mut manager, task) = Manager::builder("node-a").clock(&clock).build(signer.clone(), feed)?;
//! tokio::spawn(task);
//!
//! let request = signer.request(0).await;
//! signer.answer(&request, Answer::Denied("not today".into()));
//! while manager.changed().await?.reason() != Reason::Denied {}
//!
//! let request = signer.request(1).await;
//! signer.answer(&request, signer.issue(&request));
//! assert!(manager.ready().await?.covers("192.0.2.10"));
//! # Ok(())
//! # }
//! ```

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::certificate::{KeyedRequest, Profile};
use crate::rotation::Stage;
use crate::signer::{Authority, Terms};
use crate::{
    Answer, Certificate, Error, KeyType, Name, Progress, Reason, Signer, SignerError,
    SigningRequest, node,
};

/// A request for a serving certificate with these names, as a manager makes it. Its key is dropped.
pub fn serving_request(node_name: &str, names: &[Name]) -> Result<SigningRequest, Error> {
    request(Profile::SERVING, node_name, names)
}

/// A request for a client certificate, as a manager makes it. Its key is dropped.
pub fn client_request(node_name: &str) -> Result<SigningRequest, Error> {
    request(Profile::CLIENT, node_name, &[])
}

fn request(profile: &'static Profile, node: &str, names: &[Name]) -> Result<SigningRequest, Error> {
    let keyed =
        KeyedRequest::generate(profile, &node::node_name(node)?, names, KeyType::default(), None);
    Ok(keyed?.request)
}

/// A [`Progress`] to call a [`Signer`] with, and what the signer reports through it.
///
/// ```
/// use kubelet_certs::testing::{self, Clock, MemorySigner};
/// use kubelet_certs::{Answer, Reason, Signer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kubelet_certs::Error> {
/// let signer = MemorySigner::manual(&Clock::new())?;
/// let request = testing::client_request("node-a")?;
/// let (progress, mut reports) = testing::progress();
/// let (answer, ()) = tokio::join!(signer.submit(&request, &progress), async {
///     assert_eq!(reports.recv().await, Some(Reason::AwaitingApproval));
///     signer.answer(&request, Answer::Gone);
/// });
/// assert_eq!(answer, Ok(Answer::Gone));
/// # Ok(())
/// # }
/// ```
pub fn progress() -> (Progress, Reports) {
    let (progress, stages) = Progress::channel();
    (progress, Reports(stages))
}

/// What a signer has reported through a [`Progress`], oldest first.
#[derive(Debug)]
pub struct Reports(mpsc::UnboundedReceiver<Stage>);

impl Reports {
    /// Waits for the next report, which is [`Reason::AwaitingApproval`] or
    /// [`Reason::AwaitingSignature`]. It gives `None` once the `Progress` is dropped.
    pub async fn recv(&mut self) -> Option<Reason> {
        Some(match self.0.recv().await? {
            Stage::AwaitingApproval => Reason::AwaitingApproval,
            Stage::AwaitingSignature => Reason::AwaitingSignature,
        })
    }
}

/// A wall clock that runs with tokio's, so that pausing tokio pauses it, and that can be stepped.
/// Clones share it.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<(SystemTime, Instant)>>);

impl Clock {
    /// A clock that starts at the system's time.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((SystemTime::now(), Instant::now()))))
    }

    /// The time on this clock.
    pub fn now(&self) -> SystemTime {
        let (time, set_at) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        time + set_at.elapsed()
    }

    /// Steps the clock, as NTP or a suspend does. Monotonic time does not move.
    pub fn set(&self, time: SystemTime) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (time, Instant::now());
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new()
    }
}

/// A signer with a CA of its own, which keeps every request as a cluster would. Clones share it,
/// so it can outlive a manager to test a restart.
#[derive(Clone, Debug)]
pub struct MemorySigner {
    authority: Arc<Authority>,
    ledger: watch::Sender<Ledger>,
    clock: Clock,
    is_automatic: bool,
}

#[derive(Debug, Default)]
struct Ledger {
    entries: Vec<Entry>,
    outage: Option<SignerError>,
}

#[derive(Debug)]
struct Entry {
    request: SigningRequest,
    is_approved: bool,
    answer: Option<Answer>,
}

impl MemorySigner {
    /// A signer that grants every request at once.
    pub fn automatic(clock: &Clock) -> Result<Self, Error> {
        Ok(Self { is_automatic: true, ..Self::manual(clock)? })
    }

    /// A signer whose requests wait for [`Self::answer`].
    pub fn manual(clock: &Clock) -> Result<Self, Error> {
        Ok(Self {
            authority: Arc::new(Authority::generate("kubelet-certs test CA")?),
            ledger: watch::Sender::default(),
            clock: clock.clone(),
            is_automatic: false,
        })
    }

    /// The CA, for clients to trust.
    pub fn ca(&self) -> &Certificate {
        &self.authority.0.certificate
    }

    /// Every request that was filed, oldest first.
    pub fn requests(&self) -> Vec<SigningRequest> {
        let ledger = self.ledger.borrow();
        ledger.entries.iter().map(|entry| entry.request.clone()).collect()
    }

    /// Waits until the request with this index, counted from 0, is filed.
    pub async fn request(&self, index: usize) -> SigningRequest {
        self.until(|ledger| Some(ledger.entries.get(index)?.request.clone())).await
    }

    /// Approves a request and leaves it unsigned.
    pub fn approve(&self, request: &SigningRequest) {
        self.edit(request, |entry| entry.is_approved = true);
    }

    /// Ends a request. [`Answer::Gone`] deletes it.
    pub fn answer(&self, request: &SigningRequest, answer: Answer) {
        self.edit(request, |entry| entry.answer = Some(answer));
    }

    /// The answer that grants a request from now, for the lifetime that it asks for or a year.
    pub fn issue(&self, request: &SigningRequest) -> Answer {
        self.authority.answer(&Terms::granting(request, self.clock.now()))
    }

    /// Fails every call with this error, those under way too, until it is given `None`.
    pub fn set_outage(&self, outage: Option<SignerError>) {
        self.ledger.send_modify(|ledger| ledger.outage = outage);
    }

    fn edit(&self, request: &SigningRequest, edit: impl FnOnce(&mut Entry)) {
        self.ledger.send_modify(|ledger| {
            if let Some(index) = ledger.position(request) {
                edit(&mut ledger.entries[index]);
            }
        });
    }

    async fn until<T>(&self, mut found: impl FnMut(&Ledger) -> Option<T>) -> T {
        let mut ledger = self.ledger.subscribe();
        loop {
            if let Some(found) = found(&ledger.borrow_and_update()) {
                return found;
            }
            // `self` holds the sender, so the channel stays open.
            let _ = ledger.changed().await;
        }
    }
}

impl Ledger {
    fn position(&self, request: &SigningRequest) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.request.name() == request.name())
    }
}

impl Signer for MemorySigner {
    async fn submit(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> Result<Answer, SignerError> {
        self.ledger.send_if_modified(|ledger| {
            let is_new = ledger.outage.is_none() && ledger.position(request).is_none();
            if is_new {
                let answer = self.is_automatic.then(|| self.issue(request));
                ledger.entries.push(Entry { request: request.clone(), is_approved: false, answer });
            }
            is_new
        });
        self.resume(request, progress).await
    }

    async fn resume(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> Result<Answer, SignerError> {
        self.until(|ledger| {
            if let Some(outage) = &ledger.outage {
                return Some(Err(outage.clone()));
            }
            match ledger.position(request).map(|index| &ledger.entries[index]) {
                None => return Some(Ok(Answer::Gone)),
                Some(Entry { answer: Some(answer), .. }) => return Some(Ok(answer.clone())),
                Some(Entry { is_approved: true, .. }) => progress.awaiting_signature(),
                Some(_) => progress.awaiting_approval(),
            }
            None
        })
        .await
    }
}
