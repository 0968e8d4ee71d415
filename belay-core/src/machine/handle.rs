//! Typed handles for a job's requests, and the replies that they redeem.
//!
//! A request returns its handle at once. The job keeps the handle in its phase, and [`Cx::reply`](super::Cx::reply)
//! is `Pending` until the machine has the reply to that very request. No code can take another request's reply.

use std::fmt;
use std::marker::PhantomData;

use crate::model::call_error::CallError;
use crate::model::store::{Listed, Page, Record};
use crate::model::tool::{ExactReply, Request};

/// Stands for one request, whose reply is an `R`.
#[must_use = "the reply can be had only with its handle"]
pub(crate) struct Handle<R> {
    number: u64,
    reply: PhantomData<fn() -> R>,
}

/// What came of a commit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum CommitStatus {
    Landed,
    /// Someone else wrote first, and nothing of the draft is stored. The session's state has caught up, and the job
    /// must decide again.
    Conflicted,
}

/// Proof that the intent to send this request, for this step, is in the store.
///
/// Only the machine makes one, when that commit lands, and [`Cx::dispatch`](super::Cx::dispatch) and a permit are the only ways
/// to a tool that changes something. It is not `Clone`: one intent permits one dispatch, and the proof comes back only if
/// the call provably never left.
#[derive(Debug)]
#[must_use = "a step with an intent needs an outcome"]
pub(crate) struct DurableIntent {
    pub(super) step: u64,
    pub(super) request: Request,
}

impl DurableIntent {
    pub(crate) fn step(&self) -> u64 {
        self.step
    }

    /// Uses the proof up for a call that the host makes in place of a dispatch.
    pub(crate) fn into_request(self) -> Request {
        self.request
    }
}

/// What a tool that only reads answered. A time-out is an error like any other.
pub(crate) type ReadReply = Result<ExactReply, CallError>;

/// What came of waiting for a dispatched call.
#[derive(Debug)]
pub(crate) enum DispatchReply {
    /// The tool answered, or its transport failed.
    Ended(Result<ExactReply, CallError>),
    /// The transport says that the call never left, so its intent is good for another attempt.
    Unsent(Box<DurableIntent>, CallError),
    /// The wait is over, and the call is still running.
    Silence,
}

/// The latest reply of each type that no job has taken yet, with the number of its request.
#[derive(Debug, Default)]
pub(crate) struct Replies {
    /// The number of the latest request. A machine has one request out at a time, so any reply is to this one.
    latest: u64,
    commit: Option<(u64, CommitStatus)>,
    intent: Option<(u64, Option<DurableIntent>)>,
    read: Option<(u64, ReadReply)>,
    dispatch: Option<(u64, DispatchReply)>,
    events: Option<(u64, Page)>,
    records: Option<(u64, Vec<(String, Record)>)>,
    sessions: Option<(u64, Vec<Listed>)>,
}

/// A type of reply.
pub(crate) trait Redeemable: Sized {
    fn slot(replies: &mut Replies) -> &mut Option<(u64, Self)>;
}

macro_rules! redeemable {
    ($($field:ident: $reply:ty,)*) => {
        $(impl Redeemable for $reply {
            fn slot(replies: &mut Replies) -> &mut Option<(u64, Self)> {
                &mut replies.$field
            }
        })*
    };
}

redeemable! {
    commit: CommitStatus,
    intent: Option<DurableIntent>,
    read: ReadReply,
    dispatch: DispatchReply,
    events: Page,
    records: Vec<(String, Record)>,
    sessions: Vec<Listed>,
}

impl Replies {
    pub(super) fn new_handle<R: Redeemable>(&mut self) -> Handle<R> {
        self.latest += 1;
        Handle { number: self.latest, reply: PhantomData }
    }

    /// Files the reply to the latest request.
    pub(super) fn deliver<R: Redeemable>(&mut self, reply: R) {
        *R::slot(self) = Some((self.latest, reply));
    }

    /// Files the reply to a commit, for whichever kind of handle it has.
    pub(super) fn deliver_commit(&mut self, status: CommitStatus, intent: Option<DurableIntent>) {
        self.deliver(status);
        self.deliver(intent);
    }

    pub(super) fn redeem<R: Redeemable>(&mut self, handle: Handle<R>) -> Option<R> {
        let (_, reply) = R::slot(self).take_if(|(number, _)| *number == handle.number)?;
        Some(reply)
    }
}

// Derives would ask the same of `R`.
impl<R> Clone for Handle<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Handle<R> {}

impl<R> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.number).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::{CommitStatus, Replies};

    #[test]
    fn a_handle_redeems_only_its_own_reply_and_only_once() {
        let mut replies = Replies::default();
        let earlier = replies.new_handle::<CommitStatus>();
        replies.deliver(CommitStatus::Conflicted);
        let later = replies.new_handle::<CommitStatus>();
        assert_eq!(replies.redeem(later), None, "it took the reply to an earlier request");

        replies.deliver(CommitStatus::Landed);
        assert_eq!(replies.redeem(earlier), None, "it took the reply to a later request");
        assert_eq!(replies.redeem(later), Some(CommitStatus::Landed));
        assert_eq!(replies.redeem(later), None);
    }
}
