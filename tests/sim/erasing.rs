//! A person who erases and prunes while the agents work, and invariant 6.

use belay::erasure::{Erasure, Selection};
use belay::store::Removal;
use belay::{Store, Timestamp, Value, json};
use futures_util::FutureExt as _;

use crate::invariants::ensure;
use crate::ledger::{Step, StepId};
use crate::sim::{Sim, State};

/// A call may name one of these as its `load`.
pub(crate) const LOADS: [&str; 2] = ["apples", "quinces"];

/// Adds a call's load to its result, often enough for that to be kept as blobs. The steps with that load share them.
pub(crate) fn with_load(args: &Value, result: Value) -> Value {
    match args["load"].as_str() {
        Some(load) => json!({ "load": load.repeat(1_400) }),
        None => result,
    }
}

pub(crate) async fn eraser(sim: Sim) {
    for _ in 0..sim.some(0) {
        sim.idle(3).await;
        sim.a_few_calls().await;
        let Some((_, session)) = sim.any_session() else { continue };
        let selection = match sim.below(6) {
            0 => Selection::Session(session),
            1 => Selection::IdleSince(Timestamp::from_micros(sim.state().now_ms() * 1_000)),
            2 | 3 => Selection::Matching(sim.pick(&LOADS).into()),
            // The key of some payments.
            _ => Selection::Matching(sim.pick(&["r10", "r11", "r12"]).into()),
        };
        let process = sim.any_process();
        let what = format!("erases {selection:?}");
        if let Some(Ok(erasure)) = process.run(what, process.operator("dana").erase(selection)).await {
            sim.state().check_erasure(&erasure);
        }
    }
}

impl State {
    /// Reads a `data_erased` that has just been stored.
    pub(crate) fn erased(&mut self, session: usize, event: &Value) {
        let chain = &mut self.ledger.sessions[session];
        let state: Value = serde_json::from_str(event["state"].as_str().unwrap()).unwrap();
        chain.closed |= state["closed"] == true;
        let ranges: Vec<[u64; 2]> = serde_json::from_value(event["steps"].clone()).unwrap();
        let mut open = None;
        for (number, step) in &mut chain.steps {
            if ranges.iter().any(|[first, last]| (first..=last).contains(&number)) {
                step.erased = true;
                open = open.or(is_in_doubt(step).then_some(StepId { session, step: *number }));
            }
        }
        ensure!(self, 6, open.is_none(), "{} was erased with no known outcome", open.unwrap());
        self.saw("steps erased");
    }

    pub(crate) fn removed(&mut self, removal: &Removal) {
        if !removal.blobs.is_empty() {
            self.saw("blobs swept");
        }
        let Some((id, _)) = &removal.session else { return };
        let session = self.ledger.position(id.as_str()).unwrap();
        let chain = &mut self.ledger.sessions[session];
        chain.pruned = true;
        let has_open_step = chain.steps.values().any(is_in_doubt);
        ensure!(self, 6, !has_open_step, "S{session} was pruned with a step that has no known outcome");
        self.saw("session pruned");
    }

    /// Holds what an erasure says that it did against the stored lines.
    fn check_erasure(&mut self, erasure: &Erasure) {
        if !erasure.is_complete() {
            self.saw("erasure kept something");
        }
        for erased in &erasure.sessions {
            let lines = self.store.events(&erased.session, 0, usize::MAX).now_or_never().unwrap().unwrap().events;
            let session = self.ledger.position(erased.session.as_str()).unwrap();
            ensure!(self, 6, !erased.removed || lines.is_empty(), "S{session} is called removed, and has lines");
            for line in lines {
                let link: Value = serde_json::from_slice(&line).unwrap();
                let is_erased_plan = |event: &Value| {
                    event[0] == "plan_created" && event[1].as_u64().is_some_and(|step| erased.steps.contains(&step))
                };
                let is_left =
                    link.get("data").is_some() && link["events"].as_array().unwrap().iter().any(is_erased_plan);
                ensure!(self, 6, !is_left, "S{session} is called erased, and still has {link}");
            }
        }
    }
}

fn is_in_doubt(step: &Step) -> bool {
    step.is_open() || step.lost_undo().is_some() || step.stale_open
}
