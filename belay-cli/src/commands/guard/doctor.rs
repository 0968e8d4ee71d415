//! `belay guard doctor`

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;

use belay::{Value, json};
use belay_guard::Contract;

use crate::output::{BAD, GOOD, Out, Styled, count, plain};
use crate::result::{Answer, Result};
use crate::signals::unless_stopped;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A contract, whose server is asked for its tools as each identity
    contract: Option<PathBuf>,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut reached = Vec::new();
    if let Some(path) = &args.contract {
        let contract = Contract::load(path)?;
        for warning in contract.warnings() {
            out.warn(warning);
        }
        reached = unless_stopped(belay_guard::reach_target(&contract)).await?;
    }
    let version = env!("CARGO_PKG_VERSION");
    let each =
        reached.iter().map(|(name, it)| (name, json!({ "tools": it.as_ref().ok(), "error": it.as_ref().err() })));
    out.either(&json!({ "version": version, "os": OS, "arch": ARCH, "identities": each.collect::<Value>() }), || {
        out.line(format_args!("belay {version} on {OS} {ARCH}"));
        if let Some(path) = &args.contract {
            out.line(format_args!("{} loads, and allows its target.", plain(path.display())));
        }
        for (name, listed) in &reached {
            let said =
                listed.as_ref().map_or_else(|cause| Styled(BAD, cause.clone()), |it| Styled(GOOD, count(it, "tool")));
            out.line(format_args!("  {}: {said}", plain(name)));
        }
    });
    Ok(Answer::Yes)
}
