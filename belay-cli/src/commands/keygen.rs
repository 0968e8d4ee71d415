//! `belay keygen`

use std::path::PathBuf;

use belay::json;

use crate::output::{Out, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the private key goes; the public key goes to PATH.pub
    path: PathBuf,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let key = belay::create_signing_key(&args.path)?.public_key();
    let private = args.path.display().to_string();
    let public = format!("{}.pub", args.path.display());
    out.either(&json!({ "private_key_file": private, "public_key_file": public, "public_key": key }), || {
        out.line(format_args!(
            "Wrote {}. Keep it from the agent, and from all who can write the ledger.",
            plain(&private)
        ));
        out.line(format_args!("Wrote {}. Give it to those who verify: {key}", plain(&public)));
    });
    Ok(Answer::Yes)
}
