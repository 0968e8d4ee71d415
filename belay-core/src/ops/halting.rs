//! Gives, lifts and lists halts, which stop all mutations on a store, or one principal's.

use std::task::{Poll, ready};

use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::ledger::Note;
use crate::machine::{CommitOnce, Cx, Draft, Job, Machine, PollResult, Scan, Slot, from_fn};
use crate::records::halt::{self, HaltOrder};

const LOG: &str = "halt-log/";

/// How many principals may be halted by name in one scope.
const NAMED_MAX: usize = 1_000;

impl Machine<Vec<HaltOrder>> {
    /// Halts the mutations of one agent or of all, and lists the halts that are on. Any journal will do.
    pub fn halt(by: &Principal, agent: Option<&Principal>, reason: Option<&str>, limits: &Limits) -> Self {
        Self::new(give(order(by, agent, reason)), limits)
    }

    /// Lifts exactly that halt, and lists those that are still on. Any journal will do.
    pub fn lift_halt(by: &Principal, agent: Option<&Principal>, reason: Option<&str>, limits: &Limits) -> Self {
        if agent.is_some_and(|agent| by.is(agent.name()) || halt::names(agent.name(), by.name())) {
            let refusal = Error::new(Code::AuthorizationFailed, "nobody lifts their own halt; ask another operator");
            return Self::new(from_fn(move |_| Poll::Ready(Err(refusal.clone()))), limits);
        }
        Self::new(give(HaltOrder { lifts: true, ..order(by, agent, reason) }), limits)
    }

    /// Lists the halts that are on. Any journal will do.
    pub fn halts(limits: &Limits) -> Self {
        Self::new(from_fn(|cx| list(cx)), limits)
    }

    /// Lists every halt and every lifting, oldest first. Any journal will do.
    pub fn halt_log(limits: &Limits) -> Self {
        let mut scan = Scan::new(LOG);
        let job =
            from_fn(move |cx| scan.run(cx).map_ok(|log| visible(cx, log.into_values().filter_map(|slot| slot.value))));
        Self::new(job, limits)
    }
}

fn order(by: &Principal, agent: Option<&Principal>, reason: Option<&str>) -> HaltOrder {
    HaltOrder {
        principal: agent.map(|agent| agent.name().into()),
        scope: by.scope().or(agent.and_then(Principal::scope)).map(Into::into),
        is_confined: by.scope().is_some(),
        lifts: false,
        by: by.name().into(),
        reason: reason.map(|text| Note::new(text).into()),
        at: Timestamp::default(),
    }
}

fn list(cx: &Cx<'_>) -> PollResult<Vec<HaltOrder>> {
    halt::slot(cx).map_ok(|slot| visible(cx, slot.value.unwrap_or_default()))
}

/// A confined operator sees the orders of their scope, and those about everyone. Any other may name another's agent.
fn visible(cx: &Cx<'_>, orders: impl IntoIterator<Item = HaltOrder>) -> Vec<HaltOrder> {
    let is_about_everyone = |order: &HaltOrder| order.scope.is_none() && order.principal.is_none();
    orders.into_iter().filter(|order| cx.may_see(order.scope.as_deref()) || is_about_everyone(order)).collect()
}

/// Commits an order, and then lists the halts that are on.
fn give(order: HaltOrder) -> impl Job<Output = Vec<HaltOrder>> {
    let mut commit = CommitOnce::default();
    let mut is_given = false;
    from_fn(move |cx| {
        if !is_given {
            ready!(commit.run(cx, |cx| draft_order(cx, &order).map_ok(|draft| ((), draft))))?;
            is_given = true;
        }
        list(cx)
    })
}

fn draft_order(cx: &mut Cx<'_>, order: &HaltOrder) -> PollResult<Draft> {
    let mut slot = ready!(halt::slot(cx))?;
    let mut halts = slot.value.take().unwrap_or_default();
    let order = HaltOrder { at: cx.now, ..order.clone() };
    let is_same = |halt: &HaltOrder| {
        let is_within_reach = halt.is_confined || !order.is_confined;
        halt.principal == order.principal && halt.scope == order.scope && is_within_reach
    };
    let standing = halts.iter().find(|halt| is_same(halt));
    // An order that stands is not given again, which also settles a commit of uncertain fate.
    let changes_nothing = standing.map_or(order.lifts, |halt| order == HaltOrder { at: cx.now, ..halt.clone() });
    if changes_nothing {
        return Poll::Ready(Ok(Draft::default()));
    }
    let in_scope = halts.iter().filter(|halt| halt.scope == order.scope).count();
    if standing.is_none() && order.principal.is_some() && in_scope >= NAMED_MAX {
        let message = format!("{NAMED_MAX} halts are on already; lift some, or halt all changes");
        return Poll::Ready(Err(Error::new(Code::LimitExceeded, message)));
    }
    halts.retain(|halt| !is_same(halt));
    let log_entry = Slot::absent(format!("{LOG}{}/{}", cx.now, cx.entropy.version())).put(&order, None, cx.entropy);
    if !order.lifts {
        halts.push(order);
    }
    // With no record, a session that starts later is right to assume none.
    let change = if halts.is_empty() { slot.delete() } else { slot.put(&halts, None, cx.entropy) };
    Poll::Ready(Ok(Draft::of_records([log_entry, change])))
}
