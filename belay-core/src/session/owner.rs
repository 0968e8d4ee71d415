//! The right to make calls in one session.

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
    /// The host's rules of today, if the session pinned other contracts and is held to these too.
    pub(crate) current_rules: Option<Arc<Rules>>,
}

impl Owner {
    pub(crate) fn new(session: &SessionId, epoch: u64, rules: Rules, agent: Principal) -> Self {
        Self { session: session.clone(), epoch, rules, agent, current_rules: None }
    }

    /// Returns the same right, with the roles and scopes that the agent has now. It ends nothing.
    ///
    /// # Errors
    /// If that is another principal.
    pub fn acting_as(&self, agent: Principal) -> Result<Self, Error> {
        let Some(agent) = agent.continuing(self.agent.name(), self.agent.person()) else {
            let message = "the session belongs to another principal; start one for this principal";
            return Err(Error::new(Code::AuthorizationFailed, message));
        };
        Ok(Self { agent, ..self.duplicate() })
    }

    /// Returns the same right, for a caller that could choose an old session to get round a new contract.
    /// A call is then refused with `contract_drift` unless its tool's contract is the same in `rules`.
    #[must_use]
    pub fn enforce_current_contracts(&self, rules: &Rules) -> Self {
        let current_rules = (rules.contracts.hash() != self.rules.contracts.hash()).then(|| Arc::new(rules.clone()));
        Self { current_rules, ..self.duplicate() }
    }

    /// Says whether a tool's contract has `confirm: true`, so that a call of it must name a plan. It does not ask
    /// whether the agent may use the tool.
    pub fn needs_confirmation(&self, tool: &str) -> bool {
        self.rules.contracts.get(tool).is_some_and(|contract| contract.confirm)
    }

    /// Returns the rules that say what a tool is, and so who may use it.
    pub(crate) fn effective_rules(&self) -> &Rules {
        self.current_rules.as_deref().unwrap_or(&self.rules)
    }

    pub(crate) fn duplicate(&self) -> Self {
        Self {
            session: self.session.clone(),
            epoch: self.epoch,
            rules: self.rules.clone(),
            agent: self.agent.clone(),
            current_rules: self.current_rules.clone(),
        }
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
