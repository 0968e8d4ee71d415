//! `belay guard baseline compare-saved`

use std::path::PathBuf;

use belay_guard::RunComparison;

use crate::output::Out;
use crate::result::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory of the run that was accepted
    reference: PathBuf,
    /// The directory of the run to judge
    candidate: PathBuf,
    /// Where to write the difference
    #[arg(short, long, value_name = "FILE", default_value = "saved-run-diff.json")]
    output: PathBuf,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let comparison = RunComparison::new(&args.reference, &args.candidate)?;
    comparison.save(&args.output)?;
    out.json(&comparison);
    match comparison.exit_code() {
        2 => Err(invalid(
            "the runs cannot be compared, for the `reasons` under `comparability`; choose two of one server",
        )),
        code => Ok((code == 0).into()),
    }
}
