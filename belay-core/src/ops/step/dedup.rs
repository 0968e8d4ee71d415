//! Finds out whether a mutation has been made before, or may have been.
//!
//! Two records say so. The [claim] on its idempotency key, if it has one, catches a repeat under that key. The record
//! of its [attempts] catches a retry under a new key or none, while an earlier try is unsettled.

use std::task::{Poll, ready};

use super::prepared::PreparedCall;
use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::exact::{Json, Number};
use crate::base::time::Timestamp;
use crate::lang::expr::{Root, Segment};
use crate::ledger::{Note, StepRef};
use crate::machine::{Cx, Draft, PollResult, Slot};
use crate::model::origin::CallKey;
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::model::store::Change;
use crate::records::call_digest::CanonicalArgs;
use crate::records::halt::{self, HaltStatus};

use crate::records::attempts::{self, AttemptStatus, EarlierAttempt, SoleEntry};
use crate::records::claim::{self, CachedResult, Claim, ClaimStatus};
use crate::session::rules::Rules;

/// What earlier tries of a call mean for it.
#[derive(Debug)]
pub(super) enum Repeat {
    No,
    /// This step made the call under the same key, and its result answers this one.
    Done(StepRef, Box<CachedResult>),
    /// Another session of this process is making the call, and its outcome is worth waiting for.
    InFlightHere,
    /// Another process is making the call as this step, unless it has died.
    InFlightElsewhere(StepRef),
    /// This step's tool answered with an error, and may have acted first. Only a person lets it be called again.
    Errored(StepRef, Note),
    /// The call may have taken effect, as this step.
    Indeterminate(StepRef),
    /// The call took effect as this step, and the agent has not heard so.
    AppliedUnacked(StepRef),
}

impl Repeat {
    pub(super) fn refusal(&self, tool: &str) -> Option<Problem> {
        let (code, message) = match self {
            Self::Indeterminate(StepRef { session, step }) => (
                Code::StepIndeterminate,
                format!(
                    "this call of `{tool}` may have taken effect already, as step {step} of session {session}; do not repeat it, and ask a person to check"
                ),
            ),
            Self::AppliedUnacked(StepRef { session, step }) => (
                Code::AlreadyApplied,
                format!(
                    "this call did not run: a call of `{tool}` that differs at most in its idempotency key took effect as step {step} of session {session}, although its caller never heard the answer; repeat this one only if it is meant as a new call"
                ),
            ),
            Self::InFlightElsewhere(by) => (
                Code::IdempotencyInProgress,
                format!(
                    "this call did not run: the same call of `{tool}` has begun elsewhere, as {by}, and its outcome is not known yet; wait for that before you decide to repeat it"
                ),
            ),
            Self::No | Self::Done(..) | Self::InFlightHere | Self::Errored(..) => return None,
        };
        Some(Problem::new(code, message))
    }
}

/// The records that the decision on a mutation rests on: its key, its earlier attempts, and the halts. Its commit
/// conflicts if any of them has changed.
#[derive(Debug)]
pub(crate) struct MutationChecks {
    /// Stands for the call without the arguments that its key is made from, because a model that
    /// retries makes up a new key.
    pub(super) keyless_call: Digest,
    pub(super) key: Option<IdempotencyKey>,
    /// A person has rejected the call, in this session or another.
    pub(super) rejection: Option<Problem>,
    /// An earlier try was answered with an error, and may have taken effect.
    pub(super) repeats_error: bool,
    attempts: Slot<Vec<EarlierAttempt>>,
    /// The check that no halt is on. It is absent only for the answer to a repeat, which a halt does not stop.
    halt_check: Option<Change>,
}

/// A call's idempotency key, and its record.
#[derive(Debug)]
pub(super) struct IdempotencyKey {
    pub(super) digest: Digest,
    pub(super) generation: u64,
    claim: Slot<Claim>,
    /// The check that no claim of Belay 0.1 holds the key under another name.
    unscoped: Option<Change>,
}

/// The idempotency key that comes with a call.
#[derive(Clone, Copy)]
pub(super) enum GivenKey<'a> {
    /// As the caller gave it.
    Text(Option<&'a str>),
    /// As the step that a redo makes again had claimed it.
    Recorded(Option<Digest>),
}

impl IdempotencyKey {
    fn of_call(
        cx: &Cx<'_>,
        prepared: &PreparedCall,
        given: GivenKey<'_>,
        rules: &Rules,
    ) -> PollResult<Option<Self>, Stop> {
        Poll::Ready(Ok(match given {
            GivenKey::Text(text) => match key_text(cx, prepared, text, rules) {
                Some(text) => Some(ready!(Self::find(cx, prepared, &text))?),
                None => None,
            },
            GivenKey::Recorded(Some(key)) => Some(Self::new(key, ready!(cx.record(claim::claim_key(key)))?, None)),
            GivenKey::Recorded(None) => None,
        }))
    }

    /// A key belongs to the agent together with the person that it works for, so that no tenant is answered with
    /// another's result. A claim that Belay 0.1 wrote is filed under the agent alone, and its session says whose it is.
    fn find(cx: &Cx<'_>, prepared: &PreparedCall, text: &[u8]) -> PollResult<Self, Stop> {
        let identity = &cx.state.identity;
        let agent = identity.scoped_name();
        let parts = [agent.as_bytes(), prepared.contract.tool.as_bytes(), text];
        let unscoped = prepared.redactor.digest(Digest::of_parts(&parts));
        let name = claim::claim_key(unscoped);
        let slot: Slot<Claim> =
            ready!(if identity.on_behalf_of.is_some() { cx.unlikely_record(name) } else { cx.record(name) })?;
        let holder = slot.value.as_ref().filter(|claim| !claim.is_free());
        let is_own = match holder {
            None => false,
            // Its session may be gone. Taking it for this person's own stops the call, which is the safe side.
            Some(Claim { status: ClaimStatus::Erased, .. }) => true,
            Some(holder) => ready!(cx.identity_of(&holder.by.session)).on_behalf_of == identity.on_behalf_of,
        };
        if is_own {
            return Poll::Ready(Ok(Self::new(unscoped, slot, None)));
        }

        match &identity.on_behalf_of {
            Some(person) => {
                let scoped = Digest::of_parts(&[unscoped.as_bytes(), person.as_bytes()]);
                let claim = ready!(cx.record(claim::claim_key(scoped)))?;
                Poll::Ready(Ok(Self::new(scoped, claim, Some(slot.check()))))
            }
            None if holder.is_some() => {
                let message = "this idempotency key was used on someone else's behalf; use a new key";
                Poll::Ready(Err(Problem::new(Code::IdempotencyConflict, message).into()))
            }
            None => Poll::Ready(Ok(Self::new(unscoped, slot, None))),
        }
    }

    fn new(digest: Digest, claim: Slot<Claim>, unscoped: Option<Change>) -> Self {
        let generation = claim.value.as_ref().map_or(0, |claim| claim.generation);
        Self { digest, generation, claim, unscoped }
    }

    /// Says what the key's earlier use means for a call with these arguments.
    fn repeat(&mut self, cx: &Cx<'_>, call: Digest, prepared: &PreparedCall, rules: &Rules) -> Result<Repeat, Problem> {
        let tool = &prepared.contract.tool;
        let Some(held) = self.claim.value.take().filter(|claim| !claim.is_free()) else { return Ok(Repeat::No) };
        if matches!(held.status, ClaimStatus::Erased) {
            let message = format!(
                "this call did not run: a call of `{tool}` under its idempotency key took effect as {}, whose result was erased, or had a secret and no sealing key to keep it with; use a new key only for a new request",
                held.by
            );
            return Err(Problem::new(Code::AlreadyApplied, message));
        }
        if held.call != call && held.call != prepared.plain_call_digest(&cx.state.identity.scoped_name()) {
            let message = format!(
                "this idempotency key was used for `{tool}` with other arguments; repeat those, or use a new key for a new request"
            );
            return Err(Problem::new(Code::IdempotencyConflict, message));
        }
        match held.status {
            ClaimStatus::Done(recorded) => Ok(Repeat::Done(held.by, recorded)),
            ClaimStatus::InFlight { deadline, process } if cx.now < deadline && process == rules.process => {
                Ok(Repeat::InFlightHere)
            }
            ClaimStatus::InFlight { deadline, .. } if cx.now < deadline => {
                let message = "this call is being made elsewhere now; repeat it shortly for its result";
                Err(Problem::new(Code::IdempotencyInProgress, message))
            }
            ClaimStatus::Undoing => {
                let message = format!(
                    "this call of `{tool}` was made as {}, and a rewind has begun to take it back and not finished; do not repeat it, and ask a person to check",
                    held.by
                );
                Err(Problem::new(Code::StepIndeterminate, message))
            }
            ClaimStatus::InFlight { .. } | ClaimStatus::Indeterminate | ClaimStatus::Erased | ClaimStatus::Free => {
                Ok(Repeat::Indeterminate(held.by))
            }
        }
    }
}

/// Says what the earlier tries of a call under any key mean for it. The one that holds it back most decides.
fn strictest(earlier: &[&EarlierAttempt], now: Timestamp, rules: &Rules) -> Repeat {
    let ranked = earlier.iter().filter_map(|EarlierAttempt { by, status, .. }| match status {
        AttemptStatus::Rejected { .. } => None,
        AttemptStatus::Errored { error, .. } => Some((0, Repeat::Errored(by.clone(), error.clone()))),
        AttemptStatus::AppliedUnacked { .. } => Some((1, Repeat::AppliedUnacked(by.clone()))),
        AttemptStatus::InFlight { deadline, process } if now < *deadline && *process == rules.process => {
            Some((2, Repeat::InFlightHere))
        }
        AttemptStatus::InFlight { deadline, .. } if now < *deadline => Some((3, Repeat::InFlightElsewhere(by.clone()))),
        AttemptStatus::InFlight { .. } | AttemptStatus::Indeterminate => Some((4, Repeat::Indeterminate(by.clone()))),
    });
    ranked.max_by_key(|(rank, _)| *rank).map_or(Repeat::No, |(_, repeat)| repeat)
}

impl MutationChecks {
    /// Reads the records of earlier tries and of halts. `call` stands for the call as it was asked for, and
    /// `given_key` is the idempotency key that its caller gave.
    pub(super) fn check(
        cx: &mut Cx<'_>,
        prepared: &PreparedCall,
        call: Digest,
        given_key: GivenKey<'_>,
        rules: &Rules,
    ) -> PollResult<(Repeat, Self), Stop> {
        let halt_status = ready!(halt::status(cx))?;
        let tool = &prepared.contract.tool;
        let mut key = None;
        let mut by_key = Repeat::No;
        if let Some(found) = ready!(IdempotencyKey::of_call(cx, prepared, given_key, rules))? {
            by_key = key.insert(found).repeat(cx, call, prepared, rules)?;
        }

        let keyless_call = ready!(keyless_digest(cx, prepared, call))?;
        let name = attempts::key(keyless_call);
        let attempts = ready!(if matches!(by_key, Repeat::No) { cx.unlikely_record(name) } else { cx.record(name) })?;
        let earlier = attempts::concerning(cx, &attempts);
        let has_errored = |step: &StepRef| {
            earlier.iter().any(|attempt| attempt.by == *step && matches!(attempt.status, AttemptStatus::Errored { .. }))
        };
        let repeat = match by_key {
            Repeat::No => strictest(&earlier, cx.now, rules),
            Repeat::Indeterminate(step) if has_errored(&step) => strictest(&earlier, cx.now, rules),
            by_key => by_key,
        };

        let halt_check = match (halt_status, &repeat) {
            (HaltStatus::Clear(check), _) => Some(check),
            (HaltStatus::Halted(_), Repeat::Done(..) | Repeat::InFlightHere | Repeat::AppliedUnacked(_)) => None,
            (HaltStatus::Halted(halted), _) => return Poll::Ready(Err(repeat.refusal(tool).unwrap_or(halted).into())),
        };
        let rejection = attempts::rejection(&earlier);
        let repeats_error = matches!(repeat, Repeat::Errored(..));
        Poll::Ready(Ok((repeat, Self { keyless_call, key, rejection, repeats_error, attempts, halt_check })))
    }

    pub(super) fn call_key(&self) -> CallKey {
        let key = self.key.as_ref();
        CallKey::Step {
            call: self.keyless_call,
            key: key.map(|key| key.digest),
            generation: key.map(|key| key.generation),
        }
    }

    /// Makes a draft note that the agent has now heard the outcome of an earlier step. Returns whether that is news.
    pub(super) fn acknowledge(mut self, cx: &mut Cx<'_>, step: &StepRef, draft: &mut Draft) -> bool {
        draft.records.extend(self.halt_check);
        let mut earlier = self.attempts.value.take().unwrap_or_default();
        let is_unacked = |attempt: &EarlierAttempt| {
            attempt.by == *step && matches!(attempt.status, AttemptStatus::AppliedUnacked { .. })
        };
        let Some(at) = earlier.iter().position(is_unacked) else { return false };
        earlier.remove(at);
        draft.records.push(attempts::write(cx, self.attempts, earlier));
        true
    }

    /// Returns the changes that make a commit depend on the records being as they were, and write nothing.
    pub(crate) fn into_checks(self) -> Vec<Change> {
        let mut checks = Vec::new();
        if let Some(key) = self.key {
            checks.extend(key.unscoped);
            checks.push(key.claim.check());
        }
        checks.push(self.attempts.check());
        checks.extend(self.halt_check);
        checks
    }

    /// Makes a draft claim the key for a step, and list the step as an attempt until it has an outcome.
    pub(super) fn claim(
        self,
        cx: &mut Cx<'_>,
        step: u64,
        call: Digest,
        deadline: Timestamp,
        process: u64,
        draft: &mut Draft,
    ) -> Option<SoleEntry> {
        let (listing, sole_entry) =
            attempts::add(cx, self.attempts, step, AttemptStatus::InFlight { deadline, process });
        draft.records.push(listing);
        draft.records.extend(self.halt_check);
        if let Some(IdempotencyKey { generation, claim, unscoped, .. }) = self.key {
            let status = ClaimStatus::InFlight { deadline, process };
            let held = Claim { by: StepRef::here(cx, step), call, status, generation };
            draft.records.push(claim.put(&held, None, cx.entropy));
            draft.records.extend(unscoped);
        }
        sole_entry
    }
}

/// Returns the key that the contract declares, or else the given one. One that is null or empty is no key.
fn key_text(cx: &Cx<'_>, prepared: &PreparedCall, given: Option<&str>, rules: &Rules) -> Option<Vec<u8>> {
    let declared = prepared.contract.idempotency_key.as_ref().and_then(|expr| {
        match &*expr.eval(&prepared.scope(cx, cx.state.next_step(), &rules.limits)).ok()? {
            Json::Null => None,
            Json::String(text) => Some(text.as_bytes().to_vec()),
            other => Some(other.to_canonical()),
        }
    });
    declared.filter(|key| !key.is_empty()).or_else(|| given.filter(|key| !key.is_empty()).map(Into::into))
}

/// Returns the digest that a call shares with its retries: of its principal, its tool of whatever version, and its
/// arguments apart from the key.
fn keyless_digest(cx: &Cx<'_>, prepared: &PreparedCall, call: Digest) -> PollResult<Digest> {
    let principal = &cx.state.identity.scoped_name();
    let tool = &prepared.contract.tool;
    // `call` includes the version, and a retry after an upgrade names another.
    let of_all_args = || if prepared.contract.version.is_some() { prepared.digest(principal, tool) } else { call };
    let plain_digest = |args: &Json| CanonicalArgs::of(args).call_digest(principal, tool);
    let digest = |args: &Json| prepared.redactor.call_digest(plain_digest(args));
    let keyless_args = keyless_args(prepared);
    let args = keyless_args.as_ref().unwrap_or(&prepared.args);
    let as_spelled = keyless_args.as_ref().map_or_else(of_all_args, digest);
    // A retry may write `5.0` for `5`.
    let respelled = args.with_numbers(Number::as_plain_integer).as_ref().map(digest);

    // A record that Belay 0.1 wrote is filed under the call as it was spelled, with its fractions rounded. That digest
    // is keyed only under `redact` paths.
    let rounded = args.with_numbers(Number::rounded);
    if rounded.is_some() || respelled.is_some() || prepared.redactor.keys_the_call() {
        let old_name = prepared.redactor.digest(plain_digest(rounded.as_ref().unwrap_or(args)));
        let is_other_name = old_name != respelled.unwrap_or(as_spelled);
        if is_other_name && ready!(cx.record::<Vec<EarlierAttempt>>(attempts::key(old_name)))?.value.is_some() {
            return Poll::Ready(Ok(old_name));
        }
    }
    Poll::Ready(Ok(respelled.unwrap_or(as_spelled)))
}

/// Returns the arguments without those that the contract's key is made from, if it has a key.
fn keyless_args(prepared: &PreparedCall) -> Option<Json> {
    let paths = prepared.contract.idempotency_key.as_ref()?.paths();
    let mut args = (*prepared.args).clone();
    for path in paths.iter().filter(|path| path.root == Root::Args) {
        remove(&mut args, &path.segments);
    }
    Some(args)
}

fn remove(value: &mut Json, segments: &[Segment]) {
    match (value, segments) {
        (Json::Object(members), [Segment::Key(key)]) => drop(members.remove(key)),
        (Json::Object(members), [Segment::Key(key), rest @ ..]) => {
            if let Some(member) = members.get_mut(key) {
                remove(member, rest);
            }
        }
        (Json::Array(items), [Segment::Index(at), rest @ ..]) => {
            if let Some(item) = items.get_mut(*at) {
                remove(item, rest);
            }
        }
        (Json::Array(items), [Segment::Every, rest @ ..]) => {
            for item in items {
                remove(item, rest);
            }
        }
        // A key that is all of the arguments is not one that a model makes up.
        _ => {}
    }
}
