//! A run of a contract, from the check of its target to its reports.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::connect::{Connector, Locks};
use crate::contract::Contract;
use crate::error::Result;
use crate::judge::{self, Facts, Listings, TestCase};
use crate::probe::Prober;
use crate::recorder::Recorder;
use crate::report::SavedRun;

/// How a contract is run. The defaults are those of `belay guard run`.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunOptions {
    pub(crate) output: PathBuf,
    pub(crate) database: PathBuf,
    pub(crate) lab_mode: bool,
    pub(crate) late_wait: Duration,
    pub(crate) lock_wait: Duration,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            output: "reports".into(),
            database: ".guard/guard.db".into(),
            lab_mode: false,
            late_wait: Duration::from_millis(1100),
            lock_wait: Duration::from_secs(600),
        }
    }
}

impl RunOptions {
    /// Sets the folder in which each run gets a directory. The default is `reports`.
    pub fn output(self, folder: impl Into<PathBuf>) -> Self {
        Self { output: folder.into(), ..self }
    }

    /// Sets the file that holds the history of runs. The default is `.guard/guard.db`.
    pub fn database(self, file: impl Into<PathBuf>) -> Self {
        Self { database: file.into(), ..self }
    }

    /// Says that the server is a scratch one, on which a contract's `destructive_tests` may run.
    pub fn lab_mode(self, lab_mode: bool) -> Self {
        Self { lab_mode, ..self }
    }

    /// Sets how long after the last call the observers are read a last time. The default is 1.1 seconds.
    /// There is no wait if every audit observer has a `settle_timeout_seconds`, and no check looks for a leak.
    pub fn late_wait(self, late_wait: Duration) -> Self {
        Self { late_wait, ..self }
    }

    /// Sets how long to wait for another run on the same target or observer. The default is ten minutes.
    pub fn lock_wait(self, lock_wait: Duration) -> Self {
        Self { lock_wait, ..self }
    }
}

/// Tests a server against a contract, and writes the reports.
///
/// When `stop` completes, the run ends at once as inconclusive, unless a check has failed, and still
/// writes its reports. If the future is dropped instead, no report is written and the history's row
/// stays `running`. Either way the server's processes end.
///
/// ```no_run
/// use belay_guard::{Contract, RunOptions};
///
/// # async fn test() -> Result<(), belay_guard::Error> {
/// let contract = Contract::load("contract.yaml")?;
/// let run = belay_guard::run(&contract, &RunOptions::default(), std::future::pending()).await?;
/// println!("{}: see {}", run.report.assessment, run.directory.display());
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If the contract does not allow its own target, or the output cannot be written. Whatever the
/// server does is a finding, and no error.
pub async fn run(contract: &Contract, options: &RunOptions, stop: impl Future<Output = ()>) -> Result<SavedRun> {
    let prober = Prober::new(contract, Connector::new(contract)?, contract.write_gate_is_open(options.lab_mode))?;
    let recorder = Recorder::begin(contract, &options.output, &options.database, options.lab_mode).await?;
    stoppable(prober.connector().stop.clone(), stop, Box::pin(record(contract, options, prober, recorder))).await
}

async fn record<'a>(
    contract: &'a Contract,
    options: &RunOptions,
    mut prober: Prober<'a>,
    mut recorder: Recorder<'a>,
) -> Result<SavedRun> {
    let mut listings = Listings::default();
    let mut checks = Vec::new();
    let stop = prober.connector().stop.clone();
    let locks = Locks::take(prober.connector(), options.lock_wait).await;
    if locks.is_ok() {
        prober.start_observers(recorder.directory.run_id()).await;
        prober.plan();
        listings = prober.discover().await;
        checks = prober.checks(&listings, &recorder.directory).await;
    }
    let ending: TestCase<'_> = prober.check_named("RUN-001".into(), "discovery", &["server"], None);
    let (observations, invocations) = prober.finish(options.late_wait).await;
    let cause = locks.err().or_else(|| stop.is_cancelled().then(|| "the run was interrupted".into()));
    if let Some(cause) = cause {
        checks.push(ending.with(Facts::Stopped(cause)));
    }

    recorder.report.findings = judge::findings(contract, &checks, &observations);
    recorder.report.invocations = invocations;
    recorder.report.notes.extend(judge::notes(contract, &observations));
    let tools: Option<Vec<_>> = listings.tools().map(|tools| {
        let definitions = listings.definitions();
        tools.keys().flat_map(|name| &definitions[name]).copied().cloned().collect()
    });
    recorder.finish(tools.as_deref()).await
}

/// Lets `work` run to its end, and tells it through `token` when `stop` has completed.
pub(crate) async fn stoppable<T>(
    token: CancellationToken,
    stop: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        () = stop => token.cancel(),
        done = &mut work => return done,
    }
    work.await
}
