//! What the gate needs to know of a call that an operator makes to redo a step.

use std::task::{Poll, ready};

use super::prepared::PreparedCall;
use crate::base::difference::Difference;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::ledger::Stored;
use crate::machine::{Cx, PollResult};
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::session::rules::Rules;
use crate::session::secret::Redactor;

#[derive(Debug)]
pub(crate) struct RedoOf {
    /// The step that was undone.
    pub(crate) step: u64,
    /// The number of the redo's lease.
    pub(crate) lease: u64,
    /// The hash of the session's contracts when the redo began.
    pub(crate) set_hash: String,
    /// The step's values that have secrets, until the call's redactor has learnt those.
    pub(crate) sealed: Vec<Stored>,
    /// The idempotency key that the step had claimed. The new step claims it again, so that the agent's repeat of the
    /// call is still answered with a result.
    pub(crate) key: Option<Digest>,
    /// The step's snapshots from before and after its call, by name.
    pub(crate) before: Json,
    pub(crate) after: Json,
    pub(crate) force: bool,
    /// What the last check for conflicts has found.
    pub(crate) differences: Vec<Difference>,
}

impl RedoOf {
    /// Fails if the redo has lost its lease, or the session has been upgraded.
    pub(super) fn check_session(&self, cx: &Cx<'_>) -> Result<(), Stop> {
        self.check_lease(cx)?;
        if cx.state.set_hash() == self.set_hash {
            return Ok(());
        }
        Err(Problem::new(Code::ContractDrift, "the session got new contracts meanwhile; redo again").into())
    }

    /// A conflict shows the step's old snapshots, and its arguments may have copies of secrets that are long forgotten.
    pub(super) fn teach_secrets(&mut self, cx: &Cx<'_>, redactor: &mut Redactor, rules: &Rules) -> PollResult<()> {
        while let Some(stored) = self.sealed.last() {
            ready!(redactor.learn_hidden(cx, stored, rules))?;
            self.sealed.pop();
        }
        Poll::Ready(Ok(()))
    }

    fn check_lease(&self, cx: &Cx<'_>) -> Result<(), Error> {
        if cx.state.rewinds == self.lease && cx.state.rewind_held_until.is_some() {
            return Ok(());
        }
        let message = format!(
            "this redo of session {} stalled, and was overtaken; redo again to see where it stands",
            cx.session
        );
        Err(Error::new(Code::RewindInProgress, message))
    }

    /// Refuses the call unless the world is as the step had found it, and so as its undo has left it. A forced call
    /// needs no saving of what it writes over, since that is in its own snapshots.
    pub(super) fn check_conflicts(&mut self, prepared: &PreparedCall, limits: &Limits) -> Result<(), Problem> {
        self.differences.clear();
        if self.force {
            return Ok(());
        }
        let conflict = |cause: &str| {
            Problem::new(Code::RedoConflict, format!("{cause}; look at it, and redo with `force` to write over it"))
        };
        for capture in prepared.contract.captures.iter().filter(|capture| capture.is_watched()) {
            let name = &*capture.name;
            let (Some(before), Some(now)) = (self.before.get(name), prepared.state.get(name)) else {
                return Err(conflict(&format!(
                    "there is no `{name}` snapshot to tell whether it has been changed since"
                )));
            };
            let mut found = capture.differences(before, now, limits);
            // The undo may not read a field that the call writes.
            if found.is_empty()
                && let Some(after) = self.after.get(name)
            {
                let written = capture.leftovers(&[[before, now]], &[[before, after]]);
                found.extend(written.into_iter().map(|leftover| leftover.difference));
            }
            self.differences.extend(found.into_iter().map(|it| prepared.redactor.redact_difference(it)));
        }
        if self.differences.is_empty() { Ok(()) } else { Err(conflict("it has been changed since the undo")) }
    }
}
