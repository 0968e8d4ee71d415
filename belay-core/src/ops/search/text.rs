//! Looks for a text in the data of a link.

use std::task::{Poll, ready};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use regex::bytes::{Regex, RegexBuilder};

use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::exec::content::{self, ContentReader};
use crate::ledger::{BlobRef, Link, Stored};
use crate::machine::{Cx, PollResult};
use crate::session::rules::Rules;
use crate::session::secret::{decodings, marks};

const TEXT_BYTES_MAX: usize = 1_024;
/// The members of an event's data that hold Belay's own digests and references.
const NOT_TEXT: [&str; 7] = ["blob", "call", "contents", "digest", "key", "previewed", "state"];
/// The keys that Belay itself puts around users' values, in undo calls, snapshots of files and errors.
const OWN_KEYS: [&str; 17] = [
    "args",
    "calls",
    "captures",
    "code",
    "content",
    "detail",
    "entries",
    "existed",
    "format",
    "kind",
    "mode",
    "owner",
    "parents",
    "path",
    "text",
    "tool",
    "verification",
];
/// A shorter text is an id, even if it happens to be base64.
const BASE64_BYTES_MIN: usize = 16;

/// A text to look for, in upper or lower case.
#[derive(Clone, Debug)]
pub(crate) struct Needle {
    pattern: Regex,
    bytes: usize,
}

impl Needle {
    pub(crate) fn new(text: &str) -> Result<Self, Error> {
        let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().ok();
        match pattern.filter(|_| (1..=TEXT_BYTES_MAX).contains(&text.len())) {
            Some(pattern) => Ok(Self { pattern, bytes: text.len() }),
            None => {
                Err(Error::new(Code::InvalidRequest, format!("give 1 to {TEXT_BYTES_MAX} bytes of text to look for")))
            }
        }
    }

    /// It is also found where it is escaped for JSON, encoded for a URL, or in base64. A short text is not looked for
    /// in a hash, where it would be found by chance.
    pub(crate) fn is_in_text(&self, text: &str) -> bool {
        let digits = text.strip_prefix('#').unwrap_or(text);
        let is_hash = matches!((text.len(), digits.len()), (64, 64) | (17, 16))
            && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        if marks::is_mark(text) || (is_hash && self.bytes < 16) {
            return false;
        }
        let is_in = |bytes: &[u8]| self.pattern.is_match(bytes);
        is_in(text.as_bytes())
            || decodings(text).any(|text| is_in(text.as_bytes()))
            || (text.len() >= BASE64_BYTES_MIN
                && BASE64.decode(text.replace(['\r', '\n'], "")).is_ok_and(|bytes| is_in(&bytes)))
    }

    pub(crate) fn is_in(&self, value: &Json) -> bool {
        match value {
            Json::String(text) => self.is_in_text(text),
            Json::Number(number) => self.is_in_text(&number.to_string()),
            Json::Array(items) => items.iter().any(|item| self.is_in(item)),
            Json::Object(members) => {
                let is_in_key = |key: &str| !OWN_KEYS.contains(&key) && self.is_in_text(key);
                members.iter().any(|(key, member)| is_in_key(key) || self.is_in(member))
            }
            Json::Null | Json::Bool(_) => false,
        }
    }
}

/// A part of a link that is still to be searched.
#[derive(Debug)]
enum Part {
    Value(Stored),
    /// With the end of what has been read, since the text may lie across two chunks.
    Content(ContentReader, Vec<u8>),
}

/// Searches one link.
#[derive(Debug)]
pub(crate) struct LinkSearch {
    parts: Vec<(Option<u64>, Part)>,
    pub(crate) findings: Findings,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// The steps of the events that have the text. `None` is for an event of the session or of a plan.
    pub(crate) steps: Vec<Option<u64>>,
    /// The steps with a sealed or damaged value that could not be searched.
    pub(crate) unsearched: Vec<Option<u64>>,
    /// The text is in the settings of one of the session's servers.
    pub(crate) is_in_settings: bool,
}

impl LinkSearch {
    /// Searches what the link holds itself, and notes the blobs that it refers to.
    pub(crate) fn new(link: &Link<'_>, needle: &Needle) -> Self {
        let mut search = Self { parts: Vec::new(), findings: Findings::default() };
        for event in &link.events {
            let step = event.step_seq;
            let data = if link.is_format_1 { Some(event.payload) } else { event.data };
            let mut data = data.and_then(|data| Json::parse(data.get().as_bytes()).ok()).unwrap_or_default();
            search.findings.is_in_settings |= needle.is_in(&data.take_member("servers"));
            let mut members = data.as_object().into_iter().flat_map(|members| members.iter());
            let is_found = members.any(|(key, member)| !NOT_TEXT.contains(&key.as_str()) && needle.is_in(member));
            if is_found || event.on_behalf_of.as_ref().is_some_and(|person| needle.is_in_text(person)) {
                search.findings.steps.push(step);
                continue;
            }

            // The blob of an event with no step and no plan holds contracts or a policy.
            let blob = serde_json::from_slice::<BlobRef>(&data["blob"].to_vec()).ok();
            let blob = blob.filter(|_| step.is_some() || matches!(&*event.name, "plan_created" | "step_failed"));
            search.parts.extend(blob.map(|blob| (step, Part::Value(event.stored(blob)))));
            let contents = data["contents"].to_vec();
            let readers = content::lists_in(&contents).map(ContentReader::new);
            search.parts.extend(readers.map(|reader| (step, Part::Content(reader, Vec::new()))));
        }
        search
    }

    /// Searches the blobs. With `rules`, it looks into secrets and large files too, and otherwise only at what the
    /// machine's viewer is shown.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, needle: &Needle, rules: Option<&Rules>) -> Poll<()> {
        while let Some((step, part)) = self.parts.last_mut() {
            if !self.findings.steps.contains(step) {
                match ready!(part.has(cx, needle, rules)) {
                    Ok(true) => self.findings.steps.push(*step),
                    Ok(false) => {}
                    Err(_) => self.findings.unsearched.push(*step),
                }
            }
            self.parts.pop();
            cx.forget_blobs();
        }
        Poll::Ready(())
    }
}

impl Part {
    fn has(&mut self, cx: &mut Cx<'_>, needle: &Needle, rules: Option<&Rules>) -> PollResult<bool> {
        match (self, rules) {
            (Self::Value(stored), Some(rules)) => cx.reveal(stored, rules).map_ok(|value| needle.is_in(&value)),
            (Self::Value(stored), None) => cx.load(stored).map_ok(|value| needle.is_in(&value)),
            (Self::Content(reader, tail), Some(rules)) => {
                while let Some(bytes) = ready!(reader.next(cx, rules))? {
                    tail.extend(bytes);
                    if needle.pattern.is_match(tail) {
                        return Poll::Ready(Ok(true));
                    }
                    // In another case, a character may take up to three times as many bytes.
                    tail.drain(..tail.len().saturating_sub(3 * needle.bytes));
                }
                Poll::Ready(Ok(false))
            }
            (Self::Content(..), None) => Poll::Ready(Ok(false)),
        }
    }
}
