//! Calls that only read. They have no intent, and the ledger keeps only a digest of their result.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::gate::Gate;
use super::prepared::PreparedCall;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact::{Form, Json};
use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::exec::retry_state::AttemptKind;
use crate::ledger::event::ResultRecorded;
use crate::machine::{CommitOnce, Cx, Draft, Handle, PollResult, ReadReply};
use crate::model::call_error::CallError;
use crate::model::origin::Purpose;
use crate::model::outcome::{Done, Outcome, Problem};
use crate::model::tool::ExactReply;
use crate::model::tool::Request;
use crate::records::{account, session_secrets};
use crate::session::rules::Rules;
use crate::session::secret::ValueRole;

/// What came of a read, after any retries.
pub(super) struct ReadResult {
    /// The arguments that were sent. If an approver narrows the call meanwhile, this no longer answers it.
    args: Arc<Json>,
    reply: Result<(ExactReply, Digest), Problem>,
}

impl ReadResult {
    pub(super) fn failed(prepared: &PreparedCall, problem: Problem) -> Self {
        Self { args: prepared.args.clone(), reply: Err(problem) }
    }

    /// Holds a reply to the size limit and to its schema, and has its secrets noted.
    pub(super) fn of_reply(prepared: &mut PreparedCall, reply: ReadReply, limits: &Limits) -> Self {
        let reply = check_reply(prepared, reply, limits);
        if let Ok((reply, _)) = &reply {
            prepared.redactor.learn(ValueRole::Result, &reply.result);
        }
        Self { args: prepared.args.clone(), reply }
    }

    pub(super) fn answers(&self, prepared: &PreparedCall) -> bool {
        Arc::ptr_eq(&self.args, &prepared.args)
    }

    pub(super) fn is_ok(&self) -> bool {
        self.reply.is_ok()
    }

    /// Adds the event that ends the read's step to a draft.
    pub(super) fn record(
        &self,
        step: u64,
        approval_id: Option<ApprovalId>,
        prepared: &PreparedCall,
        draft: &mut Draft,
    ) {
        match &self.reply {
            Ok((_, digest)) => {
                let digest = Some(*digest);
                draft.push(
                    step,
                    ResultRecorded {
                        approval_id,
                        blob: None,
                        digest,
                        omitted: None,
                        result: None,
                        tool: Some(prepared.contract.tool.clone()),
                    },
                );
            }
            Err(problem) => draft.push(step, prepared.failure_event(problem)),
        }
    }

    /// Returns the outcome without the tool's result, which [`ReadResult::release_to`] adds.
    pub(super) fn outcome(&self, step: u64, prepared: &PreparedCall, is_narrowed: bool) -> Outcome {
        match &self.reply {
            Ok(_) => {
                Outcome::Done(Done::new(step, ExactReply::default(), is_narrowed.then(|| Json::clone(&prepared.args))))
            }
            Err(problem) => Outcome::Failed(problem.clone().at(step)),
        }
    }

    /// Moves the result into an outcome that is on record, and returns the result's digest.
    pub(super) fn release_to(self, outcome: &mut Outcome) -> Option<Digest> {
        let (Outcome::Done(done), Ok((reply, digest))) = (outcome, self.reply) else { return None };
        done.set_reply(reply);
        Some(digest)
    }
}

impl Gate {
    pub(super) fn send_read(&self, cx: &mut Cx<'_>) -> Result<Handle<ReadReply>, Error> {
        let prepared = self.prepared()?;
        let wait = cx.now.until(self.retry_state.deadline()).min(prepared.timeout(&self.owner.rules.limits));
        Ok(cx.read(Purpose::Call, Request { is_approved: self.is_approved, ..prepared.request() }, wait))
    }

    /// Takes the reply to a read. Returns `None` if the read is to be tried again.
    pub(super) fn receive_read(&mut self, cx: &mut Cx<'_>, mut reply: ReadReply) -> Result<Option<ReadResult>, Error> {
        self.retry_state.observe(cx, AttemptKind::Call, reply.as_ref().err().map(CallError::code));
        if let Err(error) = &mut reply {
            let contract = self.prepared()?.contract.clone();
            if self.retry_state.retry(cx, &self.owner.rules, &contract, &contract.tool, error) {
                return Ok(None);
            }
        }
        let owner = self.owner.clone();
        Ok(Some(ReadResult::of_reply(self.prepared_mut()?, reply, &owner.rules.limits)))
    }
}

/// Holds a result to the size limit and to its schema, and returns it with its digest.
fn check_reply(prepared: &PreparedCall, reply: ReadReply, limits: &Limits) -> Result<(ExactReply, Digest), Problem> {
    let tool = &prepared.contract.tool;
    let reply = reply.map_err(|error| prepared.redactor.error(error).problem(tool))?;
    let canonical = reply.result.write_bounded(Form::Canonical, limits.result()).map_err(|excess| {
        Problem::new(Code::LimitExceeded, format!("the result of `{tool}` is {excess}; ask for less"))
    })?;
    if let Some(schema) = &prepared.contract.output_schema
        && let Err(issues) = schema.check(&reply.result)
    {
        let message = format!("the result of `{tool}` does not fit its schema: {issues}");
        return Err(Problem::new(Code::OutputValidationFailed, message));
    }
    let digest = prepared.redactor.digest_of(&reply.result, Digest::blake3(&canonical));
    Ok((reply, digest))
}

/// A read that needs an approval, or that a cap adds up, from its charge to its outcome.
///
/// Any other read is recorded once, with its answer. This one is charged by a commit of its own before it is sent,
/// so that neither parallel reads nor abandoned ones reach the tool more often than was allowed.
pub(super) struct MeteredRead {
    step: u64,
    phase: Phase,
}

enum Phase {
    Reading(Handle<ReadReply>),
    /// An attempt has failed, and another is to follow.
    BackingOff,
    Recording(Option<ReadResult>, CommitOnce<()>),
}

impl MeteredRead {
    /// Sends a read whose charge has landed.
    pub(super) fn send(cx: &mut Cx<'_>, gate: &Gate, step: u64) -> Result<Self, Error> {
        Ok(Self { step, phase: Phase::Reading(gate.send_read(cx)?) })
    }

    /// Returns the recorded outcome, with the digest of its result.
    pub(super) fn run(&mut self, cx: &mut Cx<'_>, gate: &mut Gate) -> PollResult<(Outcome, Option<Digest>)> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Reading(read) => {
                    let reply = ready!(cx.reply(*read));
                    match gate.receive_read(cx, reply)? {
                        Some(result) => Phase::Recording(Some(result), CommitOnce::default()),
                        None => Phase::BackingOff,
                    }
                }
                Phase::BackingOff => {
                    ready!(gate.retry_state.pause(cx));
                    match gate.check_deadline_and_circuit(cx) {
                        Ok(()) => Phase::Reading(gate.send_read(cx)?),
                        Err(problem) => {
                            Phase::Recording(Some(ReadResult::failed(gate.prepared()?, problem)), CommitOnce::default())
                        }
                    }
                }
                Phase::Recording(slot, commit) => {
                    let Some(result) = slot else { return Poll::Ready(Err(Error::impossible("the read has ended"))) };
                    let prepared = gate.prepared()?;
                    let draft = |cx: &mut Cx<'_>| {
                        let mut draft = ready!(result.draft_end(cx, self.step, prepared, &gate.owner.rules))?;
                        gate.retry_state.record(Some(self.step), &mut draft);
                        Poll::Ready(Ok(((), draft)))
                    };
                    ready!(commit.run(cx, draft))?;
                    let mut outcome = result.outcome(self.step, prepared, gate.is_narrowed());
                    let digest = slot.take().and_then(|result| result.release_to(&mut outcome));
                    return Poll::Ready(Ok((outcome, digest)));
                }
            };
        }
    }
}

impl ReadResult {
    /// Drafts the second commit of a read that was charged before it was sent. One that failed is refunded.
    pub(super) fn draft_end(
        &self,
        cx: &mut Cx<'_>,
        step: u64,
        prepared: &PreparedCall,
        rules: &Rules,
    ) -> PollResult<Draft> {
        let mut draft = Draft::default();
        if !self.is_ok()
            && let Some(charge) = cx.state.open_reads.get(&step)
        {
            ready!(account::refund(cx, &charge.tallies, charge.began_at, &mut draft))?;
        }
        self.record(step, None, prepared, &mut draft);
        session_secrets::remember(cx, &prepared.redactor, rules, &mut draft);
        Poll::Ready(Ok(draft))
    }
}
