//! Reads each event as it reaches the store, apart from Belay's own code for that.

use belay::store::Append;
use belay::{Timestamp, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::agent::LINKS_BEFORE_SNAPSHOT;
use crate::faults::SKEW_MAX_MS;
use crate::ledger::{Chain, Status, Step, StepId, UndoCall};
use crate::process::Link;
use crate::sim::State;
use crate::world::{number, text};

#[derive(Deserialize)]
struct Line<'a> {
    at: Timestamp,
    #[serde(borrow)]
    data: Option<Data<'a>>,
    initiated_by: Option<String>,
    events: Vec<(&'a str, Option<u64>, &'a RawValue)>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    payloads: Vec<&'a RawValue>,
}

impl State {
    /// Reads the events of a commit that the store has just taken, and holds each against the world.
    pub(crate) fn stored(&mut self, by: &Link, append: &Append) {
        Append::split(&append.lines).for_each(|line| self.stored_line(by, append, line));
    }

    fn stored_line(&mut self, by: &Link, append: &Append, line: &[u8]) {
        let Line { at, data, initiated_by, events } = serde_json::from_slice(line).unwrap();
        if let Some(agent) = initiated_by {
            self.ledger.sessions.push(Chain::new(append.session.clone(), agent));
        }
        let session = self.ledger.position(append.session.as_str()).unwrap();
        self.ledger.sessions[session].links = append.head.count;
        for (index, (name, step, chained)) in events.into_iter().enumerate() {
            let id = StepId { session, step: step.unwrap_or(0) };
            let data = data.as_ref().map_or("{}", |data| data.payloads[index].get());
            self.log(format_args!("{by} stores {id} {name} {chained} {data}"));
            let chain = &self.ledger.sessions[session];
            if append.expected.count == LINKS_BEFORE_SNAPSHOT
                && name == "state_recorded"
                && chain.steps.values().any(Step::is_open)
            {
                self.saw("state recorded with an open step");
            }
            if append.expected.count > LINKS_BEFORE_SNAPSHOT && name == "session_resumed" {
                self.saw("resumed from a snapshot");
            }
            self.note_permits(id, name);
            self.fold(id, name, at.as_micros() / 1_000, || payload(chained.get(), data));
            if matches!(name, "step_journaled" | "step_resent") {
                self.ledger.sessions[session].steps.get_mut(&id.step).unwrap().writers.push(by.number);
            }
        }
    }

    fn fold(&mut self, id: StepId, name: &str, dated_ms: i64, payload: impl Fn() -> Value) {
        let now = self.tick();
        let chain = &self.ledger.sessions[id.session];
        let is_forced = self.is_forced(chain.redo.as_ref().unwrap_or(&chain.rewind));
        if chain.is_held && matches!(name, "rewind_requested" | "redo_requested") {
            match (&chain.redo, &chain.rewind["only"]) {
                (Some(_), _) => self.saw("redo cut short"),
                (None, Value::Array(_)) => self.saw("undo of chosen steps cut short"),
                _ => {}
            }
        }
        let chain = &mut self.ledger.sessions[id.session];
        chain.last_step = chain.last_step.max(id.step);
        match (name, chain.steps.get_mut(&id.step)) {
            ("session_fenced", _) => {
                chain.fenced = true;
                chain.fenced_for_good |= payload()["temporary"] != true;
            }
            ("session_reopened", _) => {
                chain.fenced = false;
                chain.redo = None;
                self.check_reopening(id.session, &text(&payload(), "by"));
            }
            ("policy_changed", _) => self.saw("policy replaced"),
            ("contract_set_pinned", _) if payload()["set_hash"].is_string() => self.saw("session upgraded"),
            ("compensation_rebuilt", _) => self.saw("undo rebuilt"),
            ("session_closed", _) => chain.closed = true,
            ("data_erased", _) => self.erased(id.session, &payload()),
            ("call_retried", Some(_)) => self.saw("mutation retried"),
            ("plan_created", _) => chain.plan = payload(),
            ("approval_resolved", _) => {
                let decision = payload();
                if decision["state"] == "approved" {
                    self.ledger.decided_by.insert(text(&decision, "approval_id"), text(&decision, "approved_by"));
                }
            }
            ("step_journaled", _) => {
                let (tool, args) = (text(&chain.plan, "tool"), chain.plan["args"].take());
                let intent = payload();
                let (approval, deadline_ms) = (intent["approval_id"].as_str().map(String::from), deadline_ms(&intent));
                let step = Step {
                    permits_stored: intent["permit"].is_string().into(),
                    redoes: intent["redoes"].as_u64().map(|step| StepId { step, ..id }),
                    is_forced_redo: is_forced && chain.redo.is_some(),
                    ..Step { tool, args, approval, deadline_ms, dated_ms, journaled_at: now, ..Step::default() }
                };
                chain.steps.insert(id.step, step);
                self.check_intent(id);
            }
            ("state_captured", Some(step)) => {
                let captured = payload();
                match (captured["moment"].as_str(), captured["snapshot"]["tick"].as_i64()) {
                    (Some("before"), Some(tick)) => drop(step.captured_from.get_or_insert(tick)),
                    (Some("after"), Some(tick)) => step.captured_until = tick,
                    (Some("interrupted"), Some(_)) => step.interrupted.push(number(&captured["snapshot"], "value")),
                    (Some("overwritten"), Some(_)) => step.overwritten.push(number(&captured["snapshot"], "value")),
                    _ => {}
                }
            }
            ("step_indeterminate", Some(step)) => {
                step.status = Status::Indeterminate;
                step.errored = payload()["tool_error"] == true;
            }
            // What a redo is told does not reach the agent.
            ("step_replayed" | "step_failed", None) if chain.redo.is_none() || !chain.is_held => {
                self.note_told(id, &payload())
            }
            ("compensation_overtaken", Some(step)) => {
                step.stale_admitted = true;
                step.stale_open = true;
                self.saw("stale undo admitted");
            }
            ("compensation_reviewed", Some(step)) => step.stale_open = false,
            ("step_resent", Some(step)) => {
                step.status = Status::InFlight;
                step.resends += 1;
                step.permits_stored += usize::from(payload()["permit"].is_string());
                step.deadline_ms = deadline_ms(&payload());
                self.check_unhalted(id);
            }
            ("step_resolved", Some(step)) => {
                let word = payload();
                let (applied, call) = (word["applied"] == true, word["call"].as_u64().map(|call| call as usize));
                step.resolved = true;
                let stale = word["reason"].as_str().is_some_and(|seen| seen != step.intents().to_string());
                if let Some(undo) = call.map(|call| &mut step.undo[call]) {
                    undo.status = Some(if applied { Status::Committed } else { Status::Failed });
                }
                self.check_word(stale);
                call.into_iter().for_each(|call| self.check_undo_outcome(id, call));
                let (what, how) = (call.map_or("step", |_| "undo"), if applied { "applied" } else { "not applied" });
                self.saw(format_args!("{what} {how}, says {}", text(&word, "means")));
            }
            ("step_committed" | "step_failed", Some(step)) => {
                let late = step.status == Status::Indeterminate && !step.resolved;
                let resent = step.resends > 0 && !step.resolved;
                step.status = if name == "step_failed" { Status::Failed } else { Status::Committed };
                let errored = step.errored;
                self.check_outcome(id);
                if errored {
                    self.saw("settled after an error");
                }
                if name == "step_committed" && !payload()["overlapped"].is_null() {
                    self.saw("steps overlapped");
                }
                if late || resent {
                    self.saw(if resent { "settled by a resend" } else { "settled by a late answer" });
                }
            }
            ("rewind_requested", _) => {
                chain.rewind = payload();
                chain.checks_from = now;
                chain.undoing = None;
                chain.rewinds += 1;
                chain.redo = None;
                chain.is_held = true;
                chain.fenced_for_good |= chain.rewind["only"].is_null();
            }
            ("redo_requested", _) => {
                chain.redo = Some(payload());
                chain.rewinds += 1;
                chain.is_held = true;
            }
            ("redo_completed", _) => {
                chain.redo = None;
                chain.is_held = false;
            }
            ("compensation_started", Some(step)) => {
                // Only one step is undone at a time, so this step's check came after the last one's call.
                if let Some((_, began)) = chain.undoing.replace((id.step, now)).filter(|(last, _)| *last != id.step) {
                    chain.checks_from = began;
                }
                if step.erased {
                    return self.fail(format_args!("invariant 6: {id} is being undone, and its data was erased"));
                }
                let started = payload();
                let call = &mut step.undo[number(&started, "call") as usize];
                *call = UndoCall {
                    intents: call.intents + 1,
                    status: Some(Status::InFlight),
                    deadline_ms: deadline_ms(&started),
                    hasty: call.hasty
                        || (matches!(call.status, Some(Status::InFlight | Status::Indeterminate))
                            && dated_ms < call.deadline_ms + 2 * SKEW_MAX_MS),
                    sender: chain.rewinds,
                    // A call that did nothing the first time may be sent again on the same approval.
                    approval: started["approval_id"].as_str().map(String::from).or(call.approval.take()),
                    forced: is_forced,
                    is_chosen: chain.rewind["only"].is_array(),
                    checked_after: chain.checks_from,
                };
                self.check_chosen(id);
            }
            ("compensation_executed" | "compensation_failed", Some(step)) => {
                let ended = payload();
                let Some(call) = ended["call"].as_u64().map(|call| call as usize) else { return };
                // An overtaken rewind's failure says nothing of what a later one has sent or found.
                let failed = name == "compensation_failed";
                if failed
                    && (ended["rewind"] != step.undo[call].sender || step.undo[call].status == Some(Status::Committed))
                {
                    return;
                }
                step.undo[call].status = Some(match ended["error"]["code"].as_str() {
                    None => Status::Committed,
                    Some("step_indeterminate") => Status::Indeterminate,
                    Some(_) => Status::Failed,
                });
                self.check_undo_outcome(id, call);
            }
            ("step_compensated", Some(_)) => {
                if payload()["by"].is_string() {
                    self.undone_by_hand(id);
                } else {
                    self.note_undone(id);
                }
                let step = self.ledger.sessions[id.session].steps.get_mut(&id.step).unwrap();
                step.compensated = true;
                step.undone_at = now;
                self.check_undone(id);
            }
            ("rewind_completed", _) => {
                chain.is_held = false;
                if payload()["fully_rewound"] == true {
                    self.check_fully_rewound(id.session);
                }
            }
            _ => {}
        }
    }

    /// Notes an answer that says that an earlier step took effect.
    fn note_told(&mut self, id: StepId, answer: &Value) {
        let agent = self.ledger.sessions[id.session].agent.clone();
        let job = match answer["of_session"].as_str().and_then(|session| self.ledger.position(session)) {
            Some(session) => {
                self.ledger[StepId { session, step: number(answer, "of_step") as u64 }].args["job"].clone()
            }
            None if answer["error"]["code"] == "already_applied" => answer["args"]["job"].clone(),
            None => return,
        };
        let own = self.ledger.sessions.iter_mut().filter(|chain| chain.agent == agent);
        for step in own.flat_map(|chain| chain.steps.values_mut()).filter(|step| step.args["job"] == job) {
            step.told |= step.status == Status::Committed;
        }
    }
}

fn payload(chained: &str, data: &str) -> Value {
    let members = |part| serde_json::from_str::<serde_json::Map<String, Value>>(part).unwrap();
    Value::Object(members(chained).into_iter().chain(members(data)).collect())
}

fn deadline_ms(intent: &Value) -> i64 {
    Timestamp::deserialize(&intent["deadline"]).unwrap().as_micros() / 1_000
}
