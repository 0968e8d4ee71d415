//! Checks a ledger after the fact, and writes nothing: verification, signed evidence and counterfactuals.

pub(crate) mod counterfactual;
#[cfg(feature = "evidence")]
pub(crate) mod evidence;
pub(crate) mod verify;
