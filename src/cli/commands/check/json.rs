//! `check`'s report as JSON.

use serde_json::{Value, json};

use crate::cli::diagnosis::{Finding, Report};
use crate::cli::output;
use crate::text;

pub(super) fn report(report: &Report) -> Value {
    let (answer, why) = report.can_verify();
    let verification = report.verification();
    let gaps = verification.gaps.iter().map(|gap| {
        let status = if gap.is_certain { "failed" } else { "unknown" };
        json!({ "id": gap.id, "status": status, "message": gap.message, "cure": gap.cure })
    });
    let mut object = json!({
        "assumed": {
            "addressTypes": report.assumed.order.types,
            "addressTypesFrom": report.assumed.order.source,
            "addressTypesAreGuessed": report.assumed.order.is_guess,
            "certificateAuthority": report.assumed.authority.source,
            "distribution": report.assumed.facts.distribution.name(),
            "configzReads": report.configz_reads,
            "viaApiServer": report.is_relayed,
        },
        "notes": report.notes,
        "canVerify": answer.as_str(),
        "summary": why,
        "verification": {
            "enabled": verification.enabled.as_str(),
            "findings": gaps.collect::<Vec<_>>(),
        },
    });
    // `json!` copies each value that it is given, so the large ones are moved in.
    object["nodes"] = report.findings.iter().map(|it| node(it, report)).collect();
    object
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
    let mut node = json!({
        "name": finding.name,
        "endpoint": finding.endpoint.as_ref().map(ToString::to_string),
        "endpointIsFallback": finding.endpoint.as_ref().is_some_and(|it| it.is_fallback),
        "reason": finding.verdict.reason,
        "message": finding.verdict.message,
        "cure": finding.verdict.cure.text(report.assumed.facts.distribution),
        "verifies": finding.verdict.verifies().as_str(),
        "answeredBy": finding.answered_by,
        "warnings": finding.warnings,
    });
    node["addresses"] = addresses.collect();
    node["certificate"] = finding.certificate.as_ref().map(output::certificate_json).into();
    node["request"] = request.into();
    node
}
