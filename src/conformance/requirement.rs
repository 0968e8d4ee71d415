//! One requirement, and how its check is run.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::checked::Checked;
use super::level::Level;
use super::rig::Rig;
use super::target::Target;

/// No check waits for time to pass, so only a target that hangs meets this.
const CHECK_TIME_MAX: Duration = Duration::from_secs(120);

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
    pub(super) claimed: Level,
    #[serde(skip)]
    pub(super) run: for<'a> fn(Rig<'a>) -> BoxFuture<'a, Checked>,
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
