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
//! for finding in conformance::run(&OnStore::new(MemoryStore::new()), Level::L3).await {
//!     assert_eq!(finding.failure, None, "{}: {}", finding.id, finding.requirement);
//! }
//! # }
//! ```

/// Fails the check, with a cause, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => {
        if $holds {
        } else {
            return Err(format!($($cause)+));
        }
    };
}

mod chain;
mod checks;
mod on_store;
mod rig;
mod target;
mod world;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt as _;
use serde::Serialize;

use self::checks::{CHECKS, Check};
pub use self::on_store::OnStore;
use self::rig::Rig;
pub use self::target::{Act, Setup, Target};
pub use self::world::World;

/// No check waits for time to pass, so only a target that hangs meets this.
const CHECK_TIME_MAX: Duration = Duration::from_secs(120);

/// The error says what the target did wrong.
type Checked<T = ()> = Result<T, String>;

/// How much of the specification to check. Each level includes those before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[non_exhaustive]
pub enum Level {
    /// Contracts, and a record of each call.
    L1,
    /// Plans, policy and approvals.
    L2,
    /// Durable steps, verification and rewind.
    L3,
}

/// What came of checking one requirement.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The section of the specification, with a letter where it has several requirements.
    pub id: &'static str,
    /// The lowest level that has it.
    pub level: Level,
    /// What is required.
    pub requirement: &'static str,
    /// How that is checked.
    pub check: &'static str,
    /// What the target did wrong, if anything.
    pub failure: Option<String>,
}

/// Checks every requirement up to `level`, in the specification's order. It needs a tokio runtime
/// with timers enabled.
///
/// **Give the target a scratch ledger.** The suite leaves sessions there with made-up times, open
/// approvals and chains that are broken on purpose, also if the future is dropped. It can run on
/// that ledger again.
///
/// A target that gives an error, panics, or takes two minutes over one check fails that check, and
/// the others still run.
pub async fn run(target: &dyn Target, level: Level) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in CHECKS.iter().filter(|check| check.level <= level) {
        let failure = attempt(check, target, level).await.err();
        let Check { id, level, requirement, how, .. } = *check;
        findings.push(Finding { id, level, requirement, check: how, failure });
    }
    findings
}

async fn attempt(check: &Check, target: &dyn Target, level: Level) -> Checked {
    let running = AssertUnwindSafe((check.run)(Rig::new(target, level)?)).catch_unwind();
    match tokio::time::timeout(CHECK_TIME_MAX, running).await {
        Ok(Ok(checked)) => checked,
        Ok(Err(_)) => Err("the target panicked".into()),
        Err(_) => Err(format!("the target did not answer within {CHECK_TIME_MAX:?}")),
    }
}
