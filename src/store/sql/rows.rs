//! Turns the rows of a read into what [`Store`](crate::Store) returns.
//!
//! Rows that were changed by hand are returned as they are wherever that is possible, since it is
//! for `verify` to say what is wrong with a chain.

use belay_core::store::{Append, Head, Listed, Page, Record, StoreError};
use belay_core::{Digest, SessionId, Timestamp};

use super::errors::Location;

/// A row for [`page`], in one of two shapes, so that one `UNION ALL` can read a session's head and its events.
///
/// The head is `(count, Some(hash), None)`. The events of one commit are `(position, None, Some(lines))`, where
/// `position` is that of the first event, counted from 1.
pub type EventsRow = (i64, Option<Vec<u8>>, Option<Vec<u8>>);
/// A row for [`keyed_record`]: `(key, version, expires, value)`.
pub type RecordRow<Key> = (Key, i64, Option<i64>, Vec<u8>);
/// A row for [`listed`]: `(id, count, hash, updated)`. For a session that has events and has lost its head, give a
/// count of 0 and no hash, so that verification still finds the session.
pub type SessionRow = (String, i64, Option<Vec<u8>>, i64);

/// Builds the answer of [`Store::events`](crate::Store::events). `after` has been through [`clamp`].
///
/// `rows` holds these, in any order:
///
/// - The session's head, if it has one.
/// - Unless `limit` is 0, the commits from the one that holds event number `after` to the last that `limit` more
///   events can need. If `after` is 0, they start at the session's first row.
///
/// The rows start one event early so that verification sees a line that somebody added to the end of that commit.
///
/// # Errors
/// [`StoreError::Damaged`] if the head is malformed, or if two rows claim the same position and the page cannot show
/// both.
pub fn page(
    location: &Location,
    session: &SessionId,
    after: i64,
    limit: usize,
    mut rows: Vec<EventsRow>,
) -> Result<Page, StoreError> {
    rows.sort_by_key(|(position, ..)| *position);
    let mut page = Page::default();
    for (number, hash, lines) in rows {
        let Some(lines) = lines else {
            page.head = head(location, session.as_str(), number, hash)?;
            continue;
        };
        // Only a row that starts at or before event `after` has events that an earlier page returned.
        let already_read = if after > 0 && number <= after { after.abs_diff(number).saturating_add(1) } else { 0 };
        // The page is full, yet this row's position is on the page. The next page would skip it, and so hide it.
        if page.events.len() == limit && number <= after + clamp(limit) {
            let why = format!("events of session {session} overlap at position {number}; restore it from a backup");
            return Err(location.damaged(why));
        }
        let events = Append::split(&lines).skip(usize::try_from(already_read).unwrap_or(usize::MAX));
        page.events.extend(events.take(limit - page.events.len()).map(<[u8]>::to_vec));
    }
    Ok(page)
}

/// Builds one entry of [`Store::sessions`](crate::Store::sessions).
///
/// # Errors
/// [`StoreError::Damaged`] if the id or the head is malformed.
pub fn listed(location: &Location, (id, count, hash, updated): SessionRow) -> Result<Listed, StoreError> {
    let head = head(location, &id, count, hash)?;
    let id = id.parse().map_err(|_| damaged(location, "id", &id))?;
    Ok(Listed { id, head, updated: Timestamp::from_micros(updated) })
}

/// Builds a record and its key, for [`Store::record`](crate::Store::record) and [`Store::scan`](crate::Store::scan).
pub fn keyed_record<Key>((key, version, expires, value): RecordRow<Key>) -> (Key, Record) {
    (key, Record { version: version.cast_unsigned(), value, expires: expires.map(Timestamp::from_micros) })
}

/// Reads the name of a blob, for [`Store::blobs`](crate::Store::blobs).
///
/// # Errors
/// [`StoreError::Damaged`] if it is no digest in hex.
pub fn digest(location: &Location, name: &str) -> Result<Digest, StoreError> {
    Digest::from_hex(name)
        .ok_or_else(|| location.damaged(format!("a blob is named {name:?}; restore it from a backup")))
}

/// Turns an offset or a limit into an integer to bind. Callers may pass `usize::MAX`, so the result is capped: far
/// above the size of any table, and low enough that SQL can add two such numbers without overflow.
pub fn clamp(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX).min(i64::MAX / 4)
}

fn head(location: &Location, session: &str, count: i64, hash: Option<Vec<u8>>) -> Result<Head, StoreError> {
    let malformed = || damaged(location, "head", session);
    let count = u64::try_from(count).map_err(|_| malformed())?;
    let hash = match hash {
        Some(bytes) => Digest::from_bytes(bytes.try_into().map_err(|_| malformed())?),
        None => Digest::default(),
    };
    Ok(Head { count, hash })
}

fn damaged(location: &Location, what: &str, session: &str) -> StoreError {
    location.damaged(format!("the {what} of session {session:?} is damaged; restore it from a backup"))
}
