//! Does what the core's machines ask, and decides nothing.
//!
//! A machine runs inside its caller's future, with no task of its own. It moves to a task in two cases: the caller
//! drops the future while the machine must finish, or the machine answers and still has work to do.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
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

use crate::host::{Host, SharedJournal};
use crate::news::Listener;
use crate::telemetry;
use crate::timeout::within;

/// Runs a machine on a session's journal until the machine answers.
///
/// `turn` is the lock that makes a session's mutations run one at a time. [`Action::Turn`] takes it.
pub(crate) fn run<T: Send + 'static>(
    shared: Arc<SharedJournal>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
) -> impl Future<Output = Result<T, Error>> {
    run_for(shared, turn, machine, Waiter::default())
}

/// Runs a machine that waits for another's commit to its session, and ends each of its sleeps when there is one.
pub(crate) async fn run_until_decided<T: Send + 'static>(
    shared: Arc<SharedJournal>,
    machine: Machine<T>,
) -> Result<T, Error> {
    let host = &shared.host;
    // Listening begins before the first read, so that no commit falls between the two.
    let listener = host.news.listen_to_awaited(&*host.store).await;
    let machine = if listener.hears_store { machine.notified() } else { machine };
    run_for(shared, None, machine, Waiter { listener: Some(listener), ..Waiter::default() }).await
}

/// What the driver has to know of the one who waits for a machine's answer.
#[derive(Default)]
pub(crate) struct Waiter {
    pub(crate) gave_up: Option<GaveUp>,
    pub(crate) listener: Option<Listener>,
}

/// Says whether the client that waits for a machine's answer has cancelled or hung up.
pub(crate) type GaveUp = Box<dyn Fn() -> bool + Send + Sync>;

/// Does what [`run`] does, for a caller that passes the answer on to a client.
pub(crate) async fn run_for<T: Send + 'static>(
    shared: Arc<SharedJournal>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
    waiter: Waiter,
) -> Result<T, Error> {
    // A machine may have to finish from its very start, as one does that holds the reply to a call.
    let flags = Arc::new(Flags { must_finish: machine.must_finish().into(), ..Flags::default() });
    let machine = machine.reporting_to(telemetry::emit);
    let mut driver = Driver { shared, turn, machine, flags: flags.clone(), waiter, overdue: None };
    let work = async move {
        let answer = driver.drive().await;
        if answer.is_some() && !driver.machine.is_finished() {
            tokio::spawn(async move { driver.drive().await }.in_current_span());
        }
        answer.unwrap_or_else(|| {
            Err(Error::new(
                Code::Internal,
                "the operation ended with no answer, which is a bug in Belay; please report it",
            ))
        })
    };
    FinishOnDrop { work: Some(work.in_current_span().boxed()), flags }.await
}

struct Driver<T> {
    shared: Arc<SharedJournal>,
    turn: Option<Arc<Mutex<()>>>,
    machine: Machine<T>,
    flags: Arc<Flags>,
    waiter: Waiter,
    /// A dispatched call that has outlasted its first wait.
    overdue: Option<Overdue>,
}

/// How the driver and its [`FinishOnDrop`] talk to each other.
#[derive(Default)]
struct Flags {
    /// Set by the driver while stopping the machine would leave its work half done.
    must_finish: AtomicBool,
    /// Set when the caller has dropped the future and the driver runs on in a task.
    caller_gone: AtomicBool,
}

/// The task of a call that runs past its deadline. Dropping this cancels the call.
struct Overdue(JoinHandle<Result<Reply, CallError>>);

impl Drop for Overdue {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Driver<T> {
    /// Advances the machine until it answers. Returns `None` if the machine stops without an answer, or if the caller
    /// is gone and the machine need not finish.
    async fn drive(&mut self) -> Option<Result<T, Error>> {
        let Self { shared, turn, machine, flags, waiter: Waiter { gave_up, listener }, overdue } = self;
        let host = &shared.host;
        let mut input = Input::Ready;
        let mut kept_journal = None;
        // Held from `Action::Turn` until this function returns.
        let mut _turn = None;
        let mut requests = 0;
        loop {
            let mut journal = match kept_journal.take() {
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
            if matches!(action, Action::Commit(_) | Action::Events { .. }) {
                kept_journal = Some(journal);
            } else {
                drop(journal);
            }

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
                Action::Sleep(pause) => {
                    match listener {
                        Some(listener) => listener.sleep(&shared.session, pause).await,
                        None => tokio::time::sleep(pause).await,
                    }
                    Input::Ready
                }
                Action::Read(request, wait) => {
                    requests += 1;
                    let attempt = telemetry::attempt(&request, false, requests);
                    let reply = within(wait, host.call(&request).instrument(attempt.span())).await;
                    attempt.end(reply.map_or(Input::Silence, Input::Reply))
                }
                Action::Dispatch(request, wait) => {
                    requests += 1;
                    let shared = shared.clone();
                    let attempt = telemetry::attempt(&request, true, requests);
                    let mut call =
                        async move { shared.host.dispatch(&request, wait).await }.instrument(attempt.span()).boxed();
                    let reply = within(wait, &mut call).await;
                    // A call with no reply yet may still take effect, so it runs on for `Action::Await`.
                    *overdue = reply.is_none().then(|| Overdue(tokio::spawn(call)));
                    attempt.end(reply.map_or(Input::Silence, Input::Reply))
                }
                Action::Await(wait) => await_overdue(overdue, wait).await,
                Action::Commit(commit) => {
                    let span = telemetry::commit_span();
                    let (appends, is_awaited) = (commit.append.is_some(), commit.is_awaited);
                    let request = if commit.removal.is_some() { store.erase(commit) } else { store.commit(commit) };
                    let committing = await_store(host, StoreError::Uncertain, request, |()| Input::Ready);
                    let input = committing.instrument(span.clone()).await;
                    telemetry::committed(&span, &input);
                    if appends && matches!(input, Input::Ready) {
                        host.news.publish(&shared.session, is_awaited);
                    }
                    input
                }
                Action::Events { session, after, limit } => {
                    await_store(host, StoreError::Failed, store.events(&session, after, limit), Input::Page).await
                }
                Action::Record(key) => await_store(host, StoreError::Failed, store.record(&key), Input::Record).await,
                Action::Scan { prefix, after, limit } => {
                    await_store(host, StoreError::Failed, store.scan(prefix, after.as_deref(), limit), Input::Records)
                        .await
                }
                Action::Blob(digest) => await_store(host, StoreError::Failed, store.blob(digest), Input::Blob).await,
                Action::Sessions { after, limit } => {
                    await_store(host, StoreError::Failed, store.sessions(after.as_ref(), limit), Input::Sessions).await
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

/// Waits for the store. `no_answer` makes the error for a store that hangs or panics.
async fn await_store<T>(
    host: &Host,
    no_answer: fn(String) -> StoreError,
    request: BoxFuture<'_, Result<T, StoreError>>,
    to_input: fn(T) -> Input,
) -> Input {
    let deadline = host.rules.limits().store_deadline;
    let error = match within(deadline, AssertUnwindSafe(request).catch_unwind()).await {
        Some(Ok(Ok(answer))) => return to_input(answer),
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

/// Makes a machine cancel-safe: if this future is dropped while the machine must finish, the work moves to a task.
struct FinishOnDrop<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    flags: Arc<Flags>,
}

impl<T: Send + 'static> Future for FinishOnDrop<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // The work is taken out while it is polled, so that work that has ended or panicked is never polled again.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let poll = work.as_mut().poll(cx);
        if poll.is_pending() {
            self.work = Some(work);
        }
        poll
    }
}

impl<T: Send + 'static> Drop for FinishOnDrop<T> {
    fn drop(&mut self) {
        // With no runtime left the step stays open, and is marked indeterminate as after a crash.
        if let Some(work) = self.work.take()
            && self.flags.must_finish.load(Ordering::Relaxed)
            && let Ok(runtime) = Handle::try_current()
        {
            self.flags.caller_gone.store(true, Ordering::Relaxed);
            runtime.spawn(work);
        }
    }
}
