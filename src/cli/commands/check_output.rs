//! `check`'s report, in full and in short.

use crate::cli::check::Report;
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

/// Adds `flags` to each command in `report`, so that pasting it reaches the cluster that was checked.
/// A command is on a line of its own, or in backticks.
pub(super) fn aim_commands(report: &str, flags: &str) -> String {
    let aim = |part: &str| {
        let starts = [
            "kubectl ",
            "kubelet-certs check ",
            "kubelet-certs approve --once",
            "kubelet-certs enable",
        ];
        if !starts.iter().any(|start| part.trim_start().starts_with(start)) {
            return part.to_owned();
        }
        let (command, comment) = part.split_at(part.find("   #").unwrap_or(part.len()));
        format!("{command}{flags}{comment}")
    };
    let aim_line = |line: &str| line.split('`').map(aim).collect::<Vec<_>>().join("`") + "\n";
    report.lines().map(aim_line).collect()
}

/// The answers and the failing nodes, without colour, as a container's termination message.
pub(super) fn summary(report: &Report) -> String {
    let mut summary = report.answer_text() + &report.assumptions_text();
    for ((reason, cure), findings) in report.by_cause() {
        if reason != Reason::Ready {
            let names = text::list(findings.iter().map(|finding| text::printable(&finding.name)));
            summary += &format!("{reason}: {names}. {}\n", cure.text(report.facts.distribution));
        }
    }
    summary += &report.verification().to_text();
    let mut summary = anstream::adapter::strip_str(&summary).to_string();
    summary.truncate(summary.floor_char_boundary(LONGEST_TERMINATION_MESSAGE));
    summary
}

const LONGEST_TERMINATION_MESSAGE: usize = 4096;
