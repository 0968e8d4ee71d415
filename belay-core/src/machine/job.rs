//! The inside of a machine: a job that decides, and what it may ask for.
//!
//! A job is run again after every action. Asking for a record or a blob returns it if the machine
//! has it, and otherwise suspends the job with `?` until it has. So a decision reads from top to
//! bottom, and is always made on the session's state as it is now.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Durable, Input};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{Entropy, SessionId};
use crate::base::json;
use crate::base::time::Timestamp;
use crate::ledger::event::Identity;
use crate::ledger::{BlobRef, Entry, Event, Payload, Stored};
use crate::model::call_error::CallError;
use crate::model::store::{Blob, Change, Head, Record, Write};
use crate::model::tool::Request;
use crate::session::fact::Fact;
use crate::session::reliability::ThrottleCounter;
use crate::session::rules::Rules;
use crate::session::secret::SealingKey;
use crate::session::state::State;

pub(crate) trait Job: Send {
    type Output;

    /// Goes as far as it can without I/O.
    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Self::Output, Suspend>;

    /// Says what would be lost if the machine ended now.
    fn cancel_safety(&self) -> CancelSafety {
        CancelSafety::Nothing
    }

    /// Says whether this is an agent's call, which yields to operators and never asks them to.
    fn is_call(&self) -> bool {
        false
    }

    /// Returns the tool that an agent has asked for, if it is known, and whether it changes anything.
    fn tool(&self) -> Option<(&str, bool)> {
        None
    }

    /// Says what the caller is told when the job cannot go on.
    fn fail(&mut self, error: Error) -> Result<Self::Output, Error> {
        Err(error)
    }
}

/// What would be left half done if a job's machine were dropped now.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum CancelSafety {
    /// It is cancel-safe.
    Nothing,
    /// An intent is on its way to the store. If it gets there, an outcome must follow.
    Intent,
    /// Work that runs on without its caller, but that a failing store ends.
    Work,
    /// Something happened in the world, and is tried for as long as it takes to record it.
    Outcome,
}

/// Why a job stopped short of its output.
#[derive(Debug)]
pub(crate) enum Suspend {
    Turn,
    Read(Request, Duration),
    /// The only way to a tool that changes something, and it takes proof of a commit.
    Dispatch(Durable, Request, Duration),
    Await(Duration),
    /// The job is run again whether this landed or conflicted; [`Cx::take_commit_proof`] says which.
    Commit(Draft),
    /// Asks the session's agent to pause. To the job this is like a commit that conflicted.
    RequestYield(Change),
    CatchUp,
    Events(SessionId, u64),
    FirstEvent(SessionId),
    /// See [`Cx::identity_of`].
    Identity(SessionId),
    Record(String),
    Scan(&'static str, Option<String>),
    Blob(BlobRef),
    Sessions(Option<SessionId>),
    Sleep(Duration),
    /// Answers with an error. Like after any answer, the job goes on unless it is cancel-safe.
    Answer(Error),
    Fail(Error),
}

impl From<Error> for Suspend {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

/// Events and changes that are committed together.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(super) entries: Vec<Entry>,
    pub(crate) records: Vec<Change>,
    pub(crate) blobs: Vec<Blob>,
    /// The step whose events are marked `unsafe_passthrough`; 0 for those of a plan, which have no step.
    pub(crate) passthrough: Option<u64>,
}

impl Draft {
    pub(crate) fn push(&mut self, step: impl Into<Option<u64>>, event: impl Into<Event>) {
        self.entries.push(Entry { step: step.into(), event: event.into() });
    }

    pub(crate) fn push_first(&mut self, step: Option<u64>, event: impl Into<Event>) {
        self.entries.insert(0, Entry { step, event: event.into() });
    }

    pub(crate) fn push_before_last(&mut self, step: Option<u64>, event: impl Into<Event>) {
        self.entries.insert(self.entries.len().saturating_sub(1), Entry { step, event: event.into() });
    }

    pub(crate) fn of(step: impl Into<Option<u64>>, event: impl Into<Event>) -> Self {
        let mut draft = Self::default();
        draft.push(step, event);
        draft
    }

    pub(crate) fn store(&mut self, payload: &Payload) -> Stored {
        payload.store(&mut self.blobs)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Event) -> bool) {
        self.entries.retain(|entry| keep(&entry.event));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// What a machine has learnt for its job.
#[derive(Debug, Default)]
pub(super) struct Memo {
    pub(super) records: Vec<(String, Option<Record>)>,
    /// See [`Cx::sole_attempt`].
    sole_attempt: Option<(u64, u64)>,
    pub(super) blobs: Vec<(Digest, Result<Vec<u8>, Error>)>,
    pub(super) input: Option<Input>,
    pub(super) commit_proof: Option<Durable>,
    /// The proof that the last dispatch took, if that call provably never left.
    pub(super) unspent: Option<Durable>,
    pub(super) listener: Option<fn(Fact)>,
    pub(super) has_turn: bool,
    pub(super) has_yielded: bool,
    /// How many conflicts it had had when it last queued for a shared record.
    pub(super) queued: Option<u32>,
    pub(super) caught_up: bool,
    pub(super) conflicts: u32,
    pub(super) answered: bool,
    /// The caller has stopped waiting.
    pub(super) abandoned: bool,
    pub(super) identities: Vec<(SessionId, Identity)>,
}

/// All that a job can see.
pub(crate) struct Cx<'a> {
    pub(crate) session: &'a SessionId,
    pub(crate) state: &'a State,
    pub(crate) head: Head,
    pub(crate) now: Timestamp,
    pub(crate) entropy: &'a mut Entropy,
    pub(crate) unhalted: &'a mut Option<u64>,
    pub(crate) throttle_counter: &'a mut ThrottleCounter,
    pub(super) memo: &'a mut Memo,
}

/// A record as it was read, and so the version that a change to it expects.
#[derive(Clone, Debug)]
pub(crate) struct Slot<T> {
    key: String,
    version: u64,
    pub(crate) value: Option<T>,
    pub(crate) expires: Option<Timestamp>,
}

impl Cx<'_> {
    pub(crate) fn turn(&self) -> Result<(), Suspend> {
        if self.memo.has_turn { Ok(()) } else { Err(Suspend::Turn) }
    }

    /// Brings the state up to date, once, and again after each sleep.
    pub(crate) fn catch_up(&self) -> Result<(), Suspend> {
        if !self.memo.caught_up {
            return Err(Suspend::CatchUp);
        }
        let unknown = || {
            Error::new(
                Code::SessionNotFound,
                format!("there is no session {} in this store; check the id and the store", self.session),
            )
        };
        if self.head.count == 0 { Err(unknown().into()) } else { Ok(()) }
    }

    /// Returns the proof that the job's last draft is in the store, once.
    pub(crate) fn take_commit_proof(&mut self) -> Option<Durable> {
        self.memo.commit_proof.take()
    }

    /// Returns the proof that the last dispatch took, if the transport says that the call never left.
    pub(crate) fn unspent(&mut self) -> Option<Durable> {
        self.memo.unspent.take()
    }

    pub(crate) fn report(&self, fact: Fact) {
        if let Some(listener) = &self.memo.listener {
            listener(fact);
        }
    }

    /// Says whether the caller has been answered, and so must not see anything new begin.
    pub(crate) fn answered(&self) -> bool {
        self.memo.answered
    }

    /// Says whether an answer that the job gave now would reach its caller.
    pub(crate) fn is_heard(&self) -> bool {
        !self.memo.answered && !self.memo.abandoned
    }

    /// Returns whose a session is, which may be another than this one.
    pub(crate) fn identity_of(&self, session: &SessionId) -> Result<&Identity, Suspend> {
        if session == self.session {
            return Ok(&self.state.identity);
        }
        let known = self.memo.identities.iter().find(|(known, _)| known == session);
        known.map(|(_, identity)| identity).ok_or_else(|| Suspend::Identity(session.clone()))
    }

    /// Takes the answer to the job's last call, scan or listing.
    pub(crate) fn input(&mut self) -> Option<Input> {
        self.memo.input.take()
    }

    /// Takes the answer to the job's last read.
    pub(crate) fn reply(&mut self) -> Option<Result<Value, CallError>> {
        match self.input() {
            Some(Input::Reply(reply)) => Some(reply.map(|reply| reply.result)),
            _ => None,
        }
    }

    pub(crate) fn record<T: DeserializeOwned>(&self, key: String) -> Result<Slot<T>, Suspend> {
        match self.memo.records.iter().find(|(known, _)| *known == key) {
            Some((_, record)) => Ok(Slot::read(key, record.as_ref())?),
            None => Err(Suspend::Record(key)),
        }
    }

    /// For a record that is nearly always absent: takes it to be so until a commit conflicts. The
    /// draft must [check](Slot::check) it.
    pub(crate) fn unlikely_record<T: DeserializeOwned>(&self, key: String) -> Result<Slot<T>, Suspend> {
        if self.has_conflicted() { self.record(key) } else { Ok(Slot::absent(key)) }
    }

    /// The step that the job has listed as the only doubt on its call, and the version that it gave that record.
    pub(crate) fn sole_attempt(&mut self) -> &mut Option<(u64, u64)> {
        &mut self.memo.sole_attempt
    }

    pub(crate) fn has_conflicted(&self) -> bool {
        self.memo.conflicts > 0
    }

    pub(crate) fn blob(&self, blob: &BlobRef) -> Result<&[u8], Suspend> {
        match self.memo.blobs.iter().find(|(digest, _)| *digest == blob.digest) {
            Some((_, bytes)) => bytes.as_deref().map_err(|error| error.clone().into()),
            None => Err(Suspend::Blob(*blob)),
        }
    }

    /// Suspends until the blobs of all these values are at hand. Each fetch starts a job afresh, so one
    /// that reads several fetches them all before it parses any.
    pub(crate) fn fetch<'s>(&self, values: impl IntoIterator<Item = &'s Stored>) -> Result<(), Suspend> {
        values.into_iter().filter_map(|stored| stored.blob.as_ref()).try_for_each(|blob| self.blob(blob).map(drop))
    }

    /// Returns a value as it may be shown, with its secrets redacted.
    pub(crate) fn load(&self, stored: &Stored) -> Result<Value, Suspend> {
        parse(match (&stored.inline, &stored.blob) {
            (Some(raw), _) => raw.bytes(),
            (None, Some(blob)) if blob.sealed => Stored::split(self.blob(blob)?).0,
            (None, Some(blob)) => self.blob(blob)?,
            (None, None) => b"null",
        })
    }

    /// Returns a value as it really was, for a tool, a comparison or the caller.
    pub(crate) fn reveal(&self, stored: &Stored, rules: &Rules) -> Result<Value, Suspend> {
        match stored.blob.filter(|blob| blob.sealed) {
            Some(blob) => parse(&SealingKey::open(rules.sealing_key.as_ref(), Stored::split(self.blob(&blob)?).1)?),
            None => self.load(stored),
        }
    }

    /// Frees the blobs that have been read.
    pub(crate) fn forget_blobs(&mut self) {
        self.memo.blobs.clear();
    }
}

fn parse(bytes: &[u8]) -> Result<Value, Suspend> {
    json::parse(bytes).map_err(|error| Error::integrity(format_args!("a stored value is not JSON ({error})")).into())
}

impl<T> Slot<T> {
    pub(crate) fn absent(key: String) -> Self {
        Self { key, version: 0, value: None, expires: None }
    }

    pub(crate) fn read(key: String, record: Option<&Record>) -> Result<Self, Error>
    where
        T: DeserializeOwned,
    {
        let Some(Record { version, value, expires }) = record else { return Ok(Self::absent(key)) };
        match serde_json::from_slice(value) {
            Ok(value) => Ok(Self { key, version: *version, value: Some(value), expires: *expires }),
            Err(error) => Err(Error::integrity(format_args!(
                "record {key} cannot be read ({error}), so it is damaged or needs a newer Belay"
            ))),
        }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Returns the version that was read, which is 0 for a record that is absent.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn check(self) -> Change {
        self.change(Write::Keep)
    }

    pub(crate) fn delete(self) -> Change {
        self.change(Write::Delete)
    }

    pub(crate) fn put(self, value: &T, expires: Option<Timestamp>, entropy: &mut Entropy) -> Change
    where
        T: Serialize,
    {
        self.change(Write::Put(Record { version: entropy.version(), value: json::to_vec(value), expires }))
    }

    fn change(self, write: Write) -> Change {
        Change { key: self.key, expected: self.version, write }
    }
}
