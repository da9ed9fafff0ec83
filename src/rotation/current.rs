//! Which certificate is current, and whether it needs replacing.

use std::time::{Duration, SystemTime};

use super::current_pair::Current;
use super::schedule::Schedule;
use super::{Action, CLOCK_SKEW, Rotation};
use crate::certificate::{Assessment, Fault, Names, Pair, Profile, Requirements, VerifyChain};
use crate::clock::{Now, between};
use crate::{Certificate, Error};

impl Rotation {
    /// The pair that clients are given. An answer is served even while the disk refuses it.
    pub(crate) fn served(&self) -> Option<&Pair> {
        self.work.accepted_answer().or(self.current_of_this_node().map(|current| &current.pair))
    }

    /// The stored certificate, unless it is another node's.
    pub(crate) fn certificate(&self) -> Option<&Certificate> {
        self.current_of_this_node().map(|current| &current.pair.certificate)
    }

    /// Whether the stored certificate is from the signer and valid now.
    pub(crate) fn is_ready(&self, now: Now) -> bool {
        self.current.as_ref().is_some_and(|current| is_usable(&current.assessment, now))
    }

    /// Whether another program stored the certificate.
    pub(crate) fn is_adopted(&self) -> bool {
        self.current_of_this_node().is_some_and(|current| current.adopted_head_start_ends.is_some())
    }

    /// How many of the Node's names the certificate lacks.
    pub(crate) fn uncovered(&self) -> usize {
        match self.current_of_this_node() {
            Some(current) => count_missing(&current.assessment),
            None => self.node.template.names().len(),
        }
    }

    /// When the certificate is next renewed for its age.
    pub(crate) fn renew_at(&self) -> Option<SystemTime> {
        let current = self.current.as_ref().filter(|current| current.defect().is_none());
        current.map(|current| current.schedule.renew_at)
    }

    /// Whether the current certificate, or the lack of one, calls for a request.
    pub(crate) fn needs_certificate(&self, now: Now) -> bool {
        let Some(current) = &self.current else {
            return true;
        };
        let schedule = &current.schedule;
        let is_due = now.wall >= schedule.renew_at && now.mono >= schedule.no_renewal_before;
        // A start that is near comes by itself. One that is far off may be the certificate's fault.
        let starts_late = current.pair.certificate.not_before() > now.wall + CLOCK_SKEW
            && now.mono >= schedule.distrust_clock_until;
        let is_our_turn = current.adopted_head_start_ends.is_none_or(|end| now.mono >= end);
        let lacks_names = self.uncovered() > 0 && is_our_turn;
        let is_asked_for = self.is_forced || self.is_annotated_for_renewal();
        is_asked_for || current.defect().is_some() || is_due || starts_late || lacks_names
    }

    /// The current pair, unless it is another node's.
    pub(super) fn current_of_this_node(&self) -> Option<&Current> {
        self.current.as_ref().filter(|current| !current.is_another_nodes())
    }

    pub(super) fn is_annotated_for_renewal(&self) -> bool {
        let annotation = self.node.renew_annotation();
        annotation.is_some() && annotation != self.saved_state.renew_annotation.as_ref()
    }

    /// Takes the pair that the folder held at the start.
    pub(super) fn load(&mut self, now: Now, pair: Pair, may_be_kubelets: bool) {
        let schedule = Schedule::loaded(&pair.certificate, self.settings.pacing, now);
        // An issuer that is not known yet may turn out to be the cluster's separate signer.
        let is_tolerable =
            |fault| matches!(fault, Fault::NamesMissing(_) | Fault::UntrustedIssuer { .. });
        if may_be_kubelets && self.assess(now, &pair.certificate).faults(now.wall).all(is_tolerable)
        {
            self.adopt(now, pair);
        } else {
            self.set_current(now, pair, schedule);
        }
    }

    /// Makes an answer current, once it is on disk.
    pub(super) fn replace_with_answer(&mut self, now: Now, answer: Pair) {
        if let Some(old) = self.certificate().filter(|old| !old.is_placeholder()) {
            self.outbox.push_back(Action::ObserveRotation(between(old.not_before(), now.wall)));
        }
        let due_on_arrival_count =
            self.current.as_ref().map_or(0, |old| old.schedule.due_on_arrival_count);
        let (pacing, draw) = (self.settings.pacing, self.rng.f64());
        let (schedule, warning) =
            Schedule::answered(&answer.certificate, due_on_arrival_count, pacing, now, draw);
        self.outbox.extend(warning.map(Action::Warn));
        self.set_current(now, answer, schedule);
    }

    /// Keeps a pair that another program has put behind the link, unless ours is better.
    pub(super) fn consider_other_writers(&mut self, now: Now, pair: Pair) {
        if self.settings.is_guest {
            self.is_forced = false;
        } else if self.would_be_worse(now, &pair.certificate) {
            self.warn("another program put a worse certificate in the folder; putting ours back");
            return;
        }
        self.adopt(now, pair);
        self.end_work_if_needless(now);
    }

    /// Gives up the request if another program's certificate has met the need.
    pub(super) fn end_work_if_needless(&mut self, now: Now) {
        if self.is_adopted() && self.uncovered() == 0 && !self.needs_certificate(now) {
            self.end_work(now);
        }
    }

    /// Whether the current certificate is good, and `other` is not or lacks more of the names.
    pub(super) fn would_be_worse(&self, now: Now, other: &Certificate) -> bool {
        self.is_ready(now)
            && (!is_usable(&self.assess(now, other), now) || self.covers_fewer(now, other))
    }

    pub(super) fn covers_fewer(&self, now: Now, other: &Certificate) -> bool {
        count_missing(&self.assess(now, other)) > self.uncovered()
    }

    /// Assesses the current certificate again, after the node or the CAs may have changed.
    pub(super) fn reassess(&mut self, now: Now) {
        let Some(mut current) = self.current.take() else {
            return;
        };
        let was_covered = count_missing(&current.assessment) == 0;
        let was_another_nodes = current.is_another_nodes();
        current.assessment = self.assess(now, &current.pair.certificate);
        if was_covered && count_missing(&current.assessment) > 0 {
            let turn = now.mono + OTHER_WRITERS_HEAD_START;
            current.adopted_head_start_ends = current.adopted_head_start_ends.and(Some(turn));
        }
        self.current = Some(current);
        if !was_another_nodes {
            self.warn_if_another_nodes();
        }
    }

    pub(super) fn next_placeholder(&self, now: Now) -> Option<Action> {
        let is_needed = self.settings.wants_placeholder && self.current_of_this_node().is_none();
        (is_needed && self.folder.may_write(now))
            .then(|| Action::MakePlaceholder { node_name: self.node_name.clone() })
    }

    pub(super) fn placeholder_made(&mut self, now: Now, made: Result<Pair, Error>) {
        match made {
            Ok(pair) => {
                let schedule = Schedule::loaded(&pair.certificate, self.settings.pacing, now);
                self.set_current(now, pair, schedule);
            }
            Err(error) => self.folder_failed(now, &error),
        }
    }

    fn adopt(&mut self, now: Now, pair: Pair) {
        let Profile { noun, kubelet_setting, .. } = self.settings.profile;
        if !self.settings.is_guest {
            self.warn(format!(
                "another program stored the {noun}, so kubelet-certs leaves it alone and steps in \
                 only if it is not renewed; if the kubelet has {kubelet_setting}: true, stop \
                 kubelet-certs, or set that to false and have kubelet-certs renew once"
            ));
        }
        let schedule = Schedule::adopted(&pair.certificate);
        self.set_current(now, pair, schedule);
        if let Some(current) = &mut self.current {
            current.adopted_head_start_ends = Some(now.mono + OTHER_WRITERS_HEAD_START);
        }
        self.folder.leave_link_alone();
    }

    fn set_current(&mut self, now: Now, pair: Pair, schedule: Schedule) {
        let assessment = self.assess(now, &pair.certificate);
        self.current = Some(Current { pair, assessment, schedule, adopted_head_start_ends: None });
        self.warn_if_another_nodes();
    }

    fn warn_if_another_nodes(&mut self) {
        if let Some(fault @ Fault::WrongSubject { .. }) =
            self.current.as_ref().and_then(Current::defect)
        {
            self.warn(format!("not serving the stored certificate, as it {fault}"));
        }
    }

    fn assess(&self, now: Now, certificate: &Certificate) -> Assessment {
        let required = Requirements {
            profile: self.settings.profile,
            node_name: self.node_name.as_deref(),
            names: Names::Listed(self.node.template.names()),
            trust: self.trust_for(certificate),
        };
        Assessment::new(certificate, &required, now.wall)
    }

    /// The CAs that a stored certificate has to chain to. Without a bundle from the operator they
    /// are the kubeconfig's, which is what shows up a certificate from a former cluster.
    fn trust_for(&self, certificate: &Certificate) -> Option<&dyn VerifyChain> {
        if let Some(bundle) = &self.signer_ca {
            return Some(&*bundle.0);
        }
        let cluster = self.cluster.as_ref()?;
        let signer = self.saved_state.separate_signer.as_ref();
        if signer.is_some_and(|signer| signer.accounts_for(certificate, &cluster.id)) {
            return None;
        }
        Some(&*cluster.ca.as_ref()?.0)
    }
}

/// Whether clients can verify it now, at the addresses that it does name.
fn is_usable(assessment: &Assessment, now: Now) -> bool {
    assessment.faults(now.wall).all(|fault| matches!(fault, Fault::NamesMissing(_)))
}

fn count_missing(assessment: &Assessment) -> usize {
    let missing = assessment.lasting_faults().find_map(|fault| match fault {
        Fault::NamesMissing(names) => Some(names.len()),
        _ => None,
    });
    missing.unwrap_or(0)
}

const OTHER_WRITERS_HEAD_START: Duration = Duration::from_mins(5);
