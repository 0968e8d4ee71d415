//! Reads a list that comes in pages, and gives up on one that has no end.

use belay::exact::Json;
use std::collections::BTreeSet;

use super::delivery::LinkError;
use super::link::{Link, Outgoing};
use crate::protocol::excerpt;

const PAGES_MAX: usize = 1000;
const ENTRIES_MAX: usize = 10_000;
const BYTES_MAX: usize = 64 << 20;

impl Link {
    /// Returns the entries that all pages of `method` hold under `key`.
    pub(super) async fn list(&self, method: &str, key: &str) -> Result<Vec<Json>, LinkError> {
        let mut entries = Vec::new();
        let mut cursors = BTreeSet::new();
        let mut params = Json::Null;
        let mut bytes = 0;
        while cursors.len() < PAGES_MAX && entries.len() <= ENTRIES_MAX && bytes <= BYTES_MAX {
            let mut page = match self.request(Outgoing::new(method, params)).await {
                // Only a refusal of the first page can mean that there is no such list.
                Err(error) if !cursors.is_empty() => return Err(LinkError::Lost(error.to_string())),
                page => page?,
            };
            let Some(Json::Array(more)) = page.remove(key) else {
                return Err(LinkError::Lost(format!("its answer is not a list of {key}")));
            };
            // Only a missing cursor ends the list. An empty string is a valid cursor.
            let Some(Json::String(cursor)) = page.remove("nextCursor") else {
                entries.extend(more);
                return Ok(entries);
            };
            bytes += cursor.len() + more.iter().map(|entry| entry.to_string().len()).sum::<usize>();
            entries.extend(more);
            if !cursors.insert(cursor.clone()) {
                let cursor = excerpt(cursor.as_bytes());
                return Err(LinkError::Lost(format!("it repeats the cursor {cursor}, so its list has no end")));
            }
            params = Json::from_iter([("cursor", cursor)]);
        }
        let mebibytes = BYTES_MAX >> 20;
        Err(LinkError::Lost(format!("its list goes on past {PAGES_MAX} pages, {ENTRIES_MAX} {key} or {mebibytes} MiB")))
    }
}
