//! Takes a session's steps back, newest first.
//!
//! A rewind works from the ledger alone. Undo calls were fixed when their steps committed, and the
//! contracts that say how to compare snapshots are the ones that the session pinned. A step that
//! cannot be undone is reported, never skipped.
//!
//! This file has the top loop. [`walk`] goes through the steps, and [`undo`] takes one of them back. It asks [`check`]
//! and [`conflict`] whether anyone has changed the same thing since, [`permit`] what policy says, and [`outcome`]
//! whether all is back. [`lease`] keeps two rewinds apart. A dry run uses [`forecast`] in place of `undo`.

mod check;
mod conflict;
mod forecast;

mod lease;

mod outcome;
mod permit;
mod undo;
mod walk;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use self::conflict::OwnChanges;
pub(crate) use self::lease::in_progress;
use self::lease::{LEASE_DURATION, Lease};
use self::walk::{History, Walk};
use super::step::{Purpose, Recovery};
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::contract::PinnedContracts;
use crate::exec::pinned;
use crate::ledger::event::{RewindCompleted, RewindRequested, SessionFenced, StepIndeterminate};
use crate::machine::{CancelSafety, CommitStatus, Cx, Draft, EventPages, Handle, Job, Machine, PollResult};
use crate::model::report::{Class, Report, StepReport};
use crate::records::claim;
use crate::records::session_secrets::Recall;
use crate::session::owner::Owner;
use crate::session::rules::Rules;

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
    /// The contracts that the session started with.
    pinned: PinnedContracts,
    lease: Lease,
    own_changes: OwnChanges,
}

impl Run {
    /// Returns the number of the newest step that is not to be taken back; 0 if all are.
    fn last_kept_step(&self) -> u64 {
        self.request.to_step.unwrap_or(0)
    }

    fn server_mismatch(&self, cx: &Cx<'_>, step: u64) -> Option<String> {
        pinned::server_mismatch(cx, step, &self.rules).filter(|_| !self.request.server_moved)
    }

    /// Refuses a rewind of which no step went to this governor's servers. Where only some did, the others are reported.
    fn check_servers(&self, cx: &Cx<'_>) -> Result<(), Error> {
        let in_scope = cx.state.servers.iter().filter(|used| used.last_mutation > self.last_kept_step());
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
    recall: Recall,
}

enum Phase {
    /// It waits for any other rewind's lease to end.
    Starting {
        waited: Duration,
    },
    /// The commit that fences the session and takes the lease is on its way to the store.
    Fencing {
        commit: Handle<CommitStatus>,
        waited: Duration,
    },
    /// It waits for a step in flight to end, and then marks it as indeterminate.
    Draining {
        waited: Duration,
    },
    /// Contracts' `reconcile` reads are asked about the indeterminate steps. Nothing is sent again.
    Inquiring(Recovery),
    /// The session's steps are read back from its events.
    Reading(EventPages, Box<History>),
    /// The steps are taken back, newest first.
    Walking(Box<Walk>),
    Completing,
    /// The commit that ends the rewind and its lease is on its way to the store. The session stays fenced.
    CommittingCompletion(Handle<CommitStatus>),
    Ended,
}

impl Machine<Report> {
    /// Rewinds the journal's session. Undo calls meet the policy of `rules`; its contracts are not used.
    pub fn rewind(rules: Rules, by: &Principal, request: Rewind) -> Self {
        Self::new(Rewinding::new(rules.clone(), by.name().into(), request), &rules.limits)
    }

    /// Rewinds a saga on its agent's word. Any other session is an error.
    pub fn abort(owner: Arc<Owner>) -> Self {
        let rewinding = Rewinding::new(owner.rules.clone(), String::new(), Rewind::all());
        Self::new(Rewinding { owner: Some(owner.clone()), ..rewinding }, &owner.rules.limits)
    }
}

impl Job for Rewinding {
    type Output = Report;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Report> {
        ready!(self.run.lease.receive_flush(cx));
        loop {
            self.phase = match &mut self.phase {
                &mut Phase::Starting { waited } => ready!(self.start(cx, waited))?,
                &mut Phase::Fencing { commit, waited } => match ready!(cx.reply(commit)) {
                    CommitStatus::Landed => Phase::Draining { waited: Duration::ZERO },
                    CommitStatus::Conflicted => Phase::Starting { waited },
                },
                Phase::Draining { waited } => {
                    ready!(drain(cx, waited))?;
                    let mut recovery = Recovery::new(Purpose::Inquire, self.run.last_kept_step());
                    recovery.server_moved = self.run.request.server_moved;
                    Phase::Inquiring(recovery)
                }
                Phase::Inquiring(recovery) => {
                    ready!(recovery.run(cx, &self.run.rules))?;
                    self.start_reading(cx)
                }
                Phase::Reading(pages, history) => {
                    ready!(self.recall.run_once(cx, &self.run.rules))?;
                    while let Some(entries) = ready!(pages.next(cx))? {
                        history.extend(entries);
                    }
                    self.run.pinned = ready!(pinned::contracts(cx))?;
                    Phase::Walking(ready!(Walk::new(cx, history, &mut self.run))?.into())
                }
                Phase::Walking(walk) => {
                    while let Some(report) = ready!(walk.next(cx, &mut self.run))? {
                        self.reports.push(report);
                    }
                    Phase::Completing
                }
                Phase::Completing if self.run.request.dry_run => break,
                Phase::Completing => {
                    let draft = ready!(self.draft_completion(cx))?;
                    Phase::CommittingCompletion(cx.commit(draft))
                }
                Phase::CommittingCompletion(commit) => match ready!(cx.reply(*commit)) {
                    CommitStatus::Landed => break,
                    CommitStatus::Conflicted => Phase::Completing,
                },
                Phase::Ended => return Poll::Ready(Err(Error::impossible("the rewind has ended"))),
            };
        }
        self.phase = Phase::Ended;
        Poll::Ready(Ok(self.take_report(cx)))
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Ended => CancelSafety::Safe,
            _ if self.run.request.dry_run => CancelSafety::Safe,
            Phase::Walking(walk) if walk.is_calling() => CancelSafety::OutcomePending,
            _ if self.run.lease.outbox.draft.has_events() => CancelSafety::OutcomePending,
            _ => CancelSafety::Background,
        }
    }
}

impl Rewinding {
    pub(crate) fn new(rules: Rules, by: String, request: Rewind) -> Self {
        let lease = Lease::new(rules.limits.clone());
        let run = Run { rules, request, pinned: PinnedContracts::default(), lease, own_changes: OwnChanges::default() };
        let phase = Phase::Starting { waited: Duration::ZERO };
        Self { run, by, owner: None, phase, reports: Vec::new(), recall: Recall::default() }
    }

    fn start(&mut self, cx: &mut Cx<'_>, waited: Duration) -> PollResult<Phase> {
        let Rewind { to_step, dry_run, skip_and_continue, force, server_moved } = self.run.request;
        ready!(cx.catch_up())?;
        self.run.check_servers(cx)?;
        if dry_run {
            return Poll::Ready(Ok(self.start_reading(cx)));
        }
        if let Some(owner) = &self.owner {
            owner.check(cx.session, cx.state)?;
            if !cx.state.auto_compensate {
                let message = "only a saga rewinds itself; start the session as one, or have an operator rewind it";
                return Poll::Ready(Err(Error::new(Code::AuthorizationFailed, message)));
            }
            self.by.clone_from(&cx.state.identity.initiated_by);
        }
        // Waiting out one lease lets a rewind follow one that was killed, with no second try by hand.
        let is_leased = cx.state.is_being_rewound(cx.now);
        if is_leased && waited <= LEASE_DURATION {
            self.phase = Phase::Starting { waited: waited + POLL };
            return cx.sleep(POLL);
        }
        if is_leased || cx.was_caller_answered() {
            return Poll::Ready(Err(in_progress(cx.session)));
        }

        self.run.lease.number = cx.state.rewinds + 1;
        let mut draft = Draft::default();
        if !cx.state.fenced {
            draft.push(None, SessionFenced { by: self.by.clone() });
        }
        let held_until = Lease::renewed_until(cx);
        draft.push(
            None,
            RewindRequested { by: self.by.clone(), force, held_until, server_moved, skip_and_continue, to_step },
        );
        Poll::Ready(Ok(Phase::Fencing { commit: cx.commit(draft), waited }))
    }

    fn start_reading(&self, cx: &Cx<'_>) -> Phase {
        Phase::Reading(EventPages::new(cx.head), History::new(self.run.last_kept_step(), cx.state).into())
    }

    fn draft_completion(&mut self, cx: &mut Cx<'_>) -> PollResult<Draft> {
        // A call that it got out after it was overtaken has to be on record first, or the report would not know of it.
        if self.run.lease.outbox.overtaken_call.is_some() {
            ready!(self.run.lease.flush(cx))?;
        }
        let report = self.take_report(cx);
        let classes = report.counts().into_iter().map(|(class, count)| (class.to_string(), count)).collect();
        let completed = RewindCompleted { classes, fully_rewound: report.is_fully_rewound() };
        self.reports = report.steps;
        let mut draft = ready!(self.run.lease.draft_as_holder(cx))?;
        draft.push(None, completed);
        Poll::Ready(Ok(draft))
    }

    fn take_report(&mut self, cx: &Cx<'_>) -> Report {
        let steps = mem::take(&mut self.reports);
        let mut report = Report { session: cx.session.clone(), dry_run: self.run.request.dry_run, steps };
        // This comes last, because a stalled rewind may wake and send its call at any time.
        report.mark_stale_undos(&cx.state.stale_undos);
        report
    }
}

/// Waits until no step is in flight.
fn drain(cx: &mut Cx<'_>, waited: &mut Duration) -> PollResult<()> {
    ready!(cx.catch_up())?;
    let Some(open) = &cx.state.in_flight else { return Poll::Ready(Ok(())) };
    if *waited < GRACE && cx.now < open.deadline {
        *waited += POLL;
        return cx.sleep(POLL);
    }
    let event = StepIndeterminate::because("it was still in flight when the session was rewound");
    let mut draft = Draft::default();
    ready!(claim::mark_indeterminate(cx, open, event, &mut draft))?;
    cx.commit_and_rerun(draft)
}
