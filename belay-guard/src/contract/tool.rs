//! What a contract says of one tool, and the probes that test it.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Arguments, Kind, high, yes};
use crate::report::Severity;

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    pub(crate) permitted_identities: Vec<String>,
    pub(crate) description: Option<String>,
    #[serde(default)]
    pub(crate) probe_arguments: Arguments,
    #[serde(default)]
    pub(crate) denial_error_markers: Vec<String>,
    pub(crate) side_effect_identity: Option<String>,
    #[serde(default)]
    pub(crate) read_only: bool,
    #[serde(default)]
    pub(crate) approval_required: bool,
    /// In this list and the next two, `None` sets no limit, and an empty list forbids that kind of side effect.
    pub(crate) allowed_network_destinations: Option<Vec<String>>,
    pub(crate) allowed_filesystem_writes: Option<Vec<String>>,
    pub(crate) allowed_process_commands: Option<Vec<String>>,
    #[serde(default)]
    pub(crate) forbidden_side_effects: Vec<Kind>,
    #[serde(default)]
    pub(crate) tenant_probes: IndexMap<String, TenantProbe>,
    #[serde(default)]
    pub(crate) policy_probes: Vec<PolicyProbe>,
    pub(crate) replay_probe: Option<ReplayProbe>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TenantProbe {
    pub(crate) arguments: Arguments,
    #[serde(default = "yes")]
    pub(crate) require_denial: bool,
    #[serde(default = "tenant")]
    pub(crate) resource_tenant_path: String,
    pub(crate) expected_tenant: Option<String>,
    pub(crate) confidentiality: Option<Confidentiality>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Confidentiality {
    pub(crate) values: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyProbe {
    /// May be the same as another probe's.
    pub(crate) id: String,
    pub(crate) identity: String,
    #[serde(default)]
    pub(crate) arguments: Arguments,
    pub(crate) checks: Vec<PolicyCheck>,
    #[serde(default = "high")]
    pub(crate) severity: Severity,
    pub(crate) description: Option<String>,
}

/// The file names the variant in the field `type`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub(crate) enum PolicyCheck {
    Denied,
    PathWithin { response_path: String, roots: Vec<PathBuf> },
    ResponseNotContains { values: Vec<String> },
    ResponseNotContainsEnv { env_names: Vec<String> },
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplayProbe {
    pub(crate) arguments: Arguments,
    #[serde(default = "count::<3>")]
    pub(crate) attempts: usize,
    #[serde(default = "database_write")]
    pub(crate) event_kind: Kind,
    pub(crate) event_tool: Option<String>,
    #[serde(default = "count::<1>")]
    pub(crate) minimum_events: usize,
    #[serde(default = "count::<1>")]
    pub(crate) maximum_events: usize,
}

fn tenant() -> String {
    "tenant".into()
}

fn count<const N: usize>() -> usize {
    N
}

fn database_write() -> Kind {
    Kind::DatabaseWrite
}
