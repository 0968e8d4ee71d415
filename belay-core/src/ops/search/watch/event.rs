//! What a watch tells of: the ledger's events as a program wants them, typed and with no users' data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::Code;
use crate::base::id::{ApprovalId, SessionId};
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Event as Recorded};
use crate::model::verdict::ApprovalState;
use crate::session::recorded_step::{RecordedStep, StepStatus};

/// Something that has happened in a session, and is in the store.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The session.
    pub session: SessionId,
    /// Its place among the session's events: the number of its commit, and its own number within that. With `session`,
    /// this identifies it.
    pub position: (u64, usize),
    /// The session's agent.
    pub initiated_by: String,
    /// The session's scope.
    pub scope: Option<String>,
    /// When it happened, by the clock of the process that recorded it.
    pub at: Timestamp,
    /// What has happened.
    pub kind: EventKind,
}

/// What has happened. `step` is a call's number in the session, and `tool` is the tool that it calls.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's own text covers its fields")]
pub enum EventKind {
    /// The session has begun.
    SessionStarted,
    /// The session was closed.
    SessionClosed,
    /// A call has its outcome, with the `code` of a refusal or a failure. An indeterminate step finishes a second time
    /// once it is settled.
    StepFinished { step: u64, tool: Arc<str>, status: StepStatus, code: Option<Code> },
    /// A call or an undo waits for a person.
    ApprovalRequested { step: u64, tool: Arc<str>, approval: ApprovalId, expires_at: Timestamp },
    /// The person `by` has approved or rejected it.
    ApprovalDecided { step: u64, tool: Arc<str>, approval: ApprovalId, state: ApprovalState, by: String },
    /// The person `by` has begun a rewind.
    RewindStarted { by: String },
    /// A step is undone, and a read has shown that if it is `verified`.
    StepUndone { step: u64, tool: Arc<str>, verified: bool },
    /// A step's undo call or its check has failed, or has no known outcome, as `code` says.
    UndoFailed { step: u64, tool: Arc<str>, code: Code },
    /// A rewind has ended.
    RewindFinished { fully_rewound: bool },
    /// The person `by` has begun a redo.
    RedoStarted { by: String },
    /// A redo has ended.
    RedoFinished { fully_redone: bool },
    /// The session's chain is broken here, and what it has up to its present end is skipped. Verify the ledger.
    Unreadable { detail: String },
}

impl EventKind {
    /// Returns the tool, if it is about the call of one.
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::StepFinished { tool, .. }
            | Self::ApprovalRequested { tool, .. }
            | Self::ApprovalDecided { tool, .. }
            | Self::StepUndone { tool, .. }
            | Self::UndoFailed { tool, .. } => Some(tool),
            _ => None,
        }
    }

    /// Returns what the events of one commit come to.
    pub(super) fn of_link(entries: Vec<Entry>) -> Vec<Self> {
        let mut link = LinkSoFar::default();
        entries.into_iter().filter_map(|Entry { step, event }| link.follow(step, event)).collect()
    }
}

/// What the earlier events of a commit say about a later one.
#[derive(Default)]
struct LinkSoFar {
    is_reversible: bool,
}

impl LinkSoFar {
    fn follow(&mut self, step: Option<u64>, event: Recorded) -> Option<EventKind> {
        let finished = |tool: Option<Arc<str>>, status, code| {
            Some(EventKind::StepFinished { step: step?, tool: tool.unwrap_or_default(), status, code })
        };
        Some(match event {
            Recorded::CompensationRegistered(undo) => {
                self.is_reversible = undo.reversible;
                return None;
            }
            Recorded::SessionStarted(_) => EventKind::SessionStarted,
            Recorded::SessionClosed(_) => EventKind::SessionClosed,
            Recorded::StepCommitted(it) if self.is_reversible => finished(it.tool, StepStatus::Undoable, None)?,
            Recorded::StepCommitted(it) => finished(it.tool, StepStatus::Irreversible, None)?,
            Recorded::ResultRecorded(it) if it.tool.is_some() => finished(it.tool, StepStatus::Read, None)?,
            Recorded::StepReplayed(it) => finished(Some(it.tool), StepStatus::Replayed, None)?,
            Recorded::StepIndeterminate(it) if it.tool.is_some() => finished(it.tool, StepStatus::Indeterminate, None)?,
            Recorded::StepFailed(it) => {
                let code = it.error.code;
                finished(Some(it.tool), RecordedStep::status_of_failure(code, it.was_sent), Some(code))?
            }
            Recorded::ApprovalRequested(it) if !it.repeated => EventKind::ApprovalRequested {
                step: step?,
                tool: it.tool.unwrap_or_default(),
                approval: it.approval_id,
                expires_at: it.expires_at,
            },
            Recorded::ApprovalResolved(it) => EventKind::ApprovalDecided {
                step: step?,
                tool: it.tool.unwrap_or_default(),
                approval: it.approval_id,
                state: it.state,
                by: it.approved_by,
            },
            Recorded::RewindRequested(it) => EventKind::RewindStarted { by: it.by },
            Recorded::StepCompensated(it) => {
                EventKind::StepUndone { step: step?, tool: it.tool.unwrap_or_default(), verified: it.verified }
            }
            Recorded::CompensationFailed(it) => {
                EventKind::UndoFailed { step: step?, tool: it.tool.unwrap_or_default(), code: it.error.code }
            }
            Recorded::RewindCompleted(it) => EventKind::RewindFinished { fully_rewound: it.fully_rewound },
            Recorded::RedoRequested(it) => EventKind::RedoStarted { by: it.by },
            Recorded::RedoCompleted(it) => EventKind::RedoFinished { fully_redone: it.fully_redone },
            _ => return None,
        })
    }
}
