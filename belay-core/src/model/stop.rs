//! The two ways in which a call can end before its intent.

use crate::base::error::Error;
use crate::model::outcome::Problem;

/// Why a call got no further.
#[derive(Debug)]
pub(crate) enum Stop {
    /// Belay has decided against the call. The refusal is recorded, and is the call's outcome.
    Refused(Problem),
    /// Belay cannot decide, as when the store is down. Nothing is recorded, and the caller gets the error.
    Failed(Error),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
