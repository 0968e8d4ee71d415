//! The machine: turns what a job needs into actions, and inputs into what the job sees.
//!
//! A job only ever hears that its commit landed, or that it should decide again. Conflicts, catching up, commits whose
//! fate is uncertain and backoff from a failing store are all dealt with here.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, mem};

use super::action::{Action, Input};
use super::assembly::Assembly;
use super::context::{Cx, Memo, Need, Opening};
use super::draft;
use super::handle::{CommitStatus, DispatchReply, DurableIntent, ReadReply};
use super::job::{CancelSafety, Job};
use super::journal::{self, Journal, PreparedCommit};
use super::pages::{LINKS_PER_PAGE, PAGE_SIZE};
use super::values::Viewer;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::model::call_error::CallError;
use crate::model::store::{Append, Commit, Page, StoreError, Write};
use crate::model::tool::Attachment;
use crate::session::fact::Fact;
use crate::session::rules::Rules;

const CONFLICTS_MAX: u32 = 1_000;
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_secs(2);

/// One operation, such as a call or a rewind, as a state machine: it says what it needs next, and
/// is fed the answer. The constructors are the operations.
///
/// A driver calls [`Machine::advance`] in a loop. Machines that share a [`Journal`] may interleave
/// in any way; letting each finish its [`Action::Commit`] first only saves conflicts.
pub struct Machine<T> {
    job: Box<dyn Job<Output = T>>,
    memo: Memo,
    waiting: Waiting,
    store_retry_timeout: Duration,
    backoff: Option<Backoff>,
}

/// What the next input is about.
#[derive(Debug)]
enum Waiting {
    /// An [`Input::Ready`], after which the job is run.
    Ready,
    /// A read, which has this long.
    Read(Duration),
    /// A dispatched call. Its intent is kept through the first wait, in case the call never leaves.
    Dispatch(Option<DurableIntent>),
    Store(StoreRequest),
    Finished,
}

/// A request to the store. Any of them can be made again after a failure.
#[derive(Debug)]
enum StoreRequest {
    /// With `is_uncertain`, an earlier try of this same commit may have landed.
    Commit {
        commit: JobCommit,
        is_uncertain: bool,
    },
    /// An uncertain commit has conflicted, perhaps with itself. The event in its place says whose it was.
    ResolveCommit(JobCommit),
    RequestYield(Arc<Commit>),
    /// The first page of a session that the journal knows nothing of yet. It says how long the chain is.
    Open,
    /// The page that may start with a snapshot of the session's state.
    Snapshot {
        after: u64,
    },
    CatchUp {
        after: u64,
    },
    Events {
        session: SessionId,
        after: u64,
        limit: usize,
    },
    Identity(SessionId),
    Record(String),
    Scan {
        prefix: &'static str,
        after: Option<String>,
    },
    Blob(Box<Assembly>),
    Sessions {
        after: Option<SessionId>,
    },
}

#[derive(Debug)]
struct JobCommit {
    prepared: PreparedCommit,
    /// The job's only way to dispatch a call. It cannot be cloned or made outside this layer, and is withheld until the
    /// commit has landed.
    intent: Option<DurableIntent>,
}

/// A run of store failures that the machine is sitting out.
#[derive(Debug)]
struct Backoff {
    since: Timestamp,
    slept: Duration,
    /// The next input only says that a pause is over.
    is_pausing: bool,
}

impl<T> Machine<T> {
    pub(crate) fn new(job: impl Job<Output = T> + 'static, limits: &Limits) -> Self {
        Self {
            job: Box::new(job),
            memo: Memo::default(),
            waiting: Waiting::Ready,
            store_retry_timeout: limits.store_patience,
            backoff: None,
        }
    }

    /// Takes what came of the last action, and returns the next. The first input is [`Input::Ready`].
    ///
    /// An input that does not fit the last action is a bug in the driver. It ends the operation, with an answer that
    /// says what is known so far. Use [`Machine::try_advance`] to get an error and go on instead.
    pub fn advance(&mut self, journal: &mut Journal, now: Timestamp, input: Input) -> Action<T> {
        self.try_advance(journal, now, input).unwrap_or_else(|error| self.fail(error))
    }

    /// Does what [`Machine::advance`] does, for a driver whose inputs come from elsewhere and may be wrong.
    ///
    /// # Errors
    /// `invalid_request`, if the input does not fit the last action. The machine and the journal are then unchanged,
    /// and the machine still waits for the input that does.
    pub fn try_advance(&mut self, journal: &mut Journal, now: Timestamp, input: Input) -> Result<Action<T>, Error> {
        if self.is_finished() {
            return Ok(Action::Stop);
        }
        if !self.accepts(&input) {
            let message = "the driver's input does not fit the machine's last action; see `Action`";
            return Err(Error::new(Code::InvalidRequest, message));
        }
        if let Some(backoff) = &mut self.backoff
            && backoff.is_pausing
        {
            backoff.is_pausing = false;
        } else if let Err(error) = self.receive(input, journal) {
            return Ok(self.on_store_error(error, now));
        }
        if let Waiting::Store(StoreRequest::Commit { commit, .. }) = &mut self.waiting {
            journal.reindex_if_late(&mut commit.prepared, now);
        }
        Ok(match &self.waiting {
            Waiting::Store(request) => request.action(journal),
            _ => self.run_job(journal, now),
        })
    }

    /// Has `listener` told of each [`Fact`] as it comes about, from within [`Machine::advance`]. A driver makes its
    /// metrics from them.
    #[must_use]
    pub fn reporting_to(mut self, listener: fn(Fact)) -> Self {
        self.memo.listener = Some(listener);
        self
    }

    /// Passes something to the transports with each request of this operation, unless a call brings
    /// [its own](crate::Call::attach).
    #[must_use]
    pub fn attach(mut self, attachment: Option<Attachment>) -> Self {
        self.memo.attachment = attachment;
        self
    }

    /// Goes on with the attachment of a call that another machine has begun.
    pub(crate) fn attach_to_call(mut self, attachment: Option<Attachment>) -> Self {
        self.memo.call_attachment = attachment;
        self
    }

    /// Tells a machine that waits for other processes that its driver hears of their
    /// [awaited commits](Commit::is_awaited), and then ends an [`Action::Sleep`] early. The machine polls less often.
    #[must_use]
    pub fn notified(mut self) -> Self {
        self.memo.is_notified = true;
        self
    }

    /// Confines an operator's machine to that person's [scope](Principal::in_scope), if they have one. Sessions,
    /// approvals and halts of any other are then not found. That does not confine an operation on the ledger as a whole,
    /// such as one on its key or its tools: refuse those with [`Principal::check_unconfined`].
    #[must_use]
    pub fn confined_as(mut self, person: &Principal) -> Self {
        self.memo.confinement = person.scope().map(Into::into);
        self
    }

    /// Has an inspection show the contents of files, which are sealed in the ledger, if the rules' key opens them.
    #[must_use]
    pub fn showing_contents(mut self, rules: &Rules) -> Self {
        self.memo.viewer = Some(Viewer { key: rules.sealing_key.clone(), reveals_secrets: false });
        self
    }

    /// Has an inspection show secrets too. It then fails if the rules' key does not open them.
    #[must_use]
    pub fn revealing_secrets(mut self, rules: &Rules) -> Self {
        self.memo.viewer = Some(Viewer { key: rules.sealing_key.clone(), reveals_secrets: true });
        self
    }

    /// For a new machine of a call or a plan, returns the tool's name and whether the tool changes anything. The name
    /// is safe to use as a metric's label: one that nothing offers is the agent's own text, and is not returned.
    pub fn tool(&self) -> Option<(&str, bool)> {
        self.job.tool()
    }

    /// Tells the machine that its caller has stopped waiting, and will never hear its answer. A mutation that takes
    /// effect is then recorded so that the caller's retry is refused with `already_applied`.
    pub fn abandon(&mut self) {
        self.memo.abandoned = true;
    }

    /// Says whether the machine has given its answer and has nothing left to do.
    pub fn is_finished(&self) -> bool {
        matches!(self.waiting, Waiting::Finished)
    }

    /// Says whether a driver must carry on now even if its caller has gone away. While this is
    /// false, dropping the machine leaves nothing half done.
    pub fn must_finish(&self) -> bool {
        match self.job.cancel_safety() {
            _ if self.is_finished() => false,
            CancelSafety::Safe => false,
            CancelSafety::IntentPending => {
                matches!(self.waiting, Waiting::Store(StoreRequest::Commit { .. } | StoreRequest::ResolveCommit(_)))
            }
            CancelSafety::Background | CancelSafety::OutcomePending => true,
        }
    }

    fn has_uncertain_commit(&self) -> bool {
        matches!(
            self.waiting,
            Waiting::Store(StoreRequest::Commit { is_uncertain: true, .. } | StoreRequest::ResolveCommit(_))
        )
    }

    fn accepts(&self, input: &Input) -> bool {
        let is_pausing = self.backoff.as_ref().is_some_and(|backoff| backoff.is_pausing);
        match &self.waiting {
            Waiting::Store(request) if !is_pausing => request.accepts(input),
            Waiting::Read(_) | Waiting::Dispatch(_) => matches!(input, Input::Reply(_) | Input::Silence),
            Waiting::Store(_) | Waiting::Ready | Waiting::Finished => matches!(input, Input::Ready),
        }
    }

    /// Takes an input that fits. It leaves in `self.waiting` any request to the store that must come before the job's
    /// next run; after an error, that is the request to make again.
    fn receive(&mut self, input: Input, journal: &mut Journal) -> Result<(), Error> {
        let replies = &mut self.memo.replies;
        match (mem::replace(&mut self.waiting, Waiting::Ready), input) {
            (Waiting::Ready, _) => {}
            (Waiting::Read(_), Input::Reply(reply)) => {
                replies.deliver::<ReadReply>(reply.map(Into::into).map_err(CallError::of_read))
            }
            (Waiting::Read(waited), _) => replies.deliver::<ReadReply>(Err(CallError::timed_out(waited))),
            (Waiting::Dispatch(Some(intent)), Input::Reply(Err(error @ CallError::NotSent(_)))) => {
                replies.deliver(DispatchReply::Unsent(Box::new(intent), error));
            }
            (Waiting::Dispatch(_), Input::Reply(reply)) => replies.deliver(DispatchReply::Ended(reply.map(Into::into))),
            (Waiting::Dispatch(_), _) => replies.deliver(DispatchReply::Silence),
            (Waiting::Store(request), Input::StoreError(error)) => self.receive_store_error(request, error, journal)?,
            (Waiting::Store(request), input) => self.receive_from_store(request, input, journal)?,
            (Waiting::Finished, _) => return Err(Error::impossible("a machine that has finished took an input")),
        }
        Ok(())
    }

    fn receive_from_store(&mut self, request: StoreRequest, input: Input, journal: &mut Journal) -> Result<(), Error> {
        let memo = &mut self.memo;
        match (request, input) {
            (StoreRequest::Commit { commit, .. }, Input::Ready) => self.land(commit, journal),
            (StoreRequest::ResolveCommit(commit), Input::Page(page)) => self.resolve_commit(commit, &page, journal)?,
            // The job's own commit was held back for this, so to the job it has conflicted.
            (StoreRequest::RequestYield(_), Input::Ready) => self.conflict(journal)?,
            (StoreRequest::Open, Input::Page(page)) => {
                self.catch_up(0, &page, journal)?;
                if let Some(after) = journal.snapshot_ahead(page.head) {
                    self.waiting = Waiting::Store(StoreRequest::Snapshot { after });
                }
            }
            (StoreRequest::Snapshot { after }, Input::Page(page)) => {
                if journal.skip_to_snapshot(after, &page) {
                    self.catch_up(after, &page, journal)?;
                } else {
                    self.waiting = Waiting::Store(StoreRequest::CatchUp { after: journal.head.count });
                }
            }
            (StoreRequest::CatchUp { after }, Input::Page(page)) => self.catch_up(after, &page, journal)?,
            (StoreRequest::Identity(session), Input::Page(page)) => {
                let identity = journal::identity(&session, &page)?;
                memo.identities.push((session, identity));
            }
            (StoreRequest::Record(key), Input::Record(record)) => memo.records.push((key, record)),
            (StoreRequest::Blob(mut assembly), Input::Blob(found)) => match assembly.add(found).transpose() {
                Some(whole) => memo.blobs.push((assembly.blob.digest, whole)),
                None => self.waiting = Waiting::Store(StoreRequest::Blob(assembly)),
            },
            (StoreRequest::Events { .. }, Input::Page(page)) => memo.replies.deliver(page),
            (StoreRequest::Scan { .. }, Input::Records(records)) => memo.replies.deliver(records),
            (StoreRequest::Sessions { .. }, Input::Sessions(sessions)) => memo.replies.deliver(sessions),
            _ => return Err(Error::impossible("a machine took an input that does not fit")),
        }
        Ok(())
    }

    fn receive_store_error(
        &mut self,
        request: StoreRequest,
        error: StoreError,
        journal: &Journal,
    ) -> Result<(), Error> {
        let again = match (request, &error) {
            (StoreRequest::Commit { commit, is_uncertain: true }, StoreError::Conflict) => {
                self.waiting = Waiting::Store(StoreRequest::ResolveCommit(commit));
                return Ok(());
            }
            (StoreRequest::Commit { .. } | StoreRequest::RequestYield(_), StoreError::Conflict) => {
                return self.conflict(journal);
            }
            (StoreRequest::Commit { commit, .. }, StoreError::Uncertain(_)) => {
                StoreRequest::Commit { commit, is_uncertain: true }
            }
            (request, _) => request,
        };
        self.waiting = Waiting::Store(again);
        Err(error.into())
    }

    fn catch_up(&mut self, after: u64, page: &Page, journal: &mut Journal) -> Result<(), Error> {
        if journal.catch_up(after, page)? {
            self.memo.caught_up = true;
        } else {
            self.waiting = Waiting::Store(StoreRequest::CatchUp { after: journal.head.count });
        }
        Ok(())
    }

    /// Finds out from the link at a commit's position whether that commit is what is there.
    fn resolve_commit(&mut self, commit: JobCommit, page: &Page, journal: &mut Journal) -> Result<(), Error> {
        let ours = commit.prepared.commit.append.as_ref().and_then(|append| Append::split(&append.lines).next());
        if ours.is_none() || page.events.first().map(Vec::as_slice) != ours {
            return self.conflict(journal);
        }
        let after = commit.prepared.after.count;
        self.land(commit, journal);
        // The job must see what others have written on top of it meanwhile, before it dispatches.
        journal.catch_up(after, page)?;
        Ok(())
    }

    fn land(&mut self, JobCommit { prepared, intent }: JobCommit, journal: &mut Journal) {
        self.memo.replies.deliver_commit(CommitStatus::Landed, intent);
        self.memo.conflicts = 0;
        self.backoff = None;
        if let Some(listener) = self.memo.listener {
            for fact in prepared.entries.iter().filter_map(|entry| Fact::of(&entry.event)) {
                listener(fact);
            }
        }
        if draft::names_contents(&prepared.entries) {
            self.memo.last_sweep = None;
        }
        let commit = journal.land(prepared);
        // What the job has just written, it need not read back.
        let changes = Arc::try_unwrap(commit).map_or_else(|held| held.records.clone(), |commit| commit.records);
        self.memo.records.clear();
        for change in changes {
            if let Write::Put(record) = change.write {
                self.memo.records.push((change.key, Some(record)));
            }
        }
    }

    fn conflict(&mut self, journal: &Journal) -> Result<(), Error> {
        self.memo.replies.deliver_commit(CommitStatus::Conflicted, None);
        self.memo.records.clear();
        self.memo.conflicts = self.memo.conflicts.saturating_add(1);
        self.waiting = Waiting::Store(StoreRequest::CatchUp { after: journal.head.count });
        if self.memo.conflicts > CONFLICTS_MAX {
            let message = format!(
                "other writers got to session {} first {CONFLICTS_MAX} times in a row; try again",
                journal.session
            );
            return Err(Error::new(Code::StoreUnavailable, message));
        }
        Ok(())
    }

    /// Tries again where giving up would leave the ledger short of the truth, and otherwise fails. If the store stays
    /// down for longer than the caller is to wait, the caller is answered and the tries go on in the background.
    fn on_store_error(&mut self, error: Error, now: Timestamp) -> Action<T> {
        let cancel_safety = self.job.cancel_safety();
        let must_retry = cancel_safety == CancelSafety::OutcomePending || self.has_uncertain_commit();
        if error.code() != Code::StoreUnavailable || !must_retry {
            return self.fail(error);
        }
        let backoff = self.backoff.get_or_insert(Backoff { since: now, slept: Duration::ZERO, is_pausing: false });
        // Both measures count, so that neither a slow store nor a clock that steps back prolongs the wait.
        let has_timed_out = backoff.slept.max(backoff.since.until(now)) >= self.store_retry_timeout;
        if has_timed_out && cancel_safety == CancelSafety::Safe {
            return self.fail(error);
        }
        backoff.is_pausing = true;
        if has_timed_out && !self.memo.answered {
            self.memo.answered = true;
            return Action::Answer(self.job.fail(error));
        }
        let mut pause = backoff.slept.clamp(PAUSE_MIN, PAUSE_MAX);
        if !has_timed_out {
            pause = pause.min(self.store_retry_timeout - backoff.slept);
        }
        backoff.slept += pause;
        Action::Sleep(pause)
    }

    fn run_job(&mut self, journal: &mut Journal, now: Timestamp) -> Action<T> {
        let mut cx = Cx::new(journal, now, &mut self.memo);
        let progress = self.job.run(&mut cx);
        let need = match (progress, cx.take_need()) {
            (Poll::Ready(Ok(output)), None) => return self.answer(Ok(output)),
            (Poll::Ready(Err(error)), None) => return self.fail(error),
            (Poll::Pending, Some(Need::Commit { mut draft, intent })) => {
                let mut may_commit =
                    if self.job.is_call() { Poll::Ready(Ok(())) } else { cx.request_yield_if_starved() };
                if matches!(may_commit, Poll::Ready(Ok(()))) {
                    may_commit = cx.guard_blobs(&mut draft);
                }
                match may_commit {
                    Poll::Ready(Ok(())) => Some(Need::Commit { draft, intent }),
                    Poll::Ready(Err(error)) => return self.fail(error),
                    // The commit is dropped, and the job will draft it again.
                    Poll::Pending => {
                        cx.memo.replies.deliver_commit(CommitStatus::Conflicted, None);
                        cx.take_need()
                    }
                }
            }
            (Poll::Pending, need) => need,
            (Poll::Ready(_), Some(_)) => return self.fail(Error::impossible("a job ended with a request unsent")),
        };
        match need {
            Some(need) => self.act_on(need, journal, now),
            None => self.fail(Error::impossible("a job waits for a reply that will never come")),
        }
    }

    fn act_on(&mut self, need: Need, journal: &mut Journal, now: Timestamp) -> Action<T> {
        let request = match need {
            Need::AnswerWithError(error) => return self.answer(Err(error)),
            Need::Turn => {
                self.memo.has_turn = true;
                return Action::Turn;
            }
            Need::Sleep(pause) => {
                self.memo.records.clear();
                self.memo.caught_up = false;
                return Action::Sleep(pause);
            }
            Need::Read(request, wait) => {
                self.waiting = Waiting::Read(wait);
                return Action::Read(request, wait);
            }
            Need::Dispatch(intent, wait) => {
                let request = intent.request.clone();
                self.waiting = Waiting::Dispatch(Some(intent));
                return Action::Dispatch(request, wait);
            }
            Need::Await(wait) => {
                self.waiting = Waiting::Dispatch(None);
                return Action::Await(wait);
            }
            Need::Commit { draft, intent } => {
                let commit = JobCommit { prepared: journal.prepare(draft, now), intent };
                StoreRequest::Commit { commit, is_uncertain: false }
            }
            Need::RequestYield(change) => {
                StoreRequest::RequestYield(Arc::new(Commit { at: now, records: vec![change], ..Commit::default() }))
            }
            Need::CatchUp(Opening::FromSnapshot) if journal.head.count == 0 => StoreRequest::Open,
            Need::CatchUp(_) => StoreRequest::CatchUp { after: journal.head.count },
            Need::Events { session, after, limit } => StoreRequest::Events { session, after, limit },
            Need::Identity(session) => StoreRequest::Identity(session),
            Need::Record(key) => StoreRequest::Record(key),
            Need::Scan { prefix, after } => StoreRequest::Scan { prefix, after },
            Need::Blob(blob) => StoreRequest::Blob(Box::new(Assembly::new(blob))),
            Need::Sessions { after } => StoreRequest::Sessions { after },
        };
        let action = request.action(journal);
        self.waiting = Waiting::Store(request);
        action
    }

    fn answer(&mut self, answer: Result<T, Error>) -> Action<T> {
        if self.job.cancel_safety() == CancelSafety::Safe {
            self.waiting = Waiting::Finished;
        }
        if !self.memo.answered {
            self.memo.answered = true;
            return Action::Answer(answer);
        }
        // The caller has had its answer. If the job has more to do, an empty pause has the driver run it on.
        if self.is_finished() { Action::Stop } else { Action::Sleep(Duration::ZERO) }
    }

    fn fail(&mut self, error: Error) -> Action<T> {
        self.waiting = Waiting::Finished;
        if self.memo.answered {
            return Action::Stop;
        }
        self.memo.answered = true;
        Action::Answer(self.job.fail(error))
    }
}

impl StoreRequest {
    fn action<T>(&self, journal: &Journal) -> Action<T> {
        let events = |session: &SessionId, after, limit| Action::Events { session: session.clone(), after, limit };
        match self {
            Self::Commit { commit, .. } => Action::Commit(commit.prepared.commit.clone()),
            Self::RequestYield(commit) => Action::Commit(commit.clone()),
            Self::ResolveCommit(commit) => events(&journal.session, commit.prepared.after.count, LINKS_PER_PAGE),
            Self::Open => events(&journal.session, 0, LINKS_PER_PAGE),
            Self::Snapshot { after } | Self::CatchUp { after } => events(&journal.session, *after, LINKS_PER_PAGE),
            Self::Events { session, after, limit } => events(session, *after, *limit),
            Self::Identity(session) => events(session, 0, 1),
            Self::Record(key) => Action::Record(key.clone()),
            Self::Scan { prefix, after } => Action::Scan { prefix, after: after.clone(), limit: PAGE_SIZE },
            Self::Blob(assembly) => Action::Blob(assembly.wanted()),
            Self::Sessions { after } => Action::Sessions { after: after.clone(), limit: PAGE_SIZE },
        }
    }

    fn accepts(&self, input: &Input) -> bool {
        matches!(
            (self, input),
            (_, Input::StoreError(_))
                | (Self::Commit { .. } | Self::RequestYield(_), Input::Ready)
                | (
                    Self::ResolveCommit(_)
                        | Self::Open
                        | Self::Snapshot { .. }
                        | Self::CatchUp { .. }
                        | Self::Events { .. }
                        | Self::Identity(_),
                    Input::Page(_)
                )
                | (Self::Record(_), Input::Record(_))
                | (Self::Scan { .. }, Input::Records(_))
                | (Self::Blob(_), Input::Blob(_))
                | (Self::Sessions { .. }, Input::Sessions(_))
        )
    }
}

impl<T> fmt::Debug for Machine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
