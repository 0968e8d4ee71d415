//! `belay verify-export`

use std::path::PathBuf;

use belay::{Code, Export, json};

use crate::flags::{LedgerFlags, find_session};
use crate::output::{Out, count, plain};
use crate::result::{Answer, Result};
use crate::signals::unless_stopped;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// The private key, from `belay keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where the bundle goes; its blobs go to FILE.blobs
    #[arg(short, long, value_name = "FILE", alias = "output")]
    out: PathBuf,
    /// Include secrets and the contents of files, still sealed
    #[arg(long)]
    with_sealed: bool,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let key = belay::load_signing_key(&args.key)?;
    let operator = args.ledger.reader().await?;
    let export = async {
        let session = find_session(&operator, &args.session).await?;
        let export = Export::new(session, key.clone());
        let export = if args.with_sealed { export.with_sealed_values() } else { export };
        operator.export_with(export, &args.out, out.counting("exporting", "events")).await
    };
    let statement = match unless_stopped(export).await {
        Err(error) if error.code() == Code::LedgerIntegrityError => {
            out.error(&error);
            return Ok(Answer::No);
        }
        other => other?,
    };
    let file = args.out.display().to_string();
    out.either(&json!({ "file": file, "public_key": key.public_key(), "statement": statement }), || {
        let events = count(statement.event_count, "event");
        let file = plain(&file);
        out.line(format_args!("Signed {events} of session {} with key {}.", statement.session_id, key.public_key()));
        out.line(format_args!(
            "Wrote {file} and {file}.blobs. They hold the session's arguments, snapshots and results."
        ));
    });
    Ok(Answer::Yes)
}
