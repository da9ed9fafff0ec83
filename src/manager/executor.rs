//! Carries out the rotation's actions, and tells it what comes of them. It decides nothing.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};

use super::Status;
use super::files::Files;
use crate::certificate::{KeyedRequest, Pair, PairSlot, Profile};
use crate::clock::{Clock, Now};
use crate::condition::ConditionLog;
use crate::metrics::Recorder;
use crate::rotation::{Action, Event, NodeReport, Reply, Rotation, Stage, Write};
use crate::{Answer, Error, KeyType, Progress, Signer};

/// Makes a placeholder, for the node by this name if that is known.
pub(crate) type MakePlaceholder = Box<dyn Fn(Option<&str>) -> Result<Pair, Error> + Send + Sync>;

/// Tries an answer where it will be used, and gives it back unless it is refused there.
pub(super) type TryAnswer =
    Arc<dyn Fn(Pair) -> Pin<Box<dyn Future<Output = Result<Pair, Error>> + Send>> + Send + Sync>;

pub(super) struct Executor<S> {
    pub(super) profile: &'static Profile,
    pub(super) rotation: Rotation,
    pub(super) clock: Clock,
    /// The time between regular inspections.
    pub(super) wake_up: Duration,
    pub(super) files: Arc<Files>,
    pub(super) signer: Arc<S>,
    pub(super) try_answer: Option<TryAnswer>,
    pub(super) call: Option<Call>,
    pub(super) key_type: KeyType,
    pub(super) lifetime: Option<Duration>,
    pub(super) make_placeholder: Option<MakePlaceholder>,
    pub(super) current: PairSlot,
    pub(super) status: watch::Sender<Status>,
    pub(super) metrics: Option<Recorder>,
    pub(super) log: ConditionLog,
}

/// What a handle can ask of the task.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) renew: Notify,
    pub(super) stop: Notify,
}

/// A call to the signer that is under way.
pub(super) struct Call {
    reply: Pin<Box<dyn Future<Output = Reply> + Send>>,
    stages: mpsc::UnboundedReceiver<Stage>,
}

#[derive(Clone, Copy)]
enum Method {
    Submit,
    Resume,
}

impl<S: Signer> Executor<S> {
    /// It ends only when it is told to stop, and then never in the middle of a write.
    pub(super) async fn run(mut self, mut node: watch::Receiver<NodeReport>, orders: Arc<Orders>) {
        let report = node.borrow_and_update().clone();
        self.handle(Event::Node(report));
        let mut next_wake_up = self.clock.now().mono + self.wake_up;
        loop {
            let now = self.settle().await;
            let deadlines = self.rotation.deadline(now).into_iter().chain(self.log.deadline());
            tokio::select! {
                biased;
                () = orders.stop.notified() => return,
                // The signer first, so that an approval is not overtaken by an address change.
                event = next_from_signer(&mut self.call) => self.heard(event),
                Ok(()) = node.changed() => {
                    let report = node.borrow_and_update().clone();
                    self.handle(Event::Node(report));
                }
                () = orders.renew.notified() => self.handle(Event::RenewNow),
                () = self.clock.sleep_until(deadlines.fold(next_wake_up, Duration::min)) => {}
            }
            if self.clock.now().mono >= next_wake_up {
                next_wake_up = self.clock.now().mono + self.wake_up;
                self.handle(Event::WakeUp);
            }
        }
    }

    /// Acts until nothing is left to do, and returns the time at which that was so.
    async fn settle(&mut self) -> Now {
        loop {
            let now = self.clock.now();
            let action = self.rotation.poll(now);
            self.current.set(self.rotation.served());
            let Some(action) = action else {
                self.publish(now);
                return now;
            };
            self.carry_out(action).await;
        }
    }

    async fn carry_out(&mut self, action: Action) {
        match action {
            Action::Inspect => {
                let inspection = self.files.inspect().await;
                self.handle(Event::Inspected(Box::new(inspection)));
            }
            Action::MakePlaceholder { node_name } => {
                if let Some(made) =
                    self.make_placeholder.as_ref().map(|make| make(node_name.as_deref()))
                {
                    self.handle(Event::PlaceholderMade(made));
                }
            }
            Action::MakeRequest { node_name, names } => {
                let made = KeyedRequest::generate(
                    self.profile,
                    &node_name,
                    &names,
                    self.key_type,
                    self.lifetime,
                );
                self.handle(Event::RequestMade(made));
            }
            Action::Write(write) => {
                let (now, files) = (self.clock.wall(), self.files.clone());
                let writing = self.files.folder.write(move |folder| match write {
                    Write::Pair(pair) => folder.write_pair(&pair, now),
                    Write::Records(records) => folder.write_records(&records),
                    Write::SplitFiles => folder.write_split_files(),
                    Write::KeptFiles => folder.write_kept_files(),
                    Write::Kubeconfig => files.write_kubeconfig.as_ref().map_or(Ok(()), |it| it()),
                });
                let written = writing.await;
                self.handle(Event::Written(written));
            }
            Action::Submit(request) => self.start_call(Method::Submit, request),
            Action::Resume(request) => self.start_call(Method::Resume, request),
            Action::EndCall => self.call = None,
            Action::CountRequest => self.measure(Recorder::count_request),
            Action::CountFailure(reason) => self.measure(|metrics| metrics.count_failure(reason)),
            Action::ObserveRotation(age) => self.measure(|metrics| metrics.observe_rotation(age)),
            Action::Inform(news) => tracing::info!("{news}"),
            Action::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    fn start_call(&mut self, method: Method, keyed: KeyedRequest) {
        let (signer, provider) = (self.signer.clone(), self.files.provider.clone());
        let try_answer = self.try_answer.clone();
        let (progress, stages) = Progress::channel();
        let reply = Box::pin(async move {
            let answer = match method {
                Method::Submit => signer.submit(&keyed.request, &progress).await,
                Method::Resume => signer.resume(&keyed.request, &progress).await,
            };
            match answer {
                Ok(Answer::Issued(pem)) => match (keyed.pair_with(&pem, &provider), try_answer) {
                    (Ok(pair), Some(try_answer)) => Reply::Issued(try_answer(pair).await),
                    (paired, _) => Reply::Issued(paired),
                },
                Ok(Answer::Denied(words)) => Reply::Denied(words),
                Ok(Answer::Failed(words)) => Reply::Failed(words),
                Ok(Answer::Gone) => Reply::Gone,
                Err(error) => Reply::CallFailed(error),
            }
        });
        self.call = Some(Call { reply, stages });
    }

    fn heard(&mut self, event: Event) {
        if let Some(mut ended) = self.call.take_if(|_| matches!(event, Event::Replied(_))) {
            // A stage that was reported just before an error still says that the request is filed.
            while let Ok(stage) = ended.stages.try_recv() {
                self.handle(Event::Progress(stage));
            }
        }
        self.handle(event);
    }

    fn handle(&mut self, event: Event) {
        self.rotation.handle(self.clock.now(), event);
    }

    fn measure(&self, record: impl FnOnce(&Recorder)) {
        if let Some(metrics) = &self.metrics {
            record(metrics);
        }
    }

    /// Tells the log and the handles where the rotation stands.
    fn publish(&mut self, now: Now) {
        let status = Status::of(&self.rotation, now);
        let has_shown_cure =
            self.log.note(now.mono, &status.condition, status.reason().normal_time());
        if let Some(command) = status.approve_command().filter(|_| has_shown_cure) {
            tracing::info!("to approve it, run: {command}");
        }
        if *self.status.borrow() != status {
            self.status.send_replace(status);
        }
    }
}

impl<S> Drop for Executor<S> {
    fn drop(&mut self) {
        self.files.folder.close();
    }
}

async fn next_from_signer(call: &mut Option<Call>) -> Event {
    let Some(Call { reply, stages }) = call else {
        return pending().await;
    };
    tokio::select! {
        biased;
        reply = reply => Event::Replied(reply),
        Some(stage) = stages.recv() => Event::Progress(stage),
    }
}
