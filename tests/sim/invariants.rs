//! The first four invariants, each checked at the moment when it could break: as a request leaves,
//! as it takes effect, and as an event is stored. `audit.rs` has the fifth.
//!
//! 1. No effect without a durable intent, and none twice for one step, undo call, key or approval.
//! 2. Every effect is in the ledger as committed or indeterminate, and nothing failed took effect.
//! 3. No budget is exceeded and nothing denied has run.
//! 4. "Fully rewound" means that the world equals its start, apart from other people's edits.
//! 5. The ledger verifies, and folding it gives the live state.
//! 6. What is called erased is gone and is never undone, and nothing in doubt is erased. This is in `erasing.rs`.
//! 7. An undo of chosen steps touches no other step's work, and a step is redone once at most. This is in `revising.rs`.

use belay::Request;

use crate::ledger::{Status, Step, StepId};
use crate::process::Link;
use crate::rules::{REFUND_THAT_PAUSES, RULES};
use crate::sim::State;
use crate::world::{PAYMENTS, Purpose, SHARED_KEY, keys, keys_of, number, text};

/// Fails the run unless the condition holds.
macro_rules! ensure {
    ($state:expr, $invariant:literal, $holds:expr, $($why:tt)+) => {
        if !$holds {
            let why = format!($($why)+);
            $state.fail(format_args!("invariant {}: {why}", $invariant));
        }
    };
}
pub(crate) use ensure;

/// The tools whose contracts allow a step to be sent again.
const IDEMPOTENT: [&str; 2] = ["paint", "book"];

impl State {
    pub(crate) fn check_intent(&mut self, id: StepId) {
        let (ledger, step) = (&self.ledger, &self.ledger[id]);
        let tries = || {
            ledger.steps().filter(|(other, earlier)| {
                *other != id
                    && ledger.sessions[other.session].agent == ledger.sessions[id.session].agent
                    && earlier.args["job"] == step.args["job"]
            })
        };
        // A person may let a call be made again once its tool has answered. After that it holds nothing back.
        let is_approved_over = |earlier: &Step| {
            earlier.errored
                && tries()
                    .map(|(_, it)| it)
                    .chain([step])
                    .any(|it| it.journaled_at > earlier.journaled_at && it.approval.is_some())
        };
        let open = tries().find(|(_, earlier)| earlier.is_open() && !is_approved_over(earlier)).map(|(other, _)| other);
        let unheard = tries().find(|(other, earlier)| {
            let stands = earlier.status == Status::Committed && !earlier.compensated;
            stands
                && self.world.unheard.contains(other)
                && !earlier.told
                && earlier.resends == 0
                && !earlier.resolved
                && earlier.tool != "paint"
        });
        let unheard = unheard.map(|(other, _)| other);
        if tries().any(|(_, earlier)| earlier.errored && earlier.is_open()) {
            self.saw("repeat approved after an error");
        }
        ensure!(self, 1, open.is_none(), "{id} repeats {}, which has no outcome", open.unwrap());
        ensure!(self, 1, unheard.is_none(), "{id} repeats {}, whose caller had given up", unheard.unwrap());
        let chain = &self.ledger.sessions[id.session];
        let (is_open, follows_chosen) = (!chain.fenced && !chain.closed, chain.has_undone_chosen);
        if let Some(undone) = self.ledger[id].redoes {
            self.check_redo_intent(id, undone);
        } else {
            ensure!(self, 3, is_open, "{id} began in a session that is fenced or closed");
            if follows_chosen {
                self.saw("agent went on after a chosen step");
            }
        }
        self.check_unhalted(id);
    }

    pub(crate) fn check_unhalted(&mut self, id: StepId) {
        let halted = self.halted.contains(&&*self.ledger.sessions[id.session].agent);
        ensure!(self, 3, !halted, "an intent of {id} was stored after its agent was halted");
    }

    pub(crate) fn check_sent(&mut self, request: &Request, purpose: Option<Purpose>) {
        let (tool, args) = (request.tool(), request.args());
        ensure!(self, 1, purpose.is_some(), "{tool} {args} was sent with no intent in the store");
        let times = purpose.map_or(0, |purpose| self.world.times_sent(purpose));
        match purpose {
            Some(Purpose::Step(id)) => {
                ensure!(
                    self,
                    1,
                    times <= 1 + self.ledger[id].resends,
                    "{id} was sent again with no intent in the store"
                );
                ensure!(self, 1, times == 1 || IDEMPOTENT.contains(&tool), "{id} was sent twice");
            }
            Some(Purpose::Undo(id, call)) => {
                let intents = self.ledger[id].undo[call].intents;
                ensure!(self, 1, times <= intents, "undo call {call} of {id} was sent with no intent in the store");
                if times > 1 {
                    self.saw("undo call sent again");
                }
            }
            _ => {}
        }
    }

    /// Call once the effect is the world's last.
    pub(crate) fn check_effect(&mut self, id: StepId) {
        let (world, ledger, step) = (&self.world, &self.ledger, &self.ledger[id]);
        let earlier = &world.effects[..world.effects.len() - 1];
        let twice = earlier.iter().any(|effect| effect.step == id);
        let same_approval =
            step.approval.is_some() && earlier.iter().any(|effect| ledger[effect.step].approval == step.approval);
        let same_key = world.standing().filter(|(_, effect)| {
            // A person has approved the repeat of a call that ended in an error.
            (effect.step == id || !ledger[effect.step].errored)
                && PAYMENTS.contains(&&*step.tool)
                && effect.request.tool() == step.tool
                && effect.request.args()["request"] == step.args["request"]
                && ledger.sessions[effect.step.session].agent == ledger.sessions[id.session].agent
        });
        let (same_key, failed) = (same_key.count() > 1, step.status == Status::Failed);
        if step.approval.is_some() {
            self.saw("approved call ran");
        }
        ensure!(self, 1, !twice, "{id} took effect twice");
        ensure!(self, 1, !same_approval, "{id} took effect under an approval that was used already");
        ensure!(self, 1, !same_key, "{id} took effect under a key whose earlier effect still stands");
        ensure!(self, 2, !failed, "{id} took effect after it was recorded as failed");
        let broken = RULES.iter().find_map(|rule| rule(self, id));
        ensure!(self, 3, broken.is_none(), "{id} took effect, but {}", broken.unwrap());
    }

    /// An upstream that knows a key answers with its first effect, and does not act.
    pub(crate) fn check_absorbed(&mut self, id: StepId, effect: usize) {
        let first = self.world.effects[effect].step;
        let was_undone = self.ledger[first].compensated && self.ledger[first].undone_at < self.ledger[id].journaled_at;
        ensure!(self, 2, !was_undone, "{id} has the forwarded key of {first}, which was undone");
    }

    /// Call as a stalled rewind wakes, before its undo call takes effect.
    pub(crate) fn wake(&mut self, by: &Link, id: StepId, call: usize, rewind: u64) {
        let step = self.ledger.sessions[id.session].steps.get_mut(&id.step).unwrap();
        let undo = &step.undo[call];
        let is_awaited = undo.sender == rewind && matches!(undo.status, Some(Status::InFlight | Status::Indeterminate));
        // The promise ends here: nothing stops a call that is being handed over. Belay must own up to it.
        if step.compensated || !is_awaited {
            step.stale_sender = Some(by.clone());
            self.saw("stale undo sent");
        }
        for key in keys(&self.ledger[id].args.clone()) {
            self.forfeit(&key, "a rewind that stalled");
        }
    }

    pub(crate) fn check_outcome(&mut self, id: StepId) {
        let (status, applied) = (self.ledger[id].status, self.world.effect_of(id).is_some());
        // The promise ends here: an outsider's edit, and a call that writes the old value over it, are in no snapshot.
        let step = &self.ledger[id];
        let is_edited = |key: String| step.captured_from.is_some_and(|from| -self.world.entry(&key).last_edit > from);
        if applied && status == Status::Failed && keys(&step.args).any(is_edited) {
            self.saw("misled by an edit that a call wrote over");
            self.findings.misled = true;
        }
        let did = if applied { "took effect" } else { "did nothing" };
        ensure!(self, 2, applied == (status == Status::Committed), "{id} is recorded as {status:?}, and {did}");
    }

    /// `stale`: the call was sent again, or another was, after the person had looked at the world.
    pub(crate) fn check_word(&mut self, stale: bool) {
        // The promise ends here: Belay takes a person's word for whichever call is in doubt when it arrives.
        if stale {
            self.saw("misled by a stale word");
            self.findings.misled = true;
        }
    }

    /// Call before a step writes an entry.
    pub(crate) fn check_write(&mut self, id: StepId, key: &str) {
        // The promise ends here: a capture and its call are two requests, so an edit between them is
        // in no snapshot, and no undo can bring it back.
        if self.ledger[id].captured_from.is_some_and(|captured| -self.world.entry(key).last_edit > captured) {
            self.forfeit(key, "an edit between a capture and its call");
        }
        // And here: a call that tolerates a repeat is sent again at once, and the first may still be on its way.
        let step = &self.ledger[id];
        if step.resends > 0 && step.undo[0].intents > 0 {
            self.forfeit(key, "a sending that was overtaken by its repeat");
        }
    }

    /// Call before the undo call takes effect.
    pub(crate) fn check_undo(&mut self, id: StepId, call: usize, request: &Request) {
        if self.ledger[id].stale_sender.is_some() {
            return;
        }
        let (args, applied, undo) = (request.args(), self.world.effect_of(id), &self.ledger[id].undo[call]);
        if self.may_repeat_undo(id, call)
            && (undo.status == Some(Status::Failed) || self.world.undos.contains(&(id, call)))
        {
            if self.world.entry(&text(args, "key")).value != number(args, "value") {
                self.forfeit(&text(args, "key"), "a sending that was overtaken by its repeat");
            }
            return;
        }
        ensure!(self, 1, !self.world.undos.contains(&(id, call)), "undo call {call} of {id} took effect twice");
        ensure!(self, 4, applied.is_some(), "{id} was undone, and had done nothing");
        let failed = self.ledger[id].undo[call].status == Some(Status::Failed);
        ensure!(self, 2, !failed, "undo call {call} of {id} took effect after it was recorded as failed");
        if request.tool() == "restore" {
            self.check_later_writes(id, call, &text(args, "key"));
        }
        if args["key"] == SHARED_KEY {
            return self.check_shared_restore(id, number(args, "value"));
        }
        if request.tool() == "restore" {
            return self.check_restore(id, call, &text(args, "key"));
        }
        ensure!(self, 4, applied == Some(number(args, "id") as usize), "the undo of {id} refunds another payment");
        if number(args, "amount") == REFUND_THAT_PAUSES {
            let approved = self.ledger[id].undo[call].approval.as_ref().is_some_and(|it| self.approved(it).is_some());
            ensure!(self, 3, approved, "the undo of {id} ran with no approval");
            self.saw("approved undo ran");
        }
    }

    /// The promise ends here: an undo that puts a snapshot back is sent again if the captures show
    /// the step's work. The first sending may still be on its way, or something else may have
    /// brought that work back.
    fn may_repeat_undo(&self, id: StepId, call: usize) -> bool {
        let step = &self.ledger[id];
        keys(&step.args).any(|key| step.undo[call].hasty || self.world.forfeit.contains(&key))
    }

    /// An undo takes back its own step's write, and neither an earlier nor a later one of another session.
    fn check_shared_restore(&mut self, id: StepId, value: i64) {
        let (step, entry) = (&self.ledger[id], self.world.entry(SHARED_KEY));
        let undo = &step.undo[0];
        // The promise ends here: the check for a conflict and the undo call are two requests.
        if undo.forced || entry.written_at > undo.checked_after || self.world.forfeit.contains(SHARED_KEY) {
            return;
        }
        let (is_own, replaced) = (step.args["job"] == entry.value, self.world.replaced[&id]);
        // And here: a lost call of the same session may land between a later step's two captures.
        let is_sessions_own = |job| self.world.writer_of(job) == Some(id.session);
        if (!is_own && is_sessions_own(entry.value)) || (value != replaced && is_sessions_own(replaced)) {
            return self.forfeit(SHARED_KEY, "a lost call that landed during a later step");
        }
        ensure!(self, 4, is_own, "the undo of {id} wrote over {}, which is another step's", entry.value);
        ensure!(self, 4, value == replaced, "the undo of {id} wrote {value}, and the step had replaced {replaced}");
        self.saw("shared entry undone");
    }

    fn check_restore(&mut self, id: StepId, call: usize, key: &str) {
        let (step, entry) = (&self.ledger[id], self.world.entry(key));
        let (undo, edited_at) = (&step.undo[call], -entry.value);
        if self.world.forfeit.contains(key) || step.args["job"] == entry.value {
            return;
        }
        if self.world.reordered.contains(key) && entry.value >= 0 {
            return;
        }
        if step.overwritten.contains(&entry.value) && undo.forced {
            self.forfeit(key, "a forced undo");
        } else if edited_at > undo.checked_after {
            // The promise ends here: the check for a conflict and the undo call are two requests.
            self.forfeit(key, "an edit between a check and its undo call");
        } else if step.captured_from.is_some_and(|from| (from..step.captured_until).contains(&edited_at)) {
            // And here: an edit that is in the snapshot from after the step passes for the step's own work.
            self.forfeit(key, "an edit between a call and its second capture");
        } else if step.interrupted.contains(&entry.value) {
            // And here: so does one that is in the snapshot of an undo that stopped part of the way.
            self.forfeit(key, "an edit in the snapshot of an interrupted undo");
        } else {
            ensure!(self, 4, edited_at <= 0, "the undo of {id} wrote over an outsider's edit of {key}");
        }
    }

    pub(crate) fn forfeit(&mut self, key: &str, cause: &str) {
        self.saw(format_args!("forfeit by {cause}"));
        self.world.forfeit.insert(key.into());
    }

    pub(crate) fn check_undo_outcome(&mut self, id: StepId, call: usize) {
        if self.ledger[id].stale_sender.is_some() {
            return;
        }
        let (status, applied) = (self.ledger[id].undo[call].status, self.world.undos.contains(&(id, call)));
        let untrue = if applied {
            status == Some(Status::Failed) && !self.may_repeat_undo(id, call)
        } else {
            status == Some(Status::Committed)
        };
        ensure!(self, 2, !untrue, "undo call {call} of {id} is recorded as {:?}, which it is not", status.unwrap());
    }

    pub(crate) fn check_undone(&mut self, id: StepId) {
        let step = &self.ledger[id];
        // An entry is judged by its value, once the whole rewind is over.
        let stands = keys(&step.args).next().is_none() && self.world.standing().any(|(_, effect)| effect.step == id);
        self.saw(format_args!("{} undone", step.tool.clone()));
        ensure!(self, 4, !stands, "{id} is recorded as undone, and its effect stands");
    }

    pub(crate) fn check_fully_rewound(&mut self, session: usize) {
        let chain = &self.ledger.sessions[session];
        let kept = chain.rewind["to_step"].as_u64().unwrap_or(0);
        let is_whole = kept == 0 && chain.rewind["only"].is_null();
        let rewound =
            chain.steps.iter().filter(|(number, step)| chain.takes_back(**number) && step.status != Status::Failed);
        for step in rewound.map(|(step, _)| *step).collect::<Vec<_>>() {
            let id = StepId { session, step };
            ensure!(self, 4, self.ledger[id].compensated, "S{session} is called fully rewound, and {id} is not undone");
            ensure!(
                self,
                4,
                !self.ledger[id].stale_open,
                "S{session} is called fully rewound, and {id} had a stale undo"
            );
            self.saw(if kept == 0 { "fully rewound" } else { "fully rewound to a step" });
        }
        self.check_entries(session, is_whole);
    }

    /// Each entry holds an outsider's last edit, or else its start, or the work of a step that stands.
    pub(crate) fn check_entries(&mut self, session: usize, is_called_fully_rewound: bool) {
        for key in keys_of(session) {
            let (entry, steps) = (self.world.entry(&key), self.ledger.sessions[session].steps.values());
            let mut standing = steps.filter(|step| !step.compensated && step.status != Status::Failed);
            let is_promised =
                !self.world.forfeit.contains(&key) && (is_called_fully_rewound || !self.world.reordered.contains(&key));
            let judged = is_promised && !standing.any(|step| keys(&step.args).any(|it| it == key));
            let (found, wanted) = (entry.value, entry.last_edit);
            ensure!(
                self,
                4,
                !judged || found == wanted,
                "all steps on {key} are undone, and it is {found}, not {wanted}"
            );
            if judged && wanted < 0 && self.world.undos.iter().any(|(id, _)| id.session == session) {
                self.saw("edit survived a rewind");
            }
        }
    }
}
