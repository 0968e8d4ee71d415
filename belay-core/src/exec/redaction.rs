//! Gives a step's redactor the keys and the earlier views that the store has.

use std::sync::Arc;
use std::task::{Poll, ready};

use crate::contract::Contract;
use crate::ledger::Stored;
use crate::machine::{Cx, PollResult, keys};
use crate::session::rules::Rules;
use crate::session::secret::{self, Redactor};

impl Redactor {
    /// Gets ready for a new step, once its arguments have been learnt. If they are the ledger's first with anything to
    /// hide, the record of its key is committed first. A host with another key is stopped here.
    pub(crate) fn unlock(&mut self, cx: &mut Cx<'_>, contract: &Contract, rules: &Rules) -> PollResult<()> {
        let sealing_key = rules.sealing_key.as_ref();
        secret::check_key(contract, sealing_key)?;
        let mut ledger_key = None;
        if self.keys_the_call() || (contract.handles_files() && sealing_key.is_some() && !contract.is_read(false)) {
            ledger_key = Some(ready!(keys::hashing_or_create(cx, sealing_key))?);
        }
        self.set_keys(sealing_key, ledger_key);
        Poll::Ready(Ok(()))
    }

    /// Call once a mutation's snapshots have been learnt. It stops a host that lacks the ledger's key, since no other
    /// host could undo the step.
    pub(crate) fn confirm_key(&self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        self.check_key()?;
        if let Some(key) = rules.sealing_key.as_ref().filter(|_| self.has_secrets()) {
            ready!(keys::hashing_or_create(cx, Some(key)))?;
        }
        Poll::Ready(Ok(()))
    }

    /// For a step that is in the ledger already. It commits nothing.
    pub(crate) fn rebuild(cx: &Cx<'_>, contract: &Arc<Contract>, rules: &Rules) -> PollResult<Self> {
        let sealing_key = rules.sealing_key.as_ref();
        secret::check_key(contract, sealing_key)?;
        let mut redactor = Self::new(contract.clone(), None);
        let ledger_key = if redactor.is_declared() { Some(ready!(keys::hashing(cx, sealing_key))?) } else { None };
        redactor.set_keys(sealing_key, ledger_key);
        redactor.set_earlier_secrets(cx.local.secrets.detector());
        Poll::Ready(Ok(redactor))
    }

    /// Learns the secrets of a stored value, by comparing it with its view.
    pub(crate) fn learn_hidden(&mut self, cx: &Cx<'_>, stored: &Stored, rules: &Rules) -> PollResult<()> {
        if stored.is_sealed() {
            let real = ready!(cx.reveal(stored, rules))?;
            let view = ready!(cx.view(stored))?;
            self.learn_from_view(&real, &view);
        }
        Poll::Ready(Ok(()))
    }
}
