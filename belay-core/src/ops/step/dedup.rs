//! Finds out whether a mutation has been made before, or may have been.

use serde_json::Value;

use super::gate::Stop;
use super::prepared::PreparedCall;
use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::json::{self, Sorted};
use crate::base::time::Timestamp;
use crate::lang::expr::{Root, Segment};
use crate::ledger::{Note, Payload, StepRef};
use crate::machine::{Cx, Draft, Slot, Suspend};
use crate::model::outcome::Problem;
use crate::model::store::Change;
use crate::ops::halting;
use crate::records::attempts::{self, AttemptStatus, EarlierAttempt};
use crate::records::claim::{self, Claim, Progress, Recorded};
use crate::session::rules::Rules;

/// What earlier tries of a call mean for it.
#[derive(Debug)]
pub(super) enum Repeat {
    No,
    Done(StepRef, Box<Recorded>),
    /// Another session of this process is making the call, and its outcome is worth waiting for.
    InFlightHere,
    /// Another process is making the call as this step, unless it has died.
    InFlightElsewhere(StepRef),
    /// This step's tool answered with an error, and may have acted first. Only a person lets it be called again.
    Errored(StepRef, Note),
    /// The call may have taken effect, as this step.
    Doubted(StepRef),
    /// It has, as this step, and the agent has not heard so.
    AppliedUnacked(StepRef),
}

impl Repeat {
    pub(super) fn refusal(&self, tool: &str) -> Option<Problem> {
        let (code, message) = match self {
            Self::Doubted(StepRef { session, step }) => (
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
                    "this call did not run: another process has begun the same call of `{tool}`, as {by}, and its outcome is not known yet; wait for that before you decide to repeat it"
                ),
            ),
            Self::No | Self::Done(..) | Self::InFlightHere | Self::Errored(..) => return None,
        };
        Some(Problem::new(code, message))
    }
}

/// The records that a decision rests on. Its commit fails if they have changed.
#[derive(Debug)]
pub(super) struct DedupChecks {
    /// Stands for the call without the arguments that its key is made from, because a model that
    /// retries makes up a new key.
    pub(super) keyless_call: Digest,
    pub(super) key: Option<Key>,
    /// A person has rejected the call, in this session or another.
    pub(super) rejection: Option<Problem>,
    pub(super) repeats_error: bool,
    doubt: Slot<Vec<EarlierAttempt>>,
    /// Only the answer to a repeat gets past a halt.
    unhalted: Option<Change>,
}

/// A call's idempotency key, and its record.
#[derive(Debug)]
pub(super) struct Key {
    pub(super) digest: Digest,
    pub(super) generation: u64,
    claim: Slot<Claim>,
    /// The check that no claim of format 1 holds the key under another name.
    unscoped: Option<Change>,
}

impl Key {
    /// A key belongs to the agent together with the person that it works for, so that no tenant is answered with
    /// another's result. A claim of format 1 is filed under the agent alone, and its session says whose it is.
    fn find(cx: &Cx<'_>, prepared: &PreparedCall, text: &[u8]) -> Result<Self, Stop> {
        let identity = &cx.state.identity;
        let parts = [identity.initiated_by.as_bytes(), prepared.contract.tool.as_bytes(), text];
        let unscoped = prepared.redactor.digest(Digest::of_parts(&parts));
        let name = claim::claim_key(unscoped);
        let slot: Slot<Claim> =
            if identity.on_behalf_of.is_some() { cx.unlikely_record(name) } else { cx.record(name) }?;
        let is_ours =
            |claim: &Claim| Ok::<_, Suspend>(cx.identity_of(&claim.by.session)?.on_behalf_of == identity.on_behalf_of);
        let held = slot.value.as_ref().filter(|claim| !claim.is_free()).map(is_ours).transpose()?;
        match (&identity.on_behalf_of, held) {
            (_, Some(true)) | (None, None) => Ok(Self::new(unscoped, slot, None)),
            (None, Some(false)) => {
                let message = "this idempotency key was used on someone else's behalf; use a new key";
                Err(Problem::new(Code::IdempotencyConflict, message).into())
            }
            (Some(person), _) => {
                let scoped = Digest::of_parts(&[unscoped.as_bytes(), person.as_bytes()]);
                Ok(Self::new(scoped, cx.record(claim::claim_key(scoped))?, Some(slot.check())))
            }
        }
    }

    fn new(digest: Digest, claim: Slot<Claim>, unscoped: Option<Change>) -> Self {
        let generation = claim.value.as_ref().map_or(0, |claim| claim.generation);
        Self { digest, generation, claim, unscoped }
    }

    /// Says what the key's earlier use means for a call with these arguments.
    fn repeat(&mut self, cx: &Cx<'_>, call: Digest, tool: &str, rules: &Rules) -> Result<Repeat, Problem> {
        let Some(held) = self.claim.value.take().filter(|claim| !claim.is_free()) else { return Ok(Repeat::No) };
        if held.call != call {
            let message = format!(
                "this idempotency key was used for `{tool}` with other arguments; repeat those, or use a new key for a new request"
            );
            return Err(Problem::new(Code::IdempotencyConflict, message));
        }
        match held.progress {
            Progress::Done(recorded) => Ok(Repeat::Done(held.by, recorded)),
            Progress::InFlight { deadline, process } if cx.now < deadline && process == rules.process => {
                Ok(Repeat::InFlightHere)
            }
            Progress::InFlight { deadline, .. } if cx.now < deadline => {
                let message = "another process is making this call now; repeat it shortly for its result";
                Err(Problem::new(Code::IdempotencyInProgress, message))
            }
            Progress::Undoing => {
                let message = format!(
                    "this call of `{tool}` was made as {}, and a rewind has begun to take it back and not finished; do not repeat it, and ask a person to check",
                    held.by
                );
                Err(Problem::new(Code::StepIndeterminate, message))
            }
            Progress::InFlight { .. } | Progress::Indeterminate | Progress::Free => Ok(Repeat::Doubted(held.by)),
        }
    }
}

/// Says what the earlier tries of a call under any key mean for it. The one that holds it back most decides.
fn strictest(doubts: &[&EarlierAttempt], now: Timestamp, rules: &Rules) -> Repeat {
    let ranked = doubts.iter().filter_map(|EarlierAttempt { by, standing, .. }| match standing {
        AttemptStatus::Rejected { .. } => None,
        AttemptStatus::Errored { error, .. } => Some((0, Repeat::Errored(by.clone(), error.clone()))),
        AttemptStatus::AppliedUnacked { .. } => Some((1, Repeat::AppliedUnacked(by.clone()))),
        AttemptStatus::InFlight { deadline, process } if now < *deadline && *process == rules.process => {
            Some((2, Repeat::InFlightHere))
        }
        AttemptStatus::InFlight { deadline, .. } if now < *deadline => Some((3, Repeat::InFlightElsewhere(by.clone()))),
        AttemptStatus::InFlight { .. } | AttemptStatus::Indeterminate => Some((4, Repeat::Doubted(by.clone()))),
    });
    ranked.max_by_key(|(rank, _)| *rank).map_or(Repeat::No, |(_, repeat)| repeat)
}

impl DedupChecks {
    pub(super) fn check(
        cx: &mut Cx<'_>,
        prepared: &PreparedCall,
        call: Digest,
        given: Option<&str>,
        rules: &Rules,
    ) -> Result<(Repeat, Self), Stop> {
        let unhalted = halting::check(cx)?;
        let (principal, tool) = (&cx.state.identity.initiated_by, &prepared.contract.tool);
        let mut key = key(cx, prepared, given, rules).map(|text| Key::find(cx, prepared, &text)).transpose()?;
        let by_key = key.as_mut().map_or(Ok(Repeat::No), |key| key.repeat(cx, call, tool, rules))?;
        // A retry after an upgrade names another version.
        let whole = || if prepared.contract.version.is_some() { prepared.digest(principal, tool) } else { call };
        let digest = |mut args: Value| {
            let payload = Payload::of(&mut args, rules.limits.args()).ok()?;
            Some(prepared.redactor.digest(payload.call_digest(principal, tool)))
        };
        let keyless_args = keyless(prepared);
        let respelled = json::with_plain_integers(keyless_args.as_ref().unwrap_or(&prepared.args)).and_then(digest);
        let as_spelled = keyless_args.and_then(digest).unwrap_or_else(whole);
        // A retry may write `5.0` for `5`. A record of format 1 is filed under the call as it was spelled.
        let keyless_call = match respelled {
            Some(respelled) if cx.record::<Vec<EarlierAttempt>>(attempts::key(as_spelled))?.value.is_none() => {
                respelled
            }
            _ => as_spelled,
        };
        let name = attempts::key(keyless_call);
        let doubt: Slot<Vec<EarlierAttempt>> =
            if matches!(by_key, Repeat::No) { cx.unlikely_record(name) } else { cx.record(name) }?;
        let doubts = attempts::concerning(cx, &doubt);
        let has_errored = |step: &StepRef| {
            doubts.iter().any(|doubt| doubt.by == *step && matches!(doubt.standing, AttemptStatus::Errored { .. }))
        };
        let repeat = match by_key {
            Repeat::No => strictest(&doubts, cx.now, rules),
            Repeat::Doubted(step) if has_errored(&step) => strictest(&doubts, cx.now, rules),
            by_key => by_key,
        };
        let unhalted = match (unhalted, &repeat) {
            (Ok(unhalted), _) => Some(unhalted),
            (Err(_), Repeat::Done(..) | Repeat::InFlightHere | Repeat::AppliedUnacked(_)) => None,
            (Err(halted), _) => return Err(repeat.refusal(tool).unwrap_or(halted).into()),
        };
        let rejection = attempts::rejection(&doubts);
        let repeats_error = matches!(repeat, Repeat::Errored(..));
        Ok((repeat, Self { keyless_call, key, rejection, repeats_error, doubt, unhalted }))
    }

    /// Makes a draft note that the agent has now heard the outcome of an earlier step. Returns whether that is news.
    pub(super) fn acknowledge(mut self, cx: &mut Cx<'_>, of: &StepRef, draft: &mut Draft) -> bool {
        draft.records.extend(self.unhalted);
        let mut doubts = self.doubt.value.take().unwrap_or_default();
        let is_unacked =
            |doubt: &EarlierAttempt| doubt.by == *of && matches!(doubt.standing, AttemptStatus::AppliedUnacked { .. });
        let Some(at) = doubts.iter().position(is_unacked) else { return false };
        doubts.remove(at);
        draft.records.push(attempts::write(cx, self.doubt, doubts));
        true
    }

    /// Makes a draft depend on the records being as they were.
    pub(super) fn hold(self, draft: &mut Draft) {
        draft.records.extend(self.checks());
    }

    pub(super) fn checks(self) -> impl Iterator<Item = Change> {
        let of_key = self.key.into_iter().flat_map(|key| key.unscoped.into_iter().chain([key.claim.check()]));
        of_key.chain([self.doubt.check()]).chain(self.unhalted)
    }

    /// Makes a draft claim the key for a step, and list the step until it has an outcome.
    pub(super) fn claim(
        self,
        cx: &mut Cx<'_>,
        step: u64,
        call: Digest,
        deadline: Timestamp,
        rules: &Rules,
        draft: &mut Draft,
    ) {
        let process = rules.process;
        draft.records.push(attempts::list(cx, self.doubt, step, AttemptStatus::InFlight { deadline, process }));
        draft.records.extend(self.unhalted);
        if let Some(Key { generation, claim, unscoped, .. }) = self.key {
            let progress = Progress::InFlight { deadline, process };
            let held = Claim { by: StepRef::here(cx, step), call, progress, generation };
            draft.records.push(claim.put(&held, None, cx.entropy));
            draft.records.extend(unscoped);
        }
    }
}

/// A key that comes to nothing is no key: it is never the text `null`.
fn key(cx: &Cx<'_>, prepared: &PreparedCall, given: Option<&str>, rules: &Rules) -> Option<Vec<u8>> {
    let declared = prepared.contract.idempotency_key.as_ref().and_then(|expr| {
        match &*expr.eval(&prepared.scope(cx, cx.state.next_step(), &rules.limits)).ok()? {
            Value::Null => None,
            Value::String(text) => Some(text.as_bytes().to_vec()),
            other => Some(json::to_vec(&Sorted::new(other, json::DEPTH_MAX))),
        }
    });
    declared.into_iter().chain(given.map(|key| key.as_bytes().to_vec())).find(|key| !key.is_empty())
}

/// Returns the arguments without those that the contract's key is made from, if it has a key.
fn keyless(prepared: &PreparedCall) -> Option<Value> {
    let paths = prepared.contract.idempotency_key.as_ref()?.paths();
    let mut args = (*prepared.args).clone();
    paths.iter().filter(|path| path.root == Root::Args).for_each(|path| remove(&mut args, &path.segments));
    Some(args)
}

fn remove(value: &mut Value, segments: &[Segment]) {
    match (value, segments) {
        (Value::Object(members), [Segment::Key(key)]) => drop(members.remove(key)),
        (Value::Object(members), [Segment::Key(key), rest @ ..]) => {
            members.get_mut(key).into_iter().for_each(|member| remove(member, rest))
        }
        (Value::Array(items), [Segment::Index(at), rest @ ..]) => {
            items.get_mut(*at).into_iter().for_each(|item| remove(item, rest))
        }
        (Value::Array(items), [Segment::Every, rest @ ..]) => items.iter_mut().for_each(|item| remove(item, rest)),
        // A key that is all of the arguments is not one that a model makes up.
        _ => {}
    }
}
