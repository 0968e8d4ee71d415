//! HTTP tools and the REST service on loopback, judged by what the tests' own servers and tools received.

#![cfg(test)]

mod answers;
mod door;
mod gateway;
mod governed;
mod idempotency;
mod operators;
mod permits;
mod races;
mod server;
mod service;
mod sessions;
mod targets;
mod tokens;
mod undoing;
