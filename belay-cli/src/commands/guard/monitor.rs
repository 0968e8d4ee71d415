//! `belay guard monitor`

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use belay::json;
use belay_guard::{Cycle, Monitor, Severity};

use super::run::Probing;
use crate::output::{BOLD, Out, Styled, count, plain};
use crate::result::{Answer, Result, invalid};
use crate::signals::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The contract file, which is read again for each run
    contract: PathBuf,
    /// The pause between runs
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(60..))]
    interval: u32,
    /// The folder in which each run gets a directory
    #[arg(short, long, value_name = "FOLDER", default_value = "reports")]
    output: PathBuf,
    /// The history of runs and alerts
    #[arg(long, value_name = "FILE", default_value = ".guard/guard.db")]
    database: PathBuf,
    #[command(flatten)]
    probing: Probing,
    /// Run once, send the alerts, and end
    #[arg(long)]
    once: bool,
    /// Where to post alerts [default: the contract's]
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// The least severity to alert on: info, low, medium, high or critical [default: the contract's]
    #[arg(long, value_name = "SEVERITY")]
    minimum_severity: Option<Severity>,
    /// Go on if a run cannot be made or an alert cannot be sent; this is the default
    #[arg(long, overrides_with = "stop_on_error")]
    continue_on_error: bool,
    /// Exit with 2 instead
    #[arg(long, overrides_with = "continue_on_error")]
    stop_on_error: bool,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    if !args.contract.is_file() {
        return Err(invalid(format!("there is no file {}; check the path", args.contract.display())));
    }
    let mut monitor = Monitor::new(args.contract, args.probing.options().output(args.output).database(args.database));
    if let Some(severity) = args.minimum_severity {
        monitor = monitor.minimum_severity(severity);
    }
    if let Some(url) = args.webhook_url {
        monitor = monitor.webhook_url(url)?;
    }
    let mut stop = pin!(stop_signal()?);
    loop {
        let busy = out.busy("testing the server");
        let Cycle { run, sent, suppressed, faults, stopped, .. } = monitor.cycle(stop.as_mut()).await;
        drop(busy);
        if let Ok(run) = &run {
            let report = &run.report;
            let directory = run.directory.to_string_lossy();
            for note in &report.notes {
                out.warn(note);
            }
            let facts = json!({
                "run_id": report.run_id, "assessment": report.assessment, "directory": directory,
                "sent": sent, "suppressed": suppressed,
            });
            out.either(&facts, || {
                let alerts = format!("{} sent, {} known already", count(sent.len(), "alert"), suppressed.len());
                let assessment = Styled(BOLD, report.assessment);
                out.line(format_args!("{:.19}  {assessment:<12}  {}  {alerts}", report.started_at, plain(&directory)));
            });
        }
        let mut errors: Vec<_> = run.err().into_iter().chain(faults).collect();
        let fatal = if args.once || args.stop_on_error { errors.pop() } else { None };
        for error in &errors {
            out.error(error);
        }
        if let Some(error) = fatal {
            return Err(error);
        }
        if args.once || stopped {
            return Ok(Answer::Yes);
        }
        if tokio::time::timeout(Duration::from_secs(args.interval.into()), stop.as_mut()).await.is_ok() {
            return Ok(Answer::Yes);
        }
    }
}
