//! `belay show`

use anstyle::Style;
use belay::exact::Json;
use belay::{Code, Error, LoggedStep, StepData, StepStatus, Summary};

use super::report::call_text;
use crate::changes::DiffPrinter;
use crate::flags::{LedgerFlags, find_session};
use crate::history::{self, Act};
use crate::output::exact;
use crate::output::{BAD, BOLD, DIM, GOOD, NOTE, Out, PLAIN, Styled, WARNING, brief, count, plain, relative};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// Show this step only
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Show arguments and differences whole
    #[arg(long)]
    full: bool,
    /// Show secrets in clear
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let store = args.ledger.store().await?;
    let reader = args.ledger.reader_of(store.clone())?;
    let reader = if args.reveal { reader.revealing() } else { reader };
    let busy = out.busy("reading");
    let session = find_session(&reader, &args.session).await?;
    let summary = reader.summary(&session).await?;
    let mut log = reader.log(&session).await?;
    let acts = if args.step.is_some() { Vec::new() } else { history::read(&store, &session).await? };
    drop(busy);
    let undoable = log.iter().filter(|step| step.status == StepStatus::Undoable).count();
    if let Some(wanted) = args.step {
        log.retain(|step| step.step == wanted);
        if log.is_empty() {
            let message = format!("session {session} has no step {wanted}; it has {}", count(summary.steps, "step"));
            return Err(Error::new(Code::StepNotFound, message));
        }
    }

    if out.is_json() {
        let mut steps = Vec::new();
        for step in &log {
            let StepData { exact_args: args, changes, overwritten, .. } = reader.step_data(step).await?;
            let mut entry = exact(&step);
            entry["args"] = args;
            entry["changes"] = exact(&changes);
            if !overwritten.is_empty() {
                entry["overwritten"] = exact(&overwritten);
            }
            steps.push(entry);
        }
        let mut data = Json::from_iter([("session", exact(&summary)), ("steps", steps.into())]);
        if !acts.is_empty() {
            data["history"] = exact(&acts);
        }
        out.json(&data);
        return Ok(Answer::Yes);
    }

    let person = summary.on_behalf_of.as_ref().map_or_else(String::new, |person| format!(" for {person}"));
    let scope = summary.scope.as_ref().map_or_else(String::new, |scope| format!(", in scope {scope}"));
    let name = summary.name.as_ref().map_or_else(String::new, |name| format!(" ({name})"));
    out.line(format_args!(
        "Session {}{}, by {}, started {}\n",
        Styled(BOLD, &session),
        plain(name),
        plain(format!("{}{person}{scope}", summary.initiated_by)),
        relative(summary.started_at)
    ));
    let print_act = |act: &Act| out.line(format_args!("{:>5}  {}", "-", Styled(NOTE, &act.text)));
    let mut acts = acts.iter().peekable();
    for step in &log {
        while let Some(act) = acts.next_if(|act| act.after_step < step.step) {
            print_act(act);
        }
        describe(step, &reader.step_data(step).await?, &summary, &DiffPrinter { out, full: args.full });
    }
    acts.for_each(print_act);
    out.line(format_args!(
        "\n{}, {}, {} undone.",
        count(summary.steps, "call"),
        count(summary.committed, "change"),
        summary.compensated
    ));
    if undoable > 0 {
        out.line(format_args!(
            "{undoable} can be undone; see how with `belay rewind {session} --dry-run{}`.",
            plain(args.ledger.hint())
        ));
    }
    if summary.fenced {
        out.line("The session is fenced, so the agent can change nothing in it now.");
    }
    Ok(Answer::Yes)
}

pub(super) fn status_word(status: StepStatus) -> (Style, &'static str) {
    match status {
        StepStatus::Read => (DIM, "read"),
        StepStatus::Undoable => (GOOD, "changed"),
        StepStatus::Irreversible => (WARNING, "no undo"),
        StepStatus::Compensated => (DIM, "undone"),
        StepStatus::UndoUnfinished => (BAD, "undo begun"),
        StepStatus::Replayed => (DIM, "repeated"),
        StepStatus::Paused => (WARNING, "paused"),
        StepStatus::Refused => (BAD, "refused"),
        StepStatus::Failed => (BAD, "failed"),
        StepStatus::InFlight => (BAD, "in flight"),
        _ => (BAD, "unknown"),
    }
}

fn describe(step: &LoggedStep, data: &StepData, summary: &Summary, printer: &DiffPrinter<'_>) {
    let has_permit = summary.open_permits.contains(&step.step);
    let (style, word) = if has_permit { (WARNING, "running") } else { status_word(step.status) };
    let out = printer.out;
    let is_read = step.status == StepStatus::Read;
    let name = if is_read { DIM } else { BOLD };
    let rest = if is_read { DIM } else { PLAIN };
    let args = if step.erased { "(erased)".into() } else { call_text(&data.exact_args, printer.full) };
    out.step(step.step, Styled(style, word), Styled(name, &step.tool), Styled(rest, args));
    if let Some(undone) = step.redoes {
        out.note(Styled(DIM, format!("redoes step {undone}")));
    }
    if has_permit {
        out.note(Styled(DIM, "its caller runs it under a permit, and has not reported yet"));
    }
    let approval = step.approval.as_ref().map(|id| format!("approval {id}"));
    let notes: Vec<_> = approval.into_iter().chain(step.detail.clone()).collect();
    if !notes.is_empty() {
        out.note(Styled(DIM, notes.join(": ")));
    }
    for note in &step.observed {
        out.note(Styled(WARNING, format!("observed: {note}")));
    }
    for change in &data.changes {
        printer.change(change);
    }
    let mut overwritten = data.overwritten.iter().filter(|change| change.before != change.after).peekable();
    if overwritten.peek().is_some() {
        out.note(Styled(WARNING, "A forced rewind wrote over this later change:"));
    }
    for change in overwritten {
        printer.change(change);
    }
}

/// Formats arguments for one line. The short ones come first, since they are usually the ids and paths that identify a
/// call.
pub(super) fn arguments(args: &Json) -> String {
    let Json::Object(members) = args else { return if args.is_null() { String::new() } else { brief(args, 60) } };
    let mut members: Vec<_> = members.iter().map(|(name, value)| (name, value.to_string())).collect();
    members.sort_by_key(|(_, value)| value.contains("\\n") || value.len() > 60);
    members.iter().map(|(name, value)| format!("{name}={}", brief(value, 60))).collect::<Vec<_>>().join(" ")
}
