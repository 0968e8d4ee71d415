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
use crate::base::suggest::{is_near, nearest};
use crate::contract::{Contract, ContractSet, EffectRule};
use crate::lang::source::{Diagnostic, Located as _, each};
use crate::model::verdict::Verdict;

const OR_OPTIONAL: &str = "correct it, or add `optional: true` if it may be absent";

/// What the rules of a policy can match.
pub(crate) struct Inventory<'a> {
    contracts: &'a ContractSet,
    /// The names of tools, without their versions.
    tools: BTreeSet<&'a str>,
    /// The reads that have no contract. Each reads a resource of its own name.
    bare_reads: BTreeSet<&'a str>,
    /// The transports were listed, so there is no other tool.
    is_complete: bool,
}

/// A name in a rule that no contract has, and that only a listing of the tools could confirm.
#[derive(Debug)]
#[doc(hidden)]
pub struct Unconfirmed {
    /// Says where it is, and the nearest name.
    pub error: Error,
    /// It is so near to a name in the contracts that it is very likely a slip.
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
        Self { contracts, tools, bare_reads: BTreeSet::new(), is_complete: false }
    }

    /// Adds all the tools that the transports offer, each with whether it is known to be a read.
    pub(crate) fn with_listing(mut self, listing: impl Iterator<Item = (&'a str, bool)>) -> Self {
        for (name, is_read) in listing {
            self.tools.insert(reference::split(name).0);
            if is_read && self.contracts.get(name).is_none() {
                self.bare_reads.insert(name);
            }
        }
        self.is_complete = true;
        self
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

    /// `applies` says whether the rule applies to a declared effect, and `to_bare_reads` whether it
    /// would to a read that has no contract.
    fn check_resources(
        &self,
        matcher: &Matcher,
        to_bare_reads: bool,
        applies: impl Fn(&EffectRule) -> bool,
    ) -> Result<(), Diagnostic> {
        for name in matcher.resource.iter().flat_map(Pattern::literals) {
            let name = name.as_str();
            let may_be_bare_read = to_bare_reads && (!self.is_complete || self.bare_reads.contains(name));
            let named: Vec<_> = self.effects().filter(|effect| *effect.resource == *name).collect();
            if may_be_bare_read || named.iter().any(|effect| applies(effect)) {
                continue;
            }
            let kinds: BTreeSet<_> = named.iter().map(|effect| format!("`{}`", effect.kind)).collect();
            let message = if kinds.is_empty() {
                let resources = self.effects().map(|effect| &*effect.resource);
                let reads = self.bare_reads.iter().copied().filter(|_| to_bare_reads);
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
        self.find_misfit(inventory).map_err(|diagnostic| self.blame(diagnostic))
    }

    /// For `belay check`: fails at the first rule that an earlier one hides, which takes no contracts to tell.
    #[doc(hidden)]
    pub fn check_alone(&self) -> Result<(), Error> {
        self.find_hidden().map_err(|diagnostic| self.blame(diagnostic))
    }

    /// For `belay check` with no server at hand: lists the tools that rules name and no contract does.
    #[doc(hidden)]
    pub fn unconfirmed_names(&self, contracts: &ContractSet) -> Vec<Unconfirmed> {
        let inventory = Inventory::of_contracts(contracts);
        let unconfirmed = self.required_tools().filter_map(|(section, position, name)| {
            let diagnostic = inventory.check_tool(&name).at("match").at(position).at(section).err()?;
            Some(Unconfirmed { error: self.blame(diagnostic), is_likely_slip: inventory.is_likely_slip(&name) })
        });
        unconfirmed.collect()
    }

    fn find_hidden(&self) -> Result<(), Diagnostic> {
        let policy = &*self.0;
        each("tools", &policy.tools, |at, rule| check_not_hidden(rule, &policy.tools[..at]))?;
        each("quiet_hours", &policy.quiet_hours, |at, rule| {
            match policy.quiet_hours[..at].iter().position(|earlier| earlier.hides(rule)) {
                Some(earlier) => Err(hidden_by("quiet_hours", earlier)),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    fn find_misfit(&self, inventory: &Inventory<'_>) -> Result<(), Diagnostic> {
        let policy = &*self.0;
        each("caps", &policy.caps, |_, cap| {
            if !cap.optional {
                let to_bare_reads = cap.matcher.kind == Some(EffectType::Read);
                inventory
                    .check_resources(&cap.matcher, to_bare_reads, |effect| cap.limits_any_of(effect))
                    .at("match")?;
            }
            inventory.contracts.iter().try_for_each(|contract| self.check_amounts(cap, contract)).at("match")
        })?;
        each("quiet_hours", &policy.quiet_hours, |_, rule| {
            if rule.optional || rule.verdict == Verdict::Allow {
                return Ok(());
            }
            let to_bare_reads = rule.scope.kind.is_none_or(|kind| kind == EffectType::Read);
            let applies = |effect: &EffectRule| rule.scope.matches(effect.kind, &effect.resource);
            inventory.check_resources(&rule.scope, to_bare_reads, applies).at("scope")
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

fn check_not_hidden(rule: &ToolRule, earlier: &[ToolRule]) -> Result<(), Diagnostic> {
    let hiders = || earlier.iter().enumerate().filter(|(_, earlier)| earlier.comes_before(rule));
    if let Some((position, _)) = hiders().find(|(_, earlier)| earlier.pattern.covers(&rule.pattern)) {
        return Err(hidden_by("tools", position));
    }
    // Each name of `{a,b}` may be taken by a rule of its own.
    let hider_of =
        |name: String| hiders().find(|(_, earlier)| earlier.pattern.matches(&name)).map(|(position, _)| position);
    let positions: Option<Vec<usize>> = rule.pattern.literals().into_iter().map(hider_of).collect();
    match positions.and_then(|positions| positions.into_iter().min()) {
        Some(first) => Err(hidden_by("tools", first)),
        None => Ok(()),
    }
}

fn hidden_by(section: &str, position: usize) -> Diagnostic {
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
    fn hides(&self, later: &Self) -> bool {
        // Counted from this rule's start, neither span crosses midnight unless it leaves this one.
        let minutes_in = |time: jiff::civil::Time| time.duration_since(self.start).as_mins().rem_euclid(24 * 60);
        let (start, end) = (minutes_in(later.start), minutes_in(later.end));
        start < end && end <= minutes_in(self.end) && self.scope.covers(&later.scope)
    }
}
