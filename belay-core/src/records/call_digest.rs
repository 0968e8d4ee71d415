//! The digest by which a repeat of a call is known, in idempotency keys, earlier attempts, plans and approvals.

use crate::base::digest::Digest;
use crate::base::exact::Json;
use crate::base::json;

/// Stored records are named by these digests, so this number can never change.
const SHORT_BYTES_MAX: usize = 8 << 10;

/// A call's arguments in canonical form, so that neither the order of keys nor the spelling of a number hides a repeat.
#[derive(Clone, Debug)]
pub(crate) enum CanonicalArgs {
    Short(Vec<u8>),
    /// Long ones are hashed only once.
    Long(Digest),
}

impl CanonicalArgs {
    pub(crate) fn of(args: &Json) -> Self {
        let text = args.to_canonical();
        if text.len() > SHORT_BYTES_MAX || json::has_private_key(&text) {
            return Self::Long(Digest::blake3(&text));
        }
        Self::Short(text)
    }

    /// Returns a digest of "`who` calls `tool` with these".
    pub(crate) fn call_digest(&self, who: &str, tool: &str) -> Digest {
        let who = who.as_bytes();
        let tool = tool.as_bytes();
        match self {
            Self::Short(text) => Digest::of_parts(&[who, tool, text]),
            Self::Long(digest) => Digest::of_parts(&[who, tool, &[], digest.as_bytes()]),
        }
    }
}
