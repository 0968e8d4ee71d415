//! Approvals: a person's decision on one call, in one state of the world.

mod decide;
mod find;

pub use self::decide::Decision;
