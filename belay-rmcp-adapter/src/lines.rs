//! Cuts a byte stream into lines of bounded length.
//!
//! A line past the bound is reported once, as soon as it is known to be too long, and the rest of
//! it is dropped unread, so that the next line is understood.

use belay::exact::Json;
use std::{io, mem};

use tokio::io::{AsyncBufReadExt as _, AsyncRead, BufReader};

use crate::outline::Outline;

const READ_BYTES: usize = 64 << 10;

pub(crate) enum Line {
    Whole(Vec<u8>),
    TooLong,
}

pub(crate) struct Lines<R> {
    input: BufReader<R>,
    bytes_max: usize,
    partial: Vec<u8>,
    skipping: bool,
    /// The start of the line that was last reported as too long.
    outline: Outline,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(crate) fn new(input: R, bytes_max: usize) -> Self {
        let input = BufReader::with_capacity(READ_BYTES, input);
        Self { input, bytes_max, partial: Vec::new(), skipping: false, outline: Outline::default() }
    }

    /// Returns the next line that is not blank. It is cancel-safe.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let buffer = self.input.fill_buf().await?;
            if buffer.is_empty() {
                return Ok(self.take());
            }
            let end = memchr::memchr(b'\n', buffer);
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            let overflows = !self.skipping && self.partial.len() + piece.len() > self.bytes_max;
            if !self.skipping && !overflows {
                self.partial.extend_from_slice(piece);
            }
            if overflows {
                self.outline = Outline::default();
                self.outline.feed(&self.partial);
                self.outline.feed(piece);
            }
            let used = piece.len() + usize::from(end.is_some());
            self.input.consume(used);
            self.skipping = (self.skipping || overflows) && end.is_none();
            if overflows {
                self.partial = Vec::new();
                return Ok(Some(Line::TooLong));
            }
            if end.is_some()
                && let Some(line) = self.take()
            {
                return Ok(Some(line));
            }
        }
    }

    /// Reads to the end of the line that was just reported as too long, and returns the id of its request.
    pub(crate) async fn skipped_request_id(&mut self) -> io::Result<Json> {
        while self.skipping {
            let buffer = self.input.fill_buf().await?;
            let end = memchr::memchr(b'\n', buffer);
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.outline.feed(&buffer[..used]);
            self.skipping = end.is_none() && used > 0;
            self.input.consume(used);
        }
        Ok(self.outline.request_id())
    }

    fn take(&mut self) -> Option<Line> {
        let line = mem::take(&mut self.partial);
        (!line.trim_ascii().is_empty()).then_some(Line::Whole(line))
    }
}

/// Writes a message as one line.
pub(crate) fn encode(message: &Json) -> Vec<u8> {
    let mut line = message.to_vec();
    line.push(b'\n');
    line
}
