//! One process's view of one session: the end of its chain, and the state folded up to there.

use std::sync::Arc;

use super::Draft;
use crate::base::error::{Code, Error};
use crate::base::id::{Entropy, SessionId};
use crate::base::time::Timestamp;
use crate::ledger::event::Identity;
use crate::ledger::{self, Entry, Envelope, Event, Writer};
use crate::model::store::{Commit, Head, Page};
use crate::session::reliability::ThrottleCounter;
use crate::session::state::State;

/// What a process knows of a session. All of the session's machines in that process share it.
///
/// It may lag behind the store. That is safe, because each decision is committed at the head that
/// it was made on: a stale one conflicts, the journal catches up, and the decision is made again.
#[derive(Debug)]
pub struct Journal {
    pub(super) session: SessionId,
    pub(super) head: Head,
    pub(super) state: State,
    pub(super) entropy: Entropy,
    /// The version of the record of halts that last left this session free, unless it is halted.
    pub(super) unhalted: Option<u64>,
    pub(super) throttle_counter: ThrottleCounter,
}

/// A draft, chained to a head and ready for the store.
#[derive(Debug)]
pub(super) struct PreparedCommit {
    pub(super) commit: Arc<Commit>,
    pub(super) after: Head,
    end: Head,
    pub(super) entries: Vec<Entry>,
}

impl Journal {
    /// Makes the journal of a session that does not exist yet, with a new id.
    ///
    /// Every id and nonce comes from `seed`, which must be secret and used only once.
    pub fn new(seed: [u8; 32]) -> Self {
        let mut entropy = Entropy::new(seed);
        let session = SessionId::generate(&mut entropy);
        Self {
            session,
            head: Head::default(),
            state: State::default(),
            entropy,
            unhalted: Some(0),
            throttle_counter: ThrottleCounter::default(),
        }
    }

    /// Makes the journal of an existing session. A machine reads its events when it needs them.
    pub fn of(session: SessionId, seed: [u8; 32]) -> Self {
        Self { session, ..Self::new(seed) }
    }

    /// Returns the session's id.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    pub(super) fn prepare(&mut self, draft: Draft, at: Timestamp) -> PreparedCommit {
        let Draft { entries, records, blobs, passthrough } = draft;
        let identity = match entries.first().map(|entry| &entry.event) {
            Some(Event::SessionStarted(started)) => &started.identity,
            _ => &self.state.identity,
        };
        let writer = Writer { session: &self.session, set_hash: &identity.set_hash, head: self.head, at, passthrough };
        let append = (!entries.is_empty()).then(|| writer.write(&entries, &mut self.entropy));
        let end = append.as_ref().map_or(self.head, |append| append.head);
        PreparedCommit { commit: Arc::new(Commit { at, append, records, blobs }), after: self.head, end, entries }
    }

    /// Applies a commit that the store has taken, unless another machine has read it back already, and returns it.
    pub(super) fn land(&mut self, prepared: PreparedCommit) -> Arc<Commit> {
        let seen = self.head.count.saturating_sub(prepared.after.count);
        if self.head.count < prepared.end.count {
            prepared
                .entries
                .into_iter()
                .skip(seen as usize)
                .for_each(|entry| self.state.apply(entry, prepared.commit.at));
            self.head = prepared.end;
        }
        prepared.commit
    }

    /// Applies a page of the events that follow the first `after`. Returns whether it was the last.
    pub(super) fn catch_up(&mut self, after: u64, page: &Page) -> Result<bool, Error> {
        let seen = (self.head.count - after) as usize;
        for event in page.events.iter().skip(seen) {
            let (head, entry) = read(&self.session, self.head, event)?;
            if let Some((entry, at)) = entry {
                self.state.apply(entry, at);
            }
            self.head = head;
        }
        let read_to = after + page.events.len() as u64;
        let stalled = page.events.is_empty() && after < page.head.count;
        if stalled || read_to > page.head.count || (self.head.count == page.head.count && self.head != page.head) {
            return Err(Error::integrity(format_args!(
                "session {} does not end where its last commit did",
                self.session
            )));
        }
        Ok(self.head.count >= page.head.count)
    }
}

/// Reads whose a session is from the first page of its events.
pub(super) fn identity(session: &SessionId, page: &Page) -> Result<Identity, Error> {
    let first = page.events.first().map(|event| read(session, Head::default(), event)).transpose()?;
    match first {
        Some((_, Some((Entry { event: Event::SessionStarted(started), .. }, _)))) => Ok(started.identity),
        _ => Err(Error::integrity(format_args!("a record names session {session}, whose start is missing"))),
    }
}

/// Reads the event that follows `head`. Nothing is ever decided on a chain that does not hold.
pub(crate) fn read(session: &SessionId, head: Head, event: &[u8]) -> Result<(Head, Option<(Entry, Timestamp)>), Error> {
    let position = head.count + 1;
    let broken = |why| Error::integrity(format_args!("event {position} of session {session} is broken: {why}"));
    let envelope = Envelope::parse(event).map_err(broken)?;
    if !envelope.follows(head) || !envelope.belongs_to(session) {
        return Err(broken("it does not follow the event before it".into()));
    }
    envelope.check_format().map_err(|why| {
        Error::new(Code::LedgerIntegrityError, format!("event {position} of session {session} cannot be read: {why}"))
    })?;
    let at = Timestamp::parse(envelope.at).ok_or_else(|| broken("its time cannot be read".into()))?;
    Ok((ledger::extend(head, event), envelope.entry().map_err(broken)?.map(|entry| (entry, at))))
}
