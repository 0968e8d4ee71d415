//! A person who undoes chosen steps, redoes them and mends their undo while the agent works, and invariant 7.

use belay::redo::{Redo, RedoClass, RedoReport};
use belay::{Rewind, Value};
use futures_util::future::join;

use crate::faults::Planted;
use crate::invariants::ensure;
use crate::ledger::{Status, Step, StepId};
use crate::people;
use crate::process::{Process, strict_policy};
use crate::sim::{Sim, State};
use crate::world::{Purpose, SHARED_KEY, keys};

/// This person never reopens a session, so a reopening in this name is the end of an undo or a redo.
pub(crate) const REVISER: &str = "finn";

/// Undoes some steps of a session, and then may think better of it.
pub(crate) async fn revise(sim: Sim, position: usize) {
    undo_some(&sim, position).await;
    for _ in 0..sim.below(4) {
        sim.idle(1).await;
        match sim.below(8) {
            0 | 1 => undo_some(&sim, position).await,
            2 => drop(join(redo(&sim, position), redo(&sim, position)).await),
            3 => drop(join(redo(&sim, position), undo_some(&sim, position)).await),
            4 => mend(&sim, position).await,
            _ => redo(&sim, position).await,
        }
    }
}

/// Takes back whatever rewind came last, and often rewinds again.
pub(crate) async fn regret(sim: &Sim, position: usize) {
    redo(sim, position).await;
    if sim.one_in(2) {
        people::rewind(sim, position).await;
        if sim.one_in(3) {
            redo(sim, position).await;
        }
    }
}

/// Picks one of a session's steps, nearly always one that has something to undo.
fn any_step(sim: &Sim, position: usize, is_fit: impl Fn(&Step) -> bool) -> Option<u64> {
    let is_careless = sim.one_in(10);
    let state = &mut *sim.state();
    let stands = |step: &Step| step.status != Status::Failed && !step.compensated;
    let steps = state.ledger.sessions[position].steps.iter();
    let steps = steps.filter(|(_, step)| is_fit(step) && (is_careless || stands(step)));
    state.rng.choice(steps.map(|(number, _)| *number).collect::<Vec<_>>())
}

async fn undo_some(sim: &Sim, position: usize) {
    let chosen: Vec<_> = (0..sim.pick(&[1, 1, 2, 3])).filter_map(|_| any_step(sim, position, |_| true)).collect();
    if !chosen.is_empty() {
        people::keep_rewinding(sim, position, REVISER, Rewind::only(chosen)).await;
    }
}

/// Starts a process that serves no agent, and has it pause what the agent was free to do.
async fn strict_process(sim: &Sim) -> Process {
    let process = sim.new_process();
    if let Some(Ok(())) = process.run("turns strict", process.governor.set_policy(strict_policy())).await {
        sim.state().strict.insert(process.link.number);
    }
    process
}

async fn redo(sim: &Sim, position: usize) {
    let is_strict = sim.one_in(3);
    let id = sim.state().ledger.sessions[position].id.clone();
    for _ in 0..=sim.some(1) {
        let request = match sim.below(8) {
            0 => Redo::last().dry_run(),
            1 | 2 => Redo::last().force(),
            _ => Redo::last(),
        };
        let process = if is_strict { strict_process(sim).await } else { sim.any_process() };
        let taken_back = sim.state().taken_back();
        let what = std::fmt::from_fn(|f| write!(f, "S{position} {request:?}"));
        match process.run(what, process.operator(REVISER).redo(&id, request)).await {
            Some(Ok(report)) => {
                sim.state().check_redo_report(position, &report, &taken_back);
                if report.is_fully_redone() && !sim.one_in(4) {
                    return;
                }
                for approval in report.steps.iter().filter_map(|step| step.approval.as_ref()) {
                    people::decide(sim, "dana", approval).await;
                }
            }
            Some(Err(error)) if error.code() == belay::Code::InvalidRequest => return,
            _ => {}
        }
        if sim.one_in(3) {
            people::settle(sim, position).await;
        }
        sim.idle(sim.pick(&[1, 1, 8])).await;
    }
}

async fn mend(sim: &Sim, position: usize) {
    let (process, id) = (sim.any_process(), sim.state().ledger.sessions[position].id.clone());
    let operator = process.operator(REVISER);
    if sim.one_in(2) {
        let Some(step) = any_step(sim, position, |_| true) else { return };
        process.run(format!("rebuilds the undo of S{position}.{step}"), operator.rebuild_undo(&id, step)).await;
    } else {
        // To put an entry back by hand is an outsider's edit, which the runs have already.
        let Some(step) = any_step(sim, position, |step| keys(&step.args).next().is_none()) else { return };
        process.run(format!("undoes S{position}.{step} by hand"), operator.mark_undone(&id, step, None)).await;
    }
}

impl State {
    /// Says whether the `rewind_requested` or the `redo_requested` with this payload may write over a change.
    pub(crate) fn is_forced(&self, requested: &Value) -> bool {
        requested["force"] == true && self.planted != Some(Planted::ForceUnasked)
    }

    /// The person does the work just as their word is stored, so that the word is true.
    pub(crate) fn undone_by_hand(&mut self, id: StepId) {
        let is_in_doubt = self.ledger[id].lost_undo().is_some();
        ensure!(self, 7, !is_in_doubt, "{id} was marked as undone while its undo call was in doubt");
        if !self.world.undos.contains(&(id, 0)) {
            self.world.undos.push((id, 0));
        }
        self.saw("undone by hand");
    }

    /// Call as the intent of an undo call is stored.
    pub(crate) fn check_chosen(&mut self, id: StepId) {
        let chain = &self.ledger.sessions[id.session];
        let (is_chosen, is_undone) = (chain.takes_back(id.step), self.ledger[id].compensated);
        ensure!(self, 7, is_chosen, "{id} is being undone, and its rewind was not asked to");
        ensure!(self, 1, !is_undone, "{id} is being undone, and is undone already");
    }

    /// Call as `step_compensated` is stored.
    pub(crate) fn note_undone(&mut self, id: StepId) {
        let chain = &mut self.ledger.sessions[id.session];
        let (is_chosen, is_redo) = (chain.rewind["only"].is_array(), chain.steps[&id.step].redoes.is_some());
        let follows_chosen = chain.has_undone_chosen;
        chain.has_undone_chosen |= is_chosen;
        if is_chosen {
            self.saw("chosen step undone");
        } else if follows_chosen {
            self.saw("rewound after a chosen step");
        }
        if is_redo {
            self.saw("redo undone");
        }
    }

    /// An undo or a redo lifts its own fence and no other, and not while an undo call may yet land on the agent's work.
    pub(crate) fn check_reopening(&mut self, session: usize, by: &str) {
        let now = self.tick();
        let chain = &mut self.ledger.sessions[session];
        let was_for_good = std::mem::take(&mut chain.fenced_for_good);
        if by != REVISER {
            chain.reopened_by_hand_at = now;
            return;
        }
        let is_under_way = |id: StepId, call| self.world.on_the_wire.contains(&Purpose::Undo(id, call));
        let mut steps = self.ledger.steps().filter(|(id, _)| id.session == session);
        let threat = steps.find(|(id, step)| step.lost_undo().is_some_and(|call| is_under_way(*id, call)));
        let threat = threat.map(|(id, _)| id);
        drop(steps);
        ensure!(self, 7, !was_for_good, "S{session} was reopened, and nobody had asked for that");
        ensure!(self, 7, threat.is_none(), "S{session} was reopened with an undo of {} on its way", threat.unwrap());
    }

    /// Call before an undo call of a chosen step writes an entry back.
    pub(crate) fn check_later_writes(&mut self, id: StepId, call: usize, key: &str) {
        let (world, chain) = (&self.world, &self.ledger.sessions[id.session]);
        let undo = &self.ledger[id].undo[call];
        if !undo.is_chosen || world.forfeit.contains(key) {
            return;
        }
        let is_undone = |step: StepId| {
            let call = keys(&self.ledger[step].args).position(|it| it == key).unwrap();
            world.undos.contains(&(step, call)) || self.ledger[step].compensated
        };
        // Another session's write of the shared entry is judged by its value.
        let writes = || world.writes.iter().filter(|(step, written, _)| step.session == id.session && written == key);
        let own_at = writes().find(|(step, ..)| *step == id).map_or(i64::MAX, |(.., at)| *at);
        let captured_at = self.ledger[id].captured_from.unwrap_or(own_at);
        // A write between the step's snapshot and its own write is lost too, unless it is to be undone anyway.
        let is_lost = |step: StepId, at: i64| at > own_at || (at > captured_at && !chain.takes_back(step.step));
        let lost = writes().find(|(step, _, at)| *step != id && is_lost(*step, *at) && !is_undone(*step));
        let Some(&(later, _, written_at)) = lost else { return };
        if undo.forced && key != SHARED_KEY && later > id {
            self.world.reordered.insert(key.into());
            self.saw("chosen step undone over a later one");
        } else if undo.forced {
            self.forfeit(key, "a forced undo of a chosen step");
        } else if later < id && written_at > undo.checked_after && self.ledger[later].is_open() {
            // The promise ends here: the check for a conflict and the undo call are two requests.
            self.forfeit(key, "a lost call that landed between a check and its undo call");
        } else if chain.reopened_by_hand_at > undo.checked_after {
            // And here: a person has let the agent go on while an undo call was on its way.
            self.forfeit(key, "a reopening before an undo call had landed");
        } else {
            self.fail(format_args!("invariant 7: the undo of {id} wrote over {later}, which stays"));
        }
    }

    /// Call as the intent of a step is stored that redoes `undone`.
    pub(crate) fn check_redo_intent(&mut self, id: StepId, undone: StepId) {
        let (chain, step, first) = (&self.ledger.sessions[id.session], &self.ledger[id], &self.ledger[undone]);
        let is_same_call = step.tool == first.tool && (step.args == first.args || step.approval.is_some());
        let (is_undone, is_asked) = (first.compensated, chain.redo.is_some());
        let mut rivals = chain.steps.iter().filter(|(number, it)| **number != id.step && it.redoes == step.redoes);
        let rival = rivals.find(|(_, it)| it.status != Status::Failed).map(|(number, _)| *number);
        ensure!(self, 7, is_asked, "{id} redoes {undone}, and no redo is running");
        ensure!(self, 7, is_undone && is_same_call, "{id} redoes {undone}, which is not undone, or is another call");
        ensure!(self, 7, rival.is_none(), "{id} redoes {undone}, as step {} has or may have", rival.unwrap());
    }

    /// Call once the effect is the world's last.
    pub(crate) fn check_redo_effect(&mut self, id: StepId) {
        let step = &self.ledger[id];
        let Some(undone) = step.redoes else { return };
        let redos = self.world.effects.iter().filter(|effect| self.ledger[effect.step].redoes == Some(undone));
        let (is_once, is_approved) = (redos.count() == 1, step.approval.is_some());
        self.saw(if keys(&step.args).next().is_some() { "entry redone" } else { "payment redone" });
        if is_approved {
            self.saw("approved redo ran");
        }
        ensure!(self, 7, is_once, "{undone} was redone twice, the second time as {id}");
    }

    /// Call before a step writes an entry. A redo must find there what the undo had put back.
    pub(crate) fn check_redo_write(&mut self, id: StepId, key: &str) {
        let (step, entry) = (&self.ledger[id], self.world.entry(key));
        let Some(restored) = step.redoes.and_then(|undone| self.world.restored.get(&(undone, key.into()))) else {
            return;
        };
        // The promise ends here: the check for a conflict and the call are two requests.
        let is_checked = step.captured_from.is_some_and(|from| entry.written_at.max(-entry.last_edit) < from);
        let (restored, is_judged) = (*restored, is_checked && !step.is_forced_redo);
        ensure!(self, 7, !is_judged || entry.value == restored, "the redo {id} wrote over a change of {key}");
    }

    /// Lists the steps of which an undo call has taken effect, unless a rewind that stalled has yet to own up to it.
    fn taken_back(&self) -> Vec<StepId> {
        let steps = self.world.undos.iter().map(|(id, _)| *id);
        steps.filter(|id| self.ledger[*id].stale_sender.is_none() || self.ledger[*id].stale_open).collect()
    }

    /// `taken_back` is from when the redo was asked for.
    fn check_redo_report(&mut self, session: usize, report: &RedoReport, taken_back: &[StepId]) {
        for told in &report.steps {
            self.saw(format_args!("redo class {}", told.class));
            if told.already {
                self.saw("redo found its work done");
            }
            let undone = StepId { session, step: told.step };
            let new = told.new_step.map(|step| StepId { session, step });
            let effect = new.and_then(|new| self.world.effect_of(new));
            let is_taken_back = new.is_some_and(|new| taken_back.contains(&new));
            let has_intent = new.is_some_and(|new| self.ledger.sessions[session].steps.contains_key(&new.step));
            let is_true = match told.class {
                RedoClass::Redone if has_intent => effect.is_some() && !is_taken_back,
                // It was answered with the result of a later step under the same key.
                RedoClass::Redone => self.world.effects.iter().any(|effect| {
                    let is_later = self.ledger[effect.step].journaled_at > self.ledger[undone].journaled_at;
                    is_later && effect.request.args()["request"] == self.ledger[undone].args["request"]
                }),
                RedoClass::Indeterminate => true,
                _ => effect.is_none() || new.is_some_and(|new| self.ledger[new].compensated),
            };
            ensure!(self, 7, is_true, "the redo of {undone} is reported as {}, which it is not", told.class);
        }
    }
}
