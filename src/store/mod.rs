//! Where the ledger is kept: the [`Store`] trait, and what passes through it.
//!
//! To write a store, implement [`Store`] and check it with [`store_suite!`](crate::store_suite). For a store on a SQL
//! database, [`sql`] has the parts that do not depend on the database.

mod interface;
mod memory;
mod notifier;
pub mod sql;
pub mod suite;

pub use belay_core::Digest;
pub use belay_core::store::{
    Append, Blob, Change, Commit, EventView, Head, Listed, Page, Record, Removal, StoreError, Write,
};
pub use interface::Store;
pub use memory::MemoryStore;
pub use notifier::{Notification, Notifications, Notifier};
