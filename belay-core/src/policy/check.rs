//! Finds the rules of a policy that would silently do nothing, given the contracts and the tools.
//!
//! None of this is an error when a policy loads, because a rewind has to work under such a policy too.
//! A rule that allows is left alone if it matches nothing: that fails closed. So is a wildcard, which
//! may be meant for tools that are yet to come.

use std::collections::BTreeSet;

use super::cap::Cap;
use super::pattern::{Matcher, Pattern};
use super::{Policy, QuietHours, ToolRule};
use crate::base::effect::{EffectType, Measure};
use crate::base::error::Error;
use crate::base::reference;
use crate::base::server_name;
use crate::base::suggest::{is_near, nearest};
use crate::contract::{Contract, ContractSet, EffectRule};
use crate::lang::source::{Diagnostic, Located as _, each};
use crate::model::verdict::Verdict;

const OR_OPTIONAL: &str = "correct it, or add `optional: true` if it may be absent";

/// The tools and resources that exist, against which the names in a policy's rules are checked.
#[derive(Clone)]
pub(crate) struct Inventory<'a> {
    contracts: &'a ContractSet,
    /// The names of tools, without their versions.
    tools: BTreeSet<&'a str>,
    /// The reads that have no contract. Each reads a resource of its own name.
    uncontracted_reads: BTreeSet<&'a str>,
    /// Whether the transports were listed, so that `tools` has every tool there is.
    is_complete: bool,
}

/// A tool's name that a rule of the policy has and no contract does. See [`Policy::unconfirmed_names`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// The error to show. It gives the rule's file and line, and the nearest name that the contracts have.
    pub error: Error,
    /// Whether the name is very likely a typo: it is close to a name in the contracts, or is a list of names without
    /// its braces.
    pub is_likely_slip: bool,
}

impl<'a> Inventory<'a> {
    /// Takes all that is known with no I/O.
    pub(crate) fn of_contracts(contracts: &'a ContractSet) -> Self {
        let mut tools = BTreeSet::new();
        for contract in contracts.iter() {
            tools.insert(&*contract.tool);
            let captures = contract.captures.iter().map(|capture| &*capture.tool);
            tools.extend(contract.undo_tools().chain(captures).map(|name| reference::split(name).0));
        }
        Self { contracts, tools, uncontracted_reads: BTreeSet::new(), is_complete: false }
    }

    /// Adds all the tools that the transports offer, each with whether it is known to be a read.
    pub(crate) fn with_listing(mut self, listing: impl Iterator<Item = (&'a str, bool)>) -> Self {
        for (name, is_read) in listing {
            self.tools.insert(reference::split(name).0);
            if is_read && self.contracts.get(name).is_none() {
                self.uncontracted_reads.insert(name);
            }
        }
        self.is_complete = true;
        self
    }

    /// Adds the bare names of the tools of the policy's servers.
    fn with_bare_names(&self, policy: &Policy) -> Self {
        let mut inventory = self.clone();
        let bare = |tool: &&'a str| policy.server_of(tool).and(server_name::split(tool)).map(|(_, bare)| bare);
        inventory.tools.extend(self.tools.iter().filter_map(bare));
        inventory.uncontracted_reads.extend(self.uncontracted_reads.iter().filter_map(bare));
        inventory
    }

    fn effects(&self) -> impl Iterator<Item = &'a EffectRule> {
        self.contracts.iter().flat_map(|contract| &contract.effects)
    }

    fn check_tool(&self, name: &str) -> Result<(), Diagnostic> {
        if self.tools.contains(name) {
            return Ok(());
        }
        let hint = if self.is_list_of_tools(name) {
            format!("for several names write \"{{{name}}}\"; ")
        } else {
            did_you_mean(reference::split(name).0, self.tools.iter().copied())
        };
        let kind = if self.is_complete { "no tool" } else { "no tool of the contracts" };
        Err(Diagnostic::new(format!("{kind} is called `{name}`; {hint}{OR_OPTIONAL}")))
    }

    fn is_list_of_tools(&self, name: &str) -> bool {
        name.contains(',') && name.split(',').any(|part| self.tools.contains(part))
    }

    fn is_likely_slip(&self, name: &str) -> bool {
        self.is_list_of_tools(name) || self.tools.iter().any(|tool| is_near(reference::split(name).0, tool))
    }

    /// `applies` says whether the rule applies to a declared effect, and `to_uncontracted_reads` whether it
    /// would to a read that has no contract.
    fn check_resources(
        &self,
        matcher: &Matcher,
        to_uncontracted_reads: bool,
        applies: impl Fn(&EffectRule) -> bool,
    ) -> Result<(), Diagnostic> {
        for name in matcher.resource.iter().flat_map(Pattern::literals) {
            let name = name.as_str();
            let may_be_uncontracted_read =
                to_uncontracted_reads && (!self.is_complete || self.uncontracted_reads.contains(name));
            let named: Vec<_> = self.effects().filter(|effect| *effect.resource == *name).collect();
            if may_be_uncontracted_read || named.iter().any(|effect| applies(effect)) {
                continue;
            }
            let kinds: BTreeSet<_> = named.iter().map(|effect| format!("`{}`", effect.kind)).collect();
            let message = if kinds.is_empty() {
                let resources = self.effects().map(|effect| &*effect.resource);
                let reads = self.uncontracted_reads.iter().copied().filter(|_| to_uncontracted_reads);
                format!("no contract has the resource `{name}`; {}", did_you_mean(name, resources.chain(reads)))
            } else {
                let kinds = Vec::from_iter(kinds).join(", ");
                format!("no effect on `{name}` has this rule's type and quantity (it has {kinds}); ")
            };
            return Err(Diagnostic::new(message + OR_OPTIONAL)).at("resource");
        }
        Ok(())
    }
}

fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    nearest(name, known).map_or_else(String::new, |nearest| format!("the nearest is `{nearest}`; "))
}

impl Policy {
    /// Fails at the first rule that is known to do nothing.
    pub(crate) fn check(&self, inventory: &Inventory<'_>) -> Result<(), Error> {
        self.check_alone()?;
        self.find_unmatched(&inventory.with_bare_names(self)).map_err(|diagnostic| self.blame(diagnostic))
    }

    /// Checks the policy without contracts or tools. [`Rules::check`](crate::Rules::check) includes this check.
    ///
    /// # Errors
    /// With `policy_invalid` at the first rule of `tools` or `quiet_hours` that can never apply, because an earlier
    /// rule takes all of its calls. The message gives the file, the line and the remedy.
    pub fn check_alone(&self) -> Result<(), Error> {
        self.find_shadowed().map_err(|diagnostic| self.blame(diagnostic))
    }

    /// Lists the tools that the policy's rules name and the contracts do not, for a host that cannot list its tools
    /// yet. A rule with a misspelt name would silently stop nothing.
    ///
    /// Such a name need not be a mistake, since a read needs no contract. Once the tools are listed,
    /// [`Rules::check_with_tools`](crate::Rules::check_with_tools) gives a definite answer. Wildcards, rules that
    /// allow, and rules with `optional: true` are left out.
    pub fn unconfirmed_names(&self, contracts: &ContractSet) -> Vec<Unconfirmed> {
        let mut inventory = Inventory::of_contracts(contracts);
        // The policy may not know the servers yet.
        let bare_names: Vec<_> = inventory.tools.iter().filter_map(|tool| Some(server_name::split(tool)?.1)).collect();
        inventory.tools.extend(bare_names);
        let unconfirmed = self.required_tools().filter_map(|(section, position, name)| {
            let diagnostic = inventory.check_tool(&name).at("match").at(position).at(section).err()?;
            Some(Unconfirmed { error: self.blame(diagnostic), is_likely_slip: inventory.is_likely_slip(&name) })
        });
        unconfirmed.collect()
    }

    /// Fails at the first rule that can never apply, because an earlier rule takes all of its calls.
    fn find_shadowed(&self) -> Result<(), Diagnostic> {
        let policy = &*self.0;
        each("tools", &policy.tools, |at, rule| check_not_shadowed(rule, &policy.tools[..at]))?;
        each("quiet_hours", &policy.quiet_hours, |at, rule| {
            match policy.quiet_hours[..at].iter().position(|earlier| earlier.shadows(rule)) {
                Some(earlier) => Err(shadowed_by("quiet_hours", earlier)),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    /// Fails at the first rule that names a resource or a tool that does not exist, or at a cap that money gets past.
    fn find_unmatched(&self, inventory: &Inventory<'_>) -> Result<(), Diagnostic> {
        let policy = &*self.0;
        each("caps", &policy.caps, |_, cap| {
            if !cap.optional {
                let to_uncontracted_reads = cap.matcher.kind == Some(EffectType::Read);
                inventory
                    .check_resources(&cap.matcher, to_uncontracted_reads, |effect| cap.limits_any_of(effect))
                    .at("match")?;
            }
            inventory.contracts.iter().try_for_each(|contract| self.check_amounts(cap, contract)).at("match")
        })?;
        each("quiet_hours", &policy.quiet_hours, |_, rule| {
            if rule.optional || rule.verdict == Verdict::Allow {
                return Ok(());
            }
            let to_uncontracted_reads = rule.scope.kind.is_none_or(|kind| kind == EffectType::Read);
            let applies = |effect: &EffectRule| rule.scope.matches(effect.kind, &effect.resource);
            inventory.check_resources(&rule.scope, to_uncontracted_reads, applies).at("scope")
        })?;
        if inventory.is_complete {
            for (section, position, name) in self.required_tools() {
                inventory.check_tool(&name).at("match").at(position).at(section)?;
            }
        }
        Ok(())
    }

    /// Lists each name that has to be a tool's, with the section and the position of its rule.
    fn required_tools(&self) -> impl Iterator<Item = (&'static str, usize, String)> {
        let tools = self.0.tools.iter().enumerate();
        let tools = tools
            .filter(|(_, rule)| rule.verdict != Verdict::Allow && !rule.optional)
            .map(|(position, rule)| ("tools", position, &rule.pattern));
        let access = self.0.access.iter().flatten().enumerate();
        let access = access.filter_map(|(position, rule)| Some(("access", position, rule.required_pattern()?)));
        let patterns = tools.chain(access).chain(self.0.traffic.required_patterns());
        patterns.flat_map(|(section, position, pattern)| {
            pattern.literals().into_iter().map(move |name| (section, position, name))
        })
    }

    /// Whoever caps `spend` means to cap money, and would not notice an amount under another type of effect.
    fn check_amounts(&self, cap: &Cap, contract: &Contract) -> Result<(), Diagnostic> {
        let is_capped = |effect: &EffectRule| self.0.caps.iter().any(|cap| cap.limits_amount_of(effect));
        let caps_money = cap.limits.iter().any(|(measure, _)| matches!(measure, Measure::Amount(_)));
        let sees_the_call = contract.effects.iter().any(|effect| cap.limits_amount_of(effect));
        if cap.matcher.kind != Some(EffectType::Spend) || !caps_money || sees_the_call {
            return Ok(());
        }
        let escaping = contract.effects.iter().find(|effect| {
            let moves_money = effect.kind != EffectType::Read && effect.declares(&Measure::Amount(String::new()));
            moves_money && cap.matcher.matches(EffectType::Spend, &effect.resource) && !is_capped(effect)
        });
        let Some(EffectRule { kind, .. }) = escaping else { return Ok(()) };
        let tool = contract.key();
        Err(Diagnostic::new(format!(
            "`{tool}` has an `amount` in an effect of type `{kind}`, which this cap on `spend` does not see; \
             make that effect a `spend`, remove `effect` here, or add a `max_amount` cap for `{kind}`"
        )))
    }
}

fn check_not_shadowed(rule: &ToolRule, earlier: &[ToolRule]) -> Result<(), Diagnostic> {
    let shadowing = || earlier.iter().enumerate().filter(|(_, earlier)| earlier.comes_before(rule));
    if let Some((position, _)) = shadowing().find(|(_, earlier)| earlier.pattern.covers(&rule.pattern)) {
        return Err(shadowed_by("tools", position));
    }
    // Each name of `{a,b}` may be taken by a rule of its own.
    let first_shadowing =
        |name: String| shadowing().find(|(_, earlier)| earlier.pattern.matches(&name)).map(|(position, _)| position);
    let positions: Option<Vec<usize>> = rule.pattern.literals().into_iter().map(first_shadowing).collect();
    match positions.and_then(|positions| positions.into_iter().min()) {
        Some(first) => Err(shadowed_by("tools", first)),
        None => Ok(()),
    }
}

fn shadowed_by(section: &str, position: usize) -> Diagnostic {
    Diagnostic::new(format!(
        "this rule never applies, because the first that fits wins; put it before `{section}[{position}]`, or remove it"
    ))
}

impl ToolRule {
    /// Says whether this rule decides every call that `later` would, of a tool that both match.
    fn comes_before(&self, later: &Self) -> bool {
        if self.verdict == Verdict::Pause && later.is_conditional_deny() {
            return false;
        }
        match (&self.when, &later.when) {
            (None, _) => true,
            (Some(own), Some(other)) => own.to_string() == other.to_string(),
            (Some(_), None) => false,
        }
    }
}

impl QuietHours {
    /// Says whether this rule covers all the hours and all the effects of `later`.
    fn shadows(&self, later: &Self) -> bool {
        // Times are counted from this rule's start, so that a span across midnight needs no special case.
        let minutes_in = |time: jiff::civil::Time| time.duration_since(self.start).as_mins().rem_euclid(24 * 60);
        let start = minutes_in(later.start);
        let end = minutes_in(later.end);
        start < end && end <= minutes_in(self.end) && self.scope.covers(&later.scope)
    }
}
