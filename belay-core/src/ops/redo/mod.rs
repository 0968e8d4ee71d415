//! Takes a session's last rewind back, by making the calls of the steps that it undid again.
//!
//! Each is a new step, and passes the same gate as an agent's call: access, policy, approvals, halts and its idempotency
//! key. So each has its own snapshots and undo, and a redo can be rewound. The first call that does not take effect
//! stops the redo, since the later ones may build on it.
//!
//! A redo holds the lease that a rewind does, and so keeps out the agent, rewinds and other redos.

mod history;
mod report;
mod stale;
mod walk;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use self::history::History;
pub use self::report::{Redo, RedoClass, RedoReport, RedoStep};
use self::walk::Walk;
use super::rewind::lease::{self, LEASE_DURATION};
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::base::ranges::Ranges;
use crate::exec::pinned;
use crate::ledger::event::{RedoCompleted, RedoRequested};
use crate::machine::{CancelSafety, CommitOnce, CommitStatus, Cx, Draft, EventPages, Handle, Job, Machine, PollResult};
use crate::records::session_secrets::Recall;
use crate::session::rules::{Catalog, Rules};

impl Machine<RedoReport> {
    /// Takes the last rewind of the journal's session back. The calls meet the policy of `rules`, and the contracts that
    /// the session has pinned.
    pub fn redo(rules: &Rules, catalog: Arc<Catalog>, by: Principal, request: Redo) -> Self {
        let redoing = Redoing {
            run: Run { rules: rules.current().into_owned(), catalog, request, lease: 0, set_hash: String::new() },
            by,
            recall: Recall::default(),
            pages: None,
            history: History::default(),
            phase: Phase::Starting { waited: Duration::ZERO },
            reports: Vec::new(),
        };
        Self::new(redoing, &rules.limits)
    }
}

/// What all the steps of one redo share.
struct Run {
    /// With the contracts that the session has pinned, once the walk has begun.
    rules: Rules,
    catalog: Arc<Catalog>,
    request: Redo,
    /// The number of the lease.
    lease: u64,
    /// The hash under which the session had pinned those contracts.
    set_hash: String,
}

struct Redoing {
    run: Run,
    by: Principal,
    recall: Recall,
    pages: Option<EventPages>,
    history: History,
    phase: Phase,
    reports: Vec<RedoStep>,
}

enum Phase {
    /// It reads the session, and waits for any other lease to end.
    Starting {
        waited: Duration,
    },
    /// The commit that takes the lease is on its way to the store.
    Fencing {
        commit: Handle<CommitStatus>,
        waited: Duration,
    },
    /// It waits for a dispatched step to end.
    Draining {
        waited: Duration,
    },
    /// It reads what has happened since the start.
    Reading,
    Walking(Box<Walk>),
    Completing(CommitOnce<()>),
    Ended,
}

impl Job for Redoing {
    type Output = RedoReport;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<RedoReport> {
        ready!(self.recall.run_once(cx, &self.run.rules))?;
        loop {
            self.phase = match &mut self.phase {
                &mut Phase::Starting { waited } => ready!(self.start(cx, waited))?,
                &mut Phase::Fencing { commit, waited } => match ready!(cx.reply(commit)) {
                    CommitStatus::Landed => Phase::Draining { waited: Duration::ZERO },
                    CommitStatus::Conflicted => Phase::Starting { waited },
                },
                Phase::Draining { waited } => {
                    ready!(lease::drain(cx, waited, &self.run.rules.limits, |_| false))?;
                    Phase::Reading
                }
                Phase::Reading => {
                    ready!(self.read_history(cx))?;
                    self.run.rules.contracts = ready!(pinned::current_set(cx, &self.run.rules))?;
                    self.run.set_hash = cx.state.set_hash().into();
                    Phase::Walking(Box::new(Walk::new(self.history.take_undone())))
                }
                Phase::Walking(walk) => {
                    while let Some(report) = ready!(walk.next(cx, &self.run))? {
                        self.reports.push(report);
                    }
                    Phase::Completing(CommitOnce::default())
                }
                Phase::Completing(_) if self.run.request.dry_run => break,
                Phase::Completing(commit) => {
                    let draft = |cx: &mut Cx<'_>| draft_completion(cx, &self.reports, &self.run, self.by.name());
                    ready!(commit.run(cx, |cx| Poll::Ready(Ok(((), draft(cx))))))?;
                    break;
                }
                Phase::Ended => return Poll::Ready(Err(Error::impossible("the redo has ended"))),
            };
        }
        self.phase = Phase::Ended;
        let steps = mem::take(&mut self.reports);
        let dry_run = self.run.request.dry_run;
        Poll::Ready(Ok(RedoReport { session: cx.session.clone(), dry_run, steps, fenced: cx.state.fenced }))
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Starting { .. } | Phase::Ended => CancelSafety::Safe,
            _ if self.run.request.dry_run => CancelSafety::Safe,
            Phase::Walking(walk) if walk.is_calling() => CancelSafety::OutcomePending,
            _ => CancelSafety::Background,
        }
    }

    /// Unlike that of a single call, the error does not mean that nothing was changed.
    fn fail(&mut self, error: Error) -> Result<RedoReport, Error> {
        match self.phase {
            Phase::Walking(_) | Phase::Completing(_) if !self.run.request.dry_run => {
                Err(error.context("the redo stopped part of the way, and another goes on from there"))
            }
            _ => Err(error),
        }
    }
}

impl Redoing {
    fn start(&mut self, cx: &mut Cx<'_>, waited: Duration) -> PollResult<Phase> {
        ready!(cx.catch_up())?;
        self.by.check_is_not(&cx.state.identity.initiated_by, "redo it")?;
        if !self.run.request.dry_run && lease::must_wait(cx, waited)? {
            self.phase = Phase::Starting { waited: waited + lease::POLL };
            return cx.sleep(lease::POLL);
        }
        ready!(self.read_history(cx))?;
        self.check_steps(cx)?;
        if self.run.request.dry_run {
            return Poll::Ready(Ok(Phase::Reading));
        }
        self.run.lease = cx.state.rewinds + 1;
        let mut draft = lease::draft_fence(cx, self.by.name(), true);
        let requested = RedoRequested {
            by: self.by.name().into(),
            force: self.run.request.force,
            held_until: cx.now.plus(LEASE_DURATION),
            steps: Ranges::of(self.history.undone()),
        };
        draft.push(None, requested);
        Poll::Ready(Ok(Phase::Fencing { commit: cx.commit(draft), waited }))
    }

    /// Folds the events that the history does not have yet.
    fn read_history(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        let pages = self.pages.get_or_insert_with(|| EventPages::new(cx.head));
        pages.extend_to(cx.head);
        while let Some(entries) = ready!(pages.next(cx))? {
            self.history.extend(entries);
        }
        Poll::Ready(Ok(()))
    }

    fn check_steps(&self, cx: &Cx<'_>) -> Result<(), Error> {
        let undone = self.history.undone();
        if undone.is_empty() {
            let message = format!("no rewind has undone a step of session {}, so there is nothing to redo", cx.session);
            return Err(Error::new(Code::InvalidRequest, message));
        }
        // A new step counts as sent to the servers that the session has now, so those have to fit too.
        let mismatch = undone.into_iter().find_map(|step| {
            let differs_at = |at| pinned::server_mismatch(cx, at, self.history.tool_of(step), &self.run.rules);
            differs_at(step).or_else(|| differs_at(cx.state.next_step()))
        });
        let Some(differs) = mismatch.filter(|_| !self.run.request.server_moved) else { return Ok(()) };
        let message = format!(
            "session {} used another server, so nothing was sent: {differs}; redo it with the settings that it ran under, or say that the server has moved (`--server-moved`, `server_moved`)",
            cx.session
        );
        Err(Error::new(Code::ServerMismatch, message))
    }
}

/// Drafts the release of the lease. A redo that was overtaken has none to release, and its reports stay true.
fn draft_completion(cx: &Cx<'_>, reports: &[RedoStep], run: &Run, by: &str) -> Draft {
    if cx.state.rewinds != run.lease || cx.state.rewind_held_until.is_none() {
        return Draft::default();
    }
    let fully_redone = reports.iter().all(|report| report.class == RedoClass::Redone);
    let mut draft = Draft::of(None, RedoCompleted { fully_redone });
    lease::end_temporary_fence(cx, by, lease::may_undo_land(cx, &run.rules.limits), &mut draft);
    draft
}
