//! Cursors that read events, records and sessions from the store, a page at a time.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::{Poll, ready};

use serde::de::DeserializeOwned;

use super::awaited::Awaited;
use super::context::Cx;
use super::job::PollResult;
use super::journal::{ReadLink, read_link};
use super::slot::Slot;
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Gaps};
use crate::model::store::{Head, Listed, Page, Record};

/// How many records or sessions are asked for at once.
pub(super) const PAGE_SIZE: usize = 512;
/// How many links are asked for at once. Each holds several events.
pub(crate) const LINKS_PER_PAGE: usize = 128;

/// Reads the job's own session from its start, for jobs that need more than its state keeps.
#[derive(Debug)]
pub(crate) struct EventPages {
    read: Head,
    /// Where the journal's own, verified chain ended when the reading began.
    end: Head,
    page: Awaited<Page>,
    gaps: Gaps,
}

impl EventPages {
    pub(crate) fn new(end: Head) -> Self {
        Self { read: Head::default(), end, page: Awaited::default(), gaps: Gaps::default() }
    }

    /// Has it read on to a later head of the journal.
    pub(crate) fn extend_to(&mut self, end: Head) {
        self.end = end;
    }

    /// Returns the next events with their times, or `None` once the chain has led to the expected head.
    pub(crate) fn next(&mut self, cx: &mut Cx<'_>) -> PollResult<Option<Vec<(Entry, Timestamp)>>> {
        let session = cx.session;
        let changed =
            || Error::integrity(format_args!("the events of session {session} have changed since they were written"));
        if self.read.count >= self.end.count {
            return Poll::Ready(if self.read == self.end {
                self.gaps.check(session).map(|()| None)
            } else {
                Err(changed())
            });
        }
        let page = ready!(self.page.poll(cx, |cx| cx.events(session, self.read.count, LINKS_PER_PAGE)));
        if page.events.is_empty() {
            return Poll::Ready(Err(changed()));
        }
        let mut entries = Vec::with_capacity(page.events.len());
        for line in page.events.iter().take((self.end.count - self.read.count) as usize) {
            let link = read_link(session, self.read, line)?;
            // An erasure that has come since the reading began is accounted for beyond its end.
            self.gaps.follow(link.head.count, link.is_erased && page.head == self.end, &link.entries);
            entries.extend(link.entries.into_iter().map(|entry| (entry, link.at)));
            self.read = link.head;
        }
        Poll::Ready(Ok(Some(entries)))
    }
}

/// Reads any session from its start to where it ends now, and checks its chain.
#[derive(Debug)]
pub(crate) struct LinkPages {
    session: SessionId,
    read: Head,
    /// The recorded head that came with the last page.
    end: Option<Head>,
    unread: VecDeque<Vec<u8>>,
    page: Awaited<Page>,
    gaps: Gaps,
}

impl LinkPages {
    pub(crate) fn new(session: SessionId) -> Self {
        Self {
            session,
            read: Head::default(),
            end: None,
            unread: VecDeque::new(),
            page: Awaited::default(),
            gaps: Gaps::default(),
        }
    }

    /// Returns where the links so far end.
    pub(crate) fn head(&self) -> Head {
        self.read
    }

    /// Returns the next link with its line, or `None` after the last. Asked again, it looks for newer ones.
    pub(crate) fn next(&mut self, cx: &mut Cx<'_>) -> PollResult<Option<(ReadLink, Vec<u8>)>> {
        if self.unread.is_empty() && self.end != Some(self.read) {
            let page = ready!(self.page.poll(cx, |cx| cx.events(&self.session, self.read.count, LINKS_PER_PAGE)));
            self.end = Some(page.head);
            self.unread = page.events.into();
        }
        let Some(line) = self.unread.pop_front() else {
            if self.end.take() != Some(self.read) {
                let message = format!("session {} does not end where its last commit did", self.session);
                return Poll::Ready(Err(Error::integrity(message)));
            }
            return Poll::Ready(self.gaps.check(&self.session).map(|()| None));
        };
        let link = read_link(&self.session, self.read, &line)?;
        self.gaps.follow(link.head.count, link.is_erased, &link.entries);
        self.read = link.head;
        Poll::Ready(Ok(Some((link, line))))
    }
}

/// Reads the records under a prefix, in the order of their keys.
pub(crate) struct RecordPages {
    prefix: &'static str,
    after: Option<String>,
    page: Awaited<Vec<(String, Record)>>,
}

impl RecordPages {
    pub(crate) fn new(prefix: &'static str) -> Self {
        Self { prefix, after: None, page: Awaited::default() }
    }

    /// Skips the records up to this key.
    pub(crate) fn after(self, key: String) -> Self {
        Self { after: Some(key), ..self }
    }

    /// Returns the next records as they are stored, or `None` after the last. It then starts afresh.
    pub(crate) fn next_stored(&mut self, cx: &mut Cx<'_>) -> Poll<Option<Vec<(String, Record)>>> {
        let page = ready!(self.page.poll(cx, |cx| cx.scan(self.prefix, self.after.clone())));
        self.after = page.last().map(|(key, _)| key.clone());
        Poll::Ready((!page.is_empty()).then_some(page))
    }

    /// Returns the next records, or `None` after the last. It then starts afresh.
    pub(crate) fn next<T: DeserializeOwned>(&mut self, cx: &mut Cx<'_>) -> PollResult<Option<Vec<Slot<T>>>> {
        let Some(page) = ready!(self.next_stored(cx)) else { return Poll::Ready(Ok(None)) };
        let slots = page.into_iter().map(|(key, record)| Slot::read(key, Some(&record)));
        Poll::Ready(slots.collect::<Result<_, _>>().map(Some))
    }
}

/// Collects all the records under a prefix.
pub(crate) struct Scan<T> {
    pages: RecordPages,
    found: BTreeMap<String, Slot<T>>,
}

impl<T: DeserializeOwned> Scan<T> {
    pub(crate) fn new(prefix: &'static str) -> Self {
        Self { pages: RecordPages::new(prefix), found: BTreeMap::new() }
    }

    /// Returns the records by key, once it has them all. It then starts afresh.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<BTreeMap<String, Slot<T>>> {
        while let Some(slots) = ready!(self.pages.next::<T>(cx))? {
            self.found.extend(slots.into_iter().map(|slot| (slot.key().to_owned(), slot)));
        }
        Poll::Ready(Ok(mem::take(&mut self.found)))
    }
}

/// Lists the store's sessions, in the order of their ids.
#[derive(Default)]
pub(crate) struct SessionPages {
    after: Option<SessionId>,
    page: Awaited<Vec<Listed>>,
}

impl SessionPages {
    /// Returns the next sessions, or `None` after the last.
    pub(crate) fn next(&mut self, cx: &mut Cx<'_>) -> Poll<Option<Vec<Listed>>> {
        let page = ready!(self.page.poll(cx, |cx| cx.sessions(self.after.clone())));
        let Some(last) = page.last() else { return Poll::Ready(None) };
        self.after = Some(last.id.clone());
        Poll::Ready(Some(page))
    }
}
