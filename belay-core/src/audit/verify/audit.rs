//! Walks one stored session, event by event.

use std::collections::VecDeque;

use super::{Check, Coherence, Fault, Verification};
use crate::base::id::SessionId;
use crate::contract::Pinned;
use crate::ledger::{self, Envelope};
use crate::machine::{Cx, Suspend};
use crate::model::store::{Head, Page};

/// What the audits of one store share.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) found: Verification,
    /// The contracts read last, by their hash. Most sessions pin the same ones.
    pinned: Option<(String, Pinned)>,
}

/// One session's progress.
pub(crate) struct Audit {
    pub(crate) session: SessionId,
    pub(crate) head: Head,
    /// The step of the event at the head.
    step: Option<u64>,
    unread: VecDeque<Vec<u8>>,
    /// The recorded head, once a page has shown it.
    recorded: Option<Head>,
    /// A checkpoint's head, which the chain must pass through.
    signed: Option<Head>,
    exhausted: bool,
    coherence: Coherence,
}

impl Findings {
    pub(super) fn blame(&mut self, fault: Fault) {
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
            step: None,
            unread: VecDeque::new(),
            recorded: None,
            signed,
            exhausted: false,
            coherence: Coherence::default(),
        }
    }

    /// Takes the page that [`Audit::next`] asked for.
    pub(crate) fn feed(&mut self, page: Page) {
        self.recorded = Some(page.head);
        self.exhausted = page.events.is_empty();
        self.unread = page.events.into();
    }

    /// Checks the next event and returns it, leaving its blobs in `cx`. Returns `None` when the
    /// session is done with: past a break in the chain nothing can be trusted.
    pub(crate) fn next(&mut self, cx: &Cx<'_>, findings: &mut Findings) -> Result<Option<Vec<u8>>, Suspend> {
        let Some(event) = self.unread.pop_front() else { return self.end(findings).map(|()| None) };
        match self.link(&event).map(|envelope| self.inspect(cx, &envelope, findings).map(|()| envelope.step_seq)) {
            Ok(Ok(step)) => {
                self.head = ledger::extend(self.head, &event);
                self.step = step;
            }
            Ok(Err(halt)) => {
                self.unread.push_front(event);
                return Err(halt);
            }
            Err(fault) => {
                findings.blame(fault);
                return Ok(None);
            }
        }
        findings.found.events += 1;
        if self.signed.is_some_and(|signed| signed.count == self.head.count && signed != self.head) {
            let detail = "it is not the event that the checkpoint names: the session was rewritten at or before it";
            findings.blame(self.fault(Check::Checkpoint, self.head.count, self.step, detail));
        }
        Ok(Some(event))
    }

    /// Suspends for the next page, unless the chain ends here.
    fn end(&self, findings: &mut Findings) -> Result<(), Suspend> {
        let count = self.head.count;
        let detail = match self.recorded {
            // Stopping at the head that came with the page lets a session that is in use verify.
            Some(recorded) if recorded == self.head && count > 0 => None,
            Some(recorded) if count > recorded.count || recorded.count == 0 => Some(format!(
                "the session's recorded head is at event {}, so events were added or the head was lost",
                recorded.count
            )),
            Some(recorded) if count == recorded.count => {
                Some("it is not the event that the session's recorded head names: it was edited or replaced".into())
            }
            Some(recorded) if self.exhausted => Some(format!(
                "the session ends here, and its recorded head is at event {}: its tail was cut off",
                recorded.count
            )),
            _ => return Err(Suspend::Events(self.session.clone(), count)),
        };
        if let Some(detail) = detail {
            findings.blame(self.fault(Check::Chain, count, self.step, detail));
        }
        if let Some(signed) = self.signed.filter(|signed| signed.count > count) {
            let detail = format!("the session ends here, and the checkpoint has {} events of it", signed.count);
            findings.blame(self.fault(Check::Checkpoint, count, self.step, detail));
        }
        Ok(())
    }

    /// Reads an event, if the chain holds up to it.
    fn link<'a>(&self, event: &'a [u8]) -> Result<Envelope<'a>, Fault> {
        let position = self.head.count + 1;
        let broken = |event, step, detail: &str| Err(self.fault(Check::Chain, event, step, detail));
        match Envelope::parse(event) {
            Err(why) => broken(position, None, &why),
            Ok(envelope) if !envelope.belongs_to(&self.session) => {
                broken(position, envelope.step_seq, "it belongs to another session")
            }
            Ok(envelope) if envelope.follows(self.head) => match envelope.check_format() {
                Ok(()) => Ok(envelope),
                Err(why) => broken(position, envelope.step_seq, &why),
            },
            Ok(envelope) if position == 1 => {
                broken(1, envelope.step_seq, "it does not start a chain: events before it were removed")
            }
            Ok(_) => broken(
                position - 1,
                self.step,
                "the next event is not chained to it: it was edited, or events here were inserted, removed or moved",
            ),
        }
    }

    /// Checks an event's blobs, and its place in the story.
    fn inspect(&mut self, cx: &Cx<'_>, event: &Envelope<'_>, findings: &mut Findings) -> Result<(), Suspend> {
        let (position, set_hash) = (self.head.count + 1, event.set_hash.unwrap_or_default());
        for blob in event.blobs() {
            let read = cx.blob(&blob).and_then(|bytes| {
                let is_pinned = findings.pinned.as_ref().is_some_and(|(hash, _)| hash == set_hash);
                if event.name == "contract_set_pinned" && !is_pinned {
                    findings.pinned = Some((set_hash.into(), Pinned::new(bytes, set_hash)?));
                }
                Ok(())
            });
            match read {
                Err(Suspend::Fail(error)) => findings.blame(self.fault(Check::Blobs, position, event.step_seq, error)),
                other => other?,
            }
        }
        let mut unknown = Pinned::default();
        let pinned = findings.pinned.as_mut().filter(|(hash, _)| hash == set_hash);
        if let Err(detail) = self.coherence.follow(event, pinned.map_or(&mut unknown, |(_, contracts)| contracts)) {
            findings.blame(self.fault(Check::Coherence, position, event.step_seq, detail));
        }
        Ok(())
    }

    pub(crate) fn fault(&self, check: Check, event: u64, step: Option<u64>, detail: impl ToString) -> Fault {
        Fault { check, session: self.session.clone(), event, step, detail: detail.to_string() }
    }
}
