//! `belay draft-contracts`

use std::fs::File;
use std::io::Write as _;
use std::path::PathBuf;

use belay::json;

use crate::config::Config;
use crate::flags::{ConfigFlag, ServerFlags};
use crate::output::{Out, count, plain};
use crate::paths::{absolute, unwritable};
use crate::result::{Answer, Result};
use crate::survey;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write to this new file instead of standard output
    #[arg(short, long, value_name = "FILE", alias = "output")]
    out: Option<PathBuf>,
    /// Which of the wrap file's `servers` to ask
    #[arg(long, conflicts_with_all = ["dir", "command", "url", "line"])]
    name: Option<String>,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut config = Config::default();
    match args.server.server()? {
        Some(server) => {
            config.upstream = server;
            config.folder = absolute(".")?;
        }
        None => config = args.config.load()?,
    }
    let tools = config.server(args.name.as_deref())?.survey(out).await?.tools;
    let text = survey::draft(tools.clone(), out).await;

    // A file that exists may hold somebody's edits, and is never replaced by a draft.
    if let Some(path) = &args.out {
        File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| unwritable(path, &error))?;
    }
    out.either(&json!({ "tools": tools.len(), "yaml": text }), || match &args.out {
        Some(path) => out.line(format_args!(
            "Drafted {} in {}. Read them before you use them.",
            count(tools.len(), "contract"),
            plain(path.display())
        )),
        None => out.line(text.trim_end()),
    });
    Ok(Answer::Yes)
}
