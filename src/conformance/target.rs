//! What the suite asks of an implementation.

use async_trait::async_trait;
use belay_core::Error;
use serde::Serialize;
use serde_json::Value;

use super::world::World;

/// An implementation under test, with one ledger. The suite may call it again while a call of a tool
/// keeps an earlier [`Act`] waiting.
#[async_trait]
pub trait Target: Send + Sync {
    /// Starts a new process on the ledger. The one before it dies as in a crash: it writes nothing
    /// more, and its acts end with any answer.
    ///
    /// # Errors
    /// If the contracts or the policy are refused.
    async fn boot(&self, setup: Setup) -> Result<(), Error>;

    /// Does one thing in the latest process. An answer may have more members than [`Act`] lists.
    ///
    /// # Errors
    /// If it cannot be done, or may not. A call that is refused is an answer, and no error.
    async fn act(&self, act: Act) -> Result<Value, Error>;
}

/// What a process starts with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// Contracts in format 0.1, as YAML.
    pub contracts: String,
    /// A policy in format 0.1, as YAML.
    pub policy: String,
    /// The tools that may run with no contract.
    pub unsafe_passthrough: Vec<String>,
    /// Its tools and its clock.
    pub world: World,
}

/// One thing to do. It serialises as an object with its name in `act`, for a target in another process.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "act", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's own text covers its fields")]
pub enum Act {
    /// Starts a session, and answers with its id.
    Start { agent: String },
    /// Takes up a session of an earlier process.
    Resume { session: String, agent: String },
    /// Answers with the `id` and `effects` of a [`Plan`](crate::Plan).
    Plan { session: String, tool: String, args: Value },
    /// Makes a call as the agent, and answers as [`Outcome::to_json`](crate::Outcome::to_json) does:
    /// `status`, `step`, and any of `result`, `code` and `approval_id`.
    Call { session: String, tool: String, args: Value, plan_id: Option<String> },
    /// Answers with what an approver sees: the `plan`, with its `id`, `tool`, `args` and `effects`.
    Review { approval: String },
    /// Approves or rejects, in the name of `by`.
    Decide { approval: String, by: String, approve: bool },
    /// Answers with `fully_rewound`, and `steps` that each have a `step` and a [`class`](crate::Class).
    Rewind { session: String, by: String, skip_and_continue: bool },
    /// Answers with `events`, each as the text that was hashed, and `head`, the recorded hash of the last.
    Events { session: String },
    /// Answers with the text of all else that is stored of the session, such as blobs and records.
    Dump { session: String },
    /// Stores a new session as [`Act::Events`] would give it, with no check.
    Import { session: String, events: Vec<String>, head: String },
    /// Answers with a list of the checks that this one session fails, such as `chain` and `coherence`.
    Verify { session: String },
    /// Answers with the text of a signed bundle: a JSON object that has the `events`.
    Export { session: String },
    /// Answers with whether such a bundle verifies.
    VerifyBundle { bundle: String },
}
