//! `belay verify`

use std::path::PathBuf;

use belay::{Check, Code, Governor, json};

use crate::flags::LedgerFlags;
use crate::output::{BAD, GOOD, Out, Styled, WARNING, count, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The ledger: a file or a postgres:// URL [default: the wrap file's]
    #[arg(value_name = "DB", conflicts_with = "db")]
    path: Option<PathBuf>,
    /// A checkpoint, whose sessions must all be there and may only have grown
    #[arg(long, value_name = "FILE", requires = "pubkey")]
    checkpoint: Option<PathBuf>,
    /// The public key of the checkpoint's signer
    #[arg(long, value_name = "FILE", requires = "checkpoint")]
    pubkey: Option<PathBuf>,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(mut args: Args, out: &Out) -> Result {
    args.ledger.db = args.path.or(args.ledger.db);
    let governor = Governor::builder().store(args.ledger.store().await?).build()?;
    let load = |(file, key)| belay::load_checkpoint(file, belay::load_public_key(key)?);
    let checkpoint = match args.checkpoint.zip(args.pubkey).map(load).transpose() {
        Err(error) if error.code() == Code::SignatureInvalid => {
            out.error(&error);
            return Ok(Answer::No);
        }
        other => other?,
    };
    let found = governor.verify_with(checkpoint.as_ref(), out.counting("verifying", "events")).await?;

    let mut data = json!(found);
    data["sound"] = found.is_sound().into();
    data["blind_spot"] = found.blind_spot().into();
    if let Some(checkpoint) = &checkpoint {
        data["checkpoint"] = json!({ "sessions": checkpoint.heads().len(), "signed_at": checkpoint.signed_at() });
    }
    out.either(&data, || {
        out.line(format_args!("{} in {}", count(found.events, "event"), count(found.sessions, "session")));
        if let Some(checkpoint) = &checkpoint {
            let sessions = count(checkpoint.heads().len(), "session");
            out.line(format_args!("against a checkpoint of {sessions}, signed at {}", checkpoint.signed_at()));
        }
        if found.steps_erased + found.sessions_pruned > 0 {
            let (steps, sessions) = (count(found.steps_erased, "step"), count(found.sessions_pruned, "session"));
            out.line(format_args!("{steps} of these erased, and {sessions} removed whole"));
        }
        for erasure in &found.erasures {
            let steps = count(erasure.steps, "step");
            let removed = match erasure.sessions_removed {
                0 => String::new(),
                sessions => format!(", with {} whole", count(sessions, "session")),
            };
            out.line(format_args!("  {}: {} erased {steps}{removed}", erasure.at, plain(&erasure.by)));
        }
        let fault = |check| found.faults.iter().find(|fault| fault.check == check);
        let checks = [Check::Chain, Check::Coherence, Check::Blobs];
        for check in checks.into_iter().chain(checkpoint.as_ref().map(|_| Check::Checkpoint)) {
            match fault(check) {
                Some(fault) => out.line(format_args!("{check}: {}\n  {}", Styled(BAD, "FAILED"), plain(fault))),
                None if fault(Check::Chain).is_some() => {
                    out.line(format_args!("{check}: {}", Styled(WARNING, "not checked past the break")))
                }
                None => out.line(format_args!("{check}: {}", Styled(GOOD, "OK"))),
            }
        }
        if let Some(blind_spot) = found.blind_spot() {
            out.line(format_args!("{}: {}\n  {blind_spot}", Check::Checkpoint, Styled(WARNING, "none given")));
        }
    });
    Ok(found.is_sound().into())
}
