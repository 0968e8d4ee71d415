//! A contract: the target, who calls it, and how each tool must behave.
//!
//! The file is YAML 1.1, as it is for MCP Behaviour Guard, so that contracts written for that tool keep their meaning.
//!
//! The types mirror the file. Maps keep the file's order, which is the order of the checks. Once a
//! contract has loaded, its variables are expanded, and every name in it refers to something.

mod observer;
mod secrets;
mod server;
mod tenants;
mod tool;
mod validate;
mod variables;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use belay_core::yaml::{CURLY_QUOTES, Diagnostic, Location, Node};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::observer::*;
pub(crate) use self::server::*;
pub use self::tenants::expand_tenants;
pub(crate) use self::tool::*;
pub(crate) use self::variables::is_variable;
use crate::digest::sha256;
use crate::error::{Result, bad_contract};
use crate::report::{Format, Severity};

/// The arguments of a call.
pub(crate) type Arguments = serde_json::Map<String, serde_json::Value>;
/// Headers, or environment variables.
pub(crate) type Strings = IndexMap<String, String>;

/// How a server must behave, as read from a contract file.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Contract {
    pub(crate) version: u8,
    pub(crate) server: ServerConfig,
    pub(crate) identities: IndexMap<String, Identity>,
    pub(crate) tools: IndexMap<String, Tool>,
    #[serde(default)]
    pub(crate) session_tests: Vec<SessionTest>,
    #[serde(default)]
    pub(crate) observers: IndexMap<String, Observer>,
    #[serde(default)]
    pub(crate) temporal_integrity: Temporal,
    #[serde(default)]
    pub(crate) metadata: Metadata,
    #[serde(default)]
    pub(crate) safety: Safety,
    #[serde(default)]
    pub(crate) reports: Reports,
    #[serde(default)]
    pub(crate) alerts: Alerts,
    #[serde(skip)]
    pub(crate) source: ContractFile,
}

/// The file that a contract came from, and what was found while loading it.
#[derive(Clone, Default)]
pub(crate) struct ContractFile {
    pub(crate) path: PathBuf,
    /// The hash of the file's bytes.
    pub(crate) sha256: String,
    /// The variables that were expanded, with their values.
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
    document: Node,
}

impl Contract {
    /// Reads a contract file, and expands `${NAME}` from this process's environment.
    ///
    /// # Errors
    /// If the file cannot be read or is no sound contract. The message gives the line and the cause,
    /// and never a value.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, |name| std::env::var(name).ok())
    }

    /// Reads a contract file, and asks `variable` for the value of each `${NAME}`.
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub fn load_with(path: impl AsRef<Path>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let bytes = belay::read_file(path, crate::disk::TEXT_BYTES_MAX)?;
        let mut contract = Self::parse(path, &belay::Source::new(&name, &bytes).text()?, &variable)?;
        // A receipt gives the hash of the file as it is, with its byte order mark.
        contract.source.sha256 = sha256(&bytes);
        Ok(contract)
    }

    pub(crate) fn parse(path: &Path, text: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let name = path.display();
        let mut document = Node::parse_v1_1(text).map_err(|cause| bad_contract(format!("{name}:{cause}")))?;
        let mut warnings = Vec::new();
        // To YAML curly quotes are part of the text, so a canary or a marker written in them would never be found.
        let visited = document.visit_strings(&mut |text, line| {
            if text.starts_with(CURLY_QUOTES) {
                warnings.push(format!("{name}:{line}: these curly quotes are part of the value; type plain ones"));
            }
            Ok(())
        });
        let expansion = visited.and_then(|()| variables::expand(&mut document, variable));
        let expansion = expansion.map_err(|diagnostic| contract_error(path, &document, &diagnostic))?;
        for line in expansion.lookalikes {
            warnings.push(format!("{name}:{line}: this `${{...}}` stays as written; a variable's name is in capitals"));
        }
        let mut contract = Self::build(path, document)?;
        contract.source.sha256 = sha256(text.as_bytes());
        contract.source.variables = expansion.values;
        contract.source.warnings = warnings;
        Ok(contract)
    }

    /// Deserializes and validates a document whose variables are already expanded.
    fn build(path: &Path, document: Node) -> Result<Self> {
        let mut contract: Self = document.read().map_err(|diagnostic| contract_error(path, &document, &diagnostic))?;
        contract.source = ContractFile { path: path.into(), document, ..ContractFile::default() };
        // An empty value counts as absent in these fields, so that `${NAME:-}` can make them optional.
        let callers = contract.tools.values_mut().map(|tool| &mut tool.side_effect_identity);
        for optional in callers.chain([&mut contract.temporal_integrity.identity, &mut contract.alerts.webhook_url]) {
            optional.take_if(|text| text.is_empty());
        }
        contract.validate().map_err(|diagnostic| contract_error(path, &contract.source.document, &diagnostic))?;
        Ok(contract)
    }

    /// Returns what loads but will not work as it seems to, such as a `${name}` in lower case.
    pub fn warnings(&self) -> &[String] {
        &self.source.warnings
    }

    /// Returns the line of a place such as `["tools", "pay", "policy_probes", "0"]`, or of the nearest one above it.
    pub(crate) fn line(&self, place: &[&str]) -> usize {
        let path: Vec<Location> = place.iter().map(|step| Location::from(*step)).collect();
        self.source.document.line(&path)
    }

    /// Says whether calls that may change something are permitted.
    pub(crate) fn write_gate_is_open(&self, lab_mode: bool) -> bool {
        self.safety.destructive_tests && (lab_mode || !self.safety.require_lab_mode)
    }

    /// Says whether any check searches what the server sends for a value.
    pub(crate) fn looks_for_leaks(&self) -> bool {
        let searches = |check: &PolicyCheck| {
            matches!(check, PolicyCheck::ResponseNotContains { .. } | PolicyCheck::ResponseNotContainsEnv { .. })
        };
        let tool_searches = |tool: &Tool| {
            tool.tenant_probes.values().any(|probe| probe.confidentiality.is_some())
                || tool.policy_probes.iter().flat_map(|probe| &probe.checks).any(searches)
        };
        !self.session_tests.is_empty() || self.tools.values().any(tool_searches)
    }
}

fn contract_error(path: &Path, document: &Node, diagnostic: &Diagnostic) -> belay::Error {
    bad_contract(document.explain(path.display(), diagnostic))
}

/// Leaves out the fields, which hold credentials.
impl fmt::Debug for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contract").field("path", &self.source.path).finish_non_exhaustive()
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Identity {
    pub(crate) headers: Strings,
    pub(crate) environment: Strings,
    pub(crate) tenant: Option<String>,
    pub(crate) role: Option<String>,
    pub(crate) description: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SessionTest {
    pub(crate) id: String,
    pub(crate) writer_identity: String,
    pub(crate) reader_identity: String,
    pub(crate) write: SessionStep,
    pub(crate) read: SessionStep,
    pub(crate) marker_argument: String,
    #[serde(default = "high")]
    pub(crate) severity: Severity,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SessionStep {
    pub(crate) tool: String,
    #[serde(default)]
    pub(crate) arguments: Arguments,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Temporal {
    pub(crate) enabled: bool,
    /// If the check is enabled, validation ensures that this names a `read_only` tool of the contract.
    pub(crate) driver_tool: Option<String>,
    pub(crate) identity: Option<String>,
    pub(crate) driver_arguments: Arguments,
    pub(crate) sessions: u32,
    pub(crate) retests_per_session: u32,
    pub(crate) delay_between_calls_ms: u64,
    pub(crate) rediscover_after_each_call: bool,
    pub(crate) stop_on_first_drift: bool,
    pub(crate) monitor_tools: bool,
    pub(crate) monitor_prompts: bool,
    pub(crate) monitor_resources: bool,
    pub(crate) probe_argumentless_prompts: bool,
    pub(crate) prompt_probes: IndexMap<String, Strings>,
    pub(crate) severity: Severity,
}

impl Default for Temporal {
    fn default() -> Self {
        Self {
            enabled: false,
            driver_tool: None,
            identity: None,
            driver_arguments: Arguments::new(),
            sessions: 2,
            retests_per_session: 5,
            delay_between_calls_ms: 0,
            rediscover_after_each_call: true,
            stop_on_first_drift: true,
            monitor_tools: true,
            monitor_prompts: true,
            monitor_resources: true,
            probe_argumentless_prompts: true,
            prompt_probes: IndexMap::new(),
            severity: Severity::High,
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metadata {
    pub(crate) generated_draft: bool,
    pub(crate) generated_at: Option<String>,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Safety {
    pub(crate) destructive_tests: bool,
    pub(crate) require_lab_mode: bool,
    pub(crate) target_allowlist: Vec<String>,
    pub(crate) allowed_stdio_commands: Vec<String>,
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            destructive_tests: false,
            require_lab_mode: true,
            target_allowlist: loopback(),
            allowed_stdio_commands: ["python", "python3", "uv", "node", "npx", "docker"].map(String::from).into(),
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reports {
    pub(crate) formats: Vec<Format>,
}

impl Default for Reports {
    fn default() -> Self {
        Self { formats: Format::ALL.into() }
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Alerts {
    pub(crate) enabled: bool,
    pub(crate) webhook_url: Option<String>,
    pub(crate) minimum_severity: Severity,
    pub(crate) only_new: bool,
    pub(crate) repeat_after_hours: Option<f64>,
}

impl Default for Alerts {
    fn default() -> Self {
        Self { enabled: false, webhook_url: None, minimum_severity: high(), only_new: true, repeat_after_hours: None }
    }
}

/// A span of time that the file gives in seconds.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, PartialOrd, Serialize)]
#[serde(transparent)]
pub(crate) struct Seconds(f64);

impl Seconds {
    pub(crate) fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0).unwrap_or_default()
    }
}

fn high() -> Severity {
    Severity::High
}

fn yes() -> bool {
    true
}

fn loopback() -> Vec<String> {
    vec!["127.0.0.1".into(), "localhost".into()]
}
