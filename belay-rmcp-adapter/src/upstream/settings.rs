//! What is needed to open a connection to a server, once a builder has checked it.

use std::time::Duration;

use belay::Server;

use super::child::Program;
use super::http::Address;
use super::in_process::Handler;

pub(super) enum Destination {
    Child(Program),
    Http(Address),
    InProcess(Handler),
}

/// Settings that have been checked.
pub(super) struct Settings {
    pub(super) destination: Destination,
    /// What messages call the server.
    pub(super) name: String,
    pub(super) scope: String,
    pub(super) server: Server,
    pub(super) start_timeout: Duration,
}
