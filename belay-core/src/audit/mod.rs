//! Checks a ledger after the fact, and writes nothing: verification, signed evidence and counterfactuals.

pub(crate) mod counterfactual;
pub(crate) mod evidence;
pub(crate) mod verify;
