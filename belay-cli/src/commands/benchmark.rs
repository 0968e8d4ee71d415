//! `belay benchmark`
//!
//! Each client has a session and a task of its own, and makes its next call when it has its answer. It yields between
//! calls: a ledger in memory never makes it wait, so the first clients would otherwise finish before the others began.

use std::time::{Duration, Instant};

use belay::{Call, ContractSet, Governor, Outcome, Principal, Session, Tools, Value, json};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::flags::LedgerFlags;
use crate::ledger::Ledger;
use crate::output::{BOLD, Out, Styled, count, millis, plain};
use crate::result::{Result, invalid};
use crate::scratch::{stopped, with_scratch};
use crate::signals::stop_signal;

const WARM_UP_CALLS: u32 = 20;
const CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: read
  reversibility: irreversible
  input_schema: &schema { type: object, required: [value], properties: { value: { type: integer } } }
  effects: [{ type: read, resource: nothing, count: 1 }]
- belay_contract: "0.2"
  tool: mutation
  reversibility: reversible
  input_schema: *schema
  effects: [{ type: update, resource: nothing, count: 1 }]
  undo: { tool: mutation, args: { value: $args.value } }
"#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Changes nothing; SentinelMCP spells the command so
    #[arg(value_parser = ["run"], hide = true)]
    run: Option<String>,
    /// How many reads to time, and how many mutations
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    iterations: u32,
    /// How many clients share those calls
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=500))]
    concurrency: u32,
    #[command(flatten)]
    ledger: LedgerFlags,
}

struct Sample {
    /// From the client's last answer until it had a thread again.
    waiting: Duration,
    /// From the call to its answer.
    service: Duration,
    error: Option<String>,
}

#[derive(Serialize)]
struct Figures {
    workload: &'static str,
    calls: usize,
    calls_per_second: f64,
    error_rate: f64,
    first_error: Option<String>,
    service_ms: Percentiles,
    waiting_ms: Percentiles,
}

#[derive(Debug, PartialEq, Serialize)]
struct Percentiles {
    p50: f64,
    p95: f64,
    p99: f64,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let Args { iterations, concurrency, ledger, .. } = args;
    if concurrency > iterations {
        return Err(invalid(format!("{concurrency} clients cannot share {iterations} calls; raise --iterations")));
    }
    // Catch signals first, so that none can kill the process and leave a scratch ledger behind.
    let stop = stop_signal()?;
    let (place, workloads) = with_scratch(ledger.location()?, async |ledger| {
        let _busy = out.busy("timing");
        tokio::select! {
            workloads = measure(ledger, iterations, concurrency) => workloads,
            () = stop => Err(stopped()),
        }
    })
    .await?;
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let data = json!({
        "store": place.store,
        "scratch": place.scratch,
        "iterations": iterations,
        "concurrency": concurrency,
        "threads": threads,
        "workloads": workloads,
    });
    out.either(&data, || {
        out.line(Styled(BOLD, "            calls/s    p50 ms    p95 ms    p99 ms   errors"));
        for figures in &workloads {
            figures.print(out);
        }
        let calls = count(iterations, "call");
        let clients = count(concurrency, "client");
        out.line(format_args!("\n{calls} of each kind, by {clients} on {}", count(threads, "thread")));
        out.line(plain(place.sentence()));
    });
    if cfg!(debug_assertions) {
        out.warn("this build is not optimised, so it is many times slower than a release");
    }
    Ok(workloads.iter().all(|figures| figures.first_error.is_none()).into())
}

async fn measure(ledger: Option<Ledger>, calls: u32, clients: u32) -> Result<Vec<Figures>> {
    let nothing = |_: Value| async { Ok(json!({ "ok": true })) };
    let tools = Tools::new().read("read", nothing).mutation("mutation", nothing);
    let mut builder = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS)?).transport(tools);
    if let Some(ledger) = ledger {
        builder = builder.store(ledger);
    }
    let governor = builder.build()?;
    let mut sessions = Vec::new();
    let mut workloads = Vec::new();
    for _ in 0..clients {
        sessions.push(governor.start(Principal::new("benchmark")?).await?);
    }
    for tool in ["read", "mutation"] {
        run_clients(&sessions, tool, WARM_UP_CALLS).await;
        let began = Instant::now();
        let samples = run_clients(&sessions, tool, calls).await;
        workloads.push(Figures::of(tool, began.elapsed(), &samples));
    }
    Ok(workloads)
}

/// Spreads `calls` over the sessions, and runs the sessions concurrently. Each call has different arguments, since the
/// governor runs identical mutations of one principal one at a time.
async fn run_clients(sessions: &[Session], tool: &'static str, calls: u32) -> Vec<Sample> {
    let clients = sessions
        .iter()
        .zip(0..)
        .map(|(session, first)| client(session.clone(), tool, (first..calls).step_by(sessions.len()), Instant::now()));
    clients.collect::<JoinSet<_>>().join_all().await.into_iter().flatten().collect()
}

async fn client(session: Session, tool: &str, values: impl Iterator<Item = u32>, mut ready: Instant) -> Vec<Sample> {
    let mut samples = Vec::new();
    for value in values {
        let began = Instant::now();
        let error = match session.govern(Call::new(tool, json!({ "value": value }))).await {
            Ok(Outcome::Done(_)) => None,
            Ok(other) => Some(other.to_json().to_string()),
            Err(error) => Some(error.to_string()),
        };
        let answered = Instant::now();
        samples.push(Sample { waiting: began - ready, service: answered - began, error });
        ready = answered;
        tokio::task::yield_now().await;
    }
    samples
}

impl Figures {
    fn of(workload: &'static str, took: Duration, samples: &[Sample]) -> Self {
        let calls = samples.len();
        let mut errors = samples.iter().filter_map(|sample| sample.error.as_ref());
        Self {
            workload,
            calls,
            calls_per_second: (calls as f64 / took.as_secs_f64() * 10.0).round() / 10.0,
            error_rate: errors.clone().count() as f64 / calls as f64,
            first_error: errors.next().cloned(),
            service_ms: Percentiles::of(samples.iter().map(|sample| sample.service)),
            waiting_ms: Percentiles::of(samples.iter().map(|sample| sample.waiting)),
        }
    }

    fn print(&self, out: &Out) {
        let columns = |Percentiles { p50, p95, p99 }: &Percentiles| format!("{p50:>10.3}{p95:>10.3}{p99:>10.3}");
        let Self { workload, calls_per_second: rate, .. } = self;
        out.line(format_args!(
            "{workload:<9}{rate:>10.0}{}{:>8.2}%",
            columns(&self.service_ms),
            self.error_rate * 100.0
        ));
        out.line(format_args!("{:<19}{}", "  waiting", columns(&self.waiting_ms)));
        if let Some(error) = &self.first_error {
            out.line(format_args!("  first error: {}", plain(error)));
        }
    }
}

impl Percentiles {
    /// By nearest rank.
    fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        let rank = |percent: usize| (times.len() * percent).div_ceil(100).saturating_sub(1);
        let [p50, p95, p99] = [50, 95, 99].map(|percent| times.get(rank(percent)).copied().map_or(0.0, millis));
        Self { p50, p95, p99 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_of_all_samples_and_by_nearest_rank() {
        let sample = |ms| Sample {
            waiting: Duration::from_millis(ms * 10),
            service: Duration::from_millis(ms),
            error: (ms % 10 == 0).then(|| format!("at {ms}")),
        };
        let figures = Figures::of("read", Duration::from_secs(2), &(1..=30).rev().map(sample).collect::<Vec<_>>());
        assert_eq!((figures.calls_per_second, figures.error_rate), (15.0, 0.1));
        assert_eq!(figures.first_error.as_deref(), Some("at 30"));
        assert_eq!(figures.service_ms, Percentiles { p50: 15.0, p95: 29.0, p99: 30.0 });
        assert_eq!(figures.waiting_ms, Percentiles { p50: 150.0, p95: 290.0, p99: 300.0 });
    }
}
