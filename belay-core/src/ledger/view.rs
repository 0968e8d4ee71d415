//! Gives a session's links as the events of the specification.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::envelope::{Envelope, extend};
use super::link::Link;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::base::id::{SessionId, uuid};
use crate::base::json::{self, Verbatim};
use crate::model::store::Head;

/// Turns the lines that a store keeps of one session into its events, each one JSON object with the keys that bundles
/// have. It checks the chain as it goes.
///
/// A store holds one line for each commit, and the events are a view of those. The view has a hash chain of its own,
/// which is the same whenever it is made.
///
/// ```
/// # use belay_core::{Action, ContractSet, Input, Journal, Limits, Machine, Policy, Principal, Rules, Timestamp};
/// use belay_core::store::EventView;
///
/// # let rules = Rules::new(ContractSet::default(), Policy::default(), Limits::default(), 1)?;
/// # let mut machine = Machine::start(rules, Principal::new("support-bot")?);
/// # let action = machine.advance(&mut Journal::new([7; 32]), Timestamp::from_micros(0), Input::Ready);
/// # let Action::Commit(commit) = action else { panic!() };
/// # let append = commit.append.as_ref().unwrap();
/// # let (session, first_line) = (append.session.clone(), &append.lines);
/// let mut view = EventView::new(session);
/// let events = view.expand(first_line)?;
/// let started: serde_json::Value = serde_json::from_slice(&events[0]).unwrap();
/// assert_eq!(started["type"], "session_started");
/// assert_eq!(started["initiated_by"], "support-bot");
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct EventView {
    session: SessionId,
    /// The hash of the contracts that the session pinned, which each event repeats.
    set_hash: Option<String>,
    links: Head,
    events: Head,
}

/// An event of the specification without its `hash`. The fields are in sorted order, which makes the JSON canonical.
#[derive(Serialize)]
struct SpecEvent<'a> {
    at: &'a str,
    event_id: &'a str,
    initiated_by: Option<&'a str>,
    on_behalf_of: Option<&'a str>,
    payload: Verbatim,
    prev_hash: Digest,
    session_id: &'a str,
    set_hash: Option<&'a str>,
    step_seq: Option<u64>,
    #[serde(rename = "type")]
    name: &'a str,
}

impl EventView {
    /// Makes the view of a session, to be given its lines from the first on.
    pub fn new(session: SessionId) -> Self {
        Self { session, set_hash: None, links: Head::default(), events: Head::default() }
    }

    /// Takes the session's next line, and returns its events.
    ///
    /// # Errors
    /// `ledger_integrity_error`, if the line is damaged, does not follow the one before it, or is of a later format.
    /// The view is then unchanged.
    pub fn expand(&mut self, line: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let link = Link::read(&self.session, self.links, line)?;
        let links = link.extend(self.links);
        let stated = link.events.first().and_then(|event| event.set_hash);
        let set_hash = stated.map(String::from).or_else(|| self.set_hash.clone());
        let mut head = self.events;
        let mut events = Vec::with_capacity(link.events.len());
        for (index, envelope) in link.events.iter().enumerate() {
            let event = if link.is_format_1 {
                line.to_vec()
            } else {
                let id_seed = Digest::sha256(&[links.hash.as_bytes(), &(index as u64).to_le_bytes()]);
                self.write_event(envelope, id_seed, set_hash.as_deref(), head.hash)?
            };
            head = extend(head, &event);
            events.push(event);
        }
        self.set_hash = set_hash;
        self.links = links;
        self.events = head;
        Ok(events)
    }

    /// Returns how many events there have been so far, and the hash of the last.
    pub fn head(&self) -> Head {
        self.events
    }

    /// Returns where the chain of the lines so far ends. After a session's last line, that must be the head that the
    /// store has recorded, or the line was edited or others were cut off.
    pub fn stored_head(&self) -> Head {
        self.links
    }

    fn write_event(
        &self,
        event: &Envelope<'_>,
        id_seed: Digest,
        set_hash: Option<&str>,
        prev_hash: Digest,
    ) -> Result<Vec<u8>, Error> {
        let whole_payload = event.whole_payload();
        let payload = canonical_payload(&whole_payload).map_err(|error| {
            Error::integrity(format_args!("a payload of session {} cannot be read ({error})", self.session))
        })?;
        Ok(json::to_vec(&SpecEvent {
            at: event.at,
            event_id: &uuid(id_seed),
            initiated_by: event.initiated_by.as_deref(),
            on_behalf_of: event.on_behalf_of.as_deref(),
            payload,
            prev_hash,
            session_id: self.session.as_str(),
            set_hash,
            step_seq: event.step_seq,
            name: &event.name,
        }))
    }
}

/// Returns a payload as the specification's readers write it again after parsing it, since they hash that. A member
/// which loses its order or its digits by this gets a second member, such as `args_text`, with its exact text.
fn canonical_payload(stored: &str) -> Result<Verbatim, serde_json::Error> {
    let members: BTreeMap<&str, &RawValue> = serde_json::from_str(stored)?;
    let mut payload = Vec::with_capacity(members.len());
    for (key, member) in members {
        let exact = Json::parse(member.get().as_bytes()).map_err(serde::de::Error::custom)?;
        if exact.is_plain() {
            payload.push((key.to_owned(), exact));
        } else {
            payload.push((key.to_owned(), exact.into_value().into()));
            payload.push((format!("{key}_text"), member.get().into()));
        }
    }
    Ok(Verbatim::new(&Json::from_iter(payload).to_canonical()))
}
