//! HTTP tools against servers of the tests' own on loopback, judged by what those received.

#![cfg(test)]

mod answers;
mod governed;
mod server;
mod targets;
