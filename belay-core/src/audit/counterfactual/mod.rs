//! Decides a recorded session again, with one step overridden or under another policy.
//!
//! It reads the ledger a page at a time, calls nothing and writes nothing. What the ledger cannot
//! show is reported as unknown.

mod assess;
mod branch;
mod opening;
mod past_call;
mod report;
mod timeline;

use std::collections::VecDeque;
use std::task::{Poll, ready};

use self::branch::Branch;
use self::opening::Opening;
pub use self::report::{BranchStep, Counterfactual, Divergence};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::time::Timestamp;
use crate::exec::pinned::{self, PinnedSets};
use crate::ledger::Event;
use crate::ledger::{Entry, Payload};
use crate::machine::{Cx, EventPages, Job, Machine, PollResult};
use crate::model::verdict::Verdict;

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
    args: Option<Json>,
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
    pub fn args(self, args: serde_json::Value) -> Self {
        self.exact_args(args.into())
    }

    /// Does what [`WhatIf::args`] does, with arguments that keep their order and their digits.
    #[must_use]
    pub fn exact_args(self, args: Json) -> Self {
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
    Opening(Box<Opening>),
    Other(Box<Entry>, Timestamp),
}

struct Rejudging {
    rules: Rules,
    what_if: Result<WhatIf, Error>,
    progress: Option<(EventPages, Branch)>,
    /// The events of the last page that the branch has not had yet.
    queue: VecDeque<Item>,
    last_step: u64,
    has_read_all: bool,
}

impl Machine<Counterfactual> {
    /// Works out how the journal's session would have been decided.
    pub fn counterfactual(rules: Rules, what_if: WhatIf) -> Self {
        let limits = rules.limits.clone();
        let what_if = what_if.checked(&rules);
        let job =
            Rejudging { rules, what_if, progress: None, queue: VecDeque::new(), last_step: 0, has_read_all: false };
        Self::new(job, &limits)
    }
}

impl Job for Rejudging {
    type Output = Counterfactual;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Counterfactual> {
        let Self { rules, what_if, progress, queue, last_step, has_read_all } = self;
        let what_if = what_if.as_mut().map_err(|error| error.clone())?;
        ready!(cx.catch_up())?;
        let (pages, branch) = match progress {
            Some(progress) => progress,
            None => {
                // A rule's bare name has to cover the same servers as it would have in the session.
                let own = ready!(pinned::policy(cx, &cx.state.policy))?.unwrap_or_default();
                what_if.policy = what_if.policy.as_ref().map(|policy| policy.on_servers(own.servers())).transpose()?;
                let branch = Branch::new(ready!(PinnedSets::read(cx))?, rules.current().into_owned());
                progress.insert((EventPages::new(cx.head), branch))
            }
        };
        loop {
            while let Some(item) = queue.front() {
                match item {
                    // The rest of its commit is on the next page.
                    Item::Opening(opening) if !opening.is_whole() && queue.len() == 1 && !*has_read_all => break,
                    Item::Opening(opening) => ready!(branch.decide(cx, opening, what_if))?,
                    Item::Other(entry, at) => ready!(branch.follow(cx, entry, *at))?,
                }
                queue.pop_front();
                cx.forget_blobs();
            }
            if *has_read_all {
                return Poll::Ready(branch.finish(what_if));
            }
            let entries = ready!(pages.next(cx))?;
            *has_read_all = entries.is_none();
            for (entry, at) in entries.unwrap_or_default() {
                if let (Some(step), Event::StepErased(_)) = (entry.step, &entry.event) {
                    let message = format!("the data of step {step} was erased, so the session cannot be decided again");
                    return Poll::Ready(Err(Error::new(Code::Erased, message)));
                }
                match (entry.step, queue.back_mut()) {
                    (Some(step), Some(Item::Opening(opening)))
                        if step == opening.recorded.step && !opening.is_whole() =>
                    {
                        opening.push(entry);
                    }
                    (Some(step), _) if step > *last_step => {
                        *last_step = step;
                        queue.push_back(Item::Opening(Box::new(Opening::new(step, at, entry))));
                    }
                    _ => queue.push_back(Item::Other(Box::new(entry), at)),
                }
            }
        }
    }
}
