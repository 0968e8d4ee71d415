//! Makes the errors of this crate, which are Belay's own. Each means "could not run": exit code 2.

use belay::{Code, Error};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A fault in the flags, the files or the surroundings. The message gives cause and remedy.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, message)
}

/// A fault in a contract, or a target that the contract does not allow.
pub(crate) fn bad_contract(message: impl Into<String>) -> Error {
    Error::new(Code::ContractInvalid, message)
}
