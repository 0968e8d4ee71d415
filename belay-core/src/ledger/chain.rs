//! Writes events into a session's hash chain.
//!
//! An event is stored as the bytes that were hashed: its canonical JSON without `hash`. The hash is
//! the SHA-256 of those bytes and of the previous hash in hex. It is the next event's `prev_hash`,
//! or for the last event the session's recorded head.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Entry, Event};
use crate::base::digest::Digest;
use crate::base::id::{Entropy, SessionId};
use crate::base::json;
use crate::base::time::Timestamp;
use crate::model::store::{Append, Head};

/// Returns the head of a chain once `event` is added to it.
pub(crate) fn extend(head: Head, event: &[u8]) -> Head {
    Head { count: head.count + 1, hash: Digest::sha256(&[event, &head.hash.hex()]) }
}

/// What all the events of one commit have in common.
pub(crate) struct Writer<'a> {
    pub(crate) session: &'a SessionId,
    pub(crate) set_hash: &'a str,
    pub(crate) head: Head,
    pub(crate) at: Timestamp,
    /// The step whose events are marked `unsafe_passthrough`; 0 for those of a plan, which have no step.
    pub(crate) passthrough: Option<u64>,
}

impl Writer<'_> {
    /// Serialises each event once, straight into the bytes that are hashed and stored.
    pub(crate) fn write(&self, entries: &[Entry], entropy: &mut Entropy) -> Append {
        let mut lines = Vec::with_capacity(640 * entries.len());
        let mut head = self.head;
        self.at.with_text(|at| {
            for entry in entries {
                if !lines.is_empty() {
                    lines.push(b'\n');
                }
                let start = lines.len();
                self.write_event(entry, at, &entropy.uuid(), head.hash, &mut lines);
                head = extend(head, &lines[start..]);
            }
        });
        Append::new(self.session.clone(), self.head, head, lines)
    }

    /// Times, ids, hashes and type names need no escaping.
    fn write_event(&self, Entry { step, event }: &Entry, at: &str, id: &[u8], previous: Digest, out: &mut Vec<u8>) {
        let put = |out: &mut Vec<u8>, parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        put(out, &[b"{\"at\":\"", at.as_bytes(), b"\",\"event_id\":\"", id, b"\",\"initiated_by\":"]);
        match event {
            Event::SessionStarted(started) => {
                json::write(out, &started.identity.initiated_by);
                put(out, &[b",\"on_behalf_of\":"]);
                json::write(out, &started.identity.on_behalf_of);
            }
            _ => put(out, &[b"null,\"on_behalf_of\":null"]),
        }
        put(out, &[b",\"payload\":"]);
        let payload_start = out.len();
        event.write_payload(out);
        if self.passthrough == Some(step.unwrap_or(0)) {
            let payload = out.split_off(payload_start);
            let mut members: BTreeMap<&str, &RawValue> = serde_json::from_slice(&payload).unwrap_or_default();
            members.insert("unsafe_passthrough", RawValue::TRUE);
            json::write(out, &members);
        }
        put(out, &[b",\"prev_hash\":\"", &previous.hex(), b"\",\"session_id\":\"", self.session.as_str().as_bytes()]);
        put(out, &[b"\",\"set_hash\":\"", self.set_hash.as_bytes(), b"\",\"step_seq\":"]);
        json::write(out, step);
        put(out, &[b",\"type\":\"", event.name().as_bytes(), b"\"}"]);
    }
}
