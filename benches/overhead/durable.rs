//! The rows on SQLite and on PostgreSQL.

use std::path::Path;
use std::time::Instant;

use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions as _};
use url::Url;

use crate::timings::Timings;
use crate::workload::{Setting, Workload, at_once};
use crate::{LONG_SESSION_STEPS, ROUNDS, Result, floor};

const DISK_CALLS: usize = 50;
const SESSIONS: u64 = 256;
const CALLS_PER_SESSION: usize = 8;
const READINGS: usize = 5;

pub(crate) async fn on_sqlite(lines: &[Vec<u8>], folder: &Path, timings: &mut Timings) -> Result<()> {
    let mut floor = floor::Inserting::new(lines, &folder.join("floor.db")).await?;
    let mut one = Workload::start(SqliteStore::open(folder.join("belay.db")).await?).await?;
    let mut many = Workload::start_many(SqliteStore::open(folder.join("many.db")).await?, SESSIONS).await?;
    for _ in 0..ROUNDS {
        timings.round("floor_sqlite_ns", DISK_CALLS, async || floor.run().await).await?;
        timings.round("sqlite_mutation_ns", DISK_CALLS, async || one.mutate().await).await?;
        timings.add("sqlite_256_per_s", at_once(&mut many, CALLS_PER_SESSION).await?);
    }
    Ok(())
}

/// Verifies one session of 100,000 steps, and resumes it by turns with one of 100.
pub(crate) async fn long_ledger(lines: &[Vec<u8>], folder: &Path, timings: &mut Timings) -> Result<()> {
    let (path, mut floor) = (folder.join("belay.db"), floor::Hashing::new(lines)?);
    let store = SqliteStore::open(&path).await?;
    let mut long = Workload::start(store.clone()).await?;
    for _ in 0..LONG_SESSION_STEPS {
        long.mutate().await?;
    }
    for _ in 0..READINGS {
        timings.round("floor_hash_ns", 250, async || floor.run()).await?;
        let (governor, started) = (Setting::Plain.governor(store.clone())?, Instant::now());
        if !governor.verify().await?.is_sound() {
            return Err("the ledger does not verify".into());
        }
        timings.add("verify_mutation_ns", started.elapsed().as_nanos() as f64 / LONG_SESSION_STEPS as f64);
    }
    let mut short = Workload::start(store.clone()).await?;
    for _ in 0..100 {
        short.mutate().await?;
    }
    store.close().await?;
    for _ in 0..READINGS {
        for (row, workload) in [("resume_100_ns", &short), ("resume_100k_ns", &long)] {
            let started = Instant::now();
            let store = SqliteStore::open(&path).await?;
            // The first call is inside the timing, so that no work can be put off until then.
            Workload::resume(store.clone(), workload.session.id()).await?.mutate().await?;
            let elapsed = started.elapsed();
            timings.add(row, elapsed.as_nanos() as f64);
            if row == "resume_100k_ns" {
                timings.add("resume_100k_ms", elapsed.as_secs_f64() * 1e3);
            }
            store.close().await?;
        }
    }
    Ok(())
}

/// Works in a schema of its own, and drops it.
pub(crate) async fn on_postgres(lines: &[Vec<u8>], mut url: Url, timings: &mut Timings) -> Result<()> {
    let schema = format!("belay_bench_{}", std::process::id());
    url.query_pairs_mut().append_pair("options", &format!("-csearch_path={schema}"));
    let options = PgConnectOptions::from_url(&url)?.disable_statement_logging();
    let store = PostgresStore::connect(&url).await?;
    let mut floor = floor::InsertingRemotely::new(lines, options.connect().await?).await?;
    let mut one = Workload::start(store.clone()).await?;
    let mut many = Workload::start_many(store.clone(), SESSIONS).await?;
    for _ in 0..ROUNDS {
        timings.round("floor_postgres_ns", DISK_CALLS, async || floor.run().await).await?;
        timings.round("postgres_mutation_ns", DISK_CALLS, async || one.mutate().await).await?;
        timings.add("postgres_256_per_s", at_once(&mut many, CALLS_PER_SESSION).await?);
    }
    store.close().await?;
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE")))
        .execute(&mut options.connect().await?)
        .await?;
    Ok(())
}
