//! How a command ends: with a yes, a no, or an error. These are the exit codes 0, 1 and 2.

use belay::{Code, Error};

/// What a command that ran has to say.
#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Yes,
    No,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

pub(crate) type Result<T = Answer> = std::result::Result<T, Error>;

/// An error in the flags, the files or the surroundings.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, message)
}
