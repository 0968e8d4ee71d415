//! Does what the core's machines ask, and decides nothing.
//!
//! A machine runs inside its caller's future, with no task of its own. Only if the caller goes away
//! while the machine must finish, or is answered early, does the rest move to a task.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use belay_core::store::StoreError;
use belay_core::{Action, CallError, Code, Error, Input, Machine, Reply};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tracing::Instrument as _;

use crate::host::{Host, Shared};
use crate::telemetry;

/// Runs a machine on a session's journal until it answers. `turn` is what its mutations queue on.
pub(crate) fn run<T: Send + 'static>(
    shared: Arc<Shared>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
) -> impl Future<Output = Result<T, Error>> {
    run_for(shared, turn, machine, None)
}

/// Says whether the one who is to get a machine's answer has given up on it.
pub(crate) type GaveUp = Box<dyn Fn() -> bool + Send + Sync>;

/// Does what [`run`] does, for a caller that passes the answer on.
pub(crate) async fn run_for<T: Send + 'static>(
    shared: Arc<Shared>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
    gave_up: Option<GaveUp>,
) -> Result<T, Error> {
    let flags = Arc::new(Flags::default());
    let machine = machine.reporting_to(telemetry::emit);
    let mut driver = Driver { shared, turn, machine, flags: flags.clone(), gave_up, overdue: None };
    let work = async move {
        let answer = driver.drive().await;
        if answer.is_some() && !driver.machine.is_finished() {
            tokio::spawn(async move { driver.drive().await }.in_current_span());
        }
        answer.unwrap_or_else(|| Err(Error::new(Code::InvalidRequest, "the operation was abandoned")))
    };
    FinishOnDrop { work: Some(work.in_current_span().boxed()), flags }.await
}

struct Driver<T> {
    shared: Arc<Shared>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
    flags: Arc<Flags>,
    gave_up: Option<GaveUp>,
    /// A dispatched call that has outlasted its first wait.
    overdue: Option<Overdue>,
}

#[derive(Default)]
struct Flags {
    must_finish: AtomicBool,
    caller_gone: AtomicBool,
}

struct Overdue(JoinHandle<Result<Reply, CallError>>);

impl Drop for Overdue {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Driver<T> {
    /// Returns at the machine's answer, or with nothing when there is no more to do.
    async fn drive(&mut self) -> Option<Result<T, Error>> {
        let Self { shared, turn, machine, flags, gave_up, overdue } = self;
        let host = &shared.host;
        let (mut input, mut locked, mut _turn) = (Input::Ready, None, None);
        let mut requests = 0;
        loop {
            let mut journal = match locked.take() {
                Some(journal) => journal,
                None => shared.journal.lock().await,
            };
            if flags.caller_gone.load(Ordering::Relaxed) || gave_up.as_ref().is_some_and(|gave_up| gave_up()) {
                machine.abandon();
            }
            let action = machine.advance(&mut journal, host.now(), input);
            flags.must_finish.store(machine.must_finish(), Ordering::Relaxed);
            if flags.caller_gone.load(Ordering::Relaxed) && !machine.must_finish() {
                return None;
            }
            // Holding the journal through a commit keeps this process from conflicting with itself.
            locked = Some(journal).filter(|_| matches!(action, Action::Commit(_) | Action::Events { .. }));

            let store = &host.store;
            input = match action {
                Action::Answer(answer) => return Some(answer),
                Action::Stop => return None,
                Action::Turn => {
                    if let Some(turn) = turn.clone() {
                        _turn = Some(turn.lock_owned().await);
                    }
                    Input::Ready
                }
                Action::Sleep(pause) => tokio::time::sleep(pause).map(|()| Input::Ready).await,
                Action::Read(request, wait) => {
                    requests += 1;
                    let attempt = telemetry::attempt(&request, false, requests);
                    let reply = within(wait, host.call(&request).instrument(attempt.span())).await;
                    attempt.end(reply.map_or(Input::Silence, Input::Reply))
                }
                Action::Dispatch(request, wait) => {
                    requests += 1;
                    let (shared, attempt) = (shared.clone(), telemetry::attempt(&request, true, requests));
                    let mut call =
                        async move { shared.host.dispatch(&request, wait).await }.instrument(attempt.span()).boxed();
                    let reply = within(wait, &mut call).await;
                    *overdue = reply.is_none().then(|| Overdue(tokio::spawn(call)));
                    attempt.end(reply.map_or(Input::Silence, Input::Reply))
                }
                Action::Await(wait) => await_overdue(overdue, wait).await,
                Action::Commit(commit) => {
                    let span = telemetry::commit_span();
                    let asked = ask(host, StoreError::Uncertain, store.commit(commit), |()| Input::Ready);
                    let input = asked.instrument(span.clone()).await;
                    telemetry::committed(&span, &input);
                    input
                }
                Action::Events { session, after, limit } => {
                    ask(host, StoreError::Failed, store.events(&session, after, limit), Input::Page).await
                }
                Action::Record(key) => ask(host, StoreError::Failed, store.record(&key), Input::Record).await,
                Action::Scan { prefix, after, limit } => {
                    ask(host, StoreError::Failed, store.scan(prefix, after.as_deref(), limit), Input::Records).await
                }
                Action::Blob(digest) => ask(host, StoreError::Failed, store.blob(digest), Input::Blob).await,
                Action::Sessions { after, limit } => {
                    ask(host, StoreError::Failed, store.sessions(after.as_ref(), limit), Input::Sessions).await
                }
            };
        }
    }
}

async fn await_overdue(overdue: &mut Option<Overdue>, wait: Duration) -> Input {
    let Some(Overdue(task)) = overdue else { return Input::Silence };
    let Some(joined) = within(wait, task).await else { return Input::Silence };
    *overdue = None;
    Input::Reply(joined.unwrap_or_else(|error| Err(CallError::lost(error))))
}

/// Waits for the store. `no_answer` says what it means when the store hangs or panics.
async fn ask<T>(
    host: &Host,
    no_answer: fn(String) -> StoreError,
    request: BoxFuture<'_, Result<T, StoreError>>,
    report: fn(T) -> Input,
) -> Input {
    let deadline = host.rules.limits().store_deadline;
    let error = match within(deadline, AssertUnwindSafe(request).catch_unwind()).await {
        Some(Ok(Ok(answer))) => return report(answer),
        Some(Ok(Err(error))) => error,
        Some(Err(_)) => no_answer("it panicked".into()),
        None => no_answer(format!("it gave no answer within {deadline:?} (`store_deadline`)")),
    };
    if error != StoreError::Conflict {
        tracing::warn!(%error, "the store failed");
        telemetry::store_failed();
    }
    Input::StoreError(error)
}

/// A time-out that sets no timer for what is ready at once.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match std::future::poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => tokio::time::timeout(limit, work).await.ok(),
    }
}

/// A future that, if it is dropped at a moment when it must finish, finishes in a task.
struct FinishOnDrop<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    flags: Arc<Flags>,
}

impl<T: Send + 'static> Future for FinishOnDrop<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out meanwhile, so that work that has ended or panicked is never polled again.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let poll = work.as_mut().poll(cx);
        self.work = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: Send + 'static> Drop for FinishOnDrop<T> {
    fn drop(&mut self) {
        // With no runtime left the step stays open, and is marked indeterminate as after a crash.
        if let Some(work) = self.work.take().filter(|_| self.flags.must_finish.load(Ordering::Relaxed))
            && let Ok(runtime) = Handle::try_current()
        {
            self.flags.caller_gone.store(true, Ordering::Relaxed);
            runtime.spawn(work);
        }
    }
}
