//! The driver of the `sans_io` example, compiled from the example's own files.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../../examples/sans_io/call.rs"]
mod call;
#[path = "../../examples/sans_io/driver.rs"]
mod driver;
#[path = "../../examples/sans_io/store.rs"]
mod store;

mod conformance;
mod stores;
mod target;
mod waiting;
