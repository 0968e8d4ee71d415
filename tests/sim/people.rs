//! Operators, who decide, rewind, reopen and settle; and outsiders, who just edit.

use belay::{ApprovalId, Decision, Principal, Report, Resolution, Rewind, SessionId, json};
use futures_util::future::join;

use crate::agent;
use crate::faults::SKEW_MAX_MS;
use crate::ledger::StepId;
use crate::process::next_deploy;
use crate::sim::{Sim, State, pass};
use crate::world::{Purpose, keys_of};

/// One or two people look at an approval, and need not agree.
pub(crate) async fn deliberate(sim: Sim, approval: ApprovalId) {
    if sim.one_in(3) {
        join(decide(&sim, "dana", &approval), decide(&sim, "eli", &approval)).await;
    } else {
        decide(&sim, "dana", &approval).await
    }
}

pub(crate) async fn decide(sim: &Sim, person: &str, id: &ApprovalId) {
    sim.idle(1).await;
    let process = sim.any_process();
    let operator = process.operator(person);
    let Some(Ok(approval)) = process.run("reads an approval", operator.approval(id)).await else { return };
    // A person makes up their mind once, so that the ledger's name says which decision stands.
    let (mut args, consent) = (approval.plan.args, (id.to_string(), person.to_owned()));
    if sim.state().consents.contains_key(&consent) {
        return;
    }
    let decision = match sim.below(6) {
        0 => {
            args = json!("nothing");
            Decision::reject()
        }
        1 | 2 if !approval.is_undo => {
            args["amount"] = 5.into();
            Decision::narrow(json!({ "amount": 5 }))
        }
        _ => Decision::approve(),
    };
    sim.state().consents.insert(consent, args);
    process.run("decides", operator.decide(id, decision)).await;
}

pub(crate) async fn operator(sim: Sim) {
    for _ in 0..sim.some(0) {
        sim.idle(3).await;
        sim.a_few_calls().await;
        let Some((position, id)) = sim.any_session() else { continue };
        let process = sim.any_process();
        match sim.below(8) {
            0 => agent::usurp(&sim, position).await,
            1 => drop(process.run("reopens", process.operator("dana").reopen(&id)).await),
            2 | 3 => settle(&sim, position).await,
            _ => {
                rewind(&sim, position).await;
                if sim.one_in(2) {
                    process.run("reopens", process.operator("dana").reopen(&id)).await;
                }
            }
        }
    }
}

/// Halts one agent or both for a while.
pub(crate) async fn halter(sim: Sim) {
    sim.idle(2).await;
    sim.a_few_calls().await;
    let agents: &[&str] = sim.pick(&[&["ada"][..], &["bob"], &["ada", "bob"]]);
    let named = (agents.len() == 1).then(|| Principal::new(agents[0]).unwrap());
    let process = sim.any_process();
    if let Some(Ok(_)) = process.run("halts", process.operator("dana").halt(named.as_ref(), None)).await {
        sim.state().halted = agents;
    }
    sim.idle(4).await;
    sim.a_few_calls().await;
    sim.state().halted = &[];
    let process = sim.any_process();
    process.run("lifts the halt", process.operator("dana").lift_halt(named.as_ref(), None)).await;
}

/// Replaces the policy of processes that are running.
pub(crate) async fn deployer(sim: Sim) {
    for _ in 0..sim.some(1) {
        sim.a_few_calls().await;
        let (_, policy) = next_deploy(sim.state().mix.retries);
        let process = sim.any_process();
        process.run("replaces its policy", process.governor.set_policy(policy)).await;
    }
}

/// Lets the contracts settle what they can, or looks at the world and says what became of a call.
pub(crate) async fn settle(sim: &Sim, position: usize) {
    let (process, id) = (sim.any_process(), sim.state().ledger.sessions[position].id.clone());
    let operator = process.operator("dana");
    if !sim.one_in(3) {
        process.run("recovers", operator.recover(&id)).await;
    }
    let steps: Vec<_> = sim.state().ledger.sessions[position].steps.keys().copied().collect();
    for step in steps {
        let truth = truth(&sim.state(), StepId { session: position, step });
        if let Some(resolution) = truth {
            let what = std::fmt::from_fn(|f| write!(f, "S{position}.{step} {resolution:?}"));
            process.run(what, operator.resolve(&id, step, resolution.clone())).await;
        }
    }
}

/// Returns what became of a step or its undo call, if that is in doubt and can no longer change.
fn truth(state: &State, id: StepId) -> Option<Resolution> {
    let (step, world) = (&state.ledger[id], &state.world);
    let (purpose, applied) = match step.lost_undo() {
        Some(call) => (Purpose::Undo(id, call), world.undos.contains(&(id, call)).then(Resolution::applied)),
        None if step.is_open() => {
            let applied = |effect| Resolution::applied().with_result(json!({ "id": effect }));
            (Purpose::Step(id), world.effect_of(id).map(applied))
        }
        None => return step.stale_open.then(Resolution::applied),
    };
    // Until the deadline, a process that is slow to hear of its own commit may still send the call.
    let over = state.ledger.deadline_ms(purpose)? + SKEW_MAX_MS < state.now_ms();
    let resolution =
        applied.or(over.then(Resolution::not_applied)).filter(|_| !world.on_the_wire.contains(&purpose))?;
    // The reason lets `ledger.rs` tell whether anything was sent since this look.
    Some(resolution.reason(step.intents().to_string()))
}

pub(crate) async fn rewind(sim: &Sim, position: usize) {
    let steps = sim.state().ledger.sessions[position].last_step;
    let scope = if sim.one_in(5) { Rewind::to_step(sim.below(steps + 1)) } else { Rewind::all() };
    keep_rewinding(sim, position, "dana", scope).await;
}

/// Rewinds, and goes on trying for a while if that does not get all the way.
pub(crate) async fn keep_rewinding(sim: &Sim, position: usize, person: &str, scope: Rewind) {
    let id = sim.state().ledger.sessions[position].id.clone();
    for _ in 0..=sim.some(1) {
        let request = match sim.below(12) {
            0 => scope.dry_run(),
            1 => scope.force(),
            2 => scope.force().skip_and_continue(),
            3..=5 => scope.skip_and_continue(),
            _ => scope,
        };
        let process = sim.any_process();
        let what = std::fmt::from_fn(|f| write!(f, "S{position} {request:?}"));
        if let Some(Ok(report)) = process.run(what, process.operator(person).rewind(&id, request)).await {
            note(sim, "rewind", &report);
            if report.is_fully_rewound() || sim.one_in(3) {
                return;
            }
            for approval in report.steps.iter().filter_map(|step| step.approval.as_ref()) {
                decide(sim, "dana", approval).await;
            }
        }
        if sim.one_in(2) {
            settle(sim, position).await;
        }
        sim.idle(sim.pick(&[1, 8])).await;
    }
}

pub(crate) fn note(sim: &Sim, kind: &str, report: &Report) {
    report.steps.iter().for_each(|step| sim.saw(format_args!("class {}", step.class)));
    if report.steps.iter().any(|step| step.detail.contains("has worked on the same thing since, and stays")) {
        sim.saw("conflict with a later step");
    }
    if report.is_fully_rewound() && !report.steps.is_empty() {
        sim.saw(format_args!("{kind} reported all undone"));
    }
}

pub(crate) async fn outsider(sim: Sim) {
    for _ in 0..=sim.below(4) {
        sim.idle(2).await;
        sim.a_few_calls().await;
        if let Some((position, _)) = sim.any_session() {
            let key = keys_of(position)[usize::from(sim.one_in(3))].clone();
            sim.state().edit(key);
        }
    }
}

impl Sim {
    pub(crate) fn any_session(&self) -> Option<(usize, SessionId)> {
        let state = &mut *self.state();
        let position = state.rng.choice(0..state.ledger.sessions.len())?;
        Some((position, state.ledger.sessions[position].id.clone()))
    }

    /// Lets about as much time pass as a few calls take in this run.
    pub(crate) async fn a_few_calls(&self) {
        let call = {
            let mix = &self.state().mix;
            3 * (mix.store_latency_ms + mix.tool_latency_ms)
        };
        pass(self.below(4 * call)).await;
    }
}
