//! Runs a job against a store that other processes write to, and that may fail.
//!
//! A job only ever hears that its draft landed, or that it should decide again. Conflicts, catching
//! up, commits of uncertain fate and retries are all settled here.

mod action;
mod fairness;
mod job;
mod journal;
mod reader;
mod scan;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

pub use self::action::{Action, Input};
use self::job::Memo;
pub(crate) use self::job::{CancelSafety, Cx, Draft, Job, Slot, Suspend};
pub use self::journal::Journal;
use self::journal::PreparedCommit;
pub(crate) use self::journal::read as read_event;
pub(crate) use self::reader::Reader;
pub(crate) use self::scan::Scan;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::BlobRef;
use crate::model::call_error::CallError;
use crate::model::store::{Append, Commit, StoreError, Write};
use crate::session::fact::Fact;

const PAGE_SIZE: usize = 512;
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

/// Proof that a draft is in the store. It is not `Clone`: one commit permits one dispatch,
/// and it comes back only if that call provably never left.
#[derive(Debug)]
pub(crate) struct Durable(());

/// What the next input is about.
#[derive(Debug)]
enum Waiting {
    /// Something that is the job's business, or nothing.
    Job,
    Read(Duration),
    Dispatch(Durable),
    /// With `doubt`, an earlier try of this same commit may have landed.
    Commit {
        prepared: PreparedCommit,
        doubt: bool,
    },
    /// A commit in doubt conflicted, perhaps with itself. The event in its place tells.
    ResolvingCommit(PreparedCommit),
    RequestYield(Arc<Commit>),
    CatchUp(u64),
    Events(SessionId, u64, usize),
    Identity(SessionId),
    Record(String),
    Scan(&'static str, Option<String>),
    Blob(BlobRef),
    Sessions(Option<SessionId>),
    Finished,
}

/// A run of store failures that the machine is sitting out.
#[derive(Debug)]
struct Backoff {
    since: Timestamp,
    slept: Duration,
    /// The next input only says that a pause is over.
    pausing: bool,
}

impl<T> Machine<T> {
    pub(crate) fn new(job: impl Job<Output = T> + 'static, limits: &Limits) -> Self {
        Self {
            job: Box::new(job),
            memo: Memo::default(),
            waiting: Waiting::Job,
            store_retry_timeout: limits.store_patience,
            backoff: None,
        }
    }

    /// Takes what came of the last action, and returns the next. The first input is [`Input::Ready`].
    pub fn advance(&mut self, journal: &mut Journal, now: Timestamp, input: Input) -> Action<T> {
        if self.backoff.as_mut().is_some_and(|backoff| mem::take(&mut backoff.pausing)) {
            return self.request(journal);
        }
        let waiting = mem::replace(&mut self.waiting, Waiting::Job);
        match self.absorb(waiting, input, journal) {
            Ok(()) if matches!(self.waiting, Waiting::Job) => self.run(journal, now),
            Ok(()) => self.request(journal),
            Err(error) => self.on_store_error(error, now),
        }
    }

    /// Has `listener` told of each [`Fact`] as it comes about, from within [`Machine::advance`].
    #[must_use]
    #[doc(hidden)]
    pub fn reporting_to(mut self, listener: fn(Fact)) -> Self {
        self.memo.listener = Some(listener);
        self
    }

    /// For a new machine of a call or a plan, returns the tool and whether it changes anything. A name
    /// that nothing offers is the agent's own text, and is not returned.
    #[doc(hidden)]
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
            CancelSafety::Nothing => false,
            CancelSafety::Intent => self.in_doubt() || matches!(self.waiting, Waiting::Commit { .. }),
            CancelSafety::Work | CancelSafety::Outcome => true,
        }
    }

    fn in_doubt(&self) -> bool {
        matches!(self.waiting, Waiting::Commit { doubt: true, .. } | Waiting::ResolvingCommit(_))
    }

    /// Leaves in `self.waiting` what is to be asked next; on an error, what is to be asked again.
    fn absorb(&mut self, waiting: Waiting, input: Input, journal: &mut Journal) -> Result<(), Error> {
        match (waiting, input) {
            (Waiting::Finished, _) => self.waiting = Waiting::Finished,
            (Waiting::Job | Waiting::Dispatch(_), Input::Ready) => {}
            (Waiting::Read(waited), Input::Silence) => {
                self.memo.input = Some(Input::Reply(Err(CallError::silent(waited))))
            }
            (Waiting::Read(_), Input::Reply(reply)) => {
                self.memo.input = Some(Input::Reply(reply.map_err(CallError::of_read)))
            }
            (Waiting::Dispatch(durable), input @ Input::Reply(Err(CallError::NotSent(_)))) => {
                self.memo.unspent = Some(durable);
                self.memo.input = Some(input);
            }
            (Waiting::Job | Waiting::Dispatch(_), input @ (Input::Reply(_) | Input::Silence))
            | (Waiting::Events(..), input @ Input::Page(_))
            | (Waiting::Scan(..), input @ Input::Records(_))
            | (Waiting::Sessions(_), input @ Input::Sessions(_)) => self.memo.input = Some(input),
            (Waiting::Record(key), Input::Record(record)) => self.memo.records.push((key, record)),
            (Waiting::Identity(session), Input::Page(page)) => {
                let identity = journal::identity(&session, &page)?;
                self.memo.identities.push((session, identity));
            }
            (Waiting::Blob(blob), Input::Blob(found)) => self.memo.blobs.push((blob.digest, blob.check(found))),
            (Waiting::CatchUp(after), Input::Page(page)) => {
                if journal.catch_up(after, &page)? {
                    self.memo.caught_up = true
                } else {
                    self.waiting = Waiting::CatchUp(journal.head.count)
                }
            }

            (Waiting::Commit { prepared, .. }, Input::Ready) => self.land(prepared, journal),
            (Waiting::Commit { prepared, doubt: true }, Input::StoreError(StoreError::Conflict)) => {
                self.waiting = Waiting::ResolvingCommit(prepared)
            }
            (Waiting::Commit { .. }, Input::StoreError(StoreError::Conflict)) => self.conflict(journal)?,
            (Waiting::Commit { prepared, .. }, Input::StoreError(error @ StoreError::Uncertain(_))) => {
                self.waiting = Waiting::Commit { prepared, doubt: true };
                return Err(error.into());
            }
            (Waiting::ResolvingCommit(prepared), Input::Page(page)) => {
                let ours = prepared.commit.append.iter().flat_map(|append| Append::split(&append.lines)).next();
                if ours.is_some() && page.events.first().map(Vec::as_slice) == ours {
                    // The job must see what others have written on top of it meanwhile, before it dispatches.
                    let after = prepared.after.count;
                    self.land(prepared, journal);
                    journal.catch_up(after, &page)?;
                } else {
                    self.conflict(journal)?
                }
            }

            (Waiting::RequestYield(_), Input::Ready | Input::StoreError(StoreError::Conflict)) => {
                self.conflict(journal)?
            }

            (waiting, Input::StoreError(error)) => {
                self.waiting = waiting;
                return Err(error.into());
            }
            _ => {
                return Err(Error::new(
                    Code::InvalidRequest,
                    "the driver's input does not fit the machine's last action; see `Action`",
                ));
            }
        }
        Ok(())
    }

    fn land(&mut self, prepared: PreparedCommit, journal: &mut Journal) {
        self.memo.commit_proof = Some(Durable(()));
        self.memo.conflicts = 0;
        self.backoff = None;
        if let Some(listener) = self.memo.listener {
            prepared.entries.iter().filter_map(|entry| Fact::of(&entry.event)).for_each(listener);
        }
        let commit = journal.land(prepared);
        // What the job has just written, it need not read back.
        let changes = Arc::try_unwrap(commit).map_or_else(|held| held.records.clone(), |commit| commit.records);
        self.memo.records.clear();
        self.memo.records.extend(changes.into_iter().filter_map(|change| match change.write {
            Write::Put(record) => Some((change.key, Some(record))),
            Write::Keep | Write::Delete => None,
        }));
    }

    fn conflict(&mut self, journal: &Journal) -> Result<(), Error> {
        self.memo.records.clear();
        self.memo.conflicts = self.memo.conflicts.saturating_add(1);
        self.waiting = Waiting::CatchUp(journal.head.count);
        if self.memo.conflicts > CONFLICTS_MAX {
            let message = format!(
                "other writers got to session {} first {CONFLICTS_MAX} times in a row; try again",
                journal.session
            );
            return Err(Error::new(Code::StoreUnavailable, message));
        }
        Ok(())
    }

    /// Tries again where giving up would leave the ledger short of the truth, and otherwise fails.
    fn on_store_error(&mut self, error: Error, now: Timestamp) -> Action<T> {
        let cancel_safety = self.job.cancel_safety();
        if error.code() != Code::StoreUnavailable || !(cancel_safety == CancelSafety::Outcome || self.in_doubt()) {
            return self.fail(error);
        }
        let backoff = self.backoff.get_or_insert(Backoff { since: now, slept: Duration::ZERO, pausing: false });
        // Both measures count, so that neither a slow store nor a clock that steps back prolongs the wait.
        let patient = backoff.slept.max(backoff.since.until(now)) < self.store_retry_timeout;
        if !patient && cancel_safety == CancelSafety::Nothing {
            return self.fail(error);
        }
        backoff.pausing = true;
        if patient || mem::replace(&mut self.memo.answered, true) {
            let pause = backoff.slept.clamp(PAUSE_MIN, PAUSE_MAX);
            let pause = if patient { pause.min(self.store_retry_timeout - backoff.slept) } else { pause };
            backoff.slept += pause;
            return Action::Sleep(pause);
        }
        Action::Answer(self.job.fail(error))
    }

    fn fail(&mut self, error: Error) -> Action<T> {
        self.waiting = Waiting::Finished;
        if mem::replace(&mut self.memo.answered, true) { Action::Stop } else { Action::Answer(self.job.fail(error)) }
    }

    fn run(&mut self, journal: &mut Journal, now: Timestamp) -> Action<T> {
        let Journal { session, head, state, entropy, unhalted, throttle_counter } = journal;
        let mut cx = Cx { session, state, head: *head, now, entropy, unhalted, throttle_counter, memo: &mut self.memo };
        let halt = match self.job.run(&mut cx) {
            Err(commit @ Suspend::Commit(_)) if !self.job.is_call() => cx.request_yield().err().unwrap_or(commit),
            Err(halt) => halt,
            Ok(output) => return self.answer(Ok(output)),
        };
        self.waiting = match halt {
            Suspend::Fail(error) => return self.fail(error),
            Suspend::Answer(error) => return self.answer(Err(error)),
            Suspend::Dispatch(durable, request, wait) => {
                self.waiting = Waiting::Dispatch(durable);
                return Action::Dispatch(request, wait);
            }
            Suspend::Await(wait) => return Action::Await(wait),
            Suspend::Turn => {
                self.memo.has_turn = true;
                return Action::Turn;
            }
            Suspend::Read(request, wait) => {
                self.waiting = Waiting::Read(wait);
                return Action::Read(request, wait);
            }
            Suspend::Sleep(pause) => {
                self.memo.records.clear();
                self.memo.caught_up = false;
                return Action::Sleep(pause);
            }
            Suspend::Commit(draft) => Waiting::Commit { prepared: journal.prepare(draft, now), doubt: false },
            Suspend::RequestYield(change) => {
                Waiting::RequestYield(Arc::new(Commit { at: now, records: vec![change], ..Commit::default() }))
            }
            Suspend::CatchUp => Waiting::CatchUp(journal.head.count),
            Suspend::Events(session, after) => Waiting::Events(session, after, PAGE_SIZE),
            Suspend::FirstEvent(session) => Waiting::Events(session, 0, 1),
            Suspend::Identity(session) => Waiting::Identity(session),
            Suspend::Record(key) => Waiting::Record(key),
            Suspend::Scan(prefix, after) => Waiting::Scan(prefix, after),
            Suspend::Blob(blob) => Waiting::Blob(blob),
            Suspend::Sessions(after) => Waiting::Sessions(after),
        };
        self.request(journal)
    }

    fn answer(&mut self, answer: Result<T, Error>) -> Action<T> {
        if self.job.cancel_safety() == CancelSafety::Nothing {
            self.waiting = Waiting::Finished;
        }
        if !self.memo.answered {
            self.memo.answered = true;
            return Action::Answer(answer);
        }
        if self.is_finished() { Action::Stop } else { Action::Sleep(Duration::ZERO) }
    }

    /// Returns the request to the store that the machine is waiting on.
    fn request(&self, journal: &Journal) -> Action<T> {
        let events = |session: &SessionId, after, limit| Action::Events { session: session.clone(), after, limit };
        match &self.waiting {
            Waiting::Commit { prepared, .. } => Action::Commit(prepared.commit.clone()),
            Waiting::RequestYield(commit) => Action::Commit(commit.clone()),
            Waiting::ResolvingCommit(prepared) => events(&journal.session, prepared.after.count, PAGE_SIZE),
            Waiting::CatchUp(after) => events(&journal.session, *after, PAGE_SIZE),
            Waiting::Events(session, after, limit) => events(session, *after, *limit),
            Waiting::Identity(session) => events(session, 0, 1),
            Waiting::Record(key) => Action::Record(key.clone()),
            Waiting::Scan(prefix, after) => Action::Scan { prefix, after: after.clone(), limit: PAGE_SIZE },
            Waiting::Blob(blob) => Action::Blob(blob.digest),
            Waiting::Sessions(after) => Action::Sessions { after: after.clone(), limit: PAGE_SIZE },
            Waiting::Job | Waiting::Read(_) | Waiting::Dispatch(_) | Waiting::Finished => Action::Stop,
        }
    }
}

impl<T> fmt::Debug for Machine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
