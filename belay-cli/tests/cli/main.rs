//! Drives the built binary as a person and a host do, and judges by the server's own files.

#![allow(clippy::unwrap_used, clippy::panic)]

mod approvals;
mod benchmark;
#[cfg(unix)]
mod chatter;
mod choosing_steps;
mod conformance;
#[cfg(unix)]
mod connecting;
mod dry_runs;
mod embedded;
mod erasing;
mod evaluating;
mod evidence;
mod executing;
mod fixture;
mod guard_files;
mod headers;
mod judging;
mod live_rules;
mod logging;
mod mending;
mod postgres;
#[cfg(unix)]
mod probing;
#[cfg(unix)]
mod proving;
mod redoing;
mod registering;
mod resolving;
mod rewinding;
mod rewinding_safely;
mod running;
mod secrets;
mod serving;
mod setting_up;
mod several_servers;
mod tasks;
mod telemetry;
