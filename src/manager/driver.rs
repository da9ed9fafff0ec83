//! Carries out the state machine's actions, and feeds it what comes of them.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};

use super::keeper::Keeper;
use super::{NodeFeed, SharedFolder, Status};
use crate::certificate::{KeyedRequest, check_answer};
use crate::clock::{self, Clock, WAKE_UP};
use crate::condition::Condition;
use crate::rotation::{Action, Event, Held, Refusal, Request, Rotation, Stage};
use crate::store::Pending;
use crate::{
    Answer, Error, FeatureGates, KeyType, Metrics, Name, Progress, Reason, Signer, SignerError,
    Template, text,
};

pub(super) struct Driver<S> {
    pub(super) rotation: Rotation,
    pub(super) keeper: Keeper,
    pub(super) folder: SharedFolder,
    pub(super) signer: Arc<S>,
    pub(super) settings: Settings,
    pub(super) clock: Clock,
    pub(super) status: watch::Sender<Status>,
    pub(super) state: RunState,
}

pub(super) struct Settings {
    pub(super) gates: FeatureGates,
    pub(super) key_type: KeyType,
    pub(super) lifetime: Option<Duration>,
    pub(super) metrics: Option<Metrics>,
}

/// What the driver itself remembers between steps.
#[derive(Default)]
pub(super) struct RunState {
    call: Option<Call>,
    feed: NodeFeed,
    is_on_disk: bool,
    is_adopted: bool,
}

/// A call to the signer that is under way.
struct Call {
    answer: Pin<Box<dyn Future<Output = Result<Answer, SignerError>> + Send>>,
    stages: mpsc::UnboundedReceiver<Stage>,
}

enum Heard {
    Stage(Stage),
    End(Result<Answer, SignerError>),
}

impl<S: Signer> Driver<S> {
    /// Serves what the folder held, before the task is first polled.
    pub(super) fn restore(&mut self, refusal: Option<Refusal>) {
        self.keeper.warn_if_foreign();
        self.load_stored();
        if let Some(refusal) = refusal {
            self.handle(Event::RestoredRefusal(refusal));
        }
        if let Some(request) = self.keeper.pending.as_ref().map(describe) {
            self.handle(Event::RestoredRequest(request));
        }
        self.status.send_replace(self.snapshot());
    }

    pub(super) async fn run(mut self, mut feed: watch::Receiver<NodeFeed>, renew: Arc<Notify>) {
        feed.mark_changed();
        let mut next_inspection = Duration::ZERO;
        loop {
            if self.clock.now().mono >= next_inspection {
                let inspected = self.inspect().await;
                if self.note_folder(inspected).is_some() {
                    self.handle(Event::FolderTrouble(None));
                }
                next_inspection = self.clock.now().mono + WAKE_UP;
            }
            let now = self.settle().await;
            let deadline = self.rotation.deadline(now).unwrap_or(Duration::MAX);
            tokio::select! {
                // The signer first, so that an approval is not overtaken by an address change.
                biased;
                heard = listen(&mut self.state.call) => self.heard(heard),
                Ok(()) = feed.changed() => {
                    let latest = feed.borrow_and_update().clone();
                    self.follow_node(latest);
                }
                () = renew.notified() => self.handle(Event::RenewNow),
                () = self.clock.sleep_until(deadline.min(next_inspection)) => {}
            }
        }
    }

    /// Acts until nothing is left to do, and returns the time at which that was so.
    async fn settle(&mut self) -> clock::Now {
        loop {
            let now = self.clock.now();
            match self.rotation.poll(now) {
                Some(action) => self.act(action).await,
                None => {
                    self.publish();
                    return now;
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        self.rotation.handle(self.clock.now(), event);
    }

    async fn act(&mut self, action: Action) {
        match action {
            Action::Prepare(names) => self.prepare(&names).await,
            Action::Submit => self.call(true),
            Action::Resume => self.call(false),
            Action::Store => self.store().await,
            Action::Abandon => {
                (self.state.call, self.keeper.pending, self.keeper.answer) = (None, None, None);
                self.keeper.resolver.serve(self.keeper.current());
                let forgotten = self.folder.run(|folder| folder.forget_request()).await;
                self.note_folder(forgotten);
            }
            Action::SaveRefusal(refusal) => {
                let saved = self.folder.run(move |folder| folder.save_refusal(&refusal)).await;
                self.note_folder(saved);
            }
            Action::CountFailure(reason) => self.measure(|metrics| metrics.count_failure(reason)),
            Action::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    async fn prepare(&mut self, names: &[Name]) {
        // Another program may have met the need, or the CA may have changed, since the last look.
        // A repair that fails need not mean that the request cannot be saved.
        let _ = self.inspect().await;
        if !self.rotation.needs_certificate(self.clock.now()) {
            return;
        }
        let node_name = self.keeper.node_name.as_deref().unwrap_or_default();
        let Settings { key_type, lifetime, .. } = self.settings;
        let pending = match KeyedRequest::new(node_name, names, key_type, lifetime) {
            Ok(keyed) => Pending { keyed, since: self.clock.wall() },
            Err(error) => {
                return self.handle(Event::Refused(Condition::new(Reason::SigningFailed, error)));
            }
        };
        let saving = pending.clone();
        let saved = self.folder.run(move |folder| folder.save_request(&saving)).await;
        if self.note_folder(saved).is_some() {
            self.handle(Event::Prepared(describe(&pending)));
            self.keeper.pending = Some(pending);
            self.measure(Metrics::count_request);
        }
    }

    fn call(&mut self, submit: bool) {
        let Some(request) = self.keeper.pending.as_ref().map(|it| it.keyed.request.clone()) else {
            return self.handle(Event::Gone);
        };
        if self.keeper.node_name.as_ref().is_some_and(|name| name != request.node_name()) {
            tracing::warn!(
                "dropping the saved request, which is for node {}",
                text::quoted(request.node_name())
            );
            return self.handle(Event::Gone);
        }
        let (signer, (progress, stages)) = (self.signer.clone(), Progress::channel());
        let answer = Box::pin(async move {
            match submit {
                true => signer.submit(&request, &progress).await,
                false => signer.resume(&request, &progress).await,
            }
        });
        self.state.call = Some(Call { answer, stages });
    }

    fn heard(&mut self, heard: Heard) {
        let end = match heard {
            Heard::Stage(stage) => return self.handle(Event::Progress(stage)),
            Heard::End(end) => end,
        };
        // A stage that was reported just before an error still says that the request is filed.
        let mut call = self.state.call.take();
        while let Some(stage) = call.as_mut().and_then(|call| call.stages.try_recv().ok()) {
            self.handle(Event::Progress(stage));
        }
        let name = self.rotation.request().map_or("", |request| &request.name).to_owned();
        let refused = |reason, verb, words: &str| {
            let words = text::quoted(words);
            Event::Refused(Condition::new(reason, format!("request {name} {verb}: {words}")))
        };
        let event = match end {
            Ok(Answer::Issued(answer)) => self.check(&answer).map_or_else(
                |fault| {
                    let message = format!("the answer to request {name} is of no use: {fault}");
                    Event::Refused(Condition::new(Reason::BadCertificate, message))
                },
                Event::Issued,
            ),
            Ok(Answer::Denied(words)) => refused(Reason::Denied, "was denied", &words),
            Ok(Answer::Failed(words)) => refused(Reason::SigningFailed, "failed", &words),
            Ok(Answer::Gone) => {
                tracing::info!("request {name} does not exist, or another has its name");
                Event::Gone
            }
            Err(error) => Event::CallFailed(error),
        };
        self.handle(event);
    }

    fn check(&mut self, answer: &[u8]) -> Result<Held, Error> {
        // The answer may be the first from a CA that was added to the bundle moments ago.
        if self.keeper.reload_trust() {
            self.load_stored();
        }
        let Keeper { pending, trust, provider, .. } = &self.keeper;
        let asked = pending.as_ref().ok_or_else(|| Error::invalid("nothing was asked"))?;
        let pair = check_answer(answer, &asked.keyed, trust.as_ref(), self.clock.wall(), provider)?;
        Ok(Held::from(&self.keeper.answer.insert(pair).certificate))
    }

    async fn store(&mut self) {
        let Some(pair) = self.keeper.answer.clone() else {
            return self.handle(Event::Gone);
        };
        // A full disk need not keep a good answer from the host's own clients.
        self.keeper.resolver.serve(Some(&pair));
        let (storing, now) = (pair.clone(), self.clock.wall());
        let stored = self.folder.run(move |folder| folder.install_answer(&storing, now)).await;
        if self.note_folder(stored).is_none() {
            return;
        }
        let replaced = self.keeper.current().map(|old| &old.certificate);
        if let Some(old) = replaced.filter(|old| !old.is_placeholder()) {
            self.measure(|metrics| metrics.observe_rotation(clock::between(old.not_before(), now)));
        }
        (self.keeper.stored, self.keeper.pending, self.keeper.answer) = (Some(pair), None, None);
        (self.state.is_on_disk, self.state.is_adopted) = (true, false);
        self.handle(Event::Stored);
        // The CA bundle may have changed while the answer was held.
        self.load_stored();
    }

    /// Looks at the CA bundle and the folder, and tells the state machine what has changed.
    async fn inspect(&mut self) -> Result<(), Error> {
        if self.keeper.reload_trust() {
            self.load_stored();
        }
        let now = self.clock.wall();
        let looked =
            self.folder.run(move |folder| Ok(Some((folder.repair(now), folder.is_linked()))));
        let (repaired, is_linked) = looked.await?.unwrap_or((Ok(None), true));
        self.state.is_on_disk = is_linked;
        let Some(pair) = repaired? else {
            return Ok(());
        };
        let held = self.keeper.describe(&pair, now);
        if let Some(own) = self.keeper.current().cloned()
            && self.rotation.prefers_current(self.clock.now(), held.as_ref())
        {
            tracing::warn!(
                "another program put a worse certificate in the folder; putting ours back"
            );
            let restored = self.folder.run(move |folder| folder.hold(own).repair(now)).await;
            self.state.is_on_disk = restored.is_ok();
            return restored.map(drop);
        }
        tracing::warn!(
            "another program replaced the certificate in the folder, so kubelet-certs serves that one \
             and steps in only if it is not renewed; if the kubelet has serverTLSBootstrap: true, set \
             that to false or stop kubelet-certs"
        );
        (self.keeper.stored, self.state.is_adopted) = (Some(pair), true);
        self.keeper.warn_if_foreign();
        self.keeper.resolver.serve(self.keeper.current());
        self.handle(held.map_or(Event::Loaded(None), Event::Adopted));
        Ok(())
    }

    fn follow_node(&mut self, feed: NodeFeed) {
        let before = std::mem::replace(&mut self.state.feed, feed.clone());
        if feed.name.is_some() && feed.name != self.keeper.node_name {
            let is_renamed = std::mem::replace(&mut self.keeper.node_name, feed.name).is_some();
            self.keeper.warn_if_foreign();
            self.load_stored();
            if is_renamed {
                self.handle(Event::Gone);
            }
        }
        if feed.node != before.node {
            let template = Template::new(feed.node.addresses());
            let skipped = template.skipped();
            if !skipped.is_empty() && skipped != Template::new(before.node.addresses()).skipped() {
                let skipped =
                    skipped.iter().map(|it| format!("{} {}", it.kind, text::quoted(&it.address)));
                tracing::warn!(
                    "skipping addresses that no certificate can name: {}",
                    text::list(skipped)
                );
            }
            if let Some(wanted) = feed.node.wanted(&template, self.settings.gates) {
                self.handle(Event::Node(wanted));
            }
        }
        self.handle(Event::NodeTrouble(feed.trouble));
    }

    fn load_stored(&mut self) {
        let held = self.keeper.serve_stored(self.clock.wall());
        self.handle(Event::Loaded(held));
    }

    fn note_folder<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        let trouble =
            |error| Event::FolderTrouble(Some(Condition::new(Reason::StoreFailed, error)));
        outcome.map_err(|error| self.handle(trouble(error))).ok()
    }

    fn measure(&self, record: impl FnOnce(&Metrics)) {
        if let Some(metrics) = &self.settings.metrics {
            record(metrics);
        }
    }

    fn snapshot(&self) -> Status {
        let (rotation, now) = (&self.rotation, self.clock.now());
        Status {
            condition: rotation.condition(now),
            is_ready: rotation.is_ready(now),
            certificate: self.keeper.current().map(|pair| pair.certificate.clone()),
            renew_at: rotation.renew_at(),
            request: rotation.request().cloned(),
            uncovered: rotation.uncovered(),
            first_ip: self.state.feed.node.first_ip(),
            has_read_node: rotation.has_read_node(),
            is_fresh: rotation.is_ready(now) && !rotation.needs_certificate(now),
            is_on_disk: self.state.is_on_disk,
            is_adopted: self.state.is_adopted,
        }
    }

    /// Tells the handles, and logs each condition once.
    fn publish(&self) {
        let (old, new) = (self.status.borrow().clone(), self.snapshot());
        if new.condition != old.condition || (new.is_on_disk && !old.is_on_disk && new.is_ready) {
            log(&new);
        }
        if new != old {
            self.status.send_replace(new);
        }
    }
}

fn log(status: &Status) {
    let reason = status.reason();
    match reason {
        _ if reason.is_failure() => tracing::warn!(%reason, "{status}"),
        // The manager is already asking, so the cure that an onlooker would need does not apply.
        Reason::NoCertificate
        | Reason::Expired
        | Reason::UntrustedIssuer
        | Reason::NameNotCovered => {
            tracing::info!(%reason, "{reason}: {}", status.message());
        }
        _ => tracing::info!(%reason, "{status}"),
    }
    if let Some(command) = status.approve_command() {
        tracing::info!("to approve it, run: {command}");
    }
}

async fn listen(call: &mut Option<Call>) -> Heard {
    let Some(Call { answer, stages }) = call else {
        return pending().await;
    };
    tokio::select! {
        biased;
        end = answer => Heard::End(end),
        Some(stage) = stages.recv() => Heard::Stage(stage),
    }
}

fn describe(pending: &Pending) -> Request {
    let request = &pending.keyed.request;
    Request { name: request.name().to_owned(), names: request.shared_names(), since: pending.since }
}
