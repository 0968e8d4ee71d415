//! The one way by which users' data enters the ledger.
//!
//! Events and records hold arguments, snapshots and results only as a [`Stored`], and text that
//! may quote them only as a [`Note`]. Neither can be made anywhere else, so this is the place for
//! anything that must happen to all such data.

use super::chunks::{self, ChunkSize};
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
    Sealed { view: Inline, blob: Blob, is_chunked: bool },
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
    /// The digest of its [list of chunks](chunks), if a store has it in that form and not whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chunks: Option<Digest>,
    pub(crate) digest: Digest,
    /// Whether the blob holds an encrypted value, and not JSON.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) sealed: bool,
    pub(crate) size: u64,
}

/// A reference to a file's content that was streamed into the store. A snapshot names it, and does not hold it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct ContentRef {
    /// The digest of its list of chunks.
    pub(crate) chunks: Digest,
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

    /// Adds the real value to its view. The blob holds the view if that is large, a line feed, and the real value
    /// encrypted: whole by `seal` if both are small, and otherwise as the frames that `seal_chunks` makes.
    pub(crate) fn with_sealed(
        self,
        real: &[u8],
        seal: impl FnOnce(&[u8]) -> Vec<u8>,
        seal_chunks: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Self {
        let view = if let Self::Small(view) = &self { Some(view.clone()) } else { None };
        let large_view = if view.is_none() { self.bytes() } else { &[] };
        let is_chunked = view.is_none() || real.len() > INLINE_BYTES_MAX;
        let sealed = if is_chunked { seal_chunks(real) } else { seal(real) };
        Self::Sealed { view, blob: Blob::new([large_view, b"\n", &sealed].concat()), is_chunked }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Small(raw) => raw.bytes(),
            Self::Large(blob) | Self::Sealed { blob, .. } => blob.bytes(),
        }
    }

    /// Says whether the real value can be read back from this form of it.
    pub(crate) fn keeps(&self, real: &Self) -> bool {
        matches!(self, Self::Sealed { .. }) || self.bytes() == real.bytes()
    }

    /// Adds the payload's blob or its chunks, if it has any, to the blobs of a commit.
    pub(crate) fn store(&self, blobs: &mut Vec<Blob>) -> Stored {
        let (inline, blob) = match self {
            Self::Small(raw) => return Stored { blob: None, inline: Some(raw.clone()) },
            Self::Large(blob) => (None, BlobRef::store_chunks(blob, ChunkSize::VALUE.cut(blob.bytes(), 0), blobs)),
            Self::Sealed { view, blob, is_chunked: false } => (view.clone(), BlobRef::store(blob, blobs)),
            Self::Sealed { view, blob, is_chunked: true } => {
                let (_, frames) = Stored::split(blob.bytes());
                let before_frames = &blob.bytes()[..blob.bytes().len() - frames.len()];
                let pieces = ChunkSize::VALUE.cut(before_frames, 0).chain(chunks::frames(frames));
                (view.clone(), BlobRef::store_chunks(blob, pieces, blobs))
            }
        };
        Stored { blob: Some(BlobRef { sealed: matches!(self, Self::Sealed { .. }), ..blob }), inline }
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
    /// Refers to a blob that a store has whole, such as a chunk or a list of chunks.
    pub(crate) fn whole(digest: Digest) -> Self {
        Self { chunks: None, digest, sealed: false, size: 0 }
    }

    /// Adds `blob` whole to the blobs of a commit, and returns the reference to it.
    pub(crate) fn store(blob: &Blob, blobs: &mut Vec<Blob>) -> Self {
        blobs.push(blob.clone());
        Self { size: blob.bytes().len() as u64, ..Self::whole(blob.digest()) }
    }

    fn store_chunks<'a>(blob: &Blob, pieces: impl Iterator<Item = &'a [u8]>, blobs: &mut Vec<Blob>) -> Self {
        let digests: Vec<_> = pieces.map(|piece| chunks::store_chunk(piece, blobs)).collect();
        let chunks = Some(chunks::store_list(&digests, blobs));
        Self { chunks, size: blob.bytes().len() as u64, ..Self::whole(blob.digest()) }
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
