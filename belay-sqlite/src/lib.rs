//! Keeps Belay's ledger in an embedded SQLite database.
//!
//! [`SqliteStore`] is a [`belay::Store`] in one file. It needs no server, syncs each commit to disk
//! before it returns, and may be shared by several processes on one machine.
//!
//! ```
//! use belay::Store;
//! use belay_sqlite::SqliteStore;
//!
//! # #[tokio::main] async fn main() -> Result<(), belay::Error> {
//! # let dir = tempfile::tempdir().unwrap();
//! # let path = dir.path().join("belay.db");
//! let store = SqliteStore::open(&path).await?;
//! assert!(store.sessions(None, 10).await?.is_empty());
//! store.close().await?;
//! # Ok(()) }
//! ```
//!
//! [`SqliteDryRun`] counts the rows that a contract's `sql` would touch, in a tool's own database.

mod dry_run;
mod erase;
mod errors;
mod files;
mod open;
mod read;
mod store;
mod truncation;
mod write;

pub use dry_run::SqliteDryRun;
pub use store::SqliteStore;
