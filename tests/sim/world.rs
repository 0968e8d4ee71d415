//! Entries, payments and mail, and the world's own count of what has been done to them.
//!
//! An entry starts as 0. A step writes its job's number, and an outsider the negative of the tick,
//! so a value tells who wrote it.

use std::collections::{BTreeMap, BTreeSet};

use belay::{Request, Value, json};

use crate::ledger::StepId;
use crate::process::Link;
use crate::sim::State;

pub(crate) const ENTRIES: [&str; 5] = ["set", "put", "paint", "pair", "wipe"];
pub(crate) const PAYMENTS: [&str; 3] = ["tip", "charge", "book"];
pub(crate) const UNDOS: [&str; 4] = ["restore", "repay", "refund", "cancel"];
/// The entry that several sessions write. No outsider does.
pub(crate) const SHARED_KEY: &str = "shared";
pub(crate) const READS: [&str; 4] = ["get", "written", "receipt", "payment"];

#[derive(Default)]
pub(crate) struct World {
    entries: BTreeMap<String, Entry>,
    /// An effect's position here is its id.
    pub(crate) effects: Vec<Effect>,
    pub(crate) undos: Vec<(StepId, usize)>,
    /// Every request that has left a process.
    pub(crate) sent: Vec<Purpose>,
    pub(crate) on_the_wire: Vec<Purpose>,
    /// The step that each attempt at a call has sent.
    pub(crate) attempts: BTreeMap<usize, StepId>,
    /// The steps that an upstream answered with another step's effect, because they had the same key.
    absorbed: BTreeMap<StepId, usize>,
    /// What each step found in the shared entry as it wrote.
    pub(crate) replaced: BTreeMap<StepId, i64>,
    /// Each write of an entry by a step, with its tick.
    pub(crate) writes: Vec<(StepId, String, i64)>,
    /// What each step's undo has put back in each entry.
    pub(crate) restored: BTreeMap<(StepId, String), i64>,
    /// The steps whose caller had given up before they took effect.
    pub(crate) unheard: BTreeSet<StepId>,
    cancelled_keys: BTreeSet<String>,
    /// The entries that Belay's promise no longer covers; `invariants.rs` says when that happens.
    pub(crate) forfeit: BTreeSet<String>,
    /// The entries whose steps were forced to be undone out of order. Only a whole rewind speaks for those.
    pub(crate) reordered: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub(crate) value: i64,
    pub(crate) last_edit: i64,
    /// The tick of its last write by a step or an undo.
    pub(crate) written_at: i64,
}

pub(crate) struct Effect {
    pub(crate) step: StepId,
    pub(crate) request: Request,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Purpose {
    Read,
    Step(StepId),
    Undo(StepId, usize),
}

/// Attached to a call: the session that it is made in, and which of the run's attempts it is.
pub(crate) struct Attempt {
    pub(crate) session: usize,
    pub(crate) number: usize,
}

impl World {
    pub(crate) fn entry(&self, key: &str) -> Entry {
        self.entries.get(key).copied().unwrap_or_default()
    }

    pub(crate) fn holds_already(&self, args: &Value) -> bool {
        let written = args.get("job").unwrap_or(&args["value"]);
        keys(args).any(|key| *written == self.entry(&key).value)
    }

    /// Returns the session of the step that wrote this job's number last.
    pub(crate) fn writer_of(&self, job: i64) -> Option<usize> {
        self.effects.iter().rfind(|effect| effect.request.args()["job"] == job).map(|effect| effect.step.session)
    }

    pub(crate) fn effect_of(&self, step: StepId) -> Option<usize> {
        self.effects.iter().position(|effect| effect.step == step).or(self.absorbed.get(&step).copied())
    }

    /// Returns the effects of which nothing has been undone, with their ids.
    pub(crate) fn standing(&self) -> impl Iterator<Item = (usize, &Effect)> {
        let is_undone = |id| self.undos.iter().any(|(step, call)| *call == 0 && self.effect_of(*step) == Some(id));
        self.effects.iter().enumerate().filter(move |(id, _)| !is_undone(*id))
    }

    pub(crate) fn times_sent(&self, purpose: Purpose) -> usize {
        self.sent.iter().filter(|sent| **sent == purpose).count()
    }
}

impl State {
    /// Works out what a request that is leaving a process is for. Returns nothing if it has no intent.
    pub(crate) fn sent(&mut self, by: &Link, request: &Request) -> Option<Purpose> {
        let (tool, args) = (request.tool(), request.args());
        if READS.contains(&tool) {
            return Some(Purpose::Read);
        }
        self.log(format_args!("{by} sends {tool} {args}"));
        let purpose = if UNDOS.contains(&tool) {
            self.step_named(args).map(|step| Purpose::Undo(step, number(args, "call") as usize))
        } else {
            self.intent_of(by, request).map(Purpose::Step)
        };
        self.world.sent.extend(purpose);
        self.check_sent(request, purpose);
        purpose
    }

    fn step_named(&self, args: &Value) -> Option<StepId> {
        Some(StepId { session: self.ledger.position(&text(args, "session"))?, step: number(args, "step") as u64 })
    }

    /// Finds the latest intent to make just this call that its sender has stored.
    fn intent_of(&mut self, by: &Link, request: &Request) -> Option<StepId> {
        let attempt = request.attachment::<Attempt>();
        let intents = self.ledger.steps().filter(|(id, step)| {
            step.tool == request.tool()
                && step.args == *request.args()
                && step.writers.contains(&by.number)
                && attempt.is_none_or(|attempt| attempt.session == id.session)
        });
        let (id, _) = intents.max_by_key(|(_, step)| step.journaled_at)?;
        self.world.attempts.extend(attempt.map(|attempt| (attempt.number, id)));

        Some(id)
    }

    pub(crate) fn serve(&mut self, request: &Request, purpose: Purpose) -> Value {
        match purpose {
            Purpose::Read => self.read(request.tool(), request.args()),
            Purpose::Step(step) => json!({ "id": self.apply(step, request) }),
            Purpose::Undo(step, call) => {
                let key = request.idempotency_key().filter(|_| request.tool() == "cancel");
                if key.is_some_and(|key| !self.world.cancelled_keys.insert(key.into())) {
                    self.saw("cancel absorbed a repeat");
                    return json!("ok");
                }
                self.check_undo(step, call, request);
                self.world.undos.push((step, call));
                if request.tool() == "restore" {
                    let (key, value) = (text(request.args(), "key"), number(request.args(), "value"));
                    self.world.restored.insert((step, key.clone()), value);
                    self.write(key, value);
                }
                json!("ok")
            }
        }
    }

    fn read(&mut self, tool: &str, args: &Value) -> Value {
        if tool == "get" {
            return json!({ "value": self.world.entry(&text(args, "key")).value, "tick": self.tick() });
        }
        let found = self.world.standing().find(|(id, effect)| match tool {
            "payment" => args["id"] == *id,
            "written" => self.step_named(args) == Some(effect.step),
            _ => ["job", "request"].iter().all(|name| effect.request.args()[name] == args[name]),
        });
        json!({ "existed": found.is_some(), "id": found.map(|(id, _)| id) })
    }

    fn apply(&mut self, step: StepId, request: &Request) -> usize {
        let earlier = match (request.tool(), request.idempotency_key()) {
            ("book", key @ Some(_)) => self.world.effects.iter().position(|it| it.request.idempotency_key() == key),
            ("paint", _) => self.world.effect_of(step),
            _ => None,
        };
        for key in keys(request.args()) {
            self.check_write(step, &key);
            self.check_redo_write(step, &key);
            self.world.replaced.insert(step, self.world.entry(&key).value);
            self.write(key.clone(), number(request.args(), "job"));
            let written_at = self.world.entry(&key).written_at;
            self.world.writes.push((step, key, written_at));
        }
        if let Some(earlier) = earlier {
            self.saw(format_args!("{} absorbed a repeat", request.tool()));
            self.check_absorbed(step, earlier);
            self.world.absorbed.insert(step, earlier);
            return earlier;
        }
        self.world.effects.push(Effect { step, request: request.clone() });
        self.check_effect(step);
        self.check_redo_effect(step);
        self.world.effects.len() - 1
    }

    fn write(&mut self, key: String, value: i64) {
        let now = self.tick();
        let entry = self.world.entries.entry(key).or_default();
        entry.value = value;
        entry.written_at = now;
    }

    /// Notes that an attempt's caller has stopped waiting. If its call has yet to take effect, Belay knows in time.
    pub(crate) fn gave_up(&mut self, attempt: usize) {
        let step = self.world.attempts.get(&attempt).copied();
        self.world.unheard.extend(step.filter(|step| self.world.effect_of(*step).is_none()));
    }

    /// Changes an entry behind Belay's back.
    pub(crate) fn edit(&mut self, key: String) {
        let value = -self.tick();
        self.log(format_args!("an outsider sets {key} to {value}"));
        self.world.entries.insert(key, Entry { value, last_edit: value, written_at: 0 });
    }
}

/// Each session works on two entries of its own.
pub(crate) fn keys_of(session: usize) -> [String; 2] {
    ["a", "b"].map(|name| format!("{name}{session}"))
}

/// Returns the entries that a step writes.
pub(crate) fn keys(args: &Value) -> impl Iterator<Item = String> {
    ["key", "other"].into_iter().filter_map(|name| args[name].as_str().map(String::from))
}

pub(crate) fn number(object: &Value, name: &str) -> i64 {
    object[name].as_i64().unwrap_or_else(|| panic!("{object} has no number `{name}`"))
}

pub(crate) fn text(object: &Value, name: &str) -> String {
    object[name].as_str().unwrap_or_else(|| panic!("{object} has no text `{name}`")).into()
}
