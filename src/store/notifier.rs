//! Hands the news of a commit to all who listen in this process.

use std::fmt;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use belay_core::SessionId;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt as _};
use tokio::sync::broadcast::{self, error::RecvError};

/// How many notifications a listener may fall behind by. It then misses the older ones.
const BACKLOG_MAX: usize = 1_024;

/// A hint that there is something new to read.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Notification {
    /// This session has had a commit.
    Commit(SessionId),
    /// Notifications may have been lost, so any session may have had one.
    Missed,
}

/// The stream that [`Store::listen`](super::Store::listen) gives. A [`Notifier`] makes it.
#[must_use = "a stream does nothing until it is polled"]
pub struct Notifications {
    stream: BoxStream<'static, Notification>,
    /// Whoever waits may then poll less often.
    pub(crate) covers_all_processes: bool,
}

/// Passes each notification to all its listeners, for a store that implements [`Store::listen`](super::Store::listen).
/// It costs nothing until someone listens.
#[derive(Debug, Default)]
pub struct Notifier(OnceLock<broadcast::Sender<Notification>>);

impl Notifier {
    /// Tells the listeners that a session has had a commit. It never waits.
    pub fn notify(&self, session: &SessionId) {
        self.send(|| Notification::Commit(session.clone()));
    }

    /// Tells the listeners that commits may have gone unreported, as while a connection was lost. It never waits.
    pub fn notify_missed(&self) {
        self.send(|| Notification::Missed);
    }

    /// Starts to listen. The stream ends when the notifier is dropped.
    pub fn listen(&self) -> Notifications {
        let receiver = self.0.get_or_init(|| broadcast::channel(BACKLOG_MAX).0).subscribe();
        let next = |mut receiver: broadcast::Receiver<Notification>| async move {
            match receiver.recv().await {
                Ok(notification) => Some((notification, receiver)),
                Err(RecvError::Lagged(_)) => Some((Notification::Missed, receiver)),
                Err(RecvError::Closed) => None,
            }
        };
        Notifications { stream: stream::unfold(receiver, next).fuse().boxed(), covers_all_processes: true }
    }

    /// Does what [`Notifier::listen`] does, for a store that other processes write to without notifying this one. Whoever
    /// waits then polls as often as with no notifications.
    pub fn listen_in_process(&self) -> Notifications {
        Notifications { covers_all_processes: false, ..self.listen() }
    }

    fn send(&self, notification: impl FnOnce() -> Notification) {
        if let Some(sender) = self.0.get() {
            // The only error is that nobody listens any more.
            sender.send(notification()).ok();
        }
    }
}

impl Stream for Notifications {
    type Item = Notification;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Notification>> {
        self.stream.poll_next_unpin(context)
    }
}

impl fmt::Debug for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifications").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_that_falls_behind_is_told_so() {
        let notifier = Notifier::default();
        let mut notifications = notifier.listen();
        let session: SessionId = "s".parse().unwrap();
        for _ in 0..=BACKLOG_MAX {
            notifier.notify(&session);
        }
        assert_eq!(notifications.next().await, Some(Notification::Missed));
        assert_eq!(notifications.next().await, Some(Notification::Commit(session)));
    }
}
