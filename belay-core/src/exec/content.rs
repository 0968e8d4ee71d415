//! Streams content that is too large for a snapshot, such as a file of a gigabyte, into a store and out again.
//!
//! It is stored as sealed [chunks]. The snapshot has the digest of their list under the name `chunks`.

use std::collections::VecDeque;
use std::task::{Poll, ready};
use std::{fmt, mem};

use memchr::memmem;

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::server_name::FILE_TOOLS;
use crate::contract::Capture;
use crate::ledger::chunks::{self, ChunkSize};
use crate::ledger::{ContentRef, Payload};
use crate::machine::{CommitStatus, Cx, Draft, Handle, Machine, PollResult, from_fn, keys};
use crate::model::store::Blob;
use crate::session::rules::Rules;
use crate::session::secret::{self, SealingKey};

/// How much content goes into one commit.
const BATCH_BYTES: usize = 4 << 20;
/// What stands before the digest of a list of chunks, in a snapshot and in a link.
const LIST_KEY: &[u8] = b"\"chunks\":\"";

/// Cuts, seals and stores content as it comes.
pub struct ContentWriter {
    rules: Rules,
    key: SealingKey,
    /// What has come since the last cut.
    uncut: Vec<u8>,
    chunks: Vec<Digest>,
}

impl ContentWriter {
    /// Begins new content.
    ///
    /// # Errors
    /// If the rules have no sealing key.
    pub fn new(rules: &Rules) -> Result<Self, Error> {
        let key = rules.sealing_key.clone().ok_or_else(|| secret::missing("the contents of a file must be sealed"))?;
        Ok(Self { rules: rules.clone(), key, uncut: Vec::new(), chunks: Vec::new() })
    }

    /// Takes the next bytes. Every few megabytes it returns a machine that stores them, for any journal. That has to
    /// succeed, or the content is incomplete.
    pub fn push(&mut self, bytes: &[u8]) -> Option<Machine<()>> {
        self.uncut.extend_from_slice(bytes);
        if self.uncut.len() < BATCH_BYTES {
            return None;
        }
        // A cut near the end would depend on where the bytes happened to stop.
        let blobs = self.cut(ChunkSize::STREAM.longest());
        Some(self.store(blobs, ()))
    }

    /// Returns a machine that stores the rest, and gives the digest by which the content is read.
    pub fn finish(mut self) -> Machine<Digest> {
        let mut blobs = self.cut(0);
        let list = chunks::store_list(&self.chunks, &mut blobs);
        self.store(blobs, list)
    }

    /// Seals chunks for as long as more than `left_min` bytes are uncut.
    fn cut(&mut self, left_min: usize) -> Vec<Blob> {
        let mut blobs = Vec::new();
        let mut used = 0;
        for chunk in ChunkSize::STREAM.cut(&self.uncut, self.key.chunking_seed()) {
            if self.uncut.len() - used <= left_min {
                break;
            }
            let mut frame = Vec::new();
            self.key.seal_frame(chunk, &mut frame);
            self.chunks.push(chunks::store_chunk(&frame, &mut blobs));
            used += chunk.len();
        }
        self.uncut.drain(..used);
        blobs
    }

    fn store<T: Copy + Send + 'static>(&self, mut blobs: Vec<Blob>, output: T) -> Machine<T> {
        let mut commit: Option<Handle<CommitStatus>> = None;
        let job = from_fn(move |cx| {
            let handle = *commit.get_or_insert_with(|| cx.commit(Draft::of_blobs(mem::take(&mut blobs))));
            Poll::Ready(match ready!(cx.reply(handle)) {
                CommitStatus::Landed => Ok(output),
                CommitStatus::Conflicted => Err(Error::integrity("the store refused a commit that has no condition")),
            })
        });
        Machine::new(job, &self.rules.limits)
    }
}

impl fmt::Debug for ContentWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContentWriter").finish_non_exhaustive()
    }
}

/// A position in content that a [`ContentWriter`] has stored.
#[derive(Debug)]
pub struct ContentReader {
    list: Digest,
    /// The chunks that are still to be read, or `None` until their list has been.
    unread: Option<VecDeque<Digest>>,
    /// A chunk that has been read, and waits for the record of earlier keys.
    frame: Option<Vec<u8>>,
}

impl ContentReader {
    /// Starts at the beginning of the content with this digest.
    pub fn new(content: Digest) -> Self {
        Self { list: content, unread: None, frame: None }
    }

    /// Returns the next chunk as it is stored, checked against its digest, or `None` after the last.
    pub(crate) fn next_stored(&mut self, cx: &mut Cx<'_>) -> PollResult<Option<Vec<u8>>> {
        let unread = match &mut self.unread {
            Some(unread) => unread,
            None => self.unread.insert(chunks::read_list(&ready!(cx.take_blob(self.list))?).into()),
        };
        let Some(digest) = unread.front() else { return Poll::Ready(Ok(None)) };
        let stored = ready!(cx.take_blob(*digest))?;
        unread.pop_front();
        Poll::Ready(Ok(Some(stored)))
    }

    /// Returns the next bytes of the content, or `None` after the last.
    pub(crate) fn next(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<Option<Vec<u8>>> {
        if self.frame.is_none() {
            self.frame = ready!(self.next_stored(cx))?.as_deref().map(chunks::decompress).transpose()?;
        }
        let Some(frame) = &self.frame else { return Poll::Ready(Ok(None)) };
        let bytes = ready!(keys::open(cx, rules.sealing_key.as_ref(), |key| key.open_frames(frame)))?;
        self.frame = None;
        Poll::Ready(Ok(Some(bytes)))
    }
}

impl Machine<Option<(Vec<u8>, ContentReader)>> {
    /// Reads the next bytes of content, and gives them with the position after them. It gives `None` at the end. Any
    /// journal will do.
    pub fn read_content(mut reader: ContentReader, rules: &Rules) -> Self {
        let own_rules = rules.clone();
        let job = from_fn(move |cx| {
            let bytes = ready!(reader.next(cx, &own_rules))?;
            let rest = mem::replace(&mut reader, ContentReader::new(Digest::default()));
            Poll::Ready(Ok(bytes.map(|bytes| (bytes, rest))))
        });
        Self::new(job, &rules.limits)
    }
}

/// Lists the contents that a snapshot of Belay's file tools names.
pub(crate) fn named_in(capture: &Capture, snapshot: &Payload) -> Vec<ContentRef> {
    if !capture.tool.starts_with(FILE_TOOLS) {
        return Vec::new();
    }
    lists_in(snapshot.bytes()).map(|chunks| ContentRef { chunks }).collect()
}

/// Finds the digests of lists of chunks in JSON text. Within a string the quotes would be escaped, so none is found
/// there.
pub(crate) fn lists_in(text: &[u8]) -> impl Iterator<Item = Digest> {
    digests_after(LIST_KEY, text)
}

/// Finds each digest that follows `key` in a text.
pub(crate) fn digests_after<'a>(key: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = Digest> + 'a {
    memmem::find_iter(text, key).filter_map(|at| {
        let hex = text.get(at + key.len()..)?.get(..64)?;
        Digest::from_hex(str::from_utf8(hex).ok()?)
    })
}
