//! Starts, resumes, closes and reopens sessions.

use std::sync::Arc;

use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::contract::{Contract, Pinned};
use crate::ledger::BlobRef;
use crate::ledger::event::{
    ContractSetPinned, Identity, SessionClosed, SessionReopened, SessionResumed, SessionStarted, StepIndeterminate,
};
use crate::machine::{CancelSafety, Cx, Draft, Job, Machine, Suspend};
use crate::model::server;
use crate::ops::rewind;
use crate::ops::step::{Purpose, Recovery};
use crate::policy::{Policy, RecordedPolicy};
use crate::records::claim;
use crate::session::rules::{Owner, Rules};
use crate::session::state::OpenStep;

/// A job whose output is ready once one draft has landed. The closure suspends with that draft.
struct Once<F, T> {
    decide: F,
    output: Option<T>,
}

impl<T, F> Job for Once<F, T>
where
    T: Send,
    F: FnMut(&mut Cx<'_>) -> Result<(T, Draft), Suspend> + Send,
{
    type Output = T;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<T, Suspend> {
        if let Some((output, _)) = self.output.take().zip(cx.take_commit_proof()) {
            return Ok(output);
        }
        let (output, draft) = (self.decide)(cx)?;
        if draft.is_empty() {
            return Ok(output);
        }
        self.output = Some(output);
        Err(Suspend::Commit(draft))
    }
}

pub(crate) fn once<T: Send + 'static>(
    limits: &Limits,
    decide: impl FnMut(&mut Cx<'_>) -> Result<(T, Draft), Suspend> + Send + 'static,
) -> Machine<T> {
    Machine::new(Once { decide, output: None }, limits)
}

impl Machine<Owner> {
    /// Starts the session of a [new](crate::Journal::new) journal, and pins its contracts.
    pub fn start(rules: Rules, principal: Principal) -> Self {
        once(&rules.limits.clone(), move |cx| opening(cx, &rules, &principal, false))
    }

    /// Starts a saga: a session that rewinds itself when a mutation fails.
    pub fn start_saga(rules: Rules, principal: Principal) -> Self {
        once(&rules.limits.clone(), move |cx| opening(cx, &rules, &principal, true))
    }

    /// Takes a session over, marks a step that it left in flight as indeterminate, and settles what
    /// contracts can. The session keeps the contracts that it pinned, and gets the policy of `rules`.
    pub fn resume(mut rules: Rules, principal: Principal) -> Self {
        let limits = rules.limits.clone();
        let recovery = Recovery::new(Purpose::Recover, 0).asked_by(principal.clone());
        let decide = move |cx: &mut Cx<'_>| {
            cx.catch_up()?;
            let (state, session) = (cx.state, cx.session);
            let Identity { initiated_by, on_behalf_of, set_hash } = &state.identity;
            let Some(agent) = principal.clone().continuing(initiated_by, on_behalf_of.as_deref()) else {
                let message =
                    format!("session {session} belongs to another principal; resume it as the one that started it");
                return Err(Error::new(Code::AuthorizationFailed, message).into());
            };
            if state.closed {
                return Err(
                    Error::new(Code::SessionClosed, format!("session {session} is closed; start a new one")).into()
                );
            }
            if rules.contracts.hash() != set_hash {
                rules.contracts = pinned(cx)?.into_set()?;
            }
            let mut draft = Draft::default();
            let blob = rules.policy.keep(&mut draft.blobs);
            let servers = server::record(&rules.servers, session);
            draft.push(None, SessionResumed { blob, policy_hash: rules.policy.hash().into(), servers });
            if let Some(open) = &state.in_flight {
                claim::mark_indeterminate(
                    cx,
                    open,
                    StepIndeterminate::because("the session was resumed while the call was in flight"),
                    &mut draft,
                )?;
            }
            Ok((Owner { rules: rules.clone(), epoch: state.epoch + 1, agent, current_rules: None }, draft))
        };
        let takeover = Once { decide, output: None };
        Self::new(Resuming { takeover, owner: None, recovery }, &limits)
    }
}

/// Drafts a new session's first events.
pub(crate) fn opening(
    cx: &Cx<'_>,
    rules: &Rules,
    principal: &Principal,
    auto_compensate: bool,
) -> Result<(Owner, Draft), Suspend> {
    if cx.head.count > 0 {
        return Err(Error::new(
            Code::InvalidRequest,
            format!("session {} exists already; resume it, or use a fresh seed", cx.session),
        )
        .into());
    }
    let identity = Identity {
        initiated_by: principal.name().into(),
        on_behalf_of: principal.person().map(Into::into),
        set_hash: rules.contracts.hash().into(),
    };
    let mut draft = Draft::default();
    let blob = rules.policy.keep(&mut draft.blobs);
    let servers = server::record(&rules.servers, cx.session);
    draft.push(
        None,
        SessionStarted { auto_compensate, blob, identity, policy_hash: rules.policy.hash().into(), servers },
    );
    let blob = BlobRef::keep(rules.contracts.pinned(), &mut draft.blobs);
    draft.push(None, ContractSetPinned { blob, tool_count: rules.contracts.tools().len() });
    Ok((Owner { rules: rules.clone(), epoch: 0, agent: principal.clone(), current_rules: None }, draft))
}

struct Resuming<J> {
    takeover: J,
    owner: Option<Owner>,
    recovery: Recovery,
}

impl<J: Job<Output = Owner>> Job for Resuming<J> {
    type Output = Owner;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Owner, Suspend> {
        let owner = match &self.owner {
            Some(owner) => owner,
            None => self.owner.insert(self.takeover.run(cx)?),
        };
        self.recovery.run(cx, &owner.rules)?;
        Ok(owner.with(owner.agent.clone()))
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.recovery.cancel_safety()
    }

    /// Once the session is taken over it can be used, with its steps as indeterminate as they were.
    fn fail(&mut self, error: Error) -> Result<Owner, Error> {
        self.owner.as_ref().map(|owner| owner.with(owner.agent.clone())).ok_or(error)
    }
}

impl Machine<()> {
    /// Ends a session, once its mutation in flight has ended. It can still be rewound.
    pub fn close(owner: Arc<Owner>) -> Self {
        once(&owner.rules.limits.clone(), move |cx| {
            cx.turn()?;
            owner.check(cx.session, cx.state)?;
            Ok(((), if cx.state.closed { Draft::default() } else { Draft::of(None, SessionClosed {}) }))
        })
    }

    /// Lets a session that a rewind fenced make changes again.
    pub fn reopen(by: Principal, limits: &Limits) -> Self {
        once(limits, move |cx| {
            cx.catch_up()?;
            if cx.state.is_being_rewound(cx.now) {
                return Err(rewind::in_progress(cx.session).into());
            }
            Ok((
                (),
                if cx.state.fenced {
                    Draft::of(None, SessionReopened { by: by.name().into() })
                } else {
                    Draft::default()
                },
            ))
        })
    }
}

/// Says how this process's servers differ from those that a step was sent to, if they do.
pub(crate) fn server_mismatch(cx: &Cx<'_>, step: u64, rules: &Rules) -> Option<String> {
    let used = cx.state.servers.iter().rev().find(|used| used.first_step <= step)?;
    server::mismatch(&used.servers, &rules.servers, cx.session)
}

/// Reads the contracts that the session started with.
pub(crate) fn pinned(cx: &Cx<'_>) -> Result<Pinned, Suspend> {
    let blob = cx
        .state
        .contracts
        .ok_or_else(|| Error::integrity(format_args!("session {} pinned no contracts", cx.session)))?;
    Ok(Pinned::new(cx.blob(&blob)?, &cx.state.identity.set_hash)?)
}

/// Returns the contract that an open step ran under, whatever contracts this process has.
pub(crate) fn contract(cx: &Cx<'_>, open: &OpenStep, rules: &Rules) -> Result<Arc<Contract>, Suspend> {
    let (tool, version) = (&*open.tool, open.version.as_deref());
    let contract = if rules.contracts.hash() == cx.state.identity.set_hash {
        rules.contracts.exact(tool, version).cloned()
    } else {
        pinned(cx)?.get(tool, version)?
    };
    Ok(contract.unwrap_or_else(|| Contract::undeclared(tool).into()))
}

impl Machine<Option<Policy>> {
    /// Reads the policy under which the journal's session was last started or resumed. It gives
    /// nothing if the Belay that wrote the session kept only the hash.
    pub fn session_policy(limits: &Limits) -> Self {
        once(limits, |cx| {
            cx.catch_up()?;
            Ok((cx.state.policy.load(cx)?, Draft::default()))
        })
    }
}

impl RecordedPolicy {
    /// Gives nothing for a session of an older Belay, which recorded only the hash.
    pub(crate) fn load(&self, cx: &Cx<'_>) -> Result<Option<Policy>, Suspend> {
        let Some(blob) = &self.blob else {
            return Ok(Some(Policy::default()).filter(|default| default.hash() == self.hash));
        };
        Ok(Some(Policy::from_blob(cx.blob(blob)?)?))
    }
}
