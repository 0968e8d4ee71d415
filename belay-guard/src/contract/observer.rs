//! The sources of side-effect events that a contract names.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Seconds, yes};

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
    /// Is there unless the observer is correlated.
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
    #[serde(default = "yes")]
    pub(crate) truncate_on_begin: bool,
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

fn timeout() -> Seconds {
    Seconds(5.0)
}

fn ignore() -> Vec<String> {
    vec![".DS_Store".into(), "*.tmp".into()]
}

fn writes() -> Vec<Kind> {
    vec![Kind::FilesystemWrite]
}
