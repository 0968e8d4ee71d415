//! A governor on a new store, with a clock that can be put forward, and the calls that the cases make.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use belay::{
    Call, CallError, ContractSet, Files, Governor, MemoryStore, Operator, Outcome, Policy, Principal, Session,
    Timestamp, Tools, Value, json,
};
use belay_sqlite::SqliteStore;
use tempfile::TempDir;

use crate::Result;

const POLICY: &str = "caps: [{ match: { effect: update }, max_count: 1000000000, per: session, over: deny }]";
const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Memory,
    Sqlite,
}

pub(crate) struct Rig {
    pub(crate) governor: Governor,
    hours_ahead: Arc<AtomicI64>,
    folder: TempDir,
}

impl Rig {
    pub(crate) async fn new(kind: Kind) -> Result<Self> {
        // Beside the build and not in the system's temporary directory, which may be memory.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let idle = |args: Value| async move { Ok(json!({ "key": args["key"] })) };
        let clear = |args: Value| async move {
            std::fs::remove_dir_all(args["path"].as_str().unwrap_or_default()).map_err(CallError::lost)
        };
        let hours_ahead = Arc::new(AtomicI64::new(0));
        let hours = hours_ahead.clone();
        let clock = move || {
            let now = Timestamp::from(SystemTime::now()).as_micros();
            Timestamp::from_micros(now + hours.load(Ordering::Relaxed) * HOUR_MICROS)
        };
        let builder = Governor::builder()
            .contracts(ContractSet::from_yaml(include_str!("contracts.yaml"))?)
            .policy(Policy::from_yaml(POLICY)?)
            .transport(Tools::new().mutation("set", idle).mutation("mail", idle).mutation("clear", clear))
            .transport(Tools::new().read("get", idle))
            .transport(Files::new([folder.path()])?)
            .clock(clock);
        let builder = match kind {
            Kind::Memory => builder.store(MemoryStore::new()),
            Kind::Sqlite => builder.store(SqliteStore::open(folder.path().join("belay.db")).await?),
        };
        Ok(Self { governor: builder.build()?, hours_ahead, folder })
    }

    pub(crate) async fn start(&self) -> Result<Session> {
        Ok(self.governor.start(agent()?).await?)
    }

    pub(crate) fn operator(&self) -> Result<Operator> {
        Ok(self.governor.operator(Principal::new("operator")?))
    }

    pub(crate) fn pass_hours(&self, hours: i64) {
        self.hours_ahead.fetch_add(hours, Ordering::Relaxed);
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }
}

pub(crate) fn agent() -> Result<Principal> {
    Ok(Principal::new("bench")?)
}

pub(crate) fn call(tool: &str, number: usize) -> Call {
    Call::new(tool, json!({ "key": format!("k{number}"), "value": number }))
}

pub(crate) fn set(number: usize) -> Call {
    call("set", number)
}

pub(crate) fn get(number: usize) -> Call {
    call("get", number)
}

pub(crate) fn keyed(number: usize) -> Call {
    set(number).idempotency_key(format!("request-{number}"))
}

pub(crate) async fn run(session: &Session, call: Call) -> Result<()> {
    match session.govern(call).await? {
        Outcome::Done(_) => Ok(()),
        other => Err(format!("a call did not run: {other}").into()),
    }
}

pub(crate) async fn run_all(session: &Session, calls: impl IntoIterator<Item = Call>) -> Result<()> {
    for call in calls {
        run(session, call).await?;
    }
    Ok(())
}
