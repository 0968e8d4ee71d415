//! Access rules: who may use which tool at all. With any, the default is deny, and a deny wins.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use super::{Judgement, Kind, Policy, Verdict};
use crate::Principal;
use crate::contract::Contract;
use crate::principal::grants;
use crate::source::{Flaw, Located as _, Scalar, as_typed};

/// Lets some principals use some tools, or forbids it. What is left out matches all.
#[derive(Debug, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AccessFile {
    /// A shell glob on the tool's name, without its version.
    #[serde(rename = "match")]
    pattern: String,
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
}

/// Whether a tool reads or changes things.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// It changes nothing.
    Read,
    /// It may change something.
    Mutation,
}

/// What an access rule says.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Grant {
    Allow,
    Deny,
}

#[derive(Debug)]
pub(super) struct AccessRule {
    pattern: Pattern,
    version: Option<String>,
    operation: Option<Operation>,
    issuer: Option<String>,
    subject: Option<String>,
    roles: Vec<String>,
    scopes: Vec<String>,
    denies: bool,
}

/// The tool that is asked for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) tool: &'a str,
    /// Its operation and version, unless the name leads to nothing that could be called.
    pub(crate) known: Option<(Operation, Option<&'a str>)>,
}

/// What the access rules say, as the ledger keeps it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Access {
    pub(crate) allowed: bool,
    /// Such as `access[2]`; or `access`, if no rule matched.
    pub(crate) rule: Arc<str>,
}

impl From<Kind> for Operation {
    fn from(kind: Kind) -> Self {
        if kind == Kind::Read { Self::Read } else { Self::Mutation }
    }
}

impl<'a> Target<'a> {
    pub(crate) fn of(contract: &'a Contract, kind: Kind) -> Self {
        Self { tool: &contract.tool, known: Some((kind.into(), contract.version.as_deref())) }
    }

    pub(crate) fn unknown(name: &'a str) -> Self {
        let versioned = name.rsplit_once('@').filter(|(_, version)| semver::Version::parse(version).is_ok());
        Self { tool: versioned.map_or(name, |(tool, _)| tool), known: None }
    }
}

impl AccessRule {
    pub(super) fn compile(written: &AccessFile) -> Result<Self, Flaw> {
        let flaw = |error: crate::Error| Flaw::new(error.to_string());
        let [version, subject] = [&written.version, &written.subject].map(|text| text.clone().map(|Scalar(text)| text));
        Flaw::when(
            Target::unknown(&written.pattern).tool != written.pattern || written.pattern.ends_with("@*"),
            "match",
            "a tool's name is matched without its version; put that in `version`, or leave it out",
        )?;
        Flaw::when(
            version.as_deref().is_some_and(|version| semver::Version::parse(version).is_err()),
            "version",
            "expected one exact version, such as `1.2.0`",
        )?;
        for (key, name) in [("issuer", &written.issuer), ("subject", &subject)] {
            name.as_deref().map_or(Ok(()), as_typed).at(key)?;
        }
        written
            .issuer
            .iter()
            .try_for_each(|issuer| Principal::issued(issuer, "a").map(drop).map_err(flaw))
            .at("issuer")?;
        let named = |subject: &String| match &written.issuer {
            Some(issuer) => Principal::issued(issuer, subject),
            None => Principal::new(subject),
        };
        subject.iter().try_for_each(|subject| named(subject).map(drop).map_err(flaw)).at("subject")?;
        Ok(Self {
            pattern: Pattern::compile(&written.pattern).at("match")?,
            version,
            operation: written.operation,
            issuer: written.issuer.clone(),
            subject,
            roles: grants(&written.roles, "role").map_err(flaw).at("roles")?,
            scopes: grants(&written.scopes, "scope").map_err(flaw).at("scopes")?,
            denies: written.verdict == Grant::Deny,
        })
    }

    fn matches(&self, who: &Principal, target: Target<'_>) -> bool {
        let tool_fits = match target.known {
            Some((operation, version)) => {
                self.operation.is_none_or(|wanted| wanted == operation)
                    && self.version.as_deref().is_none_or(|wanted| Some(wanted) == version)
            }
            // Only a caller who could use any tool of this name may learn that there is none.
            None => self.denies || (self.operation.is_none() && self.version.is_none()),
        };
        let issuer_fits = match &self.issuer {
            Some(issuer) => who.issuer() == Some(issuer.as_str()),
            // An issuer can give a subject any name, and must not get a local principal's access by it.
            None => self.denies || self.subject.is_none() || who.issuer().is_none(),
        };
        tool_fits
            && issuer_fits
            && self.subject.as_deref().is_none_or(|subject| subject == who.subject())
            && self.roles.iter().all(|role| who.roles().contains(role))
            && self.scopes.iter().all(|scope| who.scopes().contains(scope))
            && self.pattern.matches(target.tool)
    }
}

impl Policy {
    /// Says whether it has `access` rules. Without them, everyone may use every tool.
    #[doc(hidden)]
    pub fn limits_access(&self) -> bool {
        self.0.access.is_some()
    }

    /// Gives nothing if the policy has no `access`. `mode: observe` makes no difference.
    pub(crate) fn access(&self, who: &Principal, target: Target<'_>) -> Option<Access> {
        let rules = self.0.access.as_ref()?;
        let first = |denies| rules.iter().position(|rule| rule.denies == denies && rule.matches(who, target));
        Some(match first(true).or_else(|| first(false)) {
            Some(at) => Access { allowed: !rules[at].denies, rule: format!("access[{at}]").into() },
            None => Access { allowed: false, rule: "access".into() },
        })
    }

    /// Returns the refusal as a verdict, if the access rules refuse.
    pub(crate) fn bars(&self, who: &Principal, target: Target<'_>) -> Option<Judgement> {
        let access = self.access(who, target).filter(|access| !access.allowed)?;
        let mut out = Judgement::default();
        let detail = format!("`{}` has no access to `{}`", who.name(), target.tool);
        out.add(Verdict::Deny, "access", access.rule.to_string(), detail, None);
        Some(out)
    }
}
