//! Reads a session's events from the start, for jobs that need more than its state keeps.

use super::journal::read;
use super::{Cx, Input, Suspend};
use crate::base::error::Error;
use crate::base::time::Timestamp;
use crate::ledger::Entry;
use crate::model::store::Head;

#[derive(Debug)]
pub(crate) struct Reader {
    read: Head,
    /// Where the journal's own, verified chain ended when the reading began.
    end: Head,
}

impl Reader {
    pub(crate) fn new(end: Head) -> Self {
        Self { read: Head::default(), end }
    }

    /// Suspends until every event has been visited, and the chain has led to the expected head.
    pub(crate) fn read(&mut self, cx: &mut Cx<'_>, mut visit: impl FnMut(Entry, Timestamp)) -> Result<(), Suspend> {
        let changed = |session| {
            Error::integrity(format_args!("the events of session {session} have changed since they were written"))
        };
        if let Some(Input::Page(page)) = cx.input() {
            if page.events.is_empty() {
                return Err(changed(cx.session).into());
            }
            for event in page.events.iter().take((self.end.count - self.read.count) as usize) {
                let (head, entry) = read(cx.session, self.read, event)?;
                if let Some((entry, at)) = entry {
                    visit(entry, at);
                }
                self.read = head;
            }
        }
        if self.read.count < self.end.count {
            return Err(Suspend::Events(cx.session.clone(), self.read.count));
        }
        if self.read == self.end { Ok(()) } else { Err(changed(cx.session).into()) }
    }
}
