//! The parts of a [`Store`](crate::Store) on a SQL database that do not depend on the database.
//!
//! `belay-sqlite` and `belay-postgres` are built from these parts, and a store for another database can be too. It then
//! has to supply only its connections and its SQL. `tests/belay/sql_store.rs` in the repository is a whole such store.
//!
//! # Tables
//!
//! The helpers assume rows like these. Integers are signed and have 64 bits, times are microseconds since 1970, and ids
//! and keys must sort by their bytes.
//!
//! | Table | One row for each | Columns |
//! |---|---|---|
//! | `sessions` | Session | `id`, the `count` and `hash` of its [head](crate::store::Head), `updated` |
//! | `commits` | Commit that has events | `session_id`, `position` of its first line from 1, `lines` |
//! | `records` | Record | `key`, `version`, `expires`, `value` |
//! | `blobs` | Blob | `digest`, `bytes` |
//!
//! # Steps
//!
//! 1. **Name the ledger** with a [`Location`]. Its methods make each kind of [`StoreError`](crate::store::StoreError).
//! 2. **Write.** Implement [`Writer`] for one connection, and have `Store::commit` call [`Queue::commit`]. The queue
//!    does group commit: concurrent commits reach the writer as one batch, and share a transaction and a sync.
//! 3. **Purge.** After each commit that passes its checks, delete as many expired records as [`purge_limit`] allows.
//! 4. **Read.** Make each read one statement, so that it is one snapshot. Bind offsets and limits through [`clamp`],
//!    and turn the rows into answers with [`page`], [`keyed_record`] and [`listed`].
//! 5. **Erase**, if users will. In one transaction, write the commit as any other and then make its
//!    [removal](crate::store::Removal).
//! 6. **Test.** Run [`store_suite!`](crate::store_suite) on the store.
//!
//! [`dry_run`] is separate from the store. It is for a transport that counts rows in a tool's own database.

pub mod dry_run;
mod errors;
mod purge;
mod queue;
mod rows;

pub use errors::{CLOSED, Location, NO_RUNTIME, OVERLAP, RESTORE_FROM_BACKUP};
pub use purge::{PURGE_EVERY, purge_limit};
pub use queue::{Queue, Writer};
pub use rows::{EventsRow, RecordRow, SessionRow, clamp, digest, keyed_record, listed, page};
