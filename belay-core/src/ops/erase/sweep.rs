//! Deletes the blobs that nothing refers to any more: mark and sweep.
//!
//! References are found as text, so those in a damaged or unknown event count too. The whole ledger is read first, and
//! only what has been added since is read under the [lock](crate::machine::Cx::lock_for_sweep).

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, ready};

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::exec::content;
use crate::ledger::{Link, chunks};
use crate::machine::{
    Awaited, CommitOnce, CommitStatus, Cx, Handle, LINKS_PER_PAGE, PollResult, RecordPages, SessionPages, Slot,
};
use crate::model::store::{Page, Removal};
use crate::records::{approval, claim};

/// The records that may refer to blobs.
const PREFIXES: [&str; 2] = [approval::PREFIX, claim::PREFIX];

pub(super) struct Sweep {
    phase: Phase,
    /// The blobs to which no reference has been found so far.
    unused: BTreeSet<Digest>,
    /// The lists of chunks that have been found, and those of them that are still to be read.
    lists: BTreeSet<Digest>,
    unread_lists: Vec<Digest>,
    /// How many lines of each session have been read.
    read: BTreeMap<SessionId, u64>,
    lock: Option<Slot<()>>,
}

enum Phase {
    Listing(SessionPages, Vec<SessionId>),
    Reading(Vec<SessionId>, Awaited<Page>),
    /// With the position of their prefix in [`PREFIXES`].
    ReadingRecords(usize, RecordPages),
    Locking(CommitOnce<Slot<()>>),
    Drafting,
    Deleting(Handle<CommitStatus>),
}

impl Sweep {
    pub(super) fn new(blobs: Vec<Digest>) -> Self {
        Self {
            phase: Phase::Listing(SessionPages::default(), Vec::new()),
            unused: blobs.into_iter().collect(),
            lists: BTreeSet::new(),
            unread_lists: Vec::new(),
            read: BTreeMap::new(),
            lock: None,
        }
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        loop {
            ready!(self.read_lists(cx));
            if self.unused.is_empty() && self.lock.is_none() && !matches!(self.phase, Phase::Deleting(_)) {
                return Poll::Ready(Ok(()));
            }
            self.phase = match &mut self.phase {
                Phase::Listing(pages, grown) => {
                    while let Some(page) = ready!(pages.next(cx)) {
                        let has_grown = |id: &SessionId, count| self.read.get(id) != Some(&count);
                        grown.extend(page.into_iter().filter(|it| has_grown(&it.id, it.head.count)).map(|it| it.id));
                    }
                    Phase::Reading(std::mem::take(grown), Awaited::default())
                }
                Phase::Reading(sessions, page) => match sessions.last() {
                    Some(session) => {
                        let read = self.read.entry(session.clone()).or_default();
                        let page = ready!(page.poll(cx, |cx| cx.events(session, *read, LINKS_PER_PAGE)));
                        *read += page.events.len() as u64;
                        if page.events.is_empty() || *read == page.head.count {
                            sessions.pop();
                        }
                        for line in &page.events {
                            self.mark_line(line)?;
                        }
                        continue;
                    }
                    None => Phase::ReadingRecords(0, RecordPages::new(PREFIXES[0])),
                },
                Phase::ReadingRecords(at, pages) => match (ready!(pages.next_stored(cx)), PREFIXES.get(*at + 1)) {
                    (Some(records), _) => {
                        for (_, record) in records {
                            self.mark(&record.value);
                        }
                        continue;
                    }
                    (None, Some(prefix)) => Phase::ReadingRecords(*at + 1, RecordPages::new(prefix)),
                    (None, None) if self.lock.is_some() => Phase::Drafting,
                    (None, None) => Phase::Locking(CommitOnce::default()),
                },
                Phase::Locking(commit) => {
                    self.lock = Some(ready!(commit.run(cx, |cx| cx.lock_for_sweep()))?);
                    Phase::Listing(SessionPages::default(), Vec::new())
                }
                Phase::Drafting => {
                    let lock = self.lock.clone().ok_or_else(|| Error::impossible("the sweep has no lock"))?;
                    let mut draft = ready!(cx.end_sweep(lock))?;
                    let blobs = self.unused.iter().copied().collect();
                    draft.removal = Some(Box::new(Removal { blobs, ..Removal::default() }));
                    Phase::Deleting(cx.commit(draft))
                }
                Phase::Deleting(commit) => match ready!(cx.reply(*commit)) {
                    CommitStatus::Landed => return Poll::Ready(Ok(())),
                    CommitStatus::Conflicted => Phase::Locking(CommitOnce::default()),
                },
            };
        }
    }

    fn mark_line(&mut self, line: &[u8]) -> Result<(), Error> {
        // A later format may refer to blobs in another way.
        if let Ok(link) = Link::parse(line) {
            link.check_format().map_err(Error::integrity)?;
        }
        self.mark(line);
        Ok(())
    }

    fn mark(&mut self, text: &[u8]) {
        for digest in content::digests_after(b"\"digest\":\"", text) {
            self.unused.remove(&digest);
        }
        for list in content::lists_in(text) {
            self.unused.remove(&list);
            if self.lists.insert(list) {
                self.unread_lists.push(list);
            }
        }
    }

    fn read_lists(&mut self, cx: &mut Cx<'_>) -> Poll<()> {
        while let Some(list) = self.unread_lists.last() {
            // What only looks like a reference, in users' data, leads to no list.
            let list = ready!(cx.take_blob(*list)).unwrap_or_default();
            self.unread_lists.pop();
            for chunk in chunks::read_list(&list) {
                self.unused.remove(&chunk);
            }
        }
        Poll::Ready(())
    }
}
