//! What a request tells its tool of why it is made.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::id::SessionId;
use crate::base::identity::Identity;
use crate::model::tool::Request;

/// Stands in for the session of a request that was made by hand.
static NO_SESSION: LazyLock<(SessionId, Arc<Identity>)> = LazyLock::new(|| (SessionId::none(), Arc::default()));

/// Why a request is made.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// It is the step's own call.
    #[default]
    Call,
    /// It reads the world before or after a call or an undo.
    Capture,
    /// It takes the step back.
    Undo,
    /// It is the contract's `verification` read, after an undo.
    Verification,
    /// It is the contract's `reconcile` read, which asks whether a call with a lost answer took effect.
    Reconcile,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) session: Option<(SessionId, Arc<Identity>)>,
    pub(crate) subject: Subject,
    pub(crate) purpose: Purpose,
}

/// The step that a job is at work on, and the mutation that its requests make or ask about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subject {
    pub(crate) step: u64,
    pub(crate) key: Option<CallKey>,
}

/// What the key of a mutation is made from. Most tools never ask for it, so it is hashed only on demand.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CallKey {
    Step {
        /// The digest of the call, without the arguments that its idempotency key is made from.
        call: Digest,
        /// The digest of the caller's idempotency key.
        key: Option<Digest>,
        /// How many earlier steps under that key have been undone.
        generation: Option<u64>,
    },
    Undo(Digest),
}

impl CallKey {
    /// Returns the key for an upstream. It is the same for each try of a call under one key, so that the upstream can
    /// tell a repeat. It changes once the step is undone, or the upstream would answer the next call and not act.
    ///
    /// A step with no generation has no key of the caller's, or was begun by a release that kept none. Its key names
    /// the step.
    pub(crate) fn text(self, session: &SessionId, step: u64) -> String {
        let digest = match self {
            Self::Undo(key) => key,
            Self::Step { call, key, generation: Some(generation) } => {
                Digest::of_parts(&[key.unwrap_or_default().as_bytes(), call.as_bytes(), &generation.to_le_bytes()])
            }
            Self::Step { key, generation: None, .. } => Digest::of_parts(&[
                key.unwrap_or_default().as_bytes(),
                session.as_str().as_bytes(),
                &step.to_le_bytes(),
            ]),
        };
        digest.to_string()
    }
}

/// Where the request comes from. One that was made by hand has the session `none`, no principal and step 0.
impl Request {
    /// Returns the session that the request is made in.
    pub fn session(&self) -> &SessionId {
        &self.origin.session.as_ref().unwrap_or(&NO_SESSION).0
    }

    /// Returns the [name](crate::Principal::name) of the session's agent, also during an operator's rewind.
    pub fn principal(&self) -> &str {
        &self.identity().initiated_by
    }

    /// Returns the name of the person that the agent works for.
    pub fn on_behalf_of(&self) -> Option<&str> {
        self.identity().on_behalf_of.as_deref()
    }

    /// Returns the session's [scope](crate::Principal::in_scope), such as its tenant.
    pub fn scope(&self) -> Option<&str> {
        self.identity().scope.as_deref()
    }

    /// Returns the number of the step. A read, and a capture before a call, come before their step is on record. They
    /// give the number that it expects, and a call that runs alongside may take that first.
    pub fn step(&self) -> u64 {
        self.origin.subject.step
    }

    /// Says why the request is made.
    pub fn purpose(&self) -> Purpose {
        self.origin.purpose
    }

    /// Returns the idempotency key of the mutation that this request makes or asks about. A tool can store it with what
    /// it writes, and its `reconcile` read can then look that up. An agent's read has none.
    ///
    /// Every mutation has one, even if the agent gave none. Captures get it too, so do not forward it as their own key:
    /// that is [`Request::idempotency_key`].
    pub fn call_key(&self) -> Option<String> {
        self.origin.subject.key.map(|key| key.text(self.session(), self.step()))
    }

    fn identity(&self) -> &Identity {
        &self.origin.session.as_ref().unwrap_or(&NO_SESSION).1
    }
}
