//! Moves the open approvals of an agent's earlier session into its new one, so that a restart neither loses a person's
//! decision nor joins two tasks.
//!
//! It takes two commits. The earlier session first gives an approval up, so that only one session ever holds it. The new
//! one then gets a copy of the step that asked for it. If the process dies in between, the call has to ask anew.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::base::error::{Code, Error};
use crate::base::id::{ApprovalId, SessionId};
use crate::exec::pinned;
use crate::ledger::event::{ApprovalMoved, ApprovalRequested, Moment};
use crate::ledger::{Entry, Event};
use crate::machine::{Cx, Draft, EventPages, Machine, PollResult, once};
use crate::model::verdict::ApprovalState;
use crate::records::approval::ApprovalRecord;
use crate::session::approvals::OpenApproval;
use crate::session::owner::Owner;

/// An approval that a session has given up, for [`Machine::take_approval`].
#[derive(Debug)]
#[must_use = "no session has the approval until one takes it"]
pub struct Handover {
    id: ApprovalId,
    from: SessionId,
    to: SessionId,
    state: ApprovalState,
    /// Those of the step that asked for it.
    events: Vec<Event>,
}

impl Machine<Vec<Handover>> {
    /// Has the journal's session give up the open approvals that `heir` can use: those of the same agent and person, whose
    /// tools have the same contracts and servers.
    pub fn hand_over_approvals(heir: Arc<Owner>) -> Self {
        let limits = heir.rules.limits.clone();
        let mut pages: Option<EventPages> = None;
        let mut events: BTreeMap<u64, Vec<Event>> = BTreeMap::new();
        let job = once(move |cx| {
            ready!(cx.catch_up())?;
            check_heir(cx, &heir)?;
            let open: BTreeMap<_, _> = cx.state.approvals.movable(cx.now).map(|it| (it.step, it)).collect();
            let pages = pages.get_or_insert_with(|| EventPages::new(cx.head));
            pages.extend_to(cx.head);
            while let Some(entries) = ready!(pages.next(cx))? {
                for (Entry { step, event }, _) in entries {
                    if let Some(step) = step.filter(|step| open.contains_key(step) && is_copied(&event)) {
                        events.entry(step).or_default().push(event);
                    }
                }
            }

            let (mut handovers, mut draft) = (Vec::new(), Draft::default());
            for (step, approval) in open {
                let Some(events) = events.get(&step) else { continue };
                if !ready!(can_move(cx, approval, events, &heir))? {
                    continue;
                }
                let (id, to) = (approval.request.approval_id.clone(), heir.session().clone());
                draft.push(step, ApprovalMoved { approval_id: id.clone(), to: to.clone() });
                handovers.push(Handover {
                    id,
                    from: cx.session.clone(),
                    to,
                    state: approval.state,
                    events: events.clone(),
                });
            }
            Poll::Ready(Ok((handovers, draft)))
        });
        Self::new(job, &limits)
    }
}

impl Machine<bool> {
    /// Gives the journal's session an approval that was handed over to it. The answer is false if a person has rejected it
    /// meanwhile, or the session has its own for that call.
    pub fn take_approval(owner: Arc<Owner>, handover: Handover) -> Self {
        let limits = owner.rules.limits.clone();
        let job = once(move |cx| {
            ready!(cx.turn());
            owner.check(cx.session, cx.state)?;
            // A commit of uncertain fate may have landed.
            if cx.state.approvals.find(&handover.id).is_some() {
                return Poll::Ready(Ok((true, Draft::default())));
            }
            draft_copy(cx, &handover).map_ok(|draft| (draft.has_events(), draft))
        });
        Self::new(job, &limits)
    }
}

fn check_heir(cx: &Cx<'_>, heir: &Owner) -> Result<(), Error> {
    let identity = &cx.state.identity;
    let is_same_agent = heir.agent.scoped_name() == identity.scoped_name();
    if is_same_agent && heir.agent.person() == identity.on_behalf_of.as_deref() && heir.session() != cx.session {
        return Ok(());
    }
    let message =
        format!("session {} is no earlier one of this agent and person, so it keeps its approvals", cx.session);
    Err(Error::new(Code::AuthorizationFailed, message))
}

fn is_copied(event: &Event) -> bool {
    match event {
        Event::StateCaptured(captured) => captured.moment == Moment::Before,
        Event::PlanCreated(_)
        | Event::PolicyEvaluated(_)
        | Event::ApprovalRequested(_)
        | Event::ApprovalResolved(_) => true,
        _ => false,
    }
}

fn can_move(cx: &Cx<'_>, approval: &OpenApproval, events: &[Event], heir: &Owner) -> PollResult<bool> {
    let Some(Event::PlanCreated(plan)) = events.first().filter(|_| !cx.state.closed && !cx.state.fenced) else {
        return Poll::Ready(Ok(false));
    };
    let Ok((_, record)) = ready!(ApprovalRecord::find(cx, &approval.request.approval_id)) else {
        return Poll::Ready(Ok(false));
    };
    let (rules, version) = (&heir.rules, plan.version.as_deref());
    let contract = ready!(pinned::contract_of(cx, approval.step, &plan.tool, version, rules))?;
    let has_same_terms = contract.terms == rules.contracts.exact(&plan.tool, version).and_then(|own| own.terms);
    let has_same_server = pinned::server_mismatch(cx, approval.step, Some(&plan.tool), rules).is_none();
    let is_agents = !record.approval.is_undo && !record.approval.is_redo;
    Poll::Ready(Ok(is_agents && has_same_terms && has_same_server))
}

fn draft_copy(cx: &mut Cx<'_>, handover: &Handover) -> PollResult<Draft> {
    let Handover { id, from, to, state, events } = handover;
    let (slot, mut record) = ready!(ApprovalRecord::find(cx, id))?;
    let has_own = |event: &Event| matches!(event, Event::ApprovalRequested(asked) if cx.state.approvals.of_call(&asked.call, cx.now).is_some());
    if to != cx.session
        || record.approval.session != *from
        || record.approval.state != *state
        || events.iter().any(has_own)
    {
        return Poll::Ready(Ok(Draft::default()));
    }

    let step = cx.state.next_step();
    let mut draft = Draft::default();
    draft.passthrough = record.passthrough.then_some(step);
    for event in events.iter().cloned() {
        match event {
            Event::ApprovalRequested(asked) => {
                draft.push(step, ApprovalRequested { moved_from: Some(from.clone()), ..asked })
            }
            event => draft.push(step, event),
        }
    }
    record.approval.session = to.clone();
    record.approval.step = step;
    let expires = slot.expires;
    draft.records.push(slot.put(&record, expires, cx.entropy));
    Poll::Ready(Ok(draft))
}
