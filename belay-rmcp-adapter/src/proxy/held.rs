//! Keeps work that a client will come back to, under a handle that cannot be guessed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::Principal;
use belay::exact::Json;
use rmcp::ErrorData;
use tokio_util::task::AbortOnDropHandle;

use super::client::{ClientState, Incoming};
use super::limits::REQUESTS_MAX;
use super::token::Token;
use crate::protocol::{SESSION, lock};

/// How many entries one authenticated caller may have.
const PER_CALLER_MAX: usize = 64;

/// Who may come back to an entry.
#[derive(Clone, PartialEq)]
pub(super) struct Holder {
    principal: Option<Principal>,
    session: Option<Json>,
    /// A legacy client. A modern one has no identity beyond its credentials.
    client: Option<u64>,
}

pub(super) struct Held<T> {
    entries: Arc<Mutex<HashMap<String, Entry<T>>>>,
    lifetime: Duration,
}

struct Entry<T> {
    holder: Holder,
    value: T,
    _expiry: AbortOnDropHandle<()>,
}

impl Holder {
    pub(super) fn of(request: &Incoming, client: &ClientState) -> Self {
        let session = request.meta.get(SESSION).filter(|_| request.principal.is_some()).cloned();
        Self { principal: request.principal.clone(), session, client: (!request.is_modern).then_some(client.id) }
    }
}

impl<T: Send + 'static> Held<T> {
    pub(super) fn new(lifetime: Duration) -> Self {
        Self { entries: Arc::default(), lifetime }
    }

    /// Keeps what `make` gives for a new handle, and returns the handle. `make` is not called if there is no room.
    pub(super) fn insert(&self, holder: Holder, make: impl FnOnce(&str) -> T) -> Result<String, ErrorData> {
        let token = Token::random().map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let handle = token.secret().to_owned();
        let mut entries = lock(&self.entries);
        let own =
            entries.values().filter(|entry| holder.principal.is_some() && entry.holder.principal == holder.principal);
        if entries.len() >= REQUESTS_MAX || own.count() >= PER_CALLER_MAX {
            let message = "too many calls are kept for their clients; the ledger says whether this one ran";
            return Err(ErrorData::internal_error(message, None));
        }
        let all = Arc::downgrade(&self.entries);
        let expiring = handle.clone();
        let expired = tokio::time::sleep(self.lifetime);
        let expiry = tokio::spawn(async move {
            expired.await;
            drop(all.upgrade().and_then(|all| lock(&all).remove(&expiring)));
        });
        entries.insert(handle.clone(), Entry { holder, value: make(&handle), _expiry: AbortOnDropHandle::new(expiry) });
        Ok(handle)
    }

    /// Takes an entry out, if it is the holder's and `fits`.
    pub(super) fn take(&self, handle: &str, holder: &Holder, fits: impl FnOnce(&T) -> bool) -> Option<T> {
        let mut entries = lock(&self.entries);
        entries.get(handle).filter(|entry| entry.holder == *holder && fits(&entry.value))?;
        Some(entries.remove(handle)?.value)
    }

    pub(super) fn clear(&self) {
        lock(&self.entries).clear();
    }
}

impl<T: Clone> Held<T> {
    pub(super) fn get(&self, handle: &str, holder: &Holder) -> Option<T> {
        Some(lock(&self.entries).get(handle).filter(|entry| entry.holder == *holder)?.value.clone())
    }

    pub(super) fn all_of(&self, holder: &Holder) -> Vec<T> {
        lock(&self.entries).values().filter(|entry| entry.holder == *holder).map(|entry| entry.value.clone()).collect()
    }
}
