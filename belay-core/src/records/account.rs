//! The record that holds a principal's [`Budget`]. It changes in the same commit as the step that it
//! pays for, so no two processes can spend the same unit.

use std::mem;
use std::task::{Poll, ready};

use crate::base::digest::Digest;
use crate::base::effect::Quantity;
use crate::base::time::Timestamp;
use crate::ledger::Tally;
use crate::machine::{Cx, Draft, PollResult, Slot};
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
    pub(crate) fn judge(cx: &Cx<'_>, policy: &Policy, case: Case<'_>) -> PollResult<(Self, Judgement)> {
        if !policy.needs_budget(&case) {
            return Poll::Ready(Ok((Self::Unread, policy.judge(&case))));
        }
        let slot = ready!(slot(cx))?;
        let budget = slot.value.as_ref().unwrap_or(Budget::EMPTY);
        let judgement = policy.judge(&Case { tallies: &policy.tallies(&case, budget), budget, ..case });
        Poll::Ready(Ok((Self::Read(slot.into()), judgement)))
    }

    /// Call before the decision is committed. It backs off if other sessions keep writing the record first.
    pub(crate) fn wait_if_contended(&self, cx: &mut Cx<'_>) -> PollResult<()> {
        match self {
            Self::Read(slot) => cx.back_off(slot.key()),
            Self::Unread | Self::Charged(_) => Poll::Ready(Ok(())),
        }
    }

    /// Charges the call that was judged. That changes only this value, and takes effect with the commit that holds it.
    pub(crate) fn charge(&mut self, cx: &mut Cx<'_>, tallies: &[Tally]) {
        let now = cx.now;
        *self = match mem::take(self) {
            Self::Read(slot) => Self::Charged(change(cx, *slot, |budget| budget.charge(tallies, now)).into()),
            other => other,
        };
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
pub(crate) fn refund(cx: &mut Cx<'_>, tallies: &[Tally], charged_at: Timestamp, draft: &mut Draft) -> PollResult<()> {
    amend(cx, tallies, draft, |budget| budget.refund(tallies, charged_at))
}

/// Charges a step that was refunded, and has taken effect after all.
pub(crate) fn charge_again(cx: &mut Cx<'_>, tallies: &[Tally], draft: &mut Draft) -> PollResult<()> {
    let now = cx.now;
    amend(cx, tallies, draft, |budget| budget.charge(tallies, now))
}

fn amend(cx: &mut Cx<'_>, tallies: &[Tally], draft: &mut Draft, edit: impl FnOnce(&mut Budget)) -> PollResult<()> {
    if tallies.iter().any(|tally| tally.wanted != Quantity::default()) {
        let slot = ready!(slot(cx))?;
        ready!(cx.back_off(slot.key()))?;
        draft.records.push(change(cx, slot, edit));
    }
    Poll::Ready(Ok(()))
}

fn slot(cx: &Cx<'_>) -> PollResult<Slot<Budget>> {
    cx.record(Digest::of_parts(&[cx.state.identity.scoped_name().as_bytes()]).record_key("budget/"))
}

fn change(cx: &mut Cx<'_>, mut slot: Slot<Budget>, edit: impl FnOnce(&mut Budget)) -> Change {
    let mut budget = slot.value.take().unwrap_or_default();
    edit(&mut budget);
    match budget.expires() {
        expires @ Some(_) => slot.put(&budget, expires, cx.entropy),
        None => slot.delete(),
    }
}
