//! Decides, from the world as it is now, whether and where a step's undo may go on.
//!
//! An undo call is sent again only if it is known to have had no effect. `force` overrides
//! conflicts and nothing else.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::history::{RecordedStep, Snapshots};
use super::{Class, Run, StepReport};
use crate::base::difference::Difference;
use crate::base::error::Error;
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::contract::{Contract, Undo};
use crate::exec::capture_set::{CaptureSet, FILE_TOOLS};
use crate::exec::snapshot::Snapshot;
use crate::ledger::{StepRef, Stored};
use crate::machine::{Cx, Suspend};
use crate::session::rules::Rules;
use crate::session::secret::Redactor;
use crate::session::state::LostUndo;

/// A step's undo, with all that the ledger holds for checking it.
#[derive(Debug)]
pub(super) struct LoadedUndo {
    pub(super) contract: Arc<Contract>,
    pub(super) undo: Undo,
    pub(super) capture_set: CaptureSet,
    /// Watches what the step made.
    pub(super) made: CaptureSet,
    pub(super) redactor: Redactor,
    pub(super) before: Value,
    /// What both capture sets saw right after the step.
    pub(super) after: Value,
    /// What the step made, as an undo that stopped part of the way left it.
    pub(super) last_seen_made: Value,
    pub(super) overlapped: Option<StepRef>,
    /// All its calls go to Belay's own file tools, so any of them may be sent again at any time.
    pub(super) is_resumable: bool,
    /// The world right before and right after an earlier rewind's undo, which did not put everything back.
    pub(super) incomplete: Option<[Value; 2]>,
    /// What the last forced undo set out to write over.
    pub(super) saved: Value,
    pub(super) is_forced: bool,
    pub(super) restarts: u64,
    vouched: bool,
    /// Its captures showed, right after the step, that it had changed nothing.
    pub(super) unchanged: bool,
    /// The world as it should be before the next undo call; `None` if nobody saw it.
    expected: Option<Value>,
    /// The world as it was before the last undo call, if that is the only one.
    before_only_call: Option<Value>,
    /// The world as it was before that only call was forced.
    overwritten: Option<Value>,
    pub(super) done: usize,
    no_effect: bool,
    pub(super) lost: Option<LostUndo>,
}

#[derive(Debug)]
pub(super) enum UndoDecision {
    /// Send the calls from this position on. With `forced`, that writes over someone's change.
    Send {
        from: usize,
        forced: bool,
    },
    /// Nobody knows what came of a call. With `untouched`, nothing has changed since before it.
    Lost {
        untouched: bool,
    },
    /// All the calls have been made; what is left is to check.
    Verify,
    Stop(StepReport),
}

impl LoadedUndo {
    pub(super) fn new(cx: &mut Cx<'_>, recorded: &RecordedStep, undo: &Stored, run: &mut Run) -> Result<Self, Suspend> {
        let (contract, rules) = (recorded.contract(&mut run.pinned)?, &run.rules);
        let progress = &recorded.progress;
        let of_step = [&recorded.before, &recorded.after, &recorded.overwritten];
        let of_undo = [&progress.interrupted, &progress.before_undo, &progress.after_undo];
        let snapshots = of_step.into_iter().chain(of_undo).flatten();
        let stored = snapshots.map(|(_, stored)| stored).chain([undo, &recorded.captures]).chain(&recorded.secrets);
        cx.fetch(stored.clone())?;
        let mut redactor = Redactor::rebuild(cx, &contract, rules)?;
        for stored in stored {
            redactor.learn_hidden(cx, stored, rules)?;
        }
        let undo = Undo::read_back(cx.reveal(undo, rules)?)
            .ok_or_else(|| Error::integrity("the step's undo cannot be read"))?;
        let mut capture_set = CaptureSet::read_back(contract.clone(), cx.reveal(&recorded.captures, rules)?);
        let made = CaptureSet::of_made(contract.clone(), &undo.captures);
        let before = load(cx, &recorded.before, &capture_set, rules)?;
        let after = recorded.after.iter().map(|(name, stored)| Ok((name.to_string(), cx.reveal(stored, rules)?)));
        let after = Value::Object(after.collect::<Result<_, Suspend>>()?);
        capture_set.compare_with(&[&before, &after]);
        // A step that changed nothing and has nothing to send lays no claim to what others do later.
        let unchanged = undo.calls.is_empty() && !capture_set.is_empty() && json::same(&before, &after);
        if unchanged {
            capture_set.clear();
        }
        let (done, lost) = (recorded.progress.done, recorded.progress.lost.clone());
        let last_seen = if done == 0 { &recorded.after } else { &recorded.progress.interrupted };
        let expected = (done == 0 || !last_seen.is_empty() || capture_set.is_empty())
            .then(|| load(cx, last_seen, &capture_set, rules))
            .transpose()?;
        let before_only_call = (done == 1 && undo.calls.len() == 1).then(|| after.clone());
        let saved = load(cx, &recorded.overwritten, &capture_set, rules)?;
        let is_resumable = !undo.calls.is_empty() && undo.calls.iter().all(|call| call.tool.starts_with(FILE_TOOLS));
        let overwritten = (undo.calls.len() == 1 && !recorded.overwritten.is_empty()).then(|| saved.clone());
        let before_undo = if progress.before_undo.is_empty() { &recorded.after } else { &progress.before_undo };
        let around_undo = || {
            Ok::<_, Suspend>([
                load(cx, before_undo, &capture_set, rules)?,
                load(cx, &progress.after_undo, &capture_set, rules)?,
            ])
        };
        let incomplete = (!progress.after_undo.is_empty()).then(around_undo).transpose()?;
        let no_effect = recorded.progress.no_effect && !recorded.progress.vouched;
        Ok(Self {
            last_seen_made: load(cx, &progress.interrupted, &made, rules)?,
            is_forced: !recorded.overwritten.is_empty(),
            contract,
            made,
            after,
            overlapped: recorded.overlapped.clone(),
            is_resumable,
            incomplete,
            saved,
            restarts: progress.restarts,
            vouched: progress.vouched,
            before,
            unchanged,
            undo,
            capture_set,
            redactor,
            expected,
            before_only_call,
            overwritten,
            done,
            no_effect,
            lost,
        })
    }

    /// Takes note that the lost call was made after all, or was not.
    pub(super) fn settle(&mut self, applied: bool) {
        if self.lost.take().is_some() && applied {
            self.done += 1;
            self.expected.take_if(|_| !self.capture_set.is_empty());
        }
    }

    pub(super) fn doubt(&self) -> StepReport {
        lost(self.undo.calls.get(self.done).map_or("", |call| &call.tool), "an earlier rewind got no answer")
    }

    pub(super) fn is_all_sent(&self) -> bool {
        self.done >= self.undo.calls.len()
    }

    /// Says whether an undo call may have to be sent, which needs a look at what the step made.
    pub(super) fn may_send(&self) -> bool {
        !self.is_all_sent() || self.no_effect
    }

    /// Says whether an earlier rewind has left a resumable undo unfinished. Nobody's word makes such a call done.
    pub(super) fn is_half_done(&self) -> bool {
        self.is_resumable && (self.lost.is_some() || self.vouched || (self.done > 0 && !self.is_all_sent()))
    }

    /// The snapshots in `now` were asked for at `asked_at`.
    pub(super) fn decision(&self, asked_at: Timestamp, now: &[Snapshot], force: bool, limits: &Limits) -> UndoDecision {
        if let Some(Err(why)) = now.iter().find(|snapshot| snapshot.is_err()) {
            return UndoDecision::Stop(StepReport::new(
                Class::Failed,
                format!("nothing was sent, because the check for conflicts failed: {why}; rewind again"),
            ));
        }
        let compare = |with: &Value| self.capture_set.differences(with, now, &self.redactor, limits);
        let is = |with: &Value| compare(with).is_ok_and(|differences| differences.is_empty());
        let calls = self.undo.calls.len();
        // The last call has to bring the world back to how it was before. If it is instead just as
        // it was before that call, the call did nothing. Of an earlier call the captures prove nothing.
        let restored = is(&self.before);
        let untouched = |earlier: &Option<Value>| !restored && earlier.as_ref().is_some_and(is);

        // Until its deadline a lost call may still land, so it is sent again only if twice does no more than once.
        let over = self
            .lost
            .as_ref()
            .is_none_or(|lost| self.capture_set.restores() || limits.is_past(lost.deadline, asked_at));

        // A call that was answered is sent again only if it was seen to do nothing: the world may have changed back since.
        if calls > 0 && self.is_all_sent() && !self.no_effect && !self.is_half_done() {
            return UndoDecision::Verify;
        }
        if self.is_half_done() {
            let from = if self.vouched { 0 } else { self.done };
            return if restored && !self.capture_set.is_empty() {
                UndoDecision::Verify
            } else {
                UndoDecision::Send { from, forced: force }
            };
        }
        // A forced call that did nothing leaves the conflict as it was.
        if over && untouched(&self.overwritten) {
            let after = self.before_only_call.as_ref().or(self.expected.as_ref());
            let differences = after.and_then(|after| compare(after).ok()).unwrap_or_default();
            return if force {
                UndoDecision::Send { from: 0, forced: true }
            } else {
                UndoDecision::Stop(conflict("it has been changed since the step", differences))
            };
        }
        if self.lost.is_some() {
            let is_last = self.done + 1 == calls;
            return match &self.expected {
                earlier if is_last && over && untouched(earlier) => {
                    UndoDecision::Send { from: self.done, forced: false }
                }
                Some(earlier)
                    if is_last && restored && compare(earlier).is_ok_and(|differences| !differences.is_empty()) =>
                {
                    UndoDecision::Verify
                }
                earlier => UndoDecision::Lost { untouched: earlier.as_ref().is_some_and(is) },
            };
        }
        if self.done >= calls && calls > 0 {
            return if untouched(&self.before_only_call) {
                UndoDecision::Send { from: 0, forced: false }
            } else {
                UndoDecision::Verify
            };
        }
        let unseen = || "an earlier rewind stopped part of the way and did not see what it left".to_owned();
        match self.expected.as_ref().ok_or_else(unseen).and_then(compare) {
            Ok(differences) if differences.is_empty() => UndoDecision::Send { from: self.done, forced: false },
            _ if force => UndoDecision::Send { from: self.done, forced: true },
            Ok(differences) => UndoDecision::Stop(conflict("it has been changed since the step", differences)),
            Err(why) => UndoDecision::Stop(conflict(
                &format!("there is no telling whether it has been changed since the step: {why}"),
                Vec::new(),
            )),
        }
    }
}

fn load(cx: &Cx<'_>, snapshots: &Snapshots, capture_set: &CaptureSet, rules: &Rules) -> Result<Value, Suspend> {
    let watched = snapshots.iter().filter(|(name, _)| capture_set.iter().any(|(capture, _)| capture.name == *name));
    watched
        .map(|(name, stored)| Ok((name.to_string(), cx.reveal(stored, rules)?)))
        .collect::<Result<Map<_, _>, _>>()
        .map(Value::Object)
}

pub(super) fn conflict(cause: &str, differences: Vec<Difference>) -> StepReport {
    StepReport {
        differences,
        ..StepReport::new(Class::Conflict, format!("{cause}; look at it, and rewind with `force` to write over it"))
    }
}

pub(super) fn lost(tool: &str, cause: &str) -> StepReport {
    StepReport::new(
        Class::Indeterminate,
        format!("its undo `{tool}` may or may not have taken effect ({cause}); check by hand, and `resolve` the step"),
    )
}
