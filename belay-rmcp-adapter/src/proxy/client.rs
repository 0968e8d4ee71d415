//! A client and its requests, as the relay sees them over stdio and HTTP alike.

use std::sync::Mutex;

use belay::Principal;
use tokio_util::sync::CancellationToken;

use super::client_subscriptions::{ClientSubscriptions, NotificationSink};
use crate::input::{Asker, Offers, Reply};
use crate::protocol::{Object, hop, lock, unique_number};

/// What the proxy keeps of one client: a stdio connection, a legacy HTTP session, or one modern HTTP request.
pub(super) struct ClientState {
    pub(super) id: u64,
    pub(super) subscriptions: ClientSubscriptions,
    /// What a legacy client declared in `initialize`.
    pub(super) offers: Mutex<Offers>,
    /// Reaches the client outside any request. Only a client on stdio has one.
    pub(super) asker: Option<Asker>,
}

/// One request from a client.
pub(super) struct Incoming {
    pub(super) method: String,
    pub(super) params: Object,
    pub(super) meta: Object,
    pub(super) is_modern: bool,
    /// What its client can be asked during it.
    pub(super) offers: Offers,
    /// Who sent it, if the request was authenticated.
    pub(super) principal: Option<Principal>,
    pub(super) cancelled: CancellationToken,
    /// Cancelled once the client has stopped waiting for the answer, even if it has not cancelled the request.
    pub(super) client_left: CancellationToken,
}

/// Sends to the client of one request.
pub(super) trait ClientSink: NotificationSink {
    /// Makes a request of a legacy client. Dropping the future cancels the request.
    fn request(&self, method: String, params: Object) -> impl Future<Output = Reply> + Send;
}

impl ClientState {
    pub(super) fn new(asker: Option<Asker>) -> Self {
        Self { id: unique_number(), subscriptions: ClientSubscriptions::default(), offers: Mutex::default(), asker }
    }

    /// Returns what the client can be asked during a request with this `_meta`.
    pub(super) fn offers(&self, is_modern: bool, meta: &Object) -> Offers {
        match meta.get(hop::CAPABILITIES).filter(|_| is_modern) {
            Some(capabilities) => Offers::of(capabilities),
            None => lock(&self.offers).clone(),
        }
    }
}
