//! What the default seeds must bring about. A simulator that does nothing breaks no invariant.

use std::collections::BTreeMap;

use crate::faults::Fault;

const WANTED: &[&str] = &[
    "no faults",
    "commit conflicted",
    "live state compared",
    "outcome done",
    "outcome replayed",
    "outcome recovered",
    "outcome narrowed",
    "outcome pending",
    "outcome unknown",
    "failed upstream_rejected",
    "failed upstream_unavailable",
    "refused already_applied",
    "refused approval_rejected",
    "refused capture_failed",
    "refused halted",
    "refused idempotency_conflict",
    "refused idempotency_in_progress",
    "refused session_fenced",
    "refused step_indeterminate",
    "denied by caps[0]",
    "denied by caps[1]",
    "denied by defaults.quota",
    "denied by tools[0]",
    "approved call ran",
    "approved undo ran",
    "error approval_decided",
    "error rewind_in_progress",
    "error session_taken_over",
    "error store_unavailable",
    "settled by a late answer",
    "settled by a resend",
    "book absorbed a repeat",
    "paint absorbed a repeat",
    "cancel absorbed a repeat",
    "step applied, says reconcile",
    "step not applied, says reconcile",
    "step applied, says operator",
    "step not applied, says operator",
    "undo applied, says reconcile",
    "undo not applied, says reconcile",
    "undo applied, says operator",
    "undo not applied, says operator",
    "undo not applied, says capture",
    "undo call sent again",
    "set undone",
    "put undone",
    "paint undone",
    "pair undone",
    "tip undone",
    "charge undone",
    "book undone",
    "class compensated",
    "class would_compensate",
    "class irreversible",
    "class indeterminate",
    "class conflict",
    "class failed",
    "class paused",
    "class not_reached",
    "fully rewound",
    "fully rewound to a step",
    "edit survived a rewind",
    "forfeit by a forced undo",
    "rewind reported all undone",
    "saga reported all undone",
    "abort reported all undone",
];

/// Returns what no run has seen.
pub(crate) fn missing(seen: &BTreeMap<String, u64>) -> Vec<String> {
    let faults = Fault::ALL.iter().map(|(fault, _)| format!("fault {fault:?}"));
    faults.chain(WANTED.iter().map(|wanted| wanted.to_string())).filter(|wanted| !seen.contains_key(wanted)).collect()
}

/// What the scenarios that are crashed at every await point must have in them.
pub(crate) const SWEPT: [&str; 6] = [
    "outcome narrowed",
    "pair undone",
    "charge undone",
    "book undone",
    "approved undo ran",
    "abort reported all undone",
];
pub(crate) const SWEPT_POINTS_MAX: u64 = 80;
