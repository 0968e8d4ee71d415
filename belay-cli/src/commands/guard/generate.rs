//! `belay guard contract generate`

use std::path::PathBuf;

use belay_guard::Draft;

use crate::output::{Out, plain};
use crate::result::{Answer, Result, invalid};
use crate::signals::unless_stopped;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write the draft
    #[arg(short, long, value_name = "FILE", default_value = "contracts/generated-draft.yaml")]
    output: PathBuf,
    /// How the server is reached
    #[arg(long, default_value = "streamable-http", value_parser = ["streamable-http", "stdio"])]
    transport: String,
    /// What reports call the server
    #[arg(long, default_value = "discovered-mcp")]
    name: String,
    /// The server's MCP endpoint
    #[arg(long)]
    url: Option<String>,
    /// The server's command, with `--transport stdio`
    #[arg(long)]
    command: Option<String>,
    /// An argument of the command; may repeat
    #[arg(long = "arg", value_name = "ARG", allow_hyphen_values = true)]
    args: Vec<String>,
    /// The command's working directory
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<String>,
    /// The variable that holds a bearer token
    #[arg(long, value_name = "NAME")]
    bearer_token_env: Option<String>,
    /// Give the identity's process the variable CHILD, with the value of SOURCE; may repeat
    #[arg(long, value_name = "CHILD=SOURCE")]
    identity_env: Vec<String>,
    /// The same, for every identity
    #[arg(long, value_name = "CHILD=SOURCE")]
    server_env: Vec<String>,
    /// Mark tools as `read_only` by their names
    #[arg(long)]
    infer_read_only: bool,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut draft = match (args.transport.as_str(), &args.url, &args.command) {
        ("stdio", _, Some(command)) => Draft::stdio(&args.name, command, &args.args, args.cwd.as_deref()),
        ("streamable-http", Some(url), _) => Draft::http(&args.name, url),
        _ => return Err(invalid("no server is named; give --url, or --transport stdio and --command")),
    };
    if let Some(name) = &args.bearer_token_env {
        draft = draft.bearer_token_env(name);
    }
    for pair in &args.identity_env {
        let (child, source) = split_variable(pair)?;
        draft = draft.identity_env(child, source);
    }
    for pair in &args.server_env {
        let (child, source) = split_variable(pair)?;
        draft = draft.server_env(child, source);
    }
    let notes = unless_stopped(draft.infer_read_only(args.infer_read_only).write(&args.output)).await?;
    out.either(&belay::json!({ "output": args.output.to_string_lossy(), "notes": notes }), || {
        out.line(format_args!("The draft is in {}", plain(args.output.display())));
        for note in &notes {
            out.line(plain(note));
        }
    });
    Ok(Answer::Yes)
}

/// Splits `CHILD=SOURCE`.
fn split_variable(pair: &str) -> Result<(&str, &str)> {
    let names = pair.split_once('=').filter(|(child, _)| !child.is_empty());
    names.ok_or_else(|| invalid("a variable has no source; write it as CHILD=SOURCE"))
}
