//! Watches requests and Nodes, and writes the policy's verdicts. It runs on one task.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use prometheus::Registry;
use serde::de::IgnoredAny;
use tokio::sync::{Notify, watch};

use super::metrics::ApproverMetrics;
use super::policy::Protected;
use super::queue::{Case, Queue};
use super::{Decision, Fleet, Policy, Verdict, read_protected};
use crate::backoff::Retry;
use crate::cli::approver::objects::{NODES, Node, REQUESTS, Request};
use crate::clock::{Clock, WAKE_UP};
use crate::cluster::{Api, ApiError, Change, ClusterEvent, Selection, path_segment};
use crate::{Error, crypto, metrics, text};

pub(crate) struct Controller {
    api: Api,
    policy: Policy,
    is_dry_run: bool,
    fleet: RefCell<Fleet>,
    queue: RefCell<Queue>,
    events: RefCell<VecDeque<ClusterEvent>>,
    /// What stops each part. The controller is ready when this is empty.
    troubles: watch::Sender<BTreeMap<Part, String>>,
    last_protected: RefCell<Option<Protected>>,
    is_judging: Cell<bool>,
    wake_judge: Notify,
    wake_poster: Notify,
    metrics: ApproverMetrics,
    clock: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Nodes,
    Requests,
    Verdicts,
}

/// What became of one request.
pub(crate) struct Outcome {
    pub(crate) request: String,
    pub(crate) requester: String,
    pub(crate) verdict: Verdict,
    /// Why a final verdict was not written.
    pub(crate) unwritten: Option<String>,
}

impl Controller {
    pub(crate) fn new(
        api: Api,
        policy: Policy,
        is_dry_run: bool,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let starting =
            [Part::Nodes, Part::Requests, Part::Verdicts].map(|part| (part, "starting".to_owned()));
        Ok(Self {
            fleet: Fleet::new(policy.stale_node_after).into(),
            queue: RefCell::default(),
            events: RefCell::default(),
            troubles: watch::Sender::new(starting.into()),
            last_protected: RefCell::default(),
            is_judging: false.into(),
            wake_judge: Notify::new(),
            wake_poster: Notify::new(),
            metrics: ApproverMetrics::register(registry).map_err(metrics::already_registered)?,
            clock: Clock::system(),
            api,
            policy,
            is_dry_run,
        })
    }

    /// A function that says why the controller is not ready, if it is not.
    pub(crate) fn readiness(&self) -> impl Fn() -> Option<String> + Send + Sync + use<> {
        let troubles = self.troubles.subscribe();
        move || troubles.borrow().values().next().cloned()
    }

    /// It never ends.
    pub(crate) async fn run(&self) {
        tokio::join!(
            self.keep_up(Part::Nodes, async || self.watch_nodes().await),
            self.keep_up(Part::Requests, async || self.watch_requests().await),
            self.judge_forever(),
            self.post_forever(),
            self.api.clone().refresh_credentials(),
        );
    }

    /// Judges what is pending. The outcomes so far are returned even if the API then fails.
    pub(crate) async fn once(&self) -> (Vec<Outcome>, Result<(), ApiError>) {
        let outcomes = RefCell::new(Vec::new());
        let done = async {
            // Requests first, so that the Nodes are at least as new as they are.
            self.list_requests().await?;
            self.list_nodes().await?;
            self.troubles.send_replace(BTreeMap::new());
            self.judge_due(&|outcome| outcomes.borrow_mut().push(outcome)).await
        };
        let done = done.await;
        let events = stream::iter(self.events.take());
        let posts = events
            .map(Ok)
            .try_for_each_concurrent(CONCURRENCY, async |it| it.post(&self.api).await);
        if let Err(error) = posts.await {
            tracing::warn!("cannot post Events: {error}");
        }
        (outcomes.into_inner(), done)
    }

    /// Starts `work` again after each failure, and reports the failure meanwhile.
    async fn keep_up(&self, part: Part, work: impl AsyncFn() -> Result<Infallible, ApiError>) {
        let (mut retry, mut rng) = (Retry::default(), crypto::jitter());
        loop {
            let Err(error) = work().await;
            let next = retry.fail(self.clock.now().mono, rng.f64(), error.retry_after());
            self.report_trouble(part, error);
            self.clock.sleep_until(next).await;
        }
    }

    fn report_trouble(&self, part: Part, error: ApiError) {
        // An expired watch is routine.
        let is_routine = error.code() == Some(410);
        let trouble = Error::from(error).to_string();
        if self.set_trouble(part, Some(trouble.clone())) && !is_routine {
            tracing::warn!("{trouble}");
        }
    }

    /// Returns whether that is news.
    fn set_trouble(&self, part: Part, trouble: Option<String>) -> bool {
        let is_news = self.troubles.send_if_modified(|troubles| match trouble {
            Some(trouble) => troubles.insert(part, trouble.clone()) != Some(trouble),
            None => troubles.remove(&part).is_some(),
        });
        self.metrics.ready.set(self.troubles.borrow().is_empty().into());
        self.wake_judge.notify_one();
        is_news
    }

    /// A verdict from half a list, or from a broken watch, could miss a rival's claim.
    fn is_in_step(&self) -> bool {
        self.troubles.borrow().keys().all(|part| *part == Part::Verdicts)
    }

    async fn list_nodes(&self) -> Result<String, ApiError> {
        self.fleet.borrow_mut().begin_list();
        let apply = |node| _ = self.fleet.borrow_mut().apply(&node, self.clock.wall());
        let version = Selection::<Node>::new(NODES).list(&self.api, apply).await?;
        self.fleet.borrow_mut().end_list();
        self.queue.borrow_mut().reconsider_all();
        Ok(version)
    }

    async fn watch_nodes(&self) -> Result<Infallible, ApiError> {
        let nodes = Selection::<Node>::new(NODES);
        let mut watch = nodes.watch(&self.api, self.list_nodes().await?).await?;
        self.set_trouble(Part::Nodes, None);
        loop {
            match watch.next().await? {
                Change::Applied(node)
                    if !self.fleet.borrow_mut().apply(&node, self.clock.wall()) =>
                {
                    continue;
                }
                Change::Applied(_) => {}
                Change::Deleted(node) => self.fleet.borrow_mut().remove(&node.metadata.name),
            }
            self.queue.borrow_mut().reconsider_all();
            self.wake_judge.notify_one();
        }
    }

    async fn list_requests(&self) -> Result<String, ApiError> {
        self.queue.borrow_mut().begin_list();
        let version =
            Request::serving().list(&self.api, |it| self.queue.borrow_mut().apply(it)).await?;
        self.queue.borrow_mut().end_list();
        self.queue.borrow_mut().reconsider_all();
        Ok(version)
    }

    async fn watch_requests(&self) -> Result<Infallible, ApiError> {
        let requests = Request::serving();
        let mut watch = requests.watch(&self.api, self.list_requests().await?).await?;
        self.set_trouble(Part::Requests, None);
        loop {
            match watch.next().await? {
                Change::Applied(request) => self.queue.borrow_mut().apply(request),
                Change::Deleted(request) => self.queue.borrow_mut().remove(&request.metadata.name),
            }
            self.wake_judge.notify_one();
        }
    }

    /// After a failed round, new requests are still judged at once: the fault may lie with one
    /// request.
    async fn judge_forever(&self) {
        // A wait can also end with no event: a Node goes stale, or an address stops being
        // protected.
        let period = self
            .policy
            .stale_node_after
            .map_or(WAKE_UP, |it| it.clamp(Duration::from_secs(1), WAKE_UP));
        let (mut retry, mut rng) = (Retry::default(), crypto::jitter());
        let (mut next_review, mut must_prove) = (Duration::ZERO, false);
        loop {
            let now = self.clock.now().mono;
            if now >= next_review {
                self.queue.borrow_mut().reconsider_all();
                must_prove = self.troubles.borrow().contains_key(&Part::Verdicts);
                next_review = now + period;
            }
            if self.is_in_step()
                && (std::mem::take(&mut must_prove) || self.queue.borrow().has_due())
            {
                self.is_judging.set(true);
                let judged = self.judge_due(&drop).await;
                self.is_judging.set(false);
                self.wake_poster.notify_one();
                // Each round reads the protected addresses, so a busy cluster must not spin it.
                let mut next_round = now + SHORTEST_ROUND;
                match judged {
                    Ok(()) => _ = self.set_trouble(Part::Verdicts, None),
                    Err(error) => {
                        let again =
                            retry.fail(self.clock.now().mono, rng.f64(), error.retry_after());
                        next_review = next_review.min(again);
                        if error.retry_after().is_some() {
                            next_round = again;
                        }
                        self.report_trouble(Part::Verdicts, error);
                    }
                }
                self.count_waiting();
                self.clock.sleep_until(next_round).await;
            }
            self.count_waiting();
            tokio::select! {
                () = self.wake_judge.notified() => {}
                () = self.clock.sleep_until(next_review) => {}
            }
        }
    }

    fn count_waiting(&self) {
        self.metrics.waiting.set(self.queue.borrow().count_waiting() as i64);
    }

    /// One round. What is protected is read after the requests arrived, and so is never older.
    async fn judge_due(&self, done: &impl Fn(Outcome)) -> Result<(), ApiError> {
        let mut due = Vec::from_iter(self.queue.borrow_mut().take_due());
        // Replicas that work in different orders share a backlog, and do not race through it.
        fastrand::shuffle(&mut due);
        let read = read_protected(&self.api).await;
        if let Ok(protected) = &read
            && self.last_protected.replace(Some(protected.clone())).as_ref() != Some(protected)
        {
            tracing::info!("{protected}");
        }
        let protected = read.clone().map_err(|error| error.to_string());
        let failures = RefCell::new(Vec::new());
        let judge = async |name: Rc<str>| {
            // One request that cannot be written must not hold up the others, but an outage must.
            let may_go_on = self.is_in_step() && failures.borrow().len() < CONCURRENCY;
            let case = self.queue.borrow().get(&name).filter(|_| may_go_on);
            let Some(case) = case else { return };
            match self.judge(&case, &protected).await {
                Ok(outcome) => done(outcome),
                Err(error) => failures.borrow_mut().push(error),
            }
        };
        stream::iter(due).for_each_concurrent(CONCURRENCY, judge).await;
        failures.into_inner().pop().map_or(read.map(drop), Err)
    }

    async fn judge(
        &self,
        case: &Rc<Case>,
        protected: &Result<Protected, String>,
    ) -> Result<Outcome, ApiError> {
        let verdict = match &case.node_request {
            Ok(node_request) => {
                self.policy.judge(node_request, &self.fleet.borrow(), protected, self.clock.wall())
            }
            Err(verdict) => verdict.clone(),
        };
        let request = text::printable(&case.metadata.name);
        let mut is_final = verdict.decision() != Decision::Wait && !self.is_dry_run;
        let written = if is_final { self.write(case, &verdict).await } else { Ok(()) };
        let unwritten = match written {
            Ok(()) => {
                self.report(case, &request, &verdict);
                None
            }
            // Another replica was quicker, or the request changed and the watch will bring it back.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                Some("the request changed meanwhile".to_owned())
            }
            // An admission policy may relent, so it stays queued. We are still ready for the others.
            Err(error) if error.is_about_the_request() => {
                tracing::warn!(request, "cannot write the verdict: {error}");
                is_final = false;
                Some(error.to_string())
            }
            Err(error) => return Err(error),
        };
        if is_final {
            self.queue.borrow_mut().close(case);
        }
        Ok(Outcome { request, requester: case.requester.clone(), verdict, unwritten })
    }

    async fn write(&self, case: &Case, verdict: &Verdict) -> Result<(), ApiError> {
        let request =
            kube::core::Request::new(format!("{REQUESTS}/{}", path_segment(&case.metadata.name)));
        let update =
            request.replace("approval", &PostParams::default(), case.with_verdict(verdict));
        self.api.call::<IgnoredAny>(update).await.map(drop)
    }

    fn report(&self, case: &Case, request: &str, verdict: &Verdict) {
        let (is_new, needs_event) =
            self.queue.borrow_mut().note(&case.metadata.name, verdict, self.clock.now().mono);
        if is_new {
            self.metrics.verdicts(verdict.reason).inc();
            let (decision, reason) = (verdict.decision().as_str(), verdict.reason.as_str());
            let (requester, dry) =
                (&case.requester, if self.is_dry_run { "dry run: " } else { "" });
            tracing::info!(
                request,
                requester,
                verdict = decision,
                reason,
                "{dry}{}",
                verdict.sentence
            );
        }
        let mut events = self.events.borrow_mut();
        if needs_event && !self.is_dry_run && events.len() < MOST_EVENTS {
            events.push_back(case.event(verdict));
        }
    }

    /// Posts Events one at a time, and only while no verdict is being written.
    async fn post_forever(&self) {
        let mut is_failing = false;
        loop {
            let next = (!self.is_judging.get()).then(|| self.events.borrow_mut().pop_front());
            let Some(event) = next.flatten() else {
                self.wake_poster.notified().await;
                continue;
            };
            let posted = event.post(&self.api).await;
            if let (Err(error), false) = (&posted, is_failing) {
                tracing::warn!("cannot post Events: {error}");
            }
            is_failing = posted.is_err();
        }
    }
}

const CONCURRENCY: usize = 8;
const MOST_EVENTS: usize = 5000;
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
