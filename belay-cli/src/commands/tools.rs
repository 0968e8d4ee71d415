//! `belay tools`

use std::path::PathBuf;

use belay::{Code, Error, PinnedTool, Reference, RegisteredTool, Registration, Registry, json};

use crate::changes::DiffPrinter;
use crate::flags::{ByFlag, LedgerFlags};
use crate::output::{BOLD, DIM, GOOD, Out, Styled, WARNING, plain, relative};
use crate::result::{Answer, Result, invalid};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the registered tools, and those that the proxy has seen, with how any has changed
    List(LedgerFlags),
    /// Show a registered contract, its fingerprint and its author
    Describe {
        /// TOOL@VERSION, or TOOL for its latest version
        #[arg(value_name = "REF")]
        name: String,
        #[command(flatten)]
        ledger: LedgerFlags,
    },
    /// Keep contracts in the ledger for good, each under its exact version
    Register {
        /// Contract files, or SentinelMCP's tool definitions
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        by: ByFlag,
        #[command(flatten)]
        ledger: LedgerFlags,
    },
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
            let reader = ledger.reader().await?;
            let registry = reader.registry().await?;
            let pinned = reader.pinned_tools().await?;
            let data = json!({ "registered": registry.tools(), "pinned": pinned });
            out.either(&data, || list(&registry, &pinned, &ledger, out));
        }
        Args::Describe { name, ledger } => {
            let registry = ledger.reader().await?.registry().await?;
            let found =
                if name.contains('@') { registry.get(&name.parse::<Reference>()?) } else { registry.latest(&name) };
            let unknown = || format!("{name:?} is not registered; `belay tools list` shows what is");
            let tool = found.ok_or_else(|| Error::new(Code::ToolNotFound, unknown()))?;
            out.either(tool, || describe(tool, out));
        }
        Args::Register { files, by, ledger } => {
            let contracts = belay::load_contracts(&files)?;
            let person = by.person()?;
            if contracts.tools().len() == 0 {
                return Err(invalid("there is no contract to register; check the files"));
            }
            for warning in contracts.warnings() {
                out.warn(warning);
            }
            // A wrap file that was written by hand has no ledger until something is put there.
            if ledger.db.is_none() && ledger.config.config.exists() {
                ledger.wrap_file()?.ledger()?.open().await?.close().await?;
            }
            match ledger.operator(person).await?.register(&contracts).await {
                Ok(done) => out.either(&done, || {
                    for registration in &done {
                        registered(registration, out);
                    }
                }),
                Err(conflict) if conflict.code() == Code::ImmutableToolVersionConflict => {
                    out.error(&conflict);
                    return Ok(Answer::No);
                }
                Err(error) => return Err(error),
            }
        }
        Args::Accept { names, upstream, by, ledger } => {
            let operator = ledger.operator(by.person()?).await?;
            let mut tools = operator.pinned_tools().await?;
            tools.retain(|tool| {
                tool.changed_to.is_some() && upstream.as_ref().is_none_or(|upstream| *upstream == tool.upstream)
            });
            let mut chosen = Vec::new();
            for name in &names {
                let matching: Vec<_> = tools.iter().filter(|tool| tool.name == *name).collect();
                match matching[..] {
                    [only] => chosen.push(only),
                    [] => {
                        let message = format!(
                            "no change to {name:?} waits to be accepted; `belay tools list` shows those that do"
                        );
                        return Err(Error::new(Code::ToolNotFound, message));
                    }
                    _ => {
                        return Err(invalid(format!(
                            "{name:?} has changed on several servers; say which with --upstream"
                        )));
                    }
                }
            }
            for tool in &chosen {
                operator.accept_tool(tool).await?;
            }
            out.either(&chosen, || {
                for tool in &chosen {
                    changed(tool, "accepted", out);
                }
            });
        }
    }
    Ok(Answer::Yes)
}

fn registered(Registration { tool, already_registered, .. }: &Registration, out: &Out) {
    let state = if *already_registered { Styled(DIM, "already registered") } else { Styled(GOOD, "registered") };
    out.line(format_args!("{}: {state}, fingerprint {}", plain(&tool.reference), tool.fingerprint));
}

fn describe(tool: &RegisteredTool, out: &Out) {
    let field = |name: &str, text: String| out.line(format_args!("{:<13}{}", Styled(DIM, name), plain(text)));
    let names = [tool.reference.mcp_name(), tool.reference.plain_name()];
    field("tool", tool.reference.to_string());
    field("fingerprint", tool.fingerprint.to_string());
    field("registered", format!("by {} {}", tool.registered_by, relative(tool.registered_at)));
    field("over MCP", names.into_iter().flatten().collect::<Vec<_>>().join(" or "));
    out.pretty("", &tool.definition);
}

fn list(registry: &Registry, tools: &[PinnedTool], ledger: &LedgerFlags, out: &Out) {
    if !registry.tools().is_empty() {
        out.line(Styled(BOLD, "Registered"));
    } else if tools.is_empty() {
        return out.line("No tools are registered, and none have been seen yet. They are pinned when a host first lists or calls them.");
    }
    for versions in registry.tools().chunk_by(|a, b| a.reference.tool() == b.reference.tool()) {
        let tool = versions.first().map(|first| first.reference.tool()).unwrap_or_default();
        let versions: Vec<_> = versions.iter().map(|one| one.reference.version()).collect();
        out.line(format_args!("  {:<31} {}", plain(tool), plain(versions.join(", "))));
    }
    for group in tools.chunk_by(|a, b| a.upstream == b.upstream) {
        if let Some(first) = group.first() {
            out.line(Styled(BOLD, &first.upstream));
        }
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

/// Shows how a tool has changed. The diff is never truncated, since the part left out could hide an injected
/// instruction.
fn changed(tool: &PinnedTool, state: &str, out: &Out) {
    out.line(format_args!("  {:<31} {}", plain(&tool.name), Styled(WARNING, state)));
    let [pinned, offered] = [Some(&tool.pinned), tool.changed_to.as_ref()]
        .map(|side| serde_json::to_string_pretty(&side).unwrap_or_default());
    DiffPrinter { out, full: true }.text(&pinned, &offered);
}
