//! Finds the id of a message that is too large to keep. Some clients write the id last.

use belay::exact::Json;

const BYTES_MAX: usize = 4 << 10;

/// The top level of a JSON object, with `0` in place of each object or array in it.
#[derive(Default)]
pub(crate) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match (depth_before, self.depth) {
                _ if self.kept.len() >= BYTES_MAX => {}
                (1, 2) => self.kept.push(b'0'),
                (..=1, _) => self.kept.push(byte),
                _ => {}
            }
        }
    }

    /// Returns the id of the request, or null if it has none or its top level alone is over 4 KiB.
    pub(crate) fn request_id(&self) -> Json {
        let message = Json::parse(&self.kept).unwrap_or_default();
        message.get("id").filter(|_| message["method"].is_string()).cloned().unwrap_or_default()
    }
}
