//! Wakes those who wait for a commit: at once for one of this governor's, and through the store for another's.

use std::time::Duration;

use belay_core::SessionId;
use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};

use crate::Store;
use crate::store::{Notification, Notifications, Notifier};
use crate::timeout::within;

/// Whoever waits goes on without the store's notifications, if it takes longer than this to get them.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct News {
    all: Notifier,
    awaited: Notifier,
}

pub(crate) struct Listener {
    pub(crate) notifications: BoxStream<'static, Notification>,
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
        let hears_store = others.as_ref().is_some_and(|others| others.covers_all_processes);
        // A stream that has ended must not wake anyone over and over.
        let notifications = stream::select(own, stream::iter(others).flatten()).chain(stream::pending()).boxed();
        Self { notifications, hears_store }
    }

    /// Sleeps until a session may have had a commit, and at most for `pause`.
    pub(crate) async fn sleep(&mut self, session: &SessionId, pause: Duration) {
        let is_for_another = |heard| matches!(heard, Notification::Commit(other) if other != *session);
        let hearing = async { while self.notifications.next().await.is_some_and(is_for_another) {} };
        within(pause, hearing).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use belay_core::search::Query;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::store::{Commit, Digest, Listed, Page, Record, StoreError};
    use crate::watch::EventKind;
    use crate::{Call, ContractSet, Governor, MemoryStore, Outcome, Principal, Tools, Value, json};

    /// A store that offers notifications, and sends only those that a test does.
    struct Pooled(MemoryStore, Arc<Notifier>, fn(&Notifier) -> Notifications);

    #[async_trait::async_trait]
    impl Store for Pooled {
        async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
            self.0.commit(commit).await
        }
        async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
            self.0.events(session, after, limit).await
        }
        async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
            self.0.record(key).await
        }
        async fn scan(
            &self,
            prefix: &str,
            after: Option<&str>,
            max: usize,
        ) -> Result<Vec<(String, Record)>, StoreError> {
            self.0.scan(prefix, after, max).await
        }
        async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
            self.0.blob(digest).await
        }
        async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
            self.0.sessions(after, limit).await
        }
        async fn listen(&self) -> Option<Notifications> {
            Some(self.2(&self.1))
        }
    }

    /// Returns by how many milliseconds of tokio's paused clock a wait and a watch lag behind another governor's
    /// decision, which comes 100 ms after both have begun.
    async fn lags(listen: fn(&Notifier) -> Notifications, notify: fn(&Notifier, &SessionId)) -> (u128, u128) {
        let (store, notifier) = (MemoryStore::new(), Arc::new(Notifier::default()));
        let governor = || {
            let contract = "{ belay_contract: '0.2', tool: wire, reversibility: irreversible, effects: [] }";
            let builder = Governor::builder().contracts(ContractSet::from_yaml(contract).unwrap());
            let tools = Tools::new().mutation("wire", |_: Value| async { Ok(()) });
            builder.transport(tools).store(Pooled(store.clone(), notifier.clone(), listen)).build().unwrap()
        };
        let [here, there] = [governor(), governor()].map(|it| (it.operator(Principal::new("dana").unwrap()), it));
        let session = here.1.start(Principal::new("bot").unwrap()).await.unwrap();
        let Outcome::Pending(pending) = session.govern(Call::new("wire", json!({}))).await.unwrap() else { panic!() };
        let mut watch = here.0.watch(Query::new(), None);

        let waiting = async { session.wait(&pending.approval).await.map(|_| Instant::now()).unwrap() };
        let watching = async {
            while !matches!(watch.next().await.unwrap().kind, EventKind::ApprovalDecided { .. }) {}
            Instant::now()
        };
        let deciding = async {
            sleep(Duration::from_millis(100)).await;
            there.0.approve(&pending.approval).await.unwrap();
            notify(&notifier, session.id());
            Instant::now()
        };
        let (waited, watched, decided) = tokio::join!(waiting, watching, deciding);
        ((waited - decided).as_millis(), (watched - decided).as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn a_notification_or_word_of_a_missed_one_wakes_a_wait_and_a_watch() {
        assert_eq!(lags(Notifier::listen, Notifier::notify).await, (0, 0));
        assert_eq!(lags(Notifier::listen, |notifier, _| notifier.notify_missed()).await, (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn polling_stands_behind_notifications_that_never_come() {
        assert_eq!(lags(Notifier::listen, |_, _| ()).await, (1_900, 900));
    }

    #[tokio::test(start_paused = true)]
    async fn notifications_of_this_process_alone_do_not_slow_the_polling() {
        let (waited, _) = lags(Notifier::listen_in_process, |_, _| ()).await;
        assert!(waited <= 250, "{waited}");
    }
}
