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

pub(crate) mod lease;

mod order;
mod outcome;
mod permit;
mod request;
mod undo;
mod walk;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

pub(crate) use self::check::{contract_of, load};
use self::conflict::OwnChanges;
use self::lease::Lease;
pub(crate) use self::lease::in_progress;
pub use self::request::Rewind;
use self::walk::{History, Walk};
use super::step::{Occasion, Recovery};
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::exec::pinned;
use crate::exec::pinned::PinnedSets;
use crate::ledger::event::{RewindCompleted, RewindRequested};
use crate::machine::{CancelSafety, CommitStatus, Cx, Draft, EventPages, Handle, Job, Machine, PollResult};
use crate::model::report::{Class, Report, StepReport};

use crate::records::session_secrets::Recall;
use crate::session::owner::Owner;
use crate::session::rules::{Catalog, Rules};

/// What all the steps of one rewind share.
#[derive(Debug)]
struct Run {
    rules: Rules,
    request: Rewind,
    pinned: PinnedSets,
    lease: Lease,
    own_changes: OwnChanges,
    /// The transports' tools, against which a dry run checks the undo calls.
    catalog: Option<Arc<Catalog>>,
}

impl Run {
    fn server_mismatch(&self, cx: &Cx<'_>, step: u64, tool: Option<&str>) -> Option<String> {
        pinned::server_mismatch(cx, step, tool, &self.rules).filter(|_| !self.request.server_moved)
    }

    /// Refuses a rewind of which no step went to this governor's servers. Where only some did, the others are reported.
    fn check_servers(&self, cx: &Cx<'_>) -> Result<(), Error> {
        let in_scope = cx.state.servers.iter().filter(|used| used.last_mutation > self.request.last_kept_step());
        let mismatches: Option<Vec<_>> = in_scope
            .map(|used| {
                // With named servers, each step is judged by its own.
                let has_named = used.servers.iter().any(|server| server.named.is_some());
                self.server_mismatch(cx, used.last_mutation, None).filter(|_| !has_named)
            })
            .collect();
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
    is_choice_checked: bool,
}

enum Phase {
    /// It waits for any other rewind's lease to end.
    Starting {
        waited: Duration,
    },
    /// The chosen steps are looked up before the session is fenced, so that a wrong number disturbs nothing.
    CheckingChoice(EventPages, Box<History>),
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
    /// The commit that ends the rewind and its lease is on its way to the store.
    CommittingCompletion(Handle<CommitStatus>),
    Ended,
}

impl Machine<Report> {
    /// Rewinds the journal's session. Undo calls meet the policy of `rules`; its contracts are not used.
    pub fn rewind(rules: Rules, by: &Principal, request: Rewind) -> Self {
        Self::new(Rewinding::new(&rules, by.name().into(), request), &rules.limits)
    }

    /// Does what [`Machine::rewind`] does. A dry run also checks each undo call against the tools that `list` gives,
    /// unless that gives none. It is not called for a real rewind, in which the tool itself is the judge.
    pub fn rewind_with_tools(
        rules: &Rules,
        by: &Principal,
        request: Rewind,
        list: impl FnOnce() -> Option<Catalog>,
    ) -> Self {
        let mut rewinding = Rewinding::new(rules, by.name().into(), request);
        rewinding.run.catalog = request.dry_run.then(list).flatten().map(Arc::new);
        Self::new(rewinding, &rules.limits)
    }

    /// Rewinds a saga on its agent's word. Any other session is an error.
    pub fn abort(owner: Arc<Owner>) -> Self {
        let rewinding = Rewinding::new(&owner.rules, String::new(), Rewind::all());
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
                Phase::CheckingChoice(pages, history) => {
                    while let Some(entries) = ready!(pages.next(cx))? {
                        history.extend(entries);
                    }
                    history.check_chosen(self.run.request.chosen().unwrap_or_default())?;
                    self.is_choice_checked = true;
                    Phase::Starting { waited: Duration::ZERO }
                }
                &mut Phase::Fencing { commit, waited } => match ready!(cx.reply(commit)) {
                    CommitStatus::Landed => Phase::Draining { waited: Duration::ZERO },
                    CommitStatus::Conflicted => Phase::Starting { waited },
                },
                Phase::Draining { waited } => {
                    ready!(lease::drain(cx, waited, &self.run.rules.limits, |step| self.run.request.takes_back(step)
                        || self.run.request.chosen().is_none()))?;
                    let mut recovery = Recovery::new(Occasion::Inquire, self.run.request.last_kept_step());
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
                    self.run.pinned = ready!(PinnedSets::read(cx))?;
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
    pub(crate) fn new(rules: &Rules, by: String, request: Rewind) -> Self {
        let rules = rules.current().into_owned();
        let lease = Lease::new(rules.limits.clone());
        let run = Run {
            rules,
            request,
            pinned: PinnedSets::default(),
            lease,
            own_changes: OwnChanges::default(),
            catalog: None,
        };
        let phase = Phase::Starting { waited: Duration::ZERO };
        Self { run, by, owner: None, phase, reports: Vec::new(), recall: Recall::default(), is_choice_checked: false }
    }

    fn start(&mut self, cx: &mut Cx<'_>, waited: Duration) -> PollResult<Phase> {
        let Rewind { to_step, dry_run, skip_and_continue, force, server_moved, .. } = self.run.request;
        let only = self.run.request.chosen().unwrap_or_default().to_vec();
        ready!(cx.catch_up())?;
        self.run.request.check(cx.state)?;
        self.run.check_servers(cx)?;
        if !only.is_empty() && !self.is_choice_checked {
            return Poll::Ready(Ok(Phase::CheckingChoice(EventPages::new(cx.head), self.history(cx))));
        }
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
        if lease::must_wait(cx, waited)? {
            self.phase = Phase::Starting { waited: waited + lease::POLL };
            return cx.sleep(lease::POLL);
        }
        self.run.lease.number = cx.state.rewinds + 1;
        let mut draft = lease::draft_fence(cx, &self.by, !only.is_empty());
        let held_until = Lease::renewed_until(cx);
        draft.push(
            None,
            RewindRequested { by: self.by.clone(), force, held_until, only, server_moved, skip_and_continue, to_step },
        );
        Poll::Ready(Ok(Phase::Fencing { commit: cx.commit(draft), waited }))
    }

    fn start_reading(&self, cx: &Cx<'_>) -> Phase {
        Phase::Reading(EventPages::new(cx.head), self.history(cx))
    }

    fn history(&self, cx: &Cx<'_>) -> Box<History> {
        Box::new(History::new(self.run.request.last_kept_step(), cx.state))
    }

    fn draft_completion(&mut self, cx: &mut Cx<'_>) -> PollResult<Draft> {
        // A call that it got out after it was overtaken has to be on record first, or the report would not know of it.
        // So has the answer to its last call, before the state can say whether a temporary fence may go.
        if self.run.lease.outbox.overtaken_call.is_some() || cx.state.is_fence_temporary {
            ready!(self.run.lease.flush(cx))?;
        }
        let report = self.take_report(cx);
        let classes = report.counts().into_iter().map(|(class, count)| (class.to_string(), count)).collect();
        let completed = RewindCompleted { classes, fully_rewound: report.is_fully_rewound() };
        let has_lost_undo =
            report.steps.iter().any(|it| it.class == Class::Indeterminate && cx.state.open_step(it.step).is_none());
        self.reports = report.steps;

        let has_lost_undo = has_lost_undo || lease::may_undo_land(cx, &self.run.rules.limits);
        let mut draft = ready!(self.run.lease.draft_as_holder(cx))?;
        draft.push(None, completed);
        lease::end_temporary_fence(cx, &self.by, has_lost_undo, &mut draft);
        Poll::Ready(Ok(draft))
    }

    fn take_report(&mut self, cx: &Cx<'_>) -> Report {
        let steps = mem::take(&mut self.reports);
        let mut report =
            Report { session: cx.session.clone(), dry_run: self.run.request.dry_run, steps, fenced: cx.state.fenced };
        // This comes last, because a stalled rewind may wake and send its call at any time.
        report.mark_stale_undos(&cx.state.stale_undos);
        report
    }
}
