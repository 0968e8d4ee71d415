//! Sets up the redaction of one step, with the keys and the earlier views that the store has.

use std::sync::Arc;

use crate::base::error::Error;
use crate::contract::Contract;
use crate::ledger::Stored;
use crate::machine::{Cx, Suspend};
use crate::records::hashing;
use crate::session::rules::Rules;
use crate::session::secret::{self, Redactor};

impl Redactor {
    pub(crate) fn new(cx: &mut Cx<'_>, contract: &Arc<Contract>, rules: &Rules) -> Result<Self, Suspend> {
        if contract.redact.is_empty() {
            return Ok(Self::default());
        }
        let sealing_key = rules.sealing_key.clone();
        secret::check_key(contract, sealing_key.as_ref())?;
        let hashing_key = hashing::key(cx, sealing_key.as_ref())?;
        Ok(Self::with_keys(contract.clone(), hashing_key, sealing_key))
    }

    /// For a step that is in the ledger already. It never suspends with a commit.
    pub(crate) fn rebuild(cx: &mut Cx<'_>, contract: &Arc<Contract>, rules: &Rules) -> Result<Self, Suspend> {
        Self::new(cx, contract, rules).map_err(|suspend| match suspend {
            Suspend::Commit(_) => {
                Error::integrity("the record of what the ledger's secrets are hashed with is missing").into()
            }
            other => other,
        })
    }

    /// Takes note of all that an earlier view hides.
    pub(crate) fn learn_hidden(&mut self, cx: &Cx<'_>, stored: &Stored, rules: &Rules) -> Result<(), Suspend> {
        if !self.is_empty() && stored.is_sealed() {
            self.learn_from_view(&cx.reveal(stored, rules)?, &cx.load(stored)?);
        }
        Ok(())
    }
}
