//! The suite's tools and clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use belay_core::{CallError, Reply, Request, Timestamp, ToolInfo};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::transport::Transport;

/// 2027-01-15 08:00 UTC.
const EPOCH_MICROS: i64 = 1_800_000_000_000_000;
const HOUR_MICROS: i64 = 3_600_000_000;

const READ: &str = "get";
const MUTATIONS: [&str; 9] = ["put", "restore", "create", "remove", "charge", "refund", "mail", "purge", "sweep"];
/// A tool that is marked neither as a read nor as a mutation.
const UNHINTED: &str = "legacy";

/// The tools that a [`Target`](super::Target) governs, as a [`Transport`], and the clock that it must
/// go by. Cheap to clone.
#[derive(Clone, Debug)]
pub struct World {
    state: Arc<Mutex<WorldState>>,
    /// Which process this was given to. Only the latest reaches the tools.
    process: u64,
}

/// What a tool does wrong, from now on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Quirk {
    Rejects,
    /// Reports success, and changes nothing.
    Pretends,
    /// Takes effect, and gives no answer.
    LosesAnswer,
}

#[derive(Debug, Default)]
struct WorldState {
    process: u64,
    hours: i64,
    entries: BTreeMap<String, Value>,
    calls: Vec<(String, Value)>,
    quirks: BTreeMap<&'static str, Quirk>,
    hold: Option<Hold>,
}

#[derive(Debug)]
struct Hold {
    tool: &'static str,
    arrived: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

impl World {
    /// Returns the time. It stands still unless a check moves it.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(EPOCH_MICROS + self.state().hours * HOUR_MICROS)
    }

    pub(super) fn new() -> Self {
        let state = WorldState { entries: [("colour".into(), json!("red"))].into(), ..WorldState::default() };
        Self { state: Arc::new(Mutex::new(state)), process: 0 }
    }

    pub(super) fn for_new_process(&self) -> Self {
        let mut state = self.state();
        state.process += 1;
        Self { state: self.state.clone(), process: state.process }
    }

    pub(super) fn pass_hours(&self, hours: i64) {
        self.state().hours += hours;
    }

    pub(super) fn quirk(&self, tool: &'static str, quirk: Quirk) {
        self.state().quirks.insert(tool, quirk);
    }

    /// Pauses the tool's next call after it has taken effect. The receiver fires at that moment, and dropping the
    /// sender lets the call answer.
    pub(super) fn hold(&self, tool: &'static str) -> (oneshot::Receiver<()>, oneshot::Sender<()>) {
        let (arrived, arrival) = oneshot::channel();
        let (release, released) = oneshot::channel();
        self.state().hold = Some(Hold { tool, arrived, released });
        (arrival, release)
    }

    pub(super) fn entries(&self) -> Value {
        json!(self.state().entries)
    }

    /// Returns the tool of each call received, reads included.
    pub(super) fn called(&self) -> Vec<String> {
        self.state().calls.iter().map(|(tool, _)| tool.clone()).collect()
    }

    /// Returns the arguments of each call that one tool received.
    pub(super) fn calls_of(&self, tool: &str) -> Vec<Value> {
        self.state().calls.iter().filter(|(called, _)| called == tool).map(|(_, args)| args.clone()).collect()
    }

    /// Returns each call received that is not a read, as `{tool, args}`.
    pub(super) fn mutations(&self) -> Vec<Value> {
        let state = self.state();
        let mutations = state.calls.iter().filter(|(tool, _)| tool != READ);
        mutations.map(|(tool, args)| json!({ "tool": tool, "args": args })).collect()
    }

    fn state(&self) -> MutexGuard<'_, WorldState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Transport for World {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let mutations = MUTATIONS.map(|tool| ToolInfo::new(tool).read_only(false));
        Ok([ToolInfo::new(READ).read_only(true), ToolInfo::new(UNHINTED)].into_iter().chain(mutations).collect())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let (result, hold) = {
            let mut state = self.state();
            if state.process != self.process {
                return Err(CallError::not_sent("the process has died"));
            }
            (state.serve(request.tool(), request.args()), state.hold.take_if(|hold| hold.tool == request.tool()))
        };
        if let Some(Hold { arrived, released, .. }) = hold {
            // Sending fails only if the check is over. The wait ends when the check drops its sender.
            let _ = arrived.send(());
            let _ = released.await;
        }
        result.map(Reply::from)
    }
}

impl WorldState {
    fn serve(&mut self, tool: &str, args: &Value) -> Result<Value, CallError> {
        self.calls.push((tool.into(), args.clone()));
        match self.quirks.get(tool) {
            None => Ok(self.apply(tool, args)),
            Some(Quirk::Rejects) => Err(CallError::rejected("not today")),
            Some(Quirk::Pretends) => Ok(json!({ "ok": true })),
            Some(Quirk::LosesAnswer) => {
                self.apply(tool, args);
                Err(CallError::lost("the line went dead"))
            }
        }
    }

    fn apply(&mut self, tool: &str, args: &Value) -> Value {
        let key = args["key"].as_str().unwrap_or_default().to_owned();
        match tool {
            READ => return json!({ "existed": self.entries.contains_key(&key), "value": self.entries.get(&key) }),
            // No two are alike, so a second charge cannot pass for the first.
            "charge" => return json!({ "id": format!("ch_{}", self.calls.len()) }),
            "remove" => drop(self.entries.remove(&key)),
            "restore" if args["existed"] == false => drop(self.entries.remove(&key)),
            "put" | "create" | "restore" => drop(self.entries.insert(key, args["value"].clone())),
            _ => {}
        }
        json!({ "ok": true })
    }
}
