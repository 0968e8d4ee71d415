//! Reads an event: one that is a line of its own, as in bundles and in format 1, or one of the events of a link.
//!
//! The hash of an event on its own line is the SHA-256 of its canonical JSON without `hash`, followed by the previous
//! hash in hex. It is the next event's `prev_hash`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::{Finder, FinderRev};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::event::erased_data;
use super::payload::Stored;
use super::{BlobRef, Entry, Event};
use crate::base::digest::Digest;
use crate::base::identity::Identity;
use crate::base::json::Verbatim;
use crate::model::store::Head;

static BLOB: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("blob\":"));
static PREV_HASH: LazyLock<FinderRev<'static>> = LazyLock::new(|| FinderRev::new(",\"prev_hash\":\""));

/// Returns the head of a chain of single events once `event` is added to it.
pub(crate) fn extend(head: Head, event: &[u8]) -> Head {
    Head { count: head.count + 1, hash: Digest::sha256(&[event, &head.hash.hex()]) }
}

/// Reads `start`, and then a JSON string with no escapes up to its closing quote. Returns the string and the text after
/// the quote.
fn plain_string<'a>(text: &'a str, start: &str) -> Option<(&'a str, &'a str)> {
    let rest = text.strip_prefix(start)?;
    let (string, rest) = rest.split_at_checked(memchr::memchr(b'"', rest.as_bytes())?)?;
    // With no early exit, this is checked many bytes at a time.
    let is_plain = string.bytes().fold(true, |all, byte| all & (byte >= b' ') & (byte != b'\\'));
    if !is_plain {
        return None;
    }
    Some((string, rest.get(1..)?))
}

/// A stored event, with its payload still unread.
#[derive(Debug, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub(crate) at: &'a str,
    /// The version of the ledger's format. Format 1 leaves it out. A later format sets it, so that an older Belay
    /// refuses to act on the event.
    pub(super) belay_format: Option<u64>,
    pub(crate) initiated_by: Option<String>,
    pub(crate) on_behalf_of: Option<String>,
    /// In a link, only the members that the chain covers directly.
    #[serde(borrow)]
    pub(crate) payload: &'a RawValue,
    /// In a link, the members that hold users' data.
    #[serde(skip)]
    pub(crate) data: Option<&'a RawValue>,
    /// Its link had data, which is gone.
    #[serde(skip)]
    pub(super) is_erased: bool,
    pub(super) prev_hash: &'a str,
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
        if let Some(envelope) = Self::parse_fast(text) {
            return Ok(envelope);
        }
        serde_json::from_str(text).map_err(|error| format!("it is not an event ({error})"))
    }

    /// Makes one of the events of a link. The link has its hash and its session.
    pub(super) fn in_link(
        at: &'a str,
        name: &'a str,
        step_seq: Option<u64>,
        payload: &'a RawValue,
        data: Option<&'a RawValue>,
    ) -> Self {
        Self {
            at,
            belay_format: None,
            initiated_by: None,
            on_behalf_of: None,
            payload,
            data,
            is_erased: false,
            prev_hash: "",
            session_id: "".into(),
            set_hash: None,
            step_seq,
            name: name.into(),
        }
    }

    /// Reads an event that is laid out exactly as Belay writes a step's events in a bundle, and returns `None` for any
    /// other. Most of a bundle is such events, and a general parser takes four times as long over the envelope.
    fn parse_fast(text: &'a str) -> Option<Self> {
        let (at, rest) = plain_string(text, "{\"at\":\"")?;
        let (_, rest) = plain_string(rest, ",\"event_id\":\"")?;
        let rest = rest.strip_prefix(",\"initiated_by\":null,\"on_behalf_of\":null,\"payload\":")?;
        let (payload, rest) = rest.split_at_checked(PREV_HASH.rfind(rest)?)?;
        let (prev_hash, rest) = plain_string(rest, ",\"prev_hash\":\"")?;
        let (session_id, rest) = plain_string(rest, ",\"session_id\":\"")?;
        let (set_hash, rest) = plain_string(rest, ",\"set_hash\":\"")?;
        let rest = rest.strip_prefix(",\"step_seq\":").filter(|rest| !rest.starts_with('0'))?;
        let (step, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let (name, _) = plain_string(rest, ",\"type\":\"").filter(|(_, end)| *end == "}")?;
        Some(Self {
            at,
            belay_format: None,
            initiated_by: None,
            on_behalf_of: None,
            payload: serde_json::from_str(payload).ok()?,
            data: None,
            is_erased: false,
            prev_hash,
            session_id: session_id.into(),
            set_hash: Some(set_hash),
            step_seq: Some(step.parse().ok()?),
            name: name.into(),
        })
    }

    /// Says whether an event on its own line is chained to `head`.
    pub(crate) fn follows(&self, head: Head) -> bool {
        self.prev_hash.as_bytes() == head.hash.hex()
    }

    /// Returns the payload with its data.
    pub(super) fn whole_payload(&self) -> Cow<'a, str> {
        match self.data {
            Some(data) => join(self.payload.get(), data.get()).into(),
            None if self.is_erased => join(self.payload.get(), r#"{"erased":true}"#).into(),
            None => self.payload.get().into(),
        }
    }

    /// Returns the blobs that the event refers to. Verification and export know of no others.
    ///
    /// Another writer's event may use the field for something else, which is then no reference.
    pub(crate) fn blobs(&self) -> Vec<BlobRef> {
        #[derive(Deserialize)]
        struct References {
            blob: Option<BlobRef>,
        }
        let parts = [Some(self.payload), self.data].into_iter().flatten().map(RawValue::get);
        // Most events have no blob, and a search for the key is faster than parsing them.
        let with_key = parts.filter(|part| BLOB.find(part.as_bytes()).is_some());
        with_key.filter_map(|part| serde_json::from_str::<References>(part).ok()?.blob).collect()
    }

    /// Returns the hash of the contracts that the event upgrades its session to, if it does.
    pub(crate) fn upgrades_to(&self) -> Option<String> {
        if self.name != "contract_set_pinned" {
            return None;
        }
        let Event::ContractSetPinned(pinned) = self.entry().ok()??.event else { return None };
        pinned.set_hash
    }

    /// Returns the value that the event's `blob` belongs to.
    pub(crate) fn stored(&self, blob: BlobRef) -> Stored {
        let payload = self.whole_payload();
        let members: BTreeMap<&str, &RawValue> = serde_json::from_str(&payload).unwrap_or_default();
        let view = ["args", "captures", "narrow", "result", "snapshot", "undo"].iter().find_map(|key| members.get(key));
        Stored { blob: Some(blob), inline: view.map(|view| Verbatim::new(view.get().as_bytes())) }
    }

    /// Returns the typed event, or `None` if this version does not know its type.
    pub(crate) fn entry(&self) -> Result<Option<Entry>, String> {
        let payload = if self.is_erased {
            join(self.payload.get(), &erased_data(&self.name)).into()
        } else {
            self.whole_payload()
        };
        let event = Event::read(&self.name, &payload);
        let Some(mut event) = event.map_err(|error| format!("its payload cannot be read ({error})"))? else {
            return Ok(None);
        };
        if let Event::SessionStarted(started) = &mut event {
            let set_hash =
                self.set_hash.filter(|hash| hash.strip_prefix("sha256:").and_then(Digest::from_hex).is_some());
            started.identity = Identity {
                initiated_by: self.initiated_by.clone().ok_or("it names no principal")?,
                on_behalf_of: self.on_behalf_of.clone(),
                scope: started.scope.clone(),
                set_hash: set_hash.ok_or("it has no `set_hash`")?.into(),
            };
        }
        Ok(Some(Entry { step: self.step_seq, event }))
    }
}

/// Joins the members of two objects.
fn join(one: &str, other: &str) -> String {
    let [one, other] = [one, other].map(|object| object.get(1..object.len() - 1).unwrap_or_default().trim());
    let comma = if one.is_empty() || other.is_empty() { "" } else { "," };
    ["{", one, comma, other, "}"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::id::Entropy;
    use crate::base::time::Timestamp;
    use crate::ledger::event::ToolCalled;
    use crate::ledger::{EventView, LinkWriter};

    #[test]
    fn the_quick_reading_of_any_edit_is_that_of_a_json_parser_or_none() {
        let session = "s_1".parse().unwrap();
        let at = Timestamp::from_micros(1_835_000_000_123_456);
        let writer = LinkWriter { session: &session, head: Head::default(), at, passthrough: None, is_first: true };
        let entry = Entry { step: Some(10), event: ToolCalled { tool: ",\"prev_hash\":\"é".into() }.into() };
        let line = writer.write(&[entry], &mut Entropy::new([0; 32])).lines;
        let event = String::from_utf8(EventView::new(session).expand(&line).unwrap().remove(0)).unwrap();
        let event = event.replace("\"set_hash\":null", "\"set_hash\":\"sha256:0\"");
        assert_eq!(Timestamp::parse(Envelope::parse_fast(&event).unwrap().at), Some(at));

        let places = event.char_indices().map(|(at, c)| (at, at + c.len_utf8())).chain([(event.len(), event.len())]);
        let marks = ["", "\"", "\\", "\n", " ", "0", "9", "+", "é", "}", ",\"prev_hash\":\"", ",\"type\":\"x\""];
        for (from, to) in places.flat_map(|(from, to)| [(from, from), (from, to)]) {
            for edited in marks.map(|mark| [&event[..from], mark, &event[to..]].concat()) {
                let Some(quick) = Envelope::parse_fast(&edited) else { continue };
                let general = serde_json::from_str::<Envelope<'_>>(&edited).unwrap();
                assert_eq!(format!("{quick:?}"), format!("{general:?}"));
                let time = quick.at.parse().ok().map(|time: jiff::Timestamp| time.as_microsecond());
                assert_eq!(Timestamp::parse(quick.at), time.map(Timestamp::from_micros), "{}", quick.at);
            }
        }
    }
}
