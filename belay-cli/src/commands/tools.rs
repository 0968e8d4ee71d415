//! `belay tools`

use belay::{Code, Error, PinnedTool};

use crate::changes::Painter;
use crate::flags::{ByFlag, LedgerFlags};
use crate::output::{BOLD, DIM, Out, Styled, WARY, plain, relative};
use crate::{Answer, Result, invalid};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the tools that the proxy has seen, and how any has changed
    List(LedgerFlags),
    /// Trust what these tools have changed to, so that they can be called again
    Accept {
        /// The tools
        #[arg(required = true, value_name = "TOOL")]
        names: Vec<String>,
        /// Whose tools, if several servers share the ledger, as `belay tools list` names it
        #[arg(long, value_name = "SERVER")]
        upstream: Option<String>,
        #[command(flatten)]
        by: ByFlag,
        #[command(flatten)]
        ledger: LedgerFlags,
    },
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    match args {
        Args::List(ledger) => {
            let tools = ledger.reader().await?.pinned_tools().await?;
            out.either(&tools, || list(&tools, &ledger, out));
        }
        Args::Accept { names, upstream, by, ledger } => {
            let operator = ledger.operator(by.person()?).await?;
            let mut tools = operator.pinned_tools().await?;
            tools.retain(|tool| {
                tool.changed_to.is_some() && upstream.as_ref().is_none_or(|upstream| *upstream == tool.upstream)
            });
            let chosen =
                names.iter().map(|name| match tools.iter().filter(|tool| tool.name == *name).collect::<Vec<_>>()[..] {
                    [only] => Ok(only),
                    [] => Err(Error::new(
                        Code::ToolNotFound,
                        format!("no change to {name:?} waits to be accepted; `belay tools list` shows those that do"),
                    )),
                    _ => Err(invalid(format!("{name:?} has changed on several servers; say which with --upstream"))),
                });
            let chosen = chosen.collect::<Result<Vec<_>>>()?;
            for tool in &chosen {
                operator.accept_tool(tool).await?;
            }
            out.either(&chosen, || chosen.iter().for_each(|tool| changed(tool, "accepted", out)));
        }
    }
    Ok(Answer::Yes)
}

fn list(tools: &[PinnedTool], ledger: &LedgerFlags, out: &Out) {
    if tools.is_empty() {
        return out.line("No tools have been seen yet. They are pinned when a host first lists or calls them.");
    }
    for group in tools.chunk_by(|a, b| a.upstream == b.upstream) {
        group.iter().take(1).for_each(|first| out.line(Styled(BOLD, &first.upstream)));
        for tool in group {
            let since = tool.accepted_by.as_ref().map_or_else(|| "pinned".into(), |by| format!("accepted by {by}"));
            match tool.changed_to {
                Some(_) => changed(tool, "changed, and refused until accepted", out),
                None => out.line(format_args!(
                    "  {:<31} {}",
                    plain(&tool.name),
                    Styled(DIM, format!("{since} {}", relative(tool.pinned_at)))
                )),
            }
        }
    }
    if tools.iter().any(|tool| tool.changed_to.is_some()) {
        out.line(format_args!("\nIf a change is one that you expect: belay tools accept TOOL{}", plain(ledger.hint())));
    }
}

/// The difference is shown whole, since what is hidden in a description is the danger.
fn changed(tool: &PinnedTool, state: &str, out: &Out) {
    out.line(format_args!("  {:<31} {}", plain(&tool.name), Styled(WARY, state)));
    let [pinned, offered] = [Some(&tool.pinned), tool.changed_to.as_ref()]
        .map(|side| serde_json::to_string_pretty(&side).unwrap_or_default());
    Painter { out, full: true }.text(&pinned, &offered);
}
