//! What governing a call costs, beside the least that it could cost on this machine.
//!
//! Each ratio comes from rounds in which the two sides take turns, so that both see the same noise.
//! The table is printed, and the medians are written to `target/bench/overhead.json`.

#[path = "overhead/floor.rs"]
mod floor;
#[path = "overhead/workload.rs"]
mod workload;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use belay::{MemoryStore, Store as _};
use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;
use futures_util::future::try_join_all;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions as _};
use url::Url;
use workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUNDS: usize = 41;
const MEMORY_CALLS: usize = 250;
const DISK_CALLS: usize = 50;
const LONG_SESSION_STEPS: usize = 100_000;
const SESSIONS: u64 = 256;
const CALLS_PER_SESSION: u64 = 8;
const RESUMES: usize = 5;

/// The figure of each round, by the name of the row.
#[derive(Default)]
struct Timings(BTreeMap<&'static str, Vec<f64>>);

impl Timings {
    async fn round(
        &mut self,
        name: &'static str,
        calls: usize,
        mut call: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        let started = Instant::now();
        for _ in 0..calls {
            call().await?;
        }
        self.add(name, started.elapsed().as_nanos() as f64 / calls as f64);
        Ok(())
    }

    fn add(&mut self, name: &'static str, figure: f64) {
        self.0.entry(name).or_default().push(figure);
    }

    fn medians(self) -> BTreeMap<&'static str, f64> {
        let median = |mut times: Vec<f64>| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2].round()
        };
        self.0.into_iter().map(|(name, times)| (name, median(times))).collect()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    // Beside the build and not in the system's temporary directory, which may be memory.
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    std::fs::create_dir_all(&out)?;
    let events = one_mutation().await?;
    let mut timings = Timings::default();
    in_memory(&events, &mut timings).await?;
    on_sqlite(&events, tempfile::tempdir_in(&out)?.path(), &mut timings).await?;
    resuming(tempfile::tempdir_in(&out)?.path(), &mut timings).await?;
    match std::env::var("BELAY_TEST_POSTGRES_URL") {
        Ok(url) => on_postgres(&events, url.parse()?, &mut timings).await?,
        Err(_) => println!("BELAY_TEST_POSTGRES_URL is not set, so the PostgreSQL rows are left out."),
    }

    let medians = timings.medians();
    println!("{:<28}{:>10}  ratio", "row", "median");
    for (name, against) in [
        ("floor_hash_ns", None),
        ("memory_mutation_ns", Some("floor_hash_ns")),
        ("memory_judged_mutation_ns", Some("memory_mutation_ns")),
        ("memory_charged_mutation_ns", Some("memory_mutation_ns")),
        ("memory_read_ns", Some("memory_mutation_ns")),
        ("long_session_mutation_ns", Some("memory_mutation_ns")),
        ("floor_sqlite_ns", None),
        ("sqlite_mutation_ns", Some("floor_sqlite_ns")),
        ("resume_100k_ms", None),
        ("floor_postgres_ns", None),
        ("postgres_mutation_ns", Some("floor_postgres_ns")),
        ("postgres_256_per_s", Some("postgres_mutation_ns")),
    ] {
        let Some(median) = medians.get(name) else { continue };
        let ratio = against.map(|against| match name.ends_with("_per_s") {
            true => format!("{:.2} x the rate of {against}", median * medians[against] / 1e9),
            false => format!("{:.2} x {against}", median / medians[against]),
        });
        println!("{name:<28}{median:>10}  {}", ratio.unwrap_or_default());
    }
    std::fs::write(out.join("overhead.json"), serde_json::to_string_pretty(&medians)? + "\n")?;
    Ok(())
}

/// Returns the events that the workload really writes for one mutation.
async fn one_mutation() -> Result<Vec<Vec<u8>>> {
    let store = MemoryStore::new();
    let mut workload = Workload::start(store.clone()).await?;
    let before = store.events(workload.session.id(), 0, 0).await?.head.count;
    workload.mutate().await?;
    Ok(store.events(workload.session.id(), before, usize::MAX).await?.events)
}

async fn in_memory(events: &[Vec<u8>], timings: &mut Timings) -> Result<()> {
    let mut floor = floor::Hashing::new(events)?;
    let mut long = Workload::start(MemoryStore::new()).await?;
    for _ in 0..LONG_SESSION_STEPS {
        long.mutate().await?;
    }
    // One store for all the short sessions, so that it grows just as the long session's does.
    let store = MemoryStore::new();
    for _ in 0..ROUNDS {
        let mut short = Workload::start(store.clone()).await?;
        let mut judged = Workload::with_quota(store.clone()).await?;
        timings.round("floor_hash_ns", MEMORY_CALLS, async || floor.run()).await?;
        timings.round("memory_mutation_ns", MEMORY_CALLS, async || short.mutate().await).await?;
        timings.round("memory_judged_mutation_ns", MEMORY_CALLS, async || judged.mutate().await).await?;
        timings.round("memory_charged_mutation_ns", MEMORY_CALLS, async || judged.burn().await).await?;
        timings.round("long_session_mutation_ns", MEMORY_CALLS, async || long.mutate().await).await?;
        timings.round("memory_read_ns", MEMORY_CALLS, async || short.read().await).await?;
    }
    Ok(())
}

async fn on_sqlite(events: &[Vec<u8>], folder: &Path, timings: &mut Timings) -> Result<()> {
    let mut floor = floor::Inserting::new(events, &folder.join("floor.db")).await?;
    let mut workload = Workload::start(SqliteStore::open(folder.join("belay.db")).await?).await?;
    for _ in 0..ROUNDS {
        timings.round("floor_sqlite_ns", DISK_CALLS, async || floor.run().await).await?;
        timings.round("sqlite_mutation_ns", DISK_CALLS, async || workload.mutate().await).await?;
    }
    Ok(())
}

async fn resuming(folder: &Path, timings: &mut Timings) -> Result<()> {
    let path = folder.join("belay.db");
    let store = SqliteStore::open(&path).await?;
    let mut long = Workload::start(store.clone()).await?;
    for _ in 0..LONG_SESSION_STEPS {
        long.mutate().await?;
    }
    store.close().await?;
    for _ in 0..RESUMES {
        let started = Instant::now();
        let store = SqliteStore::open(&path).await?;
        // The first call is inside the timing, so that no work can be put off until then.
        Workload::resume(store.clone(), long.session.id()).await?.mutate().await?;
        timings.add("resume_100k_ms", started.elapsed().as_secs_f64() * 1e3);
        store.close().await?;
    }
    Ok(())
}

/// Works in a schema of its own, and drops it.
async fn on_postgres(events: &[Vec<u8>], mut url: Url, timings: &mut Timings) -> Result<()> {
    let schema = format!("belay_bench_{}", std::process::id());
    url.query_pairs_mut().append_pair("options", &format!("-csearch_path={schema}"));
    let options = PgConnectOptions::from_url(&url)?.disable_statement_logging();
    let store = PostgresStore::connect(&url).await?;
    let mut floor = floor::InsertingRemotely::new(events, options.connect().await?).await?;
    let mut one = Workload::start(store.clone()).await?;
    let mut many = Workload::start_many(store.clone(), SESSIONS).await?;
    for _ in 0..ROUNDS {
        timings.round("floor_postgres_ns", DISK_CALLS, async || floor.run().await).await?;
        timings.round("postgres_mutation_ns", DISK_CALLS, async || one.mutate().await).await?;
        let started = Instant::now();
        many = at_once(many).await?;
        timings.add("postgres_256_per_s", (SESSIONS * CALLS_PER_SESSION) as f64 / started.elapsed().as_secs_f64());
    }
    store.close().await?;
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE")))
        .execute(&mut options.connect().await?)
        .await?;
    Ok(())
}

/// Runs each session on a task of its own, and gives them back.
async fn at_once(sessions: Vec<Workload>) -> Result<Vec<Workload>> {
    let tasks = sessions.into_iter().map(|mut workload| {
        tokio::spawn(async move {
            for _ in 0..CALLS_PER_SESSION {
                workload.mutate().await?;
            }
            Ok(workload)
        })
    });
    try_join_all(tasks).await?.into_iter().collect()
}
