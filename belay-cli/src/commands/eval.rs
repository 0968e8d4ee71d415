//! `belay eval`

use std::path::{Path, PathBuf};

use crate::eval::{ScenarioReport, Suite, SuiteReport};
use crate::output::{BAD, GOOD, Out, Styled, count, plain};
use crate::paths::{read_named, unwritable};
use crate::result::{Result, invalid};
use crate::scratch::stopped;
use crate::signals::stop_signal;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Run every scenario, on loopback and in scratch ledgers
    Run {
        /// Also write the report to this file, as JSON. Only an earlier report is replaced
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// A file of scenarios [default: the built-in ones]
        #[arg(long, value_name = "FILE")]
        scenarios: Option<PathBuf>,
    },
}

pub(crate) async fn run(Args::Run { output, scenarios }: Args, out: &Out) -> Result {
    let suite = scenarios.map_or_else(Suite::built_in, |path| Suite::load(&path))?;
    if let Some(path) = &output {
        check_replaceable(path)?;
    }
    // Catch signals first, so that none can kill the process and leave a scratch ledger behind.
    let stop = stop_signal()?;
    let busy = out.busy("evaluating");
    let report = tokio::select! {
        report = suite.run() => report?,
        () = stop => return Err(stopped()),
    };
    drop(busy);
    out.either(&report, || print(&report, out));
    if let Some(path) = output {
        let text = serde_json::to_string_pretty(&report).unwrap_or_default() + "\n";
        std::fs::write(&path, text).map_err(|error| unwritable(&path, &error))?;
    }
    Ok((report.failed == 0).into())
}

/// Refuses to overwrite anything but an earlier report, so that a mistyped path cannot destroy a ledger or a contract.
fn check_replaceable(path: &Path) -> Result<()> {
    let is_report = |bytes: &[u8]| belay::parse_json(bytes).is_ok_and(|it| it["attribution_counts"].is_object());
    if !path.is_file() || read_named(path).map(|(_, bytes)| bytes.is_empty() || is_report(&bytes))? {
        return Ok(());
    }
    Err(invalid(format!("{} exists and is no report; name another file", path.display())))
}

fn print(report: &SuiteReport, out: &Out) {
    for ScenarioReport { scenario_id, observed_error, observed_attribution, observed_dispatches, failure, .. } in
        &report.results
    {
        let verdict = if failure.is_none() { Styled(GOOD, "OK") } else { Styled(BAD, "FAILED") };
        let id = plain(scenario_id);
        let error = plain(observed_error.as_deref().unwrap_or("-"));
        let attribution = plain(observed_attribution.map_or_else(|| "-".into(), |it| it.to_string()));
        out.line(format_args!("{verdict:<6} {id:<24} {error:<31} {attribution:<20} {observed_dispatches} sent"));
        if let Some(cause) = failure {
            out.line(format_args!("{:7}{}", "", plain(cause)));
        }
    }
    let verdict = if report.failed == 0 { Styled(GOOD, "PASSED") } else { Styled(BAD, "FAILED") };
    let id = plain(&report.suite_id);
    let version = plain(&report.suite_version);
    let all = report.scenario_count;
    out.line(format_args!("\n{id} {version}: {verdict} ({} of {})", report.passed, count(all, "scenario")));
}
