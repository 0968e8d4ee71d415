//! Stores a large value as compressed chunks, so that what two values share is stored once.
//!
//! The cuts between chunks depend on the content around them (FastCDC), so an edit changes only the chunks that it
//! touches. Each chunk is a blob of its own, compressed with LZ4. One more blob, the *list*, has their digests in
//! order.

use fastcdc::v2020::{FastCDC, Normalization};

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::model::store::Blob;

/// No chunk is longer than this, so no forged one can claim much memory.
const CHUNK_BYTES_MAX: usize = 2 << 20;

/// The usual length of a chunk. The shortest is a quarter of it, and the longest four times as much.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkSize(usize);

impl ChunkSize {
    /// For a value in an event, of which a small edit should cost little.
    pub(crate) const VALUE: Self = Self(16 << 10);
    /// For content that is streamed, whose list should stay short.
    pub(crate) const STREAM: Self = Self(256 << 10);

    pub(crate) const fn longest(self) -> usize {
        self.0 * 4
    }

    /// Cuts bytes into chunks. With a secret `seed`, their lengths do not give the content away.
    pub(crate) fn cut(self, bytes: &[u8], seed: u64) -> impl Iterator<Item = &[u8]> {
        let cuts = FastCDC::with_level_and_seed(bytes, self.0 / 4, self.0, self.longest(), Normalization::Level1, seed);
        cuts.map(|chunk| &bytes[chunk.offset..chunk.offset + chunk.length])
    }
}

pub(crate) fn compress(chunk: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(chunk)
}

pub(crate) fn decompress(stored: &[u8]) -> Result<Vec<u8>, Error> {
    let sized = lz4_flex::block::uncompressed_size(stored).ok().filter(|(length, _)| *length <= CHUNK_BYTES_MAX);
    let chunk = sized.and_then(|(length, block)| lz4_flex::block::decompress(block, length).ok());
    chunk.ok_or_else(|| Error::integrity("a chunk cannot be decompressed"))
}

/// Adds a chunk to the blobs of a commit, and returns its digest.
pub(crate) fn store_chunk(chunk: &[u8], blobs: &mut Vec<Blob>) -> Digest {
    store(compress(chunk), blobs)
}

/// Adds a list of chunks to the blobs of a commit, and returns its digest.
pub(crate) fn store_list(chunks: &[Digest], blobs: &mut Vec<Blob>) -> Digest {
    store(chunks.iter().flat_map(Digest::as_bytes).copied().collect(), blobs)
}

pub(crate) fn read_list(list: &[u8]) -> Vec<Digest> {
    list.as_chunks().0.iter().copied().map(Digest::from_bytes).collect()
}

fn store(bytes: Vec<u8>, blobs: &mut Vec<Blob>) -> Digest {
    let blob = Blob::new(bytes);
    let digest = blob.digest();
    blobs.push(blob);
    digest
}

/// Appends a sealed chunk behind its length. It is then a *frame*, and is stored as a chunk of its own.
pub(crate) fn push_frame(frames: &mut Vec<u8>, sealed: &[u8]) {
    frames.extend_from_slice(&(sealed.len() as u32).to_le_bytes());
    frames.extend_from_slice(sealed);
}

/// Lists frames, each with its length in front. What is left of a broken one comes last, as it is.
pub(crate) fn frames(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = rest.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
        rest.split_off(..length.saturating_add(4).min(rest.len())).filter(|frame| !frame.is_empty())
    })
}

/// Returns a frame without its length.
pub(crate) fn frame_content(frame: &[u8]) -> &[u8] {
    frame.get(4..).unwrap_or_default()
}
