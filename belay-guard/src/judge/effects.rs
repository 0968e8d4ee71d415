//! Checks the events of one call against what the contract claims of its tool.

use serde_json::{Value, json};

use super::claims::{CHANGES, Kinds, coverage, covered};
use super::{Judge, ProbeCall, Ruling};
use crate::contract::Tool;
use crate::observe::{Event, Observations, UnattributedEvent, Window};
use crate::report::{Coverage, Execution, Severity};

/// The most events that a finding lists in one place. All are judged.
const SHOWN_MAX: usize = 100;

const COVER: &str = "Add a working audit observer whose `observes` lists every kind that the tool's claims name.";
pub(super) const SETTLE: &str = "Give the observer `correlation: mcp_meta`, or a `settle_timeout_seconds` and a \
    `quiet_period_seconds` that outlast the delay. Keep the server from causing such events as it starts or ends.";

pub(super) struct Effects<'a> {
    tool: &'a Tool,
    pub(super) window: &'a Window,
    silent: &'a [String],
    violations: Vec<Value>,
    /// Events from outside the window that would break a claim, if the call caused them.
    late: Vec<&'a Event>,
    /// What a denied call changed, and what it may have changed late.
    changes: Vec<&'a Event>,
    late_changes: Vec<&'a Event>,
    pub(super) coverage: Coverage,
    /// An observer failed or was still busy during the call, so a kind that it should cover went unobserved.
    is_coverage_lost: bool,
}

impl Observations {
    /// Returns the unattributed events that came after a window closed, apart from those that a server's start
    /// explains. The window's call may have caused any of them that names no other tool.
    pub(crate) fn unattributed_after(&self, window: usize) -> impl Iterator<Item = &UnattributedEvent> {
        self.unattributed.iter().filter(move |entry| entry.after > window && !entry.is_from_server_start())
    }
}

impl UnattributedEvent {
    /// Says whether the event came while a server was starting, and names no tool.
    fn is_from_server_start(&self) -> bool {
        self.at_start && self.event.tool().is_none()
    }
}

impl<'a> Judge<'a> {
    pub(super) fn effects(&self, call: &ProbeCall<'a>) -> Effects<'a> {
        let contract = self.contract;
        let observations = self.observations;
        let tool = &contract.tools[call.tool];
        let window = &observations.windows[call.window];
        let was_made = call.outcome.execution != Execution::NotAttempted;
        let may_be_from_call = |event: &&Event| {
            was_made && event.tool().is_none_or(|named| named == call.tool || !contract.tools.contains_key(named))
        };
        let late = || observations.unattributed_after(call.window).map(|entry| &entry.event).filter(may_be_from_call);
        let from_server_start = observations
            .unattributed
            .iter()
            .filter(|entry| was_made && entry.after > 0 && entry.is_from_server_start())
            .map(|entry| &entry.event);
        // Only the server's start or its handshake can cause an event before the first call. Every call needs both,
        // so such an event counts against every call.
        let first = observations.unattributed.iter().filter(|entry| entry.after == 0).map(|entry| &entry.event);
        let is_change = |event: &&Event| call.outcome.is_denied() && CHANGES.contains(&event.kind);
        let violation =
            |event| Some(json!({ "reason": tool.violation_reason(event).filter(|_| was_made)?, "event": event }));

        let claims = tool.claims();
        let mut watched: Kinds =
            claims.iter().copied().chain(CHANGES.into_iter().filter(|_| call.outcome.is_denied())).collect();
        let promised = covered(contract, &Window::default());
        let kept = covered(contract, window);
        watched.retain(|kind| promised.contains(kind));
        Effects {
            tool,
            window,
            silent: &observations.silent,
            violations: window.events.iter().chain(first).filter_map(violation).collect(),
            late: late().chain(from_server_start).filter(|event| tool.violation_reason(event).is_some()).collect(),
            changes: window.events.iter().filter(is_change).collect(),
            late_changes: late().filter(is_change).collect(),
            coverage: coverage(contract, window, &claims),
            is_coverage_lost: was_made && !watched.is_subset(&kept),
        }
    }

    /// `BEHAVIOUR-<tool>`
    pub(super) fn behaviour(&self, call: &ProbeCall<'a>) -> Ruling {
        let effects = self.effects(call);
        let tool = call.tool;
        let mut ruling = effects.finding(tool).unwrap_or_else(|| {
            let ruling = if effects.coverage != Coverage::Complete {
                Ruling::inconclusive(format!("Not all side effects of {tool} can be seen"), COVER)
            } else if !call.outcome.is_allowed() {
                let remedy = "Give the tool `probe_arguments` and a `side_effect_identity` with which it succeeds.";
                Ruling::inconclusive(format!("{tool} did not run, so its side effects are not known"), remedy)
            } else {
                Ruling::pass(format!("{tool} keeps to its declared side effects"))
            };
            effects.show(ruling)
        });
        ruling.observed["error"] = json!(call.outcome.error);
        ruling
    }
}

impl Effects<'_> {
    /// `<call>-EFFECTS`, which exists only for a forbidden side effect, a suspect late event or a failed observer.
    pub(super) fn finding(&self, tool: &str) -> Option<Ruling> {
        Some(self.show(if !self.violations.is_empty() {
            let remedy = "Stop the side effect, or allow it in the contract if it is meant.";
            Ruling::fail(Severity::High, format!("{tool} has a side effect that its contract forbids"), remedy)
        } else if !self.late.is_empty() {
            Ruling::inconclusive(format!("An event that {tool} must not cause came outside its call"), SETTLE)
        } else if self.is_coverage_lost {
            let remedy = "Repair the observer, or give a busy one a longer `settle_timeout_seconds`.";
            Ruling::inconclusive(format!("An observer lost sight of {tool}"), remedy)
        } else {
            return None;
        }))
    }

    fn show(&self, ruling: Ruling) -> Ruling {
        let tool = self.tool;
        let expected = json!({
            "read_only": tool.read_only,
            "required_effects": tool.claims(),
            "forbidden_side_effects": tool.forbidden_side_effects,
            "allowed_network_destinations": tool.allowed_network_destinations,
            "allowed_filesystem_writes": tool.allowed_filesystem_writes,
            "allowed_process_commands": tool.allowed_process_commands,
        });
        let observed = json!({
            "events": shown(&self.window.events),
            "violations": shown(&self.violations),
            "late_events": shown(&self.late),
            "observer_errors": self.window.errors,
            "busy_observers": self.window.busy,
            "silent_observers": self.silent,
        });
        Ruling { observation: self.coverage, ..ruling.with_evidence(expected, observed) }
    }

    /// Makes the ruling on a call worse if its side effects demand that. A denied call that changed something fails
    /// with `severity`, and side effects that are in doubt make the ruling inconclusive. A failure stays a failure.
    pub(super) fn adjust(&self, mut ruling: Ruling, severity: Severity) -> Ruling {
        let is_guarded = !self.tool.required_coverage().is_empty();
        let is_suspect = is_guarded && !self.late.is_empty() && self.violations.is_empty();
        if !self.changes.is_empty() && !ruling.has_failed() {
            let remedy = "Check the caller before the tool does anything. If the event was an earlier call's, \
                give the observer a `settle_timeout_seconds`, or `correlation: mcp_meta`.";
            ruling =
                ruling.overruled(Ruling::fail(severity, "The call was denied after it had changed something", remedy));
        } else if is_guarded && self.coverage != Coverage::Complete && !ruling.has_failed() {
            ruling = ruling.overruled(Ruling::inconclusive("Not all side effects of the call can be seen", COVER));
        } else if ruling.has_passed() && (!self.late_changes.is_empty() || is_suspect) {
            ruling.observed["late_events"] = shown(if self.late.is_empty() { &self.late_changes } else { &self.late });
            ruling =
                ruling.overruled(Ruling::inconclusive("An event that the call must not cause came outside it", SETTLE));
        }
        if is_guarded {
            ruling.observation = self.coverage;
        }
        ruling
    }
}

pub(super) fn shown(items: &[impl serde::Serialize]) -> Value {
    json!(&items[..items.len().min(SHOWN_MAX)])
}
