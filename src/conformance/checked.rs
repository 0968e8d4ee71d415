//! How a check passes or fails.

/// The result of a check, or of a part of one. The error says what the target did wrong.
pub(super) type Checked<T = ()> = Result<T, String>;

/// Fails the check, with a cause, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => {
        if $holds {
        } else {
            return Err(format!($($cause)+));
        }
    };
}

pub(super) use ensure;
