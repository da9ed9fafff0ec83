//! `check`'s report as JSON.

use serde_json::{Value, json};

use crate::cli::commands::report::certificates;
use crate::cli::diagnosis::{Conclusion, Finding, Judged, Report, Subject, Urgency};
use crate::cli::output;
use crate::cli::view::{Fix, Role};
use crate::{clock, text};

pub(super) fn report(report: &Report, conclusion: &Conclusion<'_>) -> Value {
    let (answer, why) = report.can_verify();
    let Conclusion { verification, certificates: all, reply, .. } = conclusion;
    let distribution = report.assumed.facts.distribution;
    // What a kubelet serves is with its node.
    let is_apart =
        |it: &&Judged| it.record.role != Role::KubeletServing || it.record.file.is_some();
    let others =
        all.judged.iter().filter(is_apart).map(|it| certificates::to_json(it, distribution));
    let gaps = verification.gaps.iter().map(|gap| {
        let status = if gap.is_certain { "failed" } else { "unknown" };
        json!({ "id": gap.id, "status": status, "message": gap.message, "cure": gap.cure.to_string() })
    });
    let places = ["workloads", "configmaps", "customresources"];
    let sought = if verification.has_read_scrapers { &places[..] } else { &places[..1] };
    let mut object = json!({
        "assumed": {
            "addressTypes": report.assumed.order.types,
            "addressTypesFrom": report.assumed.order.source,
            "addressTypesAreGuessed": report.assumed.order.is_guess,
            "certificateAuthority": report.assumed.authority.source,
            "distribution": report.assumed.facts.distribution.name(),
            "configzReads": report.configz_reads,
            "viaApiServer": report.is_relayed,
            "dialledByApiServer": report.relayed_count(),
        },
        "notes": report.notes,
        "result": {
            "question": reply.question,
            "answer": reply.answer.as_str(),
            "why": reply.why,
            "next": conclusion.next.clone().map(|step| Fix::from(step).to_string()),
        },
        "warnings": warnings(conclusion),
        "caChange": report.assumed.facts.ca_change.map(|progress| json!({
            "stage": progress.stage,
            "isComplete": progress.is_complete,
            "since": text::time(clock::from_unix(progress.since)),
            "next": progress.next(),
        })),
        "notSeen": certificates::unseen_json(&all.unseen),
        "canVerify": answer.as_str(),
        "summary": why,
        "verification": {
            "enabled": verification.enabled.as_str(),
            "scrapersSoughtIn": sought,
            "findings": gaps.collect::<Vec<_>>(),
        },
    });
    // `json!` copies each value that it is given, so the large ones are moved in.
    object["nodes"] = report.findings.iter().map(|it| node(it, report)).collect();
    object["certificates"] = others.collect();
    object
}

/// Those that are not a node's own.
fn warnings(conclusion: &Conclusion<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for problem in conclusion.problems.iter().filter(|it| it.urgency == Urgency::Warning) {
        warnings.extend(problem.subjects.iter().filter_map(|subject| match subject {
            Subject::Other(name, message) => Some(format!("{name}: {message}. {}", problem.fix)),
            Subject::Node(..) => None,
        }));
    }
    warnings
}

fn node(finding: &Finding, report: &Report) -> Value {
    let addresses = finding.addresses.iter().map(|entry| {
        let covered = finding.certificate.as_ref().map(|it| it.covers(&entry.address));
        json!({ "type": entry.kind, "address": entry.address, "covered": covered })
    });
    let request = finding.open_request().map(|request| {
        let advice = request.advice();
        json!({
            "name": request.name,
            "names": request.names,
            "reason": request.hold_up(report.now).map(|it| it.reason),
            "created": request.created.map(text::time),
            "approveCommand": advice.clone().and_then(Result::ok),
            "objection": advice.and_then(Result::err),
        })
    });
    let second = finding.second_fault().map(|it| format!("{}: {}", it.reason, it.message));
    let warnings = second.iter().chain(&finding.warnings).collect::<Vec<_>>();
    let overall = finding.overall();
    let mut node = json!({
        "name": finding.name,
        "endpoint": finding.endpoint.as_ref().map(ToString::to_string),
        "endpointIsFallback": finding.endpoint.as_ref().is_some_and(|it| it.is_fallback),
        "reason": overall.reason,
        "message": overall.message,
        "cure": finding.cure_text(overall),
        "verifies": finding.verdict.verifies().as_str(),
        "answeredBy": finding.answered_by,
        "warnings": warnings,
    });
    node["addresses"] = addresses.collect();
    node["certificate"] = finding.certificate.as_ref().map(output::certificate_json).into();
    node["request"] = request.into();
    node
}
