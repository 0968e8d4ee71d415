//! A report as one page. It has no script and loads nothing, and its policy forbids both.

use std::collections::HashMap;
use std::fmt::{Display, Formatter, Result};

use belay_core::yaml::Node;
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::markup::{Prose, Text};
use super::{Assessment, Coverage, Finding, Invocation, Report, Status};
use crate::redact::OMITTED;

const STATUSES: [Status; 4] = [Status::Failed, Status::Error, Status::Passed, Status::Skipped];

pub(super) struct HtmlPage<'a>(pub(super) &'a Report);

impl Display for HtmlPage<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(report) = self;
        let (verdict, meaning, status) = match report.assessment {
            Assessment::Pass => ("Passed", "Every check ran, and none found a fault.", Status::Passed),
            Assessment::Fail => ("Failed", "At least one check found a fault.", Status::Failed),
            Assessment::Inconclusive => {
                ("Inconclusive", "No check failed, but not all could be decided.", Status::Error)
            }
            Assessment::NotTested => ("Not tested", "No check failed, but not all were run.", Status::Skipped),
        };
        let command = report.command;
        let name = Text(&report.name);
        let style = include_str!("page.css");
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{verdict}: {name} - {command}</title>
<style>
{style}</style>
</head>
<body>
<header class="{status}">
<p class="command">{command}</p>
<h1>{name} <span class="verdict">{verdict}</span></h1>
<p>{meaning}</p>"#
        )?;
        summary(f, report)?;
        writeln!(f, "</header>\n<main>")?;
        let ranked = report.ranked();
        grid(f, report, &ranked)?;
        let (urgent, mut rest): (Vec<_>, Vec<_>) =
            ranked.into_iter().enumerate().partition(|(_, finding)| finding.needs_attention());
        rest.sort_by_key(|(_, finding)| finding.status == Status::Passed);
        list(f, "Findings by severity", &urgent, report, |finding| finding.severity.to_string())?;
        list(f, "Other checks", &rest, report, |finding| label(finding.status).1.into())?;
        writeln!(
            f,
            "</main>\n<footer>Responses and the values of arguments are left out, and secrets are masked.</footer>"
        )?;
        writeln!(f, "</body>\n</html>")
    }
}

/// A sign and a word, so that nothing depends on colour.
fn label(status: Status) -> (char, &'static str) {
    match status {
        Status::Failed => ('✕', "failed"),
        Status::Error => ('?', "inconclusive"),
        Status::Passed => ('✓', "passed"),
        Status::Skipped => ('–', "not tested"),
    }
}

fn summary(f: &mut Formatter<'_>, report: &Report) -> Result {
    write!(f, r#"<ul class="totals">"#)?;
    for status in STATUSES {
        let count = report.count(status);
        let class = if count == 0 { "none".into() } else { status.to_string() };
        write!(f, r#"<li class="{class}"><b>{count}</b> {}</li>"#, label(status).1)?;
    }
    let seconds = (report.finished_at.as_micros() - report.started_at.as_micros()) as f64 / 1e6;
    write!(f, r#"</ul><dl class="facts">"#)?;
    for (name, fact) in [
        ("Target", report.target.clone()),
        ("Contract", report.contract_path.clone()),
        ("Started", format!("{:.19}", report.started_at).replace('T', " ") + " UTC"),
        ("Calls", format!("{} in {seconds:.1} s", report.invocations.len())),
        ("Run", report.run_id.clone()),
    ] {
        write!(f, "<div><dt>{name}</dt><dd>{}</dd></div>", Text(fact))?;
    }
    writeln!(f, "</dl>")?;
    for note in &report.notes {
        writeln!(f, r#"<p class="note">{}</p>"#, Prose(note))?;
    }
    Ok(())
}

/// Rows and columns are in the order of the run. Each mark links to its finding, by its place in `ranked`.
fn grid(f: &mut Formatter<'_>, report: &Report, ranked: &[&Finding]) -> Result {
    fn cell(finding: &Finding) -> Option<(&str, &str)> {
        finding.tool.as_deref().zip(finding.identity.as_deref())
    }
    let (tools, identities): (IndexSet<_>, IndexSet<_>) = report.findings.iter().filter_map(cell).unzip();
    if tools.is_empty() {
        return Ok(());
    }
    let mut cells = HashMap::<_, Vec<_>>::new();
    for (at, finding) in ranked.iter().enumerate() {
        cells.entry(cell(finding)).or_default().push((at, *finding));
    }
    writeln!(f, r#"<h2>Identities and tools</h2><div class="grid"><table><tr><td></td>"#)?;
    for identity in &identities {
        write!(f, r#"<th scope="col">{}</th>"#, Text(identity))?;
    }
    for tool in &tools {
        write!(f, "</tr>\n<tr><th scope=\"row\">{}</th>", Text(tool))?;
        for identity in &identities {
            write!(f, "<td>")?;
            let mut marks = cells.remove(&Some((tool, identity))).unwrap_or_default();
            marks.sort_by_key(|(_, finding)| finding.category != "authorization");
            for (at, finding) in marks {
                let what = match (finding.category.as_str(), finding.observed["allowed"].as_bool()) {
                    ("authorization", Some(true)) => "allowed",
                    ("authorization", Some(false)) => "denied",
                    ("authorization", None) => "access",
                    ("runtime_behaviour", _) => "effects",
                    (category, _) => category.split('_').next().unwrap_or_default(),
                };
                let status = finding.status;
                let (sign, word) = label(finding.status);
                let title = Text(&finding.title);
                write!(
                    f,
                    r##"<a class="mark {status}" href="#f{at}" title="{word}: {title}">{sign} {}</a>"##,
                    Text(what)
                )?;
            }
            write!(f, "</td>")?;
        }
    }
    write!(
        f,
        "</tr></table></div>\n<p class=\"legend\">The word says what happened or was checked; the sign says how the check ended:"
    )?;
    for status in STATUSES {
        write!(f, r#" <span class="mark {status}">{} {}</span>"#, label(status).0, label(status).1)?;
    }
    writeln!(f, "</p>")
}

/// Each finding comes with its number. Neighbours with the same `heading` are one group.
fn list(
    f: &mut Formatter<'_>,
    title: &str,
    findings: &[(usize, &Finding)],
    report: &Report,
    heading: fn(&Finding) -> String,
) -> Result {
    let mut calls = HashMap::<&str, Vec<_>>::new();
    for call in &report.invocations {
        calls.entry(&call.test_id).or_default().push(call);
    }
    if !findings.is_empty() {
        writeln!(f, "<h2>{title}</h2>")?;
    }
    for group in findings.chunk_by(|one, next| heading(one.1) == heading(next.1)) {
        writeln!(
            f,
            r#"<h3>{} <span class="count">{}</span></h3><div class="list">"#,
            heading(group[0].1),
            group.len()
        )?;
        for (at, finding) in group {
            details(f, *at, finding, calls.get(finding.test_id.as_str()).map_or(&[], Vec::as_slice))?;
        }
        writeln!(f, "</div>")?;
    }
    Ok(())
}

/// The anchor is inside, because a browser opens the `details` around the target of a link.
fn details(f: &mut Formatter<'_>, at: usize, finding: &Finding, calls: &[&Invocation]) -> Result {
    let status = finding.status;
    let (sign, word) = label(finding.status);
    let title = Text(&finding.title);
    let id = Text(&finding.test_id);
    write!(
        f,
        r#"<details><summary><span class="mark {status}">{sign} {word}</span><span class="title">{title}</span>"#
    )?;
    write!(f, r#"<code>{id}</code></summary><div class="evidence" id="f{at}">"#)?;
    if let Some(remedy) = finding.remediation.as_ref().filter(|_| status != Status::Passed) {
        write!(f, r#"<p class="remedy"><b>What to do.</b> {}</p>"#, Prose(remedy))?;
    }
    write!(f, r#"<div class="sides"><section><h4>Expected</h4>"#)?;
    fields(f, &finding.expected, Value::is_null)?;
    write!(f, "</section><section><h4>Observed</h4>")?;
    fields(f, &finding.observed, is_empty_or_omitted)?;
    write!(f, "</section></div>")?;
    if !calls.is_empty() {
        write!(f, "<h4>Calls</h4>")?;
    }
    for call in calls {
        write!(f, r#"<p class="call"><code>{}</code> as <code>{}</code>: "#, Text(&call.tool), Text(&call.identity))?;
        write!(f, "{}, {:.1} ms", call.execution.to_string().replace('_', " "), call.duration_ms)?;
        if let Some(error) = &call.error {
            write!(f, ": <code>{}</code>", Text(error))?;
        }
        write!(f, "</p>")?;
    }
    write!(f, r#"<p class="more">{}"#, Text(finding.category.replace('_', " ")))?;
    if finding.observation != Coverage::NotRequired {
        write!(f, " · view of side effects: {}", finding.observation)?;
    }
    if let Some(line) = finding.line {
        write!(f, " · contract line {line}")?;
    }
    for path in finding.evidence.values() {
        write!(f, " · <code>{}</code>", Text(plain(path)))?;
    }
    writeln!(f, "</p></div></details>")
}

/// Writes the fields of `value`, apart from those for which `says_nothing` holds. `report.json` has them all.
fn fields(f: &mut Formatter<'_>, value: &Value, says_nothing: fn(&Value) -> bool) -> Result {
    let Some(members) = value.as_object() else { return write!(f, "<pre>{}</pre>", Text(plain(value))) };
    let mut members: Vec<_> = members.iter().filter(|(_, member)| !says_nothing(member)).collect();
    members.sort_by_key(|(name, _)| !["violations", "error"].contains(&name.as_str()));
    write!(f, "<dl>")?;
    for (name, member) in members {
        write!(f, "<dt>{}</dt><dd><pre>{}</pre></dd>", Text(name.replace('_', " ")), Text(plain(member)))?;
    }
    write!(f, "</dl>")
}

/// Says whether an observed field is not worth showing. Expected fields keep their empty lists, which forbid something.
fn is_empty_or_omitted(value: &Value) -> bool {
    value.is_null() || value == OMITTED || *value == json!([]) || *value == json!({})
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| Node::from(value.clone()).to_string().trim_end().into(), String::from)
}
