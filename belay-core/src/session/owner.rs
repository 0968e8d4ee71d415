//! The right to make calls in one session.

use std::borrow::Cow;
use std::sync::Arc;

use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::principal::Principal;

use crate::session::rules::Rules;
use crate::session::state::State;

/// The right to make calls in one session, under the contracts that the session pinned. Starting a
/// session gives one, and resuming it gives another and ends the first. It is no good for any other session.
#[derive(Debug)]
pub struct Owner {
    session: SessionId,
    /// The fencing token: how often the session had been resumed when this was given.
    epoch: u64,
    pub(crate) rules: Rules,
    pub(crate) agent: Principal,
}

impl Owner {
    pub(crate) fn session(&self) -> &SessionId {
        &self.session
    }

    pub(crate) fn new(session: &SessionId, epoch: u64, rules: Rules, agent: Principal) -> Self {
        Self { session: session.clone(), epoch, rules, agent }
    }

    /// Returns the same right, with the roles and scopes that the agent has now. It ends nothing.
    ///
    /// # Errors
    /// If that is another principal.
    pub fn acting_as(&self, agent: Principal) -> Result<Self, Error> {
        let Some(agent) = agent.continuing(self.agent.name(), self.agent.scope(), self.agent.person()) else {
            let message = "the session belongs to another principal; start one for this principal";
            return Err(Error::new(Code::AuthorizationFailed, message));
        };
        Ok(Self { agent, ..self.duplicate() })
    }

    /// Returns the same right, under the latest policy.
    pub(crate) fn current(self: Arc<Self>) -> Arc<Self> {
        match self.rules.current() {
            Cow::Owned(rules) => Arc::new(Self::new(&self.session, self.epoch, rules, self.agent.clone())),
            Cow::Borrowed(_) => self,
        }
    }

    /// Says whether a tool's contract has `confirm: true`, so that a call of it must name a plan. It does not ask
    /// whether the agent may use the tool.
    pub fn needs_confirmation(&self, tool: &str) -> bool {
        self.rules.contracts.get(tool).is_some_and(|contract| contract.confirm)
    }

    pub(crate) fn duplicate(&self) -> Self {
        Self { session: self.session.clone(), epoch: self.epoch, rules: self.rules.clone(), agent: self.agent.clone() }
    }

    /// Checks that this is the right to `session`, and that no resume has ended it.
    pub(crate) fn check(&self, session: &SessionId, state: &State) -> Result<(), Error> {
        if *session != self.session {
            let message = format!(
                "this owner is that of session {}, and the journal is that of {session}; use each with its own",
                self.session
            );
            return Err(Error::new(Code::InvalidRequest, message));
        }
        if state.epoch != self.epoch {
            let message = format!("session {session} was resumed elsewhere; use the newer handle, or resume it again");
            return Err(Error::new(Code::SessionTakenOver, message));
        }
        Ok(())
    }
}
