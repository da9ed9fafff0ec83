//! Feeds the controller from the sources, and carries out its actions. It decides nothing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use kube::api::PostParams;
use prometheus::Registry;
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use super::controller::{Action, Controller, Event, Mode, Outcome, Write, WriteError};
use super::metrics::ApproverMetrics;
use super::requests;
use super::writes::{approval_body, event_about};
use crate::cli::api::describe;
use crate::cli::http;
use crate::cli::policy::Policy;
use crate::cli::survey::Sources;
use crate::clock::Clock;
use crate::cluster::objects::REQUESTS;
use crate::cluster::{Api, ApiError, path_segment};
use crate::{Error, ErrorKind, crypto, metrics};

/// A controller, and the connections and the clock that it runs on.
pub(crate) struct Approver {
    api: Api,
    policy: Policy,
    mode: Mode,
    /// The sources hand each event over as it arrives. A channel would have to hold a whole list,
    /// whose size a node can choose. `/readyz` and `/metrics` look here too.
    controller: Arc<Mutex<Controller>>,
    has_news: Notify,
    metrics: ApproverMetrics,
    clock: Clock,
}

impl Approver {
    pub(crate) fn new(
        api: Api,
        policy: Policy,
        mode: Mode,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let controller = Controller::new(policy.clone(), mode, crypto::jitter());
        let controller = Arc::new(Mutex::new(controller));
        let (for_ready, for_waiting) = (controller.clone(), controller.clone());
        let is_ready = move || lock(&for_ready).problem().is_none();
        let count_waiting = move || lock(&for_waiting).count_waiting();
        let metrics = ApproverMetrics::register(registry, is_ready, count_waiting);
        Ok(Self {
            api,
            policy,
            mode,
            controller,
            has_news: Notify::new(),
            metrics: metrics.map_err(metrics::already_registered)?,
            clock: Clock::system(),
        })
    }

    /// A function that answers `/readyz`.
    pub(crate) fn readiness(&self) -> impl Fn() -> (bool, String) + Send + Sync + use<> {
        let controller = self.controller.clone();
        move || http::readiness(lock(&controller).problem())
    }

    /// It never ends.
    pub(crate) async fn run(&self) {
        let sources = Sources::new(&self.api, &self.policy, Api::new);
        let report_event = |event| self.handle(event);
        let report_update = |update| self.handle(Event::Snapshot(update));
        tokio::join!(
            sources.follow(&report_update),
            requests::follow(&self.api, &report_event),
            self.api.clone().refresh_credentials(),
            self.act(&sources, drop),
        );
    }

    /// Judges what is pending. The outcomes so far are returned even if something then fails.
    pub(crate) async fn once(&self) -> (Vec<Outcome>, Result<(), Error>) {
        // Requests first, so that the Nodes are at least as new as they are.
        if let Err(error) = requests::list(&self.api, &|event| self.handle(event)).await {
            return (Vec::new(), Err(error.into()));
        }
        let sources = Sources::new(&self.api, &self.policy, Api::with_retries);
        sources.read(None, |update| self.handle(Event::Snapshot(update))).await;
        let mut outcomes = Vec::new();
        self.act(&sources, |outcome| outcomes.push(outcome)).await;

        let failed_write = outcomes.iter().find_map(|outcome| match &outcome.write_error {
            Some(WriteError::Failed { cause, .. }) => Some(cause.clone()),
            _ => None,
        });
        match lock(&self.controller).problem().or(failed_write) {
            Some(problem) => (outcomes, Err(Error::new(ErrorKind::Io, problem))),
            None => (outcomes, Ok(())),
        }
    }

    fn handle(&self, event: Event) {
        lock(&self.controller).handle(event, self.clock.now());
        self.has_news.notify_one();
    }

    /// Carries out the controller's actions. It ends only in a single run.
    async fn act(&self, sources: &Sources<'_>, mut keep: impl FnMut(Outcome)) {
        let mut calls = FuturesUnordered::<LocalBoxFuture<'_, Event>>::new();
        loop {
            let now = self.clock.now();
            let actions = lock(&self.controller).poll(now);
            for action in actions {
                match action {
                    Action::ReadProtectedAddresses => {
                        calls.push(
                            sources.read_protected_addresses().map(Event::Snapshot).boxed_local(),
                        );
                    }
                    Action::Write(write) => calls.push(Box::pin(async move {
                        let result = self.write(&write).await;
                        Event::WriteEnded(write, result)
                    })),
                    Action::Post(post) => calls.push(Box::pin(async move {
                        let event = event_about(&post.name, &post.uid, &post.verdict);
                        Event::PostEnded(event.post(&self.api).await.map_err(describe))
                    })),
                    Action::Report(outcome) => {
                        self.report(&outcome);
                        keep(outcome);
                    }
                    Action::CountSkipped(count) => self.metrics.skipped.inc_by(count as u64),
                    Action::Inform(message) => tracing::info!("{message}"),
                    Action::Warn(message) => tracing::warn!("{message}"),
                }
            }
            if self.mode.is_once && lock(&self.controller).is_finished(now) {
                return;
            }
            let deadline = lock(&self.controller).deadline();
            tokio::select! {
                Some(event) = calls.next() => lock(&self.controller).handle(event, self.clock.now()),
                () = self.has_news.notified() => {}
                () = self.clock.sleep_until(deadline) => {}
            }
        }
    }

    async fn write(&self, Write { request, verdict }: &Write) -> Result<(), WriteError> {
        let body = approval_body(request, verdict);
        let body = body.map_err(|error| WriteError::Refused(error.to_string()))?;
        let object =
            kube::core::Request::new(format!("{REQUESTS}/{}", path_segment(&request.name)));
        let update = object.replace("approval", &PostParams::default(), body);
        self.api.call::<IgnoredAny>(update).await.map(drop).map_err(classify)
    }

    fn report(&self, Outcome { request, requester, verdict, write_error }: &Outcome) {
        match write_error {
            None => {
                self.metrics.verdicts(verdict.reason).inc();
                let prefix = if self.mode.is_dry_run { "dry run: " } else { "" };
                tracing::info!(
                    request,
                    requester,
                    verdict = verdict.decision().as_str(),
                    reason = verdict.reason.as_str(),
                    "{prefix}{}",
                    verdict.message
                );
            }
            Some(WriteError::Conflict) => {}
            Some(error) => tracing::warn!(request, "cannot write the verdict: {}", error.cause()),
        }
    }
}

fn classify(error: ApiError) -> WriteError {
    if matches!(error.code(), Some(404 | 409)) {
        WriteError::Conflict
    } else if error.is_about_the_request() || error.is_too_large_to_store() {
        WriteError::Refused(error.to_string())
    } else {
        WriteError::Failed { retry_after: error.retry_after(), cause: describe(error) }
    }
}

/// A panic in the controller ends the process, so no poisoned state is ever acted on.
fn lock(controller: &Mutex<Controller>) -> MutexGuard<'_, Controller> {
    controller.lock().unwrap_or_else(PoisonError::into_inner)
}
