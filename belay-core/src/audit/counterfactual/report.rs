//! What a counterfactual found.

use std::sync::Arc;

use serde::Serialize;

use crate::model::verdict::{Explanation, Verdict};

const LISTED_MAX: usize = 10_000;

/// How a session would have been decided. It never says what a tool would have answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Counterfactual {
    /// How many steps get the same verdict, and run or are stopped as they were.
    pub unchanged: u64,
    /// How many are decided otherwise.
    pub diverged: u64,
    /// How many cannot be decided from the ledger.
    pub unknown: u64,
    /// The first 10,000 steps that diverged or are unknown. The others up to the last of these are unchanged.
    pub steps: Vec<BranchStep>,
    /// What the answer takes for granted.
    pub assumptions: Vec<&'static str>,
}

/// A step that is not known to be unchanged.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BranchStep {
    /// Its number in the session.
    pub step: u64,
    /// The tool.
    pub tool: Arc<str>,
    /// Whether it diverged or is unknown.
    pub outcome: Divergence,
    /// The verdict that it really got, if it got as far as policy.
    pub was: Option<Verdict>,
    /// The verdict that it would get, if it would be judged and that is known.
    pub verdict: Option<Verdict>,
    /// Whether the tool would be called, if that is known.
    pub runs: Option<bool>,
    /// Why it diverged, or what is missing.
    pub basis: String,
    /// What policy says of it. For an unknown step this is only what it says of the recorded data.
    pub explanation: Option<Explanation>,
}

/// How a step differs.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Divergence {
    /// It has another verdict, other arguments or another fate.
    Diverged,
    /// The ledger does not show what deciding it would take.
    Unknown,
}

impl Counterfactual {
    pub(super) fn is_unchanged(&self) -> bool {
        self.diverged + self.unknown == 0
    }

    pub(super) fn add(&mut self, step: BranchStep) {
        self.assume("the agent makes the same calls, whatever it is answered, and tools succeed or fail as they did");
        match step.outcome {
            Divergence::Diverged => self.diverged += 1,
            Divergence::Unknown => self.unknown += 1,
        }
        if self.steps.len() < LISTED_MAX {
            self.steps.push(step);
        }
    }

    pub(super) fn assume(&mut self, assumption: &'static str) {
        if !self.assumptions.contains(&assumption) {
            self.assumptions.push(assumption);
        }
    }
}
