//! Decides what one trial shows. Pure.
//!
//! Only the reads can show that an undo worked, or that it did not. A problem that Belay reports can keep a contract
//! from being proven, but Belay's report of success proves nothing.

use super::view::View;

/// All that was seen while some calls were made and then taken back, newest first.
#[derive(Debug, Default)]
pub(super) struct Trial {
    pub(super) steps: Vec<Step>,
    /// The position in the sequence at which the server hung or died, and how.
    pub(super) broke: Option<(usize, String)>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) before: View,
    pub(super) called: CallStatus,
    pub(super) after: View,
    /// `None` if the trial ended before this step was rewound.
    pub(super) undone: Option<UndoResult>,
}

/// What Belay said of a call.
#[derive(Debug)]
pub(super) enum CallStatus {
    Ran,
    /// It was paused or refused, or the tool said no.
    NotMade(String),
    /// It ran, and Belay cannot undo it.
    NoUndo(String),
    Unknown(String),
}

#[derive(Debug)]
pub(super) struct UndoResult {
    pub(super) world: View,
    /// What the rewind said, unless that was "compensated".
    pub(super) rewind_problem: Option<String>,
    /// The world after a pause. It is read only if the undo left a difference.
    pub(super) later: Option<View>,
}

/// Why a trial has left a world that cannot be used again.
#[derive(Debug)]
pub(super) enum TrialFailure<'a> {
    /// The undo of this step did not bring back the world from before it.
    Refuted {
        before: &'a View,
        after: &'a View,
        rewind_problem: Option<&'a str>,
    },
    /// The world changed while nothing was called.
    Unstable(&'a View, &'a View),
    NoUndo(&'a str),
    /// Nothing can be said of this step.
    Doubt(String),
}

impl Trial {
    /// Returns the position of the step at fault. Newer steps are undone first, and each undo is compared with the
    /// world just before its own call, so no step is blamed for what another has left.
    pub(super) fn fault(&self) -> Option<(usize, TrialFailure<'_>)> {
        match &self.broke {
            Some((at, cause)) => Some((*at, TrialFailure::Doubt(cause.clone()))),
            None => self.steps.iter().enumerate().rev().find_map(|(at, step)| Some((at, step.fault()?))),
        }
    }
}

impl Step {
    /// Says whether the call ran, and its undo brought the world back.
    pub(super) fn was_undone(&self) -> bool {
        matches!(self.called, CallStatus::Ran) && self.undone.is_some() && self.fault().is_none()
    }

    pub(super) fn fault(&self) -> Option<TrialFailure<'_>> {
        match (&self.called, &self.undone) {
            (CallStatus::NoUndo(reason), _) => Some(TrialFailure::NoUndo(reason)),
            (CallStatus::Unknown(reason), _) => {
                Some(TrialFailure::Doubt(format!("a call had no known outcome: {reason}")))
            }
            (_, None) => None,
            (_, Some(UndoResult { world, later: Some(later), .. })) if later != world => {
                Some(TrialFailure::Unstable(world, later))
            }
            (_, Some(UndoResult { world, rewind_problem, .. })) if *world != self.before => {
                Some(TrialFailure::Refuted {
                    before: &self.before,
                    after: world,
                    rewind_problem: rewind_problem.as_deref(),
                })
            }
            (_, Some(UndoResult { rewind_problem, .. })) => rewind_problem.as_ref().map(|said| {
                TrialFailure::Doubt(format!(
                    "the reads came back, but the rewind said `{said}`; add a read that shows why"
                ))
            }),
        }
    }
}
