//! `belay doctor`

use belay::{Value, json};
use serde::Serialize;

use super::connect::{heading, nothing_found, row, say};
use crate::config::Config;
use crate::flags::quoted;
use crate::hosts::{Fate, Host, Launch, Place, Plan, Tool, Unstartable};
use crate::output::{BAD, DIM, GOOD, Out, Styled, WARNING, count};
use crate::result::Result;
use crate::wrapped::Wrapped;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The app [default: all that have settings for this user or this folder]
    host: Option<Host>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Skipped,
    Broken,
    Bypass,
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    /// An entry of the settings, or `ENTRY/SERVER` for a server behind one.
    server: String,
    detail: String,
}

impl Finding {
    fn new(status: Status, server: &str, detail: impl ToString) -> Self {
        Self { status, server: server.to_owned(), detail: detail.to_string() }
    }

    fn is_problem(&self) -> bool {
        matches!(self.status, Status::Broken | Status::Bypass)
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let places = Place::find(args.host)?;
    let mut reports = Vec::new();
    let mut problems = 0;
    for place in &places {
        let findings = match Plan::new(place, &places) {
            Ok(plan) => examine(&plan, out).await,
            Err(error) => vec![Finding::new(Status::Broken, "(settings)", error)],
        };
        if findings.is_empty() {
            continue;
        }
        problems += findings.iter().filter(|finding| finding.is_problem()).count();
        if !out.is_json() {
            show(place, &findings, out);
        }
        let mut report = json!(place);
        report["findings"] = json!(findings);
        reports.push(report);
    }
    match problems {
        _ if reports.is_empty() => say(out, nothing_found(args.host)),
        0 => say(out, "No problems were found."),
        _ => say(out, format_args!("Found {}.", count(problems, "problem"))),
    }
    out.either(&json!({ "settings": reports, "problems": problems }), || {});
    Ok((problems == 0 && !reports.is_empty()).into())
}

async fn examine(plan: &Plan, out: &Out) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, fate) in &plan.fates {
        match fate {
            Fate::Governed => {
                let _busy = out.busy("starting the servers");
                let examined = examine_entry(&plan.place, name, &plan.settings.servers[name]).await;
                findings.extend(examined.unwrap_or_else(|cause| vec![Finding::new(Status::Broken, name, cause)]));
            }
            Fate::Disabled => findings.push(Finding::new(Status::Skipped, name, "it is disabled")),
            Fate::Move(_) => {
                let remedy = format!("the agent calls it directly; run `belay connect {}`", plan.place.host.word());
                findings.push(Finding::new(Status::Bypass, name, remedy));
            }
            Fate::Stay(reason) => findings.push(Finding::new(Status::Bypass, name, reason)),
        }
    }
    findings
}

/// Starts each server by itself, which shows the cause of a failure. Then starts the entry, which shows what the agent
/// gets.
async fn examine_entry(place: &Place, name: &str, entry: &Value) -> std::result::Result<Vec<Finding>, String> {
    let launch = Launch::new(place, entry)?;
    let config = Config::load(&launch.wrap_file()).map_err(|error| error.to_string())?;
    let unnamed = config.has_upstream().then(|| config.unnamed());
    let mut servers = Vec::new();
    for server in unnamed.into_iter().chain(config.named().map(|(_, server)| server)) {
        servers.push((server, launch.tools_of(server).await));
    }
    let offered = launch.tools().await;

    let mut findings = vec![match &offered {
        Ok(tools) => Finding::new(Status::Ok, name, count(tools.len(), "tool")),
        Err(cause) => Finding::new(Status::Broken, name, cause),
    }];
    for (server, tools) in servers {
        let (status, detail) = match tools {
            Ok(tools) => judge(&launch, server, &tools, offered.as_deref().ok()),
            Err(Unstartable::NeedsInput(variable)) => {
                (Status::Skipped, format!("only VS Code has its input; to check it, set {variable}"))
            }
            Err(Unstartable::Broken(cause)) => (Status::Broken, cause),
        };
        findings.push(Finding::new(status, &format!("{name}/{}", server.name.unwrap_or("upstream")), detail));
    }
    Ok(findings)
}

/// Compares a server's own tools with those that the agent gets, if the entry started.
fn judge(launch: &Launch, server: Wrapped<'_>, own: &[Tool], offered: Option<&[Tool]>) -> (Status, String) {
    let config = server.config;
    let wrap_file = quoted(&launch.wrap_file());
    let all = count(own.len(), "tool");
    let full_name = |tool: &Tool| server.name.map_or(tool.name.clone(), |name| belay::named::qualify(name, &tool.name));
    let is_hidden = |tool: &&Tool| offered.is_some_and(|offered| offered.iter().all(|it| it.name != full_name(tool)));
    let hidden = own.iter().filter(is_hidden).count();
    if hidden > 0 {
        // A policy may hide tools on purpose.
        let status = if config.policy.is_some() || launch.names_policy() { Status::Ok } else { Status::Broken };
        let slow = if hidden == own.len() { ", and if not, the server starts too slowly" } else { "" };
        let remedy = format!("`belay tools list -c {wrap_file}` shows whether they have changed{slow}");
        return (status, format!("the agent does not get {hidden} of its {all}; {remedy}"));
    }
    let contracts = match server.contracts() {
        Ok(contracts) => contracts,
        Err(error) => return (Status::Broken, error.to_string()),
    };
    let is_passed =
        |tool: &&Tool| config.unsafe_passthrough.iter().any(|it| *it == tool.name || *it == full_name(tool));
    if let Some(tool) = own.iter().find(is_passed) {
        let remedy = format!("take it out of `unsafe_passthrough` in {wrap_file}");
        return (Status::Bypass, format!("`{}` runs with no pause and no undo; {remedy}", tool.name));
    }
    match own.iter().filter(|tool| !tool.is_read && contracts.tools().all(|name| name != tool.name)).count() {
        0 => (Status::Ok, all),
        refused => (Status::Ok, format!("{all}, {refused} with no contract; `belay draft-contracts` drafts those")),
    }
}

fn show(place: &Place, findings: &[Finding], out: &Out) {
    heading(place, out);
    for Finding { status, server, detail } in findings {
        let status = match status {
            Status::Ok => Styled(GOOD, "ok"),
            Status::Skipped => Styled(DIM, "skipped"),
            Status::Broken => Styled(BAD, "broken"),
            Status::Bypass => Styled(WARNING, "bypass"),
        };
        row(out, status, server, detail);
    }
    out.line("");
}
