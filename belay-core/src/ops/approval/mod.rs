//! Approvals: a person's decision on one call, in one state of the world.

mod decide;
mod find;
mod handover;
mod runnable;
mod wait;

pub use self::decide::Decision;
pub use self::handover::Handover;
