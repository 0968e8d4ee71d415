//! `belay completions`

use belay::json;
use clap_complete::Shell;

use crate::output::Out;
use crate::result::Answer;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut belay: clap::Command, out: &Out) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut belay, "belay", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.either(&json!({ "shell": args.shell.to_string(), "script": script }), || out.line(script.trim_end()));
    Answer::Yes
}
