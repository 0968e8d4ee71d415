//! Tells data that was erased from data that was removed by other means.

use std::collections::BTreeSet;

use super::event::{DataErased, Entry, Event};
use crate::base::error::Error;
use crate::base::id::SessionId;

/// The positions of the links so far whose data is gone, and that no `data_erased` has accounted for yet.
#[derive(Debug, Default)]
pub(crate) struct Gaps(BTreeSet<u64>);

impl Gaps {
    pub(crate) const CAUSE: &str = "its data was removed, and no erasure accounts for that";

    /// Takes a session's next link.
    pub(crate) fn follow(&mut self, position: u64, is_erased: bool, entries: &[Entry]) {
        if is_erased {
            self.0.insert(position);
        }
        for entry in entries {
            if let Event::DataErased(DataErased { links, .. }) = &entry.event {
                self.0.retain(|gap| *gap == position || !links.contains(*gap));
            }
        }
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first().copied()
    }

    /// Call at the end of a session.
    pub(crate) fn check(&self, session: &SessionId) -> Result<(), Error> {
        match self.first() {
            Some(gap) => {
                Err(Error::integrity(format_args!("link {gap} of session {session} is broken: {}", Self::CAUSE)))
            }
            None => Ok(()),
        }
    }
}
