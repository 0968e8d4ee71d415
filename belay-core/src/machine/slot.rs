//! A versioned record as a job has read it, and the compare-and-swap that changes it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::Error;
use crate::base::id::Entropy;
use crate::base::json;
use crate::base::time::Timestamp;
use crate::model::store::{Change, Record, Write};

/// A record as it was read. Each [`Change`] made from it expects the version that was read, so a commit with that
/// change conflicts if anyone has written the record since.
#[derive(Clone, Debug)]
pub(crate) struct Slot<T> {
    key: String,
    version: u64,
    pub(crate) value: Option<T>,
    pub(crate) expires: Option<Timestamp>,
}

impl<T> Slot<T> {
    pub(crate) fn absent(key: String) -> Self {
        Self { key, version: 0, value: None, expires: None }
    }

    pub(crate) fn read(key: String, record: Option<&Record>) -> Result<Self, Error>
    where
        T: DeserializeOwned,
    {
        let Some(Record { version, value, expires }) = record else { return Ok(Self::absent(key)) };
        match serde_json::from_slice(value) {
            Ok(value) => Ok(Self { key, version: *version, value: Some(value), expires: *expires }),
            Err(error) => Err(Error::integrity(format_args!(
                "record {key} cannot be read ({error}), so it is damaged or needs a newer Belay"
            ))),
        }
    }

    /// Returns the record as it is once a change has landed, without its value.
    pub(crate) fn after(change: &Change) -> Self {
        let version = if let Write::Put(record) = &change.write { record.version } else { 0 };
        Self { version, ..Self::absent(change.key.clone()) }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Returns the version that was read, which is 0 for a record that is absent.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Returns a change that writes nothing, and only requires that the record is as it was read.
    pub(crate) fn check(self) -> Change {
        self.change(Write::Keep)
    }

    pub(crate) fn delete(self) -> Change {
        self.change(Write::Delete)
    }

    pub(crate) fn put(self, value: &T, expires: Option<Timestamp>, entropy: &mut Entropy) -> Change
    where
        T: Serialize,
    {
        self.change(Write::Put(Record { version: entropy.version(), value: json::to_vec(value), expires }))
    }

    fn change(self, write: Write) -> Change {
        Change { key: self.key, expected: self.version, write }
    }
}
