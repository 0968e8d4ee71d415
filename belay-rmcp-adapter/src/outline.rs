//! Finds the id of a message that is too large to keep. Some clients write the id last.

use belay::exact::Json;

const BYTES_MAX: usize = 4 << 10;
const TEXT_BYTES_MAX: usize = 1 << 10;

/// The top level of a JSON object, with `null` in place of each object, array or long text in it.
#[derive(Default)]
pub(crate) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    /// Where the text that is being kept starts.
    text_start: Option<usize>,
    escaped: bool,
}

impl Outline {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            let was_in_string = self.in_string;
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
                (1, 2) => self.kept.extend(b"null"),
                (..=1, _) if was_in_string => self.keep_text(byte),
                (..=1, _) => {
                    self.text_start = Some(self.kept.len());
                    self.kept.push(byte);
                }
                _ => {}
            }
        }
    }

    fn keep_text(&mut self, byte: u8) {
        let Some(start) = self.text_start else { return };
        self.kept.push(byte);
        if self.kept.len() - start > TEXT_BYTES_MAX {
            self.kept.truncate(start);
            self.kept.extend(b"null");
            self.text_start = None;
        }
    }

    /// Returns the id of the request, or null if it has none or even its outline is over 4 KiB.
    pub(crate) fn request_id(&self) -> Json {
        let message = Json::parse(&self.kept).unwrap_or_default();
        message.get("id").filter(|_| message["method"].is_string()).cloned().unwrap_or_default()
    }
}
