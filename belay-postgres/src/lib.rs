//! Keeps Belay's ledger in a PostgreSQL database that many hosts share.
//!
//! [`PostgresStore`] is a [`belay::Store`] in one schema. Each commit is one round trip, and is
//! durable before it returns.
//!
//! ```no_run
//! use belay::Governor;
//! use belay_postgres::PostgresStore;
//!
//! # #[tokio::main] async fn main() -> Result<(), belay::Error> {
//! let store = PostgresStore::connect("postgres://agent@localhost/app").await?;
//! let governor = Governor::builder().store(store.clone()).build()?;
//! store.close().await?;
//! # Ok(()) }
//! ```
//!
//! [`PostgresDryRun`] counts the rows that a contract's `sql` would touch, in a tool's own database.

mod address;
mod connection;
mod dry_run;
mod erase;
mod errors;
mod listen;
mod open;
mod parameters;
mod read;
mod scratch;
mod session_lock;
mod store;
mod write;

pub use dry_run::PostgresDryRun;
pub use scratch::Scratch;
pub use session_lock::SessionLock;
pub use store::PostgresStore;
