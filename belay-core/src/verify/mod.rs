//! Verifies a ledger: its chains, the story that they tell, its heads and its blobs.
//!
//! It streams. At any time it holds one page of events and one blob.

mod coherence;

use std::collections::VecDeque;
use std::fmt;

use serde::Serialize;

use self::coherence::{Coherence, Probe};
use crate::contract::Pinned;
use crate::ledger::{self, Envelope};
use crate::machine::{Cx, Halt, Input, Job};
use crate::store::Head;
use crate::{Code, Error, Escaped, Limits, Machine, SessionId};

/// What verifying a ledger found.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "the ledger may have faults"]
pub struct Verification {
    /// How many sessions were checked.
    pub sessions: u64,
    /// How many events were checked.
    pub events: u64,
    /// The first fault of each kind of [`Check`], in the order in which they were found.
    pub faults: Vec<Fault>,
}

/// Where a ledger is not as Belay wrote it.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// What failed.
    pub check: Check,
    /// The session.
    pub session: SessionId,
    /// The event's position in the session, counted from 1.
    pub event: u64,
    /// The event's step, if it has one.
    pub step: Option<u64>,
    /// What is wrong.
    pub detail: String,
}

/// The things that verification checks.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Check {
    /// No event was edited, inserted, removed or moved, and no tail was cut off.
    Chain,
    /// Each step has the events that it must, and none ran that was not allowed to.
    Coherence,
    /// No blob was changed or lost.
    Blobs,
}

impl Verification {
    /// Says whether every check passed.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: u64| if count == 1 { "" } else { "s" };
        let verdict = if self.is_sound() { "sound" } else { "NOT sound" };
        write!(
            f,
            "{verdict}: {} event{} in {} session{}",
            self.events,
            plural(self.events),
            self.sessions,
            plural(self.sessions)
        )?;
        self.faults.iter().try_for_each(|fault| write!(f, "\n  {fault}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: session {}, ", self.check, self.session)?;
        self.step.iter().try_for_each(|step| write!(f, "step {step}, "))?;
        write!(f, "event {}: {}", self.event, Escaped(&self.detail))
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Default)]
struct Verifying {
    found: Verification,
    queue: VecDeque<SessionId>,
    last: Option<SessionId>,
    current: Option<Audit>,
    /// The contracts read last, by their hash. Most sessions pin the same ones.
    pinned: Option<(String, Pinned)>,
}

/// One session's progress.
struct Audit {
    session: SessionId,
    head: Head,
    /// The step of the event at the head.
    step: Option<u64>,
    unread: VecDeque<Vec<u8>>,
    /// The recorded head, once a page has shown it.
    recorded: Option<Head>,
    exhausted: bool,
    coherence: Coherence,
}

impl Machine<Verification> {
    /// Verifies every session in the store. Any journal will do.
    pub fn verify(limits: &Limits) -> Self {
        Self::new(Verifying::default(), limits)
    }
}

impl Job for Verifying {
    type Output = Verification;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Verification, Halt> {
        match (cx.input(), &mut self.current) {
            (Some(Input::Sessions(listed)), _) if listed.is_empty() => return Ok(std::mem::take(&mut self.found)),
            (Some(Input::Sessions(listed)), _) => self.queue.extend(listed.into_iter().map(|listed| listed.id)),
            (Some(Input::Page(page)), Some(audit)) => {
                (audit.recorded, audit.exhausted, audit.unread) =
                    (Some(page.head), page.events.is_empty(), page.events.into());
            }
            _ => {}
        }
        loop {
            if let Some(audit) = &mut self.current {
                audit.run(cx, &mut self.found, &mut self.pinned)?;
            }
            self.current = self.queue.pop_front().map(Audit::new);
            let Some(audit) = &self.current else { return Err(Halt::Sessions(self.last.clone())) };
            self.last = Some(audit.session.clone());
            self.found.sessions += 1;
        }
    }

    /// A store that finds its own rows tampered with has found a fault, and not failed.
    fn fail(&mut self, error: Error) -> Result<Verification, Error> {
        let Some(audit) = self.current.as_ref().filter(|_| error.code() == Code::LedgerIntegrityError) else {
            return Err(error);
        };
        audit.blame(&mut self.found, Check::Chain, audit.head.count + 1, None, error.to_string());
        Ok(std::mem::take(&mut self.found))
    }
}

impl Audit {
    fn new(session: SessionId) -> Self {
        Self {
            session,
            head: Head::default(),
            step: None,
            unread: VecDeque::new(),
            recorded: None,
            exhausted: false,
            coherence: Coherence::default(),
        }
    }

    /// Returns when the session is done with. Past a break in the chain nothing can be trusted.
    fn run(
        &mut self,
        cx: &mut Cx<'_>,
        found: &mut Verification,
        pinned: &mut Option<(String, Pinned)>,
    ) -> Result<(), Halt> {
        while let Some(event) = self.unread.pop_front() {
            match self.event(cx, &event, found, pinned) {
                Ok(true) => found.events += 1,
                Ok(false) => return Ok(()),
                Err(halt) => {
                    self.unread.push_front(event);
                    return Err(halt);
                }
            }
        }
        let count = self.head.count;
        let detail = match self.recorded {
            // Stopping at the head that came with the page lets a session that is in use verify.
            Some(recorded) if recorded == self.head && count > 0 => return Ok(()),
            Some(recorded) if count > recorded.count || recorded.count == 0 => format!(
                "the session's recorded head is at event {}, so events were added or the head was lost",
                recorded.count
            ),
            Some(recorded) if count == recorded.count => {
                "it is not the event that the session's recorded head names: it was edited or replaced".into()
            }
            Some(recorded) if self.exhausted => format!(
                "the session ends here, and its recorded head is at event {}: its tail was cut off",
                recorded.count
            ),
            _ => return Err(Halt::Events(self.session.clone(), count)),
        };
        self.blame(found, Check::Chain, count, self.step, detail);
        Ok(())
    }

    /// Returns whether the chain holds up to and with this event.
    fn event(
        &mut self,
        cx: &mut Cx<'_>,
        event: &[u8],
        found: &mut Verification,
        pinned: &mut Option<(String, Pinned)>,
    ) -> Result<bool, Halt> {
        let position = self.head.count + 1;
        let broken = |event, step, detail: &str, found| {
            self.blame(found, Check::Chain, event, step, detail.into());
            Ok(false)
        };
        let envelope = match Envelope::parse(event) {
            Err(why) => return broken(position, None, &why, found),
            Ok(envelope) if !envelope.belongs_to(&self.session) => {
                return broken(position, envelope.step_seq, "it belongs to another session", found);
            }
            Ok(envelope) if envelope.follows(self.head) => envelope,
            Ok(envelope) if position == 1 => {
                return broken(1, envelope.step_seq, "it does not start a chain: events before it were removed", found);
            }
            Ok(_) => {
                return broken(
                    position - 1,
                    self.step,
                    "the next event is not chained to it: it was edited, or events here were inserted, removed or moved",
                    found,
                );
            }
        };
        let (name, step, payload) = (&*envelope.name, envelope.step_seq, envelope.payload.get());
        let probe = if Coherence::reads(name) || payload.contains("\"blob\":") {
            serde_json::from_str(payload)
        } else {
            Ok(Probe::default())
        };
        let probe = probe.map_err(|error| format!("its payload cannot be read ({error})"));

        let set_hash = envelope.set_hash.unwrap_or_default();
        let is_pinned = |pinned: &Option<(String, Pinned)>| pinned.as_ref().is_some_and(|(hash, _)| hash == set_hash);
        if let Some(blob) = probe.as_ref().ok().and_then(|probe| probe.blob) {
            let read = cx.blob(&blob).and_then(|bytes| {
                if name == "contract_set_pinned" && !is_pinned(pinned) {
                    *pinned = Some((set_hash.into(), Pinned::new(bytes, set_hash)?));
                }
                Ok(())
            });
            match read {
                Err(Halt::Fail(error)) => self.blame(found, Check::Blobs, position, step, error.to_string()),
                other => other?,
            }
            cx.forget_blobs();
        }
        let mut unknown = Pinned::default();
        let contracts =
            pinned.as_mut().filter(|(hash, _)| hash == set_hash).map_or(&mut unknown, |(_, contracts)| contracts);
        if let Err(detail) = probe.and_then(|probe| self.coherence.check(name, step, probe, contracts)) {
            self.blame(found, Check::Coherence, position, step, detail);
        }
        (self.head, self.step) = (ledger::extend(self.head, event), step);
        Ok(true)
    }

    fn blame(&self, found: &mut Verification, check: Check, event: u64, step: Option<u64>, detail: String) {
        if found.faults.iter().all(|fault| fault.check != check) {
            found.faults.push(Fault { check, session: self.session.clone(), event, step, detail });
        }
    }
}
