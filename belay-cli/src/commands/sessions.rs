//! `belay sessions`

use belay::{Summary, json};

use crate::Result;
use crate::flags::LedgerFlags;
use crate::output::{BAD, BOLD, DIM, Out, Styled, WARY, count, plain, relative};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many to list, newest first
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let reader = args.ledger.reader().await?;
    let busy = out.busy("reading");
    let sessions = reader.sessions().await?;
    let mut rows = Vec::new();
    for listed in sessions.iter().take(args.limit) {
        rows.push((listed, reader.summary(&listed.id).await));
    }
    drop(busy);

    let data = rows.iter().map(|(listed, summary)| {
        summary.as_ref().map_or_else(|error| json!({ "id": listed.id, "error": error }), |summary| json!(summary))
    });
    out.either(&data.collect::<Vec<_>>(), || {
        if sessions.is_empty() {
            return out.line("There are no sessions yet. One starts when a host runs `belay run`.");
        }
        out.line(Styled(
            DIM,
            format!(
                "{:<20}{:<18}{:<16}{:>6}{:>9}{:>8}  STATE",
                "SESSION", "LAST ACTIVE", "AGENT", "CALLS", "CHANGES", "UNDONE"
            ),
        ));
        for (listed, summary) in &rows {
            let start = format!("{:<20}{:<18}", Styled(BOLD, &listed.id), relative(listed.updated));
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
        if sessions.len() > rows.len() {
            out.line(Styled(
                DIM,
                format!("... and {}; --limit shows more", count(sessions.len() - rows.len(), "older session")),
            ));
        }
    });
    Ok(rows.iter().all(|(_, summary)| summary.is_ok()).into())
}

fn state(summary: &Summary) -> String {
    let notes = [
        (
            !summary.unsettled.is_empty(),
            BAD,
            format!("{} with no known outcome", count(summary.unsettled.len(), "step")),
        ),
        (summary.pending_approvals > 0, WARY, format!("{} pending", count(summary.pending_approvals, "approval"))),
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
