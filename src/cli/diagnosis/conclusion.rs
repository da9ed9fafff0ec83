//! From a report to its problems, one answer, and the next thing to do.

use std::time::Duration;

use super::answer::Answer;
use super::certificates::{Certificates, Judged};
use super::cure::Cure;
use super::problems::{Problem, Problems};
use super::report::Report;
use super::verification::Verification;
use crate::cli::view::{Fix, Role, Source, Step, Unseen};
use crate::{Reason, text};

/// What the user asks for, beyond a link that works.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demands {
    pub(crate) min_validity: Option<Duration>,
    pub(crate) verification: bool,
}

pub(crate) struct Conclusion<'a> {
    pub(crate) certificates: Certificates,
    pub(crate) verification: Verification,
    /// The most urgent comes first.
    pub(crate) problems: Vec<Problem<'a>>,
    /// The check passes if its answer is "yes".
    pub(crate) reply: Reply,
    pub(crate) next: Option<Step>,
}

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) question: String,
    pub(crate) answer: Answer,
    pub(crate) why: String,
}

impl Reply {
    pub(crate) fn new(question: impl Into<String>, answer: Answer, why: impl Into<String>) -> Self {
        Self { question: question.into(), answer, why: why.into() }
    }
}

impl Report {
    pub(crate) fn conclude(&self, demands: Demands) -> Conclusion<'_> {
        let (certificates, verification) = (self.certificates(), self.verification());
        let limit = demands.min_validity.map(|validity| self.now + validity);
        let runs_out = |it: &&Judged| limit.is_some_and(|limit| it.runs_out_by(limit));
        let running_out = certificates.judged.iter().filter(runs_out).collect::<Vec<_>>();
        let problems = self.problems(&certificates, &running_out);

        let is_on = verification.enabled == Answer::Yes;
        let link = self.link_reply(&certificates, is_on);
        let verifying = self.verifying_reply(is_on);
        let lasting =
            demands.min_validity.map(|it| self.lasting_reply(it, &running_out, &certificates));
        let staying_on = demands.verification.then(|| staying_on_reply(&verification));
        let replies = [link, Some(verifying), self.reading_reply(), lasting, staying_on];
        let replies = Vec::from_iter(replies.into_iter().flatten());
        let first = |answer| replies.iter().find(|it| it.answer == answer);
        let chosen = first(Answer::No).or(first(Answer::Unknown)).unwrap_or(&replies[0]);
        let mut reply = chosen.clone();
        let passes = reply.answer == Answer::Yes;

        let next = self.next_step(&problems, &verification, passes);
        if let Some(validity) = demands.min_validity.filter(|_| passes) {
            reply.why +=
                &format!("; no certificate that was seen runs out in {}", text::span(validity));
        }
        if passes && !problems.is_empty() {
            let soonest =
                certificates.judged.iter().find(|it| it.verdict.reason == Reason::Expiring);
            reply.why += &soonest.map_or(", but see the warnings".to_owned(), |it| {
                format!(", but {}", self.end_of(it))
            });
        }
        Conclusion { certificates, verification, problems, reply, next }
    }

    /// Whether `enable` is the way to turn verification on.
    pub(crate) fn can_use_enable(&self, verification: &Verification) -> bool {
        verification.enabled == Answer::No && self.assumed.facts.distribution.allows_enable()
    }

    fn problems(&self, certificates: &Certificates, running_out: &[&Judged]) -> Vec<Problem<'_>> {
        let mut problems = Problems::default();
        self.findings.iter().for_each(|finding| problems.add_node(finding));
        problems.add_certificates(certificates, |it| !is_told_by_its_node(it));
        for judged in running_out.iter().filter(|it| it.verdict.is_ready()) {
            problems.add_short_lived(judged, self.now);
        }
        if let Some(progress) = self.assumed.facts.ca_change {
            let message = format!("a change of CA is under way: {}", progress.describe(self.now));
            let cure = Cure::RotateCa(progress.next().unwrap_or(progress.stage));
            problems.add_change_of_authority(message, cure);
        } else if let Some(change) = self.assumed.change_of_authority() {
            problems.add_change_of_authority(change, Cure::FinishTheChange);
        }
        problems.in_order(self.assumed.facts.distribution)
    }

    /// `None` if nothing is seen to be wrong with the link, and the other question matters more.
    fn link_reply(&self, certificates: &Certificates, is_on: bool) -> Option<Reply> {
        let reply = |answer, why: String| Some(Reply::new("Does the link work?", answer, why));
        let total = self.findings.len();
        if let Some((_, title, fault)) = certificates.first_failure() {
            return reply(Answer::No, format!("{title}: {fault}"));
        }
        let faults = || self.findings.iter().filter_map(|it| it.link.as_deref());
        if let Some(fault) = faults().find(|it| it.is_certain).or_else(|| faults().next()) {
            let count = faults().filter(|it| it.reason == fault.reason).count();
            let what = match fault.reason {
                Reason::ApiServerRefused => "turn the API server away",
                Reason::NotReporting => "answer, but no longer report",
                Reason::WrongNode => "have another node answering for them",
                _ => "are not reached by the API server",
            };
            let answer = if fault.is_certain { Answer::No } else { Answer::Unknown };
            return reply(answer, format!("{count} of {total} nodes {what}"));
        }
        let (answer, why) = self.can_verify();
        let is_known = answer != Answer::Yes || self.relayed_count() > 0;
        let limits =
            if answer == Answer::Yes { self.limits_of_the_sample() } else { String::new() };
        reply(answer, why + &limits).filter(|_| is_on && is_known)
    }

    /// What a "yes" about the link does not cover.
    fn limits_of_the_sample(&self) -> String {
        let dialled = self.relayed_count();
        let mut words = String::new();
        if dialled < self.findings.len() {
            words += &format!(
                "; the API server dialled {dialled} of them, and would dial each with --via-apiserver"
            );
        }
        // Our credentials go only to the kubeconfig's server.
        let servers = self.assumed.facts.visible_api_servers().len();
        if servers > 1 && self.unread_nodes.is_none() {
            words += &format!(
                "; one of the {servers} API servers was asked, and --from-nodes reads the certificates of each"
            );
        }
        words
    }

    fn verifying_reply(&self, is_on: bool) -> Reply {
        let (answer, why) = self.can_verify();
        let question =
            if is_on { "Do the kubelets verify?" } else { "Can I turn verification on?" };
        Reply::new(question, answer, why)
    }

    fn reading_reply(&self) -> Option<Reply> {
        let unread = self.unread_nodes.filter(|unread| *unread > 0)?;
        let why = format!("{unread} of {} nodes could not be read", self.findings.len());
        Some(Reply::new("Are the nodes' files in order?", Answer::Unknown, why))
    }

    fn lasting_reply(
        &self,
        validity: Duration,
        running_out: &[&Judged],
        all: &Certificates,
    ) -> Reply {
        let question = format!("Will every certificate last {}?", text::span(validity));
        let is_vital =
            |it: &&Unseen| [Role::Ca, Role::ApiServer].map(Role::as_str).contains(&&*it.what);
        match (running_out.first(), all.unseen.iter().find(is_vital)) {
            (Some(first), _) => Reply::new(question, Answer::No, self.end_of(first)),
            (None, Some(unseen)) => {
                let why = format!("{} was not seen: {}", unseen.title(), unseen.why);
                Reply::new(question, Answer::Unknown, why)
            }
            (None, None) => Reply::new(question, Answer::Yes, "none that was seen ends by then"),
        }
    }

    fn end_of(&self, Judged { record, .. }: &Judged) -> String {
        format!("{} ends at {}", record.title(), text::moment(record.not_after, self.now))
    }

    fn next_step(
        &self,
        problems: &[Problem<'_>],
        verification: &Verification,
        passes: bool,
    ) -> Option<Step> {
        let of_problem = |problem: &Problem<'_>| problem.fix.steps().first().cloned();
        let of_gaps = || {
            let is_due = |is_certain: bool| is_certain || !passes;
            let fix = if self.can_use_enable(verification) {
                &Fix::new().run("Turn it on. This shows its plan first", "kubelet-certs enable")
            } else {
                &verification.gaps_in_safe_order().find(|gap| is_due(gap.is_certain))?.cure
            };
            fix.steps().first().cloned()
        };
        let of_warnings = || {
            let words = "See what the warnings above say of each node.".to_owned();
            problems.first().map(|_| Step { words, command: None })
        };
        problems.iter().find_map(of_problem).or_else(of_warnings).or_else(of_gaps)
    }
}

fn staying_on_reply(verification: &Verification) -> Reply {
    let question = "Is verification on for good?";
    let certain = verification.gaps.iter().find(|gap| gap.is_certain);
    match (certain, verification.gaps.first()) {
        (Some(gap), _) => Reply::new(question, Answer::No, &gap.message),
        (None, Some(gap)) => Reply::new(question, Answer::Unknown, &gap.message),
        (None, None) => Reply::new(question, Answer::Yes, "nothing was found that would undo it"),
    }
}

/// A node's finding says all about what it serves, but not what its file holds.
fn is_told_by_its_node(Judged { record, verdict, .. }: &Judged) -> bool {
    let is_about_file = record.file.is_some()
        && (verdict.reason == Reason::Expiring
            || (record.source == Source::File && verdict.reason == Reason::StaleCertificate));
    record.role == Role::KubeletServing && !is_about_file
}
