//! One process's view of one session: the end of its chain, and the state folded up to there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::activity;
use super::draft::Draft;
use crate::base::error::{Code, Error};
use crate::base::id::{Entropy, SessionId};
use crate::base::identity::Identity;
use crate::base::time::Timestamp;
use crate::ledger::event::StepErased;
use crate::ledger::{self, Entry, Event, Gaps, Link, LinkWriter};
use crate::model::store::{Append, Blob, Commit, Head, Page};
use crate::session::local::LocalState;
use crate::session::state_snapshot;

use crate::session::state::State;

/// A commit that is older than this when it is tried again is indexed anew.
const LATE: Duration = Duration::from_secs(20);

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
    pub(super) local: LocalState,
    /// The chain up to `head` has a link of format 2.
    has_format_2: bool,
    gaps: Gaps,
}

/// A draft, chained to a head and ready for the store.
#[derive(Debug)]
pub(super) struct PreparedCommit {
    pub(super) commit: Arc<Commit>,
    pub(super) after: Head,
    end: Head,
    pub(super) entries: Vec<Entry>,
    /// When a record of activity was last added for a late try. That record is the last in the commit.
    reindexed_at: Option<Timestamp>,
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
            local: LocalState::default(),
            has_format_2: false,
            gaps: Gaps::default(),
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
        let Draft { entries, mut records, mut blobs, removal, passthrough } = draft;
        // The values of one commit often share chunks.
        blobs.sort_by_key(Blob::digest);
        blobs.dedup_by_key(|blob| blob.digest());

        records.extend(activity::record(&self.session, self.head, &self.state, &entries, at, &mut self.entropy));
        let append = (!entries.is_empty()).then(|| self.write(&entries, passthrough, at));
        let is_awaited = entries.iter().any(|entry| entry.event.is_awaited());
        let end = append.as_ref().map_or(self.head, |append| append.head);
        PreparedCommit {
            commit: Arc::new(Commit { at, append, records, blobs, removal, is_awaited }),
            after: self.head,
            end,
            entries,
            reindexed_at: None,
        }
    }

    /// Call before a commit is tried again. If it is late, it gets a record of activity for the present time.
    pub(super) fn reindex_if_late(&mut self, prepared: &mut PreparedCommit, now: Timestamp) {
        let indexed_at = prepared.reindexed_at.unwrap_or(prepared.commit.at);
        if indexed_at.until(now) < LATE || prepared.commit.append.is_none() || prepared.after.count == 0 {
            return;
        }
        let records = &mut Arc::make_mut(&mut prepared.commit).records;
        if prepared.reindexed_at.replace(now).is_some() {
            records.pop();
        }
        records.push(activity::write(&self.session, prepared.after, &self.state.identity, now, &mut self.entropy));
    }

    /// Writes the link of these events. A snapshot of the state is a link of its own before it, so that each can be
    /// erased without the other.
    fn write(&mut self, entries: &[Entry], passthrough: Option<u64>, at: Timestamp) -> Append {
        let writer =
            LinkWriter { session: &self.session, head: self.head, at, passthrough, is_first: !self.has_format_2 };
        // The state before an erasure may still have what that removes.
        let is_erasure = entries.iter().any(|entry| matches!(entry.event, Event::DataErased(_)));
        let snapshot = state_snapshot::take_if_due(&self.session, &self.state, self.head.count).filter(|_| !is_erasure);
        let Some(snapshot) = snapshot else { return writer.write(entries, &mut self.entropy) };

        let first = writer.write(&[Entry { step: None, event: snapshot.into() }], &mut self.entropy);
        let second = LinkWriter { head: first.head, is_first: false, ..writer }.write(entries, &mut self.entropy);
        Append::new(first.session, first.expected, second.head, [first.lines, second.lines].join(&b'\n'))
    }

    /// Applies a commit that the store has taken, unless another machine has read it back already, and returns it.
    pub(super) fn land(&mut self, prepared: PreparedCommit) -> Arc<Commit> {
        if self.head.count < prepared.end.count {
            for entry in prepared.entries {
                self.state.apply(entry, prepared.commit.at);
            }
            self.head = prepared.end;
            self.has_format_2 = true;
        }
        prepared.commit
    }

    /// Returns how many links come before the latest snapshot in a chain that ends at `end`, if that is still unread.
    pub(super) fn snapshot_ahead(&self, end: Head) -> Option<u64> {
        let position = state_snapshot::latest_position(end.count);
        (position > self.head.count).then_some(position)
    }

    /// Starts from the snapshot at the top of a page, which follows the first `after` links. Returns whether the
    /// journal has got that far. The snapshot is trusted because the rest of the chain leads from it to the recorded
    /// head.
    pub(super) fn skip_to_snapshot(&mut self, after: u64, page: &Page) -> bool {
        if self.head.count >= after {
            return true;
        }
        let Some((head, state)) = page.events.first().and_then(|line| self.read_snapshot(after, line)) else {
            return false;
        };
        self.state = state;
        // The links that were skipped may have accounted for them.
        self.gaps = Gaps::default();
        self.head = head;
        true
    }

    /// Returns the head before a link and the state there, if the link is whole and starts with a snapshot.
    fn read_snapshot(&self, after: u64, line: &[u8]) -> Option<(Head, State)> {
        let head = Head { count: after, hash: Link::parse(line).ok()?.prev_hash()? };
        let link = read_link(&self.session, head, line).ok()?;
        let Event::StateRecorded(recorded) = &link.entries.first()?.event else { return None };
        Some((head, state_snapshot::restore(&self.session, recorded)?))
    }

    /// Applies a page of the links that follow the first `after`. Returns whether it was the last.
    pub(super) fn catch_up(&mut self, after: u64, page: &Page) -> Result<bool, Error> {
        if after > 0 && *page == Page::default() {
            let message = format!("session {} has been pruned or deleted; start a new session", self.session);
            return Err(Error::new(Code::SessionNotFound, message));
        }
        let seen = (self.head.count - after) as usize;
        for line in page.events.iter().skip(seen) {
            let link = read_link(&self.session, self.head, line)?;
            self.gaps.follow(link.head.count, link.is_erased, &link.entries);
            for entry in link.entries {
                self.state.apply(entry, link.at);
            }
            self.head = link.head;
            self.has_format_2 |= !link.is_format_1;
        }
        let read_to = after + page.events.len() as u64;
        let stalled = page.events.is_empty() && after < page.head.count;
        if stalled || read_to > page.head.count || (self.head.count == page.head.count && self.head != page.head) {
            return Err(Error::integrity(format_args!(
                "session {} does not end where its last commit did",
                self.session
            )));
        }
        let is_last = self.head.count >= page.head.count;
        if is_last {
            self.gaps.check(&self.session)?;
        }
        Ok(is_last)
    }
}

/// Reads who started a session from the first page of its events.
pub(super) fn identity(session: &SessionId, page: &Page) -> Result<Identity, Error> {
    let first_link = page.events.first().map(|line| read_link(session, Head::default(), line)).transpose()?;
    match first_link.and_then(|link| link.entries.into_iter().next()) {
        Some(Entry { event: Event::SessionStarted(started), .. }) => Ok(started.identity),
        _ => Err(Error::integrity(format_args!("a record names session {session}, whose start is missing"))),
    }
}

/// A link whose place in the chain has been checked.
pub(crate) struct ReadLink {
    /// Where the chain ends with it.
    pub(crate) head: Head,
    pub(crate) at: Timestamp,
    /// Those of its events whose types this version knows.
    pub(crate) entries: Vec<Entry>,
    pub(crate) is_format_1: bool,
    pub(crate) is_erased: bool,
}

/// Reads the link that follows `head`.
pub(crate) fn read_link(session: &SessionId, head: Head, line: &[u8]) -> Result<ReadLink, Error> {
    let link = Link::read(session, head, line)?;
    let at = Timestamp::parse(link.at).ok_or_else(|| ledger::broken(session, head, "its time cannot be read"))?;
    let mut entries = Vec::with_capacity(link.events.len());
    for event in &link.events {
        entries.extend(event.entry().map_err(|why| ledger::broken(session, head, &why))?);
    }
    if link.is_erased {
        let steps: BTreeSet<_> =
            entries.iter().filter(|entry| entry.event.is_vital()).map(|entry| entry.step).collect();
        // Each comes first, since a reader may be done with a step at its last event.
        entries.splice(..0, steps.into_iter().map(|step| Entry { step, event: StepErased {}.into() }));
    }
    Ok(ReadLink { head: link.extend(head), at, entries, is_format_1: link.is_format_1, is_erased: link.is_erased })
}
