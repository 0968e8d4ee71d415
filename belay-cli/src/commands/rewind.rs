//! `belay rewind`

use std::collections::BTreeSet;
use std::path::PathBuf;

use belay::since::{Since, SinceReport};
use belay::{Class, Operator, PlannedCall, Policy, Principal, Report, Rewind, SessionId, Summary, Timestamp, json};

use super::report::{ReportPrinter, call_text};
use super::undo_policy::undo_policy;
use crate::config::Config;
use crate::flags::{ByFlag, LedgerFlags, find_session, time};
use crate::ledger::Ledger;
use crate::output::{BAD, DIM, GOOD, NOTE, Out, Styled, WARNING, count, exact, plain, relative};
use crate::prompt;
use crate::result::{Answer, Result};
use crate::signals::despite_one_signal;

const OTHERS_MAX: usize = 5;
const FILE_RESTORE: &str = "belay.files.restore";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    #[arg(required_unless_present = "since")]
    session: Option<String>,
    /// Take back all that the agent did since then, in any session: a span such as 10m, a date or a time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = ["session", "to_step", "only"])]
    since: Option<Timestamp>,
    /// With --since, the agent whose changes to take back [default: the wrap file's]
    #[arg(long, value_name = "NAME", requires = "since", conflicts_with = "session")]
    agent: Option<String>,
    /// With --since, the agent's scope, such as a tenant
    #[arg(long, value_name = "SCOPE", requires = "since", conflicts_with = "session")]
    scope: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep this step and those before it
    #[arg(long, value_name = "N")]
    to_step: Option<u64>,
    /// Undo only this step, and leave the session open; may be repeated, or be a list such as 2,5
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = step_number, conflicts_with = "to_step")]
    only: Vec<u64>,
    /// Go on to older steps after one that conflicts, fails or pauses
    #[arg(long)]
    skip_and_continue: bool,
    /// Write over changes that others have made since; those are saved in the ledger first
    #[arg(long)]
    force: bool,
    /// Go on although the wrap file's server is not set up as the session's was, because it is the same one
    #[arg(long)]
    server_moved: bool,
    /// Show calls and differences whole
    #[arg(long)]
    full: bool,
    /// A policy file for the undo calls [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

fn step_number(text: &str) -> std::result::Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "give a step's number as `belay show` has it, or a list such as 2,5")
}

impl Args {
    fn request(&self) -> Rewind {
        let mut request = match self.to_step {
            Some(step) => Rewind::to_step(step),
            None if self.only.is_empty() => Rewind::all(),
            None => Rewind::only(self.only.iter().copied()),
        };
        if self.dry_run {
            request = request.dry_run();
        }
        if self.skip_and_continue {
            request = request.skip_and_continue();
        }
        if self.force {
            request = request.force();
        }
        if self.server_moved {
            request = request.server_moved();
        }
        request
    }

    fn request_since(&self, agent: Principal, time: Timestamp) -> Since {
        let mut request = Since::new(agent, time);
        if self.dry_run {
            request = request.dry_run();
        }
        if self.skip_and_continue {
            request = request.skip_and_continue();
        }
        if self.force {
            request = request.force();
        }
        if self.server_moved {
            request = request.server_moved();
        }
        request
    }

    /// Says whether the person may mean other sessions too. Chosen steps have their numbers in one session only.
    fn is_about_latest_work(&self) -> bool {
        self.session.as_deref() == Some("last") && self.only.is_empty()
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let config = args.ledger.wrap_file()?;
    let person = args.by.person()?;
    let store = args.ledger.store().await?;
    let reader = config.builder_for_operator().store(store.clone()).build()?.operator(person);
    if let Some(time) = args.since {
        return rewind_since(time, &args, &config, store, &reader, out).await;
    }
    let mut session = find_session(&reader, args.session.as_deref().unwrap_or_default()).await?;
    if args.is_about_latest_work()
        && let Some(earlier) = newest_undoable(&reader, &session).await?
    {
        if !confirm_earlier(&session, &earlier, &args, out).await {
            return Ok(Answer::No);
        }
        session = earlier.id;
    }
    let policy = undo_policy(&config, args.policy.as_deref(), &reader, &session, out).await?;

    let rewind = async |operator: Operator| operator.rewind(&session, args.request()).await;
    let report = with_servers(&args, &config, store, policy, out, rewind).await?;

    let clear = if args.dry_run { report.would_fully_rewind() } else { report.is_fully_rewound() };
    if out.is_json() {
        let mut data = exact(&report);
        data[if args.dry_run { "would_fully_rewind" } else { "fully_rewound" }] = clear.into();
        if !args.dry_run {
            data["fully_verified"] = report.is_fully_verified().into();
        }
        out.either(&data, || ());
        return Ok(clear.into());
    }
    describe(&report, clear, &args, &reader, out).await;
    if args.is_about_latest_work() {
        mention_others(&reader, &session, out).await;
    }
    Ok(clear.into())
}

async fn rewind_since(
    time: Timestamp,
    args: &Args,
    config: &Config,
    store: Ledger,
    reader: &Operator,
    out: &Out,
) -> Result {
    let mut agent = args.agent.as_ref().map_or_else(|| config.agent(), Principal::new)?;
    if let Some(scope) = &args.scope {
        agent = agent.in_scope(scope)?;
    }
    // A mistyped name must not pass for an agent that has changed nothing.
    reader.check_agent(&agent).await?;
    let policy = config.policy(args.policy.as_deref())?;
    let rewind = async |operator: Operator| operator.rewind_since(args.request_since(agent.clone(), time)).await;
    let report = with_servers(args, config, store, policy, out, rewind).await?;

    let clear = if args.dry_run { report.would_fully_rewind() } else { report.is_fully_rewound() };
    if out.is_json() {
        let mut data = exact(&json!({ "agent": agent.name(), "since": time, "dry_run": args.dry_run }));
        data["parts"] = exact(&report.parts);
        data[if args.dry_run { "would_fully_rewind" } else { "fully_rewound" }] = clear.into();
        if !args.dry_run {
            data["fully_verified"] = report.is_fully_verified().into();
        }
        out.json(&data);
    } else {
        describe_since(&report, clear, agent.name(), args, reader, out).await;
    }
    report.error.map_or(Ok(clear.into()), Err)
}

/// Starts the servers, and lets `rewind` work with them through a first Ctrl-C.
async fn with_servers<T>(
    args: &Args,
    config: &Config,
    store: Ledger,
    policy: Policy,
    out: &Out,
    rewind: impl AsyncFnOnce(Operator) -> Result<T>,
) -> Result<T> {
    let busy = out.busy(if args.dry_run { "looking" } else { "rewinding" });
    // Files are restored without the server, so one that will not start need not stop everything.
    let (upstreams, failure) = config.connect_what_starts().await;
    if let Some(error) = failure {
        busy.suspend(|| out.warn(format!("steps that need the server cannot be undone: {error}")));
    }
    let rewound = async {
        let governor = config.builder_for_undo(&upstreams)?.policy(policy).store(store).build()?;
        rewind(governor.operator(args.by.person()?)).await
    };
    let report = despite_one_signal("rewind", rewound, |notice| busy.suspend(|| out.warn(notice))).await;
    upstreams.close().await;
    report
}

async fn describe_since(report: &SinceReport, clear: bool, agent: &str, args: &Args, reader: &Operator, out: &Out) {
    for part in &report.parts {
        let name = reader.summary(&part.session).await.ok().and_then(|summary| summary.name);
        let name = name.map_or_else(String::new, |name| format!(" ({name})"));
        out.line(format_args!("Session {}{}", part.session, plain(name)));
        list_steps(part, &ReportPrinter::new(reader, &part.session, &args.ledger, args.full, out).await, args, out)
            .await;
    }
    let gap = if report.parts.is_empty() { "" } else { "\n" };
    let sessions: BTreeSet<_> = report.parts.iter().map(|part| &part.session).collect();
    let summary = Styled(if clear { GOOD } else { BAD }, report.summary());
    out.line(format_args!("{gap}{} of {}: {summary}.", count(sessions.len(), "session"), plain(agent)));
    if args.dry_run {
        out.line(Styled(DIM, "This was a dry run: nothing was changed."));
    } else if report.parts.iter().any(|part| part.fenced) {
        let reopen = format!("belay reopen SESSION{}", args.ledger.hint());
        out.line(Styled(DIM, format!("The agent can change nothing more in a rewound session, until `{reopen}`.")));
    }
}

async fn list_steps(report: &Report, printer: &ReportPrinter<'_>, args: &Args, out: &Out) {
    for step in &report.steps {
        let (style, word) = match step.class {
            Class::Compensated if step.already => (DIM, "was undone"),
            Class::Compensated if step.verified => (GOOD, "undone"),
            Class::Compensated => (WARNING, "undone"),
            Class::WouldCompensate => (GOOD, "would undo"),
            Class::Irreversible => (WARNING, "cannot undo"),
            Class::Indeterminate => (BAD, "unknown"),
            Class::Conflict => (BAD, "conflict"),
            Class::Paused => (WARNING, "paused"),
            Class::Incomplete => (BAD, "incomplete"),
            Class::NotReached => (DIM, "not reached"),
            _ => (BAD, "failed"),
        };
        printer.step(step.step, Styled(style, word), &step.tool).await;
        for call in &step.calls {
            out.note(Styled(NOTE, format!("undo: {}", undo_text(call, args.full))));
        }
        if !step.verified || step.intervention.is_some() {
            out.note(plain(&step.detail));
        }
        printer.differences(&step.differences);
    }
}

async fn describe(report: &Report, clear: bool, args: &Args, reader: &Operator, out: &Out) {
    let session = &report.session;
    let printer = ReportPrinter::new(reader, session, &args.ledger, args.full, out).await;
    list_steps(report, &printer, args, out).await;

    let gap = if report.steps.is_empty() { "" } else { "\n" };
    let subject = match report.steps.as_slice() {
        _ if args.only.is_empty() => "Session".into(),
        [chosen] => format!("Step {} of session", chosen.step),
        _ => "The chosen steps of session".into(),
    };
    out.line(format_args!("{gap}{subject} {session}: {}.", Styled(if clear { GOOD } else { BAD }, report.summary())));
    if let Some(stuck) = report.steps.iter().find(|step| matches!(step.class, Class::Failed | Class::Incomplete)) {
        let step = stuck.step;
        let target = plain(format!("{session} {step}{}", args.ledger.hint()));
        out.line(format_args!(
            "If the undo of step {step} is wrong, mend its contract, then: belay rebuild-undo {target}"
        ));
        out.line(format_args!("If you have undone the step by hand: belay mark-undone {target}"));
    }
    printer.standing(report.dry_run, report.fenced).await;
}

/// The arguments of a file restore are a whole snapshot, in which a line would end before the path.
fn undo_text(call: &PlannedCall, full: bool) -> String {
    // The restore of a named server ends in `__NAME`.
    let is_restore = call.tool.split("__").next() == Some(FILE_RESTORE);
    let snapshot = call.args.get("snapshot").filter(|_| !full && is_restore);
    let restored = snapshot.and_then(|it| Some((it.get("path")?.as_str()?, it.get("content")?)));
    match restored {
        Some((path, content)) if content.is_null() => format!("remove {path}"),
        Some((path, _)) => format!("restore {path}"),
        None => format!("{} {}", call.tool, call_text(&call.args, full)).trim_end().into(),
    }
}

/// If `last` has been rewound as far as it can be, finds the session with the newest change that can still be undone.
async fn newest_undoable(reader: &Operator, last: &SessionId) -> Result<Option<Summary>> {
    if !reader.summary(last).await?.is_rewound_as_far_as_possible() {
        return Ok(None);
    }
    let mut newest: Option<Summary> = None;
    for listed in reader.sessions().await? {
        // Sessions are listed by their last write, newest first, so none of the rest can have a later mutation.
        if newest.as_ref().is_some_and(|newest| Some(listed.updated) < newest.last_mutation_at) {
            break;
        }
        let summary = reader.summary(&listed.id).await?;
        if summary.undoable > 0 && newest.as_ref().is_none_or(|it| it.last_mutation_at < summary.last_mutation_at) {
            newest = Some(summary);
        }
    }
    Ok(newest)
}

/// Decides whether to rewind `earlier` in place of `last`. The earlier session may belong to another task, so except in
/// a dry run, a person at a terminal must confirm.
async fn confirm_earlier(last: &SessionId, earlier: &Summary, args: &Args, out: &Out) -> bool {
    let changed = earlier.last_mutation_at.map(relative).unwrap_or_default();
    let news = format!(
        "Session {last} has been rewound already. Session {}, by {}, has {} to undo, the last from {changed}.",
        earlier.id,
        plain(&earlier.initiated_by),
        count(earlier.undoable, "change"),
    );
    if args.dry_run {
        if !out.is_json() {
            out.line(format_args!("{news}\n"));
        }
        return true;
    }
    if !prompt::is_possible(out) {
        let data = json!({ "fully_rewound": false, "already_rewound": last, "next": earlier });
        let command = format!("belay rewind {}{}", earlier.id, plain(args.ledger.hint()));
        out.either(&data, || out.line(format_args!("{news}\nNothing was changed. To take that back too: {command}")));
        return false;
    }
    prompt::confirm(format!("{news}\nRewind that session too?")).await
}

/// Names other recent sessions that have changes. Hosts restart proxies silently, so what a person thinks of as one run
/// may be several sessions.
async fn mention_others(reader: &Operator, rewound: &SessionId, out: &Out) {
    let sessions = reader.sessions().await.unwrap_or_default();
    for listed in sessions.iter().filter(|listed| listed.id != *rewound).take(OTHERS_MAX) {
        if let Ok(other) = reader.summary(&listed.id).await
            && other.committed > other.compensated
        {
            let standing = count(other.committed - other.compensated, "change");
            out.line(format_args!(
                "Session {}, active {}, has {standing} that this does not touch.",
                other.id,
                relative(listed.updated)
            ));
        }
    }
}
