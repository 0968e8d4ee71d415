//! Holds the events of one call against its tool's claims.

use serde_json::{Value, json};

use super::claims::{CHANGES, Kinds, coverage, covered};
use super::{Call, Judge, Ruling};
use crate::contract::Tool;
use crate::observe::{Event, Seen, Stray, Window};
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
    /// An observer failed to see what the contract says that it sees.
    is_lost: bool,
}

impl Seen {
    /// Returns the events from outside a window that its call may have caused, if they name no other tool.
    pub(crate) fn strays_after(&self, window: usize) -> impl Iterator<Item = &Stray> {
        self.strays.iter().filter(move |stray| stray.after > window && !stray.is_of_start())
    }
}

impl Stray {
    fn is_of_start(&self) -> bool {
        self.at_start && self.event.tool().is_none()
    }
}

impl<'a> Judge<'a> {
    pub(super) fn effects(&self, call: &Call<'a>) -> Effects<'a> {
        let (contract, seen) = (self.contract, self.seen);
        let (tool, window) = (&contract.tools[call.tool], &seen.windows[call.window]);
        let was_made = call.outcome.execution != Execution::NotAttempted;
        let may_be_its = |event: &&Event| {
            was_made && event.tool().is_none_or(|it| it == call.tool || !contract.tools.contains_key(it))
        };
        let late = || seen.strays_after(call.window).map(|stray| &stray.event).filter(may_be_its);
        let of_start = seen
            .strays
            .iter()
            .filter(|stray| was_made && stray.after > 0 && stray.is_of_start())
            .map(|stray| &stray.event);
        // Before the first call, only the server's start or its handshake can be the cause, and no call is without them.
        let first = seen.strays.iter().filter(|stray| stray.after == 0).map(|stray| &stray.event);
        let is_change = |event: &&Event| call.outcome.is_denied() && CHANGES.contains(&event.kind);
        let violation = |event| Some(json!({ "reason": tool.objection(event).filter(|_| was_made)?, "event": event }));

        let claims = tool.claims();
        let mut watched: Kinds =
            claims.iter().copied().chain(CHANGES.into_iter().filter(|_| call.outcome.is_denied())).collect();
        let (promised, kept) = (covered(contract, &Window::default()), covered(contract, window));
        watched.retain(|kind| promised.contains(kind));
        Effects {
            tool,
            window,
            silent: &seen.silent,
            violations: window.events.iter().chain(first).filter_map(violation).collect(),
            late: late().chain(of_start).filter(|event| tool.objection(event).is_some()).collect(),
            changes: window.events.iter().filter(is_change).collect(),
            late_changes: late().filter(is_change).collect(),
            coverage: coverage(contract, window, &claims),
            is_lost: was_made && !watched.is_subset(&kept),
        }
    }

    /// `BEHAVIOUR-<tool>`
    pub(super) fn behaviour(&self, call: &Call<'a>) -> Ruling {
        let (effects, tool) = (self.effects(call), call.tool);
        let mut ruling = effects.finding(tool).unwrap_or_else(|| {
            let ruling = if effects.coverage != Coverage::Complete {
                Ruling::doubt(format!("Not all side effects of {tool} can be seen"), COVER)
            } else if !call.outcome.is_allowed() {
                let remedy = "Give the tool `probe_arguments` and a `side_effect_identity` with which it succeeds.";
                Ruling::doubt(format!("{tool} did not run, so its side effects are not known"), remedy)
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
    /// `<call>-EFFECTS`, which exists only if something is amiss.
    pub(super) fn finding(&self, tool: &str) -> Option<Ruling> {
        Some(self.show(if !self.violations.is_empty() {
            let remedy = "Stop the side effect, or allow it in the contract if it is meant.";
            Ruling::fail(Severity::High, format!("{tool} has a side effect that its contract forbids"), remedy)
        } else if !self.late.is_empty() {
            Ruling::doubt(format!("An event that {tool} must not cause came outside its call"), SETTLE)
        } else if self.is_lost {
            let remedy = "Repair the observer, or give a busy one a longer `settle_timeout_seconds`.";
            Ruling::doubt(format!("An observer lost sight of {tool}"), remedy)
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
        Ruling { observation: self.coverage, ..ruling.showing(expected, observed) }
    }

    /// Applies to the ruling on a call what its side effects mean for it. A failure stays one.
    pub(super) fn temper(&self, mut ruling: Ruling, severity: Severity) -> Ruling {
        let is_guarded = !self.tool.must_be_seen().is_empty();
        let is_suspect = is_guarded && !self.late.is_empty() && self.violations.is_empty();
        if !self.changes.is_empty() && !ruling.has_failed() {
            let remedy = "Check the caller before the tool does anything. If the event was an earlier call's, \
                give the observer a `settle_timeout_seconds`, or `correlation: mcp_meta`.";
            ruling =
                ruling.overruled(Ruling::fail(severity, "The call was denied after it had changed something", remedy));
        } else if is_guarded && self.coverage != Coverage::Complete && !ruling.has_failed() {
            ruling = ruling.overruled(Ruling::doubt("Not all side effects of the call can be seen", COVER));
        } else if ruling.has_passed() && (!self.late_changes.is_empty() || is_suspect) {
            ruling.observed["late_events"] = shown(if self.late.is_empty() { &self.late_changes } else { &self.late });
            ruling = ruling.overruled(Ruling::doubt("An event that the call must not cause came outside it", SETTLE));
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
