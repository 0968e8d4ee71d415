//! The core through its public API: files, canonical JSON, policy, and its freedom from I/O.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "tests read files and run cargo")]
#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "helpers fail as the tests that call them do"
)]

mod bundles;
mod canonical;
mod caps;
mod definitions;
mod errors;
mod layers;
mod limits;
mod loading;
mod machine;
mod published;
mod purity;
mod verdicts;

const CONTRACTS: &str = include_str!("samples/contracts.yaml");
const POLICY: &str = include_str!("samples/policy.yaml");
