//! Sets up the redaction of one step, with the keys and the earlier views that the store has.

use std::sync::Arc;
use std::task::{Poll, ready};

use crate::contract::Contract;
use crate::ledger::Stored;
use crate::machine::{Cx, PollResult};
use crate::records::hashing;
use crate::session::rules::Rules;
use crate::session::secret::{self, Redactor};

impl Redactor {
    /// For a new step. If it is the ledger's first with a secret, the hashing key is committed first.
    pub(crate) fn new(cx: &mut Cx<'_>, contract: &Arc<Contract>, rules: &Rules) -> PollResult<Self> {
        if contract.redact.is_empty() {
            return Poll::Ready(Ok(Self::default()));
        }
        secret::check_key(contract, rules.sealing_key.as_ref())?;
        let hashing_key = ready!(hashing::get_or_create(cx, rules.sealing_key.as_ref()))?;
        Poll::Ready(Ok(Self::with_keys(contract.clone(), hashing_key, rules.sealing_key.clone())))
    }

    /// For a step that is in the ledger already. It commits nothing.
    pub(crate) fn rebuild(cx: &Cx<'_>, contract: &Arc<Contract>, rules: &Rules) -> PollResult<Self> {
        if contract.redact.is_empty() {
            return Poll::Ready(Ok(Self::default()));
        }
        secret::check_key(contract, rules.sealing_key.as_ref())?;
        let hashing_key = ready!(hashing::get(cx, rules.sealing_key.as_ref()))?;
        Poll::Ready(Ok(Self::with_keys(contract.clone(), hashing_key, rules.sealing_key.clone())))
    }

    /// Learns the secrets of a stored value, by comparing it with its redacted view.
    pub(crate) fn learn_hidden(&mut self, cx: &Cx<'_>, stored: &Stored, rules: &Rules) -> PollResult<()> {
        if !self.is_empty() && stored.is_sealed() {
            let real = ready!(cx.reveal(stored, rules))?;
            let view = ready!(cx.load(stored))?;
            self.learn_from_view(&real, &view);
        }
        Poll::Ready(Ok(()))
    }
}
