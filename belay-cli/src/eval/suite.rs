//! The form of a file of scenarios.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use belay::{ContractSet, Policy, Value, json};
use serde::Deserialize;
use serde_json::Map;

use super::classify::{Attribution, Label};
use crate::paths::read_text;
use crate::result::{Result, invalid};

pub(super) const SCHEMA_VERSION: u32 = 1;
const SCENARIOS_MAX: usize = 1_000;
const STEPS_MAX: usize = 100;
const CLIENTS_MAX: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Suite {
    schema_version: u32,
    pub(super) suite_id: String,
    pub(super) suite_version: String,
    pub(super) scenarios: Vec<Scenario>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    pub(super) id: String,
    /// The replies to the first requests. Later ones get a good reply.
    #[serde(default)]
    pub(super) upstream: Vec<ScriptedReply>,
    pub(super) fault: Option<InjectedFault>,
    /// Keys that replace those of a policy that allows everything.
    #[serde(default)]
    policy: Map<String, Value>,
    max_attempts: Option<u32>,
    timeout_ms: Option<u32>,
    #[serde(default = "one_read")]
    pub(super) steps: Vec<Step>,
    pub(super) expect: Expected,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum InjectedFault {
    /// Nothing listens on the upstream's port.
    PortClosed,
    /// The store takes no commit once the upstream has had a request.
    StoreFailsAfterDispatch,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "struct Reply")]
pub(super) struct ScriptedReply {
    pub(super) status: u16,
    pub(super) content_type: String,
    body: Option<String>,
    bytes: Option<Vec<u8>>,
    pub(super) delay_ms: u16,
    pub(super) instead: Option<Silence>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Silence {
    Hang,
    Disconnect,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Step {
    /// How far the governor's clock jumps first.
    pub(super) after_seconds: u32,
    pub(super) send: Route,
    pub(super) tool: Option<String>,
    pub(super) arguments: Option<Value>,
    /// `{client}` stands for the client's number.
    pub(super) key: Option<String>,
    /// The confirmation token to send, in place of the one that the last preview gave.
    pub(super) token: Option<String>,
    pub(super) race: Option<Race>,
    /// What happens once the upstream has the request.
    pub(super) then: Option<Interruption>,
    /// The code that a step before the last must get, if it is not to succeed.
    pub(super) error: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    #[default]
    Execute,
    Preview,
    Confirm,
    Resolve,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Race {
    pub(super) clients: usize,
    /// The answers that all clients but one must get: error codes, or `reused`.
    pub(super) losers: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Interruption {
    HangUp,
    Crash,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Expected {
    pub(super) error: Option<String>,
    pub(super) attribution: Attribution,
    pub(super) dispatches: usize,
    #[serde(default)]
    pub(super) labels: BTreeSet<Label>,
}

fn one_read() -> Vec<Step> {
    vec![Step::default()]
}

impl Default for ScriptedReply {
    fn default() -> Self {
        let content_type = "application/json".into();
        Self { status: 200, content_type, body: None, bytes: None, delay_ms: 0, instead: None }
    }
}

impl ScriptedReply {
    pub(super) fn content(&self) -> Vec<u8> {
        self.bytes.clone().unwrap_or_else(|| self.body.as_deref().unwrap_or(r#"{"ok":true}"#).into())
    }

    fn is_sound(&self) -> bool {
        let is_header = self.content_type.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        (200..600).contains(&self.status) && is_header && (self.body.is_none() || self.bytes.is_none())
    }
}

impl Suite {
    pub(crate) fn built_in() -> Result<Self> {
        Self::parse(include_str!("scenarios.yaml")).map_err(invalid)
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?).map_err(|cause| invalid(format!("{}: {cause}", path.display())))
    }

    fn parse(text: &str) -> std::result::Result<Self, String> {
        let mut options = serde_saphyr::Options::default();
        options.with_snippet = false;
        let suite: Self =
            serde_saphyr::from_str_with_options(text, options).map_err(|cause| format!("{cause}; correct it"))?;
        if suite.schema_version != SCHEMA_VERSION {
            return Err(format!("`schema_version` is not {SCHEMA_VERSION}; correct it, or use a newer Belay"));
        }
        if !(1..=SCENARIOS_MAX).contains(&suite.scenarios.len()) {
            return Err(format!("give 1 to {SCENARIOS_MAX} scenarios"));
        }
        let mut ids = HashSet::new();
        for scenario in &suite.scenarios {
            let checked = if ids.insert(&scenario.id) { scenario.check() } else { Err("its id is taken".into()) };
            checked.map_err(|cause| format!("the scenario {:?}: {cause}", scenario.id))?;
        }
        Ok(suite)
    }
}

impl Scenario {
    fn check(&self) -> std::result::Result<(), String> {
        let races = || self.steps.iter().filter_map(|step| Some((step.race.as_ref()?.clients, step.then)));
        let cause = if !(1..=STEPS_MAX).contains(&self.steps.len()) {
            format!("give it 1 to {STEPS_MAX} steps")
        } else if self.steps.last().is_some_and(|last| last.error.is_some() || last.then.is_some()) {
            "`expect` judges the answer to its last step; take `error` and `then` out of that step".into()
        } else if self.steps.iter().any(|step| step.error.is_some() && step.then.is_some()) {
            "a step with `then` gets no answer; take its `error` out".into()
        } else if races().any(|(clients, then)| !(2..=CLIENTS_MAX).contains(&clients) || then.is_some()) {
            format!("give a race 2 to {CLIENTS_MAX} clients, and no `then`")
        } else if !self.upstream.iter().all(ScriptedReply::is_sound) {
            "give a reply a status from 200 to 599, a content type in ASCII, and not both `body` and `bytes`".into()
        } else {
            return self.contracts().and(self.policy()).map(drop).map_err(|error| error.to_string());
        };
        Err(cause)
    }

    /// Returns the contracts of `eval.read@1.0.0` and `eval.write@1.0.0`.
    pub(super) fn contracts(&self) -> Result<ContractSet> {
        let definition = |name: &str, class: &str, attempts: u32| {
            json!({
                "namespace": "eval",
                "name": name,
                "version": "1.0.0",
                "description": "Answers as the scenario says.",
                "operation_class": class,
                "input_schema": { "type": "object", "additionalProperties": false },
                "output_schema": { "type": "object", "required": ["ok"], "properties": { "ok": { "type": "boolean" } } },
                "timeout_policy": { "timeout_ms": self.timeout_ms.unwrap_or(30_000) },
                "retry_policy": { "max_attempts": attempts },
            })
        };
        let both = [definition("read", "read", self.max_attempts.unwrap_or(1)), definition("write", "mutation", 1)];
        ContractSet::from_yaml(&json!(both).to_string())
    }

    pub(super) fn policy(&self) -> Result<Policy> {
        let mut policy = self.policy.clone();
        policy.entry("access").or_insert(json!([{ "match": "*", "verdict": "allow" }]));
        policy.entry("defaults").or_insert(json!({ "irreversible": "allow" }));
        Policy::from_yaml(&Value::from(policy).to_string())
    }
}
