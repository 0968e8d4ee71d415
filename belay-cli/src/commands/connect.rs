//! `belay connect`

use std::collections::BTreeMap;

use belay::{Error, Value, json};

use crate::flags::quoted;
use crate::hosts::{Fate, Host, Outcome, Place, Plan};
use crate::output::{BOLD, DIM, GOOD, Out, Styled, WARNING, count, plain};
use crate::prompt;
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The app [default: all that have settings for this user or this folder]
    pub(super) host: Option<Host>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show what would change, and start and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Args {
    /// Says whether to go ahead. With nobody to ask, that takes `--yes`.
    pub(super) async fn consent(&self, question: &str, out: &Out) -> bool {
        if self.dry_run {
            say(out, "Nothing was changed, since this is a dry run.");
            return false;
        }
        if self.yes {
            return true;
        }
        if !prompt::is_possible(out) {
            say(out, "Nothing was changed. To go ahead, add --yes.");
            return false;
        }
        prompt::confirm(question.to_owned()).await
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let places = Place::find(args.host)?;
    let mut errors = Vec::new();
    let mut plans = Vec::new();
    for place in &places {
        match Plan::new(place, &places) {
            Ok(plan) if plan.fates.is_empty() => {}
            Ok(plan) => plans.push(plan),
            Err(error) => errors.push(error),
        }
    }
    if !out.is_json() {
        plans.iter().for_each(|plan| show_plan(plan, out));
    }
    let has_moves = plans.iter().any(Plan::has_moves);
    if plans.is_empty() && errors.is_empty() {
        say(out, nothing_found(args.host));
    } else if !has_moves {
        say(out, "There is nothing to move.");
    }
    // A project's settings may be somebody else's, so nothing is started before the person agrees.
    let agreed = has_moves && args.consent("Start these servers once, and move them?", out).await;

    let mut is_done = !plans.is_empty() && (agreed || args.dry_run || !has_moves);
    let mut reports = Vec::new();
    for plan in &plans {
        let mut outcomes = BTreeMap::new();
        if agreed && plan.has_moves() {
            match plan.apply(out).await {
                Ok(applied) => outcomes = applied,
                Err(error) => errors.push(error),
            }
        }
        is_done &= outcomes.values().all(|outcome| matches!(outcome, Outcome::Moved { .. }));
        if !out.is_json() && !outcomes.is_empty() {
            show_outcomes(plan, &outcomes, out);
        }
        reports.push(report(plan, &outcomes));
    }
    out.either(&json!({ "settings": reports }), || {});
    conclude(errors, is_done, out)
}

fn show_plan(plan: &Plan, out: &Out) {
    heading(&plan.place, out);
    for (name, fate) in &plan.fates {
        match fate {
            Fate::Move(movable) => row(out, Styled(GOOD, "move"), name, &movable.summary()),
            Fate::Governed => row(out, Styled(DIM, "keep"), name, "it is Belay already"),
            Fate::Disabled => row(out, Styled(DIM, "stay"), name, "it is disabled"),
            Fate::Stay(reason) => row(out, Styled(WARNING, "stay"), name, reason),
        }
    }
    if plan.has_moves() {
        let wrap_file = quoted(&plan.place.wrap_file());
        out.line(format_args!(
            "  They go behind the entry `{}`: belay run -c {}",
            plain(&plan.entry),
            plain(wrap_file)
        ));
        if plan.place.is_in_project() {
            out.line("  That entry has paths of this machine. If others share the file, do not commit the change.");
        }
    }
    out.line("");
}

fn show_outcomes(plan: &Plan, outcomes: &BTreeMap<String, Outcome>, out: &Out) {
    heading(&plan.place, out);
    let mut moved = 0;
    for (server, outcome) in outcomes {
        match outcome {
            Outcome::Moved { name, packs, contracts } => {
                let packs = packs.iter().map(|pack| format!("the {pack} pack"));
                let files = contracts.iter().map(|file| format!("contracts to review in {}", file.display()));
                let parts = Vec::from_iter([format!("as {name}__*")].into_iter().chain(packs).chain(files));
                row(out, Styled(GOOD, "moved"), server, &parts.join(", with "));
                moved += 1;
            }
            Outcome::Stayed { reason } => row(out, Styled(WARNING, "stayed"), server, reason),
        }
    }
    if moved > 0 {
        let (title, wrap_file) = (plan.place.host.title(), plain(quoted(&plan.place.wrap_file())));
        out.line(format_args!("  Moved {}. Restart {title}.", count(moved, "server")));
        out.line(format_args!("  Later, `belay show last -c {wrap_file}` shows what the agent did."));
    }
    out.line("");
}

fn report(plan: &Plan, outcomes: &BTreeMap<String, Outcome>) -> Value {
    let server = |(name, fate): (&String, &Fate)| {
        let report = match (outcomes.get(name), fate) {
            (Some(outcome), _) => json!(outcome),
            (None, Fate::Move(_)) => json!({ "status": "would_move" }),
            (None, Fate::Governed) => json!({ "status": "governed" }),
            (None, Fate::Disabled) => json!({ "status": "stayed", "reason": "it is disabled" }),
            (None, Fate::Stay(reason)) => json!({ "status": "stayed", "reason": reason }),
        };
        (name.clone(), report)
    };
    let mut report = json!(plan.place);
    report["entry"] = plan.entry.as_str().into();
    report["config"] = plan.place.wrap_file().to_string_lossy().into();
    report["servers"] = plan.fates.iter().map(server).collect();
    report
}

pub(super) fn nothing_found(host: Option<Host>) -> String {
    let host = host.map_or("any app", Host::title);
    format!("No MCP servers were found in the settings of {host}. For a project's settings, run this in its folder.")
}

pub(super) fn heading(place: &Place, out: &Out) {
    out.line(format_args!("{} {}", Styled(BOLD, format!("{}:", place.title())), plain(place.file.display())));
}

pub(super) fn row(out: &Out, status: Styled<&str>, server: &str, detail: &str) {
    let line = format!("  {status:<8} {:<16} {}", plain(server), plain(detail));
    out.line(line.trim_end());
}

pub(super) fn say(out: &Out, line: impl std::fmt::Display) {
    if !out.is_json() {
        out.line(line);
    }
}

/// Reports the errors last, since one file that cannot be used does not hold up the others.
pub(super) fn conclude(mut errors: Vec<Error>, is_done: bool, out: &Out) -> Result {
    errors.dedup_by_key(|error| error.to_string());
    let last = errors.pop();
    errors.iter().for_each(|error| out.error(error));
    last.map_or(Ok(is_done.into()), Err)
}
