//! Access rules: who may use which tool, resource or prompt at all. With any, the default is deny, and a deny wins.

mod uri;

use serde::{Deserialize, Serialize};

use self::uri::UriPattern;
use super::file::is_off;
use super::pattern::Intent;
use super::pattern::Pattern;
use super::{CallKind, Judgement, Policy};
use crate::base::error::Error;
use crate::base::principal::{Principal, grants};
use crate::contract::Contract;
use crate::lang::source::{Diagnostic, Flag, Located as _, Scalar, as_typed};
use crate::ledger::Access;
use crate::model::call::Operation;
use crate::model::verdict::Verdict;

/// Lets some principals use some tools, resources or prompts, or forbids it. It has one of `match`,
/// `resource` and `prompt`. What else is left out matches all.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct AccessFile {
    /// A shell glob on the tool's name, without its version.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    /// A shell glob on the URI of an MCP server's resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
    /// A shell glob on the name of an MCP server's prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<String>,
    /// The exact version of its contract.
    version: Option<Scalar>,
    operation: Option<Operation>,
    /// Who vouches for the principal.
    issuer: Option<String>,
    /// The principal's own name. Without `issuer`, an allow is for the local principal, and a deny for all of that name.
    subject: Option<Scalar>,
    /// The principal has all of these.
    #[serde(default)]
    roles: Vec<String>,
    /// The principal has all of these.
    #[serde(default)]
    scopes: Vec<String>,
    verdict: Grant,
    /// It is no error if no tool has the name in `match`.
    #[serde(default, skip_serializing_if = "is_off")]
    optional: Flag,
}

/// What an access rule says.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Grant {
    Allow,
    Deny,
}

/// One rule of `access`, compiled. A field that is `None` or empty matches everything.
#[derive(Debug)]
pub(super) struct AccessRule {
    covers: Coverage,
    version: Option<String>,
    operation: Option<Operation>,
    issuer: Option<String>,
    subject: Option<String>,
    roles: Vec<String>,
    scopes: Vec<String>,
    denies: bool,
    /// Whether it is no error if the pattern matches no tool.
    optional: bool,
}

/// The tools, resources or prompts that a rule applies to.
#[derive(Debug)]
enum Coverage {
    Tools(Pattern),
    Resources(UriPattern),
    Prompts(Pattern),
}

/// The tool that a principal wants to use, as the access rules see it.
#[derive(Clone, Copy)]
pub(crate) struct RequestedTool<'a> {
    pub(crate) tool: &'a str,
    /// The tool's operation and version, or `None` if no callable tool has this name.
    pub(crate) known: Option<(Operation, Option<&'a str>)>,
}

impl From<CallKind> for Operation {
    fn from(kind: CallKind) -> Self {
        if kind == CallKind::Read { Self::Read } else { Self::Mutation }
    }
}

impl<'a> RequestedTool<'a> {
    pub(crate) fn of(contract: &'a Contract, kind: CallKind) -> Self {
        Self { tool: &contract.tool, known: Some((kind.into(), contract.version.as_deref())) }
    }

    pub(crate) fn unknown(name: &'a str) -> Self {
        let versioned = name.rsplit_once('@').filter(|(_, version)| semver::Version::parse(version).is_ok());
        Self { tool: versioned.map_or(name, |(tool, _)| tool), known: None }
    }
}

impl Coverage {
    fn compile(written: &AccessFile) -> Result<Self, Diagnostic> {
        if written.pattern.is_none() {
            let only_tools = "only a rule with `match` can have this; remove it";
            Diagnostic::when(written.version.is_some(), "version", only_tools)?;
            Diagnostic::when(written.operation.is_some(), "operation", only_tools)?;
        }
        match (&written.pattern, &written.resource, &written.prompt) {
            (Some(tools), None, None) => {
                Diagnostic::when(
                    RequestedTool::unknown(tools).tool != tools || tools.ends_with("@*"),
                    "match",
                    "a tool's name is matched without its version; put that in `version`, or leave it out",
                )?;
                Pattern::compile(tools).map(Self::Tools).at("match")
            }
            (None, Some(resources), None) => UriPattern::compile(resources).map(Self::Resources).at("resource"),
            (None, None, Some(prompts)) => Pattern::compile(prompts).map(Self::Prompts).at("prompt"),
            _ => Err(Diagnostic::new(
                "a rule needs exactly one of `match`, `resource` and `prompt`; write a rule for each",
            )),
        }
    }
}

impl AccessRule {
    /// Returns the pattern if a misspelt name in it would fail open: that of a `deny` on tools which is not `optional`.
    pub(super) fn required_pattern(&self) -> Option<&Pattern> {
        match &self.covers {
            Coverage::Tools(pattern) if self.denies && !self.optional => Some(pattern),
            _ => None,
        }
    }

    pub(super) fn cover(&mut self, servers: &std::sync::Arc<[String]>) {
        if let Coverage::Tools(pattern) | Coverage::Prompts(pattern) = &mut self.covers {
            pattern.cover(servers, if self.denies { Intent::Restricts } else { Intent::Allows });
        }
    }

    pub(super) fn compile(written: &AccessFile) -> Result<Self, Diagnostic> {
        let diagnostic = |error: Error| Diagnostic::new(error.to_string());
        let [version, subject] = [&written.version, &written.subject].map(|text| text.clone().map(|Scalar(text)| text));
        let covers = Coverage::compile(written)?;
        Diagnostic::when(
            version.as_deref().is_some_and(|version| semver::Version::parse(version).is_err()),
            "version",
            "expected one exact version, such as `1.2.0`",
        )?;
        for (key, name) in [("issuer", &written.issuer), ("subject", &subject)] {
            if let Some(name) = name {
                as_typed(name).at(key)?;
            }
        }
        if let Some(issuer) = &written.issuer {
            // Any valid subject will do, since only the issuer is checked here.
            Principal::issued(issuer, "a").map_err(diagnostic).at("issuer")?;
        }
        if let Some(subject) = &subject {
            let principal = match &written.issuer {
                Some(issuer) => Principal::issued(issuer, subject),
                None => Principal::new(subject),
            };
            principal.map_err(diagnostic).at("subject")?;
        }
        Ok(Self {
            covers,
            version,
            operation: written.operation,
            issuer: written.issuer.clone(),
            subject,
            roles: grants(&written.roles, "role").map_err(diagnostic).at("roles")?,
            scopes: grants(&written.scopes, "scope").map_err(diagnostic).at("scopes")?,
            denies: written.verdict == Grant::Deny,
            optional: written.optional.0,
        })
    }

    fn matches(&self, who: &Principal, target: RequestedTool<'_>) -> bool {
        let tool_fits = match target.known {
            Some((operation, version)) => {
                self.operation.is_none_or(|wanted| wanted == operation)
                    && self.version.as_deref().is_none_or(|wanted| Some(wanted) == version)
            }
            // Only a caller who could use any tool of this name may learn that there is none.
            None => self.denies || (self.operation.is_none() && self.version.is_none()),
        };
        tool_fits && self.is_for(who) && matches!(&self.covers, Coverage::Tools(tools) if tools.matches(target.tool))
    }

    fn is_for(&self, who: &Principal) -> bool {
        let issuer_fits = match &self.issuer {
            Some(issuer) => who.issuer() == Some(issuer.as_str()),
            // An issuer can give a subject any name, and must not get a local principal's access by it.
            None => self.denies || self.subject.is_none() || who.issuer().is_none(),
        };
        issuer_fits
            && self.subject.as_deref().is_none_or(|subject| subject == who.subject())
            && self.roles.iter().all(|role| who.roles().contains(role))
            && self.scopes.iter().all(|scope| who.scopes().contains(scope))
    }

    /// Says whether the rule applies to every tool that only reads.
    fn covers_all_reads(&self) -> bool {
        matches!(&self.covers, Coverage::Tools(tools) if matches_all(tools))
            && self.version.is_none()
            && self.operation != Some(Operation::Mutation)
    }
}

fn matches_all(pattern: &Pattern) -> bool {
    matches!(pattern, Pattern::Prefix(prefix) if prefix.is_empty())
}

impl Policy {
    /// Says whether the policy has an `access` section. Without one, every principal may use everything.
    pub fn limits_access(&self) -> bool {
        self.0.access.is_some()
    }

    /// Returns the decision of the first matching `deny`, or else of the first matching `allow`, or else a denial.
    /// Returns `None` if the policy has no `access`. `mode: observe` makes no difference.
    pub(crate) fn access(&self, who: &Principal, target: RequestedTool<'_>) -> Option<Access> {
        let rules = self.0.access.as_ref()?;
        let first = |denies| rules.iter().position(|rule| rule.denies == denies && rule.matches(who, target));
        Some(match first(true).or_else(|| first(false)) {
            Some(at) => Access { allowed: !rules[at].denies, rule: format!("access[{at}]").into() },
            None => Access { allowed: false, rule: "access".into() },
        })
    }

    /// Returns the refusal as a verdict, if the access rules refuse.
    pub(crate) fn access_denial(&self, who: &Principal, target: RequestedTool<'_>) -> Option<Judgement> {
        let access = self.access(who, target).filter(|access| !access.allowed)?;
        let mut out = Judgement::default();
        let detail = format!("`{}` has no access to `{}`", who.name(), target.tool);
        out.add(Verdict::Deny, "access", access.rule.to_string(), detail, None);
        Some(out)
    }
}

/// What the access rules grant one agent of an MCP server, besides its tools.
pub(crate) struct Grants<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) agent: &'a Principal,
}

impl Grants<'_> {
    pub(crate) fn may_read_resource(&self, uri: &str) -> bool {
        self.may_read(|rule| match &rule.covers {
            Coverage::Resources(resources) if rule.denies => resources.may_match(uri),
            Coverage::Resources(resources) => resources.surely_matches(uri),
            _ => false,
        })
    }

    pub(crate) fn may_read_some_resource(&self) -> bool {
        self.may_read(|rule| matches!(&rule.covers, Coverage::Resources(uris) if !rule.denies || uris.matches_all()))
    }

    pub(crate) fn may_get_prompt(&self, name: &str) -> bool {
        self.may_read(|rule| matches!(&rule.covers, Coverage::Prompts(prompts) if prompts.matches(name)))
    }

    pub(crate) fn may_get_some_prompt(&self) -> bool {
        self.may_read(|rule| matches!(&rule.covers, Coverage::Prompts(names) if !rule.denies || matches_all(names)))
    }

    pub(crate) fn may_use_every_tool(&self) -> bool {
        self.is_granted(|rule| match &rule.covers {
            Coverage::Tools(_) => rule.denies || (rule.covers_all_reads() && rule.operation.is_none()),
            _ => false,
        })
    }

    /// A resource or a prompt may show what a forbidden tool would, so no rule on tools allows one.
    /// But a deny on all tools is meant to shut a principal out, and so denies these too.
    fn may_read(&self, applies: impl Fn(&AccessRule) -> bool) -> bool {
        self.is_granted(|rule| applies(rule) || (rule.denies && rule.covers_all_reads()))
    }

    /// Says whether, of the agent's rules that `applies` picks, at least one allows and none denies.
    fn is_granted(&self, applies: impl Fn(&AccessRule) -> bool) -> bool {
        let Some(rules) = &self.policy.0.access else { return true };
        let mut applying = rules.iter().filter(|rule| rule.is_for(self.agent) && applies(rule)).peekable();
        applying.peek().is_some() && applying.all(|rule| !rule.denies)
    }
}
