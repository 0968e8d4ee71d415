//! `belay rewind`

use std::path::PathBuf;

use belay::{Class, Governor, Operator, Report, Rewind, SessionId, Summary, json};

use super::undo_policy::undo_policy;
use crate::changes::DiffPrinter;
use crate::flags::{ByFlag, LedgerFlags, find_session};
use crate::output::exact;
use crate::output::{BAD, BOLD, DIM, GOOD, Out, Styled, WARNING, brief, count, plain, relative};
use crate::prompt;
use crate::result::{Answer, Result, invalid};
use crate::signals::stop_signal;

const OTHERS_MAX: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's id, the start of one, or `last`
    session: String,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep this step and those before it
    #[arg(long, value_name = "N")]
    to_step: Option<u64>,
    /// Go on to older steps after one that conflicts, fails or pauses
    #[arg(long)]
    skip_and_continue: bool,
    /// Write over changes that others have made since; those are saved in the ledger first
    #[arg(long)]
    force: bool,
    /// Go on although the wrap file's server is not set up as the session's was, because it is the same one
    #[arg(long)]
    server_moved: bool,
    /// Show differences whole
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

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let config = args.ledger.wrap_file()?;
    let person = args.by.person()?;
    let store = args.ledger.store().await?;
    let reader = Governor::builder().store(store.clone()).build()?.operator(person.clone());
    let mut session = find_session(&reader, &args.session).await?;
    if args.session == "last"
        && let Some(earlier) = newest_undoable(&reader, &session).await?
    {
        if !confirm_earlier(&session, &earlier, &args, out).await {
            return Ok(Answer::No);
        }
        session = earlier.id;
    }
    let policy = undo_policy(&config, args.policy.as_deref(), &reader, &session, out).await?;
    let mut request = args.to_step.map_or_else(Rewind::all, Rewind::to_step);
    if args.dry_run {
        request = request.dry_run();
    }
    if args.skip_and_continue {
        request = request.skip_and_continue();
    }
    if args.force {
        request = request.force();
    }
    if args.server_moved {
        request = request.server_moved();
    }

    let busy = out.busy(if args.dry_run { "looking" } else { "rewinding" });
    // Files are restored without the server, so one that will not start need not stop everything.
    let upstream = config.connect().await;
    let upstream = upstream
        .inspect_err(|error| busy.suspend(|| out.warn(format!("steps that need the server cannot be undone: {error}"))))
        .ok()
        .flatten();
    let rewound = async {
        config
            .builder_for_undo(upstream.as_ref())?
            .policy(policy)
            .store(store)
            .build()?
            .operator(person)
            .rewind(&session, request)
            .await
    };
    let interrupted = async {
        // An undo that is cut off leaves its step in doubt, so one stray Ctrl-C must not do that.
        stop_signal()?.await;
        busy.suspend(|| out.warn("the rewind goes on to its end; interrupt again to cut it off"));
        stop_signal()?.await;
        Err(invalid("the rewind was cut off; run it again to see where it stands"))
    };
    let report = tokio::select! {
        biased;
        cut_off = interrupted => cut_off,
        report = rewound => report,
    };
    if let Some(upstream) = upstream {
        upstream.close().await;
    }
    drop(busy);
    let report = report?;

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
    // The report is what matters: if the steps' arguments cannot be read, it is shown without them.
    let log = reader.log(&session).await.unwrap_or_default();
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
        let called_with = match log.binary_search_by_key(&step.step, |logged| logged.step) {
            Ok(at) => reader
                .step_data(&log[at])
                .await
                .map(|data| super::show::arguments(&data.exact_args))
                .unwrap_or_default(),
            Err(_) => String::new(),
        };
        out.step(step.step, Styled(style, word), Styled(BOLD, &step.tool), plain(brief(called_with, 90)));
        if !step.verified {
            out.line(format_args!("       {}", plain(&step.detail)));
        }
        for difference in &step.differences {
            DiffPrinter { out, full: args.full }.difference(difference, ["expected", "found"]);
        }
    }
    conclude(&report, clear, out);
    if args.session == "last" {
        mention_others(&reader, &session, out).await;
    }
    Ok(clear.into())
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

fn conclude(report: &Report, clear: bool, out: &Out) {
    let gap = if report.steps.is_empty() { "" } else { "\n" };
    out.line(format_args!(
        "{gap}Session {}: {}.",
        report.session,
        Styled(if clear { GOOD } else { BAD }, report.summary())
    ));
    if report.dry_run {
        out.line(Styled(DIM, "This was a dry run: nothing was changed."))
    } else {
        out.line(Styled(
            DIM,
            format!("The agent can change nothing more in it, until `belay reopen {}`.", report.session),
        ))
    }
}
