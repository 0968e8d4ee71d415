//! Finds what an erasure would take out, and what it has to leave. It only reads.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::task::{Poll, ready};

use super::claims::ClaimSearch;
use super::open::{self, Undoable};
use super::{Erasure, Selection, SessionErasure};
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::time::Timestamp;
use crate::ledger::{Event, Link};
use crate::machine::{Cx, Job, LinkPages, Machine, PollResult, ReadLink, SessionPages};
use crate::ops::search::text::{Findings, LinkSearch, Needle};
use crate::session::rules::Rules;
use crate::session::state::State;

/// A shorter text would match nearly every step.
const TEXT_BYTES_MIN: usize = 3;
const IN_CHAIN: &str =
    "the text is in a name or an id that the chain itself covers; remove the whole session to be rid of it";
const IN_SETTINGS: &str =
    "the text is in the settings of a server that it used; erase the whole session to be rid of it";
const IN_FORMAT_1: &str = "it was written in format 1, whose chain covers its data; erase or prune the whole session";
const UNSEARCHED: &str = "a value of it could not be opened, and so was not searched; give the key that sealed it, or erase the whole session";

impl Machine<Erasure> {
    /// Finds what erasing `selection` would take out. It changes nothing. Any journal will do.
    pub fn plan_erasure(selection: Selection, rules: &Rules) -> Self {
        let (queue, listing) = match &selection {
            Selection::Session(session) | Selection::WholeSession(session) => ([session.clone()].into(), None),
            Selection::Matching(_) | Selection::IdleSince(_) => (VecDeque::new(), Some(SessionPages::default())),
        };
        let needle = if let Selection::Matching(text) = &selection { Some(needle(text)) } else { None };
        let job = Planning {
            rules: rules.clone(),
            selection,
            needle: needle.transpose(),
            queue,
            listing,
            claims: ClaimSearch::new(),
            current: None,
            erasure: Erasure::default(),
        };
        Self::new(job, &rules.limits)
    }
}

fn needle(text: &str) -> Result<Needle, Error> {
    if text.trim().len() < TEXT_BYTES_MIN {
        let message = format!("so short a text matches nearly every step; give at least {TEXT_BYTES_MIN} letters");
        return Err(Error::new(Code::InvalidRequest, message));
    }
    Needle::new(text)
}

struct Planning {
    rules: Rules,
    selection: Selection,
    needle: Result<Option<Needle>, Error>,
    queue: VecDeque<SessionId>,
    listing: Option<SessionPages>,
    claims: ClaimSearch,
    current: Option<Box<Survey>>,
    erasure: Erasure,
}

/// What has been read of one session.
struct Survey {
    session: SessionId,
    links: LinkPages,
    state: State,
    undoable: Undoable,
    has_format_1: bool,
    /// The time of its last link that is no erasure, so that an erasure does not put off its pruning.
    last_used: Timestamp,
    /// The steps that have data, and the positions of the other links that do.
    steps_with_data: BTreeSet<u64>,
    other_links: BTreeSet<u64>,
    /// The search of the link that was read last, and whether that is of format 1.
    search: Option<(LinkSearch, bool)>,
    matching_steps: BTreeSet<u64>,
    matching_links: BTreeSet<u64>,
    /// What matches or may, and cannot be erased.
    left: BTreeSet<(Option<u64>, &'static str)>,
}

impl Job for Planning {
    type Output = Erasure;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Erasure> {
        let needle = self.needle.clone()?;
        if let Some(needle) = &needle {
            ready!(self.claims.run(cx, needle, &self.rules))?;
        }
        loop {
            if let Some(survey) = &mut self.current {
                let read = ready!(survey.read(cx, needle.as_ref(), &self.rules));
                let survey = self.current.take().ok_or_else(|| Error::impossible("the survey has ended"))?;
                match read {
                    Ok(()) => self.decide(cx, *survey)?,
                    Err(_) if !cx.may_see(survey.state.identity.scope.as_deref()) => {}
                    // Erasing would hide the damage.
                    Err(error) => self.erasure.keep(&survey.session, None, error.to_string()),
                }
            } else if let Some(session) = self.queue.pop_front() {
                let matching_steps = self.claims.steps.remove(&session).unwrap_or_default();
                self.current = Some(Box::new(Survey { matching_steps, ..Survey::new(session) }));
            } else if let Some(listing) = &mut self.listing
                && let Some(page) = ready!(listing.next(cx))
            {
                self.queue.extend(page.into_iter().map(|listed| listed.id));
            } else {
                return Poll::Ready(Ok(mem::take(&mut self.erasure)));
            }
        }
    }
}

impl Planning {
    fn decide(&mut self, cx: &Cx<'_>, survey: Survey) -> Result<(), Error> {
        let (session, state) = (&survey.session, &survey.state);
        let head = survey.links.head();
        let is_hidden = !cx.may_see(state.identity.scope.as_deref());
        let (is_removed, is_whole) = match self.selection {
            Selection::Session(_) | Selection::WholeSession(_) if head.count == 0 || is_hidden => {
                return Err(Error::no_session(session));
            }
            _ if is_hidden => return Ok(()),
            Selection::IdleSince(cutoff) if head.count == 0 || cutoff <= survey.last_used => return Ok(()),
            Selection::IdleSince(_) | Selection::WholeSession(_) => (true, true),
            Selection::Session(_) => (survey.has_format_1, true),
            // The first link has the session's person.
            Selection::Matching(_) => (false, survey.matching_links.contains(&1)),
        };
        let (mut steps, mut other_links) = match (is_removed, is_whole) {
            (true, _) => ((1..=state.last_step).collect(), BTreeSet::new()),
            (false, true) => (survey.steps_with_data, survey.other_links),
            (false, false) => (survey.matching_steps, survey.matching_links),
        };
        for (step, reason) in survey.left {
            let goes_anyway = match reason {
                UNSEARCHED => step.is_some_and(|step| steps.contains(&step)),
                IN_SETTINGS => is_whole,
                _ => false,
            };
            if !goes_anyway {
                self.erasure.keep(session, step, reason);
            }
        }
        let is_to_close = is_whole && !state.closed;
        if !is_removed && !is_to_close && steps.is_empty() && other_links.is_empty() {
            return Ok(());
        }
        if let Some(reason) = open::session(state, &steps, cx.now) {
            self.erasure.keep(session, None, reason);
            return Ok(());
        }

        let mut open = open::steps(state, cx.now, &self.rules.limits);
        if matches!(self.selection, Selection::IdleSince(_)) {
            open.extend(state.approvals.open_steps(cx.now).map(|step| (step, open::APPROVAL)));
        }
        for (step, reason) in &open {
            if steps.remove(step) {
                self.erasure.keep(session, Some(*step), *reason);
            }
        }
        if !open.is_empty() {
            // Settling an open step needs the session's servers and its person.
            let has_start = other_links.remove(&1);
            if has_start && matches!(self.selection, Selection::Matching(_)) {
                self.erasure.keep(session, None, "its person is kept while it has open steps");
            }
            if is_removed || (steps.is_empty() && other_links.is_empty()) {
                return Ok(());
            }
        }
        self.erasure.sessions.push(SessionErasure {
            session: session.clone(),
            removed: is_removed,
            closed: is_whole && open.is_empty(),
            undoable: survey.undoable.count_among(&steps),
            approvals: open::count_approvals(state, &steps, cx.now),
            steps,
            other_links,
            head,
        });
        Ok(())
    }
}

impl Survey {
    fn new(session: SessionId) -> Self {
        Self {
            links: LinkPages::new(session.clone()),
            session,
            state: State::default(),
            undoable: Undoable::default(),
            has_format_1: false,
            last_used: Timestamp::default(),
            steps_with_data: BTreeSet::new(),
            other_links: BTreeSet::new(),
            search: None,
            matching_steps: BTreeSet::new(),
            matching_links: BTreeSet::new(),
            left: BTreeSet::new(),
        }
    }

    fn read(&mut self, cx: &mut Cx<'_>, needle: Option<&Needle>, rules: &Rules) -> PollResult<()> {
        loop {
            if let Some(((search, is_format_1), needle)) = self.search.as_mut().zip(needle) {
                ready!(search.run(cx, needle, Some(rules)));
                let findings = mem::take(&mut search.findings);
                let is_format_1 = *is_format_1;
                self.search = None;
                self.note_findings(findings, is_format_1);
            }
            let Some((link, line)) = ready!(self.links.next(cx))? else { return Poll::Ready(Ok(())) };
            let stored = Link::parse(&line).map_err(Error::integrity)?;
            if let Some(needle) = needle {
                self.search = Some((LinkSearch::new(&stored, needle), link.is_format_1));
                let named = link.entries.iter().filter(|entry| is_named_in_chain(&entry.event, needle));
                self.left.extend(named.map(|entry| (entry.step, IN_CHAIN)));
            }
            self.note_link(link, stored.has_data);
        }
    }

    fn note_link(&mut self, link: ReadLink, has_data: bool) {
        self.has_format_1 |= link.is_format_1;
        let steps: Vec<_> = link.entries.iter().filter_map(|entry| entry.step).collect();
        let is_state = link.entries.iter().any(|entry| entry.event.is_state());
        if !link.entries.iter().any(|entry| matches!(entry.event, Event::DataErased(_))) {
            self.last_used = link.at;
        }
        if has_data && steps.is_empty() && !is_state {
            self.other_links.insert(link.head.count);
        } else if has_data {
            self.steps_with_data.extend(steps);
        }
        for entry in link.entries {
            self.undoable.follow(&entry, link.is_erased);
            self.state.apply(entry, link.at);
        }
    }

    fn note_findings(&mut self, Findings { steps, unsearched, is_in_settings }: Findings, is_format_1: bool) {
        self.left.extend(is_in_settings.then_some((None, IN_SETTINGS)));
        self.left.extend(unsearched.into_iter().map(|step| (step, UNSEARCHED)));
        for step in steps {
            match step {
                _ if is_format_1 => self.left.insert((step, IN_FORMAT_1)),
                Some(step) => self.matching_steps.insert(step),
                None => self.matching_links.insert(self.links.head().count),
            };
        }
    }
}

/// Looks at the parts of an event that a caller chooses freely, and that are not beside the chain.
fn is_named_in_chain(event: &Event, needle: &Needle) -> bool {
    let name: &str = match event {
        Event::SessionStarted(started)
            if started.scope.iter().chain(&started.name).any(|text| needle.is_in_text(text)) =>
        {
            return true;
        }
        Event::SessionStarted(started) => &started.identity.initiated_by,
        Event::RequestReceived(request) => request.request_id.as_ref().map_or("", |id| id.as_str()),
        Event::ApprovalResolved(resolved) => &resolved.approved_by,
        Event::RewindRequested(requested) => &requested.by,
        Event::RedoRequested(requested) => &requested.by,
        Event::CompensationRebuilt(rebuilt) => &rebuilt.by,
        Event::StepCompensated(compensated) => compensated.by.as_deref().unwrap_or_default(),
        Event::SessionReopened(reopened) => &reopened.by,
        Event::CompensationReviewed(reviewed) => &reviewed.by,
        Event::StepResolved(resolved) => resolved.by.as_deref().unwrap_or_default(),
        Event::StepFailed(failed) => &failed.tool,
        _ => return false,
    };
    needle.is_in_text(name)
}
