//! A verdict with its reasons, in words that a model or a person can act on.

use crate::ledger::Tally;
use crate::model::verdict::{Dimension, Explanation, Verdict};

/// Stands in a verdict's reasons for the pause of a repeat, which no policy can lift.
pub(crate) const REPEAT_RULE: &str = "repeat";

/// Collects what the rules find. For a call that meets no rule it holds nothing, and costs nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Judgement {
    findings: Vec<(Dimension, Option<String>)>,
    /// A `tools` rule, and the stricter default that it replaced.
    pub(crate) relaxed: Option<(String, &'static str)>,
    /// What the rules that reach across sessions found used.
    pub(crate) tallies: Vec<Tally>,
    /// The policy only observes.
    pub(super) on_trial: bool,
    /// A cap that adds up calls counts this one.
    pub(crate) metered: bool,
    /// The call waits for a person whatever the policy says, and so also if that only observes.
    held: bool,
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

    pub(crate) fn verdict(&self) -> Verdict {
        self.findings.first().map_or(Verdict::Allow, |(found, _)| found.verdict)
    }

    /// Returns the verdict that is acted on.
    pub(crate) fn enforced(&self) -> Verdict {
        match (self.on_trial, self.held) {
            (false, _) => self.verdict(),
            (true, true) => Verdict::Pause,
            (true, false) => Verdict::Allow,
        }
    }

    /// Pauses a call that repeats a step which may have taken effect.
    pub(crate) fn hold_repeat(&mut self, detail: String) {
        self.held = true;
        self.add(Verdict::Pause, "repeat", REPEAT_RULE.into(), detail, None);
    }

    /// Says whether the verdict would stop the call, and is only observed.
    pub(crate) fn is_observed(&self) -> bool {
        self.enforced() != self.verdict()
    }

    pub(crate) fn reasons(&self) -> Vec<String> {
        let mut rules: Vec<_> = self.findings.iter().map(|(found, _)| found.rule.clone()).collect();
        rules.dedup();
        rules
    }

    /// Makes each deny a pause, as for an undo, which a person may always let through.
    pub(super) fn soften(&mut self) {
        for (found, _) in &mut self.findings {
            found.verdict = found.verdict.min(Verdict::Pause);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.on_trial = other.on_trial;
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
