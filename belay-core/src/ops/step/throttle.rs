//! Puts policy's rate limits in front of a call or a plan.
//!
//! The job behind is not even built until the call has its tokens, so a refusal costs no look at the
//! arguments. It takes no step either: refusals are counted, and the count is written once a second.

use std::sync::Arc;
use std::time::Duration;

use super::access;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::base::principal::Principal;
use crate::base::reference::NAME_BYTES_MAX;
use crate::base::time::{Timestamp, millis};
use crate::contract::Contract;
use crate::ledger::event::CallsThrottled;
use crate::machine::{CancelSafety, Cx, Draft, Job, Machine, Suspend};
use crate::model::call::Call;
use crate::model::outcome::Problem;
use crate::policy::{BucketRequest, Kind};
use crate::session::reliability::Bucket;
use crate::session::rules::{Catalog, Owner, Rules};

/// A job that an agent asks for with a call.
pub(super) trait CallJob: Job + Sized + 'static {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self;

    /// Puts a refusal in the form of the job's answer.
    fn refused(problem: Problem) -> Result<Self::Output, Error>;

    fn machine(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Machine<Self::Output> {
        let rules = &owner.rules;
        if !rules.policy.limits_rates() {
            return Machine::new(Self::new(owner.clone(), catalog, call), &rules.limits);
        }
        // To a caller without access every name is unknown, or its buckets would tell which tools there are.
        let resolved = access::resolve(&call.tool, "", owner.known(), &catalog).ok();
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
    /// It has its local tokens, and needs those in the store. With the position of each bucket's rule.
    Sharing(Vec<BucketRequest>, Vec<usize>),
    Admitted(J),
    /// It has been refused and answered, and is to write the count after this pause.
    AwaitingFlush(Problem, Duration),
    /// It writes this count, once it has taken one.
    Counting(Problem, Option<u64>),
    Over,
}

impl<J: CallJob> Job for Throttle<J> {
    type Output = J::Output;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<J::Output, Suspend> {
        let rules = &self.owner.rules;
        let (wait, rule) = loop {
            self.stage = match &mut self.stage {
                Stage::Admitted(job) => return job.run(cx),
                Stage::Arriving => {
                    self.owner.check(cx.session, cx.state)?;
                    let asked = &self.call.tool[..self.call.tool.floor_char_boundary(NAME_BYTES_MAX)];
                    let tool = self.resolved.as_ref().map_or(asked, |(contract, _)| &contract.tool);
                    let (bucket_requests, positions) =
                        rules.policy.bucket_requests(&cx.state.identity.initiated_by, tool, self.resolved.is_some());
                    if let Err((wait, at)) = rules.controls.take(&bucket_requests, cx.now) {
                        break (wait, positions[at]);
                    }
                    Stage::Sharing(bucket_requests, positions)
                }
                Stage::Sharing(bucket_requests, positions) => {
                    if cx.take_commit_proof().is_none()
                        && let Some((wait, at, bucket)) = take_shared(cx, bucket_requests)?
                    {
                        rules.controls.give_back(bucket_requests, &bucket_requests[at], bucket);
                        break (wait, positions[at]);
                    }
                    let call = std::mem::replace(&mut self.call, Call::new("", Default::default()));
                    Stage::Admitted(J::new(self.owner.clone(), self.catalog.clone(), call))
                }
                Stage::AwaitingFlush(problem, pause) => {
                    let pause = *pause;
                    self.stage = Stage::Counting(problem.clone(), None);
                    return Err(Suspend::Sleep(pause));
                }
                Stage::Counting(problem, count) => {
                    let count = *count.get_or_insert_with(|| cx.throttle_counter.take());
                    if count > 0 && cx.take_commit_proof().is_none() {
                        return Err(Suspend::Commit(Draft::of(None, CallsThrottled { count })));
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
        self.stage = match cx.throttle_counter.count(cx.now) {
            Some(Duration::ZERO) => {
                self.stage = Stage::Counting(problem, None);
                return self.run(cx);
            }
            Some(pause) => Stage::AwaitingFlush(problem.clone(), pause),
            None => Stage::Over,
        };
        J::refused(problem).map_err(Suspend::Answer)
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.stage {
            Stage::Admitted(job) => job.cancel_safety(),
            Stage::AwaitingFlush(..) | Stage::Counting(..) => CancelSafety::Work,
            Stage::Arriving | Stage::Sharing(..) | Stage::Over => CancelSafety::Nothing,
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
        let (mut bucket_requests, positions) = self.policy.bucket_requests(agent.name(), "", false);
        for bucket_request in &mut bucket_requests {
            bucket_request.key = Digest::of_parts(&[bucket_request.key.as_bytes()]);
            bucket_request.shared = false;
        }
        self.controls.take(&bucket_requests, now).map_err(|(wait, at)| too_many(positions[at], wait).into())
    }
}

/// Arguments that nothing has bounded yet may be too deep for an ordinary drop.
impl<J> Drop for Throttle<J> {
    fn drop(&mut self) {
        json::dismantle(self.call.args.take());
    }
}

/// Suspends with a commit that takes a token from each bucket in the store, if there are any. If one is
/// empty, returns the wait, the position of its request, and the bucket.
fn take_shared(
    cx: &mut Cx<'_>,
    bucket_requests: &[BucketRequest],
) -> Result<Option<(Duration, usize, Bucket)>, Suspend> {
    let mut draft = Draft::default();
    for (at, BucketRequest { key, rate, .. }) in
        bucket_requests.iter().enumerate().filter(|(_, bucket_request)| bucket_request.shared)
    {
        let slot = cx.record::<Bucket>(key.under("rate/"))?;
        let bucket = slot.value.unwrap_or_default();
        match bucket.take(rate, cx.now) {
            Ok(taken) => draft.records.push(slot.put(&taken, Some(taken.full_at(rate)), cx.entropy)),
            Err(wait) => return Ok(Some((wait, at, bucket))),
        }
    }
    let Some(first) = draft.records.first() else { return Ok(None) };
    cx.queue(&first.key)?;
    Err(Suspend::Commit(draft))
}
