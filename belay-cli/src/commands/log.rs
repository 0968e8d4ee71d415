//! `belay log`

use belay::exact::Json;
use belay::search::{FoundStep, Query};
use belay::{Escaped, StepStatus, Timestamp};

use super::show::{arguments, status_word};
use crate::flags::{self, LedgerFlags, ScopeFlag};
use crate::output::{BOLD, DIM, Out, Styled, brief, escape_for_terminal, exact, plain};
use crate::result::{Answer, Result, invalid};

/// The first page is small, so that it comes at once. Later ones grow, since each reads its sessions again.
const FIRST_PAGE: usize = 100;
const PAGE_MAX: usize = 100_000;
const CSV_COLUMNS: [&str; 11] =
    ["at", "session", "step", "agent", "on_behalf_of", "tool", "status", "arguments", "detail", "scope", "redoes"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only steps from then on: a span such as 2h, a date, or a time
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    since: Option<Timestamp>,
    /// Only steps before then
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    until: Option<Timestamp>,
    /// Only this agent's steps
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    scope: ScopeFlag,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only steps that stand so, such as read, changed, undone, paused, refused, failed or unknown
    #[arg(long, value_parser = status)]
    status: Option<StepStatus>,
    /// Only steps whose data holds this text, in upper or lower case
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// Stop after this many steps, oldest first [default: all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    ledger: LedgerFlags,
}

/// Takes the words that the table prints, and the names that JSON has.
fn status(text: &str) -> std::result::Result<StepStatus, String> {
    use StepStatus::*;
    let all = [
        Read,
        Undoable,
        Irreversible,
        Compensated,
        UndoUnfinished,
        Replayed,
        Paused,
        Refused,
        Failed,
        InFlight,
        Indeterminate,
    ];
    let word = |status: StepStatus| status_word(status).1.replace(' ', "-");
    let found = all.into_iter().find(|status| word(*status) == text.replace(' ', "-") || status.to_string() == text);
    found.ok_or_else(|| format!("use one of {}", all.map(word).join(", ")))
}

impl Args {
    fn query(&self) -> Query {
        let mut query = Query::new().since(self.since.unwrap_or_default());
        if let Some(until) = self.until {
            query = query.until(until);
        }
        if let Some(agent) = &self.agent {
            query = query.agent(agent);
        }
        if let Some(scope) = &self.scope.scope {
            query = query.scope(scope);
        }
        if let Some(tool) = &self.tool {
            query = query.tool(tool);
        }
        if let Some(status) = self.status {
            query = query.status(status);
        }
        if let Some(text) = &self.grep {
            query = query.text(text);
        }
        query
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let reader = args.ledger.reader().await?;
    let limit = args.limit.unwrap_or(usize::MAX);
    let mut query = args.query();
    let mut page_size = FIRST_PAGE;
    let mut listed = 0;
    let mut as_json = Vec::new();
    if args.csv {
        out.line(csv_row(CSV_COLUMNS)?);
    }
    while listed < limit && !out.has_failed() {
        let page = reader.find_steps(query.clone().limit(page_size.min(limit - listed))).await?;
        for found in &page.items {
            let call_args = reader.step_args(&found.step).await?;
            if out.is_json() {
                let mut entry = exact(found);
                entry["args"] = call_args;
                as_json.push(entry);
            } else if args.csv {
                out.line(csv_row(cells(found, &call_args))?);
            } else {
                print_row(found, &call_args, listed == 0, out);
            }
            listed += 1;
        }
        let Some(next) = page.next else { break };
        query = query.after(next);
        page_size = PAGE_MAX.min(page_size * 10);
    }
    out.either(&as_json, || {
        if listed == 0 && !args.csv {
            out.line("No step matches.");
        }
    });
    Ok(Answer::Yes)
}

fn print_row(FoundStep { session, initiated_by, scope, step, .. }: &FoundStep, args: &Json, is_first: bool, out: &Out) {
    if is_first {
        out.line(Styled(
            DIM,
            format!("{:<21}{:<19}{:>5}  {:<16}{:<11}CALL", "TIME (UTC)", "SESSION", "STEP", "AGENT", "STATUS"),
        ));
    }
    let time: String = step.at.to_string().replace('T', " ").chars().take("2026-03-01 14:00:00".len()).collect();
    let (style, word) = status_word(step.status);
    let args = if step.erased { Styled(DIM, "(erased)".into()) } else { plain(brief(arguments(args), 70)) };
    let row = format!(
        "{time}  {:<19}{:>5}  {:<15} {:<10} {} {args}",
        plain(session),
        step.step,
        plain(initiated_by),
        Styled(style, word),
        Styled(BOLD, &step.tool)
    );
    let scope = scope.as_ref().map(|scope| format!("scope {scope}"));
    let notes: Vec<_> = scope.into_iter().chain(step.redoes.map(|undone| format!("redoes step {undone}"))).collect();
    if notes.is_empty() {
        out.line(row.trim_end());
    } else {
        out.line(format_args!("{}  {}", row.trim_end(), Styled(DIM, format!("({})", notes.join("; ")))));
    }
}

fn cells(FoundStep { session, initiated_by, on_behalf_of, scope, step, .. }: &FoundStep, args: &Json) -> [String; 11] {
    [
        step.at.to_string(),
        session.to_string(),
        step.step.to_string(),
        initiated_by.clone(),
        on_behalf_of.clone().unwrap_or_default(),
        step.tool.to_string(),
        step.status.to_string(),
        if step.erased { "erased".into() } else { escape_for_terminal(&args.to_string()) },
        step.detail.clone().unwrap_or_default(),
        scope.clone().unwrap_or_default(),
        step.redoes.map(|undone| undone.to_string()).unwrap_or_default(),
    ]
}

/// Every cell is quoted, so that a spreadsheet that splits at semicolons or tabs finds no new cell inside one.
fn csv_row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    let cells = cells.into_iter().map(|cell| as_text(&Escaped(cell.as_ref()).to_string()));
    writer.write_record(cells).map_err(|error| invalid(error.to_string()))?;
    let row = writer.into_inner().map_err(|error| invalid(error.to_string()))?;
    Ok(String::from_utf8_lossy(&row).trim_end().to_owned())
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}
