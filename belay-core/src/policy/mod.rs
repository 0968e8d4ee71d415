//! Policy: which calls run, which wait for a person, and which are refused.

mod access;
mod anomaly;
mod budget;
mod cap;
mod check;
mod compile;
mod explain;
mod file;
mod hindsight;
mod judge;
mod narrowing;
mod pattern;
mod quota;
mod recorded;
mod servers;
mod traffic;
mod usage;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde_json::Value;

use self::access::AccessRule;
pub(crate) use self::access::Grants;
pub(crate) use self::access::RequestedTool;
use self::anomaly::Anomaly;
pub(crate) use self::budget::Budget;
use self::cap::Cap;
pub(crate) use self::check::Inventory;
pub use self::check::Unconfirmed;
pub(crate) use self::explain::{Judgement, REPEAT_RULE};
use self::file::PolicyFile;
pub(crate) use self::hindsight::UncertainUsage;
pub(crate) use self::judge::{CallKind, Case};
use self::pattern::{Matcher, Pattern};
use self::quota::Quota;
pub(crate) use self::recorded::RecordedPolicy;
pub(crate) use self::traffic::{Breaker, BucketRequest, CircuitRule, Rate};
pub(crate) use self::usage::Usage;
use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::lang::expr::Expr;
use crate::lang::source::{self, Diagnostic, Source};
use crate::model::store::Blob;
use crate::model::verdict::Verdict;

/// The rules that calls are judged by. It is checked and compiled as it loads, and cheap to clone.
///
/// The default policy pauses what cannot be undone, what is of unknown size, and what is far larger
/// than the session's earlier calls.
///
/// ```
/// let policy = belay_core::Policy::from_yaml(
///     "caps: [{ match: { effect: delete }, max_count: 25, over: pause }]",
/// )?;
/// assert_ne!(policy.hash(), belay_core::Policy::default().hash());
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy(Arc<CompiledPolicy>);

/// The contents of a [`Policy`], which its clones share.
#[derive(Debug)]
struct CompiledPolicy {
    hash: String,
    /// The bytes that are hashed.
    canonical: Blob,
    origin: PolicySource,
    /// The verdict for a tool that can never be undone.
    irreversible: Verdict,
    /// The verdict for a call whose undo will not work this time.
    conditional_unmet: Verdict,
    /// The verdict for a call of unknown size.
    unknown_effects: Verdict,
    anomaly: Option<Anomaly>,
    quota: Option<Quota>,
    caps: Vec<Cap>,
    tools: Vec<ToolRule>,
    quiet_hours: Vec<QuietHours>,
    traffic: traffic::Traffic,
    /// The time zone of the quiet hours.
    zone: TimeZone,
    /// How long an approval lasts from the moment that it is requested.
    approval_lifetime: Duration,
    /// The roles of which an approver must have one. If there are none, no role is needed.
    approver_roles: Vec<String>,
    /// Whether the person that an agent works for may approve its calls.
    self_approval: bool,
    /// `None` lets everyone use everything, and an empty list lets nobody use anything.
    access: Option<Vec<AccessRule>>,
    /// Whether the policy has `mode: observe`.
    observes: bool,
    /// The names of the host's servers, sorted.
    servers: Arc<[String]>,
}

/// The file that a policy came from, kept so that a later check can name the line of a rule.
#[derive(Debug, Default)]
struct PolicySource {
    name: String,
    bytes: Vec<u8>,
}

/// One rule of `tools`, compiled.
#[derive(Debug)]
struct ToolRule {
    pattern: Pattern,
    when: Option<Expr>,
    verdict: Verdict,
    /// Whether it is no error if the pattern matches no tool.
    optional: bool,
}

impl ToolRule {
    fn is_conditional_deny(&self) -> bool {
        self.verdict == Verdict::Deny && self.when.is_some()
    }
}

/// One rule of `quiet_hours`, compiled. It includes `start` and excludes `end`, and may cross midnight.
#[derive(Debug)]
struct QuietHours {
    start: Time,
    end: Time,
    scope: Matcher,
    verdict: Verdict,
    /// Whether it is no error if no contract has the scope's resource.
    optional: bool,
}

impl Policy {
    /// Loads a policy from YAML or JSON. Empty text is the default policy.
    ///
    /// # Errors
    /// If it is broken. The message gives the line and the remedy.
    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        Self::load(Source::new("policy", text.as_bytes()), &Limits::default())
    }

    /// Loads a policy file.
    ///
    /// # Errors
    /// If it is empty, past a limit or broken. The message gives the file, the line and the remedy.
    pub fn from_source(source: Source<'_>, limits: &Limits) -> Result<Self, Error> {
        let policy = Self::load(source, limits)?;
        if source.text()?.trim().is_empty() {
            let message = format!(
                "{}: the file is empty, as after a failed save; restore it, or write `{{}}` for the default policy",
                source.name()
            );
            return Err(Error::new(Code::PolicyInvalid, message));
        }
        Ok(policy)
    }

    fn load(source: Source<'_>, limits: &Limits) -> Result<Self, Error> {
        limits.check()?;
        let blame =
            |document: usize, diagnostic| source.blame(&[document.into()], diagnostic, Code::PolicyInvalid, limits);
        let compiled = match source.documents(Code::PolicyInvalid, limits)?.as_slice() {
            [] => CompiledPolicy::with_defaults(&PolicyFile::default()),
            [document] => source::no_blanks(document)
                .and_then(|()| source::read(document))
                .and_then(|(file, _)| compile::compile(&file, limits))
                .map_err(|diagnostic| blame(0, diagnostic))?,
            _ => return Err(blame(1, Diagnostic::new("a policy is one document; remove the `---` and merge the two"))),
        };
        let origin = PolicySource { name: source.name().into(), bytes: source.bytes().into() };
        Ok(Self(Arc::new(CompiledPolicy { origin, ..compiled })))
    }

    /// Turns a diagnostic into an error that names the policy's file and the line.
    fn blame(&self, diagnostic: Diagnostic) -> Error {
        let PolicySource { name, bytes } = &self.0.origin;
        Source::new(name, bytes).blame(&[0.into()], diagnostic, Code::PolicyInvalid, &Limits::widest())
    }

    /// Returns the `policy_hash` that sessions record: `sha256:` and 64 hex digits.
    pub fn hash(&self) -> &str {
        &self.0.hash
    }

    /// Says whether it has `mode: observe`, and so only its `access` rules stop calls.
    pub fn observes(&self) -> bool {
        self.0.observes
    }

    /// Returns the JSON Schema of a policy file, for editors.
    #[cfg(feature = "schemas")]
    pub fn file_schema() -> Value {
        schemars::schema_for!(PolicyFile).into()
    }

    pub(crate) fn approver_roles(&self) -> Vec<String> {
        self.0.approver_roles.clone()
    }

    pub(crate) fn allows_self_approval(&self) -> bool {
        self.0.self_approval
    }

    /// Returns how long an approval lasts from the moment that it is requested.
    pub(crate) fn approval_lifetime(&self) -> Duration {
        self.0.approval_lifetime
    }
}

impl Default for Policy {
    fn default() -> Self {
        static DEFAULT: LazyLock<Policy> =
            LazyLock::new(|| Policy(Arc::new(CompiledPolicy::with_defaults(&PolicyFile::default()))));
        DEFAULT.clone()
    }
}

impl CompiledPolicy {
    /// Takes the parts of a file that need no checking, and no rules.
    fn with_defaults(file: &PolicyFile) -> Self {
        let (hash, canonical) = recorded::hashed(&serde_json::to_value(file).unwrap_or_default());
        let file::Defaults { irreversible, conditional_unmet, unknown_effects, ref anomaly, .. } = file.defaults;
        Self {
            hash,
            canonical,
            origin: PolicySource::default(),
            irreversible,
            conditional_unmet,
            unknown_effects,
            anomaly: anomaly.enabled.0.then_some(Anomaly {
                samples_min: anomaly.min_samples,
                z_score_max: anomaly.z_score_threshold,
                verdict: anomaly.verdict,
                exclude: Vec::new(),
            }),
            quota: None,
            caps: Vec::new(),
            tools: Vec::new(),
            quiet_hours: Vec::new(),
            traffic: Default::default(),
            zone: TimeZone::UTC,
            approval_lifetime: Duration::from_secs(30 * 60),
            approver_roles: Vec::new(),
            self_approval: file
                .approvals
                .as_ref()
                .and_then(|approvals| approvals.self_approval)
                .is_none_or(|flag| flag.0),
            access: None,
            observes: file.mode == Some(file::Mode::Observe),
            servers: Arc::default(),
        }
    }
}
