//! Whose session it is.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Whose session it is, and under which contracts it started.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Identity {
    pub(crate) initiated_by: String,
    pub(crate) on_behalf_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<String>,
    pub(crate) set_hash: String,
}

impl Identity {
    /// See [`scoped_name`].
    pub(crate) fn scoped_name(&self) -> Cow<'_, str> {
        scoped_name(&self.initiated_by, self.scope.as_deref())
    }
}

/// Returns the text under which an agent's keys, attempts, plans, budgets and named sessions are filed, so that one
/// scope shares none of them with another. No name or scope has a line feed.
pub(crate) fn scoped_name<'a>(agent: &'a str, scope: Option<&str>) -> Cow<'a, str> {
    scope.map_or(agent.into(), |scope| format!("{agent}\n{scope}").into())
}
