//! `belay checkpoint`

use std::path::PathBuf;

use belay::json;

use crate::flags::LedgerFlags;
use crate::output::{Out, count, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The private key, from `belay keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where the checkpoint goes; it must not exist
    #[arg(short, long, value_name = "FILE", alias = "output")]
    out: PathBuf,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let key = belay::load_signing_key(&args.key)?;
    let checkpoint = args.ledger.reader().await?.checkpoint(&key, &args.out).await?;
    let file = args.out.display().to_string();
    let sessions = checkpoint.heads().len();
    let data = json!({
        "file": file, "public_key": key.public_key(), "sessions": sessions, "signed_at": checkpoint.signed_at(),
    });
    out.either(&data, || {
        out.line(format_args!("Signed the heads of {} with key {}.", count(sessions, "session"), key.public_key()));
        out.line(format_args!("Wrote {}. Keep it where those who can write the ledger cannot.", plain(&file)));
    });
    Ok(Answer::Yes)
}
