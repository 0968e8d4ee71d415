//! What the default seeds must bring about. A simulator that does nothing breaks no invariant.

use std::collections::BTreeMap;

use crate::faults::Fault;

const WANTED: &[&str] = &["no faults"];

/// Returns what no run has seen.
pub(crate) fn missing(seen: &BTreeMap<String, u64>) -> Vec<String> {
    let faults = Fault::ALL.iter().map(|(fault, _)| format!("fault {fault:?}"));
    faults.chain(WANTED.iter().map(|wanted| wanted.to_string())).filter(|wanted| !seen.contains_key(wanted)).collect()
}

/// What the scenarios that are crashed at every await point must have in them.
pub(crate) const SWEPT: [&str; 3] = ["outcome narrowed", "pair undone", "saga reported all undone"];
pub(crate) const SWEPT_POINTS_MAX: u64 = 120;
