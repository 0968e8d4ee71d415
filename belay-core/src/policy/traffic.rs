//! The settings of rate limits, circuits and the retry budget: as they are written, and checked.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Policy;
use super::file::{PolicyFile, is_off};
use super::pattern::Intent;
use super::pattern::Pattern;
use crate::base::digest::Digest;
use crate::base::json;
use crate::base::principal::Principal;
use crate::base::time::parse_duration;
use crate::lang::source::{Diagnostic, Flag, Located as _, Scalar, each};

const TOKENS_MAX: u64 = 1_000_000;
const SPAN_MAX: Duration = Duration::from_secs(30 * 86_400);

/// A token bucket. A call takes one token from each that matches it (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct RateLimitFile {
    /// A shell glob over tools. Without it, all.
    #[serde(rename = "match")]
    pattern: Option<String>,
    /// A shell glob over principals. Without it, all.
    principal: Option<String>,
    #[serde(default)]
    per: Sharing,
    /// How many tokens come back in each `every`.
    calls: u64,
    /// A time such as `1m`.
    every: Scalar,
    /// How many tokens it holds. Without it, `calls`.
    burst: Option<u64>,
    /// Keeps it in the store, for all processes together.
    #[serde(default)]
    shared: Flag,
    /// It is no error if no tool has the name in `match`.
    #[serde(default, skip_serializing_if = "is_off")]
    optional: Flag,
}

/// Who gets a bucket of their own.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Sharing {
    #[default]
    Principal,
    Tool,
    PrincipalAndTool,
    All,
}

/// Stops calling tools that keep failing (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct CircuitFile {
    /// A shell glob over tools.
    #[serde(rename = "match")]
    pattern: String,
    /// Names the upstream that these tools share, and gives them one circuit. Without it, each has its own.
    group: Option<String>,
    /// How many failures in a row open it. Without it, 5.
    failures: Option<u64>,
    /// How long it stays open. Without it, `30s`.
    open_for: Option<Scalar>,
    /// How many calls may then test it at once. Without it, 1.
    probes: Option<u64>,
    /// It is no error if no tool has the name in `match`.
    #[serde(default, skip_serializing_if = "is_off")]
    optional: Flag,
}

/// How many retries each tool gets in one process. Without it, 100 every `10s` (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct RetryBudgetFile {
    retries: u64,
    every: Scalar,
}

/// A policy's `rate_limits`, `circuits` and `retry_budget`, compiled.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    rate_limits: Vec<RateLimit>,
    circuits: Vec<CircuitRule>,
    retry_budget: Option<Rate>,
}

/// One rule of `rate_limits`, compiled.
#[derive(Debug)]
struct RateLimit {
    /// The digest of the rule as it is written, so that processes with the same rule share its buckets.
    id: Digest,
    tools: Option<Pattern>,
    principals: Option<Pattern>,
    per: Sharing,
    rate: Rate,
    /// Whether its buckets are kept in the store, for all processes together.
    shared: bool,
    optional: bool,
}

/// One rule of `circuits`, compiled.
#[derive(Debug)]
pub(crate) struct CircuitRule {
    /// The rule's position in `circuits`.
    pub(crate) position: usize,
    /// The name of the one circuit that all the matching tools share. Without it, each tool has its own.
    pub(crate) group: Option<Arc<str>>,
    pub(crate) breaker: Breaker,
    tools: Pattern,
    optional: bool,
}

impl Traffic {
    pub(super) fn cover(&mut self, servers: &Arc<[String]>) {
        let of_limits = self.rate_limits.iter_mut().filter_map(|rule| rule.tools.as_mut());
        for pattern in of_limits.chain(self.circuits.iter_mut().map(|rule| &mut rule.tools)) {
            pattern.cover(servers, Intent::Restricts);
        }
    }

    /// Lists the patterns that have to match a tool, each with the section and the position of its rule.
    pub(super) fn required_patterns(&self) -> impl Iterator<Item = (&'static str, usize, &Pattern)> {
        let limits = self.rate_limits.iter().enumerate().filter(|(_, rule)| !rule.optional);
        let limits = limits.filter_map(|(position, rule)| Some(("rate_limits", position, rule.tools.as_ref()?)));
        let circuits = self.circuits.iter().filter(|rule| !rule.optional);
        limits.chain(circuits.map(|rule| ("circuits", rule.position, &rule.tools)))
    }
}

impl Policy {
    /// Says whether the policy has any `rate_limits`. Without them, nothing bounds how fast a caller fills the ledger.
    pub fn limits_rates(&self) -> bool {
        !self.0.traffic.rate_limits.is_empty()
    }

    /// Returns the buckets that a call takes a token from, and the position of each bucket's rule.
    ///
    /// A tool that is not `known` uses one bucket of the principal's own for each rule. Making up names then earns no
    /// fresh buckets, and takes no tokens from a bucket that other principals share.
    pub(crate) fn bucket_requests(
        &self,
        agent: &Principal,
        tool: &str,
        known: bool,
    ) -> (Vec<BucketRequest>, Vec<usize>) {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        let rules = self.0.traffic.rate_limits.iter().zip(0..);
        let rules = rules.filter(|(rule, _)| fits(&rule.tools, tool) && fits(&rule.principals, agent.name()));
        let principal = &*agent.scoped_name();

        let bucket_request = |rule: &RateLimit| {
            let (principal, tool) = match rule.per {
                _ if !known => (principal, ""),
                Sharing::Principal => (principal, ""),
                Sharing::Tool => ("", tool),
                Sharing::PrincipalAndTool => (principal, tool),
                Sharing::All => ("", ""),
            };
            let key = Digest::of_parts(&[rule.id.as_bytes(), principal.as_bytes(), tool.as_bytes()]);
            BucketRequest { key, rate: rule.rate, shared: rule.shared }
        };
        rules.map(|(rule, position)| (bucket_request(rule), position)).unzip()
    }

    pub(crate) fn circuit(&self, tool: &str) -> Option<&CircuitRule> {
        self.0.traffic.circuits.iter().find(|rule| rule.tools.matches(tool))
    }

    pub(crate) fn retry_budget(&self) -> Rate {
        self.0.traffic.retry_budget.unwrap_or(Rate { tokens: 100, every: Duration::from_secs(10), burst: 100 })
    }
}

pub(super) fn compile(file: &PolicyFile) -> Result<Traffic, Diagnostic> {
    let rate_limits = each("rate_limits", &file.rate_limits, |_, written| rate_limit(written))?;
    each("rate_limits", &rate_limits, |at, rule| {
        if rate_limits[..at].iter().any(|earlier| earlier.id == rule.id) {
            Err(Diagnostic::new("an earlier limit is the same; remove this one"))
        } else {
            Ok(())
        }
    })?;
    let circuits = each("circuits", &file.circuits, circuit)?;
    each("circuits", &circuits, |at, rule| {
        let shadowed = |earlier: &CircuitRule| earlier.tools.covers(&rule.tools);
        let message = "an earlier circuit takes all of these tools; put this one first, or remove it";
        Diagnostic::when(circuits[..at].iter().any(shadowed), "match", message)?;
        let taken = rule.group.is_some() && circuits[..at].iter().any(|earlier| earlier.group == rule.group);
        Diagnostic::when(
            taken,
            "group",
            "an earlier circuit has this name; give it all the tools, as in `match: \"{a,b.*}\"`",
        )
    })?;
    let budget = |RetryBudgetFile { retries, every }: &RetryBudgetFile| {
        let tokens = count("retries", *retries, TOKENS_MAX)?;
        Ok(Rate { tokens, every: span("every", every)?, burst: tokens })
    };
    let retry_budget: Result<_, Diagnostic> = file.retry_budget.as_ref().map(budget).transpose();
    Ok(Traffic { rate_limits, circuits, retry_budget: retry_budget.at("retry_budget")? })
}

fn rate_limit(written: &RateLimitFile) -> Result<RateLimit, Diagnostic> {
    let pattern = |text: &Option<String>| text.as_deref().map(Pattern::compile).transpose();
    let tokens = count("calls", written.calls, TOKENS_MAX)?;
    let burst = count("burst", written.burst.unwrap_or(tokens), TOKENS_MAX)?;
    Ok(RateLimit {
        id: Digest::blake3(&json::to_vec(written)),
        tools: pattern(&written.pattern).at("match")?,
        principals: pattern(&written.principal).at("principal")?,
        per: written.per,
        rate: Rate { tokens, every: span("every", &written.every)?, burst },
        shared: written.shared.0,
        optional: written.optional.0,
    })
}

fn circuit(position: usize, written: &CircuitFile) -> Result<CircuitRule, Diagnostic> {
    let unfit = written.group.as_ref().is_some_and(|group| group.trim().is_empty() || group.len() > 256);
    Diagnostic::when(unfit, "group", "give a name of 1 to 256 bytes")?;
    let breaker = Breaker {
        failures: count("failures", written.failures.unwrap_or(5), 10_000)? as u32,
        open_for: written.open_for.as_ref().map_or(Ok(Duration::from_secs(30)), |text| span("open_for", text))?,
        probes: count("probes", written.probes.unwrap_or(1), 1_000)? as usize,
    };
    let tools = Pattern::compile(&written.pattern).at("match")?;
    Ok(CircuitRule {
        position,
        group: written.group.as_deref().map(Into::into),
        breaker,
        tools,
        optional: written.optional.0,
    })
}

fn count(key: &str, number: u64, max: u64) -> Result<u64, Diagnostic> {
    Diagnostic::when(!(1..=max).contains(&number), key, &format!("give a number from 1 to {max}")).map(|()| number)
}

fn span(key: &str, Scalar(text): &Scalar) -> Result<Duration, Diagnostic> {
    let span = parse_duration(text).map_err(Diagnostic::new).at(key)?;
    Diagnostic::when(span > SPAN_MAX, key, "give at most `30d`").map(|()| span)
}

/// The rate of a token bucket: `tokens` come back in each `every`, up to `burst`. None of the three is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) tokens: u64,
    pub(crate) every: Duration,
    pub(crate) burst: u64,
}

/// The settings of a circuit breaker.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Breaker {
    /// How many failures in a row open the circuit.
    pub(crate) failures: u32,
    pub(crate) open_for: Duration,
    /// How many attempts may test the upstream at once, when `open_for` has passed.
    pub(crate) probes: usize,
}

/// A bucket that a call has to take a token from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BucketRequest {
    /// Identifies the bucket.
    pub(crate) key: Digest,
    pub(crate) rate: Rate,
    /// Whether the bucket is in the store, and not in this process's memory.
    pub(crate) shared: bool,
}
