//! Reads a stored event.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::{Finder, FinderRev};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::event::Identity;
use super::{BlobRef, Entry, Event};
use crate::base::digest::Digest;
use crate::base::id::SessionId;
use crate::model::store::Head;

static BLOB: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("blob\":"));
static PREV_HASH: LazyLock<FinderRev<'static>> = LazyLock::new(|| FinderRev::new(",\"prev_hash\":\""));

/// Splits off `start` and the text of a JSON string with no escapes, and returns that and what follows its quote.
fn plain<'a>(text: &'a str, start: &str) -> Option<(&'a str, &'a str)> {
    let rest = text.strip_prefix(start)?;
    let (string, rest) = rest.split_at_checked(memchr::memchr(b'"', rest.as_bytes())?)?;
    // With no early exit, this is checked many bytes at a time.
    let is_plain = string.bytes().fold(true, |all, byte| all & (byte >= b' ') & (byte != b'\\'));
    rest.get(1..).filter(|_| is_plain).map(|rest| (string, rest))
}

/// A stored event, with its payload still unread.
#[derive(Debug, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub(crate) at: &'a str,
    /// Format 1 leaves it out. A later one that an older Belay must not act on says so here.
    belay_format: Option<u64>,
    pub(crate) initiated_by: Option<String>,
    pub(crate) on_behalf_of: Option<String>,
    #[serde(borrow)]
    pub(crate) payload: &'a RawValue,
    prev_hash: &'a str,
    #[serde(borrow)]
    pub(crate) session_id: Cow<'a, str>,
    pub(crate) set_hash: Option<&'a str>,
    pub(crate) step_seq: Option<u64>,
    #[serde(rename = "type", borrow)]
    pub(crate) name: Cow<'a, str>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8".to_owned())?;
        Self::parse_usual(text)
            .map_or_else(|| serde_json::from_str(text).map_err(|error| format!("it is not an event ({error})")), Ok)
    }

    /// Reads an event that is laid out exactly as [`Writer`](super::Writer) does for a step. Reading a ledger is mostly
    /// this, and a general parser takes four times as long over the envelope.
    fn parse_usual(text: &'a str) -> Option<Self> {
        let (at, rest) = plain(text, "{\"at\":\"")?;
        let (_, rest) = plain(rest, ",\"event_id\":\"")?;
        let rest = rest.strip_prefix(",\"initiated_by\":null,\"on_behalf_of\":null,\"payload\":")?;
        let (payload, rest) = rest.split_at_checked(PREV_HASH.rfind(rest)?)?;
        let (prev_hash, rest) = plain(rest, ",\"prev_hash\":\"")?;
        let (session_id, rest) = plain(rest, ",\"session_id\":\"")?;
        let (set_hash, rest) = plain(rest, ",\"set_hash\":\"")?;
        let rest = rest.strip_prefix(",\"step_seq\":").filter(|rest| !rest.starts_with('0'))?;
        let (step, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let (name, _) = plain(rest, ",\"type\":\"").filter(|(_, end)| *end == "}")?;
        Some(Self {
            at,
            belay_format: None,
            initiated_by: None,
            on_behalf_of: None,
            payload: serde_json::from_str(payload).ok()?,
            prev_hash,
            session_id: session_id.into(),
            set_hash: Some(set_hash),
            step_seq: Some(step.parse().ok()?),
            name: name.into(),
        })
    }

    pub(crate) fn check_format(&self) -> Result<(), String> {
        match self.belay_format {
            Some(format @ 2..) => {
                Err(format!("it is in format {format} and this version of Belay knows format 1; upgrade Belay"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn follows(&self, head: Head) -> bool {
        self.prev_hash.as_bytes() == head.hash.hex()
    }

    pub(crate) fn belongs_to(&self, session: &SessionId) -> bool {
        self.session_id == session.as_str()
    }

    /// Returns the blobs that the event refers to. Verification and export know of no others.
    ///
    /// Another writer's event may use the field for something else, which is then no reference.
    pub(crate) fn blobs(&self) -> Vec<BlobRef> {
        #[derive(Deserialize)]
        struct References {
            blob: Option<BlobRef>,
        }
        let payload = Some(self.payload.get()).filter(|payload| BLOB.find(payload.as_bytes()).is_some());
        let references = payload.and_then(|payload| serde_json::from_str(payload).ok());
        references.into_iter().flat_map(|References { blob }| blob).collect()
    }

    /// Returns the typed event, or `None` if this version does not know its type.
    pub(crate) fn entry(&self) -> Result<Option<Entry>, String> {
        let event = Event::read(&self.name, self.payload.get());
        let Some(mut event) = event.map_err(|error| format!("its payload cannot be read ({error})"))? else {
            return Ok(None);
        };
        if let Event::SessionStarted(started) = &mut event {
            let set_hash =
                self.set_hash.filter(|hash| hash.strip_prefix("sha256:").and_then(Digest::from_hex).is_some());
            started.identity = Identity {
                initiated_by: self.initiated_by.clone().ok_or("it names no principal")?,
                on_behalf_of: self.on_behalf_of.clone(),
                set_hash: set_hash.ok_or("it has no `set_hash`")?.into(),
            };
        }
        Ok(Some(Entry { step: self.step_seq, event }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::id::Entropy;
    use crate::base::time::Timestamp;
    use crate::ledger::Writer;
    use crate::ledger::event::ToolCalled;

    #[test]
    fn the_quick_reading_of_any_edit_is_that_of_a_json_parser_or_none() {
        let (session, at) = ("s_1".parse().unwrap(), Timestamp::from_micros(1_835_000_000_123_456));
        let writer = Writer { session: &session, set_hash: "sha256:0", head: Head::default(), at, passthrough: None };
        let entry = Entry { step: Some(10), event: ToolCalled { tool: ",\"prev_hash\":\"é".into() }.into() };
        let event = String::from_utf8(writer.write(&[entry], &mut Entropy::new([0; 32])).lines).unwrap();
        assert_eq!(Timestamp::parse(Envelope::parse_usual(&event).unwrap().at), Some(at));

        let places = event.char_indices().map(|(at, c)| (at, at + c.len_utf8())).chain([(event.len(), event.len())]);
        let marks = ["", "\"", "\\", "\n", " ", "0", "9", "+", "é", "}", ",\"prev_hash\":\"", ",\"type\":\"x\""];
        for (from, to) in places.flat_map(|(from, to)| [(from, from), (from, to)]) {
            for edited in marks.map(|mark| [&event[..from], mark, &event[to..]].concat()) {
                let Some(quick) = Envelope::parse_usual(&edited) else { continue };
                let general = serde_json::from_str::<Envelope<'_>>(&edited).unwrap();
                assert_eq!(format!("{quick:?}"), format!("{general:?}"));
                let time = quick.at.parse().ok().map(|time: jiff::Timestamp| time.as_microsecond());
                assert_eq!(Timestamp::parse(quick.at), time.map(Timestamp::from_micros), "{}", quick.at);
            }
        }
    }
}
