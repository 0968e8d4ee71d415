//! The trait that every store implements.

use super::Notifications;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::store::{Commit, Listed, Page, Record, StoreError};
use belay_core::{Digest, Error, SealingKey, SessionId};

/// Keeps events, records and blobs. A store holds bytes, and knows nothing of approvals or policy.
///
/// Processes coordinate through [`Store::commit`] alone. Any future of a store may be dropped at
/// any point; a dropped commit must still be all or nothing.
///
/// The last five methods are optional. A store that wraps another should pass them on.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes all of a commit's changes or none, durably, before it returns.
    ///
    /// Concurrent commits behave as if they ran one after another.
    ///
    /// # Errors
    /// [`StoreError::Conflict`] if the session's head or any record's version is not the expected
    /// one, [`StoreError::Failed`] if nothing was written for another reason, and
    /// [`StoreError::Uncertain`] if the store cannot tell.
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError>;

    /// Reads at most `limit` of a session's lines, skipping the first `after`. Each line holds the events of one
    /// commit, which [`EventView`](super::EventView) can read.
    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError>;

    /// Reads one record. It may be past its expiry.
    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// Reads the first `limit` records whose keys start with `prefix` and sort after `after`, in
    /// byte order of their keys.
    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError>;

    /// Reads one blob.
    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError>;

    /// Lists the first `limit` sessions whose ids sort after `after`, in byte order of their ids.
    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError>;

    /// Does what [`Store::commit`] does, for a commit with a [removal](Commit::removal), which is part of its all or
    /// nothing.
    ///
    /// # Errors
    /// As for [`Store::commit`]. By default it always fails.
    async fn erase(&self, _commit: Arc<Commit>) -> Result<(), StoreError> {
        Err(cannot_erase())
    }

    /// Lists the first `limit` blobs whose digests sort after `after`, in byte order. Only an erasure asks for this.
    async fn blobs(&self, _after: Option<Digest>, _limit: usize) -> Result<Vec<Digest>, StoreError> {
        Err(cannot_erase())
    }

    /// Removes the copies of deleted data that the store's files may still hold, such as in free pages and logs.
    async fn compact(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Returns the key that is kept with this ledger, for a governor that was given none. If there is none yet and
    /// `create` is true, it makes one. By default a store keeps no key.
    ///
    /// # Errors
    /// If the key cannot be read or written.
    fn sealing_key(&self, _create: bool) -> Result<Option<SealingKey>, Error> {
        Ok(None)
    }

    /// Tells of the sessions that get an [awaited commit](Commit::is_awaited) from now on, in any process. These are
    /// only hints that spare a wait, and may be lost. By default a store gives none, and is polled more often.
    async fn listen(&self) -> Option<Notifications> {
        None
    }
}

fn cannot_erase() -> StoreError {
    StoreError::Failed("it cannot erase; implement `Store::erase` and `Store::blobs` for it".into())
}

/// Lets a host choose its store at run time, or keep a handle on one that is not `Clone`.
macro_rules! forward {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<S: Store + ?Sized> Store for $pointer<S> {
            async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
                S::commit(self, commit).await
            }

            async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
                S::events(self, session, after, limit).await
            }

            async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
                S::record(self, key).await
            }

            async fn scan(
                &self,
                prefix: &str,
                after: Option<&str>,
                limit: usize,
            ) -> Result<Vec<(String, Record)>, StoreError> {
                S::scan(self, prefix, after, limit).await
            }

            async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
                S::blob(self, digest).await
            }

            async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
                S::sessions(self, after, limit).await
            }

            async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
                S::erase(self, commit).await
            }

            async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
                S::blobs(self, after, limit).await
            }

            async fn compact(&self) -> Result<(), StoreError> {
                S::compact(self).await
            }

            fn sealing_key(&self, create: bool) -> Result<Option<SealingKey>, Error> {
                S::sealing_key(self, create)
            }

            async fn listen(&self) -> Option<Notifications> {
                S::listen(self).await
            }
        }
    )*};
}

forward!(Arc, Box);
