//! When a request is made, followed and given up, and whether its answer is taken.

use std::time::SystemTime;

use super::pace::refusal_wait;
use super::work::{CallState, Filing, Request, Work};
use super::{Action, CLOCK_SKEW, Cluster, Reply, Rotation, SignerError, Stage};
use crate::backoff::Retry;
use crate::certificate::{
    Assessment, KeyedRequest, Names, PendingRequest, Refusal, Requirements, SeparateSigner,
};
use crate::clock::Now;
use crate::condition::Condition;
use crate::{Certificate, Error, Reason, text};

/// What an answer shows of the CA that signed it.
enum Issuer {
    /// It is the kubeconfig's, or no more needs to be known of it.
    Trusted,
    /// The cluster signs with a CA of its own.
    Separate(SeparateSigner),
    /// It may be a CA that has left the kubeconfig since the request was made.
    MaybeRetired,
}

impl Rotation {
    /// The request that has been saved and has no answer yet.
    pub(crate) fn outstanding_request(&self) -> Option<&PendingRequest> {
        self.work.request().filter(|_| !self.work.waits_for_disk())
    }

    pub(super) fn restore_request(&mut self, pending: PendingRequest) {
        // A crash can come between storing an answer and forgetting its request.
        let stored_key = self.current.as_ref().map(|it| it.pair.certificate.public_key());
        if stored_key != Some(pending.keyed.request.public_key()) {
            self.begin_request(pending, Filing::Filed);
        }
    }

    pub(super) fn next_request_step(&self, now: Now) -> Option<Action> {
        if !self.is_in_step_with_cluster() {
            return None;
        }
        match &self.work {
            Work::Idle => {
                let is_paced = now.mono < self.bucket.next() || now.mono < self.refused_until;
                if is_paced || !self.folder.may_write(now) || !self.needs_certificate(now) {
                    return None;
                }
                let names = self.node.requestable_names()?;
                Some(Action::MakeRequest { node_name: self.node_name.clone()?, names })
            }
            Work::Requesting(request) => {
                if request.call != CallState::None || now.mono < self.signer_retry.next() {
                    return None;
                }
                let keyed = request.pending.keyed.clone();
                match request.filing {
                    Filing::Unsaved => None,
                    Filing::Saved | Filing::Submitted if self.is_wanted(&request.pending) => {
                        Some(Action::Submit(keyed))
                    }
                    _ => Some(Action::Resume(keyed)),
                }
            }
            Work::Storing { .. } => None,
        }
    }

    /// Gives up a request or an answer that time or the Node has overtaken.
    pub(super) fn review_work(&mut self, now: Now) {
        let Some(pending) = self.work.request() else {
            return;
        };
        let asked_for = pending.keyed.request.node_name();
        if self.node_name.as_ref().is_some_and(|name| name != asked_for) {
            self.warn(format!("dropping the request for node {}", text::quoted(asked_for)));
            return self.end_work(now);
        }
        if self.is_annotated_for_renewal() {
            // The request counts as the renewal that was asked for, also if it is replaced.
            self.saved_state.renew_annotation = self.node.renew_annotation().cloned();
            self.is_forced = true;
        }
        match &self.work {
            Work::Idle => {}
            Work::Requesting(request) => {
                if self.is_overtaken(now, request) {
                    self.end_work(now);
                }
            }
            Work::Storing { request, answer, .. } => {
                if let Some(fault) = self.fault_of_answer(now, request, &answer.certificate) {
                    self.refuse_answer(now, &fault);
                    return;
                }
                let answer = &answer.certificate;
                let issuer = self.issuer_of(now, request, answer);
                let is_worse =
                    matches!(issuer, Issuer::MaybeRetired) || self.covers_fewer(now, answer);
                if self.is_ready(now) && is_worse {
                    self.end_work(now);
                } else if let Issuer::Separate(signer) = issuer {
                    self.note_separate_signer(now, signer);
                }
            }
        }
    }

    /// It is saved before the answer is, so that no crash costs another request.
    fn note_separate_signer(&mut self, now: Now, signer: SeparateSigner) {
        if self.saved_state.separate_signer.as_ref() == Some(&signer) {
            return;
        }
        self.saved_state.separate_signer = Some(signer);
        let news = "the answer does not chain to the kubeconfig's CA, so the cluster is taken to \
            sign with another; `kubelet-certs check` shows whether the API server trusts it";
        self.outbox.push_back(Action::Inform(news.into()));
        self.reassess(now);
        self.end_work_if_needless(now);
    }

    /// Says why a certificate that looks whole is replaced.
    pub(super) fn explain_request(&mut self) {
        let current = self
            .current_of_this_node()
            .filter(|current| !current.pair.certificate.is_placeholder());
        if let Some(defect) = current.and_then(|current| current.defect()) {
            let why = format!("asking for a new certificate, as the stored one {defect}");
            self.outbox.push_back(Action::Inform(why));
        }
    }

    pub(super) fn request_made(&mut self, now: Now, made: Result<KeyedRequest, Error>) {
        match made {
            Ok(keyed) => {
                let cluster = self.cluster.as_ref().map(|it| it.id.clone()).unwrap_or_default();
                self.begin_request(
                    PendingRequest { keyed, since: now.wall, cluster },
                    Filing::Unsaved,
                );
            }
            Err(error) => self.refuse(now, Condition::new(Reason::SigningFailed, error)),
        }
    }

    pub(super) fn request_saved(&mut self) {
        if let Work::Requesting(request) = &mut self.work
            && request.filing == Filing::Unsaved
        {
            request.filing = Filing::Saved;
            self.outbox.push_back(Action::CountRequest);
        }
    }

    pub(super) fn begin_submit(&mut self) {
        if let Work::Requesting(request) = &mut self.work {
            request.call = CallState::Submitting;
            request.filing = Filing::Submitted;
        }
    }

    pub(super) fn begin_resume(&mut self) {
        if let Work::Requesting(request) = &mut self.work {
            request.call = CallState::Resuming;
        }
    }

    pub(super) fn progressed(&mut self, now: Now, stage: Stage) {
        self.note_signer_answered(now);
        if let Work::Requesting(request) = &mut self.work {
            request.stage = Some(stage);
            request.call = CallState::Following;
        }
    }

    pub(super) fn replied(&mut self, now: Now, reply: Reply) {
        let Work::Requesting(request) = &self.work else {
            return;
        };
        let pending = request.pending.clone();
        let name = pending.keyed.request.name();
        match reply {
            Reply::Issued(Ok(answer)) => {
                self.end_work(now);
                self.work = Work::Storing { request: pending, answer, is_accepted: false };
                // The answer may be the first from a CA that was added to the bundle moments ago.
                self.inspect_next();
            }
            Reply::Issued(Err(error)) => self.refuse_answer(now, &error.to_string()),
            Reply::Denied(words) => {
                let message = format!("request {name} was denied: {}", text::quoted(&words));
                self.refuse(now, Condition::new(Reason::Denied, message));
            }
            Reply::Failed(words) => {
                let message = format!("request {name} failed: {}", text::quoted(&words));
                self.refuse(now, Condition::new(Reason::SigningFailed, message));
            }
            Reply::Gone => {
                let news = format!("request {name} does not exist, or another has its name");
                self.outbox.push_back(Action::Inform(news));
                self.end_work(now);
            }
            Reply::CallFailed(error) => self.call_failed(now, error),
        }
    }

    pub(super) fn answer_stored(&mut self, now: Now) {
        let Work::Storing { request, answer, .. } = std::mem::replace(&mut self.work, Work::Idle)
        else {
            return;
        };
        if matches!(self.issuer_of(now, &request, &answer.certificate), Issuer::Trusted) {
            self.saved_state.separate_signer = None;
        }
        self.replace_with_answer(now, answer);
        self.is_forced = false;
        self.refusal = None;
        self.refused_until = now.mono;
    }

    /// Forgets the request, its key and its answer.
    pub(super) fn end_work(&mut self, now: Now) {
        self.note_signer_answered(now);
        self.signer_retry = Retry::default();
        if let Work::Requesting(_) = std::mem::replace(&mut self.work, Work::Idle) {
            self.outbox.push_back(Action::EndCall);
        }
    }

    fn begin_request(&mut self, pending: PendingRequest, filing: Filing) {
        self.work =
            Work::Requesting(Request { pending, stage: None, filing, call: CallState::None });
    }

    fn is_wanted(&self, pending: &PendingRequest) -> bool {
        self.node.requestable_names().is_some_and(|names| *names == *pending.keyed.request.names())
    }

    fn is_overtaken(&self, now: Now, request: &Request) -> bool {
        if matches!(request.filing, Filing::Unsaved | Filing::Saved) {
            let is_of_use = self.is_wanted(&request.pending) && self.needs_certificate(now);
            return !is_of_use || !self.is_in_step_with_cluster();
        }
        let is_unapproved =
            request.call == CallState::Following && request.stage == Some(Stage::AwaitingApproval);
        let is_outdated =
            self.node.requestable_names().is_some() && !self.is_wanted(&request.pending);
        // Until its successor may be filed, it could still be approved and be of use.
        is_unapproved && is_outdated && now.mono >= self.bucket.next()
    }

    /// Why an answer is not what was asked for, if it is not.
    fn fault_of_answer(
        &self,
        now: Now,
        asked: &PendingRequest,
        answer: &Certificate,
    ) -> Option<String> {
        let request = &asked.keyed.request;
        let required = Requirements {
            profile: self.settings.profile,
            node_name: Some(request.node_name()),
            names: Names::Listed(request.names()),
            // Not the kubeconfig's CA, as a cluster may sign with another.
            trust: self.signer_ca.as_ref().map(|bundle| &*bundle.0 as _),
        };
        let assessment = Assessment::new(answer, &required, now.wall);
        let lasting = assessment.lasting_faults().next().map(|fault| format!("it {fault}"));
        date_fault(answer, now.wall).or(lasting)
    }

    fn issuer_of(&self, now: Now, asked: &PendingRequest, answer: &Certificate) -> Issuer {
        let Some(Cluster { id, ca: Some(ca) }) = &self.cluster else {
            return Issuer::Trusted;
        };
        let known = self.saved_state.separate_signer.as_ref();
        if ca.0.verify(answer, self.settings.profile, now.wall).is_ok() {
            Issuer::Trusted
        } else if id.has_all_of(&asked.cluster)
            || known.is_some_and(|it| it.accounts_for(answer, id))
        {
            Issuer::Separate(SeparateSigner::new(id.clone(), answer))
        } else if self.signer_ca.is_some() {
            Issuer::Trusted
        } else {
            Issuer::MaybeRetired
        }
    }

    /// Charges the bucket when the signer first shows that it has a request of ours. Charging at
    /// the first attempt instead would let an outage refill the bucket, for a burst of six.
    fn note_signer_answered(&mut self, now: Now) {
        if let Work::Requesting(request) = &mut self.work
            && request.filing == Filing::Submitted
        {
            request.filing = Filing::Filed;
            self.bucket.take(now.mono);
        }
        self.signer_trouble = None;
    }

    fn call_failed(&mut self, now: Now, error: SignerError) {
        let Work::Requesting(request) = &mut self.work else {
            return;
        };
        // Losing sight of a filed request delays the attempt, and does not fail it.
        if request.call == CallState::Submitting {
            self.outbox.push_back(Action::CountFailure(error.condition.reason));
        }
        request.call = CallState::None;
        self.signer_retry.fail(now.mono, self.rng.f64(), error.retry_after);
        self.signer_trouble = Some(error.condition);
    }

    fn refuse_answer(&mut self, now: Now, fault: &str) {
        let name = self.work.request().map_or("", |pending| pending.keyed.request.name());
        let message = format!("the answer to request {name} is of no use: {fault}");
        self.refuse(now, Condition::new(Reason::BadCertificate, message));
    }

    fn refuse(&mut self, now: Now, condition: Condition) {
        let count = self.refusal.as_ref().map_or(0, |last| last.count).saturating_add(1);
        let wait = refusal_wait(count, self.rng.f64());
        self.outbox.push_back(Action::CountFailure(condition.reason));
        self.refusal = Some(Refusal { condition, count, until: now.wall + wait });
        self.refused_until = now.mono + wait;
        self.end_work(now);
    }
}

/// An answer that starts within the clock skew is no fault, and is held until it starts.
fn date_fault(answer: &Certificate, now: SystemTime) -> Option<String> {
    let fault = if answer.not_after() <= now.max(answer.not_before()) {
        format!("expired at {}", text::time(answer.not_after()))
    } else if answer.not_before() > now + CLOCK_SKEW {
        format!("is not valid until {}", text::time(answer.not_before()))
    } else {
        return None;
    };
    Some(format!("it {fault}, and this host's clock reads {}", text::time(now)))
}
