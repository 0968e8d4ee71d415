//! Stops all mutations on a store, or one principal's.
//!
//! One record lists the halts that are on, and every intent checks it in its own commit. So once a
//! halt is in the store no intent follows it, and a call reads nothing to find that out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::ledger::Note;
use crate::machine::{Cx, Draft, Input, Job, Machine, Slot, Suspend};
use crate::model::outcome::Problem;
use crate::model::store::{Change, Write};
use crate::ops::lifecycle;

const KEY: &str = "halt";
const LOG: &str = "halt-log/";

/// How many principals may be halted by name.
const NAMED_MAX: usize = 1_000;

/// A halt, or the lifting of one.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HaltOrder {
    /// Whose mutations it is about; see [`HaltOrder::covers`]. Without one, everyone's.
    pub principal: Option<String>,
    /// It lifts a halt.
    pub lifts: bool,
    /// Who gave it.
    pub by: String,
    /// Why. The agent is told.
    pub reason: Option<String>,
    /// When.
    pub at: Timestamp,
}

impl HaltOrder {
    /// Says whether it is about the agent with this [name](Principal::name). An order for `ana` is
    /// also about `ana` of any issuer, and one for `ana @ issuer` is about that principal alone.
    pub fn covers(&self, agent: &str) -> bool {
        self.principal.as_deref().is_none_or(|named| names(named, agent))
    }
}

/// Says whether an order for `named` is about `agent`.
pub(crate) fn names(named: &str, agent: &str) -> bool {
    named == agent || named == Principal::recorded(agent, &[], &[]).subject()
}

/// Reads like "dana halted the changes of `bot` (runaway loop)".
impl fmt::Display for HaltOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.by, if self.lifts { "lifted the halt on" } else { "halted" })?;
        match &self.principal {
            Some(principal) => write!(f, " the changes of `{principal}`")?,
            None => f.write_str(" all changes")?,
        }
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}

/// Returns the check that an intent must commit with, or the refusal. The record is taken to be as
/// this journal last saw it until a commit conflicts, so a halt of others costs a session one conflict.
pub(crate) fn check(cx: &mut Cx<'_>) -> Result<Result<Change, Problem>, Suspend> {
    if let Some(expected) = cx.unhalted.filter(|_| !cx.has_conflicted()) {
        return Ok(Ok(Change { key: KEY.into(), expected, write: Write::Keep }));
    }
    let mut slot = cx.record::<Vec<HaltOrder>>(KEY.into())?;
    let agent = &cx.state.identity.initiated_by;
    let found = slot.value.take().into_iter().flatten().find(|halt| halt.covers(agent));
    let change = slot.check();
    *cx.unhalted = found.is_none().then_some(change.expected);
    Ok(found.map_or(Ok(change), |halt| {
        Err(Problem::new(Code::Halted, format!("{halt}, so this call did not run; reads still work; tell your user")))
    }))
}

/// Reads the record afresh, for a call that has its intent already and so commits no check.
pub(crate) fn is_on(cx: &mut Cx<'_>) -> Result<bool, Suspend> {
    *cx.unhalted = None;
    Ok(check(cx)?.is_err())
}

/// Refuses, during a halt, a tool that only its server calls a read. A read has no intent to carry a check, so this
/// reads the record afresh.
pub(crate) fn check_hinted_read(cx: &mut Cx<'_>) -> Result<Result<(), Problem>, Suspend> {
    let message = "changes are halted, and only its server says that this tool changes nothing, so it did not run; reads that have a contract still work; tell your user";
    Ok(if is_on(cx)? { Err(Problem::new(Code::Halted, message)) } else { Ok(()) })
}

/// Gives the order, if there is one, and lists the halts that are then on.
struct Ordering(Option<HaltOrder>);

impl Machine<Vec<HaltOrder>> {
    /// Halts the mutations of one agent or of all, and lists the halts that are on. Any journal will do.
    pub fn halt(by: &Principal, agent: Option<&Principal>, reason: Option<&str>, limits: &Limits) -> Self {
        Self::new(Ordering(Some(order(by, agent, reason))), limits)
    }

    /// Lifts exactly that halt, and lists those that are still on. Any journal will do.
    pub fn lift_halt(by: &Principal, agent: Option<&Principal>, reason: Option<&str>, limits: &Limits) -> Self {
        if agent.is_some_and(|agent| by.is(agent.name()) || names(agent.name(), by.name())) {
            let refusal = Error::new(Code::AuthorizationFailed, "nobody lifts their own halt; ask another operator");
            return lifecycle::once(limits, move |_| Err(refusal.clone().into()));
        }
        Self::new(Ordering(Some(HaltOrder { lifts: true, ..order(by, agent, reason) })), limits)
    }

    /// Lists the halts that are on. Any journal will do.
    pub fn halts(limits: &Limits) -> Self {
        Self::new(Ordering(None), limits)
    }

    /// Lists every halt and every lifting, oldest first. Any journal will do.
    pub fn halt_log(limits: &Limits) -> Self {
        Self::new(ListingHalts::default(), limits)
    }
}

fn order(by: &Principal, agent: Option<&Principal>, reason: Option<&str>) -> HaltOrder {
    let (principal, reason) = (agent.map(|agent| agent.name().into()), reason.map(|text| Note::new(text).into()));
    HaltOrder { principal, lifts: false, by: by.name().into(), reason, at: Timestamp::default() }
}

impl Job for Ordering {
    type Output = Vec<HaltOrder>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<HaltOrder>, Suspend> {
        self.0.take_if(|_| cx.take_commit_proof().is_some());
        let mut slot = cx.record::<Vec<HaltOrder>>(KEY.into())?;
        let mut halts = slot.value.take().unwrap_or_default();
        let Some(order) = self.0.clone().map(|order| HaltOrder { at: cx.now, ..order }) else { return Ok(halts) };
        // An order that stands is not given again, which also settles a commit of uncertain fate.
        match halts.iter().find(|halt| halt.principal == order.principal) {
            None if order.lifts => return Ok(halts),
            Some(halt) if order == (HaltOrder { at: cx.now, ..halt.clone() }) => return Ok(halts),
            None if order.principal.is_some() && halts.len() >= NAMED_MAX => {
                let message = format!("{NAMED_MAX} halts are on already; lift some, or halt all changes");
                return Err(Error::new(Code::LimitExceeded, message).into());
            }
            _ => halts.retain(|halt| halt.principal != order.principal),
        }
        let entry = Slot::absent(format!("{LOG}{}/{}", cx.now, cx.entropy.version())).put(&order, None, cx.entropy);
        halts.extend((!order.lifts).then_some(order));
        let mut draft = Draft::default();
        // With no record, a session that starts later is right to assume none.
        draft.records = vec![entry, if halts.is_empty() { slot.delete() } else { slot.put(&halts, None, cx.entropy) }];
        Err(Suspend::Commit(draft))
    }
}

#[derive(Default)]
struct ListingHalts {
    after: Option<String>,
    orders: Vec<HaltOrder>,
}

impl Job for ListingHalts {
    type Output = Vec<HaltOrder>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<HaltOrder>, Suspend> {
        if let Some(Input::Records(page)) = cx.input() {
            let Some((last, _)) = page.last() else { return Ok(std::mem::take(&mut self.orders)) };
            self.after = Some(last.clone());
            for (key, record) in page {
                self.orders.extend(Slot::<HaltOrder>::read(key, Some(&record))?.value);
            }
        }
        Err(Suspend::Scan(LOG, self.after.clone()))
    }
}
