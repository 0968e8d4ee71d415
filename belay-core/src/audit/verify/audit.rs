//! Walks one stored session, link by link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Poll, ready};

use super::snapshots::SnapshotCheck;
use super::{Check, Coherence, Fault, Verification};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::contract::PinnedContracts;
use crate::exec::content::ContentReader;
use crate::ledger::{BlobRef, Envelope, Event, Gaps, Link};
use crate::machine::{Awaited, Cx, LINKS_PER_PAGE};
use crate::model::store::{Head, Page};

/// What the audits of one store share.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) found: Verification,
    /// The contracts read last, by their hash. Most sessions pin the same ones.
    pinned: Option<(String, PinnedContracts)>,
    /// The streamed contents that have been checked. Many snapshots name the same.
    contents_seen: BTreeSet<Digest>,
}

/// One session's progress.
pub(crate) struct Audit {
    pub(crate) session: SessionId,
    pub(crate) head: Head,
    /// How many events the links up to `head` hold, and the step of the last.
    pub(crate) events: u64,
    step: Option<u64>,
    /// The hash of the contracts that the session pinned.
    set_hash: String,
    unread: VecDeque<Vec<u8>>,
    /// The recorded head, once a page has shown it.
    recorded: Option<Head>,
    /// A checkpoint's head, which the chain must pass through.
    signed: Option<Head>,
    /// The last page had no events.
    exhausted: bool,
    page: Awaited<Page>,
    coherence: Coherence,
    snapshots: SnapshotCheck,
    gaps: Gaps,
    /// The first event and the step of each link whose data is gone, by its position.
    gap_places: BTreeMap<u64, (u64, Option<u64>)>,
    /// The streamed contents of the last link that are still to be checked.
    contents: Vec<ContentReader>,
}

/// What [`Audit::next`] has found.
pub(crate) enum AuditItem {
    /// A line that is chained to the one before it. Its blobs are in the job's context.
    Link(Vec<u8>),
    /// [`Audit::read_page`] has to be called first.
    NeedsPage,
    /// The session has ended, or its chain is broken, past which nothing can be trusted.
    End,
}

impl Findings {
    /// Checks a blob of an event against its digest. If it holds a session's contracts, they are kept.
    fn check_blob(
        &mut self,
        cx: &Cx<'_>,
        event: &Envelope<'_>,
        blob: &BlobRef,
        set_hash: &str,
    ) -> Poll<Result<(), Error>> {
        let bytes = ready!(cx.blob(blob))?;
        let is_kept = self.pinned.as_ref().is_some_and(|(hash, _)| hash == set_hash);
        if event.name == "contract_set_pinned" && !is_kept {
            self.pinned = Some((set_hash.into(), PinnedContracts::new(bytes, set_hash)?));
        }
        Poll::Ready(Ok(()))
    }

    /// Keeps the first fault of each kind.
    pub(super) fn add_fault(&mut self, fault: Fault) {
        if self.found.faults.iter().all(|known| known.check != fault.check) {
            self.found.faults.push(fault);
        }
    }
}

impl Audit {
    pub(crate) fn new(session: SessionId, signed: Option<Head>) -> Self {
        Self {
            session,
            head: Head::default(),
            events: 0,
            step: None,
            set_hash: String::new(),
            unread: VecDeque::new(),
            recorded: None,
            signed,
            exhausted: false,
            page: Awaited::default(),
            coherence: Coherence::default(),
            snapshots: SnapshotCheck::default(),
            gaps: Gaps::default(),
            gap_places: BTreeMap::new(),
            contents: Vec::new(),
        }
    }

    /// Reads the next page. Returns whether the store has the session at all.
    pub(crate) fn read_page(&mut self, cx: &mut Cx<'_>) -> Poll<bool> {
        let page = ready!(self.page.poll(cx, |cx| cx.events(&self.session, self.head.count, LINKS_PER_PAGE)));
        let exists = self.head.count > 0 || page != Page::default();
        self.recorded = Some(page.head);
        self.exhausted = page.events.is_empty();
        self.unread = page.events.into();
        Poll::Ready(exists)
    }

    /// Checks the next link.
    pub(crate) fn next(&mut self, cx: &mut Cx<'_>, findings: &mut Findings) -> Poll<AuditItem> {
        ready!(self.check_contents(cx, findings));
        let Some(line) = self.unread.pop_front() else { return Poll::Ready(self.check_end(findings)) };
        let link = match self.read_link(&line) {
            Ok(link) => link,
            Err(fault) => {
                findings.add_fault(fault);
                return Poll::Ready(AuditItem::End);
            }
        };
        if let Some(set_hash) = link.events.first().and_then(|event| event.set_hash) {
            set_hash.clone_into(&mut self.set_hash);
        }
        if let Some(set_hash) = link.events.iter().find_map(Envelope::upgrades_to) {
            self.set_hash = set_hash;
        }
        if self.check_blobs(cx, &link, findings).is_pending() {
            self.unread.push_front(line);
            return Poll::Pending;
        }
        self.note_erasures(&link, findings);
        let snapshots = link.events.iter().filter(|event| event.name == "state_captured");
        for entry in snapshots.filter_map(|event| event.entry().ok()?) {
            if let Event::StateCaptured(captured) = entry.event {
                let new = captured.contents.iter().filter(|content| findings.contents_seen.insert(content.chunks));
                self.contents.extend(new.map(|content| ContentReader::new(content.chunks)));
            }
        }
        for event in &link.events {
            self.check_event(event, findings);
        }
        self.head = link.extend(self.head);
        if self.signed.is_some_and(|signed| signed.count == self.head.count && signed != self.head) {
            let detail = "it is not the event that the checkpoint names: the session was rewritten at or before it";
            findings.add_fault(self.fault(Check::Checkpoint, self.events, self.step, detail));
        }
        Poll::Ready(AuditItem::Link(line))
    }

    /// Says whether the last page showed no such session.
    pub(super) fn has_vanished(&self) -> bool {
        self.recorded == Some(Head::default()) && self.exhausted
    }

    fn note_erasures(&mut self, link: &Link<'_>, findings: &mut Findings) {
        let position = self.head.count + 1;
        if link.is_erased {
            self.gap_places.insert(position, (self.events + 1, link.step()));
        }
        let erasures = link.events.iter().filter(|event| event.name == "data_erased");
        let erasures: Vec<_> = erasures.filter_map(|event| event.entry().ok()?).collect();
        self.gaps.follow(position, link.is_erased, &erasures);
        for entry in erasures {
            if let Event::DataErased(erased) = entry.event {
                findings.found.steps_erased = findings.found.steps_erased.saturating_add(erased.steps.count());
            }
        }
    }

    /// Reads each chunk, which checks it against its digest.
    fn check_contents(&mut self, cx: &mut Cx<'_>, findings: &mut Findings) -> Poll<()> {
        while let Some(content) = self.contents.last_mut() {
            match ready!(content.next_stored(cx)) {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                Err(error) => findings.add_fault(self.fault(Check::Blobs, self.events, self.step, error)),
            }
            self.contents.pop();
        }
        Poll::Ready(())
    }

    /// Checks the end of the chain, unless there are more links to read.
    fn check_end(&self, findings: &mut Findings) -> AuditItem {
        let count = self.head.count;
        let detail = match self.recorded {
            // Stopping at the head that came with the page lets a session that is in use verify.
            Some(recorded) if recorded == self.head && count > 0 => None,
            Some(recorded) if count > recorded.count || recorded.count == 0 => Some(format!(
                "the session's recorded head is at link {} of {count}, so events were added or the head was lost",
                recorded.count
            )),
            Some(recorded) if count == recorded.count => {
                Some("it is not the event that the session's recorded head names: it was edited or replaced".into())
            }
            Some(recorded) if self.exhausted => Some(format!(
                "the session ends here, with link {count}, and its recorded head is at link {}: its tail was cut off",
                recorded.count
            )),
            _ => return AuditItem::NeedsPage,
        };
        if let Some(detail) = detail {
            findings.add_fault(self.fault(Check::Chain, self.events, self.step, detail));
        }
        if let Some((event, step)) = self.gaps.first().and_then(|gap| self.gap_places.get(&gap)) {
            findings.add_fault(self.fault(Check::Chain, *event, *step, Gaps::CAUSE));
        }
        if let Some(signed) = self.signed.filter(|signed| signed.count > count) {
            let detail = format!(
                "the session ends here, with link {count}, and the checkpoint has {} links of it",
                signed.count
            );
            findings.add_fault(self.fault(Check::Checkpoint, self.events, self.step, detail));
        }
        AuditItem::End
    }

    /// Reads a link, if the chain holds up to it.
    fn read_link<'a>(&self, line: &'a [u8]) -> Result<Link<'a>, Fault> {
        let first_event = self.events + 1;
        let link = Link::parse(line).map_err(|why| self.fault(Check::Chain, first_event, None, why))?;
        let broken = |detail: &str| self.fault(Check::Chain, first_event, link.step(), detail);
        if link.follows(self.head) {
            if !link.belongs_to(&self.session, self.head) {
                return Err(broken("it belongs to another session"));
            }
            link.check_format().map_err(|why| broken(&why))?;
            return Ok(link);
        }
        if self.head.count == 0 {
            return Err(broken("it does not start a chain: events before it were removed"));
        }
        let detail = "the next event is not chained to it: its commit was edited, or events here were inserted, removed or moved";
        Err(self.fault(Check::Chain, self.events, self.step, detail))
    }

    /// It is re-run until all the link's blobs are at hand. Only the first fault of a kind is kept, so none counts
    /// twice.
    fn check_blobs(&self, cx: &Cx<'_>, link: &Link<'_>, findings: &mut Findings) -> Poll<()> {
        for (position, event) in (self.events + 1..).zip(&link.events) {
            for blob in event.blobs() {
                if let Err(error) = ready!(findings.check_blob(cx, event, &blob, &self.set_hash)) {
                    findings.add_fault(self.fault(Check::Blobs, position, event.step_seq, error));
                }
            }
        }
        Poll::Ready(())
    }

    /// Checks that an event fits those before it.
    fn check_event(&mut self, event: &Envelope<'_>, findings: &mut Findings) {
        self.events += 1;
        self.step = event.step_seq;
        findings.found.events += 1;
        let mut unknown = PinnedContracts::default();
        let pinned = findings.pinned.as_mut().filter(|(hash, _)| *hash == self.set_hash);
        let coherence = self.coherence.follow(event, pinned.map_or(&mut unknown, |(_, contracts)| contracts));
        let snapshot = self.snapshots.follow(&self.session, event);
        if let Err(detail) = coherence.and(snapshot) {
            findings.add_fault(self.fault(Check::Coherence, self.events, self.step, detail));
        }
    }

    pub(crate) fn fault(&self, check: Check, event: u64, step: Option<u64>, detail: impl ToString) -> Fault {
        Fault { check, session: self.session.clone(), event, step, detail: detail.to_string() }
    }
}
