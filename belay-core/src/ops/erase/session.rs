//! Erases the data of one session's steps, or removes the session, in one commit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::open::{self, Undoable};
use super::{Erasure, SessionErasure};
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::ranges::Ranges;
use crate::ledger::Link;
use crate::ledger::event::DataErased;
use crate::machine::{Awaited, Cx, Draft, LinkPages, Machine, PollResult, Slot, once};
use crate::model::store::{Change, Page, Removal};
use crate::records::erasures::{self, PENDING_PREFIX, Pending, Pruned};

impl SessionErasure {
    /// Returns the session whose journal [`Machine::erase_session`] needs, or `None` if any will do.
    pub fn journal(&self) -> Option<&SessionId> {
        (!self.removed).then_some(&self.session)
    }
}

impl Machine<Erasure> {
    /// Carries out one session's part of a [planned](Machine::plan_erasure) erasure, and says what it did. What has
    /// become open since is kept. [`Machine::finish_erasure`] has to follow the last of these.
    pub fn erase_session(planned: SessionErasure, by: &Principal, limits: &Limits) -> Self {
        let by = by.name().to_owned();
        if planned.removed {
            let mut removing = Removing { planned, by, head: Awaited::default(), is_unmoved: None };
            return Self::new(once(move |cx| removing.draft(cx)), limits);
        }
        let mut erasing = Erasing {
            links: LinkPages::new(planned.session.clone()),
            planned,
            by,
            limits: limits.clone(),
            undoable: Undoable::default(),
            candidates: Vec::new(),
        };
        Self::new(once(move |cx| erasing.draft(cx)), limits)
    }
}

struct Erasing {
    planned: SessionErasure,
    by: String,
    limits: Limits,
    links: LinkPages,
    undoable: Undoable,
    candidates: Vec<Candidate>,
}

/// A link that loses its data, unless its step turns out to be open.
struct Candidate {
    position: u64,
    steps: Vec<u64>,
    /// Those of its steps that can no longer be undone without it.
    vital_to: Vec<u64>,
    without_data: Vec<u8>,
}

impl Erasing {
    fn draft(&mut self, cx: &mut Cx<'_>) -> PollResult<(Erasure, Draft)> {
        ready!(cx.catch_up())?;
        while self.links.head().count < cx.head.count {
            ready!(self.read_link(cx))?;
        }

        let mut done = Erasure::default();
        let mut erased = self.planned.clone();
        if let Some(reason) = open::session(cx.state, &erased.steps, cx.now) {
            done.keep(cx.session, None, reason);
            return Poll::Ready(Ok((done, Draft::default())));
        }
        let open = open::steps(cx.state, cx.now, &self.limits);
        for (step, reason) in &open {
            if erased.steps.remove(step) {
                done.keep(cx.session, Some(*step), *reason);
            }
        }
        // A rewind's link may hold the end of one step's undo and a snapshot of the next step.
        for link in self.candidates.iter().filter(|link| link.vital_to.iter().any(|step| open.contains_key(step))) {
            for step in link.steps.iter().filter(|step| erased.steps.remove(step)) {
                done.keep(
                    cx.session,
                    Some(*step),
                    "it shares a link with an open step; settle that one, and try again",
                );
            }
        }
        let has_new_steps =
            self.candidates.iter().flat_map(|link| &link.steps).any(|step| !erased.steps.contains(step));
        if erased.closed && (!open.is_empty() || (has_new_steps && cx.head != self.planned.head)) {
            done.keep(cx.session, None, "it has been used since the erasure was planned; erase it again");
            erased.closed = false;
            erased.other_links.remove(&1);
        }

        let is_selected = |link: &&Candidate| match link.steps.as_slice() {
            [] => link.position > 1 || erased.other_links.contains(&1),
            steps => steps.iter().any(|step| erased.steps.contains(step)),
        };
        let links: Vec<_> = self.candidates.iter().filter(is_selected).collect();
        let disabled: BTreeSet<_> = links.iter().flat_map(|link| link.vital_to.iter().copied()).collect();
        erased.approvals = open::count_approvals(cx.state, &erased.steps, cx.now);
        erased.undoable = self.undoable.count_among(&disabled);

        let steps = Ranges::of(erased.steps.iter().copied());
        let mut state = cx.state.clone();
        state.forget(&steps, cx.now);
        state.reversible = state.reversible.saturating_sub(erased.undoable);
        if erased.closed {
            state.closed = true;
            Arc::make_mut(&mut state.identity).on_behalf_of = None;
            state.servers.clear();
        }
        let event = DataErased {
            by: self.by.clone(),
            links: Ranges::of(links.iter().map(|link| link.position)),
            state: String::from_utf8(json::to_vec(&state)).unwrap_or_default(),
            steps: steps.clone(),
        };
        let mut draft = Draft::of(None, event);
        let lines = links.iter().map(|link| (link.position, link.without_data.clone())).collect();
        draft.removal = Some(Box::new(Removal { lines, ..Removal::default() }));
        draft.records.push(pending(
            cx,
            Pending { is_closed: erased.closed, is_removed: false, session: cx.session.clone(), steps },
        ));
        done.sessions.push(erased);
        Poll::Ready(Ok((done, draft)))
    }

    fn read_link(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        let Some((link, line)) = ready!(self.links.next(cx))? else {
            let has_ended_early = self.links.head().count == 0;
            return Poll::Ready(if has_ended_early { Err(Error::integrity("the session has gone")) } else { Ok(()) });
        };
        let stored = Link::parse(&line).map_err(Error::integrity)?;
        let position = link.head.count;
        let steps: Vec<_> = link.entries.iter().filter_map(|entry| entry.step).collect();
        let is_planned = self.planned.closed
            || self.planned.other_links.contains(&position)
            || steps.iter().any(|step| self.planned.steps.contains(step))
            || link.entries.iter().any(|entry| entry.event.is_state());
        if stored.has_data && is_planned {
            let vital_to = link.entries.iter().filter(|entry| entry.event.is_vital()).filter_map(|entry| entry.step);
            let vital_to = vital_to.collect();
            self.candidates.push(Candidate { position, steps, vital_to, without_data: stored.without_data() });
        }
        for entry in &link.entries {
            self.undoable.follow(entry, link.is_erased);
        }
        Poll::Ready(Ok(()))
    }
}

struct Removing {
    planned: SessionErasure,
    by: String,
    head: Awaited<Page>,
    /// Whether the session still ended at the planned head after a conflict.
    is_unmoved: Option<bool>,
}

impl Removing {
    fn draft(&mut self, cx: &mut Cx<'_>) -> PollResult<(Erasure, Draft)> {
        let SessionErasure { session, head, .. } = &self.planned;
        if cx.confinement().is_some()
            && !cx.has_conflicted()
            && !cx.may_see(ready!(cx.identity_of(session)).scope.as_deref())
        {
            return Poll::Ready(Err(Error::no_session(session)));
        }
        if cx.has_conflicted() && self.is_unmoved.is_none() {
            self.is_unmoved = Some(ready!(self.head.poll(cx, |cx| cx.events(session, 0, 0))).head == *head);
        }
        let slot = ready!(cx.unlikely_record::<Pruned>(erasures::pruned_key(session)))?;

        let mut done = Erasure::default();
        let mut draft = Draft::default();
        if self.is_unmoved.take() != Some(false) {
            let pruned = Pruned { at: cx.now, by: self.by.clone(), count: head.count, hash: head.hash };
            draft.records.push(slot.put(&pruned, None, cx.entropy));
            let steps = Ranges::default();
            draft
                .records
                .push(pending(cx, Pending { is_closed: true, is_removed: true, session: session.clone(), steps }));
            draft.removal = Some(Box::new(Removal { session: Some((session.clone(), *head)), ..Removal::default() }));
        } else if slot.value.is_none() {
            done.keep(session, None, "it has been used since the erasure was planned");
            return Poll::Ready(Ok((done, draft)));
        }
        done.sessions.push(self.planned.clone());
        Poll::Ready(Ok((done, draft)))
    }
}

fn pending(cx: &mut Cx<'_>, pending: Pending) -> Change {
    let key = format!("{PENDING_PREFIX}{}/{}", pending.session, cx.entropy.version());
    Slot::absent(key).put(&pending, None, cx.entropy)
}
