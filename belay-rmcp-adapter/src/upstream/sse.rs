//! Decodes server-sent events, however the bytes are cut into chunks.

use std::mem;
use std::time::Duration;

const PAUSE_DEFAULT: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Decoder {
    /// The id of the last whole event, from which a stream can be resumed.
    pub(super) last_id: Option<Vec<u8>>,
    retry: Option<Duration>,
    line: Vec<u8>,
    after_return: bool,
    event: Event,
}

#[derive(Default)]
struct Event {
    id: Option<Vec<u8>>,
    data: Vec<u8>,
    is_other_type: bool,
}

impl Decoder {
    /// Forgets an event that the last stream left unfinished.
    pub(super) fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// Returns the messages that this chunk completes.
    pub(super) fn feed(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut messages = Vec::new();
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let completes_crlf = mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n";
            if completes_crlf {
                continue;
            }
            match piece.split_last() {
                Some((b'\r' | b'\n', text)) => {
                    self.line.extend_from_slice(text);
                    messages.extend(self.end_line());
                }
                _ => self.line.extend_from_slice(piece),
            }
        }
        messages
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.line.len() + self.event.data.len()
    }

    /// Returns how long to wait before reconnecting, which the server can set with `retry`.
    pub(super) fn pause(&self) -> Duration {
        self.retry.unwrap_or(PAUSE_DEFAULT).max(PAUSE_MIN)
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = mem::take(&mut self.line);
        if line.is_empty() {
            let Event { id, data, is_other_type } = mem::take(&mut self.event);
            self.last_id = id.or(self.last_id.take()).filter(|id| !id.is_empty());
            return (!is_other_type && !data.trim_ascii().is_empty()).then_some(data);
        }
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let field = parts.next()?;
        let value = parts.next().unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                self.event.data.extend_from_slice(value);
                self.event.data.push(b'\n');
            }
            b"event" => self.event.is_other_type = !matches!(value, b"" | b"message"),
            b"id" => self.event.id = Some(value.to_vec()),
            b"retry" => self.retry = Some(Duration::from_millis(str::from_utf8(value).ok()?.parse().ok()?)),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_chunks_end() {
        let stream =
            b": hello\r\nid: 1\r\ndata:\r\n\r\nevent: other\ndata: x\n\nid: 2\rdata: a\r\ndata: b\r\n\r\nid: 3\n";
        for size in 1..=stream.len() {
            let mut decoder = Decoder::default();
            let messages: Vec<_> = stream.chunks(size).flat_map(|chunk| decoder.feed(chunk)).collect();
            assert_eq!((messages, decoder.last_id), (vec![b"a\nb\n".to_vec()], Some(b"2".to_vec())), "size {size}");
        }
    }
}
