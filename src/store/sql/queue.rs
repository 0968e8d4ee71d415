//! Groups concurrent commits into batches, so that they share a transaction and a sync.
//!
//! A commit that finds the writer free starts at once, with no timer and no task. Those that arrive
//! meanwhile queue up, and one task writes them batch by batch until none is left.
//!
//! No commit depends on another caller, who may drop its future or just stop polling it. A lone
//! commit's write is therefore kept here and not in its caller's future, and the next commit to
//! arrive hands it to the task. It is a single statement, so it holds no lock while it waits.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, mem};

use tokio::runtime::Handle;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard, oneshot};

use super::{CLOSED, NO_RUNTIME, Place, puts};
use crate::store::{Commit, StoreError};

/// The most bytes in a batch. A larger commit is a batch of its own.
const BYTES_MAX: usize = 4 << 20;

type Outcome = Result<(), StoreError>;

/// The one connection of a store that writes.
pub trait Writer: Send + 'static {
    /// The most parts in a batch. A larger commit is a batch of its own.
    const PARTS_MAX: usize;

    /// Says how many parts a commit takes up.
    fn parts(commit: &Commit) -> usize;

    /// Says whether a lone commit that fits would be one statement, which ends without being polled.
    fn is_settled(&self) -> bool;

    /// Writes commits as if they ran one after another, and returns an outcome for each, in order.
    fn write(&mut self, commits: &[Arc<Commit>]) -> impl Future<Output = Vec<Outcome>> + Send;
}

/// Takes commits from any number of callers to one [`Writer`].
pub struct Queue<W> {
    place: Place,
    writer: Arc<AsyncMutex<W>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: Turn,
    /// Empty unless the turn is the task's.
    waiting: VecDeque<Waiting>,
    /// Dropped when the task ends, for whatever reason, which wakes those that wait to close.
    closers: Vec<oneshot::Sender<()>>,
    closed: bool,
}

/// Who is driving the writer.
#[derive(Default)]
enum Turn {
    #[default]
    Free,
    Caller(Lone),
    Task,
}

struct Lone {
    write: Pin<Box<dyn Future<Output = Option<Outcome>> + Send>>,
    /// Used only if the task takes over.
    reply: oneshot::Sender<Outcome>,
}

struct Waiting {
    commit: Arc<Commit>,
    size: Size,
    reply: oneshot::Sender<Outcome>,
}

/// How much of a batch some commits take up.
#[derive(Clone, Copy, Default)]
struct Size {
    parts: usize,
    bytes: usize,
}

impl Size {
    fn of<W: Writer>(commit: &Commit) -> Self {
        let lines = commit.append.iter().map(|append| append.lines.len());
        let keys = commit.records.iter().map(|change| change.key.len());
        let values = puts(commit).map(|record| record.value.len());
        let blobs = commit.blobs.iter().map(|blob| blob.bytes().len());
        Self { parts: W::parts(commit), bytes: lines.chain(keys).chain(values).chain(blobs).sum() }
    }

    fn plus(self, other: Self) -> Self {
        Self { parts: self.parts + other.parts, bytes: self.bytes + other.bytes }
    }

    fn fits<W: Writer>(self) -> bool {
        self.parts <= W::PARTS_MAX && self.bytes <= BYTES_MAX
    }
}

impl<W: Writer> Queue<W> {
    pub fn new(place: Place, writer: W) -> Arc<Self> {
        Arc::new(Self { place, writer: Arc::new(AsyncMutex::new(writer)), state: Mutex::default() })
    }

    pub async fn commit(self: &Arc<Self>, commit: Arc<Commit>) -> Outcome {
        self.check_range(&commit)?;
        let mut answer = self.submit(commit)?;
        let outcome = poll_fn(|context| self.poll(&mut answer, context)).await;
        outcome.unwrap_or_else(|| {
            Err(self.place.uncertain("the tokio runtime shut down; submit it again from one that is running"))
        })
    }

    /// Refuses new commits, waits for those already submitted, and gives the writer to be closed.
    pub async fn close(self: &Arc<Self>, runtime: &Handle) -> AsyncMutexGuard<'_, W> {
        let (reply, drained) = oneshot::channel();
        let task = {
            let mut state = self.lock();
            state.closed = true;
            state.closers.push(reply);
            self.call_task(&mut state)
        };
        if let Some(task) = task {
            runtime.spawn(task);
        }
        let _ = drained.await;
        self.writer.lock().await
    }

    /// Refuses numbers that a database's signed integers would store as something else.
    fn check_range(&self, commit: &Commit) -> Outcome {
        let counts = commit.append.iter().map(|append| append.head.count);
        let versions = puts(commit).map(|record| record.version);
        match counts.chain(versions).find(|number| !(1..=i64::MAX.cast_unsigned()).contains(number)) {
            Some(number) => {
                Err(self.place.unwritten(format!("{number} cannot be a version or a count; use 1 to {}", i64::MAX)))
            }
            None => Ok(()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(self: &Arc<Self>, commit: Arc<Commit>) -> Result<oneshot::Receiver<Outcome>, StoreError> {
        let (size, (reply, answer)) = (Size::of::<W>(&commit), oneshot::channel());
        let mut state = self.lock();
        if state.closed {
            return Err(self.place.unwritten(CLOSED));
        }
        if matches!(state.turn, Turn::Free)
            && size.fits::<W>()
            && let Ok(mut writer) = Arc::clone(&self.writer).try_lock_owned()
            && writer.is_settled()
        {
            let write = Box::pin(async move { writer.write(&[commit]).await.pop() });
            state.turn = Turn::Caller(Lone { write, reply });
            return Ok(answer);
        }
        let runtime = Handle::try_current().map_err(|_| self.place.unwritten(NO_RUNTIME))?;
        state.waiting.push_back(Waiting { commit, size, reply });
        let task = self.call_task(&mut state);
        // A runtime that is shutting down drops the task at once, and that takes the lock.
        drop(state);
        if let Some(task) = task {
            runtime.spawn(task);
        }
        Ok(answer)
    }

    /// Gives `None` if the task was dropped before it answered.
    fn poll(&self, answer: &mut oneshot::Receiver<Outcome>, context: &mut Context<'_>) -> Poll<Option<Outcome>> {
        // The task answers all that it took on before it frees the turn. So while this lock is held,
        // a caller that has no answer yet and finds a lone write has found its own.
        let mut state = self.lock();
        match answer.try_recv() {
            Err(TryRecvError::Empty) => {}
            answered => return Poll::Ready(answered.ok()),
        }
        if let Turn::Caller(lone) = &mut state.turn
            && let Poll::Ready(outcome) = lone.write.as_mut().poll(context)
        {
            // Closed first, or dropping the other end would wake this caller for nothing.
            answer.close();
            state.turn = Turn::Free;
            return Poll::Ready(outcome);
        }
        Pin::new(answer).poll(context).map(Result::ok)
    }

    /// Gives the turn to the task, and returns that task unless it is running already.
    fn call_task(self: &Arc<Self>, state: &mut State) -> Option<impl Future<Output = ()> + use<W>> {
        let lone = match mem::replace(&mut state.turn, Turn::Task) {
            Turn::Task => return None,
            Turn::Free => None,
            Turn::Caller(lone) => Some(lone),
        };
        Some(Task { queue: Arc::clone(self), lone, replies: Vec::new(), finished: false }.run())
    }
}

impl<W> fmt::Debug for Queue<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("place", &self.place).finish_non_exhaustive()
    }
}

/// Holds the turn. It frees it when dropped, so that a store outlives the runtime that it was used on.
struct Task<W: Writer> {
    queue: Arc<Queue<W>>,
    lone: Option<Lone>,
    /// For the batch that is being written.
    replies: Vec<oneshot::Sender<Outcome>>,
    finished: bool,
}

impl<W: Writer> Task<W> {
    async fn run(mut self) {
        if let Some(lone) = &mut self.lone
            && let Some(outcome) = lone.write.as_mut().await
            && let Some(lone) = self.lone.take()
        {
            // Here and below, the caller may have gone.
            let _ = lone.reply.send(outcome);
        }
        while let Some(batch) = self.next_batch() {
            let outcomes = self.queue.writer.lock().await.write(&batch).await;
            for (reply, outcome) in self.replies.drain(..).zip(outcomes) {
                let _ = reply.send(outcome);
            }
        }
    }

    /// Frees the turn if nothing waits, under the same lock, so that no commit is left behind.
    fn next_batch(&mut self) -> Option<Vec<Arc<Commit>>> {
        let mut state = self.queue.lock();
        let (mut batch, mut size) = (Vec::new(), Size::default());
        while let Some(next) = state.waiting.pop_front_if(|next| batch.is_empty() || size.plus(next.size).fits::<W>()) {
            size = size.plus(next.size);
            batch.push(next.commit);
            self.replies.push(next.reply);
        }
        if batch.is_empty() {
            state.free();
            self.finished = true;
            return None;
        }
        Some(batch)
    }
}

impl<W: Writer> Drop for Task<W> {
    fn drop(&mut self) {
        if !self.finished {
            self.lone = None;
            self.replies.clear();
            self.queue.lock().free();
        }
    }
}

impl State {
    fn free(&mut self) {
        self.waiting.clear();
        self.closers.clear();
        self.turn = Turn::Free;
    }
}
