//! A host that runs tools itself, under permits, and finishes those well, late, twice, elsewhere or never.

use std::fmt;

use belay::permit::{Begun, Permit, PermitId};
use belay::{Call, CallError, Code, Error, Outcome, Session, Transport as _, Value, json};
use futures_util::future::join;
use tokio::time::timeout;

use crate::faults::{Planted, ms};
use crate::invariants::ensure;
use crate::ledger::{Chain, Status, StepId};
use crate::process::Process;
use crate::sim::{Sim, State, pass};
use crate::world::READS;

const TRIES_MAX: usize = 3;

type Answer = Option<Result<Outcome, Error>>;
type ToolReply = Result<Value, CallError>;

/// Does the work of `govern` with `begin` and `finish`, for the attempt of this number.
pub(crate) async fn govern(
    process: &Process,
    what: impl fmt::Display,
    session: &Session,
    call: Call,
    attempt: usize,
) -> Answer {
    let sim = &process.link.sim;
    let permit = match process.run(what, session.begin(call)).await? {
        Ok(Begun::Permitted(permit)) => permit,
        Ok(Begun::Answered(outcome)) => return Some(Ok(outcome)),
        Err(error) => return Some(Err(error)),
    };
    sim.state().check_permit(&permit);
    let reply = process.run("runs a tool", async { Ok(run_tool(process, &permit).await) }).await;
    let reply = reply.and_then(Result::ok).unwrap_or_else(|| Err(CallError::lost("its worker was cut off")));
    linger(sim).await;
    sim.state().note_finish(process, &permit);

    let id = permit.id().clone();
    match sim.below(10) {
        0 => {
            sim.saw("permit dropped");
            None
        }
        1 => {
            drop(permit.detach());
            None
        }
        2 | 3 => finish_by_id(process, &permit.detach(), &reply).await,
        4 | 5 => {
            let again = async {
                linger(sim).await;
                finish_by_id(process, &id, &reply).await
            };
            let (first, second) = join(process.run("finishes", permit.finish(reply.clone())), again).await;
            sim.state().answered_again(attempt, second);
            first
        }
        _ => match process.run("finishes", permit.finish(reply.clone())).await {
            None if sim.one_in(2) => finish_by_id(process, &id, &reply).await,
            answer => answer,
        },
    }
}

/// Makes the call as the docs tell a host to: once, and not after the deadline.
async fn run_tool(process: &Process, permit: &Permit) -> ToolReply {
    let (link, sim) = (&process.link, &process.link.sim);
    linger(sim).await;
    if permit.time_left().is_zero() {
        return Err(CallError::not_sent("its permit has run out"));
    }
    let (planted, patience) = {
        let state = sim.state();
        (state.planted, ms(3 * state.mix.deadline_ms))
    };
    match planted {
        Some(Planted::PermitUsedTwice) => drop(timeout(patience, link.call(permit.request())).await),
        Some(Planted::ResultMadeUp) => return Ok(json!({ "id": 0 })),
        _ => {}
    }
    let reply = timeout(patience, link.call(permit.request())).await.map_err(CallError::lost)?;
    reply.map(|reply| reply.result)
}

/// Mostly takes no time or a little, and now and then more than a permit has.
async fn linger(sim: &Sim) {
    let deadline = sim.state().mix.deadline_ms;
    pass(sim.below(sim.pick(&[1, 1, 1, deadline / 10, deadline / 10, deadline / 2, 2 * deadline]))).await;
}

/// An error of this says nothing of the call, and so counts as no answer.
async fn finish_by_id(began_in: &Process, id: &PermitId, reply: &ToolReply) -> Answer {
    let sim = &began_in.link.sim;
    for _ in 0..TRIES_MAX {
        let process = sim.any_process();
        match process.run("finishes by id", process.governor.finish(id, reply.clone())).await {
            Some(Ok(outcome)) => {
                if process.link.number != began_in.link.number && matches!(outcome, Outcome::Done(_)) {
                    sim.saw(if began_in.link.is_alive() {
                        "permit finished elsewhere"
                    } else {
                        "permit outlived a crash"
                    });
                }
                return Some(Ok(outcome));
            }
            Some(Err(error)) if error.code() == Code::PermitNotFound => break,
            _ => sim.idle(1).await,
        }
    }
    None
}

impl State {
    /// A permit is a promise that its intent is in the store, and that no other permit rests on that intent.
    fn check_permit(&mut self, permit: &Permit) {
        let request = permit.request();
        if READS.contains(&request.tool()) {
            return self.saw("permit for a read");
        }
        let id = self.step_of(permit);
        let step = self.ledger.sessions[id.session].steps.get_mut(&id.step);
        let step = step.filter(|step| step.tool == request.tool() && step.args == *request.args());
        let is_covered = step.is_some_and(|step| {
            step.permits_given += 1;
            step.permits_given <= step.permits_stored
        });
        ensure!(self, 1, is_covered, "{id} got a permit with no intent of its own in the store");
    }

    fn step_of(&self, permit: &Permit) -> StepId {
        let request = permit.request();
        StepId { session: self.ledger.position(request.session().as_str()).unwrap(), step: request.step() }
    }

    fn note_finish(&mut self, process: &Process, permit: &Permit) {
        let agent = &self.ledger.sessions[self.step_of(permit).session].agent;
        if self.halted.contains(&&**agent) {
            self.saw("permit open during a halt");
        }
        if process.link.is_alive() && permit.time_left().is_zero() {
            self.saw("permit finished after its deadline");
        }
    }

    /// Has the audit judge a second answer to an attempt as it does the first.
    fn answered_again(&mut self, attempt: usize, answer: Answer) {
        let step = self.world.attempts.get(&attempt).copied();
        self.world.attempts.extend(step.map(|step| (self.answers.len(), step)));
        self.answers.push(answer);
        self.saw("permit finished twice");
    }

    /// Notes for `coverage.rs` what an event that is about to be folded means for the open permits.
    pub(crate) fn note_permits(&mut self, id: StepId, event: &str) {
        let chain = &self.ledger.sessions[id.session];
        let Some(oldest) = chain.open_permits().next() else { return };
        let is_later_permit = id.step > oldest && chain.open_permits().any(|step| step == id.step);
        match event {
            "tool_called" if is_later_permit => self.saw("permits open at once"),
            "step_committed" if is_later_permit => self.saw("permits finished out of order"),
            "session_resumed" => self.saw("permit open during a resume"),
            "rewind_requested" => self.saw("permit open during a rewind"),
            "redo_requested" => self.saw("permit open during a redo"),
            _ => {}
        }
    }

    pub(crate) fn note_store_fault(&mut self) {
        if self.ledger.sessions.iter().any(|chain| chain.open_permits().next().is_some()) {
            self.saw("permit open during a store fault");
        }
    }
}

impl Chain {
    fn open_permits(&self) -> impl Iterator<Item = u64> {
        let open = self.steps.iter().filter(|(_, step)| step.permits_stored > 0 && step.status == Status::InFlight);
        open.map(|(number, _)| *number)
    }
}
