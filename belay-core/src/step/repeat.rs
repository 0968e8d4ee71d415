//! Finds out whether a mutation has been made before, or may have been.

use serde_json::Value;

use super::gate::Stop;
use super::subject::Subject;
use crate::claim::{self, Claim, Doubt, Progress, Recorded, Standing, StepRef};
use crate::expr::{Root, Segment};
use crate::json::{self, Sorted};
use crate::ledger::Payload;
use crate::machine::{Cx, Draft, Slot};
use crate::store::Change;
use crate::{Code, Digest, Problem, Rules, Timestamp, halting};

/// What earlier tries of a call mean for it.
#[derive(Debug)]
pub(super) enum Repeat {
    No,
    Done(StepRef, Box<Recorded>),
    /// Another session of this process is making the call, and its outcome is worth waiting for.
    InFlightHere,
    /// The call may have taken effect, as this step.
    Doubted(StepRef),
    /// It has, as this step, and the agent has not heard so.
    Untold(StepRef),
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
            Self::Untold(StepRef { session, step }) => (
                Code::AlreadyApplied,
                format!(
                    "this call did not run: a call of `{tool}` that differs at most in its idempotency key took effect as step {step} of session {session}, although its answer was lost; repeat this one only if it is meant as a new call"
                ),
            ),
            Self::No | Self::Done(..) | Self::InFlightHere => return None,
        };
        Some(Problem::new(code, message))
    }
}

/// The records that a decision rests on. Its commit fails if they have changed.
#[derive(Debug)]
pub(super) struct Guard {
    /// Stands for the call without the arguments that its key is made from, because a model that
    /// retries makes up a new key.
    pub(super) keyless_call: Digest,
    pub(super) key: Option<Digest>,
    claim: Option<Slot<Claim>>,
    doubt: Slot<Vec<Doubt>>,
    /// Only the answer to a repeat gets past a halt.
    unhalted: Option<Change>,
}

impl Guard {
    pub(super) fn check(
        cx: &mut Cx<'_>,
        subject: &Subject,
        call: Digest,
        given: Option<&str>,
        rules: &Rules,
    ) -> Result<(Repeat, Self), Stop> {
        let unhalted = halting::check(cx)?;
        let (principal, tool) = (&cx.state.identity.initiated_by, &subject.contract.tool);
        let key = key(cx, subject, given, rules)
            .map(|key| subject.veil.digest(Digest::of_parts(&[principal.as_bytes(), tool.as_bytes(), &key])));
        let mut claim = key.map(|key| cx.record::<Claim>(claim::claim_key(key))).transpose()?;
        let repeat = match claim.as_mut().and_then(|slot| slot.value.take()) {
            None => Repeat::No,
            Some(held) if held.call != call => {
                let message = format!(
                    "this idempotency key was used for `{tool}` with other arguments; repeat those, or use a new key for a new request"
                );
                return Err(Problem::new(Code::IdempotencyConflict, message).into());
            }
            Some(Claim { by, progress: Progress::Done(recorded), .. }) => Repeat::Done(by, recorded),
            Some(Claim { progress: Progress::InFlight { deadline, process }, .. }) if cx.now < deadline => {
                match process == rules.process {
                    true => Repeat::InFlightHere,
                    false => {
                        return Err(Problem::new(
                            Code::IdempotencyInProgress,
                            "another process is making this call now; repeat it shortly for its result",
                        )
                        .into());
                    }
                }
            }
            Some(Claim { by: StepRef { session, step }, progress: Progress::Undoing, .. }) => {
                let message = format!(
                    "this call of `{tool}` was made as step {step} of session {session}, and a rewind has begun to take it back and not finished; do not repeat it, and ask a person to check"
                );
                return Err(Problem::new(Code::StepIndeterminate, message).into());
            }
            Some(Claim { by, .. }) => Repeat::Doubted(by),
        };
        // A retry after an upgrade names another version.
        let whole = || if subject.contract.version.is_some() { subject.digest(principal, tool) } else { call };
        let keyless_call =
            keyless(subject, rules).map_or_else(whole, |args| subject.veil.digest(args.call_digest(principal, tool)));
        let name = claim::doubt_key(keyless_call);
        let doubt: Slot<Vec<Doubt>> =
            if matches!(repeat, Repeat::No) { cx.unlikely_record(name) } else { cx.record(name) }?;
        let earlier = || doubt.value.iter().flatten();
        let doubted = earlier().find_map(|Doubt { by, standing }| match standing {
            Standing::InFlight { deadline } if cx.now < *deadline => None,
            Standing::InFlight { .. } | Standing::Indeterminate => Some(Repeat::Doubted(by.clone())),
            Standing::Untold { .. } => None,
        });
        let untold = earlier().find(|doubt| matches!(doubt.standing, Standing::Untold { until } if cx.now < until));
        let repeat = match repeat {
            Repeat::No => doubted.or(untold.map(|doubt| Repeat::Untold(doubt.by.clone()))).unwrap_or(Repeat::No),
            keyed => keyed,
        };
        let unhalted = match (unhalted, &repeat) {
            (Ok(unhalted), _) => Some(unhalted),
            (Err(_), Repeat::Done(..) | Repeat::InFlightHere | Repeat::Untold(_)) => None,
            (Err(halted), Repeat::No | Repeat::Doubted(_)) => {
                return Err(repeat.refusal(tool).unwrap_or(halted).into());
            }
        };
        Ok((repeat, Self { keyless_call, key, claim, doubt, unhalted }))
    }

    /// Makes a draft note that the agent has now heard the outcome of an earlier step.
    pub(super) fn tell(mut self, cx: &mut Cx<'_>, of: &StepRef, draft: &mut Draft) {
        draft.records.extend(self.unhalted);
        let mut doubts = self.doubt.value.take().unwrap_or_default();
        if let Some(at) =
            doubts.iter().position(|doubt| doubt.by == *of && matches!(doubt.standing, Standing::Untold { .. }))
        {
            doubts.remove(at);
            draft.records.push(claim::write_doubts(cx, self.doubt, doubts));
        }
    }

    /// Makes a draft depend on the records being as they were.
    pub(super) fn hold(self, draft: &mut Draft) {
        draft.records.extend(self.checks());
    }

    pub(super) fn checks(self) -> impl Iterator<Item = Change> {
        self.claim.map(Slot::check).into_iter().chain([self.doubt.check()]).chain(self.unhalted)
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
        let by = StepRef { session: cx.session.clone(), step };
        draft.records.push(claim::list(cx, self.doubt, by.clone(), deadline));
        draft.records.extend(self.unhalted);
        if let Some(slot) = self.claim {
            let progress = Progress::InFlight { deadline, process: rules.process };
            draft.records.push(slot.put(&Claim { by, call, progress }, None, cx.entropy));
        }
    }
}

/// A key that comes to nothing is no key: it is never the text `null`.
fn key(cx: &Cx<'_>, subject: &Subject, given: Option<&str>, rules: &Rules) -> Option<Vec<u8>> {
    let declared = subject.contract.idempotency_key.as_ref().and_then(|expr| {
        match &*expr.eval(&subject.scope(cx, cx.state.next_step(), &rules.limits)).ok()? {
            Value::Null => None,
            Value::String(text) => Some(text.as_bytes().to_vec()),
            other => Some(json::to_vec(&Sorted::new(other, json::DEPTH_MAX))),
        }
    });
    declared.into_iter().chain(given.map(|key| key.as_bytes().to_vec())).find(|key| !key.is_empty())
}

fn keyless(subject: &Subject, rules: &Rules) -> Option<Payload> {
    let paths = subject.contract.idempotency_key.as_ref()?.paths();
    let mut args = (*subject.args).clone();
    paths.iter().filter(|path| path.root == Root::Args).for_each(|path| remove(&mut args, &path.segments));
    Payload::of(&mut args, rules.limits.args()).ok()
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
