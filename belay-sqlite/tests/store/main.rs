//! `SqliteStore` against the store suite, and against what is particular to a file.
//!
//! Tests judge by rows, read through a connection of their own, and by the bytes on disk.

#![cfg(test)]

mod batches;
mod fixture;
#[cfg(unix)]
mod losing;
mod notifying;
mod opening;
mod sharing;
mod tables;

mod suite {
    belay::store_suite!({
        let file = crate::fixture::File::new();
        (file.open().await, file)
    });
}
