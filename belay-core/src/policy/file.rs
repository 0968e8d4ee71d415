//! A policy as it is written. These types give the format, its JSON Schema and its hash.

use serde::{Deserialize, Serialize};

use super::access::AccessFile;
use super::traffic::{CircuitFile, RateLimitFile, RetryBudgetFile};
use crate::base::effect::EffectType;
use crate::lang::expr::Edition;
use crate::lang::source::{Flag, Scalar};
use crate::model::verdict::Verdict;

/// Decides which calls run, which wait for a person, and which are refused.
#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "schemas", schemars(title = "Belay policy"))]
pub(super) struct PolicyFile {
    /// The version of this format. Without it, the newest.
    pub(super) belay_policy: Option<Edition>,
    /// Who may use which tool. If this is present, the default is deny, and a deny wins (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) access: Option<Vec<AccessFile>>,
    pub(super) defaults: Defaults,
    /// Limits on quantities. Every cap is checked.
    pub(super) caps: Vec<CapFile>,
    /// Verdicts by tool. The first match wins, but a deny with a `when` beats an earlier pause.
    pub(super) tools: Vec<ToolRuleFile>,
    /// Verdicts by time of day. The first match wins.
    pub(super) quiet_hours: Vec<QuietFile>,
    /// Limits on how often calls are made. Every one that matches is checked (0.2).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rate_limits: Vec<RateLimitFile>,
    /// Circuit breakers. The first match wins (0.2).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) circuits: Vec<CircuitFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry_budget: Option<RetryBudgetFile>,
    /// The IANA zone of the quiet hours, such as `Europe/Madrid`. Without it, UTC (0.2).
    pub(super) timezone: Option<String>,
    pub(super) approvals: Option<ApprovalsFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mode: Option<Mode>,
}

/// With `observe`, verdicts are recorded and only `access` stops a call (0.2).
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum Mode {
    Enforce,
    Observe,
}

/// What happens when no rule says otherwise.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Defaults {
    /// For a tool that can never be undone.
    pub(super) irreversible: Verdict,
    /// For a call whose undo will not work this time.
    pub(super) conditional_unmet: Verdict,
    /// For a call whose size is unknown.
    pub(super) unknown_effects: Verdict,
    pub(super) anomaly: AnomalyFile,
    pub(super) quota: QuotaFile,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            irreversible: Verdict::Pause,
            conditional_unmet: Verdict::Pause,
            unknown_effects: Verdict::Pause,
            anomaly: AnomalyFile::default(),
            quota: QuotaFile::default(),
        }
    }
}

/// Stops a call whose count or amount is far above those of the session's earlier calls.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct AnomalyFile {
    pub(super) enabled: Flag,
    pub(super) min_samples: u64,
    pub(super) z_score_threshold: f64,
    pub(super) verdict: Verdict,
    /// Patterns of tools to leave alone.
    pub(super) exclude: Vec<String>,
}

impl Default for AnomalyFile {
    fn default() -> Self {
        Self {
            enabled: Flag(true),
            min_samples: 10,
            z_score_threshold: 3.0,
            verdict: Verdict::Pause,
            exclude: Vec::new(),
        }
    }
}

/// A limit on one principal's steps that cannot be undone, across sessions and in a rolling window.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct QuotaFile {
    pub(super) enabled: Flag,
    pub(super) window: Scalar,
    pub(super) max_irreversible_actions: u64,
    pub(super) verdict: Verdict,
}

impl Default for QuotaFile {
    fn default() -> Self {
        Self {
            enabled: Flag(false),
            window: Scalar("1d".into()),
            max_irreversible_actions: 20,
            verdict: Verdict::Pause,
        }
    }
}

/// A limit on the effects that it matches, added up.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct CapFile {
    #[serde(rename = "match", default)]
    pub(super) matcher: MatcherFile,
    pub(super) max_count: Option<Scalar>,
    pub(super) max_amount: Option<MoneyFile>,
    pub(super) max_recipients: Option<Scalar>,
    #[serde(default)]
    pub(super) per: Per,
    /// With `per: identity`, how far back it adds up, such as `7d` (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) window: Option<Scalar>,
    /// The verdict past the limit.
    pub(super) over: Verdict,
    /// It is no error if no contract has its `resource`.
    #[serde(default, skip_serializing_if = "is_off")]
    pub(super) optional: Flag,
}

/// Picks effects. What is left out matches all.
#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct MatcherFile {
    pub(super) effect: Option<EffectType>,
    /// A shell glob.
    pub(super) resource: Option<String>,
}

/// Money.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct MoneyFile {
    pub(super) value: Scalar,
    pub(super) currency: String,
}

/// What a cap adds up.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum Per {
    #[default]
    Call,
    Session,
    Identity,
}

/// A verdict for some tools. It replaces the `irreversible` and `conditional_unmet` defaults.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct ToolRuleFile {
    /// A shell glob.
    #[serde(rename = "match")]
    pub(super) pattern: String,
    /// A predicate on `$args`, `$state` and `$context` (0.2).
    pub(super) when: Option<String>,
    pub(super) verdict: Verdict,
    /// It is no error if no tool has the name in `match`.
    #[serde(default, skip_serializing_if = "is_off")]
    pub(super) optional: Flag,
}

/// A verdict for a time of day.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct QuietFile {
    /// The start, included, and the end, excluded, as `HH:MM`.
    #[cfg_attr(feature = "schemas", schemars(length(equal = 2)))]
    pub(super) between: Vec<Scalar>,
    #[serde(default)]
    pub(super) scope: MatcherFile,
    pub(super) verdict: Verdict,
    /// It is no error if no contract has its `resource`.
    #[serde(default, skip_serializing_if = "is_off")]
    pub(super) optional: Flag,
}

/// How approvals behave (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalsFile {
    /// How long one lasts from the moment it is asked for, such as `30m`.
    pub(super) expires: Option<Scalar>,
    /// Only a person with one of these roles may decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) roles: Option<Vec<String>>,
    /// With `false`, the person that the agent works for may reject its calls, and not approve them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) self_approval: Option<Flag>,
}

/// A flag that is off is left out of the hash, so that policies without it keep theirs.
pub(super) fn is_off(flag: &Flag) -> bool {
    !flag.0
}
