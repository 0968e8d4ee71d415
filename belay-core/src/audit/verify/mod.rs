//! Verifies a ledger: its chains, the order of their events, its heads and its blobs.
//!
//! It streams. At any time it holds one page of links, and the blobs of one link.

mod audit;
mod coherence;
mod snapshots;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::task::{Poll, ready};

use serde::Serialize;

pub(crate) use self::audit::{Audit, AuditItem, Findings};
pub(crate) use self::coherence::Coherence;
use crate::base::error::{Code, Error};
use crate::base::escape::Escaped;
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::machine::{Cx, Job, Machine, PollResult, RecordPages, SessionPages, Slot};
use crate::model::store::Head;
use crate::records::erasures::{self, ErasureRecord, Pruned};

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
    /// Whether the ledger was also held to a signed checkpoint.
    pub against_checkpoint: bool,
    /// How many steps of those sessions have had their data erased.
    pub steps_erased: u64,
    /// How many more sessions there were, which have been removed whole.
    pub sessions_pruned: u64,
    /// Who has erased or pruned anything and when, oldest first.
    pub erasures: Vec<ErasureRecord>,
}

/// Where a ledger is not as Belay wrote it.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// What failed.
    pub check: Check,
    /// The session.
    pub session: SessionId,
    /// The event's position in the session, counted from 1. A commit's events are chained as one, so a fault in the
    /// chain may lie in any event of that commit.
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
    /// Each step has the events that it must, none ran that was not allowed to, and each snapshot of the session's
    /// state is true.
    Coherence,
    /// No blob was changed or lost.
    Blobs,
    /// Each session of a checkpoint is still there, and has only grown.
    Checkpoint,
    /// A bundle was signed as it stands, and by the trusted key.
    Signature,
    /// A bundle's events are those that its signed summary describes.
    SummaryMismatch,
}

impl Verification {
    /// Says whether every check passed.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }

    /// Says what a verification without a checkpoint cannot see, and how to see it.
    pub fn blind_spot(&self) -> Option<&'static str> {
        let without_checkpoint = "without a checkpoint, a session that was deleted, or cut short or rewritten with \
                                  new hashes, does not show; sign a checkpoint now, and verify against it later";
        (!self.against_checkpoint).then_some(without_checkpoint)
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
        if !self.against_checkpoint {
            f.write_str(", with no checkpoint to show a deleted or rewritten session")?;
        }
        if self.steps_erased + self.sessions_pruned > 0 {
            let (steps, sessions) = (self.steps_erased, self.sessions_pruned);
            write!(f, "\n  {steps} step{} erased, {sessions} session{} pruned", plural(steps), plural(sessions))?;
        }
        for fault in &self.faults {
            write!(f, "\n  {fault}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: session {}, ", self.check, self.session)?;
        if let Some(step) = &self.step {
            write!(f, "step {step}, ")?;
        }
        write!(f, "event {}: {}", self.event, Escaped(&self.detail))
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

struct Verifying<P> {
    findings: Findings,
    queue: VecDeque<SessionId>,
    sessions: SessionPages,
    current: Option<Audit>,
    /// The checkpoint's sessions that the store has not listed yet.
    signed: BTreeMap<SessionId, Head>,
    progress: P,
    /// The records that erasures have left, which are read after the last session.
    stage: Stage,
}

enum Stage {
    Sessions,
    Pruned(RecordPages),
    Erasures(RecordPages),
}

impl Machine<Verification> {
    /// Verifies every session in the store. Any journal will do.
    pub fn verify(limits: &Limits) -> Self {
        Self::verify_against(None, |_| {}, limits)
    }

    /// Also holds the store to a checkpoint, and tells `progress` how many events are checked so far.
    #[cfg(feature = "evidence")]
    pub fn verify_with(
        checkpoint: Option<&super::evidence::Checkpoint>,
        progress: impl FnMut(u64) + Send + 'static,
        limits: &Limits,
    ) -> Self {
        let signed = checkpoint.map(|it| it.heads().map(|(session, head)| (session.clone(), head)).collect());
        Self::verify_against(signed, progress, limits)
    }

    /// `signed` has the heads of a checkpoint.
    fn verify_against(
        signed: Option<BTreeMap<SessionId, Head>>,
        progress: impl FnMut(u64) + Send + 'static,
        limits: &Limits,
    ) -> Self {
        let mut findings = Findings::default();
        findings.found.against_checkpoint = signed.is_some();
        Self::new(
            Verifying {
                findings,
                queue: VecDeque::new(),
                sessions: SessionPages::default(),
                current: None,
                signed: signed.unwrap_or_default(),
                progress,
                stage: Stage::Sessions,
            },
            limits,
        )
    }
}

impl<P> Verifying<P> {
    fn read_erasures(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        loop {
            match &mut self.stage {
                Stage::Sessions => self.stage = Stage::Pruned(RecordPages::new(erasures::PRUNED_PREFIX)),
                Stage::Pruned(pages) => match ready!(pages.next::<Pruned>(cx))? {
                    Some(slots) => {
                        for slot in &slots {
                            self.excuse(slot);
                        }
                    }
                    None => self.stage = Stage::Erasures(RecordPages::new(erasures::LOG_PREFIX)),
                },
                Stage::Erasures(pages) => match ready!(pages.next(cx))? {
                    Some(slots) => self.findings.found.erasures.extend(slots.into_iter().filter_map(|slot| slot.value)),
                    None => return Poll::Ready(Ok(())),
                },
            }
        }
    }

    /// Accounts for a session of the checkpoint that was pruned, if it had got as far as the checkpoint says.
    fn excuse(&mut self, slot: &Slot<Pruned>) {
        self.findings.found.sessions_pruned += 1;
        let session = slot.key().strip_prefix(erasures::PRUNED_PREFIX).and_then(|id| id.parse().ok());
        if let Some((session, pruned)) = session.zip(slot.value.as_ref())
            && let Some(signed) = self.signed.get(&session)
            && (signed.count < pruned.count || *signed == Head { count: pruned.count, hash: pruned.hash })
        {
            self.signed.remove(&session);
        }
    }

    fn finish(&mut self) -> Verification {
        if let Some((session, _)) = self.signed.pop_first() {
            let detail = match self.signed.len() {
                0 => "the checkpoint has this session, and the ledger does not: it was deleted".into(),
                more => format!(
                    "the checkpoint has this session and {more} more that the ledger does not: they were deleted"
                ),
            };
            self.findings.add_fault(Fault { check: Check::Checkpoint, session, event: 1, step: None, detail });
        }
        std::mem::take(&mut self.findings.found)
    }
}

impl<P: FnMut(u64) + Send> Job for Verifying<P> {
    type Output = Verification;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Verification> {
        loop {
            if let Some(audit) = &mut self.current {
                // It may have been pruned since it was listed.
                if audit.has_vanished()
                    && ready!(cx.record::<Pruned>(erasures::pruned_key(&audit.session)))?.value.is_some()
                {
                    self.current = None;
                    continue;
                }
                match ready!(audit.next(cx, &mut self.findings)) {
                    AuditItem::Link(_) => cx.forget_blobs(),
                    AuditItem::NeedsPage => {
                        ready!(audit.read_page(cx));
                        (self.progress)(self.findings.found.events);
                    }
                    AuditItem::End => self.current = None,
                }
            } else if let Some(session) = self.queue.pop_front() {
                let signed = self.signed.remove(&session);
                self.current = Some(Audit::new(session, signed));
                self.findings.found.sessions += 1;
            } else if matches!(self.stage, Stage::Sessions)
                && let Some(page) = ready!(self.sessions.next(cx))
            {
                self.queue.extend(page.into_iter().map(|listed| listed.id));
            } else {
                ready!(self.read_erasures(cx))?;
                return Poll::Ready(Ok(self.finish()));
            }
        }
    }

    /// A store that finds its own rows tampered with has found a fault, and not failed.
    fn fail(&mut self, error: Error) -> Result<Verification, Error> {
        let Some(audit) = self.current.as_ref().filter(|_| error.code() == Code::LedgerIntegrityError) else {
            return Err(error);
        };
        self.findings.add_fault(audit.fault(Check::Chain, audit.events + 1, None, error));
        Ok(std::mem::take(&mut self.findings.found))
    }
}
