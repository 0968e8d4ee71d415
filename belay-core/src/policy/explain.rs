//! A verdict with its reasons, in words that a model or a person can act on.

use crate::ledger::Tally;
use crate::model::verdict::{Dimension, Explanation, Verdict};

/// The name, among a verdict's reasons, of the built-in rule that pauses a repeat of a call which may have taken
/// effect. No policy can turn it off.
pub(crate) const REPEAT_RULE: &str = "repeat";

/// Collects what the rules find. For a call that meets no rule it holds nothing, and costs nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Judgement {
    /// Each rule that fired, strictest first, with its advice on how to get past it.
    findings: Vec<(Dimension, Option<String>)>,
    /// A `tools` rule, and the stricter default that it replaced.
    pub(crate) relaxed: Option<(String, &'static str)>,
    /// What the principal had used, and what this call would add, for each rule that spans sessions.
    pub(crate) tallies: Vec<Tally>,
    /// Whether the policy has `mode: observe`, so that its verdict is recorded and not enforced.
    pub(super) observes: bool,
    /// Whether a cap per session or per identity counts this call.
    pub(crate) metered: bool,
    /// Whether the call waits for a person even if the policy only observes. See [`Judgement::hold_repeat`].
    is_forced_pause: bool,
}

impl Judgement {
    pub(super) fn add(
        &mut self,
        verdict: Verdict,
        name: &str,
        rule: String,
        detail: String,
        suggestion: Option<String>,
    ) -> &mut Dimension {
        let found =
            Dimension { name: name.into(), rule, detail, verdict, argument: None, at_most: None, frees_at: None };
        self.insert(found, suggestion)
    }

    fn insert(&mut self, found: Dimension, suggestion: Option<String>) -> &mut Dimension {
        let at = self.findings.partition_point(|(known, _)| known.verdict >= found.verdict);
        self.findings.insert(at, (found, suggestion));
        &mut self.findings[at].0
    }

    /// Returns the strictest verdict of any rule that fired.
    pub(crate) fn verdict(&self) -> Verdict {
        self.findings.first().map_or(Verdict::Allow, |(found, _)| found.verdict)
    }

    /// Returns the verdict that is acted on.
    pub(crate) fn enforced(&self) -> Verdict {
        if !self.observes {
            self.verdict()
        } else if self.is_forced_pause {
            Verdict::Pause
        } else {
            Verdict::Allow
        }
    }

    /// Pauses a call that repeats a step which may have taken effect.
    pub(crate) fn hold_repeat(&mut self, detail: String) {
        self.is_forced_pause = true;
        self.add(Verdict::Pause, "repeat", REPEAT_RULE.into(), detail, None);
    }

    /// Says whether the verdict would stop the call, and is only observed.
    pub(crate) fn is_observed(&self) -> bool {
        self.enforced() != self.verdict()
    }

    /// Lists the rules that fired, such as `caps[1]`.
    pub(crate) fn reasons(&self) -> Vec<String> {
        let mut rules: Vec<_> = self.findings.iter().map(|(found, _)| found.rule.clone()).collect();
        rules.dedup();
        rules
    }

    /// Makes each deny a pause, as for an undo, which a person may always let through.
    pub(super) fn deny_to_pause(&mut self) {
        for (found, _) in &mut self.findings {
            found.verdict = found.verdict.min(Verdict::Pause);
        }
    }

    /// Adds the findings of `other`, except for the rules that have a finding here already.
    pub(crate) fn merge(&mut self, other: Self) {
        self.observes = other.observes;
        for (found, suggestion) in other.findings {
            if !self.findings.iter().any(|(known, _)| known.rule == found.rule) {
                self.insert(found, suggestion);
            }
        }
    }

    pub(crate) fn explain(&self) -> Explanation {
        let verdict = self.verdict();
        let deciding = || self.findings.iter().filter(|(found, _)| found.verdict == verdict);
        // Advice is given only if it covers every rule that decided, or following it would not help.
        let advice: Option<Vec<&str>> = deciding().map(|(_, suggestion)| suggestion.as_deref()).collect();
        let details: Vec<&str> = deciding().map(|(found, _)| found.detail.as_str()).collect();
        Explanation {
            verdict,
            headline: if details.is_empty() { "no rule stands in the way".into() } else { details.join("; also, ") },
            dimensions: self.findings.iter().map(|(found, _)| found.clone()).collect(),
            suggested_action: advice.filter(|_| verdict != Verdict::Allow).map(|advice| advice.join(", and ")),
        }
    }
}
