//! The sources of side-effect events that a contract names.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

use super::Seconds;

/// A kind of side effect.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    NetworkRequest,
    FilesystemWrite,
    DatabaseWrite,
    ProcessExecution,
    MessageDispatch,
    CredentialAccess,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The file names the variant in the field `type`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Observer {
    HttpAudit(HttpAudit),
    JsonlAudit(JsonlAudit),
    Filesystem(Filesystem),
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpAudit {
    pub(crate) events_url: String,
    /// Empties the list of events before each call. It is not used if the observer is correlated. Without a reset, each
    /// reading takes only the entries that were added since the last.
    pub(crate) reset_url: Option<String>,
    #[serde(default = "timeout")]
    pub(crate) timeout_seconds: Seconds,
    #[serde(default)]
    pub(crate) observes: Vec<Kind>,
    #[serde(default)]
    pub(crate) correlation: Correlation,
    #[serde(default)]
    pub(crate) settle_timeout_seconds: Seconds,
    #[serde(default)]
    pub(crate) quiet_period_seconds: Seconds,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonlAudit {
    pub(crate) path: PathBuf,
    #[serde(serialize_with = "as_in_receipts")]
    truncate_on_begin: Option<bool>,
    #[serde(default)]
    pub(crate) observes: Vec<Kind>,
    #[serde(default)]
    pub(crate) correlation: Correlation,
    #[serde(default)]
    pub(crate) settle_timeout_seconds: Seconds,
    #[serde(default)]
    pub(crate) quiet_period_seconds: Seconds,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filesystem {
    pub(crate) roots: Vec<PathBuf>,
    #[serde(default = "ignore")]
    pub(crate) ignore: Vec<String>,
    #[serde(default = "writes")]
    pub(crate) observes: Vec<Kind>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Correlation {
    #[default]
    None,
    McpMeta,
}

impl JsonlAudit {
    /// The log is the server's own record, so it is emptied only where the contract asks for that.
    pub(crate) fn truncates(&self) -> bool {
        self.truncate_on_begin == Some(true)
    }
}

/// Serializes a missing `truncate_on_begin` as `true`, because the hashes in saved receipts were made that way, and
/// the same contract must keep its hashes. The observer sees the same events with either value.
fn as_in_receipts<S: Serializer>(truncates: &Option<bool>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(truncates.unwrap_or(true))
}

fn timeout() -> Seconds {
    Seconds(5.0)
}

fn ignore() -> Vec<String> {
    vec![".DS_Store".into(), "*.tmp".into()]
}

fn writes() -> Vec<Kind> {
    vec![Kind::FilesystemWrite]
}
