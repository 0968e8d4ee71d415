//! `belay verify`

use std::path::PathBuf;

use belay::{Check, Governor, json};

use crate::Result;
use crate::flags::LedgerFlags;
use crate::output::{BAD, GOOD, Out, Styled, WARY, count, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The ledger: a file or a postgres:// URL [default: the wrap file's]
    #[arg(value_name = "DB", conflicts_with = "db")]
    path: Option<PathBuf>,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(mut args: Args, out: &Out) -> Result {
    args.ledger.db = args.path.or(args.ledger.db);
    let governor = Governor::builder().store(args.ledger.store().await?).build()?;
    let busy = out.busy("verifying");
    let found = governor.verify().await?;
    drop(busy);

    let mut data = json!(found);
    data["sound"] = found.is_sound().into();
    out.either(&data, || {
        out.line(format_args!("{} in {}", count(found.events, "event"), count(found.sessions, "session")));
        let fault = |check| found.faults.iter().find(|fault| fault.check == check);
        for check in [Check::Chain, Check::Coherence, Check::Blobs] {
            match fault(check) {
                Some(fault) => out.line(format_args!("{check}: {}\n  {}", Styled(BAD, "FAILED"), plain(fault))),
                None if fault(Check::Chain).is_some() => {
                    out.line(format_args!("{check}: {}", Styled(WARY, "not checked past the break")))
                }
                None => out.line(format_args!("{check}: {}", Styled(GOOD, "OK"))),
            }
        }
    });
    Ok(found.is_sound().into())
}
