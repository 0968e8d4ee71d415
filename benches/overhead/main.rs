//! What governing a call costs, beside the least that it could cost on this machine.
//!
//! Each ratio comes from rounds in which the two sides take turns, so that both see the same noise.
//! The table is printed, and the medians are written to `target/bench/overhead.json`. An argument
//! picks some of the groups `memory`, `sqlite`, `long`, `sessions` and `postgres`, and then no file is written.

mod durable;
mod floor;
mod memory;
mod sessions;
mod timings;
mod typed;
mod workload;

use std::path::Path;

use belay::{MemoryStore, Store as _};
use timings::Timings;
use workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUNDS: usize = 41;
const LONG_SESSION_STEPS: usize = 100_000;

#[tokio::main]
async fn main() -> Result<()> {
    let groups: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |group: &str| groups.is_empty() || groups.iter().any(|named| named == group);
    // Beside the build and not in the system's temporary directory, which may be memory.
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    std::fs::create_dir_all(&out)?;
    let (lines, mut timings) = (one_mutation().await?, Timings::default());
    if wanted("memory") {
        memory::calls(&lines, &mut timings).await?;
        memory::larger_work(&mut timings).await?;
    }
    if wanted("sqlite") {
        durable::on_sqlite(&lines, tempfile::tempdir_in(&out)?.path(), &mut timings).await?;
    }
    if wanted("long") {
        durable::long_ledger(&lines, tempfile::tempdir_in(&out)?.path(), &mut timings).await?;
    }
    if wanted("sessions") {
        sessions::few_and_many(tempfile::tempdir_in(&out)?.path(), &mut timings).await?;
    }
    match std::env::var("BELAY_TEST_POSTGRES_URL") {
        _ if !wanted("postgres") => {}
        Ok(url) => durable::on_postgres(&lines, url.parse()?, &mut timings).await?,
        Err(_) => println!("BELAY_TEST_POSTGRES_URL is not set, so the PostgreSQL rows are left out."),
    }
    let figures = timings.report();
    if groups.is_empty() {
        std::fs::write(out.join("overhead.json"), serde_json::to_string_pretty(&figures)? + "\n")?;
    }
    Ok(())
}

/// Returns the lines that the workload really writes for one mutation.
async fn one_mutation() -> Result<Vec<Vec<u8>>> {
    let store = MemoryStore::new();
    let mut workload = Workload::start(store.clone()).await?;
    let before = store.events(workload.session.id(), 0, 0).await?.head.count;
    workload.mutate().await?;
    Ok(store.events(workload.session.id(), before, usize::MAX).await?.events)
}
