//! A report as SARIF 2.1.0: the findings that need attention, each at its line of the contract.

use std::path::Path;

use serde_json::{Value, json};
use url::Url;

use super::{Finding, Report, Severity, Status};

pub(super) fn log(report: &Report) -> Value {
    let findings = || report.findings.iter().filter(|finding| finding.needs_attention());
    let uri = uri(Path::new(&report.contract_path));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": report.command,
                "version": env!("CARGO_PKG_VERSION"),
                "rules": findings().map(rule).collect::<Value>(),
            } },
            "results": findings().map(|finding| result(finding, &uri)).collect::<Value>(),
        }],
    })
}

fn rule(finding: &Finding) -> Value {
    json!({
        "id": finding.test_id,
        "name": finding.category,
        "shortDescription": { "text": message(&finding.title) },
        "help": { "text": message(finding.remediation.as_ref().unwrap_or(&finding.title)) },
    })
}

fn result(finding: &Finding, uri: &str) -> Value {
    let status = if finding.status == Status::Failed { "Failed" } else { "Inconclusive" };
    json!({
        "ruleId": finding.test_id,
        "level": match finding.severity {
            Severity::Critical | Severity::High => "error",
            Severity::Medium => "warning",
            Severity::Low | Severity::Info => "note",
        },
        "message": { "text": format!("{status}: {}", message(&finding.title)) },
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": uri },
            "region": { "startLine": finding.line.unwrap_or(1) },
        } }],
        "properties": {
            "status": finding.status,
            "severity": finding.severity,
            "expected": finding.expected,
            "observed": finding.observed,
            "evidence": finding.evidence,
        },
    })
}

/// In a message, `[text](target)` is a link and `{0}` is a placeholder.
fn message(text: &str) -> String {
    text.replace("](", "] (").replace('{', "{{").replace('}', "}}")
}

/// Code hosts match a result to a file by a path from the root of the checkout, where commands run.
fn uri(path: &Path) -> String {
    let file = std::path::absolute(path).ok().and_then(|path| Url::from_file_path(path).ok());
    let here = std::env::current_dir().ok().and_then(|here| Url::from_directory_path(here).ok());
    let file = file.map(String::from).unwrap_or_default();
    let relative = here.and_then(|here| Some(file.strip_prefix(here.as_str())?.replace(':', "%3A")));
    relative.unwrap_or(file).replace('[', "%5B").replace(']', "%5D")
}
