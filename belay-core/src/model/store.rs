//! What passes between the core and a store. A store keeps these bytes and interprets none of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::time::Timestamp;

/// The end of a session's chain.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Head {
    /// How many lines the chain has.
    pub count: u64,
    /// The hash of the last one; all zeros for an empty chain.
    pub hash: Digest,
}

/// Changes that a store makes all together or not at all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Commit {
    /// The writer's time. A store has no clock, and may drop records that expired before this.
    pub at: Timestamp,
    /// Lines to add to one session.
    pub append: Option<Append>,
    /// Records to check, write or delete. No key appears twice.
    pub records: Vec<Change>,
    /// Blobs to keep. One that the store has already is left as it is.
    pub blobs: Vec<Blob>,
    /// What to take out of the store. Only the machines of an erasure ask for this, and a store that cannot do it must
    /// refuse the whole commit.
    pub removal: Option<Box<Removal>>,
    /// Other processes may be waiting for this commit, as for a decision on an approval. A store that can notify them
    /// should, with the id of the session that it appends to.
    pub is_awaited: bool,
}

/// What an erasure takes out of a store, together with the rest of its commit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Removal {
    /// Lines of the session that the commit appends to, by their position from 1, each to be replaced by this text.
    pub lines: BTreeMap<u64, Vec<u8>>,
    /// A session to delete with all its lines. The commit conflicts unless it ends at this head.
    pub session: Option<(SessionId, Head)>,
    /// Blobs to delete.
    pub blobs: Vec<Digest>,
}

impl Removal {
    /// Makes the replacements in stored lines, the first of which is at `position`. Returns `None` if none is due
    /// there.
    pub fn rewrite(&self, position: u64, lines: &[u8]) -> Option<Vec<u8>> {
        let replace = |(position, line)| self.lines.get(&position).map_or(line, Vec::as_slice);
        let rewritten = (position..).zip(Append::split(lines)).map(replace).collect::<Vec<_>>().join(&b'\n');
        (rewritten != lines).then_some(rewritten)
    }
}

/// Lines for the end of one session's chain. Belay adds one line with each commit, which holds all its events, and now
/// and then one before it with the state of the session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Append {
    /// Whose chain it is.
    pub session: SessionId,
    /// Where the chain must end now; the default head for a new session.
    pub expected: Head,
    /// Where it ends afterwards.
    pub head: Head,
    /// One or more lines: UTF-8 JSON objects with a line feed between them and none inside.
    pub lines: Vec<u8>,
}

impl Append {
    /// Describes `lines` as following `expected` and ending at `head`.
    pub fn new(session: SessionId, expected: Head, head: Head, lines: Vec<u8>) -> Self {
        Self { session, expected, head, lines }
    }

    /// Splits [`Append::lines`], or a stored copy of them, into single lines.
    pub fn split(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', lines).chain([lines.len()]).map(move |end| {
            let line = &lines[start..end];
            start = end + 1;
            line
        })
    }
}

/// A compare-and-swap on one record.
#[derive(Clone, Debug)]
pub struct Change {
    /// Printable ASCII, at most 256 bytes.
    pub key: String,
    /// The version that the record must have now; 0 if it must be absent.
    pub expected: u64,
    /// What becomes of it.
    pub write: Write,
}

/// What a [`Change`] does once its check has passed.
#[derive(Clone, Debug)]
pub enum Write {
    /// Nothing: the record is only checked.
    Keep,
    /// Creates or replaces the record.
    Put(Record),
    /// Removes the record, if there is one.
    Delete,
}

/// A small value under a key: an approval, an idempotency key, a plan.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Record {
    /// From 1 to `i64::MAX`. The writer picks it at random, so that a record that was deleted and
    /// written again cannot pass for the one that somebody read earlier.
    pub version: u64,
    /// Any bytes.
    pub value: Vec<u8>,
    /// The store may drop the record once a commit's time is later than this.
    pub expires: Option<Timestamp>,
}

/// A large value, named by its BLAKE3 digest.
#[derive(Clone, Debug)]
pub struct Blob {
    digest: Digest,
    bytes: Arc<Vec<u8>>,
}

impl Blob {
    /// Hashes `bytes`.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::blake3(&bytes), bytes: Arc::new(bytes) }
    }

    /// Returns the name to keep it under.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Returns the content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A run of one session's lines, and its recorded head, read at the same instant.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Page {
    /// The head that the last commit recorded; the default head if there is no such session. It is
    /// kept apart from the lines, which is how a tail that was cut off shows.
    pub head: Head,
    /// The exact bytes of each line, in order. Empty only when no line follows.
    /// [`EventView`](crate::store::EventView) reads the events in them.
    pub events: Vec<Vec<u8>>,
}

/// A session as a store lists it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Listed {
    /// The session.
    pub id: SessionId,
    /// Its recorded head.
    pub head: Head,
    /// The time of its last commit.
    pub updated: Timestamp,
}

/// Why a store did not do what it was asked, by what is known about the stored data.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum StoreError {
    /// A head or a record was not as expected. Nothing was written.
    Conflict,
    /// Nothing was written, or nothing could be read. The text gives the cause and the remedy.
    Failed(String),
    /// The commit may or may not have been written.
    Uncertain(String),
    /// What is stored is not as any commit left it.
    Damaged(String),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict => f.write_str("another writer got there first"),
            Self::Failed(text) | Self::Uncertain(text) | Self::Damaged(text) => f.write_str(text),
        }
    }
}

impl std::error::Error for StoreError {}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let failure = match &error {
            StoreError::Damaged(what) => Self::new(Code::LedgerIntegrityError, what),
            StoreError::Uncertain(cause) => Self::new(
                Code::StoreUnavailable,
                format!("the store could not say whether it kept the last write: {cause}"),
            ),
            other => Self::new(Code::StoreUnavailable, format!("the store failed: {other}")),
        };
        failure.with_source(error)
    }
}
