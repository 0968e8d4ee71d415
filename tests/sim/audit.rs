//! What is checked once a run is over, and nothing is in motion.

use std::collections::BTreeSet;

use belay::{Outcome, Store, Value};

use crate::invariants::ensure;
use crate::ledger::{Status, Step, StepId};
use crate::process::{Link, Process};
use crate::rules::spends;
use crate::sim::{Sim, State};
use crate::world::{number, text};

/// Invariant 5. Returns the bytes of every chain.
pub(crate) async fn ledger(sim: &Sim) -> Vec<Vec<u8>> {
    let fresh = sim.new_process();
    let verification = fresh.governor.verify().await.unwrap();
    ensure!(sim.state(), 5, verification.is_sound(), "{verification}");

    let machines: Vec<_> = sim.state().machines.iter().flatten().cloned().collect();
    for process in machines.iter().filter(|process| process.link.is_alive()) {
        compare_journals(sim, process, &fresh).await;
    }
    compare_doubts(sim).await;
    compare_budgets(sim).await;

    let (store, mut events) = (sim.state().store.clone(), Vec::new());
    for listed in store.sessions(None, usize::MAX).await.unwrap() {
        events.extend(store.events(&listed.id, 0, usize::MAX).await.unwrap().events);
    }
    events
}

/// Holds the state that a process has kept up against a fresh fold, and against the simulator's own.
async fn compare_journals(sim: &Sim, process: &Process, fresh: &Process) {
    let held: BTreeSet<_> = process.sessions.lock().unwrap().iter().map(|session| session.id().clone()).collect();
    for id in held {
        let live = process.operator("auditor").summary(&id).await;
        let folded = fresh.operator("auditor").summary(&id).await;
        let mut state = sim.state();
        let session = state.ledger.position(id.as_str()).unwrap();
        if state.ledger.sessions[session].pruned {
            ensure!(
                state,
                6,
                live.is_err() && folded.is_err(),
                "S{session} was pruned, and is {live:?} in {}",
                process.link
            );
            continue;
        }
        ensure!(state, 5, live == folded, "S{session} is {live:?} in {}, and folds to {folded:?}", process.link);
        let Ok(live) = live else { return state.fail(format_args!("invariant 5: S{session} is {live:?}")) };

        let chain = &state.ledger.sessions[session];
        let committed = chain.steps.values().filter(|step| step.status == Status::Committed).count() as u64;
        let compensated = chain.steps.values().filter(|step| step.compensated).count() as u64;
        let open: Vec<_> = chain.steps.iter().filter(|(_, step)| step.is_open()).map(|(step, _)| *step).collect();
        let stored = (chain.last_step, committed, compensated, open, chain.fenced, chain.closed);
        let live = (live.steps, live.committed, live.compensated, live.unsettled, live.fenced, live.closed);
        let parts = "(steps, committed, undone, unsettled, fenced, closed)";
        ensure!(state, 5, live == stored, "S{session} has {parts} {live:?}, and its events say {stored:?}");
        state.saw("live state compared");
    }
}

/// The records that hold repeats back are outside the chain, and must list just its open steps.
async fn compare_doubts(sim: &Sim) {
    let store = sim.state().store.clone();
    let records = store.scan("doubt/", None, usize::MAX).await.unwrap();
    let mut state = sim.state();
    let doubts = records.iter().flat_map(|(_, record)| serde_json::from_slice::<Vec<Value>>(&record.value).unwrap());
    let is_open = |doubt: &Value| ["untold", "rejected"].iter().all(|settled| doubt["standing"].get(settled).is_none());
    let listed = doubts.filter(is_open).map(|doubt| StepId {
        session: state.ledger.position(&text(&doubt["by"], "session")).unwrap(),
        step: number(&doubt["by"], "step") as u64,
    });
    let listed: BTreeSet<_> = listed.collect();
    let open: BTreeSet<_> = state.ledger.steps().filter(|(_, step)| step.is_open()).map(|(id, _)| id).collect();
    // A step that ended in an error is struck off once an approved repeat has taken effect.
    let is_right = listed.is_subset(&open) && open.difference(&listed).all(|id| state.ledger[*id].errored);
    ensure!(state, 5, is_right, "the records doubt {listed:?}, and the events {open:?}");
}

/// The budgets must hold just the payments that have not failed. No run is so long that one is dropped.
async fn compare_budgets(sim: &Sim) {
    let store = sim.state().store.clone();
    let records = store.scan("budget/", None, usize::MAX).await.unwrap();
    let lines = records.iter().flat_map(|(_, record)| serde_json::from_slice::<Vec<Value>>(&record.value).unwrap());
    let charges = lines
        .filter(|line| line["meter"] != "irreversible")
        .flat_map(|line| line["charges"].as_array().unwrap().clone());
    let charged: i64 = charges.map(|charge| charge[2].as_str().unwrap().parse::<i64>().unwrap()).sum();
    let mut state = sim.state();
    let owed: i64 =
        state.ledger.steps().filter(|(_, step)| step.status != Status::Failed).map(|(_, step)| spends(step)).sum();
    ensure!(state, 5, charged == owed, "the budgets hold {charged}, and the events {owed}");
}

/// Call once each session has been resumed or rewound.
pub(crate) fn world(state: &mut State) {
    for id in state.world.effects.iter().map(|effect| effect.step).collect::<Vec<_>>() {
        let status = state.ledger[id].status;
        let known = matches!(status, Status::Committed | Status::Indeterminate);
        ensure!(state, 2, known, "{id} took effect, and is recorded as {status:?}");
    }
    for (attempt, answer) in std::mem::take(&mut state.answers).into_iter().enumerate() {
        let effect = state.world.attempts.get(&attempt).and_then(|step| state.world.effect_of(*step));
        let true_so = match &answer {
            None | Some(Ok(Outcome::Unknown(_))) => true,
            Some(Ok(Outcome::Done(done))) => done.result.get("id").is_none_or(|id| {
                let told = id.as_u64().map(|id| id as usize).filter(|id| *id < state.world.effects.len());
                told.is_some() && (effect.is_none() || effect == told)
            }),
            Some(_) => effect.is_none(),
        };
        ensure!(state, 2, true_so, "attempt {attempt} had effect {effect:?}, and its agent was told {answer:?}");
    }
    let hides_stale_undo = |step: &Step| step.stale_sender.as_ref().is_some_and(Link::is_alive) && !step.stale_admitted;
    let hidden = state.ledger.steps().find(|(_, step)| hides_stale_undo(step)).map(|(id, _)| id);
    ensure!(state, 4, hidden.is_none(), "a stale undo of {} took effect, and is not on record", hidden.unwrap());
    (0..state.ledger.sessions.len()).for_each(|session| state.check_entries(session, false));
}
