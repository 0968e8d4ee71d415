//! What a ledger with many sessions costs a proxy that starts, and a person who searches it.

use std::path::Path;
use std::time::{Instant, SystemTime};

use belay::search::Query;
use belay::{Governor, Principal, Timestamp};
use belay_sqlite::SqliteStore;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};

use crate::Result;
use crate::timings::Timings;
use crate::workload::{Setting, Workload};

const READINGS: usize = 11;
const PAGE: usize = 100;

/// Each session has one mutation, and all are of one agent and of the last minutes, so that no time or name rules any
/// out.
pub(crate) async fn few_and_many(folder: &Path, timings: &mut Timings) -> Result<()> {
    let since = Timestamp::from(SystemTime::now());
    let ledgers = [(100, "start_100_ns", "log_100_ns"), (100_000, "start_100k_ns", "log_100k_ns")];
    let path = |sessions: u64| folder.join(format!("{sessions}.db"));
    for (sessions, ..) in ledgers {
        fill(&path(sessions), sessions).await?;
    }
    for _ in 0..READINGS {
        for (sessions, start_row, log_row) in ledgers {
            timings.add(start_row, time(&path(sessions), start).await?);
            timings.add(log_row, time(&path(sessions), async |governor| first_page(governor, since).await).await?);
        }
    }
    Ok(())
}

async fn fill(path: &Path, sessions: u64) -> Result<()> {
    let store = SqliteStore::open(path).await?;
    let governor = Setting::Plain.governor(store.clone())?;
    let work = async |number| Workload::numbered(&governor, number).await?.mutate().await;
    stream::iter(0..sessions).map(work).buffer_unordered(256).try_collect::<()>().await?;
    Ok(store.close().await?)
}

/// Opening the ledger is inside the timing.
async fn time(path: &Path, work: impl AsyncFnOnce(&Governor) -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    let store = SqliteStore::open(path).await?;
    work(&Setting::Plain.governor(store.clone())?).await?;
    let elapsed = started.elapsed();
    store.close().await?;
    Ok(elapsed.as_nanos() as f64)
}

/// Does what `belay run` does with its ledger before it serves.
async fn start(governor: &Governor) -> Result<()> {
    let agent = Principal::new("bench")?;
    governor.operator(agent.clone()).registry().await?;
    governor.unfinished(&agent).await?;
    governor.start(agent).await?;
    Ok(())
}

async fn first_page(governor: &Governor, since: Timestamp) -> Result<()> {
    let operator = governor.operator(Principal::new("reader")?);
    let page = operator.find_steps(Query::new().since(since).limit(PAGE)).await?;
    for found in &page.items {
        operator.step_args(&found.step).await?;
    }
    if page.items.len() == PAGE { Ok(()) } else { Err("the page is not full".into()) }
}
