//! `check`'s report as text, in full and in short. Each part ends with a new line, or is empty.

use std::collections::BTreeMap;

use anstyle::Style;

use crate::cli::diagnosis::{Answer, Cure, Finding, Report, Verification};
use crate::cli::output::{BAD, DOUBTFUL, GOOD, paint, table};
use crate::cli::view::Distribution;
use crate::{Reason, text};

/// What was assumed, the table, the cures and the two answers.
pub(super) fn full(report: &Report, is_wide: bool) -> String {
    let mut sections = vec![
        report.assumptions_text(),
        report.table_text(is_wide),
        report.cures_text(),
        report.verification().to_text(),
        report.shortcut_text(),
        report.answer_text(),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The answers and the failing nodes, without colour, as a container's termination message.
pub(super) fn summary(report: &Report) -> String {
    let mut summary = report.answer_text() + &report.assumptions_text();
    for ((reason, cure), findings) in report.by_cause() {
        if reason != Reason::Ready {
            let names = text::list(findings.iter().map(|finding| text::printable(&finding.name)));
            summary +=
                &format!("{reason}: {names}. {}\n", cure.text(report.assumed.facts.distribution));
        }
    }
    summary += &report.verification().to_text();
    let mut summary = anstream::adapter::strip_str(&summary).to_string();
    summary.truncate(summary.floor_char_boundary(LONGEST_TERMINATION_MESSAGE));
    summary
}

impl Report {
    /// What the nodes were held to, and what that was taken from.
    fn assumptions_text(&self) -> String {
        let types =
            self.assumed.order.types.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(",");
        let mut lines =
            vec![format!("Assumed the address order {types} ({}).", self.assumed.order.source)];
        lines.push(if self.is_relayed {
            "The API server dialled, with its own settings.".to_owned()
        } else {
            format!(
                "Dialled from here, trusting {}.",
                text::printable(&self.assumed.authority.source)
            )
        });
        lines.extend(
            self.assumed.facts.distribution.name().map(|it| format!("The cluster runs {it}.")),
        );
        if self.configz_reads > 0 {
            let (read, total) = (self.configz_reads, self.findings.len());
            lines.push(format!("Read the configz of {read} of {total} kubelets."));
        }
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        lines.join("\n") + "\n"
    }

    /// A row for each node.
    fn table_text(&self, is_wide: bool) -> String {
        let mut heading = vec!["NODE", "ENDPOINT", "REASON", "EXPIRES IN"];
        if is_wide {
            heading.extend(["ADDRESSES", "ISSUER", "REQUEST"]);
        }
        let mut rows = vec![heading.into_iter().map(String::from).collect()];
        rows.extend(self.findings.iter().map(|finding| self.row(finding, is_wide)));
        table(&rows)
    }

    /// Each cure once, above the nodes that need it, and then the warnings.
    pub(crate) fn cures_text(&self) -> String {
        let mut sections = Vec::new();
        let mut warnings = Vec::new();
        for ((reason, cure), findings) in self.by_cause() {
            let cure_text = cure.text(self.assumed.facts.distribution);
            let details = details(&findings);
            if reason != Reason::Ready {
                sections.push(format!("{}: {cure_text}\n{details}", paint(BAD, reason)));
                continue;
            }
            let advice = match cure {
                Cure::Usual(_) => "these nodes verify now, and may not for long.",
                _ => &cure_text,
            };
            warnings.push(format!("{}: {advice}\n{details}", paint(DOUBTFUL, "Warning")));
        }
        sections.extend(warnings);
        sections.join("\n")
    }

    /// Points to `enable`, where that is the way to turn verification on.
    fn shortcut_text(&self) -> String {
        let is_off = self.verification().enabled == Answer::No;
        if !is_off || self.assumed.facts.distribution != Distribution::Kubeadm {
            return String::new();
        }
        "On kubeadm, `kubelet-certs enable` switches self-signed kubelets and the API servers for \
         you. It shows its plan first.\n"
            .to_owned()
    }

    /// The answer to "can I turn verification on?".
    fn answer_text(&self) -> String {
        let (answer, why) = self.can_verify();
        format!("Can I turn verification on? {}: {why}.\n", answer.painted())
    }

    /// The nodes that fail or have a warning, grouped by what to do about them.
    fn by_cause(&self) -> BTreeMap<(Reason, Cure), Vec<&Finding>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for finding in &self.findings {
            if !finding.is_ready() || !finding.warnings.is_empty() {
                groups
                    .entry((finding.verdict.reason, finding.verdict.cure))
                    .or_default()
                    .push(finding);
            }
        }
        groups
    }

    fn row(&self, finding: &Finding, is_wide: bool) -> Vec<String> {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let served = finding.certificate.as_ref();
        let style = match finding.verdict.verifies() {
            Answer::Yes if !finding.warnings.is_empty() => DOUBTFUL,
            answer => answer.style(),
        };
        let left =
            served.map(|certificate| match certificate.not_after().duration_since(self.now) {
                Ok(left) => text::span(left),
                Err(_) => "expired".to_owned(),
            });
        let mut row = vec![
            text::printable(&finding.name),
            or_dash(finding.endpoint.as_ref().map(ToString::to_string)),
            paint(style, finding.verdict.reason),
            or_dash(left),
        ];
        if is_wide {
            let addresses = finding.addresses.iter().map(|entry| {
                let mark = match served.map(|certificate| certificate.covers(&entry.address)) {
                    Some(true) => " (covered)",
                    Some(false) => " (not covered)",
                    None => "",
                };
                format!("{}{mark}", text::printable(&entry.address))
            });
            row.push(or_dash((!finding.addresses.is_empty()).then(|| text::list(addresses))));
            row.push(or_dash(served.map(|certificate| certificate.issuer().to_owned())));
            row.push(or_dash(finding.open_request().map(|request| request.name.clone())));
        }
        row
    }
}

impl Verification {
    /// Whether verification is on, with each gap and its cure.
    pub(crate) fn to_text(&self) -> String {
        let mut text = format!("Is verification on? {}", self.enabled.painted());
        text += match self.enabled {
            _ if self.is_on_and_stays_on() => ", and nothing was found that would undo it.",
            Answer::Yes => ", but see below.",
            Answer::No | Answer::Unknown => ".",
        };
        for gap in &self.gaps {
            let doubt = if gap.is_certain { "" } else { " (unknown)" };
            text += &format!("\n  {}{doubt}: {}.\n    {}", gap.id, gap.message, gap.cure);
        }
        text + "\n"
    }
}

impl Answer {
    fn style(self) -> Style {
        match self {
            Self::Yes => GOOD,
            Self::No => BAD,
            Self::Unknown => DOUBTFUL,
        }
    }

    fn painted(self) -> String {
        paint(self.style(), self.as_str())
    }
}

fn details(findings: &[&Finding]) -> String {
    let mut text = String::new();
    for finding in findings.iter().take(MOST_DETAILED) {
        let lines = explain(finding).join("\n    ");
        text += &format!("  {}: {lines}\n", text::printable(&finding.name));
    }
    if findings.len() > MOST_DETAILED {
        let more = findings.len() - MOST_DETAILED;
        text += &format!("  and {more} more: name them, or use -o json\n");
    }
    text
}

/// What is wrong with one node, and then what to paste.
fn explain(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    if !finding.is_ready() {
        lines.push(finding.verdict.message.clone());
    }
    lines.extend(finding.warnings.iter().cloned());
    if let Some(request) = finding.open_request() {
        match request.advice() {
            Some(Ok(command)) => {
                // Whoever is offered the command sees every name.
                let names = request.names.iter().map(ToString::to_string).collect::<Vec<_>>();
                lines.extend([format!("it asks for {}", names.join(", ")), command]);
            }
            Some(Err(objection)) => {
                lines.push(format!("it asks for {}", text::list(&request.names)));
                lines.push(format!("do not approve it: {objection}"));
            }
            None if request.has_plain_name() => {
                lines.push(format!("kubectl describe csr {}", request.name));
            }
            None => {}
        }
    }
    // The API server allows a Node only a DNS name, which is safe in a shell.
    let down_node = finding.down_node.as_deref().map(text::printable);
    lines.extend(down_node.map(|it| format!("kubectl delete node {it}   # only if it is gone")));
    let node = text::printable(&finding.name);
    lines.extend(match finding.verdict.cure {
        Cure::Usual(Reason::WaitingForIP | Reason::NoMatchingAddress) => {
            Some(format!("kubectl describe node {node}"))
        }
        Cure::Usual(Reason::Unreachable | Reason::Undetermined) if !finding.was_relayed => {
            Some(format!("kubelet-certs check --via-apiserver {node}"))
        }
        _ => None,
    });
    lines
}

const MOST_DETAILED: usize = 10;
const LONGEST_TERMINATION_MESSAGE: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::diagnosis::samples::{VERIFIES, alert, evidence, facts, report, served};
    use crate::cli::view::Facts;
    use crate::node::AddressType::InternalIP;

    #[test]
    fn enable_is_offered_only_where_it_is_the_way_to_turn_verification_on() {
        for (name, distribution, api_servers, is_offered) in [
            ("kubeadm, off", Distribution::Kubeadm, &[""][..], true),
            ("kubeadm, on", Distribution::Kubeadm, &[VERIFIES], false),
            ("kubeadm, unknown", Distribution::Kubeadm, &[], false),
            ("Cluster API, off", Distribution::ClusterApi, &[""], false),
        ] {
            let facts = Facts { distribution, ..facts(api_servers) };
            let report = report(vec![evidence(&[InternalIP], served(1, 1))], &[InternalIP], facts);
            assert_eq!(
                report.shortcut_text().contains("`kubelet-certs enable`"),
                is_offered,
                "{name}"
            );
        }
    }

    #[test]
    fn a_fleet_in_one_state_gets_its_cure_once() {
        let nodes = (0..500).map(|_| evidence(&[InternalIP], alert())).collect();
        let text = report(nodes, &[], facts(&[])).cures_text();
        assert_eq!(text.matches(Reason::NoCertificate.cure()).count(), 1, "{text}");
        assert!(text.contains("and 490 more") && text.lines().count() < 15, "{text}");
    }
}
