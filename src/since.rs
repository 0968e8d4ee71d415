//! Taking back all that an agent did since some time, across its sessions.
//!
//! ```no_run
//! use belay::since::Since;
//!
//! # async fn example(operator: belay::Operator, time: belay::Timestamp) -> Result<(), belay::Error> {
//! let report = operator.rewind_since(Since::new(belay::Principal::new("assistant")?, time)).await?;
//! println!("{}", report.summary()); // fully rewound: 3 undone
//! # Ok(())
//! # }
//! ```
//!
//! The steps of all sessions are put in one order, newest first. Each stretch of that order which belongs to one
//! session is an ordinary [rewind to a step](Rewind::to_step), with all its checks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_core::{
    Class, Code, Error, LoggedStep, Principal, Report, Rewind, SessionId, StepReport, StepStatus, Timestamp,
};

use crate::Operator;

/// How many changes one rewind of this kind takes on. Their reports are held in memory together.
const CHANGES_MAX: usize = 100_000;

/// Whose changes to take back, from when on, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct Since {
    agent: Principal,
    time: Timestamp,
    dry_run: bool,
    skip_and_continue: bool,
    force: bool,
    server_moved: bool,
}

impl Since {
    /// Takes back the steps that began at `time` or later, in each session that has this agent's name and scope.
    pub fn new(agent: Principal, time: Timestamp) -> Self {
        Self { agent, time, dry_run: false, skip_and_continue: false, force: false, server_moved: false }
    }

    /// As [`Rewind::dry_run`].
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// As [`Rewind::skip_and_continue`].
    pub fn skip_and_continue(self) -> Self {
        Self { skip_and_continue: true, ..self }
    }

    /// As [`Rewind::force`].
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// As [`Rewind::server_moved`].
    pub fn server_moved(self) -> Self {
        Self { server_moved: true, ..self }
    }

    /// Returns the rewind of one session that goes back as far as `oldest`.
    fn through(&self, oldest: u64) -> Rewind {
        let mut rewind = Rewind::to_step(oldest.saturating_sub(1));
        if self.skip_and_continue {
            rewind = rewind.skip_and_continue();
        }
        if self.force {
            rewind = rewind.force();
        }
        if self.server_moved {
            rewind = rewind.server_moved();
        }
        rewind
    }
}

/// What came of [`Operator::rewind_since`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "a rewind may leave steps standing"]
pub struct SinceReport {
    /// The steps, newest first, with a report for each stretch that belongs to one session.
    pub parts: Vec<Report>,
    /// Why the rewind of a session could not go on, after other steps may have been undone.
    pub error: Option<Error>,
}

impl SinceReport {
    /// Says whether every step is undone.
    pub fn is_fully_rewound(&self) -> bool {
        self.error.is_none() && self.parts.iter().all(Report::is_fully_rewound)
    }

    /// Says whether every step is undone, and none is unchecked.
    pub fn is_fully_verified(&self) -> bool {
        self.error.is_none() && self.parts.iter().all(Report::is_fully_verified)
    }

    /// Says whether a dry run saw nothing in the way.
    pub fn would_fully_rewind(&self) -> bool {
        self.error.is_none() && self.parts.iter().all(Report::would_fully_rewind)
    }

    /// Sums all sessions up in one line, as [`Report::summary`] does for one.
    pub fn summary(&self) -> String {
        let Some(mut whole) = self.parts.first().cloned() else { return "nothing to undo".into() };
        whole.steps = self.parts.iter().flat_map(|part| part.steps.clone()).collect();
        whole.summary()
    }

    /// Takes in what a rewind of one session said. That also speaks of the session's newer steps, in earlier parts.
    fn update(&mut self, current: usize, report: Report) {
        let mut news: BTreeMap<_, _> = report.steps.into_iter().map(|step| (step.step, step)).collect();
        for (at, part) in self.parts.iter_mut().enumerate().filter(|(_, part)| part.session == report.session) {
            part.fenced = report.fenced;
            for step in &mut part.steps {
                // A step that an earlier part has undone is not one that "was undone already".
                if let Some(new) = news.remove(&step.step).filter(|new| at == current || !was_undone(new)) {
                    *step = new;
                }
            }
        }
        // The agent may have made further steps since the order was fixed.
        if let Some(part) = self.parts.get_mut(current) {
            part.steps.extend(news.into_values().filter(|new| !was_undone(new)));
            part.steps.sort_by_key(|step| Reverse(step.step));
        }
    }
}

/// A step that has changed something, or may have, and is not undone.
struct Change {
    session: SessionId,
    logged: LoggedStep,
    /// The step that a rewind of it goes back through. For a session's oldest change that is the oldest step in the time,
    /// undone or not, so that the rewind sees if the work of an undone one comes back.
    through: u64,
}

impl Operator {
    /// Takes back what an agent did since some time, newest step first, also where its sessions overlap. Each session
    /// that is reached is fenced. A step that stops the rewind of its session, or has no known outcome, stops the rest.
    ///
    /// If the future is dropped, the stretch that is under way goes on in a task, and no other begins. The same request
    /// then continues with what is left, as it does after a crash.
    ///
    /// # Errors
    /// With `limit_exceeded` past 100,000 changes, and as for [`Operator::rewind`]. Nothing has been undone then: an
    /// error that comes later is in [`SinceReport::error`].
    pub async fn rewind_since(&self, since: Since) -> Result<SinceReport, Error> {
        let changes = self.changes_since(&since).await?;
        // A real rewind starts from a dry run too, so that a session of another server is found before anything is
        // undone.
        let mut report = self.forecast(&since, &changes).await?;
        if since.dry_run {
            self.allow_for_other_sessions(&mut report, &changes).await?;
            if !since.skip_and_continue {
                stop_at_first_obstacle(&mut report);
            }
            return Ok(report);
        }
        for part in &mut report.parts {
            part.dry_run = false;
            for step in &mut part.steps {
                mark_not_reached(step);
                step.calls = Box::default();
            }
        }
        let mut stuck = BTreeSet::new();
        for (at, stretch) in stretches(&changes).enumerate() {
            let Some(oldest) = stretch.last() else { continue };
            // Its rewind would try the step that was skipped again, after older steps of other sessions were undone.
            if stuck.contains(&oldest.session) {
                for step in report.parts.iter_mut().skip(at).take(1).flat_map(|part| &mut part.steps) {
                    step.detail = "a newer step of its session was skipped; rewind that session by itself".into();
                }
                continue;
            }
            match self.rewind(&oldest.session, since.through(oldest.through)).await {
                Ok(rewound) => {
                    let is_stuck = rewound.steps.iter().any(|step| is_obstacle(step.class));
                    report.update(at, rewound);
                    if is_stuck && !since.skip_and_continue {
                        break;
                    }
                    stuck.extend(is_stuck.then_some(&oldest.session));
                }
                Err(error) => {
                    for step in report.parts.iter_mut().skip(at).take(1).flat_map(|part| &mut part.steps) {
                        step.class = Class::Indeterminate;
                        step.detail = "the rewind of its session ended in an error; rewind again to see".into();
                    }
                    report.error = Some(error);
                    break;
                }
            }
        }
        Ok(report)
    }

    /// Lists the agent's changes, newest first.
    async fn changes_since(&self, since: &Since) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        for listed in self.sessions().await?.into_iter().filter(|listed| listed.updated >= since.time) {
            let summary = self.summary(&listed.id).await?;
            if summary.initiated_by != since.agent.name() || summary.scope.as_deref() != since.agent.scope() {
                continue;
            }
            let mut latest = None;
            let mut oldest_undone = None;
            let first = changes.len();
            for mut logged in self.log(&listed.id).await? {
                // A clock that was set back must not reorder the steps of one session.
                latest = latest.max(Some(logged.at));
                logged.at = latest.unwrap_or(logged.at);
                if logged.at >= since.time && stands(logged.status) {
                    let through = oldest_undone.filter(|_| changes.len() == first).unwrap_or(logged.step);
                    changes.push(Change { session: listed.id.clone(), logged, through });
                } else if logged.at >= since.time && logged.status == StepStatus::Compensated {
                    oldest_undone.get_or_insert(logged.step);
                }
            }
            if changes.len() > CHANGES_MAX {
                let message = format!("the agent has made more than {CHANGES_MAX} changes since; choose a later time");
                return Err(Error::new(Code::LimitExceeded, message));
            }
        }
        changes.sort_by_key(|change| Reverse((change.logged.at, change.logged.step)));
        Ok(changes)
    }

    /// Makes a dry run of each session by itself, and puts the steps in the order of `changes`.
    async fn forecast(&self, since: &Since, changes: &[Change]) -> Result<SinceReport, Error> {
        let mut forecasts = BTreeMap::new();
        // Oldest first, so that each session's dry run goes back as far as its oldest change.
        for Change { session, through, .. } in changes.iter().rev() {
            if !forecasts.contains_key(session) {
                let mut report = self.rewind(session, since.through(*through).dry_run().skip_and_continue()).await?;
                let steps: BTreeMap<_, _> = report.steps.drain(..).map(|step| (step.step, step)).collect();
                forecasts.insert(session, (report, steps));
            }
        }
        let mut parts = Vec::new();
        for stretch in stretches(changes) {
            if let Some((empty, steps)) = stretch.first().and_then(|change| forecasts.get_mut(&change.session)) {
                let mut part = empty.clone();
                part.steps = stretch.iter().filter_map(|change| steps.remove(&change.logged.step)).collect();
                if let Some(oldest) = stretch.last() {
                    let undone_before = steps.split_off(&oldest.through).into_values().rev();
                    part.steps.extend(undone_before.filter(|step| !was_undone(step)));
                }
                parts.push(part);
            }
        }
        Ok(SinceReport { parts, error: None })
    }

    /// The dry run of one session takes a newer step of another for a conflict, although that would be undone first.
    /// It is no conflict if that step found the thing just as the older step left it.
    async fn allow_for_other_sessions(&self, report: &mut SinceReport, changes: &[Change]) -> Result<(), Error> {
        if !report.parts.iter().flat_map(|part| &part.steps).any(|step| step.class == Class::Conflict) {
            return Ok(());
        }
        // What the newer steps would restore, each with the resource that it is of.
        let mut restored = Vec::new();
        let mut touched = BTreeSet::<(&SessionId, Arc<str>)>::new();
        for (part, stretch) in report.parts.iter_mut().zip(stretches(changes)) {
            for Change { session, logged, .. } in stretch {
                let Some(step) = part.steps.iter_mut().find(|step| step.step == logged.step) else { continue };
                let resources: BTreeSet<_> = logged.effects.iter().map(|effect| effect.resource.clone()).collect();
                let captures = self.step_data(logged).await?.changes;
                let may_be_cleared = touched.iter().any(|(by, it)| *by != session && resources.contains(it));
                if step.class == Class::Conflict && may_be_cleared {
                    if !captures.is_empty() && captures.iter().all(|capture| restored.contains(&capture.after)) {
                        step.class = Class::WouldCompensate;
                        step.detail = "nothing is in the way, once newer steps of other sessions are undone".into();
                        step.differences.clear();
                    } else {
                        step.detail += "; newer steps of other sessions are undone first, which may clear this";
                    }
                }
                if step.class == Class::WouldCompensate {
                    restored.extend(captures.into_iter().map(|capture| capture.before));
                    touched.extend(resources.into_iter().map(|resource| (session, resource)));
                }
            }
        }
        Ok(())
    }
}

fn stretches(changes: &[Change]) -> impl Iterator<Item = &[Change]> {
    changes.chunk_by(|a, b| a.session == b.session)
}

fn stands(status: StepStatus) -> bool {
    use StepStatus::{InFlight, Indeterminate, Irreversible, UndoUnfinished, Undoable};
    matches!(status, Undoable | Irreversible | UndoUnfinished | InFlight | Indeterminate)
}

fn was_undone(step: &StepReport) -> bool {
    step.class == Class::Compensated && step.already
}

/// Within a session, a step in doubt holds back only the older steps on the same thing. Another session's rewind cannot
/// tell which those are, so it does not begin.
fn is_obstacle(class: Class) -> bool {
    !matches!(class, Class::Compensated | Class::WouldCompensate | Class::Irreversible | Class::Incomplete)
}

fn stop_at_first_obstacle(report: &mut SinceReport) {
    let mut is_stopped = false;
    for part in &mut report.parts {
        for step in &mut part.steps {
            if is_stopped && step.class == Class::WouldCompensate {
                mark_not_reached(step);
            }
            is_stopped |= matches!(step.class, Class::Conflict | Class::Failed | Class::Paused);
        }
        is_stopped |= part.steps.iter().any(|step| is_obstacle(step.class));
    }
}

fn mark_not_reached(step: &mut StepReport) {
    step.class = Class::NotReached;
    step.detail = "the rewind stops at a newer step, unless it is told to skip and continue".into();
    step.verified = false;
    step.differences.clear();
}
