//! `belay guard baseline capture` and `compare`

use std::path::{Path, PathBuf};

use belay_guard::{Baseline, Contract};

use super::run::Probing;
use crate::output::{Out, plain};
use crate::result::{Answer, Result};
use crate::signals::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Capture {
    /// The contract file
    contract: PathBuf,
    /// Where to write the baseline
    #[arg(short, long, value_name = "FILE", default_value = "baselines/baseline.json")]
    output: PathBuf,
    #[command(flatten)]
    probing: Probing,
}

#[derive(clap::Args)]
pub(crate) struct Compare {
    /// The contract file
    contract: PathBuf,
    /// What `baseline capture` wrote
    baseline: PathBuf,
    /// Where to write the difference
    #[arg(short, long, value_name = "FILE", default_value = "baseline-diff.json")]
    output: PathBuf,
    #[command(flatten)]
    probing: Probing,
}

pub(crate) async fn capture(args: Capture, out: &Out) -> Result {
    let baseline = take(&args.contract, &args.probing, out).await?;
    baseline.save(&args.output)?;
    out.either(&baseline, || out.line(format_args!("The baseline is in {}", plain(args.output.display()))));
    Ok(Answer::Yes)
}

pub(crate) async fn compare(args: Compare, out: &Out) -> Result {
    let drift = Baseline::load(&args.baseline)?.compare(&take(&args.contract, &args.probing, out).await?);
    drift.save(&args.output)?;
    out.json(&drift);
    Ok((!drift.is_detected()).into())
}

async fn take(contract: &Path, probing: &Probing, out: &Out) -> Result<Baseline> {
    let contract = Contract::load(contract)?;
    for warning in contract.warnings() {
        out.warn(warning);
    }
    let baseline = Baseline::capture(&contract, &probing.options(), stop_signal()?).await?;
    for (tool, reason) in baseline.skipped() {
        out.warn(format_args!("`{tool}` was not called: {reason}"));
    }
    Ok(baseline)
}
