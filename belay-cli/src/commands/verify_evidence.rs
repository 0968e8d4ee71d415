//! `belay verify-evidence`

use std::path::PathBuf;

use belay::{BundleStatement, BundleVerification, Check, json};

use crate::output::{BAD, GOOD, Out, Styled, WARNING, count, plain};
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The bundle; its blobs are looked for in FILE.blobs
    file: PathBuf,
    /// The signer's public key, from somewhere that you trust
    #[arg(long, value_name = "FILE")]
    pubkey: Option<PathBuf>,
    /// Pass a bundle that only agrees with itself, though anyone could have signed it
    #[arg(long, conflicts_with = "pubkey")]
    allow_unknown_signer: bool,
    /// Pass a bundle without all of its blobs, though what they held is then not shown
    #[arg(long)]
    allow_missing_blobs: bool,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let trusted = args.pubkey.as_ref().map(belay::load_public_key).transpose()?;
    let found = belay::verify_bundle_file(&args.file, trusted, out.counting("verifying", "bytes"))?;

    let mut data = json!(found);
    data["sound"] = found.is_sound().into();
    data["authentic"] = found.is_authentic().into();
    out.either(&data, || show(&found, out));

    let lacks_signer = trusted.is_none() && !args.allow_unknown_signer;
    if lacks_signer {
        out.warn(
            "no trusted key was given, so nothing shows who signed this bundle; give the signer's with --pubkey, \
             or accept that with --allow-unknown-signer",
        );
    }
    let lacks_blobs = found.blobs_missing > 0 && !args.allow_missing_blobs;
    if lacks_blobs {
        out.warn(format_args!(
            "the bundle is missing {}; copy its folder to {}.blobs, or accept that with --allow-missing-blobs",
            count(found.blobs_missing, "blob"),
            args.file.display()
        ));
    }
    Ok((found.is_sound() && !lacks_signer && !lacks_blobs).into())
}

fn show(found: &BundleVerification, out: &Out) {
    for stage in BundleVerification::STAGES {
        let name = if *stage == Check::SummaryMismatch { "summary".into() } else { stage.to_string() };
        if found.failure.as_ref().is_some_and(|failure| failure.stage == *stage) {
            out.line(format_args!("{name}: {}", Styled(BAD, "FAILED")));
            return out.line(Styled(BAD, found));
        }
        let state = match stage {
            Check::Signature if found.trusted_key.is_none() => Styled(WARNING, "fits the bundle's own key".into()),
            Check::Blobs if found.blobs_missing > 0 => {
                Styled(WARNING, format!("{} OK, {} missing and not checked", found.blobs_checked, found.blobs_missing))
            }
            Check::Blobs if found.blobs_withheld > 0 => {
                Styled(GOOD, format!("OK, with {} of sealed values withheld", count(found.blobs_withheld, "blob")))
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
    out.line(Styled(if found.is_authentic() { GOOD } else { WARNING }, found));
}
