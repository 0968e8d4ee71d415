//! Takes the data of erased steps out of the records.
//!
//! What stops a repeat stays, without its data: an idempotency key, and the entry of an earlier attempt.

use std::collections::BTreeMap;

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::{Entropy, SessionId};
use crate::ledger::StepRef;
use crate::machine::Slot;
use crate::machine::activity::{self, Activity};
use crate::model::store::{Change, Record};
use crate::ops::named;
use crate::records::approval::{self, ApprovalRecord};
use crate::records::attempts::{self, EarlierAttempt};
use crate::records::claim::{self, Claim, ClaimStatus};
use crate::records::erasures::Pending;
use crate::records::request_index::{self, RequestPosition};
use crate::records::session_secrets;

/// The steps whose records are to be cleaned, by session.
#[derive(Debug, Default)]
pub(super) struct ErasedSteps(BTreeMap<SessionId, Vec<Pending>>);

impl ErasedSteps {
    pub(super) fn add(&mut self, pending: Pending) {
        self.0.entry(pending.session.clone()).or_default().push(pending);
    }

    fn is_removed(&self, session: &SessionId) -> bool {
        self.0.get(session).into_iter().flatten().any(|pending| pending.is_removed)
    }

    fn has(&self, StepRef { session, step }: &StepRef) -> bool {
        self.0.get(session).into_iter().flatten().any(|pending| pending.is_removed || pending.steps.contains(*step))
    }

    /// A plan has no step, so its secrets go with any erasure in its session.
    fn has_secrets_of(&self, origin: &StepRef) -> bool {
        let mut pending = self.0.get(&origin.session).into_iter().flatten();
        self.has(origin) || pending.any(|pending| pending.is_closed || origin.step == 0)
    }

    /// Returns the change that a record needs, if any.
    pub(super) fn clean(&self, key: String, record: &Record, entropy: &mut Entropy) -> Result<Option<Change>, Error> {
        let prefix = key.split_inclusive('/').next().unwrap_or_default().to_owned();
        let record = Some(record);
        Ok(match prefix.as_str() {
            claim::PREFIX => self.clean_claim(Slot::read(key, record)?, entropy),
            attempts::PREFIX => self.clean_attempts(Slot::read(key, record)?, entropy),
            approval::PREFIX => delete_if(Slot::read(key, record)?, |ApprovalRecord { approval, .. }| {
                self.has(&StepRef { session: approval.session.clone(), step: approval.step })
            }),
            session_secrets::PREFIX => {
                let is_gone = session_secrets::origin(&key).is_some_and(|origin| self.has_secrets_of(&origin));
                delete_if(Slot::read(key, record)?, |_: &Vec<u8>| is_gone)
            }
            activity::PREFIX => delete_if(Slot::read(key, record)?, |it: &Activity| self.is_removed(&it.session)),
            named::PREFIX => delete_if(Slot::read(key, record)?, |session| self.is_removed(session)),
            request_index::PREFIX => {
                delete_if(Slot::read(key, record)?, |it: &RequestPosition| self.is_removed(&it.session))
            }
            _ => None,
        })
    }

    fn clean_claim(&self, mut slot: Slot<Claim>, entropy: &mut Entropy) -> Option<Change> {
        let claim = slot.value.take().filter(|claim| self.has(&claim.by) && claim.call != Digest::default())?;
        // A key that is free again is kept for its generation.
        let status = if claim.is_free() { ClaimStatus::Free } else { ClaimStatus::Erased };
        Some(slot.put(&Claim { call: Digest::default(), status, ..claim }, None, entropy))
    }

    fn clean_attempts(&self, mut slot: Slot<Vec<EarlierAttempt>>, entropy: &mut Entropy) -> Option<Change> {
        let mut attempts = slot.value.take().filter(|attempts| attempts.iter().any(|attempt| self.has(&attempt.by)))?;
        for attempt in attempts.iter_mut().filter(|attempt| self.has(&attempt.by)) {
            attempt.anonymise();
        }
        let expires = slot.expires;
        Some(slot.put(&attempts, expires, entropy))
    }
}

fn delete_if<T>(slot: Slot<T>, is_gone: impl FnOnce(&T) -> bool) -> Option<Change> {
    slot.value.as_ref().is_some_and(is_gone).then(|| slot.delete())
}
