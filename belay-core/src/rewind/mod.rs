//! Takes a session's steps back, newest first.
//!
//! A rewind works from the ledger alone. Undo calls were fixed when their steps committed, and the
//! contracts that say how to compare snapshots are the ones that the session pinned. A step that
//! cannot be undone is reported, never skipped.

mod check;
mod forecast;
mod history;
mod lease;
mod lost;
mod permit;
mod report;
mod undo;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use self::check::Loaded;
use self::forecast::Forecast;
use self::history::{Fate, History, Past};
pub(crate) use self::lease::in_progress;
use self::lease::{Freed, HOLD, Lease};
pub use self::report::{Class, Report, StepReport};
use self::undo::Undoing;
use crate::contract::Pinned;
use crate::ledger::event::{RewindCompleted, RewindRequested, SessionFenced, StepIndeterminate};
use crate::machine::{Cx, Draft, Halt, Job, Reader, Stake};
use crate::step::{Purpose, Recovery};
use crate::watch::{Watch, fingerprint};
use crate::{Digest, Error, Machine, Owner, Principal, Rules, claim, session};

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
}

/// What all the steps of one rewind share.
#[derive(Debug)]
struct Run {
    rules: Rules,
    request: Rewind,
    pinned: Pinned,
    lease: Lease,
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

struct Walk {
    history: History,
    current: Option<Current>,
    /// The step at which the rewind stopped.
    stopped_at: Option<u64>,
    /// The capture calls of steps in doubt. An older step that shares one would be undone blind.
    doubted: BTreeSet<Digest>,
    forecast: Forecast,
}

enum Current {
    Real(Box<Undoing>),
    Dry(Box<Loaded>),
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

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Report, Halt> {
        if !matches!(self.phase, Phase::Inquiring(_)) {
            self.run.lease.absorb(cx);
        }
        let after_step = self.run.request.to_step.unwrap_or(0);
        loop {
            self.phase = match &mut self.phase {
                Phase::Fencing { .. } => self.fence(cx)?,
                Phase::Draining { waited } => {
                    drain(cx, waited)?;
                    Phase::Inquiring(Recovery::new(Purpose::Inquire, after_step))
                }
                Phase::Inquiring(recovery) => {
                    recovery.run(cx, &self.run.rules)?;
                    Phase::Reading(Reader::new(cx.head), History::new(after_step, cx.state).into())
                }
                Phase::Reading(reader, history) => {
                    reader.read(cx, |entry, _| history.apply(entry))?;
                    self.run.pinned = session::pinned(cx)?;
                    let history = mem::take(&mut **history);
                    Phase::Walking(Box::new(Walk {
                        history,
                        current: None,
                        stopped_at: None,
                        doubted: BTreeSet::new(),
                        forecast: Forecast::default(),
                    }))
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

    fn stake(&self) -> Stake {
        match &self.phase {
            Phase::Ended => Stake::Nothing,
            _ if self.run.request.dry_run => Stake::Nothing,
            Phase::Walking(walk) if matches!(&walk.current, Some(Current::Real(undoing)) if undoing.is_calling()) => {
                Stake::Outcome
            }
            _ if !self.run.lease.outbox.is_empty() => Stake::Outcome,
            _ => Stake::Work,
        }
    }
}

impl Rewinding {
    pub(crate) fn new(rules: Rules, by: String, request: Rewind) -> Self {
        let run = Run { rules, request, pinned: Pinned::default(), lease: Lease::default() };
        Self { run, by, owner: None, phase: Phase::Fencing { waited: Duration::ZERO }, reports: Vec::new() }
    }

    fn fence(&mut self, cx: &mut Cx<'_>) -> Result<Phase, Halt> {
        let Rewind { to_step, dry_run, skip_and_continue, force } = self.run.request;
        if self.run.lease.landed.take().is_some() {
            return Ok(Phase::Draining { waited: Duration::ZERO });
        }
        cx.catch_up()?;
        if dry_run {
            return Ok(Phase::Reading(Reader::new(cx.head), History::new(to_step.unwrap_or(0), cx.state).into()));
        }
        if let Some(owner) = &self.owner {
            owner.check(cx)?;
            if !cx.state.auto_compensate {
                let message = "only a saga rewinds itself; start the session as one, or have an operator rewind it";
                return Err(Error::new(crate::Code::AuthorizationFailed, message).into());
            }
            self.by.clone_from(&cx.state.identity.initiated_by);
        }
        // Waiting out one hold lets a rewind follow one that was killed, with no second try by hand.
        let held = cx.state.is_being_rewound(cx.now);
        match &mut self.phase {
            Phase::Fencing { waited } if held && *waited <= HOLD => {
                *waited += POLL;
                return Err(Halt::Sleep(POLL));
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
                skip_and_continue,
                to_step,
            },
        );
        Err(Halt::Commit(draft))
    }

    fn complete(&mut self, cx: &mut Cx<'_>) -> Result<Report, Halt> {
        let dry_run = self.run.request.dry_run;
        let mut report = Report { session: cx.session.clone(), dry_run, steps: mem::take(&mut self.reports) };
        if dry_run || (matches!(self.phase, Phase::Completing { sent: true }) && self.run.lease.landed.is_some()) {
            self.phase = Phase::Ended;
            return Ok(report);
        }
        let classes = report.counts().into_iter().map(|(class, count)| (class.to_string(), count)).collect();
        let completed = RewindCompleted { classes, fully_rewound: report.is_fully_rewound() };
        (self.reports, self.phase) = (mem::take(&mut report.steps), Phase::Completing { sent: false });
        let mut draft = self.run.lease.proceed(cx)?;
        draft.push(None, completed);
        self.phase = Phase::Completing { sent: true };
        Err(Halt::Commit(draft))
    }
}

/// Halts until no step is in flight.
fn drain(cx: &mut Cx<'_>, waited: &mut Duration) -> Result<(), Halt> {
    cx.catch_up()?;
    let Some(open) = &cx.state.in_flight else { return Ok(()) };
    if *waited < GRACE && cx.now < open.deadline {
        *waited += POLL;
        return Err(Halt::Sleep(POLL));
    }
    let mut draft = Draft::default();
    claim::mark_indeterminate(
        cx,
        open,
        StepIndeterminate::because("it was still in flight when the session was rewound"),
        &mut draft,
    )?;
    Err(Halt::Commit(draft))
}

impl Walk {
    /// Deals with the newest step that is left.
    fn step(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Option<StepReport>, Halt> {
        let Some((&step, past)) = self.history.steps.last_key_value() else { return Ok(None) };
        let mut report = match &past.fate {
            Fate::Compensated(how) => StepReport { already: true, ..StepReport::compensated(how) },
            Fate::Irreversible(reason) => StepReport::new(Class::Irreversible, reason.as_str()),
            Fate::Unknown(reason) => {
                self.doubted.extend(watched(cx, past, run)?.iter().map(|(_, call)| fingerprint(call)));
                StepReport::new(
                    Class::Indeterminate,
                    format!(
                        "it may or may not have taken effect ({}); check by hand, and `resolve` the step",
                        reason.as_str()
                    ),
                )
            }
            Fate::Undoable(_) if self.stopped_at.is_some() && !run.request.dry_run => {
                StepReport::new(Class::WouldCompensate, "")
            }
            Fate::Undoable(undo) => {
                let report = match &mut self.current {
                    Some(Current::Real(undoing)) => undoing.run(cx, run)?,
                    Some(Current::Dry(loaded)) => self.forecast.step(cx, step, past, loaded, run)?,
                    None => match Loaded::new(cx, past, undo, run) {
                        Err(Halt::Fail(error)) => StepReport::new(Class::Failed, error.to_string()),
                        Err(halt) => return Err(halt),
                        Ok(loaded)
                            if loaded.watch.iter().any(|(_, call)| self.doubted.contains(&fingerprint(call))) =>
                        {
                            self.doubted.extend(loaded.watch.iter().map(|(_, call)| fingerprint(call)));
                            StepReport::new(Class::NotReached, "a later step on the same thing is indeterminate")
                        }
                        Ok(loaded) => {
                            self.current = Some(if run.request.dry_run {
                                Current::Dry(loaded.into())
                            } else {
                                Current::Real(
                                    Undoing::new(Freed { step, key: past.key, doubted: past.doubted }, loaded).into(),
                                )
                            });
                            return self.step(cx, run);
                        }
                    },
                };
                let loaded = self.current.iter().map(|current| match current {
                    Current::Real(undoing) => undoing.loaded(),
                    Current::Dry(loaded) => loaded,
                });
                // A lost undo call may yet land, whatever else has stopped this rewind from settling it.
                let in_doubt = |loaded: &&Loaded| match report.class {
                    Class::Compensated | Class::WouldCompensate => false,
                    class => class == Class::Indeterminate || loaded.lost.is_some(),
                };
                let watched = loaded.filter(in_doubt).flat_map(|loaded| loaded.watch.iter());
                self.doubted.extend(watched.map(|(_, call)| fingerprint(call)));
                if !run.request.skip_and_continue
                    && matches!(report.class, Class::Indeterminate | Class::Conflict | Class::Failed | Class::Paused)
                {
                    self.stopped_at.get_or_insert(step);
                }
                report
            }
        };
        if let (Class::WouldCompensate, Some(stopped_at)) = (report.class, self.stopped_at) {
            report = StepReport::new(
                Class::NotReached,
                format!("the rewind stops at step {stopped_at}, unless it is told to skip and continue"),
            );
        }
        (report.step, report.tool, self.current) = (step, past.tool.clone(), None);
        self.history.steps.pop_last();
        cx.forget_blobs();
        Ok(Some(report))
    }
}

/// Where its secrets cannot be opened, a step's captures are known by their views.
fn watched(cx: &Cx<'_>, past: &Past, run: &mut Run) -> Result<Watch, Halt> {
    let calls = cx.reveal(&past.captures, &run.rules).or_else(|_| cx.load(&past.captures))?;
    Ok(Watch::read_back(past.contract(&mut run.pinned)?, calls))
}
