//! The proxies that stand in front of one server, and what their clients offer it.
//!
//! A legacy server is told the client's capabilities once, in the handshake, which may come before any client has.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::input::{Asker, Offers};
use crate::protocol::lock;

/// How long the first handshake of a server that starts in the background waits to hear of a client. Most servers take
/// longer than this to start, and waiting saves starting them twice.
const CLIENT_WAIT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Audience {
    takes_roots: bool,
    /// Until when a handshake waits for `greeted`.
    patience: Option<Instant>,
    greeted: CancellationToken,
    proxies: Mutex<BTreeMap<u64, Clients>>,
}

/// The clients of one proxy.
#[derive(Default)]
struct Clients {
    offers: Offers,
    /// The way to its client, if it has just one, which takes requests at any time.
    only: Option<Asker>,
}

impl Audience {
    pub(super) fn new(takes_roots: bool, expects_client: bool) -> Self {
        Self { takes_roots, patience: expects_client.then(|| Instant::now() + CLIENT_WAIT), ..Self::default() }
    }

    pub(super) fn join(&self, proxy: u64) {
        lock(&self.proxies).entry(proxy).or_default();
    }

    pub(super) fn leave(&self, proxy: u64) {
        lock(&self.proxies).remove(&proxy);
    }

    pub(super) fn greet(&self, proxy: u64, offers: &Offers, only: Option<&Asker>) {
        if let Some(clients) = lock(&self.proxies).get_mut(&proxy) {
            clients.offers.add(offers);
            clients.only = only.cloned().or(clients.only.take());
        }
        self.greeted.cancel();
    }

    pub(super) async fn wait_for_client(&self) {
        if let Some(patience) = self.patience {
            timeout_at(patience, self.greeted.cancelled()).await.ok();
        }
    }

    /// Returns what a legacy server is to be told. Roots hold for a whole connection, so only a sole client's count.
    pub(super) fn offers(&self) -> Offers {
        let proxies = lock(&self.proxies);
        let mut offers = Offers::default();
        for clients in proxies.values() {
            offers.add(&clients.offers);
        }
        let has_one_client = proxies.len() == 1 && proxies.values().all(|clients| clients.only.is_some());
        if has_one_client { self.permitted(offers) } else { offers.without_roots() }
    }

    pub(super) fn permitted(&self, offers: Offers) -> Offers {
        if self.takes_roots { offers } else { offers.without_roots() }
    }

    /// Returns the way to the server's client, if it has just one.
    pub(super) fn only_client(&self) -> Option<Asker> {
        let proxies = lock(&self.proxies);
        proxies.values().next().filter(|_| proxies.len() == 1)?.only.clone()
    }
}
