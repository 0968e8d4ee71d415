//! The target of a contract. Whether it may be reached is decided before a run, not here.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Seconds, Strings, loopback, yes};

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ServerConfig {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) transport: TransportKind,
    /// If the transport is HTTP, validation ensures that this is an `http` or `https` URL.
    pub(crate) url: Option<String>,
    /// If the transport is stdio, validation ensures that this is set.
    pub(crate) command: Option<String>,
    #[serde(default)]
    pub(crate) args: Vec<String>,
    pub(crate) cwd: Option<PathBuf>,
    #[serde(default)]
    pub(crate) environment: Strings,
    #[serde(default = "timeout")]
    pub(crate) timeout_seconds: Seconds,
    #[serde(default = "yes")]
    pub(crate) verify_tls: bool,
    #[serde(default = "loopback")]
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) http_destination: Option<HttpDestination>,
    pub(crate) stdio_launch: Option<StdioLaunch>,
}

impl ServerConfig {
    /// Names the target in reports, with nothing that could be a credential.
    pub(crate) fn target(&self) -> String {
        match self.transport {
            TransportKind::Stdio => {
                let command = Path::new(self.command.as_deref().unwrap_or_default());
                format!("stdio:{}", command.file_name().unwrap_or_default().display())
            }
            TransportKind::StreamableHttp => {
                let url = self.url.as_deref().and_then(|url| url::Url::parse(url).ok());
                url.map(|url| url.origin().ascii_serialization()).unwrap_or_default()
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TransportKind {
    #[default]
    StreamableHttp,
    Stdio,
}

impl TransportKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::StreamableHttp => "streamable-http",
            Self::Stdio => "stdio",
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpDestination {
    /// Validation ensures that each is an origin: a URL with no path, query or user.
    pub(crate) allowed_origins: Vec<String>,
    pub(crate) allow_redirects: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StdioLaunch {
    pub(crate) mode: LaunchMode,
    pub(crate) allowed_executables: Vec<PathBuf>,
    pub(crate) allowed_cwd_roots: Vec<PathBuf>,
    pub(crate) inherit_environment: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LaunchMode {
    #[default]
    Legacy,
    Restricted,
}

fn timeout() -> Seconds {
    Seconds(15.0)
}
