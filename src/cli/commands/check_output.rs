//! `check`'s report as text.

use std::collections::BTreeMap;

use crate::cli::check::{Finding, Report, Verification};
use crate::cli::output::{BAD, DOUBTFUL, GOOD, paint, table};
use crate::{Reason, text};

/// What was assumed, the table, the cures, the warnings and the answer.
pub(super) fn full(report: &Report, is_wide: bool) -> String {
    let mut heading = vec!["NODE", "ENDPOINT", "REASON", "EXPIRES IN"];
    heading.extend(["ADDRESSES", "ISSUER", "REQUEST"].into_iter().filter(|_| is_wide));
    let rows = report.findings.iter().map(|finding| row(report, finding, is_wide));
    let rows = [heading.into_iter().map(String::from).collect()].into_iter().chain(rows);

    let mut sections = vec![assumptions(report), table(&rows.collect::<Vec<_>>())];
    for (reason, findings) in failures(report) {
        let heading = format!("{}: {}\n", paint(BAD, reason), reason.cure());
        sections.push(heading + &details(&findings, |finding| explain(finding, reason)));
    }
    let warned = report.findings.iter().filter(|it| it.is_ready() && !it.warnings.is_empty());
    let warned = warned.collect::<Vec<_>>();
    if !warned.is_empty() {
        let heading = format!(
            "{}: these nodes verify now, and may not for long.\n",
            paint(DOUBTFUL, "Warning")
        );
        sections.push(heading + &details(&warned, |finding| explain(finding, Reason::Ready)));
    }
    sections.push(answer(report, true));
    sections.join("\n")
}

/// The answer and the failing nodes, within the 4 KiB of a container's termination message.
pub(super) fn summary(report: &Report) -> String {
    let mut summary = answer(report, false) + &assumptions(report);
    for (reason, findings) in failures(report) {
        let names = text::list(findings.iter().map(|finding| text::printable(&finding.name)));
        summary += &format!("{reason}: {names}. {}\n", reason.cure());
    }
    summary.truncate(summary.floor_char_boundary(4096));
    summary
}

fn assumptions(report: &Report) -> String {
    let types = report.address_types.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(",");
    let dialler = match report.is_relayed {
        true => "The API server dialled, with its own settings.".to_owned(),
        false => format!("Dialled from here, trusting {}.", text::printable(&report.authority)),
    };
    let notes = report.notes.iter().map(|note| format!("Note: {note}\n")).collect::<String>();
    format!(
        "Assumed the address order {types} ({}).\n{dialler}\n{notes}",
        report.address_types_from
    )
}

fn answer(report: &Report, in_colour: bool) -> String {
    let (answer, why) = report.verification();
    let style = match answer {
        _ if !in_colour => anstyle::Style::new(),
        Verification::Yes => GOOD,
        Verification::No => BAD,
        Verification::Unknown => DOUBTFUL,
    };
    format!("Can I turn verification on? {}: {why}.\n", paint(style, answer.as_str()))
}

fn row(report: &Report, finding: &Finding, is_wide: bool) -> Vec<String> {
    let (none, served) = (|| "-".to_owned(), finding.certificate.as_ref());
    let style = match finding.is_ready() {
        true if finding.warnings.is_empty() => GOOD,
        false if !finding.is_unseen => BAD,
        _ => DOUBTFUL,
    };
    let endpoint = finding.endpoint.as_ref().map_or_else(none, |it| match it.is_fallback {
        true => format!("{it} (fallback)"),
        false => it.to_string(),
    });
    let left = served
        .map(|it| it.not_after().duration_since(report.now).map_or("expired".into(), text::span));
    let mut row = vec![
        text::printable(&finding.name),
        endpoint,
        paint(style, finding.condition.reason),
        left.unwrap_or_else(none),
    ];
    if is_wide {
        let addresses = finding.addresses.iter().map(|entry| {
            let mark = served
                .map(|it| if it.covers(&entry.address) { " (covered)" } else { " (not covered)" });
            format!("{}{}", text::printable(&entry.address), mark.unwrap_or_default())
        });
        let addresses = Some(addresses.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
        row.push(addresses.unwrap_or_else(none));
        row.push(served.map_or_else(none, |it| it.issuer().to_owned()));
        row.push(finding.open_request().map_or_else(none, |it| it.name.clone()));
    }
    row
}

fn failures(report: &Report) -> BTreeMap<Reason, Vec<&Finding>> {
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for finding in report.findings.iter().filter(|finding| !finding.is_ready()) {
        failures.entry(finding.condition.reason).or_default().push(finding);
    }
    failures
}

fn details(findings: &[&Finding], explain: impl Fn(&Finding) -> Vec<String>) -> String {
    let mut text = String::new();
    for finding in findings.iter().take(MOST_DETAILED) {
        let lines = explain(finding).join("\n    ");
        text += &format!("  {}: {lines}\n", text::printable(&finding.name));
    }
    if findings.len() > MOST_DETAILED {
        text +=
            &format!("  and {} more: name them, or use -o json\n", findings.len() - MOST_DETAILED);
    }
    text
}

/// What is wrong with one node, and then what to paste.
fn explain(finding: &Finding, reason: Reason) -> Vec<String> {
    let mut lines =
        Vec::from_iter((reason != Reason::Ready).then(|| finding.condition.message.clone()));
    lines.extend(finding.warnings.iter().cloned());
    let request = finding.open_request();
    if let Some((request, advice)) = request.and_then(|it| Some((it, it.advice()?))) {
        // Whoever is offered the command sees every name.
        let all = || request.names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        lines.push(format!(
            "it asks for {}",
            if advice.is_ok() { all() } else { text::list(&request.names) }
        ));
        lines.push(advice.unwrap_or_else(|objection| format!("do not approve it: {objection}")));
    }
    // The API server allows a Node only a DNS name, which is safe in a shell.
    let node = text::printable(&finding.name);
    lines.extend(match reason {
        Reason::AwaitingSignature | Reason::Denied | Reason::SigningFailed => request
            .filter(|it| it.has_plain_name())
            .map(|it| format!("kubectl describe csr {}", it.name)),
        Reason::WaitingForIP | Reason::NoMatchingAddress => {
            Some(format!("kubectl describe node {node}"))
        }
        Reason::Unreachable => Some(format!("kubelet-certs check --via-apiserver {node}")),
        Reason::StaleCertificate => {
            Some("sudo systemctl restart kubelet   # on the node".to_owned())
        }
        Reason::Ready | Reason::AwaitingApproval => None,
        _ => Some("sudo kubelet-certs status   # on the node".to_owned()),
    });
    lines
}

const MOST_DETAILED: usize = 10;
