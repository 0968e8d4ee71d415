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
use futures_util::future::BoxFuture;
use serde::Serialize;

use self::checks::REQUIREMENTS;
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

/// One requirement of the specification, and its check.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Requirement {
    /// The section of the specification, with a letter where it has several requirements.
    pub id: &'static str,
    /// The lowest level that has it.
    pub level: Level,
    /// What is required.
    pub text: &'static str,
    /// How that is checked.
    pub method: &'static str,
    /// The level that the target claims. Some checks ask for more at a higher one.
    #[serde(skip)]
    claimed: Level,
    #[serde(skip)]
    run: for<'a> fn(Rig<'a>) -> BoxFuture<'a, Checked>,
}

/// Lists what a target of `level` must meet, in the specification's order.
pub fn requirements(level: Level) -> impl Iterator<Item = Requirement> {
    REQUIREMENTS.iter().filter(move |it| it.level <= level).map(move |it| Requirement { claimed: level, ..*it })
}

impl Requirement {
    /// Checks a target. Run one check at a time on it, in a tokio runtime with timers enabled.
    ///
    /// **Give the target a scratch ledger.** Checks leave sessions there with made-up times, open
    /// approvals and chains that are broken on purpose, also if the future is dropped. They can run on
    /// that ledger again.
    ///
    /// # Errors
    /// With what the target did wrong. That includes a panic, and taking two minutes.
    pub async fn check(&self, target: &dyn Target) -> Result<(), String> {
        let running = AssertUnwindSafe((self.run)(Rig::new(target, self.claimed)?)).catch_unwind();
        match tokio::time::timeout(CHECK_TIME_MAX, running).await {
            Ok(Ok(checked)) => checked,
            Ok(Err(_)) => Err("the target panicked".into()),
            Err(_) => Err(format!("the target did not answer within {CHECK_TIME_MAX:?}")),
        }
    }
}
