//! The one way by which users' data enters the ledger.
//!
//! Events and records hold arguments, snapshots and results only as a [`Stored`], and text that
//! may quote them only as a [`Note`]. Neither can be made anywhere else, so this is the place for
//! anything that must happen to all such data.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::exact::{Form, Json};
use crate::base::json::{self, Verbatim};
use crate::base::limits::Bound;
use crate::model::store::Blob;

const INLINE_BYTES_MAX: usize = 8 << 10;
const NOTE_BYTES_MAX: usize = 2 << 10;
static HALF_PAIR: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\\ud"));

/// A value in its exact form, serialised once and ready for any number of commits.
#[derive(Clone, Debug)]
pub(crate) enum Payload {
    /// Stored inside the event or the record.
    Small(Verbatim),
    /// Stored as a blob, which the event or the record refers to.
    Large(Blob),
    /// A value with secrets: its redacted view, if that is small, and a blob with the real value encrypted. See
    /// [`Payload::with_sealed`].
    Sealed(Inline, Blob),
}

/// A payload as an event or a record holds it: the value itself, or where to find it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Stored {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) blob: Option<BlobRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inline: Inline,
}

/// A small value. Null reads back as `None`.
pub(crate) type Inline = Option<Verbatim>;

/// A reference to a blob. It goes in an event's `blob` field, beside the data's own field and never inside it, so that
/// users' data cannot imitate a reference.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct BlobRef {
    pub(crate) digest: Digest,
    /// Whether the blob holds an encrypted value, and not JSON.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) sealed: bool,
    pub(crate) size: u64,
}

impl Payload {
    /// Serialises a value from outside. One that is past `bound` is replaced by null, and the
    /// error completes the sentence "the value is ...".
    pub(crate) fn of(value: &mut Json, bound: Bound) -> Result<Self, String> {
        let written = value.write_bounded(Form::Exact, bound);
        written.map(Self::from_json).inspect_err(|_| value.take().drop_iteratively())
    }

    pub(crate) fn from_json(bytes: Vec<u8>) -> Self {
        // serde_json cannot hold raw JSON that uses one of its private keys, and PostgreSQL cannot read half of a
        // surrogate pair, which is all that is ever written as `\ud...`. A blob can hold anything.
        if bytes.len() > INLINE_BYTES_MAX || json::has_private_key(&bytes) || HALF_PAIR.find(&bytes).is_some() {
            return Self::Large(Blob::new(bytes));
        }
        Self::Small(Verbatim::new(&bytes))
    }

    /// Adds the real value to its view. The blob holds the view if that is large, a line feed, and `sealed`.
    pub(crate) fn with_sealed(self, sealed: &[u8]) -> Self {
        match self {
            Self::Small(view) => Self::Sealed(Some(view), Blob::new([b"\n", sealed].concat())),
            large => Self::Sealed(None, Blob::new([large.bytes(), b"\n", sealed].concat())),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Small(raw) => raw.bytes(),
            Self::Large(blob) | Self::Sealed(_, blob) => blob.bytes(),
        }
    }

    /// Adds the payload's blob, if it has one, to those of a commit.
    pub(crate) fn store(&self, blobs: &mut Vec<Blob>) -> Stored {
        match self {
            Self::Small(raw) => Stored { blob: None, inline: Some(raw.clone()) },
            Self::Large(blob) => Stored { blob: Some(BlobRef::store(blob, blobs)), inline: None },
            Self::Sealed(view, blob) => {
                Stored { blob: Some(BlobRef { sealed: true, ..BlobRef::store(blob, blobs) }), inline: view.clone() }
            }
        }
    }
}

impl Stored {
    pub(crate) fn is_sealed(&self) -> bool {
        self.blob.is_some_and(|blob| blob.sealed)
    }

    /// Splits the blob of a sealed value into the view, if it is there, and the sealed part.
    pub(crate) fn split(blob: &[u8]) -> (&[u8], &[u8]) {
        memchr::memchr(b'\n', blob).map_or((blob, &[]), |at| (&blob[..at], &blob[at + 1..]))
    }
}

impl BlobRef {
    /// Adds `blob` to the blobs of a commit, unless it is there already, and returns the reference to it.
    pub(crate) fn store(blob: &Blob, blobs: &mut Vec<Blob>) -> Self {
        if blobs.iter().all(|kept| kept.digest() != blob.digest()) {
            blobs.push(blob.clone());
        }
        Self { digest: blob.digest(), sealed: false, size: blob.bytes().len() as u64 }
    }

    /// Accepts what a store returned only if it is the blob that was written.
    pub(crate) fn check(&self, found: Option<Vec<u8>>) -> Result<Vec<u8>, Error> {
        match found {
            Some(bytes) if Digest::blake3(&bytes) == self.digest => Ok(bytes),
            Some(_) => Err(Error::integrity(format_args!("blob {} was changed", self.digest))),
            None => Err(Error::integrity(format_args!("blob {} is missing", self.digest))),
        }
    }
}

/// A message for the ledger, cut to a bounded length.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Note(String);

impl From<Note> for String {
    fn from(note: Note) -> Self {
        note.0
    }
}

impl Note {
    pub(crate) fn new(text: &str) -> Self {
        if text.len() > NOTE_BYTES_MAX {
            Self(format!("{}...", &text[..text.floor_char_boundary(NOTE_BYTES_MAX)]))
        } else {
            Self(text.into())
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}
