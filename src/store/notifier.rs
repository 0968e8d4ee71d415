//! Hands the news of a commit to all who listen in this process.

use std::sync::OnceLock;

use belay_core::SessionId;
use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};
use tokio::sync::broadcast::{self, error::RecvError};

/// How many notifications a listener may fall behind by. It then misses the older ones.
const BACKLOG_MAX: usize = 1_024;

/// The sessions that have had a commit, as [`Store::listen`](super::Store::listen) gives them.
pub type Notifications = BoxStream<'static, SessionId>;

/// Passes each notification to all its listeners, for a store that implements [`Store::listen`](super::Store::listen).
/// It costs nothing until someone listens.
#[derive(Debug, Default)]
pub struct Notifier(OnceLock<broadcast::Sender<SessionId>>);

impl Notifier {
    /// Tells the listeners that a session has had a commit. It never waits.
    pub fn notify(&self, session: &SessionId) {
        if let Some(sender) = self.0.get() {
            // The only error is that nobody listens any more.
            sender.send(session.clone()).ok();
        }
    }

    /// Starts to listen. The stream ends when the notifier is dropped.
    pub fn listen(&self) -> Notifications {
        let receiver = self.0.get_or_init(|| broadcast::channel(BACKLOG_MAX).0).subscribe();
        let next = |mut receiver: broadcast::Receiver<SessionId>| async move {
            loop {
                match receiver.recv().await {
                    Ok(session) => return Some((session, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        };
        stream::unfold(receiver, next).boxed()
    }
}
