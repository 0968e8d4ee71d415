//! Signed evidence: a bundle of one session's events, and a checkpoint of every session's head.
//!
//! A signature covers heads, and each head covers all of its chain. The bundle's format is that of
//! Belay 0.1, and is read and written as a stream.

mod bundle;
mod checkpoint;
mod export;
mod key;
mod report;
mod scan;
mod statement;

pub use self::bundle::verify_bundle;
pub use self::checkpoint::Checkpoint;
pub use self::export::{BundlePart, Export};
pub use self::key::{PublicKey, SigningKey};
pub use self::report::{BundleFault, BundleVerification};
pub use self::statement::BundleStatement;

/// One event of a bundle, without white space. Other writers keep large values in their events.
const EVENT_BYTES_MAX: usize = 16 << 20;
