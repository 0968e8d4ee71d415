//! A call that the host runs itself: what is handed over after its first commit, and how any process finds it again.

use std::mem;
use std::task::{Poll, ready};

use super::gate::Gate;
use super::mutation::Mutation;
use super::prepared::PreparedCall;
use super::read::ReadResult;
use crate::base::error::{Code, Error};
use crate::base::permit_id::PermitId;
use crate::base::time::Timestamp;
use crate::exec::pinned;
use crate::exec::retry_state::{AttemptKind, RetryState};
use crate::machine::{CommitOnce, Cx, Draft, PollResult, ReadReply};
use crate::model::call_error::CallError;
use crate::model::origin::Purpose;
use crate::model::outcome::Outcome;
use crate::model::tool::Request;
use crate::policy::CallKind;
use crate::session::rules::Rules;

/// A call whose start is in the store, and that the host may run once.
pub(crate) struct Delegation {
    pub(crate) id: PermitId,
    pub(crate) request: Request,
    pub(crate) deadline: Timestamp,
    pub(crate) work: Work,
}

/// What it takes to record the host's reply.
pub(crate) enum Work {
    Mutation(Box<Mutation>),
    Read(Box<DelegatedRead>),
}

pub(crate) struct DelegatedRead {
    step: u64,
    prepared: Box<PreparedCall>,
    is_narrowed: bool,
    retry_state: RetryState,
    result: Option<ReadResult>,
    commit: CommitOnce<()>,
}

impl Delegation {
    /// Takes over from the gate the read whose start has just landed.
    pub(super) fn of_read(cx: &Cx<'_>, gate: &mut Gate, step: u64) -> Result<Self, Error> {
        let id = gate.permit.take().ok_or_else(|| Error::impossible("a read that the host runs has no permit"))?;
        let is_narrowed = gate.is_narrowed();
        let read = DelegatedRead {
            is_narrowed,
            retry_state: mem::take(&mut gate.retry_state),
            ..DelegatedRead::new(step, gate.take_prepared()?)
        };
        Ok(Self {
            id,
            request: cx.with_origin(Purpose::Call, read.prepared.request()),
            deadline: read.retry_state.deadline(),
            work: Work::Read(Box::new(read)),
        })
    }
}

impl Work {
    /// Rebuilds the work of a permit from the ledger.
    pub(crate) fn find(cx: &Cx<'_>, id: &PermitId, rules: &Rules) -> PollResult<Self> {
        let (step, hash) = (id.step(), id.hashed());
        // The host's reply outweighs anyone's word that the call was not applied.
        if let Some(open) = cx.state.open_step(step).or(cx.state.settled_unapplied.get(&step))
            && let Some((resends, _)) = open.permits.iter().find(|(_, known)| *known == hash)
        {
            let mutation = ready!(Mutation::of_permit(cx, open, *resends, rules))?;
            if !mutation.has_its_code(rules) {
                let message = format!(
                    "the undo of `{}` is built by its Rust code; finish the permit in a program that has that tool",
                    open.tool
                );
                return Poll::Ready(Err(Error::new(Code::InvalidRequest, message)));
            }
            return Poll::Ready(Ok(Self::Mutation(Box::new(mutation))));
        }
        let read = cx.state.open_reads.get(&step).and_then(|read| read.delegated.as_ref());
        let Some(read) = read.filter(|read| read.permit.hash == hash) else {
            return Poll::Ready(Err(Self::not_found()));
        };
        let contract = ready!(pinned::contract_of(cx, step, &read.tool, read.version.as_deref(), rules))?;
        let prepared = ready!(PreparedCall::of_stored_args(cx, &read.args, contract, CallKind::Read, rules))?;
        Poll::Ready(Ok(Self::Read(Box::new(DelegatedRead::new(step, Box::new(prepared))))))
    }

    pub(crate) fn not_found() -> Error {
        let message = "no open step has that permit; if it was finished before, the session's log has the outcome";
        Error::new(Code::PermitNotFound, message)
    }
}

impl DelegatedRead {
    fn new(step: u64, prepared: Box<PreparedCall>) -> Self {
        Self {
            step,
            prepared,
            is_narrowed: false,
            retry_state: RetryState::default(),
            result: None,
            commit: CommitOnce::default(),
        }
    }

    pub(crate) fn receive(&mut self, cx: &Cx<'_>, reply: ReadReply, rules: &Rules) {
        let reply = reply.map_err(CallError::of_read);
        self.retry_state.observe(cx, AttemptKind::Call, reply.as_ref().err().map(CallError::code));
        self.result = Some(ReadResult::of_reply(&mut self.prepared, reply, &rules.limits));
    }

    /// Records the reply that was received, and returns the outcome.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<Outcome> {
        let result = self.result.as_ref().ok_or_else(|| Error::impossible("the read has no reply"))?;
        ready!(self.commit.run(cx, |cx| {
            // Another process may have finished it by its id.
            if !cx.state.open_reads.contains_key(&self.step) {
                return Poll::Ready(Ok(((), Draft::default())));
            }
            result.draft_end(cx, self.step, &self.prepared, rules).map_ok(|draft| ((), draft))
        }))?;
        let mut outcome = result.outcome(self.step, &self.prepared, self.is_narrowed);
        if let Some(result) = self.result.take() {
            result.release_to(&mut outcome);
        }
        Poll::Ready(Ok(outcome))
    }
}
