//! Decides a recorded session again, with one step overridden or under another policy.
//!
//! It reads the ledger a page at a time, calls nothing and writes nothing. What the ledger cannot
//! show is reported as unknown.

mod assess;
mod branch;
mod opening;
mod recalled;
mod report;
mod timeline;

use std::collections::VecDeque;

use serde_json::Value;

use self::branch::Branch;
use self::opening::Opening;
pub use self::report::{BranchStep, Counterfactual, Divergence};
use crate::base::error::{Code, Error};
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Payload};
use crate::machine::{Cx, Job, Machine, Reader, Suspend};
use crate::model::verdict::Verdict;
use crate::ops::lifecycle;
use crate::policy::Policy;
use crate::session::rules::Rules;

/// What is to be different.
///
/// ```
/// use belay_core::{Policy, Verdict, WhatIf};
///
/// let stricter = WhatIf::policy(Policy::from_yaml("defaults: { irreversible: deny }")?);
/// let one_step = WhatIf::at_step(3).verdict(Verdict::Deny);
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WhatIf {
    policy: Option<Policy>,
    step: Option<u64>,
    verdict: Option<Verdict>,
    args: Option<Value>,
}

impl WhatIf {
    /// Judges every step by another policy.
    pub fn policy(policy: Policy) -> Self {
        Self { policy: Some(policy), step: None, verdict: None, args: None }
    }

    /// Overrides one step, with [`WhatIf::verdict`], [`WhatIf::args`] or both.
    ///
    /// Later steps are judged by the session's own policy. If an older Belay recorded only its hash,
    /// they are unknown unless that is the governor's policy or the default one.
    pub fn at_step(step: u64) -> Self {
        Self { policy: None, step: Some(step), verdict: None, args: None }
    }

    /// Replaces the step's verdict.
    #[must_use]
    pub fn verdict(self, verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..self }
    }

    /// Replaces all of the step's arguments.
    #[must_use]
    pub fn args(self, args: Value) -> Self {
        Self { args: Some(args), ..self }
    }

    fn checked(mut self, rules: &Rules) -> Result<Self, Error> {
        if let Some(Err(excess)) = self.args.as_mut().map(|args| Payload::of(args, rules.limits.args())) {
            return Err(Error::new(Code::LimitExceeded, format!("the arguments are {excess}; give less")));
        }
        if self.step.is_some() != (self.verdict.is_some() || self.args.is_some()) {
            let message = "an override needs a step, and a verdict or arguments for it; give both";
            return Err(Error::new(Code::InvalidRequest, message));
        }
        Ok(self)
    }
}

enum Item {
    Opening(Opening),
    Other(Entry, Timestamp),
}

struct Rejudging {
    rules: Rules,
    what_if: Result<WhatIf, Error>,
    progress: Option<(Reader, Branch)>,
    /// The events of the last page that the branch has not had yet.
    queue: VecDeque<Item>,
    last_step: u64,
}

impl Machine<Counterfactual> {
    /// Works out how the journal's session would have been decided.
    pub fn counterfactual(rules: Rules, what_if: WhatIf) -> Self {
        let (limits, what_if) = (rules.limits.clone(), what_if.checked(&rules));
        Self::new(Rejudging { rules, what_if, progress: None, queue: VecDeque::new(), last_step: 0 }, &limits)
    }
}

impl Job for Rejudging {
    type Output = Counterfactual;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Counterfactual, Suspend> {
        let Self { rules, what_if, progress, queue, last_step } = self;
        let what_if = what_if.as_ref().map_err(Error::clone)?;
        cx.catch_up()?;
        let (reader, branch) = match progress {
            Some(progress) => progress,
            None => progress.insert((Reader::new(cx.head), Branch::new(lifecycle::pinned(cx)?, rules.clone()))),
        };
        let more = reader.read(cx, |entry, at| match (entry.step, queue.back_mut()) {
            (step, Some(Item::Opening(opening))) if step == Some(opening.step) && !opening.is_whole() => {
                opening.entries.push(entry)
            }
            (Some(step), _) if step > *last_step => {
                *last_step = step;
                queue.push_back(Item::Opening(Opening { step, at, entries: vec![entry] }));
            }
            _ => queue.push_back(Item::Other(entry, at)),
        });
        loop {
            match queue.front() {
                Some(Item::Opening(opening)) if !opening.is_whole() && queue.len() == 1 && more.is_err() => break,
                Some(Item::Opening(opening)) => branch.decide(cx, opening, what_if)?,
                Some(Item::Other(entry, at)) => branch.follow(cx, entry, *at)?,
                None => break,
            }
            queue.pop_front();
            cx.forget_blobs();
        }
        more?;
        Ok(branch.finish(what_if)?)
    }
}
