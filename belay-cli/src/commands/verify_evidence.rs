//! `belay verify-evidence`

use std::path::PathBuf;

use belay::{BundleStatement, BundleVerification, Check, json};

use crate::Result;
use crate::output::{BAD, GOOD, Out, Styled, WARY, count, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The bundle; its blobs are looked for in FILE.blobs
    file: PathBuf,
    /// The signer's public key, from somewhere that you trust
    #[arg(long, value_name = "FILE")]
    pubkey: Option<PathBuf>,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let trusted = args.pubkey.as_ref().map(belay::load_public_key).transpose()?;
    let found = belay::verify_bundle_file(&args.file, trusted, out.counting("verifying", "bytes"))?;

    let mut data = json!(found);
    (data["sound"], data["authentic"]) = (found.is_sound().into(), found.is_authentic().into());
    out.either(&data, || show(&found, out));
    if trusted.is_none() {
        out.warn("no trusted key was given, so nothing shows who signed this bundle; give the signer's with --pubkey");
    }
    Ok(found.is_sound().into())
}

fn show(found: &BundleVerification, out: &Out) {
    for stage in BundleVerification::STAGES {
        let name = if *stage == Check::SummaryMismatch { "summary".into() } else { stage.to_string() };
        if found.failure.as_ref().is_some_and(|failure| failure.stage == *stage) {
            out.line(format_args!("{name}: {}", Styled(BAD, "FAILED")));
            return out.line(Styled(BAD, found));
        }
        let state = match stage {
            Check::Signature if found.trusted_key.is_none() => Styled(WARY, "fits the bundle's own key".into()),
            Check::Blobs if found.blobs_missing > 0 => {
                Styled(WARY, format!("{} OK, {} missing and not checked", found.blobs_checked, found.blobs_missing))
            }
            _ => Styled(GOOD, "OK".into()),
        };
        out.line(format_args!("{name}: {state}"));
    }
    let BundleStatement { event_count, initiated_by, on_behalf_of, session_id, signed_at, .. } = &found.statement;
    let agent = initiated_by.as_ref().map_or_else(String::new, |agent| format!(", by {agent}"));
    let person = on_behalf_of.as_ref().map_or_else(String::new, |person| format!(" for {person}"));
    let events = count(event_count, "event");
    out.line(plain(format_args!("{events} of session {session_id}{agent}{person}, signed at {signed_at}")));
    out.line(Styled(if found.is_authentic() { GOOD } else { WARY }, found));
}
