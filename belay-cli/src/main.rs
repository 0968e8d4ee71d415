//! The `belay` command. It parses arguments and prints; the library decides.

mod agent_session;
mod call_args;
mod changes;
mod commands;
mod config;
mod dry_runs;
mod eval;
mod flags;
mod history;
mod hosts;
mod http_tools;
mod ledger;
mod ledgers;
mod logins;
#[cfg(test)]
mod manual;
mod output;
mod overlay;
mod own_files;
mod paths;
mod prompt;
mod result;
mod roots;
mod scratch;
mod server;
mod service;
mod signals;
#[cfg(test)]
mod surface;
mod survey;
mod telemetry;
mod upstreams;
mod variables;
mod wrapped;

use std::process::ExitCode;

use belay::Error;
use clap::Parser as _;
use tokio::runtime::Builder;

use crate::commands::{Cli, Command};
use crate::output::Out;
use crate::result::{Answer, Result, invalid};

/// The URLs on the command line that have a password.
fn secret_args() -> impl Iterator<Item = String> {
    let args = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned());
    let values = args.map(|arg| match arg.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => value.to_owned(),
        _ => arg,
    });
    values.filter(|value| ledger::has_password(value))
}

/// Redacts URLs that have a password. An error may quote an argument, such as a URL that was put in the wrong place.
fn without_secrets(error: &Error) -> Error {
    let mut message = error.to_string();
    for url in secret_args() {
        message = message.replace(&url, "URL");
    }
    Error::new(error.code(), message)
}

fn run(cli: Cli, out: &Out) -> Result {
    let (mut runtime, _export_guard) = match &cli.command {
        Command::Serve(args) => (Builder::new_multi_thread(), Some(telemetry::start(args.log)?)),
        // `eval` logs nothing, since the only warnings would be about the faults that it injects.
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
