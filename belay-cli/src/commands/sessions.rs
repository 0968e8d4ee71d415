//! `belay sessions`

use belay::{Summary, json};

use crate::flags::{LedgerFlags, ScopeFlag};
use crate::output::{BAD, BOLD, DIM, Out, PLAIN, Styled, WARNING, count, plain, relative};
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many to list, newest first
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// List only those that wait for a person, however old
    #[arg(long)]
    attention: bool,
    #[command(flatten)]
    scope: ScopeFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let reader = args.ledger.operator(args.scope.reader()?).await?;
    let busy = out.busy("reading");
    let sessions = reader.sessions().await?;
    let mut rows = Vec::new();
    let mut unread = sessions.iter();
    while rows.len() < args.limit
        && let Some(listed) = unread.next()
    {
        let summary = reader.summary(&listed.id).await;
        if !args.attention || summary.as_ref().map_or(true, Summary::needs_attention) {
            rows.push((listed, summary));
        }
    }
    let halts = reader.halts().await?;
    drop(busy);
    for halt in &halts {
        out.warn(super::halt::describe(halt));
    }

    let data = rows.iter().map(|(listed, summary)| {
        summary.as_ref().map_or_else(|error| json!({ "id": listed.id, "error": error }), |summary| json!(summary))
    });
    out.either(&data.collect::<Vec<_>>(), || {
        if let Some(scope) = args.scope.scope.as_ref().filter(|_| sessions.is_empty()) {
            return out.line(format_args!("No session has the scope {}.", plain(scope)));
        }
        if sessions.is_empty() {
            return out.line("There are no sessions yet. One starts when a host runs `belay run`.");
        }
        if rows.is_empty() && args.attention {
            return out.line("No session needs attention.");
        }
        let names = rows.iter().filter_map(|(_, summary)| summary.as_ref().ok()?.name.as_ref());
        // The column is left out if no session has a name.
        let width = names.map(|name| name.len().max("NAME".len()) + 2).max().unwrap_or_default();
        let name_heading = if width > 0 { "NAME" } else { "" };
        out.line(Styled(
            DIM,
            format!(
                "{:<20}{name_heading:<width$}{:<18}{:<16}{:>6}{:>9}{:>8}  STATE",
                "SESSION", "LAST ACTIVE", "AGENT", "CALLS", "CHANGES", "UNDONE"
            ),
        ));
        for (listed, summary) in &rows {
            let name = plain(summary.as_ref().ok().and_then(|summary| summary.name.as_deref()).unwrap_or_default());
            let start = format!("{:<20}{name:<width$}{:<18}", Styled(BOLD, &listed.id), relative(listed.updated));
            match summary {
                Ok(summary) => {
                    let Summary { initiated_by, steps, committed, compensated, .. } = summary;
                    out.line(
                        format!(
                            "{start}{:<15} {steps:>6}{committed:>9}{compensated:>8}  {}",
                            plain(initiated_by),
                            state(summary)
                        )
                        .trim_end(),
                    );
                }
                Err(error) => out.line(format_args!("{start}{}", Styled(BAD, error))),
            }
        }
        if let Some(doubtful) = rows
            .iter()
            .filter_map(|(_, summary)| summary.as_ref().ok())
            .find(|summary| steps_in_doubt(summary) + summary.lost_undos.len() + summary.stale_undos.len() > 0)
        {
            out.line(format_args!("To settle what has no known outcome: belay resolve {}", doubtful.id));
        }
        if unread.len() > 0 {
            out.line(Styled(DIM, format!("... and {}; --limit shows more", count(unread.len(), "older session"))));
        }
    });
    Ok(rows.iter().all(|(_, summary)| summary.is_ok()).into())
}

/// A step under an open permit has no outcome either, but its caller is still expected to give one.
fn steps_in_doubt(summary: &Summary) -> usize {
    summary.unsettled.iter().filter(|step| !summary.open_permits.contains(step)).count()
}

fn state(summary: &Summary) -> String {
    let in_doubt = steps_in_doubt(summary);
    let notes = [
        (summary.scope.is_some(), PLAIN, format!("scope {}", summary.scope.as_deref().unwrap_or_default())),
        (in_doubt > 0, BAD, format!("{} with no known outcome", count(in_doubt, "step"))),
        (!summary.open_permits.is_empty(), DIM, count(summary.open_permits.len(), "open permit")),
        (
            !summary.lost_undos.is_empty(),
            BAD,
            format!("{} with no known outcome", count(summary.lost_undos.len(), "undo call")),
        ),
        (
            !summary.stale_undos.is_empty(),
            BAD,
            format!("{} sent late by a stalled rewind", count(summary.stale_undos.len(), "undo call")),
        ),
        (summary.pending_approvals > 0, WARNING, format!("{} pending", count(summary.pending_approvals, "approval"))),
        (summary.fenced, DIM, "fenced".into()),
        (summary.closed, DIM, "closed".into()),
    ];
    notes
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, style, note)| Styled(style, note).to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
