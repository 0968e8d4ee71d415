//! Wakes those who wait for a commit: at once for one of this governor's, and through the store for another's.

use std::time::Duration;

use belay_core::SessionId;
use futures_util::{StreamExt as _, stream};

use crate::Store;
use crate::store::{Notifications, Notifier};
use crate::timeout::within;

/// Whoever waits goes on without the store's notifications, if it takes longer than this to get them.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct News {
    all: Notifier,
    awaited: Notifier,
}

pub(crate) struct Listener {
    pub(crate) sessions: Notifications,
    /// The store tells of other processes' awaited commits.
    pub(crate) hears_store: bool,
}

impl News {
    pub(crate) fn publish(&self, session: &SessionId, is_awaited: bool) {
        self.all.notify(session);
        if is_awaited {
            self.awaited.notify(session);
        }
    }

    pub(crate) async fn listen_to_all(&self, store: &dyn Store) -> Listener {
        Listener::new(self.all.listen(), store).await
    }

    pub(crate) async fn listen_to_awaited(&self, store: &dyn Store) -> Listener {
        Listener::new(self.awaited.listen(), store).await
    }
}

impl Listener {
    async fn new(own: Notifications, store: &dyn Store) -> Self {
        let others = within(LISTEN_TIMEOUT, store.listen()).await.flatten();
        let hears_store = others.is_some();
        // A stream that has ended must not wake anyone over and over.
        let sessions = stream::select(own, stream::iter(others).flatten()).chain(stream::pending()).boxed();
        Self { sessions, hears_store }
    }

    /// Sleeps until a session has had a commit, and at most for `pause`.
    pub(crate) async fn sleep(&mut self, session: &SessionId, pause: Duration) {
        let hearing = async { while self.sessions.next().await.is_some_and(|heard| heard != *session) {} };
        within(pause, hearing).await;
    }
}
