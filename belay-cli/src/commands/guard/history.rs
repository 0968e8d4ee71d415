//! `belay guard history`

use std::path::PathBuf;

use crate::output::{Out, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The history of runs
    #[arg(long, value_name = "FILE", default_value = ".guard/guard.db")]
    database: PathBuf,
    /// How many runs to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=200))]
    limit: u32,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let runs = belay_guard::history(&args.database, args.limit).await?;
    out.either(&runs, || {
        if runs.is_empty() {
            out.line("There has been no run.");
        }
        for run in &runs {
            let id = plain(&run.run_id);
            let start = plain(run.started_at.get(..19).unwrap_or(&run.started_at));
            let status = plain(&run.status);
            let target = plain(&run.target);
            let contract = plain(&run.contract_path);
            out.line(format_args!("{id}  {start}  {status:<12}  {target}  {contract}"));
        }
    });
    Ok(Answer::Yes)
}
