//! Starts, resumes, recovers, closes and reopens sessions.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::inspect::Summary;
use super::rewind;
use super::step::{Occasion, Recovery};
use crate::base::error::{Code, Error};
use crate::base::identity::Identity;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::contract::ContractSet;
use crate::exec::pinned;
use crate::ledger::BlobRef;
use crate::ledger::event::{
    ContractSetPinned, SessionClosed, SessionReopened, SessionResumed, SessionStarted, StepIndeterminate,
};
use crate::machine::Slot;
use crate::machine::{CancelSafety, CommitOnce, Cx, Draft, Job, Machine, PollResult, from_fn, once};
use crate::model::server;
use crate::policy::Policy;
use crate::records::claim;
use crate::records::erasures;
use crate::session::owner::Owner;
use crate::session::rules::Rules;

impl Machine<Owner> {
    /// Starts the session of a [new](crate::Journal::new) journal, and pins its contracts.
    pub fn start(rules: Rules, principal: Principal) -> Self {
        let limits = rules.limits.clone();
        Self::new(once(move |cx| Poll::Ready(draft_start(cx, &rules, &principal, None, false))), &limits)
    }

    /// Starts a saga: a session that rewinds itself when a mutation fails.
    pub fn start_saga(rules: Rules, principal: Principal) -> Self {
        let limits = rules.limits.clone();
        Self::new(once(move |cx| Poll::Ready(draft_start(cx, &rules, &principal, None, true))), &limits)
    }

    /// Takes a session over, marks a step that it left in flight as indeterminate, and settles what
    /// contracts can. The session keeps the contracts that it pinned, and gets the policy of `rules`.
    pub fn resume(rules: Rules, principal: Principal) -> Self {
        Self::take_over(&rules, principal, Contracts::Keep)
    }

    /// Does what [`Machine::resume`] does, and pins the contracts of `rules` for the steps to come. Earlier steps are
    /// still undone and settled by the contracts that they ran under.
    pub fn upgrade(rules: Rules, principal: Principal) -> Self {
        Self::take_over(&rules, principal, Contracts::Upgrade)
    }

    fn take_over(rules: &Rules, principal: Principal, contracts: Contracts) -> Self {
        let mut recovery = Recovery::new(Occasion::Recover, 0);
        recovery.agent = Some(principal.clone());
        let resuming = Resuming {
            rules: rules.current().into_owned(),
            principal,
            contracts,
            takeover: CommitOnce::default(),
            owner: None,
            recovery,
        };
        Self::new(resuming, &rules.limits)
    }
}

/// What a takeover does if the session has pinned other contracts than the host has.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Contracts {
    Keep,
    Upgrade,
}

/// Drafts a new session's first events.
pub(super) fn draft_start(
    cx: &Cx<'_>,
    rules: &Rules,
    principal: &Principal,
    name: Option<String>,
    auto_compensate: bool,
) -> Result<(Owner, Draft), Error> {
    if cx.head.count > 0 {
        let message = format!("session {} exists already; resume it, or use a fresh seed", cx.session);
        return Err(Error::new(Code::InvalidRequest, message));
    }
    let rules = &*rules.current();
    let identity = Identity {
        initiated_by: principal.name().into(),
        on_behalf_of: principal.person().map(Into::into),
        scope: principal.scope().map(Into::into),
        set_hash: rules.contracts.hash().into(),
    };
    let mut draft = Draft::default();
    let blob = rules.policy.store(&mut draft.blobs);
    let servers = server::record(&rules.servers, cx.session);
    let policy_hash = rules.policy.hash().into();
    let scope = identity.scope.clone();
    draft.push(None, SessionStarted { auto_compensate, blob, identity, name, policy_hash, scope, servers });
    let pinned = pin(&rules.contracts, &mut draft);
    draft.push(None, pinned);
    // A copy of this commit that arrives late must not bring back a session that has been pruned.
    draft.records.push(Slot::<()>::absent(erasures::pruned_key(cx.session)).check());
    Ok((Owner::new(cx.session, 0, rules.clone(), principal.clone()), draft))
}

/// Adds a set to a draft's blobs, and returns the event that pins it to a new session.
fn pin(contracts: &ContractSet, draft: &mut Draft) -> ContractSetPinned {
    ContractSetPinned {
        blob: BlobRef::store(contracts.pinned(), &mut draft.blobs),
        changed: Vec::new(),
        set_hash: None,
        terms: Some(contracts.terms()),
        tool_count: contracts.tools().len(),
    }
}

struct Resuming {
    rules: Rules,
    principal: Principal,
    contracts: Contracts,
    takeover: CommitOnce<Owner>,
    /// Set once the takeover has landed.
    owner: Option<Owner>,
    recovery: Recovery,
}

impl Job for Resuming {
    type Output = Owner;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Owner> {
        let owner = match &self.owner {
            Some(owner) => owner,
            None => {
                let owner = ready!(self.takeover.run(cx, |cx| draft_takeover(
                    cx,
                    &self.rules,
                    &self.principal,
                    self.contracts
                )))?;
                self.owner.insert(owner)
            }
        };
        ready!(self.recovery.run(cx, &owner.rules))?;
        Poll::Ready(Ok(owner.duplicate()))
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.recovery.cancel_safety()
    }

    /// Once the session is taken over it can be used, with its steps as indeterminate as they were.
    fn fail(&mut self, error: Error) -> Result<Owner, Error> {
        self.owner.as_ref().map(Owner::duplicate).ok_or(error)
    }
}

fn draft_takeover(
    cx: &mut Cx<'_>,
    rules: &Rules,
    principal: &Principal,
    contracts: Contracts,
) -> PollResult<(Owner, Draft)> {
    ready!(cx.catch_up_from_snapshot())?;
    let Cx { state, session, .. } = *cx;
    let Identity { initiated_by, on_behalf_of, scope, .. } = &*state.identity;
    let Some(agent) = principal.clone().continuing(initiated_by, scope.as_deref(), on_behalf_of.as_deref()) else {
        let message = format!("session {session} belongs to another principal; resume it as the one that started it");
        return Poll::Ready(Err(Error::new(Code::AuthorizationFailed, message)));
    };
    if state.closed {
        let message = format!("session {session} is closed; start a new one");
        return Poll::Ready(Err(Error::new(Code::SessionClosed, message)));
    }
    let pinned = ready!(pinned::current_set(cx, rules))?;
    let mut draft = Draft::default();
    let blob = rules.policy.store(&mut draft.blobs);
    let servers = server::record(&rules.servers, session);
    draft.push(None, SessionResumed { blob, policy_hash: rules.policy.hash().into(), servers });
    let mut rules = rules.clone();
    if contracts == Contracts::Keep {
        rules.contracts = pinned;
    } else if pinned.hash() != rules.contracts.hash() {
        let changed = pinned.changed_in(&rules.contracts);
        let set_hash = Some(rules.contracts.hash().into());
        let upgrade = ContractSetPinned { changed, set_hash, ..pin(&rules.contracts, &mut draft) };
        draft.push(None, upgrade);
    }
    // A permit does not end with the process that began it, since any other may finish it.
    if let Some(open) = state.dispatched() {
        let event = StepIndeterminate::because("the session was resumed while the call was in flight");
        ready!(claim::mark_indeterminate(cx, open, event, &mut draft))?;
    }
    Poll::Ready(Ok((Owner::new(session, state.epoch + 1, rules, agent), draft)))
}

struct Recovering {
    rules: Rules,
    /// Set once an overdue step in flight is on record as indeterminate.
    recovery: Option<Recovery>,
}

impl Machine<Summary> {
    /// Settles what it can of the journal's session without taking it over, and sums up what is left.
    pub fn recover(rules: Rules) -> Self {
        Self::new(Recovering { rules: rules.current().into_owned(), recovery: None }, &rules.limits)
    }
}

impl Job for Recovering {
    type Output = Summary;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Summary> {
        if self.recovery.is_none() {
            ready!(cx.catch_up())?;
            ready!(claim::mark_if_overdue(cx, &self.rules.limits))?;
        }
        let recovery = self.recovery.get_or_insert_with(|| Recovery::new(Occasion::Recover, 0));
        ready!(recovery.run(cx, &self.rules))?;
        Poll::Ready(Ok(Summary::of(cx)))
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.recovery.as_ref().map_or(CancelSafety::Safe, Recovery::cancel_safety)
    }
}

impl Machine<()> {
    /// Ends a session, once its mutation in flight has ended. It can still be rewound.
    pub fn close(owner: Arc<Owner>) -> Self {
        let limits = owner.rules.limits.clone();
        let job = once(move |cx| {
            ready!(cx.turn());
            owner.check(cx.session, cx.state)?;
            let mut draft = Draft::default();
            if !cx.state.closed {
                draft.push(None, SessionClosed {});
            }
            Poll::Ready(Ok(((), draft)))
        });
        Self::new(job, &limits)
    }

    /// Lets a session that a rewind fenced make changes again.
    pub fn reopen(by: Principal, limits: &Limits) -> Self {
        let job = once(move |cx| {
            ready!(cx.catch_up())?;
            if cx.state.is_being_rewound(cx.now) {
                return Poll::Ready(Err(rewind::in_progress(cx.session)));
            }
            let mut draft = Draft::default();
            if cx.state.fenced {
                draft.push(None, SessionReopened { by: by.name().into() });
            }
            Poll::Ready(Ok(((), draft)))
        });
        Self::new(job, limits)
    }
}

impl Machine<Option<Policy>> {
    /// Reads the policy that the journal's session last ran under. It gives
    /// nothing if the Belay that wrote the session kept only the hash.
    pub fn session_policy(limits: &Limits) -> Self {
        let job = from_fn(|cx| {
            ready!(cx.catch_up())?;
            pinned::policy(cx, &cx.state.policy)
        });
        Self::new(job, limits)
    }
}
