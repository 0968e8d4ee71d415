//! Reads one stored line of a session, in either format.
//!
//! A link of format 2 is one JSON object, laid out like this, on one line:
//!
//! ```text
//! {"belay_format":2,"data":{"payloads":[{..},{..}],"salt":".."},
//!  "at":"..","prev_hash":"..","data_hash":"..","events":[["type",step,{..}],["type",step,{..}]]}
//! ```
//!
//! The link's hash is the SHA-256 of the bytes from `"at"` to the end. They hold users' data only as `data_hash`, the
//! SHA-256 of the value of `data`. An event's payload is the members in `events` together with those at the same
//! position in `payloads`. A link with no data has a `salt` in place of `data_hash`.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::envelope::{Envelope, extend};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::model::store::Head;

pub(super) const PREFIX: &str = "{\"belay_format\":2,";
pub(super) const DATA_KEY: &str = "\"data\":";

#[derive(Debug)]
pub(crate) struct Link<'a> {
    /// At least one, with their payloads still unread.
    pub(crate) events: Vec<Envelope<'a>>,
    pub(crate) is_format_1: bool,
    /// It had data, which is gone. A later `data_erased` has to account for that.
    pub(crate) is_erased: bool,
    pub(crate) has_data: bool,
    pub(crate) at: &'a str,
    prev_hash: &'a str,
    /// In format 2, only a session's first such link names it.
    session_id: Option<Cow<'a, str>>,
    hashed: &'a [u8],
}

#[derive(Deserialize)]
struct Format2<'a> {
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    at: &'a str,
    prev_hash: &'a str,
    data_hash: Option<&'a str>,
    session_id: Option<&'a str>,
    initiated_by: Option<String>,
    set_hash: Option<&'a str>,
    #[serde(borrow)]
    events: Vec<(&'a str, Option<u64>, &'a RawValue)>,
}

#[derive(Default, Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    payloads: Vec<&'a RawValue>,
    on_behalf_of: Option<String>,
}

impl<'a> Link<'a> {
    /// Reads the link of `session` that follows `head`. A broken chain is an error, so nothing is ever decided on one.
    pub(crate) fn read(session: &SessionId, head: Head, line: &'a [u8]) -> Result<Self, Error> {
        let link = Self::parse(line).map_err(|why| broken(session, head, &why))?;
        if !link.follows(head) || !link.belongs_to(session, head) {
            return Err(broken(session, head, "it does not follow the link before it"));
        }
        link.check_format().map_err(|why| {
            let message = format!("link {} of session {session} cannot be read: {why}", head.count + 1);
            Error::new(Code::LedgerIntegrityError, message)
        })?;
        Ok(link)
    }

    /// The error completes the sentence "the link is broken:".
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, String> {
        if line.starts_with(PREFIX.as_bytes()) {
            return Self::parse_format_2(str::from_utf8(line).map_err(|_| "it is not UTF-8")?);
        }
        let event = Envelope::parse(line)?;
        Ok(Self {
            is_format_1: true,
            is_erased: false,
            has_data: false,
            at: event.at,
            prev_hash: event.prev_hash,
            session_id: Some(event.session_id.clone()),
            hashed: line,
            events: vec![event],
        })
    }

    fn parse_format_2(line: &'a str) -> Result<Self, String> {
        let link: Format2<'a> = serde_json::from_str(line).map_err(|error| format!("it is not a link ({error})"))?;
        let (data, hashed) = split_off_data(line, &link)?;
        if link.events.is_empty() {
            return Err("it has no events".into());
        }
        if link.data.is_some() && data.payloads.len() != link.events.len() {
            return Err("its data is not that of its events".into());
        }
        let is_erased = link.data.is_none() && link.data_hash.is_some();
        let mut events = Vec::with_capacity(link.events.len());
        for (index, (name, step_seq, payload)) in link.events.into_iter().enumerate() {
            let data = data.payloads.get(index).copied();
            if ![Some(payload), data].into_iter().flatten().all(|part| part.get().starts_with('{')) {
                return Err("a payload in it is not an object".into());
            }
            let mut event = Envelope::in_link(link.at, name, step_seq, payload, data);
            event.is_erased = is_erased;
            events.push(event);
        }
        if let Some(first) = events.first_mut() {
            first.initiated_by = link.initiated_by;
            first.on_behalf_of = data.on_behalf_of;
            first.set_hash = link.set_hash;
        }
        Ok(Self {
            events,
            is_format_1: false,
            is_erased,
            has_data: link.data.is_some(),
            at: link.at,
            prev_hash: link.prev_hash,
            session_id: link.session_id.map(Cow::Borrowed),
            hashed: hashed.as_bytes(),
        })
    }

    /// Refuses a link of a later format, which this version would misread.
    pub(crate) fn check_format(&self) -> Result<(), String> {
        match self.events.first().and_then(|event| event.belay_format) {
            Some(format @ 3..) => {
                Err(format!("it is in format {format} and this version of Belay knows format 2; upgrade Belay"))
            }
            Some(2) => Err("it is not laid out as format 2 is, so it was edited".into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn follows(&self, head: Head) -> bool {
        self.prev_hash.as_bytes() == head.hash.hex()
    }

    /// Returns the hash of the link before it, as this one states it.
    pub(crate) fn prev_hash(&self) -> Option<Digest> {
        Digest::from_hex(self.prev_hash)
    }

    /// Says whether it can be the link of `session` that follows `head`. The first must name its session, and the
    /// chain binds the others to that.
    pub(crate) fn belongs_to(&self, session: &SessionId, head: Head) -> bool {
        match &self.session_id {
            Some(named) => named == session.as_str(),
            None => head.count > 0,
        }
    }

    /// Returns where the chain ends once this link is added after `head`.
    pub(crate) fn extend(&self, head: Head) -> Head {
        if self.is_format_1 {
            return extend(head, self.hashed);
        }
        Head { count: head.count + 1, hash: Digest::sha256(&[self.hashed]) }
    }

    /// Returns the line of a link of format 2 with its data left out. It has the same hash.
    pub(crate) fn without_data(&self) -> Vec<u8> {
        [PREFIX.as_bytes(), self.hashed].concat()
    }

    /// Returns the step of its first event that has one.
    pub(crate) fn step(&self) -> Option<u64> {
        self.events.iter().find_map(|event| event.step_seq)
    }
}

/// Returns the error for the link that follows `head`.
pub(crate) fn broken(session: &SessionId, head: Head, why: &str) -> Error {
    Error::integrity(format_args!("link {} of session {session} is broken: {why}", head.count + 1))
}

/// Returns a link's data, once that has been checked against its hash, and the rest of the line, which the chain
/// covers.
fn split_off_data<'a>(line: &'a str, link: &Format2<'a>) -> Result<(Data<'a>, &'a str), String> {
    let members = &line[PREFIX.len()..];
    let (raw, hash) = match (link.data, link.data_hash) {
        (None, _) => return Ok((Data::default(), members)),
        (Some(_), None) => return Err("data was added to it".into()),
        (Some(raw), Some(hash)) => (raw.get(), hash),
    };
    if Digest::sha256(&[raw.as_bytes()]).hex() != hash.as_bytes() {
        return Err("its data was changed".into());
    }
    let hashed = members.strip_prefix(DATA_KEY).and_then(|rest| rest.strip_prefix(raw)?.strip_prefix(','));
    let hashed = hashed.ok_or("its data is not where Belay writes it, so it was edited")?;
    let data = serde_json::from_str(raw).map_err(|error| format!("its data cannot be read ({error})"))?;
    Ok((data, hashed))
}

#[cfg(test)]
mod tests {
    use super::Link;
    use crate::base::id::Entropy;
    use crate::base::time::Timestamp;
    use crate::ledger::event::{StepIndeterminate, ToolCalled};
    use crate::ledger::{Entry, Event, LinkWriter};
    use crate::model::store::{Append, Head};

    fn write(reason: &str, seed: u8) -> Append {
        let entries = [ToolCalled { tool: "é\"data\":".into() }.into(), StepIndeterminate::because(reason).into()];
        let entries = entries.map(|event| Entry { step: Some(10), event });
        let writer = LinkWriter {
            session: &"s_1".parse().unwrap(),
            head: Head::default(),
            at: Timestamp::from_micros(1_835_000_000_123_456),
            passthrough: None,
            is_first: true,
        };
        writer.write(&entries, &mut Entropy::new([seed; 32]))
    }

    #[test]
    fn any_edit_of_a_link_is_refused_or_changes_its_hash() {
        let Append { lines, head, .. } = write("ana@example.org", 0);
        let line = String::from_utf8(lines).unwrap();
        let link = Link::parse(line.as_bytes()).unwrap();
        assert_eq!(link.extend(Head::default()), head);
        let event = link.events[1].entry().unwrap().unwrap().event;
        assert!(matches!(event, Event::StepIndeterminate(event) if event.reason.as_str() == "ana@example.org"));

        let places = line.char_indices().map(|(at, c)| (at, at + c.len_utf8())).chain([(line.len(), line.len())]);
        let marks = ["", "\"", "\\", " ", "0", "é", "}", ",", "\"x\":1,", "\"data\":null,"];
        for (from, to) in places.flat_map(|(from, to)| [(from, from), (from, to)]) {
            for edited in marks.map(|mark| [&line[..from], mark, &line[to..]].concat()) {
                let passes = Link::parse(edited.as_bytes()).is_ok_and(|link| link.extend(Head::default()) == head);
                assert_eq!(passes, edited == line, "{edited}");
            }
        }
    }

    #[test]
    fn two_writers_of_the_same_events_never_write_the_same_link() {
        let entries = [Entry { step: Some(1), event: ToolCalled { tool: "pay".into() }.into() }];
        let session = "s_1".parse().unwrap();
        let writer = LinkWriter {
            session: &session,
            head: Head::default(),
            at: Timestamp::default(),
            passthrough: None,
            is_first: true,
        };
        let [one, other] = [0, 1].map(|seed| writer.write(&entries, &mut Entropy::new([seed; 32])));
        assert_ne!(one.head, other.head);
    }

    #[test]
    fn the_chain_covers_users_data_only_by_a_salted_hash() {
        let [one, other] = [0, 1].map(|seed| write("ana@example.org", seed));
        let hashed = Link::parse(&one.lines).unwrap().hashed;
        assert!(!String::from_utf8_lossy(hashed).contains("ana@"));
        assert_ne!(one.head, other.head, "the same data has the same hash");
    }
}
