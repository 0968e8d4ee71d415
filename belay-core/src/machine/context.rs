//! All that a job can see, and all that it can ask for.
//!
//! A job asks for one thing, and then returns `Pending`. There are three kinds of request:
//!
//! - **Cached reads**, such as [`Cx::record`], are ready if the machine has the value. Otherwise the machine fetches
//!   it, and the job asks again when it is re-run.
//! - **Requests with a reply**, such as [`Cx::commit`], return a [`Handle`] for [`Cx::reply`].
//! - **Waits**, such as [`Cx::sleep`], are always `Pending`. The job is re-run afterwards.

use std::cell::Cell;
use std::task::Poll;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::draft::Draft;
use super::handle::{CommitStatus, DispatchReply, DurableIntent, Handle, ReadReply, Redeemable, Replies};
use super::job::PollResult;
use super::journal::Journal;
use super::slot::Slot;
use super::values::Viewer;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::{Entropy, SessionId};
use crate::base::identity::Identity;
use crate::base::time::Timestamp;
use crate::ledger::BlobRef;
use crate::model::origin::{CallKey, Origin, Purpose, Subject};
use crate::model::store::{Change, Head, Listed, Page, Record};
use crate::model::tool::Attachment;
use crate::model::tool::Request;
use crate::session::fact::Fact;
use crate::session::local::LocalState;
use crate::session::state::State;

/// A job's context for one run.
pub(crate) struct Cx<'a> {
    pub(crate) session: &'a SessionId,
    /// The fold of the session's events up to `head`.
    pub(crate) state: &'a State,
    pub(crate) head: Head,
    pub(crate) now: Timestamp,
    pub(crate) entropy: &'a mut Entropy,
    pub(crate) local: &'a mut LocalState,
    pub(super) memo: &'a mut Memo,
    /// What this run has asked for.
    need: Cell<Option<Need>>,
}

/// What a machine keeps for its job from one run to the next.
#[derive(Debug, Default)]
pub(super) struct Memo {
    /// Emptied by each commit, conflict and sleep, since the records may have changed then.
    pub(super) records: Vec<(String, Option<Record>)>,
    pub(super) blobs: Vec<(Digest, Result<Vec<u8>, Error>)>,
    pub(super) identities: Vec<(SessionId, Identity)>,
    pub(super) replies: Replies,
    pub(super) listener: Option<fn(Fact)>,
    /// These go with each request to a tool. The call's attachment takes the place of the machine's.
    pub(super) attachment: Option<Attachment>,
    pub(super) call_attachment: Option<Attachment>,
    pub(super) subject: Subject,
    /// The only scope whose sessions the job may see, if its operator is confined to one.
    pub(super) confinement: Option<String>,
    /// How much of a sealed value an inspection shows. With none, it shows the view.
    pub(super) viewer: Option<Viewer>,
    /// See [`sweep_lock`](super::sweep_lock).
    pub(super) last_sweep: Option<u64>,
    /// The driver hears from the store of the commits that the job waits for.
    pub(super) is_notified: bool,
    pub(super) has_turn: bool,
    pub(super) has_yielded: bool,
    /// The value of `conflicts` when the job last backed off from a shared record.
    pub(super) backed_off_at: Option<u32>,
    pub(super) caught_up: bool,
    /// How many commits in a row have conflicted.
    pub(super) conflicts: u32,
    pub(super) answered: bool,
    /// The caller has stopped waiting.
    pub(super) abandoned: bool,
}

/// What a job that is `Pending` waits for.
#[derive(Debug)]
pub(super) enum Need {
    Turn,
    CatchUp(Opening),
    Record(String),
    Blob(BlobRef),
    Identity(SessionId),
    Events {
        session: SessionId,
        after: u64,
        limit: usize,
    },
    Scan {
        prefix: &'static str,
        after: Option<String>,
    },
    Sessions {
        after: Option<SessionId>,
    },
    /// With `intent`, the proof that the job gets if the commit lands.
    Commit {
        draft: Draft,
        intent: Option<DurableIntent>,
    },
    /// See [`fairness`](super::fairness).
    RequestYield(Change),
    Read(Request, Duration),
    Dispatch(DurableIntent, Duration),
    Await(Duration),
    Sleep(Duration),
    AnswerWithError(Error),
}

/// How a journal that knows nothing of its session reads it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Opening {
    WholeChain,
    FromSnapshot,
}

impl<'a> Cx<'a> {
    pub(super) fn new(journal: &'a mut Journal, now: Timestamp, memo: &'a mut Memo) -> Self {
        let Journal { session, head, state, entropy, local, .. } = journal;
        Self { session, state, head: *head, now, entropy, local, memo, need: Cell::new(None) }
    }

    pub(super) fn take_need(&self) -> Option<Need> {
        self.need.take()
    }

    pub(super) fn wait_for<T>(&self, need: Need) -> Poll<T> {
        self.ask(need);
        Poll::Pending
    }

    fn ask(&self, need: Need) {
        let earlier = self.need.replace(Some(need));
        debug_assert!(earlier.is_none(), "a job went on after it had asked for {earlier:?}");
    }

    fn request<R: Redeemable>(&mut self, need: Need) -> Handle<R> {
        self.ask(need);
        self.memo.replies.new_handle()
    }

    pub(crate) fn report(&self, fact: Fact) {
        if let Some(listener) = &self.memo.listener {
            listener(fact);
        }
    }

    /// Says which step the requests to tools are for, from now on.
    pub(crate) fn work_on(&mut self, step: u64, key: Option<CallKey>) {
        self.memo.subject = Subject { step, key };
    }

    /// Passes a call's own attachment on with the requests to tools, in place of the machine's; or with `None`, ends that.
    pub(crate) fn attach(&mut self, attachment: Option<Attachment>) {
        self.memo.call_attachment = attachment;
    }

    pub(crate) fn machine_attachment(&self) -> Option<Attachment> {
        self.memo.attachment.clone()
    }

    /// Tells a request whose it is, and gives it the host's attachment.
    pub(crate) fn with_origin(&self, purpose: Purpose, request: Request) -> Request {
        let session = Some((self.session.clone(), self.state.identity.clone()));
        let origin = Origin { session, subject: self.memo.subject, purpose };
        let attachment = self.memo.call_attachment.clone().or_else(|| self.machine_attachment());
        Request { origin, attachment, ..request }
    }

    /// Says whether the driver cuts a sleep short when another process makes an awaited commit.
    pub(crate) fn is_notified(&self) -> bool {
        self.memo.is_notified
    }

    /// Returns the scope that the job's operator is confined to.
    pub(crate) fn confinement(&self) -> Option<&str> {
        self.memo.confinement.as_deref()
    }

    /// Says whether the job's operator may know of what has this scope.
    pub(crate) fn may_see(&self, scope: Option<&str>) -> bool {
        self.confinement().is_none_or(|own| Some(own) == scope)
    }

    /// Says whether the caller has its answer already. Nothing new may begin then.
    pub(crate) fn was_caller_answered(&self) -> bool {
        self.memo.answered
    }

    /// Says whether an answer that the job gave now would reach its caller.
    pub(crate) fn is_caller_waiting(&self) -> bool {
        !self.memo.answered && !self.memo.abandoned
    }

    /// Says whether the job's last commit conflicted.
    pub(crate) fn has_conflicted(&self) -> bool {
        self.memo.conflicts > 0
    }
}

/// Requests with a reply.
impl Cx<'_> {
    /// Takes the reply to a request, once it has come.
    pub(crate) fn reply<R: Redeemable>(&mut self, handle: Handle<R>) -> Poll<R> {
        self.memo.replies.redeem(handle).map_or(Poll::Pending, Poll::Ready)
    }

    /// Commits a draft at the session's head as this run saw it.
    pub(crate) fn commit(&mut self, draft: Draft) -> Handle<CommitStatus> {
        self.request(Need::Commit { draft, intent: None })
    }

    /// Commits a draft that holds the intent to send `request` for `step`. The reply is `None` after a conflict.
    pub(crate) fn commit_intent(
        &mut self,
        draft: Draft,
        step: u64,
        purpose: Purpose,
        request: Request,
    ) -> Handle<Option<DurableIntent>> {
        debug_assert_eq!(step, self.memo.subject.step, "the job is at work on another step");
        let request = self.with_origin(purpose, request);
        debug_assert!(draft.has_intent(step), "the draft has no intent of step {step}");
        self.request(Need::Commit { draft, intent: Some(DurableIntent { step, request }) })
    }

    /// Sends a call that changes something, and waits this long for it.
    pub(crate) fn dispatch(&mut self, intent: DurableIntent, wait: Duration) -> Handle<DispatchReply> {
        self.request(Need::Dispatch(intent, wait))
    }

    /// Waits this much longer for the dispatched call that is still running.
    pub(crate) fn await_dispatched(&mut self, wait: Duration) -> Handle<DispatchReply> {
        self.request(Need::Await(wait))
    }

    /// Calls a tool that only reads.
    pub(crate) fn read(&mut self, purpose: Purpose, request: Request, wait: Duration) -> Handle<ReadReply> {
        let request = self.with_origin(purpose, request);
        self.request(Need::Read(request, wait))
    }

    /// Reads up to `limit` of a session's events, skipping the first `after`.
    pub(crate) fn events(&mut self, session: &SessionId, after: u64, limit: usize) -> Handle<Page> {
        self.request(Need::Events { session: session.clone(), after, limit })
    }

    pub(crate) fn scan(&mut self, prefix: &'static str, after: Option<String>) -> Handle<Vec<(String, Record)>> {
        self.request(Need::Scan { prefix, after })
    }

    pub(super) fn sessions(&mut self, after: Option<SessionId>) -> Handle<Vec<Listed>> {
        self.request(Need::Sessions { after })
    }
}

/// Waits.
impl Cx<'_> {
    pub(crate) fn sleep<T>(&self, pause: Duration) -> Poll<T> {
        self.wait_for(Need::Sleep(pause))
    }

    /// Commits a draft that makes itself unnecessary. Whether or not it lands, the next run sees what is left to do.
    pub(crate) fn commit_and_rerun<T>(&mut self, draft: Draft) -> Poll<T> {
        let _ = self.commit(draft);
        Poll::Pending
    }

    /// Gives the caller an error, and unlike returning one, lets a job that is not cancel-safe go on.
    pub(crate) fn answer_with_error<T>(&self, error: Error) -> Poll<T> {
        self.wait_for(Need::AnswerWithError(error))
    }
}

/// Cached reads.
impl Cx<'_> {
    /// Waits until no other machine of the session has the turn. This one then keeps it until it answers.
    pub(crate) fn turn(&self) -> Poll<()> {
        if self.memo.has_turn { Poll::Ready(()) } else { self.wait_for(Need::Turn) }
    }

    /// Brings the state up to date, once, and again after each sleep. A journal that knows nothing of its session yet
    /// reads and checks the whole chain.
    pub(crate) fn catch_up(&self) -> PollResult<()> {
        self.catch_up_by(Opening::WholeChain)
    }

    /// Does the same at a cost that does not grow with the session, by skipping to its latest snapshot.
    pub(crate) fn catch_up_from_snapshot(&self) -> PollResult<()> {
        self.catch_up_by(Opening::FromSnapshot)
    }

    fn catch_up_by(&self, opening: Opening) -> PollResult<()> {
        if !self.memo.caught_up {
            return self.wait_for(Need::CatchUp(opening));
        }
        // A session of another scope is as good as none, so that nobody can probe for ids.
        if self.head.count == 0 || !self.may_see(self.state.identity.scope.as_deref()) {
            return Poll::Ready(Err(Error::no_session(self.session)));
        }
        Poll::Ready(Ok(()))
    }

    /// Returns who started a session, which may be another than this one.
    pub(crate) fn identity_of(&self, session: &SessionId) -> Poll<&Identity> {
        if session == self.session {
            return Poll::Ready(&self.state.identity);
        }
        match self.memo.identities.iter().find(|(known, _)| known == session) {
            Some((_, identity)) => Poll::Ready(identity),
            None => self.wait_for(Need::Identity(session.clone())),
        }
    }

    pub(crate) fn record<T: DeserializeOwned>(&self, key: String) -> PollResult<Slot<T>> {
        match self.memo.records.iter().find(|(known, _)| *known == key) {
            Some((_, record)) => Poll::Ready(Slot::read(key, record.as_ref())),
            None => self.wait_for(Need::Record(key)),
        }
    }

    /// For a record that is nearly always absent: takes it to be so until a commit conflicts. The
    /// draft must [check](Slot::check) it.
    pub(crate) fn unlikely_record<T: DeserializeOwned>(&self, key: String) -> PollResult<Slot<T>> {
        if self.has_conflicted() { self.record(key) } else { Poll::Ready(Ok(Slot::absent(key))) }
    }

    pub(crate) fn blob(&self, blob: &BlobRef) -> PollResult<&[u8]> {
        match self.memo.blobs.iter().find(|(digest, _)| *digest == blob.digest) {
            Some((_, bytes)) => Poll::Ready(bytes.as_deref().map_err(Error::clone)),
            None => self.wait_for(Need::Blob(*blob)),
        }
    }

    /// Returns a blob only if it is at hand and sound.
    pub(crate) fn fetched_blob(&self, blob: &BlobRef) -> Option<&[u8]> {
        let (_, bytes) = self.memo.blobs.iter().find(|(digest, _)| *digest == blob.digest)?;
        bytes.as_deref().ok()
    }

    /// Reads a blob that is needed once, and does not keep it.
    pub(crate) fn take_blob(&mut self, digest: Digest) -> PollResult<Vec<u8>> {
        match self.memo.blobs.iter().position(|(known, _)| *known == digest) {
            Some(at) => Poll::Ready(self.memo.blobs.swap_remove(at).1),
            None => self.wait_for(Need::Blob(BlobRef::whole(digest))),
        }
    }

    /// Frees the blobs that have been read.
    pub(crate) fn forget_blobs(&mut self) {
        self.memo.blobs.clear();
    }
}
