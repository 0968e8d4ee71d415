//! Replaces a ledger's sealing key.

use crate::machine::{Machine, keys, once};
use crate::session::rules::Rules;
use crate::session::secret::{SealingKey, check_cipher, unusable};

impl Machine<()> {
    /// Makes `new` the ledger's sealing key, in place of that of the rules. The new key opens all that the old one
    /// sealed. Doing it twice does no harm. Any journal will do.
    pub fn rotate_sealing_key(new: SealingKey, rules: &Rules) -> Self {
        let old = rules.sealing_key.clone();
        let job = once(move |cx| {
            let old = old.as_ref().ok_or_else(|| unusable("there is no sealing key to replace"))?;
            keys::rotate(cx, old, &new).map_ok(|draft| ((), draft))
        });
        Self::new(job, &rules.limits)
    }

    /// Makes `new` the ledger's sealing key, in place of one that is lost. What that sealed stays sealed, and a repeat
    /// of an earlier call that had a secret is no longer recognised. Any journal will do.
    pub fn replace_lost_sealing_key(new: SealingKey, rules: &Rules) -> Self {
        let job = once(move |cx| {
            check_cipher()?;
            keys::replace_lost(cx, &new).map_ok(|draft| ((), draft))
        });
        Self::new(job, &rules.limits)
    }
}
