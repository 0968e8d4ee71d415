//! The `belay` command. It parses arguments and prints; the library decides.

mod changes;
mod commands;
mod config;
mod dry_runs;
mod eval;
mod flags;
mod http_tools;
mod ledger;
#[cfg(test)]
#[path = "../tests/manual/mod.rs"]
mod manual;
mod output;
mod own_files;
mod roots;
mod scratch;
mod server;
mod service;
mod signals;
#[cfg(test)]
mod surface;
mod telemetry;

use std::process::ExitCode;

use belay::{Code, Error};
use clap::Parser;
use tokio::runtime::Builder;

use crate::commands::Command;
use crate::output::Out;

/// Govern an MCP server, see what an agent did, and take it back.
#[derive(Parser)]
#[command(
    name = "belay",
    version,
    after_help = "Start with:  belay wrap --pack filesystem -- COMMAND FOLDER\n\n\
                  Exit codes: 0 done or sound; 1 ran, and the answer is no; 2 could not run."
)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// What a command that ran has to say.
#[derive(Clone, Copy)]
enum Answer {
    Yes,
    No,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

type Result<T = Answer> = std::result::Result<T, Error>;

/// An error in the flags, the files or the surroundings.
fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, message)
}

/// The URLs on the command line that have a password.
fn secret_args() -> impl Iterator<Item = String> {
    let args = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned());
    let values = args.map(|arg| match arg.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => value.to_owned(),
        _ => arg,
    });
    values.filter(|value| ledger::has_password(value))
}

/// An error may quote an argument, such as a URL that was put in the wrong place.
fn without_secrets(error: &Error) -> Error {
    Error::new(error.code(), secret_args().fold(error.to_string(), |message, url| message.replace(&url, "URL")))
}

fn run(cli: Cli, out: &Out) -> Result {
    let (mut runtime, _exporting) = match &cli.command {
        Command::Serve(args) => (Builder::new_multi_thread(), Some(telemetry::start(args.log)?)),
        // Its warnings would be of the faults that it causes on purpose.
        Command::Eval(_) => (Builder::new_current_thread(), None),
        command => {
            output::log_to_stderr(cli.json);
            let is_parallel = matches!(command, Command::Benchmark(_));
            (if is_parallel { Builder::new_multi_thread() } else { Builder::new_current_thread() }, None)
        }
    };
    let cannot = |error| invalid(format!("cannot start ({error}); check the limits on threads and open files"));
    let runtime = runtime.enable_all().build().map_err(cannot)?;
    let answer = runtime.block_on(cli.command.run(out));
    // A read of standard input may be pending, and would keep the runtime from ending.
    runtime.shutdown_background();
    answer
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let json = std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json");
        if !error.use_stderr() || (!json && secret_args().next().is_none()) {
            error.exit()
        }
        let message = error.to_string();
        Out::new(json).error(&without_secrets(&invalid(message.trim_start_matches("error: ").trim_end())));
        std::process::exit(2)
    });
    let out = Out::new(cli.json);
    match run(cli, &out).and_then(|answer| out.finish().map(|()| answer)) {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Err(error) => {
            out.error(&without_secrets(&error));
            ExitCode::from(2)
        }
    }
}
