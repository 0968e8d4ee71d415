//! The bounds on everything that comes from outside.

use std::time::Duration;

use crate::base::error::{Code, Error};
use crate::base::exact;
use crate::base::time::Timestamp;

const MIB: usize = 1 << 20;

/// How much Belay accepts. Input past a limit is refused at once, with the limit's name and value.
///
/// ```
/// let mut limits = belay_core::Limits::default();
/// limits.deadline = std::time::Duration::from_secs(30);
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The arguments of one call, as JSON. 16 MiB.
    pub args_bytes_max: usize,
    /// One result or snapshot, as JSON. 64 MiB.
    pub result_bytes_max: usize,
    /// The nesting of arguments, results and snapshots. 128 levels; at most 256.
    pub depth_max: usize,
    /// One contract or policy file, also once its YAML aliases are expanded. 4 MiB.
    pub file_bytes_max: usize,
    /// One expression. 4 KiB.
    pub expression_bytes_max: usize,
    /// The nesting of one expression. 32 levels; at most 64.
    pub expression_depth_max: usize,
    /// Approvals that one session may have pending. 1,000.
    pub pending_approvals_max: usize,
    /// Mutations that one session may have begun under a permit, and not finished. 1,000.
    pub open_permits_max: usize,
    /// How long a call has with its captures and retries, unless its contract gives `timeout_ms`. 10 minutes.
    pub deadline: Duration,
    /// How long after the deadline a mutation's late answer is still recorded. 10 minutes.
    pub late_answer: Duration,
    /// How far the clocks of hosts that share a store may differ. A call is believed to be over only
    /// this long after its deadline. 1 second.
    pub clock_skew_max: Duration,
    /// How long the store has to answer one request. 30 seconds.
    pub store_deadline: Duration,
    /// How long a caller waits for a failing store to take an outcome, before it is told that the
    /// outcome is unknown. Belay goes on trying after that. 5 seconds.
    pub store_patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            args_bytes_max: 16 * MIB,
            result_bytes_max: 64 * MIB,
            depth_max: 128,
            file_bytes_max: 4 * MIB,
            expression_bytes_max: 4 << 10,
            expression_depth_max: 32,
            pending_approvals_max: 1_000,
            open_permits_max: 1_000,
            deadline: Duration::from_secs(600),
            late_answer: Duration::from_secs(600),
            clock_skew_max: Duration::from_secs(1),
            store_deadline: Duration::from_secs(30),
            store_patience: Duration::from_secs(5),
        }
    }
}

impl Limits {
    const DEPTH_CEILING: usize = 256;
    const EXPRESSION_DEPTH_CEILING: usize = 64;

    /// The most that any configuration allows, for reading back what was accepted earlier.
    pub(crate) fn widest() -> Self {
        Self {
            expression_bytes_max: usize::MAX,
            expression_depth_max: Self::EXPRESSION_DEPTH_CEILING,
            ..Self::default()
        }
    }

    /// Fails if a limit on depth is set too high to prevent a stack overflow.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let guards = [
            ("depth_max", self.depth_max, Self::DEPTH_CEILING),
            ("expression_depth_max", self.expression_depth_max, Self::EXPRESSION_DEPTH_CEILING),
        ];
        match guards.into_iter().find(|(_, value, ceiling)| value > ceiling) {
            Some((name, value, ceiling)) => {
                Err(Error::new(Code::InvalidRequest, format!("`{name}` is {value}; set it to {ceiling} or less")))
            }
            None => Ok(()),
        }
    }

    /// Says whether a deadline has passed on every host's clock.
    pub(crate) fn is_past(&self, deadline: Timestamp, now: Timestamp) -> bool {
        deadline.plus(self.clock_skew_max) <= now
    }

    pub(crate) fn args(&self) -> Bound {
        Bound { name: "args_bytes_max", bytes: self.args_bytes_max, depth: self.depth_max }
    }

    pub(crate) fn result(&self) -> Bound {
        Bound { name: "result_bytes_max", bytes: self.result_bytes_max, depth: self.depth_max }
    }

    /// For what is built from arguments and snapshots, and so may be as large as both.
    pub(crate) fn derived(&self) -> Bound {
        let bytes = self.result_bytes_max.saturating_add(self.args_bytes_max);
        Bound { name: "result_bytes_max + args_bytes_max", bytes, depth: exact::DEPTH_MAX }
    }
}

/// The size and depth that one value may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bound {
    /// The name of the limit, for messages.
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    pub(crate) depth: usize,
}

impl Bound {
    /// Completes the sentence "the value is ...".
    pub(crate) fn too_large(self) -> String {
        format!("larger than {} bytes (`{}`)", self.bytes, self.name)
    }

    /// Completes the sentence "the value is ...".
    pub(crate) fn too_deep(self) -> String {
        format!("nested deeper than {} levels (`depth_max`)", self.depth)
    }
}
