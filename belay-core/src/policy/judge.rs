//! Judges a call. The verdict is the strictest that any dimension gives.

use super::cap::{Cap, Span};
use super::{Budget, Judgement, Policy, ToolRule, Usage};
use crate::base::effect::{Effect, EffectType, Reversibility};
use crate::contract::Contract;
use crate::lang::expr::{EvalError, Root, Scope};
use crate::ledger::Tally;
use crate::model::verdict::Verdict;

/// How a call is governed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum CallKind {
    Read,
    Mutation,
    /// A mutation with no contract, which the host lets through.
    Passthrough,
}

/// One call, with everything that policy looks at to judge it.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(crate) contract: &'a Contract,
    pub(crate) kind: CallKind,
    /// One for each of the contract's effects.
    pub(crate) effects: &'a [Effect],
    /// What could not be worked out about the effects.
    pub(crate) unknown: &'a [String],
    /// Why the call could not be undone, if so.
    pub(crate) not_undoable: Option<&'a str>,
    /// The values that a rule's `when` can read.
    pub(crate) scope: &'a Scope<'a>,
    /// What the session has used so far.
    pub(crate) usage: &'a Usage,
    /// What the principal has used, as [`Policy::tallies`] read it.
    pub(crate) tallies: &'a [Tally],
    /// The principal's charges across sessions, which tell when a full window will have room again.
    pub(crate) budget: &'a Budget,
}

/// The `tools` rule that decides a call.
struct MatchedRule<'a> {
    /// The rule's position in `tools`.
    at: usize,
    rule: &'a ToolRule,
    /// Why the rule's `when` could not be evaluated, if so. A pause or a deny then applies anyway, to fail closed.
    error: Option<EvalError>,
}

impl Policy {
    /// Finds a deny that needs no capture, so that a forbidden call touches no tool at all.
    pub(crate) fn deny_early(&self, contract: &Contract, scope: &Scope<'_>) -> Option<Judgement> {
        if self.0.observes {
            return None;
        }
        let matched =
            self.tool_rule(&contract.tool, scope, false).filter(|matched| matched.rule.verdict == Verdict::Deny)?;
        let mut out = Judgement::default();
        matched.report(&contract.tool, &mut out);
        Some(out)
    }

    /// Says whether every call of a tool is denied, whatever its arguments.
    pub(crate) fn always_denies(&self, contract: &Contract, is_read: bool) -> bool {
        if self.0.observes {
            return false;
        }
        for rule in self.0.tools.iter().filter(|rule| rule.pattern.matches(&contract.tool)) {
            match (rule.verdict, &rule.when) {
                (Verdict::Deny, None) => return true,
                (Verdict::Deny, Some(_)) => {}
                (Verdict::Allow | Verdict::Pause, _) => return false,
            }
        }
        !is_read && contract.reversibility == Reversibility::Irreversible && self.0.irreversible == Verdict::Deny
    }

    pub(crate) fn judge(&self, case: &Case<'_>) -> Judgement {
        let mut out = Judgement::default();
        out.tallies = case.tallies.to_vec();
        out.observes = self.0.observes;
        let matched = self.tool_rule(&case.contract.tool, case.scope, true);
        if let Some(matched) = &matched {
            matched.report(&case.contract.tool, &mut out);
        }
        let mut stopped = self.judge_caps(case, true, &mut out);
        if let Some(max) = case.contract.max_batch {
            Cap::batch(max).judge(
                || "constraints.max_batch".into(),
                case,
                self.0.unknown_effects,
                &mut out,
                &mut stopped,
            );
        }
        if case.kind == CallKind::Mutation {
            self.judge_defaults(case, matched.as_ref(), &mut out);
            self.judge_anomaly(case, &stopped, &mut out);
        }
        self.judge_quota(case, &mut out);
        self.judge_quiet_hours(case, &mut out);
        out
    }

    /// An undo meets only the `tools` rules and the caps per call, and is never denied outright.
    pub(crate) fn judge_undo(&self, case: &Case<'_>) -> Judgement {
        let mut out = Judgement::default();
        let matched = self.tool_rule(&case.contract.tool, case.scope, true);
        if let Some(matched) = &matched {
            matched.report(&case.contract.tool, &mut out);
        }
        self.judge_caps(case, false, &mut out);
        out.deny_to_pause();
        out.observes = self.0.observes;
        out
    }

    /// Finds the `tools` rule that decides a call: the first that fits, except that a later deny can beat a pause.
    ///
    /// A deny with a `when` beats any pause, or a person could approve what policy forbids. A deny without a `when` is
    /// a catch-all, and beats only a pause whose `when` could not be evaluated. Otherwise, leaving out an argument
    /// could earn a milder verdict than any value of it would.
    ///
    /// Without `has_snapshots`, this returns `None` as soon as it reaches a rule that reads `$state`.
    fn tool_rule(&self, tool: &str, scope: &Scope<'_>, has_snapshots: bool) -> Option<MatchedRule<'_>> {
        let mut first_pause = None;
        let mut surely_paused = false;
        for (at, rule) in self.0.tools.iter().enumerate().filter(|(_, rule)| rule.pattern.matches(tool)) {
            if !has_snapshots && rule.when.as_ref().is_some_and(|when| when.reads(Root::State)) {
                return None;
            }
            let error = match rule.when.as_ref().map_or(Ok(true), |when| when.test(scope)) {
                Ok(false) => continue,
                Ok(true) => None,
                Err(error) => Some(error),
            };
            let is_sure = error.is_none();
            let matched = MatchedRule { at, rule, error };
            match rule.verdict {
                Verdict::Deny if surely_paused && !rule.is_conditional_deny() => break,
                Verdict::Deny => return Some(matched),
                Verdict::Allow if is_sure => return first_pause.or(Some(matched)),
                Verdict::Allow => {}
                Verdict::Pause => {
                    surely_paused |= is_sure;
                    first_pause.get_or_insert(matched);
                }
            }
        }
        first_pause
    }

    /// Returns the types of the effects that a cap has stopped. Without `with_totals`, only the caps per call are
    /// checked.
    fn judge_caps(&self, case: &Case<'_>, with_totals: bool, out: &mut Judgement) -> Vec<EffectType> {
        let mut stopped = Vec::new();
        for (at, cap) in self.0.caps.iter().enumerate().filter(|(_, cap)| with_totals || cap.span == Span::Call) {
            cap.judge(|| format!("caps[{at}]"), case, self.0.unknown_effects, out, &mut stopped);
            out.metered |= cap.span != Span::Call && cap.applies(case);
        }
        stopped
    }

    fn judge_defaults(&self, case: &Case<'_>, matched: Option<&MatchedRule<'_>>, out: &mut Judgement) {
        if let Some(reason) = case.not_undoable {
            let (name, rule, verdict, detail) = match case.contract.reversibility {
                Reversibility::Irreversible => {
                    ("irreversible", "defaults.irreversible", self.0.irreversible, reason.into())
                }
                _ => (
                    "conditional_unmet",
                    "defaults.conditional_unmet",
                    self.0.conditional_unmet,
                    format!("this call could not be undone: {reason}"),
                ),
            };
            // A rule whose `when` could not be evaluated must not weaken a default.
            match matched.filter(|matched| matched.error.is_none()) {
                Some(matched) => {
                    out.relaxed = (matched.rule.verdict < verdict).then(|| (format!("tools[{}]", matched.at), rule));
                }
                None => {
                    out.add(verdict, name, rule.into(), detail, None);
                }
            }
        }
        if !case.unknown.is_empty() {
            out.add(
                self.0.unknown_effects,
                "unknown_effects",
                "defaults.unknown_effects".into(),
                case.unknown.join("; "),
                None,
            );
        }
    }

    fn judge_quiet_hours(&self, case: &Case<'_>, out: &mut Judgement) {
        // A mutation that declares no effects may have any, and so meets every rule but an exemption.
        let undeclared = case.effects.is_empty() && case.kind != CallKind::Read;
        let found = self.0.quiet_hours.iter().enumerate().find(|(_, quiet)| {
            let now = self.0.zone.to_datetime(case.scope.context.now.to_jiff()).time();
            let started = quiet.start <= now;
            let not_ended = now < quiet.end;
            let crosses_midnight = quiet.start >= quiet.end;
            let is_quiet = if crosses_midnight { started || not_ended } else { started && not_ended };
            let in_scope = quiet.scope.matches_all()
                || case.effects.iter().any(|effect| quiet.scope.matches(effect.kind, &effect.resource));
            is_quiet && (in_scope || (undeclared && quiet.verdict != Verdict::Allow))
        });
        if let Some((at, quiet)) = found {
            let zone = self.0.zone.iana_name().unwrap_or("UTC");
            let [start, end] = [quiet.start, quiet.end].map(|time| format!("{:02}:{:02}", time.hour(), time.minute()));
            let detail = format!("it is quiet hours, from {start} to {end} {zone}");
            out.add(
                quiet.verdict,
                "quiet_hours",
                format!("quiet_hours[{at}]"),
                detail,
                Some(format!("call again after {end} {zone}")),
            );
        }
    }
}

impl MatchedRule<'_> {
    fn report(&self, tool: &str, out: &mut Judgement) {
        let says = match self.rule.verdict {
            Verdict::Allow => "allows",
            Verdict::Pause => "pauses",
            Verdict::Deny => "forbids",
        };
        let detail = match (&self.rule.when, &self.error) {
            (None, _) => format!("policy {says} `{tool}`"),
            (Some(when), None) => format!("policy {says} `{tool}` when `{when}`"),
            (Some(when), Some(error)) => {
                format!("policy {says} `{tool}` when `{when}`, which cannot be ruled out: {error}")
            }
        };
        out.add(self.rule.verdict, "tool", format!("tools[{}]", self.at), detail, None);
    }
}
