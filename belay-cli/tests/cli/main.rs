//! Drives the built binary as a person and a host do, and judges by the server's own files.

#![allow(clippy::unwrap_used, clippy::panic)]

mod approvals;
mod evidence;
mod executing;
mod fixture;
mod judging;
mod postgres;
mod resolving;
mod rewinding;
mod running;
mod secrets;
mod setting_up;
