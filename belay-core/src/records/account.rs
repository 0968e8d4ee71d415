//! The record that holds a principal's [`Budget`]. It changes in the same commit as the step that it
//! pays for, so no two processes can spend the same unit.

use std::mem;

use crate::base::digest::Digest;
use crate::base::effect::Quantity;
use crate::base::time::Timestamp;
use crate::ledger::Tally;
use crate::machine::{Cx, Draft, Slot, Suspend};
use crate::model::store::Change;
use crate::policy::{Budget, Case, Judgement, Policy};

/// What a decision has to do with the record.
#[derive(Clone, Debug, Default)]
pub(crate) enum Account {
    #[default]
    Unread,
    Read(Box<Slot<Budget>>),
    Charged(Box<Change>),
}

impl Account {
    /// Judges a call, and reads the record only if a rule needs it.
    pub(crate) fn judge(cx: &Cx<'_>, policy: &Policy, case: Case<'_>) -> Result<(Self, Judgement), Suspend> {
        if !policy.needs_budget(&case) {
            return Ok((Self::Unread, policy.judge(&case)));
        }
        let slot = slot(cx)?;
        let budget = slot.value.as_ref().unwrap_or(Budget::EMPTY);
        let judgement = policy.judge(&Case { tallies: &policy.tallies(&case, budget), budget, ..case });
        Ok((Self::Read(slot.into()), judgement))
    }

    /// Call before the decision is recorded. It charges the call if it `runs`.
    pub(crate) fn close(&mut self, cx: &mut Cx<'_>, tallies: &[Tally], runs: bool) -> Result<(), Suspend> {
        let Self::Read(slot) = self else { return Ok(()) };
        cx.queue(slot.key())?;
        if runs && let Self::Read(slot) = mem::take(self) {
            let now = cx.now;
            *self = Self::Charged(change(cx, *slot, |budget| budget.charge(tallies, now)).into());
        }
        Ok(())
    }

    /// A pause or a refusal checks the record too, so that it never rests on an old reading.
    pub(crate) fn into_change(self) -> Option<Change> {
        match self {
            Self::Unread => None,
            Self::Read(slot) => Some(slot.check()),
            Self::Charged(change) => Some(*change),
        }
    }
}

/// Gives back what a step was charged at that time.
pub(crate) fn refund(
    cx: &mut Cx<'_>,
    tallies: &[Tally],
    charged_at: Timestamp,
    draft: &mut Draft,
) -> Result<(), Suspend> {
    amend(cx, tallies, draft, |budget| budget.refund(tallies, charged_at))
}

/// Charges a step that was given back, and has taken effect after all.
pub(crate) fn charge_again(cx: &mut Cx<'_>, tallies: &[Tally], draft: &mut Draft) -> Result<(), Suspend> {
    let now = cx.now;
    amend(cx, tallies, draft, |budget| budget.charge(tallies, now))
}

fn amend(cx: &mut Cx<'_>, tallies: &[Tally], draft: &mut Draft, edit: impl FnOnce(&mut Budget)) -> Result<(), Suspend> {
    if tallies.iter().any(|tally| tally.wanted != Quantity::default()) {
        let slot = slot(cx)?;
        cx.queue(slot.key())?;
        draft.records.push(change(cx, slot, edit));
    }
    Ok(())
}

fn slot(cx: &Cx<'_>) -> Result<Slot<Budget>, Suspend> {
    cx.record(Digest::of_parts(&[cx.state.identity.initiated_by.as_bytes()]).under("budget/"))
}

fn change(cx: &mut Cx<'_>, mut slot: Slot<Budget>, edit: impl FnOnce(&mut Budget)) -> Change {
    let mut budget = slot.value.take().unwrap_or_default();
    edit(&mut budget);
    match budget.expires() {
        expires @ Some(_) => slot.put(&budget, expires, cx.entropy),
        None => slot.delete(),
    }
}
