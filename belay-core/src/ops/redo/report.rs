//! What an operator asks of a redo, and what it did.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::difference::Difference;
use crate::base::escape::Escaped;
use crate::base::id::{ApprovalId, SessionId};
use crate::model::report::PlannedCall;

/// How to take the last rewind back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Redo {
    pub(super) dry_run: bool,
    pub(super) force: bool,
    pub(super) server_moved: bool,
}

impl Redo {
    /// Makes again, oldest first, the calls of the steps that the session's last rewind undid.
    pub fn last() -> Self {
        Self::default()
    }

    /// Only lists the calls. It calls no tool, and so checks for no conflict.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Makes a call although its thing has been changed since the undo. A rewind brings back what that writes over.
    #[must_use]
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Does what [`Rewind::server_moved`](crate::Rewind::server_moved) does.
    #[must_use]
    pub fn server_moved(self) -> Self {
        Self { server_moved: true, ..self }
    }
}

/// What a redo did about each step that the last rewind undid.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a redo may leave steps undone"]
pub struct RedoReport {
    /// The session.
    pub session: SessionId,
    /// Nothing was changed: this is what a redo would try.
    pub dry_run: bool,
    /// The steps, oldest first.
    pub steps: Vec<RedoStep>,
    /// The session takes no mutation of its agent now, until an operator reopens it.
    pub fenced: bool,
}

/// What became of one undone step.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RedoStep {
    /// Its number in the session.
    pub step: u64,
    /// The tool that it called.
    pub tool: Arc<str>,
    /// Where it stands.
    pub class: RedoClass,
    /// The step that made its call again, or tried to.
    pub new_step: Option<u64>,
    /// The cause, and what to do about it.
    pub detail: String,
    /// An earlier redo made its call again, and this one did nothing.
    pub already: bool,
    /// For a conflict: the places that differ from what the undo left.
    pub differences: Vec<Difference>,
    /// For a paused call: what a person has to decide.
    pub approval: Option<ApprovalId>,
    /// In a dry run: the call, with its secrets redacted.
    pub call: Option<PlannedCall>,
}

/// Where an undone step stands after a redo.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RedoClass {
    /// Its call has taken effect again.
    Redone,
    /// A dry run would try its call.
    WouldRedo,
    /// Its thing has been changed since the undo, or its arguments may name something that is gone.
    Conflict,
    /// Its call waits for a person.
    Paused,
    /// Its call was refused, or had no effect.
    Failed,
    /// Its call may or may not have taken effect.
    Indeterminate,
    /// The redo stopped at an earlier step.
    NotReached,
}

impl RedoReport {
    /// Says whether the call of every step has taken effect again.
    pub fn is_fully_redone(&self) -> bool {
        self.steps.iter().all(|step| step.class == RedoClass::Redone)
    }

    /// Says whether a dry run found nothing that is sure to stop the redo.
    pub fn would_fully_redo(&self) -> bool {
        self.steps.iter().all(|step| matches!(step.class, RedoClass::Redone | RedoClass::WouldRedo))
    }

    /// Returns one line, such as "not fully redone: 2 redone, 1 conflict".
    pub fn summary(&self) -> String {
        let verdict = match (self.is_fully_redone(), self.dry_run) {
            (true, _) => "fully redone",
            (false, false) => "not fully redone",
            (false, true) if self.would_fully_redo() => "would be tried in full",
            (false, true) => "would not be fully redone",
        };
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for step in &self.steps {
            *counts.entry(step.class).or_default() += 1;
        }
        let counts: Vec<_> = counts.iter().map(|(class, count)| format!("{count} {class}")).collect();
        format!("{verdict}: {}", counts.join(", "))
    }
}

impl RedoStep {
    pub(super) fn new(step: u64, tool: Arc<str>, class: RedoClass, detail: impl Into<String>) -> Self {
        Self {
            step,
            tool,
            class,
            new_step: None,
            detail: detail.into(),
            already: false,
            differences: Vec::new(),
            approval: None,
            call: None,
        }
    }
}

/// In words, such as "not reached".
impl fmt::Display for RedoClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redone => "redone",
            Self::WouldRedo => "to redo",
            Self::Conflict => "conflict",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Indeterminate => "indeterminate",
            Self::NotReached => "not reached",
        })
    }
}

/// The summary and a line for each step, safe for a terminal.
impl fmt::Display for RedoReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        for RedoStep { step, tool, class, detail, differences, call, .. } in &self.steps {
            write!(f, "\n  step {step}, {}: {class} ({})", Escaped(tool), Escaped(detail))?;
            if let Some(call) = call {
                write!(f, "\n    {call}")?;
            }
            for difference in differences {
                write!(f, "\n    {difference}")?;
            }
        }
        Ok(())
    }
}
