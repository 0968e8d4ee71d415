//! Checks an implementation against Belay Specification 0.1, with one check for each requirement.
//!
//! The suite owns the tools and the clock, and judges by the calls that the tools received and by the
//! raw events, whose hashes it computes itself. [`OnStore`] is this library on any [`Store`](crate::Store);
//! for another implementation, write a [`Target`].
//!
//! ```
//! use belay::MemoryStore;
//! use belay::conformance::{self, Level, OnStore};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let target = OnStore::new(MemoryStore::new());
//! for requirement in conformance::requirements(Level::L3) {
//!     assert_eq!(requirement.check(&target).await, Ok(()), "{}", requirement.id);
//! }
//! # }
//! ```

mod chain;
mod checked;
mod checks;
mod level;
mod on_store;
mod requirement;
mod rig;
mod target;
mod world;

pub use self::checks::requirements;
pub use self::level::Level;
pub use self::on_store::OnStore;
pub use self::requirement::Requirement;
pub use self::target::{Act, Setup, Target};
pub use self::world::World;
