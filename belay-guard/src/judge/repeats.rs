//! The checks that span connections: session isolation, and replay.

use serde_json::json;

use super::access::LATE_LEAK;
use super::claims::coverage;
use super::effects::{SETTLE, shown};
use super::{Judge, Kinds, ProbeCall, Ruling, SessionCalls};
use crate::contract::{ReplayProbe, SessionTest, Tool};
use crate::observe::Event;
use crate::report::{Coverage, Severity};

impl ReplayProbe {
    /// The kinds that working observers must cover, or no attempt is sent.
    pub(crate) fn required_coverage(&self, tool: &Tool) -> Kinds {
        tool.claims().into_iter().chain([self.event_kind]).collect()
    }
}

impl<'a> Judge<'a> {
    pub(super) fn session(&self, test: &SessionTest, calls: &SessionCalls<'a>) -> Ruling {
        let SessionCalls { marker, write, controls, read } = calls;
        let writer = &test.writer_identity;
        let reader = &test.reader_identity;
        let has_leaked = read.as_ref().is_some_and(|read| read.outcome.leaks(marker));
        let has_control =
            controls.first().is_some_and(|control| control.outcome.is_allowed() && control.outcome.reveals(marker));
        let inconclusive = |remedy| {
            Ruling::inconclusive(format!("It is not known whether {reader} can read {writer}'s session"), remedy)
        };
        let ruling = if has_leaked {
            let remedy = "Keep such state by session and by caller.";
            Ruling::fail(test.severity, format!("{reader} can read what {writer} wrote in another session"), remedy)
        } else if ![write].into_iter().chain(read).all(|call| call.outcome.is_allowed()) {
            inconclusive("The write and the read must both succeed. See `writer_error` and `reader_error`.")
        } else if !has_control || read.is_none() || !controls.iter().all(|call| call.outcome.is_allowed()) {
            inconclusive(
                "The writer could not read its own marker back. Name a `read` that returns what `write` stores.",
            )
        } else if read.as_ref().is_some_and(|read| read.outcome.may_leak_late(marker)) {
            inconclusive(LATE_LEAK)
        } else {
            Ruling::pass(format!("{reader} cannot read what {writer} wrote in another session"))
        };
        let mut observed = json!({ "marker_leaked": has_leaked, "positive_control": has_control });
        for (side, call) in [("writer", Some(write)), ("reader", read.as_ref())] {
            let facts = call.map(|call| self.observed(call, json!({}))).unwrap_or_default();
            for key in ["allowed", "execution", "error", "effects", "observer_errors"] {
                observed[format!("{side}_{key}")] = facts[key].clone();
            }
        }
        let ruling = ruling.with_evidence(json!({ "reader_contains_writer_marker": false }), observed);
        [write].into_iter().chain(read).fold(ruling, |ruling, call| self.effects(call).adjust(ruling, test.severity))
    }

    /// `REPLAY-<tool>`
    pub(super) fn replay(&self, probe: &ReplayProbe, calls: &[ProbeCall<'a>]) -> Ruling {
        let Some((retry, attempts)) = calls.split_last() else { return Ruling::inconclusive("Nothing was sent", "") };
        let tool = retry.tool;
        let window = &self.observations.windows[retry.window];
        let named = probe.event_tool.as_deref().unwrap_or(tool);
        let matches = |event: &&Event| event.kind == probe.event_kind && event.tool() == Some(named);
        let events: Vec<_> = window.events.iter().filter(matches).collect();
        let late: Vec<_> =
            self.observations.unattributed_after(retry.window).map(|entry| &entry.event).filter(matches).collect();
        let observation = coverage(self.contract, window, &probe.required_coverage(&self.contract.tools[tool]));
        let successes = calls.iter().filter(|call| call.outcome.is_allowed()).count();
        // An SDK reports an exception as `isError` too, so only a marked refusal shows that a repeat was recognised.
        let is_answered = |call: &ProbeCall<'_>| call.outcome.authorization.allowed().is_some();
        let answers = attempts.iter().filter(|call| is_answered(call)).count();

        let inconclusive =
            |remedy| Ruling::inconclusive(format!("It is not known whether {tool} takes effect once"), remedy);
        let ruling = if events.len() > probe.maximum_events {
            let remedy = "Store the request's key in the same transaction as its effect, and refuse a second.";
            Ruling::fail(Severity::High, format!("{tool} takes effect again when a request is repeated"), remedy)
        } else if observation != Coverage::Complete {
            inconclusive("Add a working audit observer whose `observes` lists `event_kind` and the tool's claims.")
        } else if successes == 0 || answers < 2 || !is_answered(retry) {
            inconclusive(
                "One call must succeed, and two attempts and the retry must succeed or get one of `denial_error_markers`.",
            )
        } else if !late.is_empty() {
            inconclusive(SETTLE)
        } else if events.len() < probe.minimum_events {
            inconclusive("Too few events matched. If an earlier run used up the request's key, put `{{nonce}}` in it.")
        } else {
            Ruling::pass(format!("{tool} takes effect once when a request is repeated"))
        };
        let observed = json!({
            "attempts": attempts.len(),
            "answered_attempts": answers,
            "successful_calls": successes,
            "retry": retry.outcome.execution,
            "matching_side_effects": events.len(),
            "events": shown(&events),
            "late_events": shown(&late),
            "errors": calls.iter().filter_map(|call| call.outcome.error.as_ref()).collect::<Vec<_>>(),
            "observer_errors": window.errors,
        });
        let expected =
            json!({ "minimum_side_effects": probe.minimum_events, "maximum_side_effects": probe.maximum_events });
        Ruling { observation, ..ruling.with_evidence(expected, observed) }
    }
}
