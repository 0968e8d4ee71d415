//! `belay guard run`

use std::path::PathBuf;
use std::time::Duration;

use belay_guard::{Assessment, Contract, RunOptions, SavedRun, Status};

use crate::output::{BAD, BOLD, DIM, GOOD, Out, Styled, WARNING, plain};
use crate::result::{Answer, Result, invalid};
use crate::signals::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The contract file
    contract: PathBuf,
    /// The folder in which the run gets a directory
    #[arg(short, long, value_name = "FOLDER", default_value = "reports")]
    output: PathBuf,
    /// The history of runs
    #[arg(long, value_name = "FILE", default_value = ".guard/guard.db")]
    database: PathBuf,
    #[command(flatten)]
    probing: Probing,
    /// Exit with 0 whatever the findings are
    #[arg(long)]
    no_fail: bool,
}

/// The flags of every command that calls tools.
#[derive(clap::Args)]
pub(super) struct Probing {
    /// The server is a scratch one, on which the contract's `destructive_tests` may run
    #[arg(long)]
    lab_mode: bool,
    /// How long to wait for late events after the last call [default: 1.1]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    late_wait: Option<Duration>,
}

impl Probing {
    pub(super) fn options(&self) -> RunOptions {
        let mut options = RunOptions::default().lab_mode(self.lab_mode);
        if let Some(wait) = self.late_wait {
            options = options.late_wait(wait);
        }
        options
    }
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0 to 3600")
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let contract = Contract::load(&args.contract)?;
    let options = args.probing.options().output(args.output).database(args.database);
    let busy = out.busy("testing the server");
    let run = belay_guard::run(&contract, &options, stop_signal()?).await?;
    drop(busy);
    for note in &run.report.notes {
        out.warn(note);
    }
    out.either(&belay::json!({ "report": run.report, "directory": run.directory.to_string_lossy() }), || {
        describe(&run, out)
    });
    if args.no_fail {
        return Ok(Answer::Yes);
    }
    match run.report.assessment {
        Assessment::Pass => Ok(Answer::Yes),
        Assessment::Fail => Ok(Answer::No),
        Assessment::Inconclusive => {
            Err(invalid("a check could not be decided; its `remediation` in the report says why"))
        }
        Assessment::NotTested => {
            Err(invalid("a check was not made; its `remediation` in the report says what it needs"))
        }
    }
}

fn describe(run: &SavedRun, out: &Out) {
    let findings = run.report.ranked();
    let width = findings.iter().map(|finding| finding.test_id.chars().count()).max().unwrap_or_default().min(48);
    let mut last_cause = None;
    for finding in findings {
        let style = match finding.status {
            Status::Failed => BAD,
            Status::Error => WARNING,
            Status::Passed => GOOD,
            Status::Skipped => DIM,
        };
        let severity = plain(finding.severity);
        let status = Styled(style, finding.status);
        out.line(format_args!(
            "{severity:<8}  {status:<7}  {:<width$}  {}",
            plain(&finding.test_id),
            plain(&finding.title)
        ));
        let cause = finding.observed["error"].as_str().or(finding.observed.as_str());
        if let Some(cause) = cause.filter(|cause| finding.status == Status::Error && last_cause != Some(*cause)) {
            out.line(format_args!("{:19}{}", "", Styled(DIM, cause)));
            last_cause = Some(cause);
        }
    }
    let counts = [Status::Failed, Status::Error, Status::Skipped, Status::Passed];
    let counts = counts.map(|status| format!("{} {status}", run.report.count(status))).join(", ");
    out.line(format_args!("\n{}: {counts}.", Styled(BOLD, run.report.assessment)));
    out.line(format_args!("The reports are in {}", plain(run.directory.display())));
}
