//! Writes a commit's events as one link of format 2. [`link`](super::link) describes the layout.

use super::event::{Part, write_key};
use super::link::{DATA_KEY, PREFIX};
use super::{Entry, Event};
use crate::base::digest::{Digest, write_hex};
use crate::base::id::{Entropy, SessionId};
use crate::base::json;
use crate::base::time::Timestamp;
use crate::model::store::{Append, Head};

const SALT_BYTES: usize = 16;

pub(crate) struct LinkWriter<'a> {
    pub(crate) session: &'a SessionId,
    /// Where the chain ends before this link.
    pub(crate) head: Head,
    pub(crate) at: Timestamp,
    /// The step whose events are marked `unsafe_passthrough`; 0 for those of a plan, which have no step.
    pub(crate) passthrough: Option<u64>,
    /// The session has no link of format 2 yet.
    pub(crate) is_first: bool,
}

impl LinkWriter<'_> {
    /// Serialises each value once, straight into the bytes that are hashed and stored.
    pub(crate) fn write(&self, entries: &[Entry], entropy: &mut Entropy) -> Append {
        let mut line = Vec::with_capacity(1_024);
        line.extend_from_slice(PREFIX.as_bytes());
        let data_hash = write_data(entries, entropy, &mut line);
        let hashed_from = line.len();
        self.write_envelope(entries, data_hash, entropy, &mut line);
        self.write_events(entries, &mut line);
        line.push(b'}');
        let head = Head { count: self.head.count + 1, hash: Digest::sha256(&[&line[hashed_from..]]) };
        Append::new(self.session.clone(), self.head, head, line)
    }

    /// Times, ids, hashes and the names of types need no escaping, so they are copied as they are.
    fn write_envelope(&self, entries: &[Entry], data_hash: Option<Digest>, entropy: &mut Entropy, out: &mut Vec<u8>) {
        self.at.with_text(|at| put(out, &[b"\"at\":\"", at.as_bytes()]));
        put(out, &[b"\",\"prev_hash\":\"", &self.head.hash.hex(), b"\""]);
        match data_hash {
            Some(hash) => put(out, &[b",\"data_hash\":\"", &hash.hex(), b"\""]),
            // A writer that is unsure of its commit looks for its own bytes, so no two writers may write the same link.
            None => put(out, &[b",\"salt\":\"", &salt(entropy), b"\""]),
        }
        // With these members, a Belay that knows only format 1 reads far enough to say that it has to be upgraded.
        if self.is_first {
            put(
                out,
                &[b",\"session_id\":\"", self.session.as_str().as_bytes(), b"\",\"type\":\"commit\",\"payload\":{}"],
            );
        }
        if let Some(Event::SessionStarted(started)) = entries.first().map(|entry| &entry.event) {
            write_key(out, "initiated_by");
            json::write(out, &started.identity.initiated_by);
            write_key(out, "set_hash");
            json::write(out, &started.identity.set_hash);
        }
    }

    fn write_events(&self, entries: &[Entry], out: &mut Vec<u8>) {
        out.extend_from_slice(b",\"events\":[");
        for (index, Entry { step, event }) in entries.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            put(out, &[b"[\"", event.name().as_bytes(), b"\","]);
            json::write(out, step);
            out.extend_from_slice(b",{");
            event.write_members(Part::Chained, out);
            if self.passthrough == Some(step.unwrap_or(0)) && !matches!(event, Event::StateRecorded(_)) {
                write_key(out, "unsafe_passthrough");
                out.extend_from_slice(b"true");
            }
            out.extend_from_slice(b"}]");
        }
        out.push(b']');
    }
}

/// Writes the member `data` with the comma after it, and returns the hash of its value. If the events hold no data, it
/// writes nothing.
fn write_data(entries: &[Entry], entropy: &mut Entropy, out: &mut Vec<u8>) -> Option<Digest> {
    let member_start = out.len();
    out.extend_from_slice(DATA_KEY.as_bytes());
    let value_start = out.len();
    out.extend_from_slice(b"{\"payloads\":[");
    let mut has_data = false;
    for (index, entry) in entries.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.push(b'{');
        let members_start = out.len();
        entry.event.write_members(Part::Data, out);
        has_data |= out.len() > members_start;
        out.push(b'}');
    }
    out.push(b']');
    if let Some(Event::SessionStarted(started)) = entries.first().map(|entry| &entry.event)
        && let Some(person) = &started.identity.on_behalf_of
    {
        write_key(out, "on_behalf_of");
        json::write(out, person);
        has_data = true;
    }
    if !has_data {
        out.truncate(member_start);
        return None;
    }
    // Without a salt, the hash would let anyone test guesses at data that has been removed.
    put(out, &[b",\"salt\":\"", &salt(entropy), b"\"}"]);
    let hash = Digest::sha256(&[&out[value_start..]]);
    out.push(b',');
    Some(hash)
}

fn salt(entropy: &mut Entropy) -> [u8; 2 * SALT_BYTES] {
    let mut hex = [0; 2 * SALT_BYTES];
    write_hex(&entropy.take::<SALT_BYTES>(), &mut hex);
    hex
}

fn put(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}
