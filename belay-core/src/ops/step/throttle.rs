//! Puts policy's rate limits in front of a call or a plan.
//!
//! The job behind is not even built until the call has its tokens, so a refusal costs no look at the
//! arguments. It takes no step either: refusals are counted, and the count is written once a second.

use std::sync::Arc;
use std::time::Duration;

use super::door;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::base::principal::Principal;
use crate::base::reference::NAME_BYTES_MAX;
use crate::base::time::{Timestamp, millis};
use crate::contract::Contract;
use crate::ledger::event::CallsThrottled;
use crate::machine::{Cx, Draft, Halt, Job, Machine, Stake};
use crate::model::call::Call;
use crate::model::outcome::Problem;
use crate::policy::{Kind, Ticket};
use crate::session::reliability::Bucket;
use crate::session::rules::{Catalog, Owner, Rules};

/// A job that an agent asks for with a call.
pub(super) trait Asked: Job + Sized + 'static {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self;

    /// Puts a refusal in the form of the job's answer.
    fn refused(problem: Problem) -> Result<Self::Output, Error>;

    fn machine(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Machine<Self::Output> {
        let rules = &owner.rules;
        if !rules.policy.limits_rates() {
            return Machine::new(Self::new(owner.clone(), catalog, call), &rules.limits);
        }
        // To a caller without access every name is unknown, or its buckets would tell which tools there are.
        let resolved = door::resolve(&call.tool, "", owner.known(), &catalog).ok();
        let resolved = resolved.filter(|_| owner.known().may_use(&owner.agent, &call.tool, &catalog));
        let (owner, stage) = (owner.clone(), Stage::<Self>::Arriving);
        Machine::new(Throttle { owner, catalog, call, resolved, stage }, &rules.limits)
    }
}

struct Throttle<J> {
    owner: Arc<Owner>,
    catalog: Arc<Catalog>,
    call: Call,
    resolved: Option<(Arc<Contract>, Kind)>,
    stage: Stage<J>,
}

enum Stage<J> {
    Arriving,
    /// It has its local tokens, and needs those in the store. With the position of each ticket's rule.
    Sharing(Vec<Ticket>, Vec<usize>),
    Admitted(J),
    /// It has been refused and answered, and is to write the count after this pause.
    Lingering(Problem, Duration),
    /// It writes this count, once it has taken one.
    Counting(Problem, Option<u64>),
    Over,
}

impl<J: Asked> Job for Throttle<J> {
    type Output = J::Output;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<J::Output, Halt> {
        let rules = &self.owner.rules;
        let (wait, rule) = loop {
            self.stage = match &mut self.stage {
                Stage::Admitted(job) => return job.run(cx),
                Stage::Arriving => {
                    self.owner.check(cx.session, cx.state)?;
                    let asked = &self.call.tool[..self.call.tool.floor_char_boundary(NAME_BYTES_MAX)];
                    let tool = self.resolved.as_ref().map_or(asked, |(contract, _)| &contract.tool);
                    let (tickets, positions) =
                        rules.policy.tickets(&cx.state.identity.initiated_by, tool, self.resolved.is_some());
                    if let Err((wait, at)) = rules.controls.take(&tickets, cx.now) {
                        break (wait, positions[at]);
                    }
                    Stage::Sharing(tickets, positions)
                }
                Stage::Sharing(tickets, positions) => {
                    if cx.landed().is_none()
                        && let Some((wait, at, bucket)) = take_shared(cx, tickets)?
                    {
                        rules.controls.give_back(tickets, &tickets[at], bucket);
                        break (wait, positions[at]);
                    }
                    let call = std::mem::replace(&mut self.call, Call::new("", Default::default()));
                    Stage::Admitted(J::new(self.owner.clone(), self.catalog.clone(), call))
                }
                Stage::Lingering(problem, pause) => {
                    let pause = *pause;
                    self.stage = Stage::Counting(problem.clone(), None);
                    return Err(Halt::Sleep(pause));
                }
                Stage::Counting(problem, count) => {
                    let count = *count.get_or_insert_with(|| cx.flood.take());
                    if count > 0 && cx.landed().is_none() {
                        return Err(Halt::Commit(Draft::of(None, CallsThrottled { count })));
                    }
                    let answer = J::refused(problem.clone());
                    self.stage = Stage::Over;
                    return Ok(answer?);
                }
                Stage::Over => return Err(Error::new(Code::InvalidRequest, "the call has been refused").into()),
            };
        };
        let problem = too_many(rule, wait);
        json::dismantle(self.call.args.take());
        self.stage = match cx.flood.count(cx.now) {
            Some(Duration::ZERO) => {
                self.stage = Stage::Counting(problem, None);
                return self.run(cx);
            }
            Some(pause) => Stage::Lingering(problem.clone(), pause),
            None => Stage::Over,
        };
        J::refused(problem).map_err(Halt::Answer)
    }

    fn stake(&self) -> Stake {
        match &self.stage {
            Stage::Admitted(job) => job.stake(),
            Stage::Lingering(..) | Stage::Counting(..) => Stake::Work,
            Stage::Arriving | Stage::Sharing(..) | Stage::Over => Stake::Nothing,
        }
    }

    fn is_call(&self) -> bool {
        if let Stage::Admitted(job) = &self.stage { job.is_call() } else { true }
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.resolved.as_ref().map(|(contract, kind)| (&*contract.tool, *kind != Kind::Read))
    }

    fn fail(&mut self, error: Error) -> Result<J::Output, Error> {
        match &mut self.stage {
            Stage::Admitted(job) => job.fail(error),
            Stage::Counting(problem, _) => J::refused(problem.clone()),
            _ => Err(Error::new(error.code(), format!("nothing was changed: {error}"))),
        }
    }
}

fn too_many(rule: usize, wait: Duration) -> Problem {
    let message =
        format!("too many calls (rate_limits[{rule}]), so this one did not run; try again in {} ms", millis(wait));
    Problem { retry_after: Some(wait), ..Problem::new(Code::RateLimited, message) }
}

impl Rules {
    /// Counts a service's request that is neither a call nor a plan, such as a listing. It takes a token
    /// for each rate limit that is not about certain tools, from a local bucket that calls do not use.
    ///
    /// # Errors
    /// `rate_limited`, if one is empty.
    #[doc(hidden)]
    pub fn admit(&self, agent: &Principal, now: Timestamp) -> Result<(), Error> {
        let (mut tickets, positions) = self.policy.tickets(agent.name(), "", false);
        for ticket in &mut tickets {
            (ticket.key, ticket.shared) = (Digest::of_parts(&[ticket.key.as_bytes()]), false);
        }
        self.controls.take(&tickets, now).map_err(|(wait, at)| too_many(positions[at], wait).into())
    }
}

/// Arguments that nothing has bounded yet may be too deep for an ordinary drop.
impl<J> Drop for Throttle<J> {
    fn drop(&mut self) {
        json::dismantle(self.call.args.take());
    }
}

/// Halts with a commit that takes a token from each bucket in the store, if there are any. If one is
/// empty, returns the wait, the position of its ticket, and the bucket.
fn take_shared(cx: &mut Cx<'_>, tickets: &[Ticket]) -> Result<Option<(Duration, usize, Bucket)>, Halt> {
    let mut draft = Draft::default();
    for (at, Ticket { key, rate, .. }) in tickets.iter().enumerate().filter(|(_, ticket)| ticket.shared) {
        let slot = cx.record::<Bucket>(key.under("rate/"))?;
        let bucket = slot.value.unwrap_or_default();
        match bucket.take(rate, cx.now) {
            Ok(taken) => draft.records.push(slot.put(&taken, Some(taken.full_at(rate)), cx.entropy)),
            Err(wait) => return Ok(Some((wait, at, bucket))),
        }
    }
    let Some(first) = draft.records.first() else { return Ok(None) };
    cx.queue(&first.key)?;
    Err(Halt::Commit(draft))
}
