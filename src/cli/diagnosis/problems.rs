//! Groups what is wrong by its cure, in the order in which it has to be mended.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::certificates::{Certificates, Judged};
use super::cure::Cure;
use super::finding::Finding;
use super::verdict::Verdict;
use crate::cli::view::{Distribution, Fix, Role};
use crate::{Reason, text};

/// The certificates and the nodes that share one cause and one cure.
pub(crate) struct Problem<'a> {
    pub(crate) urgency: Urgency,
    pub(crate) reason: Reason,
    pub(crate) fix: Fix,
    pub(crate) subjects: Vec<Subject<'a>>,
}

/// A failed certificate comes first, as it is the likely cause of a broken link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Certificate,
    Link,
    Serving,
    Doubt,
    Warning,
}

pub(crate) enum Subject<'a> {
    /// With the verdict that puts it here.
    Node(&'a Finding, &'a Verdict),
    /// What it is, and what is wrong with it.
    Other(String, String),
}

/// Nodes are kept apart by their distributions, which have different cures for one cause.
#[derive(Default)]
pub(crate) struct Problems<'a>(BTreeMap<(Place, Option<Distribution>), Vec<Subject<'a>>>);

/// Where a problem stands among the others. Roles are in the order of their mending.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place(Urgency, Role, Reason, Cure);

impl<'a> Problems<'a> {
    pub(crate) fn add_node(&mut self, finding: &'a Finding) {
        let overall = finding.overall();
        for verdict in [overall].into_iter().chain(finding.second_fault()) {
            let urgency = match verdict {
                _ if verdict.is_ready() && finding.warnings.is_empty() => continue,
                _ if verdict.is_ready() => Urgency::Warning,
                Verdict { is_certain: false, .. } => Urgency::Doubt,
                _ if finding.link.is_some() && verdict.reason == overall.reason => Urgency::Link,
                _ => Urgency::Serving,
            };
            let place = Place(urgency, Role::KubeletServing, verdict.reason, verdict.cure);
            let key = (place, Some(finding.distribution_for(verdict.cure)));
            self.0.entry(key).or_default().push(Subject::Node(finding, verdict));
        }
    }

    /// Each that `is_wanted`, and each damaged file.
    pub(crate) fn add_certificates(&mut self, all: &Certificates, is_wanted: fn(&Judged) -> bool) {
        all.judged.iter().filter(|it| is_wanted(it)).for_each(|it| self.add_certificate(it));
        for unseen in &all.unseen {
            let Some(role) = unseen.damaged else { continue };
            let place =
                Place(Urgency::Certificate, role, Reason::NoCertificate, Cure::MakeAnew(role));
            let subject = Subject::Other(unseen.title(), unseen.why.clone());
            self.0.entry((place, None)).or_default().push(subject);
        }
    }

    fn add_certificate(&mut self, judged: &Judged) {
        let Verdict { reason, cure, ref message, .. } = judged.verdict;
        let urgency = if judged.has_failed() { Urgency::Certificate } else { Urgency::Warning };
        // What is inferred from the API server's is mended with it.
        let role = if let Cure::Renew(role) = cure { role } else { judged.record.role };
        if reason != Reason::Ready {
            self.add(Place(urgency, role, reason, cure), judged, message.clone());
        }
    }

    /// For one that is not near its end, and yet ends sooner than the user has asked.
    pub(super) fn add_short_lived(&mut self, judged: &Judged, now: SystemTime) {
        let record = &judged.record;
        let (why, cure) = if record.renewer.is_automatic() {
            ("its requests are not approved", Cure::Usual(Reason::AwaitingApproval))
        } else {
            (record.renewer.explanation(), Cure::before_the_end(record))
        };
        let message = format!("it ends at {}, and {why}", text::moment(record.not_after, now));
        self.add(Place(Urgency::Warning, record.role, Reason::Expiring, cure), judged, message);
    }

    pub(super) fn add_change_of_authority(&mut self, message: String, cure: Cure) {
        let place = Place(Urgency::Warning, Role::Ca, Reason::Ready, cure);
        let subject = Subject::Other(Role::Ca.to_string(), message);
        self.0.entry((place, None)).or_default().push(subject);
    }

    /// The most urgent comes first.
    pub(crate) fn in_order(self, distribution: Distribution) -> Vec<Problem<'a>> {
        let problem = |((Place(urgency, _, reason, cure), own), subjects)| {
            let distribution = Option::unwrap_or(own, distribution);
            let is_none = cure == Cure::Usual(Reason::Ready);
            let fix = if is_none { Fix::new() } else { cure.fix(distribution) };
            Problem { urgency, reason, fix, subjects }
        };
        self.0.into_iter().map(problem).collect()
    }

    fn add(&mut self, place: Place, Judged { record, .. }: &Judged, message: String) {
        let file = record.file.as_ref().map(|file| format!(" ({file})")).unwrap_or_default();
        let subject = Subject::Other(record.title() + &file, message);
        self.0.entry((place, None)).or_default().push(subject);
    }
}
