//! Runs against real processes: the shop in `shop/`, and the official filesystem server.

#![cfg(test)]

mod access;
mod baselines;
mod drifting;
mod effects;
mod failing;
mod fixture;
mod leaks;
mod observers;
mod official;
mod repeating;
mod targets;
