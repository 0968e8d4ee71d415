//! Drives the built `belay` against the official MCP servers, clients and conformance suite.
//!
//! `scripts/install-servers` installs them. The tests are ignored unless asked for, and fail if
//! something is not installed.

#![cfg(test)]
#![cfg(unix)]

mod client;
mod clients;
mod conformance;
mod drafts;
mod filesystem;
mod git;
mod installed;
mod login;
mod memory;
mod proving;
mod readme;
mod rest;
mod site;
mod task;
mod tree;
