//! Groups concurrent commits into batches, so that they share a transaction and a sync.
//!
//! A commit that finds the writer free starts at once, with no timer and no task. Those that arrive
//! meanwhile queue up, and one task writes them batch by batch until none is left.
//!
//! No commit may depend on another caller, who can drop its future or just stop polling it. So the future that writes a
//! lone commit is kept in the queue, and its caller only polls it there. The next commit to arrive hands that future to
//! the task. The write is a single statement, so it holds no database lock while nobody polls it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, mem};

use belay_core::store::{Commit, StoreError};
use tokio::runtime::Handle;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard, oneshot};

use super::errors::{CLOSED, Location, NO_RUNTIME};
use super::purge::written_records;

/// The most bytes in a batch. A larger commit is a batch of its own.
const BYTES_MAX: usize = 4 << 20;

type CommitResult = Result<(), StoreError>;

/// The one connection through which a store writes. A [`Queue`] gives it one batch of commits at a time.
pub trait Writer: Send + 'static {
    /// The most [parts](Writer::parts) in a batch. A commit with more is a batch of its own, and must still be written.
    const PARTS_MAX: usize;

    /// Says how large a commit is, in whatever unit limits a batch on this database, such as rows or locks.
    fn parts(commit: &Commit) -> usize;

    /// Says whether [`Writer::write`] would now send a lone commit of at most [`Writer::PARTS_MAX`] parts and no
    /// removal as a single statement that commits by itself.
    ///
    /// If so, the queue saves a task and lets the caller poll the write. That caller may stop polling, so return
    /// `false` if the write would open a transaction or connect first. `false` is always safe.
    fn can_write_in_one_statement(&self) -> bool;

    /// Writes commits as if they ran one after another, durably, and returns one result for each, in order.
    ///
    /// Each commit is all or nothing, and has the errors of [`Store::commit`](crate::Store::commit). A commit that
    /// conflicts must not fail the others. The queue drops this future only if the runtime shuts down or the queue
    /// itself is dropped.
    fn write(&mut self, commits: &[Arc<Commit>]) -> impl Future<Output = Vec<Result<(), StoreError>>> + Send;
}

/// Takes commits from any number of callers to one [`Writer`], in batches.
///
/// A commit that finds the writer idle starts at once. Those that arrive meanwhile are written together as the next
/// batch, of at most [`Writer::PARTS_MAX`] parts and 4 MiB.
pub struct Queue<W> {
    location: Location,
    writer: Arc<AsyncMutex<W>>,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    polled_by: PolledBy,
    /// Empty unless the task is running.
    waiting: VecDeque<QueuedCommit>,
    /// One for each caller of `close`. The task drops these when it ends for any reason, which wakes those callers.
    closers: Vec<oneshot::Sender<()>>,
    closed: bool,
}

/// Who polls the writer's future.
#[derive(Default)]
enum PolledBy {
    #[default]
    Nobody,
    Caller(LoneWrite),
    Task,
}

/// The write of a commit that found the writer idle.
struct LoneWrite {
    write: Pin<Box<dyn Future<Output = Option<CommitResult>> + Send>>,
    /// Used only if the task takes over.
    reply: oneshot::Sender<CommitResult>,
}

struct QueuedCommit {
    commit: Arc<Commit>,
    size: BatchSize,
    reply: oneshot::Sender<CommitResult>,
}

/// How much of a batch some commits take up.
#[derive(Clone, Copy, Default)]
struct BatchSize {
    parts: usize,
    bytes: usize,
}

impl BatchSize {
    fn of<W: Writer>(commit: &Commit) -> Self {
        let lines = commit.append.as_ref().map_or(0, |append| append.lines.len());
        let keys = commit.records.iter().map(|change| change.key.len());
        let values = written_records(commit).map(|record| record.value.len());
        let blobs = commit.blobs.iter().map(|blob| blob.bytes().len());
        Self { parts: W::parts(commit), bytes: lines + keys.chain(values).chain(blobs).sum::<usize>() }
    }

    fn plus(self, other: Self) -> Self {
        Self { parts: self.parts + other.parts, bytes: self.bytes + other.bytes }
    }

    fn fits<W: Writer>(self) -> bool {
        self.parts <= W::PARTS_MAX && self.bytes <= BYTES_MAX
    }
}

impl<W: Writer> Queue<W> {
    /// Makes an idle queue. `location` names the ledger in its errors.
    pub fn new(location: Location, writer: W) -> Arc<Self> {
        Arc::new(Self { location, writer: Arc::new(AsyncMutex::new(writer)), state: Mutex::default() })
    }

    /// Has the writer write a commit, and waits for the result. This is all that `Store::commit` needs to do.
    ///
    /// If the future is dropped, the commit may still be written, and no other commit is held up.
    ///
    /// # Errors
    /// The writer's error for this commit. Also [`StoreError::Failed`] if the queue is closed, if it needs a tokio
    /// runtime and there is none, or if a new count or version is not from 1 to `i64::MAX`; and
    /// [`StoreError::Uncertain`] if the runtime shuts down first.
    pub async fn commit(self: &Arc<Self>, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.check_range(&commit)?;
        let mut answer = self.submit(commit)?;
        let result = poll_fn(|context| self.poll(&mut answer, context)).await;
        result.unwrap_or_else(|| {
            Err(self.location.uncertain("the tokio runtime shut down; submit it again from one that is running"))
        })
    }

    /// Refuses new commits, waits for those already submitted, and returns the writer, so that the store can close
    /// its connection. It may be called again. If the future is dropped, the queue stays closed and the commits go on.
    pub async fn close(self: &Arc<Self>, runtime: &Handle) -> AsyncMutexGuard<'_, W> {
        let (reply, drained) = oneshot::channel();
        let task = {
            let mut state = self.lock();
            state.closed = true;
            state.closers.push(reply);
            self.hand_to_task(&mut state)
        };
        if let Some(task) = task {
            runtime.spawn(task);
        }
        let _ = drained.await;
        self.writer.lock().await
    }

    /// Refuses numbers that a database's signed integers would store as something else.
    fn check_range(&self, commit: &Commit) -> CommitResult {
        let check = |number: u64| {
            if (1..=i64::MAX.cast_unsigned()).contains(&number) {
                return Ok(());
            }
            Err(self.location.write_failed(format!("{number} cannot be a version or a count; use 1 to {}", i64::MAX)))
        };
        if let Some(append) = &commit.append {
            check(append.head.count)?;
        }
        for record in written_records(commit) {
            check(record.version)?;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(self: &Arc<Self>, commit: Arc<Commit>) -> Result<oneshot::Receiver<CommitResult>, StoreError> {
        let size = BatchSize::of::<W>(&commit);
        let (reply, answer) = oneshot::channel();
        let mut state = self.lock();
        if state.closed {
            return Err(self.location.write_failed(CLOSED));
        }
        if matches!(state.polled_by, PolledBy::Nobody)
            && size.fits::<W>()
            && commit.removal.is_none()
            && let Ok(mut writer) = Arc::clone(&self.writer).try_lock_owned()
            && writer.can_write_in_one_statement()
        {
            let write = Box::pin(async move { writer.write(&[commit]).await.pop() });
            state.polled_by = PolledBy::Caller(LoneWrite { write, reply });
            return Ok(answer);
        }
        let runtime = Handle::try_current().map_err(|_| self.location.write_failed(NO_RUNTIME))?;
        state.waiting.push_back(QueuedCommit { commit, size, reply });
        let task = self.hand_to_task(&mut state);
        // A runtime that is shutting down drops the task at once, and the task's `drop` locks the state.
        drop(state);
        if let Some(task) = task {
            runtime.spawn(task);
        }
        Ok(answer)
    }

    /// Gives `None` if the task was dropped before it answered.
    fn poll(
        &self,
        answer: &mut oneshot::Receiver<CommitResult>,
        context: &mut Context<'_>,
    ) -> Poll<Option<CommitResult>> {
        // The task answers all of its commits before it marks the writer idle. So under this lock, if the caller has no
        // answer yet and there is a lone write, that write is the caller's own.
        let mut state = self.lock();
        match answer.try_recv() {
            Err(TryRecvError::Empty) => {}
            answered => return Poll::Ready(answered.ok()),
        }
        if let PolledBy::Caller(lone) = &mut state.polled_by
            && let Poll::Ready(result) = lone.write.as_mut().poll(context)
        {
            // The receiver is closed first, or dropping the sender would wake this caller for nothing.
            answer.close();
            state.polled_by = PolledBy::Nobody;
            return Poll::Ready(result);
        }
        Pin::new(answer).poll(context).map(Result::ok)
    }

    /// Makes the task responsible for all writes. Returns the task to spawn, or `None` if it is running already.
    fn hand_to_task(self: &Arc<Self>, state: &mut QueueState) -> Option<impl Future<Output = ()> + use<W>> {
        let lone = match mem::replace(&mut state.polled_by, PolledBy::Task) {
            PolledBy::Task => return None,
            PolledBy::Nobody => None,
            PolledBy::Caller(lone) => Some(lone),
        };
        Some(WriterTask { queue: Arc::clone(self), lone, replies: Vec::new(), finished: false }.run())
    }
}

impl<W> fmt::Debug for Queue<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("location", &self.location).finish_non_exhaustive()
    }
}

/// Writes batches until the queue is empty. If its runtime drops it midway, it marks the writer idle, so that the store
/// can still be used on another runtime.
struct WriterTask<W: Writer> {
    queue: Arc<Queue<W>>,
    lone: Option<LoneWrite>,
    /// One for each commit of the batch that is being written.
    replies: Vec<oneshot::Sender<CommitResult>>,
    finished: bool,
}

impl<W: Writer> WriterTask<W> {
    async fn run(mut self) {
        if let Some(lone) = &mut self.lone
            && let Some(result) = lone.write.as_mut().await
            && let Some(lone) = self.lone.take()
        {
            // Here and below, sending fails if the caller has dropped its future, and that does no harm.
            let _ = lone.reply.send(result);
        }
        while let Some(batch) = self.next_batch() {
            let results = self.queue.writer.lock().await.write(&batch).await;
            for (reply, result) in self.replies.drain(..).zip(results) {
                let _ = reply.send(result);
            }
        }
    }

    /// Takes the next batch. If the queue is empty, it marks the writer idle under the same lock, so that no commit can
    /// arrive in between and be left with no task.
    fn next_batch(&mut self) -> Option<Vec<Arc<Commit>>> {
        let mut state = self.queue.lock();
        let mut batch = Vec::new();
        let mut size = BatchSize::default();
        while let Some(next) = state.waiting.pop_front_if(|next| batch.is_empty() || size.plus(next.size).fits::<W>()) {
            size = size.plus(next.size);
            batch.push(next.commit);
            self.replies.push(next.reply);
        }
        if batch.is_empty() {
            state.set_idle();
            self.finished = true;
            return None;
        }
        Some(batch)
    }
}

impl<W: Writer> Drop for WriterTask<W> {
    fn drop(&mut self) {
        if !self.finished {
            self.lone = None;
            self.replies.clear();
            self.queue.lock().set_idle();
        }
    }
}

impl QueueState {
    fn set_idle(&mut self) {
        self.waiting.clear();
        self.closers.clear();
        self.polled_by = PolledBy::Nobody;
    }
}
