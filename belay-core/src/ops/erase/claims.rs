//! Searches the answers that are kept for repeated calls. A tool's whole reply is in no event, and may say more than
//! its result does.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, ready};

use crate::base::id::SessionId;
use crate::machine::{Cx, PollResult, RecordPages};
use crate::ops::search::text::Needle;
use crate::records::claim::{self, Claim, ClaimStatus};
use crate::session::rules::Rules;

pub(super) struct ClaimSearch {
    /// `None` after the last page.
    pages: Option<RecordPages>,
    unsearched: Vec<Claim>,
    /// The steps whose reply has the text.
    pub(super) steps: BTreeMap<SessionId, BTreeSet<u64>>,
}

impl ClaimSearch {
    pub(super) fn new() -> Self {
        Self { pages: Some(RecordPages::new(claim::PREFIX)), unsearched: Vec::new(), steps: BTreeMap::new() }
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, needle: &Needle, rules: &Rules) -> PollResult<()> {
        while let Some(pages) = &mut self.pages {
            while let Some(Claim { by, status, .. }) = self.unsearched.last() {
                // One that cannot be opened belongs to a step that cannot either, which is reported.
                if let ClaimStatus::Done(cached) = status
                    && let Some(verbatim) = &cached.verbatim
                    && ready!(cx.reveal(verbatim, rules)).is_ok_and(|reply| needle.is_in(&reply))
                {
                    self.steps.entry(by.session.clone()).or_default().insert(by.step);
                }
                cx.forget_blobs();
                self.unsearched.pop();
            }
            match ready!(pages.next(cx))? {
                Some(slots) => self.unsearched = slots.into_iter().filter_map(|slot| slot.value).collect(),
                None => self.pages = None,
            }
        }
        Poll::Ready(Ok(()))
    }
}
