//! Puts policy's rate limits in front of a call or a plan.
//!
//! The job behind is not even built until the call has its tokens, so a refusal costs no look at the
//! arguments. It takes no step either: refusals are counted, and the count is written once a second.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::base::reference::NAME_BYTES_MAX;
use crate::base::time::{Timestamp, millis};
use crate::contract::Contract;
use crate::ledger::event::CallsThrottled;
use crate::machine::{CancelSafety, CommitOnce, CommitStatus, Cx, Draft, Handle, Job, Machine, PollResult};
use crate::model::call::Call;
use crate::model::outcome::Problem;
use crate::ops::step::resolve_tool;
use crate::policy::{BucketRequest, CallKind};
use crate::session::owner::Owner;
use crate::session::reliability::Bucket;
use crate::session::rules::{Catalog, Rules};

/// A job that an agent asks for with a call.
pub(super) trait CallJob: Job + Sized + 'static {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self;

    /// Puts a refusal in the form of the job's answer.
    fn refused(problem: Problem) -> Result<Self::Output, Error>;
}

/// Makes the machine of a call, with the policy's rate limits in front of it if there are any.
pub(super) fn machine<J: CallJob>(owner: Arc<Owner>, catalog: Arc<Catalog>, mut call: Call) -> Machine<J::Output> {
    let owner = owner.current();
    if let Some(tool) = owner.rules.tool_by_alias(&call.tool, &catalog) {
        call.tool = tool.into();
    }
    let limits = &owner.rules.limits;
    if !owner.rules.policy.limits_rates() {
        return Machine::new(J::new(owner.clone(), catalog, call), limits);
    }
    // To a caller without access every name is unknown, or its buckets would tell which tools there are.
    let rules = &owner.rules;
    let resolved = resolve_tool(&call.tool, "", rules, &catalog).ok();
    let resolved = resolved.filter(|_| rules.may_use(&owner.agent, &call.tool, &catalog));
    Machine::new(Throttle::<J> { owner: owner.clone(), catalog, call, resolved, phase: Phase::Arriving }, limits)
}

/// Returns the error for a call that ended before anything was dispatched.
pub(super) fn nothing_changed(error: &Error) -> Error {
    error.clone().context("nothing was changed")
}

struct Throttle<J> {
    owner: Arc<Owner>,
    catalog: Arc<Catalog>,
    call: Call,
    resolved: Option<(Arc<Contract>, CallKind)>,
    phase: Phase<J>,
}

enum Phase<J> {
    Arriving,
    /// It has its tokens from this process's buckets, and needs those from the buckets in the store.
    TakingShared(Buckets),
    CommittingShared(Buckets, Handle<CommitStatus>),
    Admitted(J),
    /// It has been refused and answered, and is to write the count of refusals after this pause.
    AwaitingFlush(Problem, Duration),
    /// It writes this count, once it has taken one.
    Flushing(Problem, Option<u64>, CommitOnce<()>),
    Ended,
}

/// The buckets that a call needs a token from.
#[derive(Default)]
struct Buckets {
    requests: Vec<BucketRequest>,
    /// The position of each bucket's rule in the policy.
    rules: Vec<usize>,
}

/// What the buckets in the store say to a call.
enum SharedTokens {
    NotNeeded,
    /// This draft takes a token from each.
    Available(Draft),
    /// The bucket of the request at this position is empty, for this long.
    Empty {
        at: usize,
        bucket: Bucket,
        wait: Duration,
    },
}

impl<J: CallJob> Job for Throttle<J> {
    type Output = J::Output;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<J::Output> {
        loop {
            let controls = &self.owner.rules.controls;
            let next = match &mut self.phase {
                Phase::Admitted(job) => return job.run(cx),
                Phase::Arriving => {
                    self.owner.check(cx.session, cx.state)?;
                    let buckets = self.buckets();
                    match controls.take(&buckets.requests, cx.now) {
                        Ok(()) => Ok(Phase::TakingShared(buckets)),
                        Err((wait, at)) => Err(too_many(buckets.rules[at], wait)),
                    }
                }
                Phase::TakingShared(buckets) => match ready!(shared_tokens(cx, &buckets.requests))? {
                    SharedTokens::NotNeeded => Ok(self.admit()),
                    SharedTokens::Available(draft) => Ok(Phase::CommittingShared(mem::take(buckets), cx.commit(draft))),
                    SharedTokens::Empty { at, bucket, wait } => {
                        controls.give_back(&buckets.requests, &buckets.requests[at], bucket);
                        Err(too_many(buckets.rules[at], wait))
                    }
                },
                Phase::CommittingShared(buckets, commit) => match ready!(cx.reply(*commit)) {
                    CommitStatus::Landed => Ok(self.admit()),
                    CommitStatus::Conflicted => Ok(Phase::TakingShared(mem::take(buckets))),
                },
                Phase::AwaitingFlush(problem, pause) => {
                    let pause = *pause;
                    self.phase = Phase::Flushing(problem.clone(), None, CommitOnce::default());
                    return cx.sleep(pause);
                }
                Phase::Flushing(problem, count, commit) => {
                    let count = *count.get_or_insert_with(|| cx.local.throttle_counter.take());
                    if count > 0 {
                        ready!(commit.run(cx, |_| Poll::Ready(Ok(((), Draft::of(None, CallsThrottled { count }))))))?;
                    }
                    let problem = problem.clone();
                    return self.refuse_now(cx, problem, Phase::Ended);
                }
                Phase::Ended => return Poll::Ready(Err(Error::impossible("the call has been refused"))),
            };
            self.phase = match next {
                Ok(phase) => phase,
                Err(problem) => {
                    self.call.args.take().drop_iteratively();
                    match cx.local.throttle_counter.count(cx.now) {
                        Some(Duration::ZERO) => Phase::Flushing(problem, None, CommitOnce::default()),
                        Some(pause) => {
                            return self.refuse_now(cx, problem.clone(), Phase::AwaitingFlush(problem, pause));
                        }
                        // Another refused call is going to write the count.
                        None => return self.refuse_now(cx, problem, Phase::Ended),
                    }
                }
            };
        }
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Admitted(job) => job.cancel_safety(),
            Phase::AwaitingFlush(..) | Phase::Flushing(..) => CancelSafety::Background,
            Phase::Arriving | Phase::TakingShared(_) | Phase::CommittingShared(..) | Phase::Ended => CancelSafety::Safe,
        }
    }

    fn is_call(&self) -> bool {
        if let Phase::Admitted(job) = &self.phase { job.is_call() } else { true }
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.resolved.as_ref().map(|(contract, kind)| (&*contract.tool, *kind != CallKind::Read))
    }

    fn fail(&mut self, error: Error) -> Result<J::Output, Error> {
        match &mut self.phase {
            Phase::Admitted(job) => job.fail(error),
            Phase::Flushing(problem, ..) => J::refused(problem.clone()),
            _ => Err(nothing_changed(&error)),
        }
    }
}

impl<J: CallJob> Throttle<J> {
    fn buckets(&self) -> Buckets {
        let asked = &self.call.tool[..self.call.tool.floor_char_boundary(NAME_BYTES_MAX)];
        let tool = self.resolved.as_ref().map_or(asked, |(contract, _)| &contract.tool);
        let agent = &self.owner.agent;
        let (requests, rules) = self.owner.rules.policy.bucket_requests(agent, tool, self.resolved.is_some());
        Buckets { requests, rules }
    }

    fn admit(&mut self) -> Phase<J> {
        let call = mem::replace(&mut self.call, Call::new("", Default::default()));
        Phase::Admitted(J::new(self.owner.clone(), self.catalog.clone(), call))
    }

    /// Answers the caller, and goes on to `next` in the background.
    fn refuse_now(&mut self, cx: &Cx<'_>, problem: Problem, next: Phase<J>) -> PollResult<J::Output> {
        self.phase = next;
        match J::refused(problem) {
            Ok(output) => Poll::Ready(Ok(output)),
            Err(error) => cx.answer_with_error(error),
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
    pub fn admit(&self, agent: &Principal, now: Timestamp) -> Result<(), Error> {
        let (mut bucket_requests, positions) = self.current().policy.bucket_requests(agent, "", false);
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
        self.call.args.take().drop_iteratively();
    }
}

fn shared_tokens(cx: &mut Cx<'_>, requests: &[BucketRequest]) -> PollResult<SharedTokens> {
    let mut changes = Vec::new();
    for (at, BucketRequest { key, rate, .. }) in requests.iter().enumerate().filter(|(_, request)| request.shared) {
        let slot = ready!(cx.record::<Bucket>(key.record_key("rate/")))?;
        let bucket = slot.value.unwrap_or_default();
        match bucket.take(rate, cx.now) {
            Ok(taken) => changes.push(slot.put(&taken, Some(taken.full_at(rate)), cx.entropy)),
            Err(wait) => return Poll::Ready(Ok(SharedTokens::Empty { at, bucket, wait })),
        }
    }
    let Some(first) = changes.first() else { return Poll::Ready(Ok(SharedTokens::NotNeeded)) };
    ready!(cx.back_off(&first.key))?;
    Poll::Ready(Ok(SharedTokens::Available(Draft::of_records(changes))))
}
