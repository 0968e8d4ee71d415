//! Decides, from the world as it is now, whether and where a step's undo may go on.
//!
//! The ledger has snapshots from up to six moments, in this order:
//!
//! ```text
//! Before, [the step], After ... Overwritten or BeforeUndo, [an undo call], Interrupted, [an undo call], AfterUndo
//! ```
//!
//! This module compares only the *compared fields*: those that the undo reads from a snapshot, or that the capture's
//! `compare` names. If one is not as the step left it, that is a conflict. [`conflict`](super::conflict) looks at the
//! other fields. `force` overrides conflicts and nothing else.
//!
//! An undo call is sent again only if it is known to have had no effect, or if twice does no more than once: it only
//! writes the snapshots back, it goes to Belay's own file tools, or its tool is idempotent and gets the same key.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::{Class, Run, StepReport};
use crate::base::difference::Difference;
use crate::base::error::Error;
use crate::base::exact::{Json, Object};
use crate::base::limits::Limits;
use crate::base::server_name::FILE_TOOLS;
use crate::base::time::Timestamp;
use crate::contract::{Contract, Undo};
use crate::exec::capture_set::CaptureSet;
use crate::exec::pinned::PinnedSets;
use crate::exec::snapshot::Snapshot;
use crate::ledger::event::Moment;
use crate::ledger::{StepRef, Stored};
use crate::machine::{Cx, PollResult};
use crate::session::open::OpenUndo;
use crate::session::recorded_step::{RecordedStep, Snapshots};
use crate::session::rules::Rules;
use crate::session::secret::Redactor;

/// A step's undo, with all that the ledger holds for checking it.
#[derive(Debug)]
pub(super) struct LoadedUndo {
    pub(super) contract: Arc<Contract>,
    pub(super) undo: Undo,
    /// The captures that were made before the step, and again after it.
    pub(super) capture_set: CaptureSet,
    /// The captures of what the step created, which only its result could name.
    pub(super) created: CaptureSet,
    pub(super) redactor: Redactor,
    /// What the first set saw before the step. This and the other values have their snapshots by name.
    pub(super) before: Json,
    /// What both capture sets saw right after the step.
    pub(super) after: Json,
    /// What the step created, as an undo that stopped part of the way left it.
    pub(super) last_seen_created: Json,
    /// A step that this rewind does not take back, and that worked on the same thing at the same time.
    pub(super) overlapped: Option<StepRef>,
    /// A later step of the session that stays, and that has worked on the same thing.
    pub(super) kept_later: Option<u64>,
    /// All its calls go to Belay's own file tools. Those go on from wherever they stopped, so any of them may be sent
    /// again at any time.
    pub(super) is_file_restore: bool,
    /// The world right before and right after an earlier rewind's undo, which did not put everything back.
    pub(super) incomplete: Option<[Json; 2]>,
    /// What the last forced undo set out to write over, if there was one.
    pub(super) overwritten: Option<Json>,
    /// This rewind or an earlier one has forced the undo over a conflict.
    pub(super) is_forced: bool,
    /// These four are the step's [`UndoProgress`](crate::session::recorded_step::UndoProgress).
    pub(super) done: usize,
    no_effect: bool,
    vouched: bool,
    pub(super) restarts: u64,
    /// Its captures showed, right after the step, that it had changed nothing.
    pub(super) unchanged: bool,
    /// The world as it should be before the next undo call; `None` if nobody saw it.
    last_seen: Option<Json>,
    /// The next undo call was sent by an earlier rewind, and nobody knows what came of it.
    pub(super) lost: Option<OpenUndo>,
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
    pub(super) fn new(
        cx: &Cx<'_>,
        recorded: &RecordedStep,
        undo: &Stored,
        lost: Option<&OpenUndo>,
        run: &mut Run,
    ) -> PollResult<Self> {
        let contract = contract_of(recorded, &mut run.pinned)?;
        let rules = &run.rules;
        let moments = [
            Moment::Before,
            Moment::After,
            Moment::Overwritten,
            Moment::Interrupted,
            Moment::BeforeUndo,
            Moment::AfterUndo,
        ];
        let snapshots = moments.map(|moment| recorded.snapshots_for_undo(moment));
        let capture_calls = recorded.capture_calls();
        let all_stored = snapshots.iter().flatten().map(|(_, stored)| stored);
        let all_stored = all_stored.chain(recorded.sealed_values());
        ready!(cx.fetch(all_stored.clone().chain([undo, &capture_calls])))?;
        let mut redactor = ready!(Redactor::rebuild(cx, &contract, rules))?;
        // What was derived from the contents of a file is hidden too, and is no secret.
        let derived = [undo, &capture_calls].into_iter().filter(|_| !contract.redact.is_empty());
        for stored in all_stored.chain(derived) {
            ready!(redactor.learn_hidden(cx, stored, rules))?;
        }

        let [stored_before, stored_after, overwritten, interrupted, before_undo, after_undo] = &snapshots;
        let undo = Undo::read_back(ready!(cx.reveal(undo, rules))?)
            .ok_or_else(|| Error::integrity("the step's undo cannot be read"))?;
        let mut capture_set = CaptureSet::read_back(contract.clone(), ready!(cx.reveal(&capture_calls, rules))?);
        let created = CaptureSet::of_created(contract.clone(), &undo.captures);
        let before = ready!(load_for(cx, &capture_set, stored_before, rules))?;
        let after = ready!(load(cx, stored_after, rules))?;
        capture_set.compare_with(&[&before, &after]);
        // A step that changed nothing and has nothing to send lays no claim to what others do later.
        let unchanged = undo.calls.is_empty() && !capture_set.is_empty() && before.is_same(&after);
        if unchanged {
            capture_set.clear();
        }

        let progress = &recorded.undo_progress;
        let last_seen = if progress.done == 0 {
            Some(ready!(load_for(cx, &capture_set, stored_after, rules))?)
        } else if !interrupted.is_empty() || capture_set.is_empty() {
            Some(ready!(load_for(cx, &capture_set, interrupted, rules))?)
        } else {
            None
        };
        let mut saved = None;
        if !overwritten.is_empty() {
            saved = Some(ready!(load_for(cx, &capture_set, overwritten, rules))?);
        }
        let mut incomplete = None;
        if !after_undo.is_empty() {
            let before_undo = if before_undo.is_empty() { stored_after } else { before_undo };
            let before_undo = ready!(load_for(cx, &capture_set, before_undo, rules))?;
            incomplete = Some([before_undo, ready!(load_for(cx, &capture_set, after_undo, rules))?]);
        }

        Poll::Ready(Ok(Self {
            last_seen_created: ready!(load_for(cx, &created, interrupted, rules))?,
            overlapped: recorded.overlapped.clone(),
            kept_later: None,
            is_file_restore: !undo.calls.is_empty() && undo.calls.iter().all(|call| call.tool.starts_with(FILE_TOOLS)),
            is_forced: !overwritten.is_empty(),
            done: progress.done,
            no_effect: progress.no_effect && !progress.vouched,
            vouched: progress.vouched,
            restarts: progress.restarts,
            overwritten: saved,
            lost: lost.cloned(),
            contract,
            undo,
            capture_set,
            created,
            redactor,
            before,
            after,
            incomplete,
            unchanged,
            last_seen,
        }))
    }

    /// Takes note that the lost call was made after all, or was not.
    pub(super) fn settle(&mut self, applied: bool) {
        if self.lost.take().is_some() && applied {
            self.done += 1;
            // Nobody saw the world after that call.
            if !self.capture_set.is_empty() {
                self.last_seen = None;
            }
        }
    }

    pub(super) fn lost_report(&self) -> StepReport {
        lost(self.undo.calls.get(self.done).map_or("", |call| &call.tool), "an earlier rewind got no answer")
    }

    pub(super) fn is_all_sent(&self) -> bool {
        self.done >= self.undo.calls.len()
    }

    /// Says whether an undo call may have to be sent, which needs a look at what the step created.
    pub(super) fn may_send(&self) -> bool {
        !self.is_all_sent() || self.no_effect
    }

    /// Says whether an earlier rewind has left a restore of files unfinished. Nobody's word makes such a call done.
    pub(super) fn is_unfinished_file_restore(&self) -> bool {
        self.is_file_restore && (self.lost.is_some() || self.vouched || (self.done > 0 && !self.is_all_sent()))
    }

    /// Compares the world as it is `now` with the snapshots in the ledger. Those in `now` were asked for at `asked_at`.
    pub(super) fn decision(&self, asked_at: Timestamp, now: &[Snapshot], force: bool, limits: &Limits) -> UndoDecision {
        if let Some(Err(why)) = now.iter().find(|snapshot| snapshot.is_err()) {
            return UndoDecision::Stop(StepReport::new(
                Class::Failed,
                format!("nothing was sent, because the check for conflicts failed: {why}; rewind again"),
            ));
        }
        let world = WorldNow { loaded: self, snapshots: now, limits };
        if self.is_unfinished_file_restore() {
            if world.is_restored() && !self.capture_set.is_empty() {
                return UndoDecision::Verify;
            }
            return UndoDecision::Send { from: if self.vouched { 0 } else { self.done }, forced: force };
        }
        let is_all_answered = !self.undo.calls.is_empty() && self.is_all_sent();
        // A call that was answered is sent again only if it was seen to do nothing: the world may have changed back
        // since.
        if is_all_answered && !self.no_effect {
            return UndoDecision::Verify;
        }
        // Until its deadline a lost call may still land, so it is sent again only if twice does no more than once.
        let may_resend = self
            .lost
            .as_ref()
            .is_none_or(|lost| self.capture_set.undo_only_restores() || limits.is_past(lost.deadline, asked_at));
        let has_one_call = self.undo.calls.len() == 1;

        if has_one_call && may_resend && world.shows_nothing_done_since(self.overwritten.as_ref()) {
            self.after_forced_call_did_nothing(&world, force)
        } else if self.lost.is_some() {
            self.after_lost_call(&world, may_resend)
        } else if !is_all_answered {
            self.before_next_call(&world, force)
        } else if has_one_call && self.done == 1 && world.shows_nothing_done_since(Some(&self.after)) {
            UndoDecision::Send { from: 0, forced: false }
        } else {
            UndoDecision::Verify
        }
    }

    /// The usual case: the next call may be sent if the world is as the step, or the undo calls so far, left it.
    fn before_next_call(&self, world: &WorldNow<'_>, force: bool) -> UndoDecision {
        let differences = match &self.last_seen {
            Some(last_seen) => world.differences(last_seen),
            None => Err("an earlier rewind stopped part of the way and did not see what it left".into()),
        };
        match differences {
            Ok(differences) if differences.is_empty() => UndoDecision::Send { from: self.done, forced: false },
            _ if force => UndoDecision::Send { from: self.done, forced: true },
            Ok(differences) => UndoDecision::Stop(conflict("it has been changed since the step", differences)),
            Err(why) => {
                let cause = format!("there is no telling whether it has been changed since the step: {why}");
                UndoDecision::Stop(conflict(&cause, Vec::new()))
            }
        }
    }

    /// The last call has to bring the world back, so the snapshots show whether it was applied. Of an earlier call they
    /// prove nothing.
    fn after_lost_call(&self, world: &WorldNow<'_>, may_resend: bool) -> UndoDecision {
        let last_seen = self.last_seen.as_ref();
        if self.done + 1 == self.undo.calls.len() {
            if may_resend && world.shows_nothing_done_since(last_seen) {
                return UndoDecision::Send { from: self.done, forced: false };
            }
            if world.is_restored() && last_seen.is_some_and(|last_seen| world.differs_from(last_seen)) {
                return UndoDecision::Verify;
            }
        }
        UndoDecision::Lost { untouched: last_seen.is_some_and(|last_seen| world.is_same_as(last_seen)) }
    }

    /// The conflict that the call was forced over is still there.
    fn after_forced_call_did_nothing(&self, world: &WorldNow<'_>, force: bool) -> UndoDecision {
        if force {
            return UndoDecision::Send { from: 0, forced: true };
        }
        let left_by_step = if self.done == 1 { Some(&self.after) } else { self.last_seen.as_ref() };
        let differences = left_by_step.and_then(|left| world.differences(left).ok()).unwrap_or_default();
        UndoDecision::Stop(conflict("it has been changed since the step", differences))
    }
}

/// The snapshots that have just been taken, to be compared with recorded ones.
struct WorldNow<'a> {
    loaded: &'a LoadedUndo,
    snapshots: &'a [Snapshot],
    limits: &'a Limits,
}

impl WorldNow<'_> {
    fn differences(&self, recorded: &Json) -> Result<Vec<Difference>, String> {
        self.loaded.capture_set.differences(recorded, self.snapshots, &self.loaded.redactor, self.limits)
    }

    /// This and [`WorldNow::differs_from`] are both false if the two cannot be compared.
    fn is_same_as(&self, recorded: &Json) -> bool {
        self.differences(recorded).is_ok_and(|differences| differences.is_empty())
    }

    fn differs_from(&self, recorded: &Json) -> bool {
        self.differences(recorded).is_ok_and(|differences| !differences.is_empty())
    }

    fn is_restored(&self) -> bool {
        self.is_same_as(&self.loaded.before)
    }

    /// Says whether a call that should have restored the world has left it as it was right before that call.
    fn shows_nothing_done_since(&self, before_call: Option<&Json>) -> bool {
        !self.is_restored() && before_call.is_some_and(|before_call| self.is_same_as(before_call))
    }
}

/// Returns the contract that a step ran under, or the mended one that its undo was rebuilt from.
pub(crate) fn contract_of(recorded: &RecordedStep, pinned: &mut PinnedSets) -> Result<Arc<Contract>, Error> {
    if let Some(mended) = &recorded.mended {
        return Contract::from_written_text(&mended.contract).map(Arc::new);
    }
    let contract = pinned.at(recorded.step)?.get(&recorded.tool, recorded.version())?;
    Ok(contract.unwrap_or_else(|| Contract::undeclared(&recorded.tool).into()))
}

/// Loads those of the snapshots that are of a set's captures.
fn load_for(cx: &Cx<'_>, capture_set: &CaptureSet, snapshots: &Snapshots, rules: &Rules) -> PollResult<Json> {
    let of_set = snapshots.iter().filter(|(name, _)| capture_set.iter().any(|(capture, _)| capture.name == *name));
    load(cx, of_set, rules)
}

/// Loads snapshots, by name.
pub(crate) fn load<'a>(
    cx: &Cx<'_>,
    snapshots: impl IntoIterator<Item = &'a (Arc<str>, Stored)>,
    rules: &Rules,
) -> PollResult<Json> {
    let mut by_name = Object::new();
    for (name, stored) in snapshots {
        by_name.insert(name, ready!(cx.reveal(stored, rules))?);
    }
    Poll::Ready(Ok(Json::Object(by_name)))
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
