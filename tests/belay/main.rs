//! The library as a host uses it. Each test judges by the world and the stored bytes, and not by
//! what Belay says of itself.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access;
mod approvals;
mod baselines;
mod budgets;
mod calls;
mod circuits;
mod confirming;
mod conformance;
mod counterfactuals;
mod dead_rules;
mod dry_runs;
mod embedding;
mod erasing;
mod evidence;
mod exact;
mod faults;
mod files;
mod fixture;
mod giving_up;
mod growth;
mod halting;
mod idempotency;
mod large_values;
mod ledger;
mod lost_undos;
mod messages;
mod metered_reads;
mod observing;
mod overlaps;
mod properties;
mod rate_limits;
mod recovery;
mod registry;
mod requests;
mod resolving;
mod retries;
mod rewind;
mod sagas;
mod searching;
mod secrets;
mod secrets_by_default;
mod servers;
mod sessions;
mod snapshots;
mod sql_store;
mod sqlite;
mod stalled_rewinds;
mod telemetry;
mod tool_errors;
mod undo;
mod undo_checks;
mod upstream_errors;
mod verify;
