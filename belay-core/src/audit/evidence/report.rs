//! What verifying a bundle found.

use std::fmt;

use serde::Serialize;

use super::{BundleStatement, PublicKey};
use crate::audit::verify::Check;
use crate::base::escape::Escaped;

/// What [`verify_bundle`](crate::verify_bundle) found.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "the bundle may not have verified"]
pub struct BundleVerification {
    /// What the bundle says of its session. With a failure, this is only a claim.
    pub statement: BundleStatement,
    /// The key that the signature was checked against. With none, anyone could have signed the bundle.
    pub trusted_key: Option<PublicKey>,
    /// The first of the [stages](BundleVerification::STAGES) that failed.
    pub failure: Option<BundleFault>,
    /// How many blobs were at hand, and so were checked.
    pub blobs_checked: u64,
    /// How many blobs the events refer to that were not at hand. With any, the bundle is not authentic.
    pub blobs_missing: u64,
    /// How many blobs of sealed values were not at hand. A bundle has those only on request, and is whole without them.
    pub blobs_withheld: u64,
}

/// Why a bundle does not verify.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BundleFault {
    /// What failed.
    pub stage: Check,
    /// The position of the event at fault, counted from 1.
    pub event: Option<u64>,
    /// That event's step, if it has one.
    pub step: Option<u64>,
    /// What is wrong.
    pub detail: String,
}

impl BundleVerification {
    /// The checks that [`verify_bundle`](crate::verify_bundle) makes, in order. If a bundle has a
    /// [`failure`](BundleVerification::failure), the stages before that one found no fault.
    pub const STAGES: &[Check] =
        &[Check::Chain, Check::Coherence, Check::Signature, Check::SummaryMismatch, Check::Blobs];

    /// Says whether every stage passed. Without a trusted key, that shows only that the bundle agrees
    /// with itself, and it says nothing of blobs that are missing.
    pub fn is_sound(&self) -> bool {
        self.failure.is_none()
    }

    /// Says whether every stage passed under a trusted key, with every blob at hand.
    pub fn is_authentic(&self) -> bool {
        self.is_sound() && self.trusted_key.is_some() && self.blobs_missing == 0
    }
}

impl fmt::Display for BundleVerification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.failure, self.trusted_key) {
            (Some(failure), _) => write!(f, "NOT verified: {failure}"),
            (None, Some(key)) if self.blobs_missing > 0 => {
                let blobs = self.blobs_checked + self.blobs_missing;
                write!(
                    f,
                    "incomplete: signed by the trusted key {key}, and missing {} of {blobs} blobs",
                    self.blobs_missing
                )
            }
            (None, Some(key)) => write!(f, "verified: signed by the trusted key {key}"),
            (None, None) => {
                f.write_str("no trusted key: the bundle only agrees with itself, and anyone could have made it")
            }
        }
    }
}

impl fmt::Display for BundleFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.stage)?;
        if let Some(step) = &self.step {
            write!(f, "step {step}, ")?;
        }
        if let Some(event) = &self.event {
            write!(f, "event {event}: ")?;
        }
        write!(f, "{}", Escaped(&self.detail))
    }
}
