//! The findings as a whole, and the answer to "can I turn verification on?".

use std::time::SystemTime;

use super::answer::Answer;
use super::assumptions::Assumptions;
use super::finding::Finding;
use super::verification::Verification;
use crate::Reason;

pub(crate) struct Report {
    /// One for each node, by name.
    pub(crate) findings: Vec<Finding>,
    pub(crate) assumed: Assumptions,
    pub(crate) notes: Vec<String>,
    /// How many kubelets showed their `configz`.
    pub(crate) configz_reads: usize,
    /// Only some of the Nodes were asked about.
    pub(crate) is_partial: bool,
    pub(crate) is_relayed: bool,
    pub(crate) now: SystemTime,
}

impl Report {
    pub(crate) fn all_ready(&self) -> bool {
        !self.findings.is_empty() && self.findings.iter().all(Finding::is_ready)
    }

    /// Whether verification can be turned on, and why. It is "yes" only for what was seen to verify.
    pub(crate) fn can_verify(&self) -> (Answer, String) {
        let total = self.findings.len();
        let count = |is_counted: fn(&Finding) -> bool| {
            self.findings.iter().filter(|finding| is_counted(finding)).count()
        };
        let failing = count(|it| it.verdict.verifies() == Answer::No);
        let unseen = count(|Finding { verdict, certificate, .. }| {
            !verdict.is_certain && certificate.is_none() && verdict.reason != Reason::Undetermined
        });
        let unjudged = count(|it| !it.verdict.is_certain) - unseen;
        let origin = if self.is_relayed { "the API server" } else { "here" };
        let problems = [
            (failing, "would fail".to_owned()),
            (unseen, format!("could not be dialled from {origin}")),
            (unjudged, "could not be judged".to_owned()),
        ];
        let problems = problems.iter().filter(|(count, _)| *count > 0);
        let problems = problems.map(|(count, what)| format!("{count} of {total} nodes {what}"));
        let problems = problems.collect::<Vec<_>>().join(", and ");
        if total == 0 {
            return (Answer::Unknown, "no Node was found".to_owned());
        } else if failing > 0 {
            return (Answer::No, problems);
        } else if !problems.is_empty() {
            return (Answer::Unknown, problems);
        }

        let mut why = if self.is_partial {
            format!("for the {total} selected; the other nodes were not checked")
        } else {
            format!("{total} of {total} nodes verify")
        };
        let mixed_up = count(|it| it.answered_by.is_some());
        if mixed_up > 0 {
            why += &format!(", but another node answered for {mixed_up} of them");
        }
        (Answer::Yes, why)
    }

    pub(crate) fn verification(&self) -> Verification {
        let Assumptions { order, facts, .. } = &self.assumed;
        let servers = facts.visible_api_servers();
        let is_other_order = order.others.is_empty()
            && servers.iter().any(|server| server.address_types != order.types);
        let every_node_verifies = self.all_ready() && !self.is_partial && !is_other_order;
        Verification::new(&self.assumed, &self.findings, every_node_verifies, self.now)
    }
}
