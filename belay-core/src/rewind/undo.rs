//! Undoes one step: check for a conflict, ask policy, journal and make each call, and verify.

use std::time::Duration;

use serde_json::Value;

use super::check::{self, Course, Loaded};
use super::lease::{Freed, HEARTBEAT, Lease};
use super::lost::{self, Finding, Inquiry};
use super::permit::Permit;
use super::{Class, Run, StepReport};
use crate::contract::ToolCall;
use crate::ledger::event::{
    Cause, CompensationExecuted, CompensationFailed, CompensationStarted, Means, Moment, RewindContinued,
    StepCompensated,
};
use crate::ledger::{Payload, Stored};
use crate::machine::{Cx, Halt, Input};
use crate::secret::Place;
use crate::state::LostUndo;
use crate::{ApprovalId, CallError, Code, Digest, Error, Request, claim};

#[derive(Debug)]
pub(super) struct Undoing {
    step: u64,
    freed: Freed,
    loaded: Loaded,
    stage: Stage,
    /// The lost call that this rewind has looked into. That is done once.
    inquired: Option<usize>,
}

#[derive(Debug)]
enum Stage {
    Checking,
    /// With `sent`, the intent of the call at position `at` is on its way to the store.
    Journaling {
        at: usize,
        approval: Option<ApprovalId>,
        sent: bool,
    },
    Calling {
        at: usize,
        left: Duration,
        timeout: Duration,
    },
    /// A call has no answer. With `fresh` this rewind made it, and so has checked the world and asked policy.
    Inquiring {
        inquiry: Box<Inquiry>,
        fresh: bool,
        report: StepReport,
    },
    /// A call failed after others worked. What they left is recorded, for the next rewind to check against.
    Interrupted(StepReport),
    Comparing,
    Confirming {
        asked: bool,
    },
}

impl Undoing {
    pub(super) fn new(freed: Freed, loaded: Loaded) -> Self {
        Self { step: freed.step, freed, loaded, stage: Stage::Checking, inquired: None }
    }

    pub(super) fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    /// Says whether an undo call is out, whose answer must reach the ledger.
    pub(super) fn is_calling(&self) -> bool {
        matches!(self.stage, Stage::Calling { .. })
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<StepReport, Halt> {
        loop {
            let next = match &mut self.stage {
                Stage::Checking => self.check(cx, run)?,
                Stage::Journaling { at, .. } if *at >= self.loaded.undo.calls.len() => Ok(Stage::Comparing),
                Stage::Journaling { .. } => self.journal(cx, run)?,
                Stage::Calling { .. } => self.wait(cx, run)?,
                Stage::Inquiring { .. } => self.inquire(cx, run)?,
                Stage::Interrupted(report) => {
                    let report = report.clone();
                    let snapshots = self.look(cx, run)?;
                    self.loaded.watch.record(
                        self.step,
                        Moment::Interrupted,
                        &snapshots,
                        &self.loaded.veil,
                        &mut run.lease.outbox,
                    );
                    Err(report)
                }
                Stage::Comparing => self.compare(cx, run)?,
                Stage::Confirming { .. } => Err(self.confirm(cx, run)?),
            };
            match next {
                Ok(stage) => self.stage = stage,
                Err(report) => return Ok(report),
            }
        }
    }

    /// What has happened goes on record before any wait for a tool.
    fn look(&mut self, cx: &mut Cx<'_>, run: &Run) -> Result<Vec<crate::contract::Snapshot>, Halt> {
        if !self.loaded.watch.is_empty() {
            run.lease.flush(cx)?;
        }
        self.loaded.watch.look(cx, &mut self.loaded.veil, &run.rules.limits)
    }

    fn check(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let now = self.look(cx, run)?;
        let (at, forced) = match self.loaded.course(cx, &now, run.request.force, &run.rules.limits) {
            Course::Send { from, forced } => (from, forced),
            Course::Verify => return Ok(Ok(Stage::Comparing)),
            Course::Lost { untouched } => {
                let report = self.loaded.doubt();
                let Some(lost) = self.loaded.lost.clone() else { return Ok(Err(report)) };
                return Ok(self.doubt(lost, untouched, false, report));
            }
            Course::Stop(report) => return Ok(Err(report)),
        };
        if let Some(lost) = self.loaded.lost.take() {
            run.lease.outbox.push(self.step, lost::resolved(lost.call, false, Means::Capture));
        }
        let next = self.permit(cx, run, at)?;
        if forced && next.is_ok() {
            self.loaded.watch.record(self.step, Moment::Overwritten, &now, &self.loaded.veil, &mut run.lease.outbox);
        }
        Ok(next)
    }

    fn permit(&self, cx: &mut Cx<'_>, run: &mut Run, at: usize) -> Next {
        let calls = self.loaded.undo.calls.get(at..).unwrap_or_default();
        let permit = Permit::new(cx, self.step, calls, &mut run.pinned, &run.rules)?;
        let cleared = permit.clear(cx, &run.rules, &self.loaded.veil, Some(&mut run.lease.outbox));
        Ok(cleared.map(|approval| Stage::Journaling { at, approval, sent: false }))
    }

    fn doubt(
        &mut self,
        lost: LostUndo,
        may_resend: bool,
        fresh: bool,
        report: StepReport,
    ) -> Result<Stage, StepReport> {
        if self.inquired.replace(lost.call) == Some(lost.call) {
            return Err(report);
        }
        Ok(Stage::Inquiring { inquiry: Inquiry::new(lost, may_resend).into(), fresh, report })
    }

    fn inquire(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let Stage::Inquiring { inquiry, fresh, report } = &mut self.stage else { return Ok(Ok(Stage::Checking)) };
        let (at, fresh) = (inquiry.call(), *fresh);
        let Some(call) = self.loaded.undo.calls.get(at) else { return Ok(Err(report.clone())) };
        let send = |at| Ok(Ok(Stage::Journaling { at, approval: None, sent: false }));
        match inquiry.run(cx, run, self.step, call)? {
            Finding::Nothing => Ok(Err(report.clone())),
            Finding::Resend if fresh => send(at),
            Finding::Resend => self.permit(cx, run, at),
            Finding::Known { applied } => {
                run.lease.outbox.push(self.step, lost::resolved(at, applied, Means::Reconcile));
                self.loaded.settle(applied);
                match fresh {
                    true => send(at + usize::from(applied)),
                    false => Ok(Ok(if self.loaded.is_all_sent() { Stage::Comparing } else { Stage::Checking })),
                }
            }
        }
    }

    fn journal(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let Stage::Journaling { at, approval, sent } = &mut self.stage else { return Ok(Ok(Stage::Checking)) };
        let (at, call) = (*at, &self.loaded.undo.calls[*at]);
        let (timeout, started) =
            (timeout(call, run)?, cx.state.lost_undos.get(&self.step).filter(|lost| lost.call == at));
        let Some(durable) = run.lease.landed.take().filter(|_| *sent) else {
            *sent = false;
            let mut draft = run.lease.proceed(cx)?;
            claim::mark_undoing(cx, self.step, self.freed.key, &mut draft)?;
            let (approval_id, deadline, held_until) = (approval.clone(), cx.now.plus(timeout), Lease::held_until(cx));
            let idempotent = lost::contract(call, run)?.is_some_and(|contract| contract.idempotent);
            let key = idempotent
                .then(|| started.and_then(|lost| lost.key).unwrap_or_else(|| Digest::from_bytes(cx.entropy.take())));
            draft.push(
                self.step,
                CompensationStarted { approval_id, call: at, deadline, held_until, key, tool: call.tool.clone() },
            );
            *sent = true;
            return Err(Halt::Commit(draft));
        };
        let Some(started) =
            started.filter(|started| cx.now < started.deadline && !cx.answered() && run.lease.is_held(cx))
        else {
            return Ok(self.receive(cx, at, Err(CallError::not_sent("the store confirmed its intent too late")), run));
        };
        let request = Request { idempotency_key: started.key.map(|key| key.to_string()), ..call.request() };
        let left = cx.now.until(started.deadline).min(timeout);
        let wait = left.min(HEARTBEAT);
        self.stage = Stage::Calling { at, left: left - wait, timeout };
        Err(Halt::Dispatch(durable, request, wait))
    }

    fn wait(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let Stage::Calling { at, left, timeout } = &mut self.stage else { return Ok(Ok(Stage::Checking)) };
        let (at, timeout) = (*at, *timeout);
        match cx.input() {
            Some(Input::Reply(reply)) => return Ok(self.receive(cx, at, reply.map(|reply| reply.result), run)),
            Some(_) if left.is_zero() => return Ok(self.receive(cx, at, Err(CallError::silent(timeout)), run)),
            _ => {}
        }
        if run.lease.landed.take().is_none() && run.lease.is_held(cx) && !cx.answered() {
            let mut draft = run.lease.proceed(cx)?;
            draft.push(None, RewindContinued { held_until: Lease::held_until(cx) });
            return Err(Halt::Commit(draft));
        }
        let wait = HEARTBEAT.min(*left);
        *left -= wait;
        Err(Halt::Await(wait))
    }

    fn receive(
        &mut self,
        cx: &Cx<'_>,
        at: usize,
        reply: Result<Value, CallError>,
        run: &mut Run,
    ) -> Result<Stage, StepReport> {
        let (step, tool, rewind, outbox) =
            (self.step, &self.loaded.undo.calls[at].tool, run.lease.number, &mut run.lease.outbox);
        let started = cx.state.lost_undos.get(&step).filter(|lost| lost.call == at);
        let error = match reply {
            Ok(mut result) => {
                let kept = Payload::of(&mut result, run.rules.limits.result());
                let Stored { blob, inline: result } = kept
                    .map(|payload| outbox.store(&self.loaded.veil.conceal(Place::Private, &payload)))
                    .unwrap_or_default();
                outbox.push(step, CompensationExecuted { blob, call: at, result, step_seq: step, tool: tool.clone() });
                return Ok(Stage::Journaling { at: at + 1, approval: None, sent: false });
            }
            Err(error) => self.loaded.veil.error(error),
        };
        let (code, report) = match &error {
            CallError::Lost(cause) => (Code::StepIndeterminate, check::lost(tool, cause)),
            _ if started.is_some_and(LostUndo::is_resent) => {
                (Code::StepIndeterminate, check::lost(tool, &format!("sending it again failed: {error}")))
            }
            _ => (
                Code::CompensationFailed,
                StepReport::new(
                    Class::Failed,
                    format!("its undo `{tool}` failed: {error}; rewind again once that is mended"),
                ),
            ),
        };
        outbox.push(
            step,
            CompensationFailed { call: Some(at), error: Cause::new(code, &report.detail), rewind, step_seq: step },
        );
        match (code, started) {
            (Code::StepIndeterminate, Some(lost)) => self.doubt(lost.clone(), true, true, report),
            (Code::CompensationFailed, _) if at > 0 => Ok(Stage::Interrupted(report)),
            _ => Err(report),
        }
    }

    fn compare(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let now = self.look(cx, run)?;
        Ok(match self.loaded.watch.differences(&self.loaded.before, &now, &self.loaded.veil, &run.rules.limits) {
            Ok(differences) if differences.is_empty() => Ok(Stage::Confirming { asked: false }),
            Ok(differences) => {
                Err(StepReport { differences, ..self.unverified("things are not as they were before the step", run) })
            }
            Err(why) => Err(self.unverified(&format!("it could not be checked: {why}"), run)),
        })
    }

    fn confirm(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<StepReport, Halt> {
        let verification = self.loaded.undo.verification.as_ref();
        if let Some(verification) = verification {
            let Some(reply) = cx.reply().filter(|_| matches!(self.stage, Stage::Confirming { asked: true })) else {
                run.lease.flush(cx)?;
                self.stage = Stage::Confirming { asked: true };
                return Err(Halt::Read(verification.call.request(), timeout(&verification.call, run)?));
            };
            if let Err(why) = verification.judge(reply.map_err(|error| self.loaded.veil.error(error))) {
                return Ok(self.unverified(&why, run));
            }
        }
        let stray_until =
            cx.state.strays.get(&self.step).copied().filter(|until| !run.rules.limits.is_past(*until, cx.now));
        let checked = verification.is_some() || self.loaded.unchanged || !self.loaded.watch.is_empty();
        let compensated = StepCompensated { stray_until, verified: checked && stray_until.is_none() };
        run.lease.outbox.push(self.step, compensated.clone());
        run.lease.freed.push(self.freed);
        Ok(StepReport::compensated(&compensated))
    }

    fn unverified(&self, why: &str, run: &mut Run) -> StepReport {
        let report = StepReport::new(Class::Failed, format!("its undo ran, but {why}"));
        let error = Cause::new(Code::VerificationFailed, &report.detail);
        run.lease
            .outbox
            .push(self.step, CompensationFailed { call: None, error, rewind: run.lease.number, step_seq: self.step });
        report
    }
}

/// The next stage, or the step's report if there is none.
type Next = Result<Result<Stage, StepReport>, Halt>;

fn timeout(call: &ToolCall, run: &mut Run) -> Result<Duration, Error> {
    Ok(run
        .pinned
        .all(&call.tool)?
        .iter()
        .filter_map(|contract| contract.timeout)
        .max()
        .unwrap_or(run.rules.limits.deadline))
}
