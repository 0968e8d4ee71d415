//! What a rewind did, and what it could not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::difference::Difference;
use crate::base::escape::Escaped;
use crate::base::exact::Json;
use crate::base::id::{ApprovalId, SessionId};

/// Puts each step that changed something, or may have, in exactly one [`Class`].
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a rewind may leave steps standing"]
pub struct Report {
    /// The session.
    pub session: SessionId,
    /// Nothing was changed: this is what a rewind would do.
    pub dry_run: bool,
    /// The steps in scope, newest first. Those that an earlier rewind undid are among them.
    pub steps: Vec<StepReport>,
    /// The session takes no mutation now, until an operator reopens it.
    #[serde(default)]
    pub fenced: bool,
}

/// What became of one step.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its number in the session.
    pub step: u64,
    /// The tool that it called.
    pub tool: Arc<str>,
    /// Where it stands.
    pub class: Class,
    /// The cause, and what to do about it.
    pub detail: String,
    /// Whether a read after the undo showed that things are as they were before the step. If a step is compensated and
    /// nothing shows that, this is false and `detail` says why.
    pub verified: bool,
    /// An earlier rewind undid it, and this one did nothing.
    pub already: bool,
    /// For a conflict, a failed check or an incomplete undo: up to twenty places that differ.
    pub differences: Vec<Difference>,
    /// For a paused undo: what a person has to decide.
    pub approval: Option<ApprovalId>,
    /// In a dry run: the calls that its undo has left to make, with their secrets redacted.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub calls: Box<[PlannedCall]>,
    /// What a person has done in place of the undo that was recorded with the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intervention: Option<Box<Intervention>>,
}

/// A call that a dry run has not made.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedCall {
    /// The tool.
    pub tool: Arc<str>,
    /// The arguments.
    pub args: Json,
}

/// What an operator has done about a step's undo, with that person's name.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intervention {
    /// They had the undo built anew, from a mended contract.
    RebuiltBy(String),
    /// They say that they have undone the step by hand.
    UndoneBy(String),
}

/// Where a step stands after a rewind.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// It is undone. The ledger's format calls that "compensated".
    Compensated,
    /// A dry run found nothing in the way of its undo.
    WouldCompensate,
    /// It has no undo.
    Irreversible,
    /// Nobody knows whether the step, or a call of its undo, took effect.
    Indeterminate,
    /// Someone else has changed the same thing since.
    Conflict,
    /// Its undo failed, or did not put things back.
    Failed,
    /// Its undo waits for a person.
    Paused,
    /// The rewind did not get as far.
    NotReached,
    /// Its undo ran, and something that the step or the undo changed is not back.
    Incomplete,
}

impl Report {
    /// Says whether every step in scope is undone, with no check failed. Some may have had nothing to check them with.
    pub fn is_fully_rewound(&self) -> bool {
        self.steps.iter().all(|step| step.class == Class::Compensated)
    }

    /// Says whether every step in scope is undone, and was [seen](StepReport::verified) to be.
    pub fn is_fully_verified(&self) -> bool {
        self.is_fully_rewound() && self.unchecked() == 0
    }

    /// Counts the steps whose undo was made, with nothing to show that it worked.
    pub fn unchecked(&self) -> usize {
        self.steps.iter().filter(|step| step.class == Class::Compensated && !step.verified).count()
    }

    /// Reports these steps as indeterminate and not as undone, because a rewind that had been overtaken sent an undo
    /// call for each of them.
    pub(crate) fn mark_stale_undos(&mut self, stale: &BTreeSet<u64>) {
        let is_reported_undone = |step: &StepReport| matches!(step.class, Class::Compensated | Class::WouldCompensate);
        for step in self.steps.iter_mut().filter(|step| is_reported_undone(step) && stale.contains(&step.step)) {
            step.class = Class::Indeterminate;
            step.verified = false;
            step.detail = "a rewind that had stalled sent its undo after it was overtaken, which may have written over later work; check by hand, and `resolve` the step".into();
        }
    }

    /// Says whether a dry run expects a full rewind.
    pub fn would_fully_rewind(&self) -> bool {
        self.steps.iter().all(|step| matches!(step.class, Class::Compensated | Class::WouldCompensate))
    }

    pub(crate) fn counts(&self) -> BTreeMap<Class, u64> {
        let mut counts = BTreeMap::new();
        for step in &self.steps {
            *counts.entry(step.class).or_default() += 1;
        }
        counts
    }

    /// Returns one line, such as "not fully rewound: 2 undone (1 unchecked), 1 irreversible".
    pub fn summary(&self) -> String {
        if self.steps.is_empty() {
            return "nothing to undo".into();
        }
        let verdict = if self.is_fully_rewound() {
            "fully rewound"
        } else if !self.dry_run {
            "not fully rewound"
        } else if self.would_fully_rewind() {
            "would be fully rewound"
        } else {
            "would not be fully rewound"
        };
        let describe = |(class, count): (Class, u64)| match (class, self.unchecked()) {
            (Class::Compensated, unchecked @ 1..) => format!("{count} undone ({unchecked} unchecked)"),
            _ => format!("{count} {}", class.in_words()),
        };
        let counts: Vec<_> = self.counts().into_iter().map(describe).collect();
        format!("{verdict}: {}", counts.join(", "))
    }
}

impl StepReport {
    /// Makes a report with no step or tool. The caller fills those in.
    pub(crate) fn new(class: Class, detail: impl Into<String>) -> Self {
        Self {
            step: 0,
            tool: Arc::default(),
            class,
            detail: detail.into(),
            verified: false,
            already: false,
            differences: Vec::new(),
            approval: None,
            calls: Box::default(),
            intervention: None,
        }
    }
}

impl Class {
    fn in_words(self) -> String {
        match self {
            Self::Compensated => "undone".into(),
            Self::WouldCompensate => "to undo".into(),
            other => other.to_string().replace('_', " "),
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One line, safe for a terminal.
impl fmt::Display for PlannedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES_MAX: usize = 200;
        let line = format!("{} {}", self.tool, self.args);
        let shown = &line[..line.floor_char_boundary(SHOWN_BYTES_MAX)];
        write!(f, "{}{}", Escaped(shown), if shown.len() < line.len() { "..." } else { "" })
    }
}

/// The summary and a line for each step, safe for a terminal.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        for StepReport { step, tool, class, detail, differences, calls, .. } in &self.steps {
            write!(f, "\n  step {step}, {}: {} ({})", Escaped(tool), class.in_words(), Escaped(detail))?;
            for call in calls {
                write!(f, "\n    {call}")?;
            }
            for difference in differences {
                write!(f, "\n    {difference}")?;
            }
        }
        Ok(())
    }
}
