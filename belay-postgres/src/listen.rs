//! Hears of awaited commits through `LISTEN`, on one connection that all of a store's listeners share.
//!
//! A notification is only a hint. So a failure here is nobody's error: the connection is made again, and the listeners
//! are told that they may have missed something.

use std::mem;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay::store::{Notifications, Notifier};
use futures_util::future::{Either, select};
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Executor as _, PgPool};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::address::Address;
use crate::connection::{CONNECT_TIMEOUT, SETTINGS, within};

/// A connection that has been silent for this long is pinged, since one that the network has dropped is silent too.
const SILENCE_MAX: Duration = Duration::from_secs(30);
const BACKOFF_MIN: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(10);

/// Starts the task that listens when it is first needed.
pub(crate) struct Listener {
    address: Arc<Address>,
    state: Mutex<State>,
}

enum State {
    Idle,
    Running(Running),
    Closed,
}

struct Running {
    notifier: Arc<Notifier>,
    has_tried: watch::Receiver<bool>,
    /// The task ends when this is dropped.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// The task, which passes the server's notifications to the notifier.
struct Relay {
    address: Arc<Address>,
    notifier: Arc<Notifier>,
    /// Set once the first try to listen has succeeded or failed.
    has_tried: watch::Sender<bool>,
    backoff: Duration,
}

impl Listener {
    pub(crate) fn new(address: Arc<Address>) -> Self {
        Self { address, state: Mutex::new(State::Idle) }
    }

    /// Waits for the first try to listen, so that a commit after this returns is either heard or reported as missed.
    pub(crate) async fn listen(&self) -> Option<Notifications> {
        let (notifications, mut has_tried) = self.subscribe()?;
        has_tried.wait_for(|has_tried| *has_tried).await.ok()?;
        Some(notifications)
    }

    pub(crate) async fn close(&self) {
        let state = mem::replace(&mut *self.lock(), State::Closed);
        if let State::Running(Running { stop, task, .. }) = state {
            drop(stop);
            // An error means that the task has ended with its runtime.
            let _ = task.await;
        }
    }

    fn subscribe(&self) -> Option<(Notifications, watch::Receiver<bool>)> {
        let runtime = Handle::try_current().ok()?;
        let mut state = self.lock();
        let needs_task = match &*state {
            State::Idle => true,
            // A store can outlive the runtime on which it first listened.
            State::Running(running) => running.task.is_finished(),
            State::Closed => false,
        };
        if needs_task {
            *state = State::Running(Relay::start(Arc::clone(&self.address), &runtime));
        }
        let State::Running(running) = &*state else { return None };
        Some((running.notifier.listen(), running.has_tried.clone()))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Relay {
    fn start(address: Arc<Address>, runtime: &Handle) -> Running {
        let notifier = Arc::new(Notifier::default());
        let (tried, has_tried) = watch::channel(false);
        let (stop, stopped) = oneshot::channel();
        let relay = Self { address, notifier: Arc::clone(&notifier), has_tried: tried, backoff: BACKOFF_MIN };
        Running { notifier, has_tried, stop, task: runtime.spawn(relay.run(stopped)) }
    }

    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        loop {
            // sqlx listens only through a pool. Each try has its own, since a dead connection may never be given back.
            let options = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
            let pool = options.connect_lazy_with(self.address.options.clone());
            let is_stopped = matches!(select(&mut stopped, pin!(self.relay(&pool))).await, Either::Left(_));
            self.has_tried.send_replace(true);
            // Nothing is lost if closing fails.
            let _ = timeout(CONNECT_TIMEOUT, pool.close()).await;
            if is_stopped || matches!(select(&mut stopped, pin!(sleep(self.backoff))).await, Either::Left(_)) {
                return;
            }
            self.backoff = (self.backoff * 2).min(BACKOFF_MAX);
        }
    }

    /// Connects, and passes notifications on until the connection is lost.
    async fn relay(&mut self, pool: &PgPool) -> Result<(), sqlx::Error> {
        let mut connection = within(CONNECT_TIMEOUT, connect(pool, self.address.channel())).await?;
        self.backoff = BACKOFF_MIN;
        let is_retry = self.has_tried.send_replace(true);
        if is_retry {
            self.notifier.notify_missed();
        }
        loop {
            let Ok(received) = timeout(SILENCE_MAX, connection.try_recv()).await else {
                within(CONNECT_TIMEOUT, (&mut connection).execute("SELECT 1")).await?;
                continue;
            };
            let Some(notification) = received? else { return Ok(()) };
            // Any role may notify any channel, so the payload may be anything.
            if let Ok(session) = notification.payload().parse() {
                self.notifier.notify(&session);
            }
        }
    }
}

async fn connect(pool: &PgPool, channel: String) -> Result<PgListener, sqlx::Error> {
    let mut connection = PgListener::connect_with(pool).await?;
    connection.eager_reconnect(false);
    (&mut connection).execute(SETTINGS).await?;
    connection.listen(&channel).await?;
    Ok(connection)
}
