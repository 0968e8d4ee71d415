//! What policy says of a call, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::effect::Quantity;
use crate::base::time::Timestamp;

/// What policy says of a call. They are ordered from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It runs.
    #[default]
    Allow,
    /// It waits for a person.
    Pause,
    /// It is refused.
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why policy gave a verdict. It shows quantities, and never the value of any other argument.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The strictest verdict of all the dimensions.
    pub verdict: Verdict,
    /// One sentence, with the numbers.
    pub headline: String,
    /// Each rule that fired, strictest first.
    pub dimensions: Vec<Dimension>,
    /// What would change the verdict, where that follows mechanically.
    pub suggested_action: Option<String>,
}

/// One rule that fired.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Dimension {
    /// The kind of rule, such as `cap`, `tool` or `irreversible`.
    pub name: String,
    /// Its place in the policy, such as `caps[1]` or `defaults.irreversible`.
    pub rule: String,
    /// What it found.
    pub detail: String,
    /// What it says.
    pub verdict: Verdict,
    /// The argument that the quantity is worked out from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// The most that it would let through now: the value or length of `argument`, or with no argument
    /// the effect's own quantity. It is absent if no one argument can be narrowed to pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_most: Option<Quantity>,
    /// When its window will have room for the same call, if nothing else is charged meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frees_at: Option<Timestamp>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline)?;
        if let Some(action) = &self.suggested_action {
            write!(f, "; {action}")?;
        }
        Ok(())
    }
}

/// Where an approval stands. It leaves `Pending` once, and never comes back.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalState {
    /// Nobody has decided yet.
    Pending,
    /// The call may run once, until the approval's time is up.
    Approved,
    /// The call is refused until the approval's time is up.
    Rejected,
    /// Nobody decided in time.
    Expired,
}

impl fmt::Display for ApprovalState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
