//! Turns the rows of a read into what [`Store`](crate::Store) returns.
//!
//! Rows that were changed by hand are returned as they are wherever that is possible, since it is
//! for `verify` to say what is wrong with a chain.

use belay_core::{SessionId, Timestamp};

use super::Place;
use crate::store::{Append, Digest, Head, Listed, Page, Record, StoreError};

/// A count and a hash, or a position and lines.
pub type EventsRow = (i64, Option<Vec<u8>>, Option<Vec<u8>>);
/// A key, a version, an expiry and a value.
pub type RecordRow<Key> = (Key, i64, Option<i64>, Vec<u8>);
/// An id, a count, a hash and a time.
pub type SessionRow = (String, i64, Option<Vec<u8>>, i64);

/// Takes the head, and the rows from the one that holds event `after` to the last that `limit` events
/// can need. Starting one event early means that a line added to the end of that row is not passed over.
pub fn page(
    place: &Place,
    session: &SessionId,
    after: i64,
    limit: usize,
    mut rows: Vec<EventsRow>,
) -> Result<Page, StoreError> {
    rows.sort_by_key(|(position, ..)| *position);
    let mut page = Page::default();
    for (number, hash, lines) in rows {
        let Some(lines) = lines else {
            page.head = head(place, session.as_str(), number, hash)?;
            continue;
        };
        let read = if after > 0 && number <= after { after.abs_diff(number).saturating_add(1) } else { 0 };
        // A row that claims a place on this page and does not fit would be skipped by the next.
        if page.events.len() == limit && number <= after + clamp(limit) {
            let why = format!("events of session {session} overlap at position {number}; restore it from a backup");
            return Err(place.damaged(why));
        }
        let events = Append::split(&lines).skip(usize::try_from(read).unwrap_or(usize::MAX));
        page.events.extend(events.take(limit - page.events.len()).map(<[u8]>::to_vec));
    }
    Ok(page)
}

pub fn listed(place: &Place, (id, count, hash, updated): SessionRow) -> Result<Listed, StoreError> {
    let head = head(place, &id, count, hash)?;
    let id = id.parse().map_err(|_| damaged(place, "id", &id))?;
    Ok(Listed { id, head, updated: Timestamp::from_micros(updated) })
}

pub fn keyed_record<Key>((key, version, expires, value): RecordRow<Key>) -> (Key, Record) {
    (key, Record { version: version.cast_unsigned(), value, expires: expires.map(Timestamp::from_micros) })
}

/// Caps a number at one that no table reaches, and of which two can be added in SQL.
pub fn clamp(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX).min(i64::MAX / 4)
}

fn head(place: &Place, session: &str, count: i64, hash: Option<Vec<u8>>) -> Result<Head, StoreError> {
    let hash = hash.map_or(Some(Digest::default()), |bytes| bytes.try_into().ok().map(Digest::from_bytes));
    let head = u64::try_from(count).ok().zip(hash).map(|(count, hash)| Head { count, hash });
    head.ok_or_else(|| damaged(place, "head", session))
}

fn damaged(place: &Place, what: &str, session: &str) -> StoreError {
    place.damaged(format!("the {what} of session {session:?} is damaged; restore it from a backup"))
}
