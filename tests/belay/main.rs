//! The library as a host uses it. Each test judges by the world and the stored bytes, and not by
//! what Belay says of itself.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access;
mod approvals;
mod baselines;
mod budgets;
mod calls;
mod confirming;
mod counterfactuals;
mod evidence;
mod faults;
mod files;
mod fixture;
mod halting;
mod idempotency;
mod ledger;
mod lost_undos;
mod messages;
mod observing;
mod properties;
mod recovery;
mod requests;
mod resolving;
mod rewind;
mod sagas;
mod secrets;
mod sessions;
mod sqlite;
mod undo;
mod verify;
