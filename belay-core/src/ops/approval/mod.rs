//! Approvals: a person's decision on one call, in one state of the world.

mod decide;
mod find;
mod runnable;
mod wait;

pub use self::decide::Decision;
