//! Puts a blob together from its chunks, as a store returns them one by one.

use std::collections::VecDeque;
use std::mem;

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::ledger::{BlobRef, chunks};

#[derive(Debug)]
pub(super) struct Assembly {
    pub(super) blob: BlobRef,
    /// The chunks that are still to be read, or `None` until their list has been.
    unread: Option<VecDeque<Digest>>,
    bytes: Vec<u8>,
}

impl Assembly {
    pub(super) fn new(blob: BlobRef) -> Self {
        Self { blob, unread: None, bytes: Vec::new() }
    }

    /// Returns what to ask the store for.
    pub(super) fn wanted(&self) -> Digest {
        let next_chunk = self.unread.as_ref().and_then(|unread| unread.front().copied());
        next_chunk.or(self.blob.chunks).unwrap_or(self.blob.digest)
    }

    /// Takes the store's answer. Returns the blob once it is whole and checked, and `None` if more is wanted.
    pub(super) fn add(&mut self, found: Option<Vec<u8>>) -> Result<Option<Vec<u8>>, Error> {
        let found = BlobRef::whole(self.wanted()).check(found)?;
        if self.blob.chunks.is_none() {
            return Ok(Some(found));
        }
        match &mut self.unread {
            None => self.unread = Some(chunks::read_list(&found).into()),
            Some(unread) => {
                unread.pop_front();
                self.bytes.extend(chunks::decompress(&found)?);
            }
        }

        let is_too_long = self.bytes.len() as u64 > self.blob.size;
        if is_too_long || self.unread.as_ref().is_some_and(VecDeque::is_empty) {
            return self.blob.check(Some(mem::take(&mut self.bytes))).map(Some);
        }
        Ok(None)
    }
}
