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
use std::mem;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use belay::store::{Commit, StoreError};
use tokio::runtime::Handle;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::fault;
use crate::write::{Size, Writer};

type Outcome = Result<(), StoreError>;

pub(crate) struct Queue {
    path: Arc<Path>,
    writer: Arc<AsyncMutex<Writer>>,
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

impl Queue {
    pub(crate) fn new(path: Arc<Path>, writer: Writer) -> Arc<Self> {
        Arc::new(Self { path, writer: Arc::new(AsyncMutex::new(writer)), state: Mutex::default() })
    }

    pub(crate) async fn commit(self: &Arc<Self>, commit: Arc<Commit>) -> Outcome {
        let mut answer = self.submit(commit)?;
        let outcome = poll_fn(|context| self.poll(&mut answer, context)).await;
        outcome.unwrap_or_else(|| {
            Err(fault::uncertain(&self.path, "the tokio runtime shut down; submit it again from one that is running"))
        })
    }

    /// Refuses new commits, waits for those already submitted, and closes the writer.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<(), sqlx::Error> {
        let runtime = Handle::try_current().map_err(|error| sqlx::Error::Configuration(error.into()))?;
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
        self.writer.lock().await.close().await
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(self: &Arc<Self>, commit: Arc<Commit>) -> Result<oneshot::Receiver<Outcome>, StoreError> {
        let (size, (reply, answer)) = (Size::of(&commit), oneshot::channel());
        let mut state = self.lock();
        if state.closed {
            return Err(fault::unwritten(&self.path, fault::CLOSED));
        }
        if matches!(state.turn, Turn::Free)
            && size.fits()
            && let Ok(mut writer) = Arc::clone(&self.writer).try_lock_owned()
            && writer.is_settled()
        {
            let write = Box::pin(async move { writer.write(&[commit]).await.pop() });
            state.turn = Turn::Caller(Lone { write, reply });
            return Ok(answer);
        }
        let runtime = Handle::try_current().map_err(|_| fault::unwritten(&self.path, fault::NO_RUNTIME))?;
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
    fn call_task(self: &Arc<Self>, state: &mut State) -> Option<impl Future<Output = ()> + use<>> {
        let lone = match mem::replace(&mut state.turn, Turn::Task) {
            Turn::Task => return None,
            Turn::Free => None,
            Turn::Caller(lone) => Some(lone),
        };
        Some(Task { queue: Arc::clone(self), lone, replies: Vec::new(), finished: false }.run())
    }
}

/// Holds the turn. It frees it when dropped, so that a store outlives the runtime that it was used on.
struct Task {
    queue: Arc<Queue>,
    lone: Option<Lone>,
    /// For the batch that is being written.
    replies: Vec<oneshot::Sender<Outcome>>,
    finished: bool,
}

impl Task {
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
        while let Some(next) = state.waiting.pop_front_if(|next| batch.is_empty() || size.plus(next.size).fits()) {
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

impl Drop for Task {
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
