//! The rows that touch no disk.

use std::sync::Arc;
use std::time::Instant;

use belay::store::{Commit, Digest, Listed, Page, Record, StoreError};
use belay::{MemoryStore, Principal, Rewind, SessionId, Store};

use crate::timings::Timings;
use crate::workload::{Setting, Workload, at_once};
use crate::{LONG_SESSION_STEPS, ROUNDS, Result, floor, typed};

const CALLS: usize = 250;
const REWOUND_STEPS: usize = 10_000;

pub(crate) async fn calls(lines: &[Vec<u8>], timings: &mut Timings) -> Result<()> {
    let mut floor = floor::Hashing::new(lines)?;
    let mut long = Workload::start(MemoryStore::new()).await?;
    for _ in 0..LONG_SESSION_STEPS {
        long.mutate().await?;
    }
    // One store for all the short sessions, so that it grows just as the long session's does.
    let store = MemoryStore::new();
    let (judging, crowded) = (Setting::Quota.governor(store.clone())?, Setting::LargeSet.governor(store.clone())?);
    let mut bare = Workload::of(&Setting::Gateway.governor(Forgetful)?).await?;
    for _ in 0..ROUNDS {
        let mut short = Workload::start(store.clone()).await?;
        let mut typed = Workload::of(&typed::governor(store.clone())?).await?;
        let mut permitted = Workload::start(store.clone()).await?;
        let (mut judged, mut large) = (Workload::of(&judging).await?, Workload::of(&crowded).await?);
        timings.round("floor_hash_ns", CALLS, async || floor.run()).await?;
        timings.round("memory_mutation_ns", CALLS, async || short.mutate().await).await?;
        timings.round("memory_typed_mutation_ns", CALLS, async || typed.mutate().await).await?;
        timings.round("memory_permit_mutation_ns", CALLS, async || permitted.mutate_under_permit().await).await?;
        timings.round("long_session_mutation_ns", CALLS, async || long.mutate().await).await?;
        timings.round("large_set_mutation_ns", CALLS, async || large.mutate().await).await?;
        timings.round("memory_read_ns", CALLS, async || short.call("kv_get").await).await?;
        timings.round("memory_judged_mutation_ns", CALLS, async || judged.mutate().await).await?;
        timings.round("memory_charged_mutation_ns", CALLS, async || judged.call("kv_burn").await).await?;
        timings.round("memory_captured_mutation_ns", CALLS, async || short.call("kv_swap").await).await?;
        let started = Instant::now();
        for _ in 0..CALLS {
            bare.call("kv_check").await?;
        }
        timings.add("executor_core_per_s", CALLS as f64 / started.elapsed().as_secs_f64());
    }
    Ok(())
}

pub(crate) async fn larger_work(timings: &mut Timings) -> Result<()> {
    let mut large = Workload::start(MemoryStore::new()).await?;
    for _ in 0..ROUNDS {
        timings.round("memory_1mib_mutation_ns", 3, async || large.mutate_with(1 << 20).await).await?;
    }
    let cores = std::thread::available_parallelism()?.get() as u64;
    let mut many = Workload::start_many(MemoryStore::new(), cores).await?;
    for _ in 0..11 {
        timings.add("memory_all_cores_per_s", at_once(&mut many, 5_000).await?);
    }
    for _ in 0..5 {
        let governor = Setting::Plain.governor(MemoryStore::new())?;
        let (mut work, operator) = (Workload::of(&governor).await?, governor.operator(Principal::new("operator")?));
        for _ in 0..REWOUND_STEPS {
            work.mutate().await?;
        }
        let started = Instant::now();
        let report = operator.rewind(work.session.id(), Rewind::all()).await?;
        timings.add("rewind_10k_ms", started.elapsed().as_secs_f64() * 1e3);
        if !report.is_fully_rewound() || report.steps.len() != REWOUND_STEPS {
            return Err(format!("the rewind did not run as it should: {}", report.summary()).into());
        }
    }
    Ok(())
}

/// No ledger: the events are still written out and hashed, and then dropped.
struct Forgetful;

type Stored<T> = std::result::Result<T, StoreError>;

#[belay::async_trait]
impl Store for Forgetful {
    async fn commit(&self, _: Arc<Commit>) -> Stored<()> {
        Ok(())
    }

    async fn events(&self, _: &SessionId, _: u64, _: usize) -> Stored<Page> {
        Ok(Page::default())
    }

    async fn record(&self, _: &str) -> Stored<Option<Record>> {
        Ok(None)
    }

    async fn scan(&self, _: &str, _: Option<&str>, _: usize) -> Stored<Vec<(String, Record)>> {
        Ok(Vec::new())
    }

    async fn blob(&self, _: Digest) -> Stored<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn sessions(&self, _: Option<&SessionId>, _: usize) -> Stored<Vec<Listed>> {
        Ok(Vec::new())
    }
}
