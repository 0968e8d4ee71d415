//! Undoes one step: check for a conflict, ask policy, journal and make each call, and verify.

use std::time::Duration;

use serde_json::Value;

use super::check::{self, Course, Loaded};
use super::lease::{HEARTBEAT, Lease};
use super::permit::Permit;
use super::{Class, Run, StepReport};
use crate::contract::ToolCall;
use crate::ledger::event::{
    Cause, CompensationExecuted, CompensationFailed, CompensationStarted, Moment, RewindContinued, StepCompensated,
};
use crate::ledger::{Payload, Stored};
use crate::machine::{Cx, Halt, Input};
use crate::{ApprovalId, CallError, Code, Digest, Error};

#[derive(Debug)]
pub(super) struct Undoing {
    step: u64,
    key: Option<Digest>,
    loaded: Loaded,
    stage: Stage,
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
    /// A call failed after others worked. What they left is recorded, for the next rewind to check against.
    Interrupted(StepReport),
    Comparing,
    Confirming {
        asked: bool,
    },
}

impl Undoing {
    pub(super) fn new(step: u64, key: Option<Digest>, loaded: Loaded) -> Self {
        Self { step, key, loaded, stage: Stage::Checking }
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
                Stage::Interrupted(report) => {
                    let report = report.clone();
                    let snapshots = self.look(cx, run)?;
                    self.loaded.watch.record(self.step, Moment::Interrupted, &snapshots, &mut run.lease.outbox);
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
        self.loaded.watch.look(cx, &run.rules.limits)
    }

    fn check(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let now = self.look(cx, run)?;
        let (at, forced) = match self.loaded.course(&now, run.request.force, &run.rules.limits) {
            Course::Send { from, forced } => (from, forced),
            Course::Verify => return Ok(Ok(Stage::Comparing)),
            Course::Stop(report) => return Ok(Err(report)),
        };
        let permit = Permit::new(
            cx,
            self.step,
            self.loaded.undo.calls.get(at..).unwrap_or_default(),
            &mut run.pinned,
            &run.rules,
        )?;
        Ok(permit.clear(cx, &run.rules, Some(&mut run.lease.outbox)).map(|approval| {
            if forced {
                self.loaded.watch.record(self.step, Moment::Overwritten, &now, &mut run.lease.outbox);
            }
            Stage::Journaling { at, approval, sent: false }
        }))
    }

    fn journal(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let Stage::Journaling { at, approval, sent } = &mut self.stage else { return Ok(Ok(Stage::Checking)) };
        let (at, call) = (*at, &self.loaded.undo.calls[*at]);
        let Some(durable) = run.lease.landed.take().filter(|_| *sent) else {
            *sent = false;
            let mut draft = run.lease.proceed(cx)?;
            let (approval_id, held_until) = (approval.clone(), Lease::held_until(cx));
            draft.push(self.step, CompensationStarted { approval_id, call: at, held_until, tool: call.tool.clone() });
            *sent = true;
            return Err(Halt::Commit(draft));
        };
        if cx.answered() || !run.lease.is_held(cx) {
            return Ok(self.receive(at, Err(CallError::not_sent("the store confirmed its intent too late")), run));
        }
        let timeout = timeout(call, run)?;
        let wait = timeout.min(HEARTBEAT);
        self.stage = Stage::Calling { at, left: timeout - wait, timeout };
        Err(Halt::Dispatch(durable, call.request(), wait))
    }

    fn wait(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let Stage::Calling { at, left, timeout } = &mut self.stage else { return Ok(Ok(Stage::Checking)) };
        let (at, timeout) = (*at, *timeout);
        match cx.input() {
            Some(Input::Reply(reply)) => return Ok(self.receive(at, reply.map(|reply| reply.result), run)),
            Some(_) if left.is_zero() => return Ok(self.receive(at, Err(CallError::silent(timeout)), run)),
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

    fn receive(&self, at: usize, reply: Result<Value, CallError>, run: &mut Run) -> Result<Stage, StepReport> {
        let (step, tool, outbox) = (self.step, &self.loaded.undo.calls[at].tool, &mut run.lease.outbox);
        let error = match reply {
            Ok(mut result) => {
                let kept = Payload::of(&mut result, run.rules.limits.result());
                let Stored { blob, inline: result } = kept.map(|payload| outbox.store(&payload)).unwrap_or_default();
                outbox.push(step, CompensationExecuted { blob, call: at, result, step_seq: step, tool: tool.clone() });
                return Ok(Stage::Journaling { at: at + 1, approval: None, sent: false });
            }
            Err(error) => error,
        };
        let (code, report) = match &error {
            CallError::Lost(cause) => (Code::StepIndeterminate, check::lost(tool, cause)),
            _ => (
                Code::CompensationFailed,
                StepReport::new(
                    Class::Failed,
                    format!("its undo `{tool}` failed: {error}; rewind again once that is mended"),
                ),
            ),
        };
        outbox
            .push(step, CompensationFailed { call: Some(at), error: Cause::new(code, &report.detail), step_seq: step });
        if code == Code::CompensationFailed && at > 0 { Ok(Stage::Interrupted(report)) } else { Err(report) }
    }

    fn compare(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Next {
        let now = self.look(cx, run)?;
        Ok(match self.loaded.watch.differences(&self.loaded.before, &now, &run.rules.limits) {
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
            if let Err(why) = verification.judge(reply) {
                return Ok(self.unverified(&why, run));
            }
        }
        let verified = verification.is_some() || self.loaded.unchanged || !self.loaded.watch.is_empty();
        run.lease.outbox.push(self.step, StepCompensated { verified });
        run.lease.freed.extend(self.key.map(|key| (self.step, key)));
        Ok(StepReport::compensated(verified))
    }

    fn unverified(&self, why: &str, run: &mut Run) -> StepReport {
        let report = StepReport::new(Class::Failed, format!("its undo ran, but {why}"));
        let error = Cause::new(Code::VerificationFailed, &report.detail);
        run.lease.outbox.push(self.step, CompensationFailed { call: None, error, step_seq: self.step });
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
