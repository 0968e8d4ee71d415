//! Operators, who decide, rewind, reopen and settle; and outsiders, who just edit.

use belay::{ApprovalId, Decision, Report, Rewind, SessionId, json};
use futures_util::future::join;

use crate::agent;
use crate::sim::Sim;
use crate::world::keys_of;

/// One or two people look at an approval, and need not agree.
pub(crate) async fn deliberate(sim: Sim, approval: ApprovalId) {
    match sim.one_in(3) {
        true => drop(join(decide(&sim, "dana", &approval), decide(&sim, "eli", &approval)).await),
        false => decide(&sim, "dana", &approval).await,
    }
}

async fn decide(sim: &Sim, person: &str, id: &ApprovalId) {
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
    for _ in 0..=sim.below(3) {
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

pub(crate) async fn settle(_sim: &Sim, _position: usize) {}

/// Rewinds, and goes on trying for a while if that does not get all the way.
pub(crate) async fn rewind(sim: &Sim, position: usize) {
    let (id, steps) = {
        let chain = &sim.state().ledger.sessions[position];
        (chain.id.clone(), chain.last_step)
    };
    let scope = if sim.one_in(5) { Rewind::to_step(sim.below(steps + 1)) } else { Rewind::all() };
    for _ in 0..3 {
        let request = match sim.below(12) {
            0 => scope.dry_run(),
            1 => scope.force(),
            2 => scope.force().skip_and_continue(),
            3..=5 => scope.skip_and_continue(),
            _ => scope,
        };
        let process = sim.any_process();
        let what = std::fmt::from_fn(|f| write!(f, "S{position} {request:?}"));
        if let Some(Ok(report)) = process.run(what, process.operator("dana").rewind(&id, request)).await {
            note(sim, "rewind", &report);
            if report.is_fully_rewound() || sim.one_in(4) {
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
    fn any_session(&self) -> Option<(usize, SessionId)> {
        let state = &mut *self.state();
        let position = state.rng.choice(0..state.ledger.sessions.len())?;
        Some((position, state.ledger.sessions[position].id.clone()))
    }

    /// Lets about as much time pass as a few calls take in this run.
    async fn a_few_calls(&self) {
        let call = {
            let mix = &self.state().mix;
            3 * (mix.store_latency_ms + mix.tool_latency_ms)
        };
        crate::sim::pass(self.below(4 * call)).await;
    }
}
