//! Takes a session's steps back, newest first.
//!
//! A rewind works from the ledger alone. Undo calls were fixed when their steps committed, and the
//! contracts that say how to compare snapshots are the ones that the session pinned. A step that
//! cannot be undone is reported, never skipped.

mod check;
mod conflict;
mod forecast;
mod history;
mod lease;
mod lost;
mod outcome;
mod permit;
mod undo;
mod walk;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use self::conflict::OwnChanges;
use self::history::History;
pub(crate) use self::lease::in_progress;
use self::lease::{HOLD, Lease};
use self::walk::Walk;
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::contract::Pinned;
use crate::ledger::event::{RewindCompleted, RewindRequested, SessionFenced, StepIndeterminate};
use crate::machine::{CancelSafety, Cx, Draft, Job, Machine, Reader, Suspend};
use crate::model::report::{Class, Report, StepReport};
use crate::ops::lifecycle;
use crate::ops::step::{Purpose, Recovery};
use crate::records::claim;
use crate::session::rules::{Owner, Rules};

/// How long a step in flight gets to end.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// How far to rewind, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rewind {
    to_step: Option<u64>,
    dry_run: bool,
    skip_and_continue: bool,
    force: bool,
    server_moved: bool,
}

impl Rewind {
    /// Takes back every step.
    pub fn all() -> Self {
        Self::default()
    }

    /// Takes back the steps after this one, and keeps it.
    pub fn to_step(step: u64) -> Self {
        Self { to_step: Some(step), ..Self::default() }
    }

    /// Only says what would happen. It changes nothing and fences nothing.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Goes on to older steps after one that conflicts, fails or pauses.
    #[must_use]
    pub fn skip_and_continue(self) -> Self {
        Self { skip_and_continue: true, ..self }
    }

    /// Undoes a step although someone has changed the same thing since. What that overwrites is
    /// saved in the ledger first.
    #[must_use]
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Says that the governor's servers are those that the session used, although their
    /// [settings](crate::Server) have changed. Without this, such a rewind is refused.
    #[must_use]
    pub fn server_moved(self) -> Self {
        Self { server_moved: true, ..self }
    }
}

/// What all the steps of one rewind share.
#[derive(Debug)]
struct Run {
    rules: Rules,
    request: Rewind,
    pinned: Pinned,
    lease: Lease,
    own_changes: OwnChanges,
}

impl Run {
    fn server_mismatch(&self, cx: &Cx<'_>, step: u64) -> Option<String> {
        lifecycle::server_mismatch(cx, step, &self.rules).filter(|_| !self.request.server_moved)
    }

    /// Refuses a rewind of which no step went to this governor's servers. Where only some did, the others are reported.
    fn check_servers(&self, cx: &Cx<'_>) -> Result<(), Error> {
        let in_scope = cx.state.servers.iter().filter(|used| used.last_mutation > self.request.to_step.unwrap_or(0));
        let mismatches: Option<Vec<_>> = in_scope.map(|used| self.server_mismatch(cx, used.last_mutation)).collect();
        let Some(differs) = mismatches.and_then(|mut all| all.pop()) else { return Ok(()) };
        let message = format!(
            "session {} used another server, so nothing was sent: {differs}; rewind it with the settings that it ran under, or say that the server has moved (`--server-moved`, `server_moved`)",
            cx.session
        );
        Err(Error::new(Code::ServerMismatch, message))
    }
}

pub(crate) struct Rewinding {
    run: Run,
    by: String,
    /// Set when the session's own agent asks, which it may only of a saga.
    owner: Option<Arc<Owner>>,
    phase: Phase,
    reports: Vec<StepReport>,
}

enum Phase {
    Fencing {
        waited: Duration,
    },
    Draining {
        waited: Duration,
    },
    /// Contracts' reconcile reads are asked about the indeterminate steps.
    Inquiring(Recovery),
    Reading(Reader, Box<History>),
    Walking(Box<Walk>),
    Completing {
        sent: bool,
    },
    Ended,
}

impl Machine<Report> {
    /// Rewinds the journal's session. Undo calls meet the policy of `rules`; its contracts are not used.
    pub fn rewind(rules: Rules, by: &Principal, request: Rewind) -> Self {
        Self::new(Rewinding::new(rules.clone(), by.name().into(), request), &rules.limits)
    }

    /// Rewinds a saga on its agent's word. Any other session is an error.
    pub fn abort(owner: Arc<Owner>) -> Self {
        Self::new(
            Rewinding {
                owner: Some(owner.clone()),
                ..Rewinding::new(owner.rules.clone(), String::new(), Rewind::all())
            },
            &owner.rules.limits,
        )
    }
}

impl Job for Rewinding {
    type Output = Report;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Report, Suspend> {
        if !matches!(self.phase, Phase::Inquiring(_)) {
            self.run.lease.absorb(cx);
        }
        let after_step = self.run.request.to_step.unwrap_or(0);
        loop {
            self.phase = match &mut self.phase {
                Phase::Fencing { .. } => self.fence(cx)?,
                Phase::Draining { waited } => {
                    drain(cx, waited)?;
                    let mut recovery = Recovery::new(Purpose::Inquire, after_step);
                    recovery.server_moved = self.run.request.server_moved;
                    Phase::Inquiring(recovery)
                }
                Phase::Inquiring(recovery) => {
                    recovery.run(cx, &self.run.rules)?;
                    Phase::Reading(Reader::new(cx.head), History::new(after_step, cx.state).into())
                }
                Phase::Reading(reader, history) => {
                    reader.read(cx, |entry, _| history.apply(entry))?;
                    self.run.pinned = lifecycle::pinned(cx)?;
                    Phase::Walking(Walk::new(cx, history, &mut self.run)?.into())
                }
                Phase::Walking(walk) => {
                    while let Some(report) = walk.step(cx, &mut self.run)? {
                        self.reports.push(report);
                    }
                    Phase::Completing { sent: false }
                }
                Phase::Completing { .. } | Phase::Ended => return self.complete(cx),
            };
        }
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Ended => CancelSafety::Nothing,
            _ if self.run.request.dry_run => CancelSafety::Nothing,
            Phase::Walking(walk) if walk.is_calling() => CancelSafety::Outcome,
            _ if !self.run.lease.outbox.is_empty() => CancelSafety::Outcome,
            _ => CancelSafety::Work,
        }
    }
}

impl Rewinding {
    pub(crate) fn new(rules: Rules, by: String, request: Rewind) -> Self {
        let lease = Lease { limits: rules.limits.clone(), ..Lease::default() };
        let run = Run { rules, request, pinned: Pinned::default(), lease, own_changes: OwnChanges::default() };
        Self { run, by, owner: None, phase: Phase::Fencing { waited: Duration::ZERO }, reports: Vec::new() }
    }

    fn fence(&mut self, cx: &mut Cx<'_>) -> Result<Phase, Suspend> {
        let Rewind { to_step, dry_run, skip_and_continue, force, server_moved } = self.run.request;
        if self.run.lease.commit_proof.take().is_some() {
            return Ok(Phase::Draining { waited: Duration::ZERO });
        }
        cx.catch_up()?;
        self.run.check_servers(cx)?;
        if dry_run {
            return Ok(Phase::Reading(Reader::new(cx.head), History::new(to_step.unwrap_or(0), cx.state).into()));
        }
        if let Some(owner) = &self.owner {
            owner.check(cx.session, cx.state)?;
            if !cx.state.auto_compensate {
                let message = "only a saga rewinds itself; start the session as one, or have an operator rewind it";
                return Err(Error::new(Code::AuthorizationFailed, message).into());
            }
            self.by.clone_from(&cx.state.identity.initiated_by);
        }
        // Waiting out one hold lets a rewind follow one that was killed, with no second try by hand.
        let held = cx.state.is_being_rewound(cx.now);
        match &mut self.phase {
            Phase::Fencing { waited } if held && *waited <= HOLD => {
                *waited += POLL;
                return Err(Suspend::Sleep(POLL));
            }
            _ if held || cx.answered() => return Err(in_progress(cx.session).into()),
            _ => self.run.lease.number = cx.state.rewinds + 1,
        }
        let mut draft = Draft::default();
        if !cx.state.fenced {
            draft.push(None, SessionFenced { by: self.by.clone() });
        }
        draft.push(
            None,
            RewindRequested {
                by: self.by.clone(),
                force,
                held_until: Lease::held_until(cx),
                server_moved,
                skip_and_continue,
                to_step,
            },
        );
        Err(Suspend::Commit(draft))
    }

    fn complete(&mut self, cx: &mut Cx<'_>) -> Result<Report, Suspend> {
        // A late call of its own has to be on record first, or the report would not know of it.
        if self.run.lease.late.is_some() {
            self.phase = Phase::Completing { sent: false };
            self.run.lease.flush(cx)?;
        }
        let dry_run = self.run.request.dry_run;
        let mut report = Report { session: cx.session.clone(), dry_run, steps: mem::take(&mut self.reports) };
        // This comes last, because the stalled rewind may wake at any time.
        report.admit_stale_undos(&cx.state.stale_undos);
        if dry_run || (matches!(self.phase, Phase::Completing { sent: true }) && self.run.lease.commit_proof.is_some())
        {
            self.phase = Phase::Ended;
            return Ok(report);
        }
        let classes = report.counts().into_iter().map(|(class, count)| (class.to_string(), count)).collect();
        let completed = RewindCompleted { classes, fully_rewound: report.is_fully_rewound() };
        self.reports = mem::take(&mut report.steps);
        self.phase = Phase::Completing { sent: false };
        let mut draft = self.run.lease.proceed(cx)?;
        draft.push(None, completed);
        self.phase = Phase::Completing { sent: true };
        Err(Suspend::Commit(draft))
    }
}

/// Suspends until no step is in flight.
fn drain(cx: &mut Cx<'_>, waited: &mut Duration) -> Result<(), Suspend> {
    cx.catch_up()?;
    let Some(open) = &cx.state.in_flight else { return Ok(()) };
    if *waited < GRACE && cx.now < open.deadline {
        *waited += POLL;
        return Err(Suspend::Sleep(POLL));
    }
    let mut draft = Draft::default();
    claim::mark_indeterminate(
        cx,
        open,
        StepIndeterminate::because("it was still in flight when the session was rewound"),
        &mut draft,
    )?;
    Err(Suspend::Commit(draft))
}
