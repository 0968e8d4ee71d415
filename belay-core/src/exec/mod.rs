//! What calls and undo calls share: snapshots, redaction, deadlines and retries, and settling a lost answer.

pub(crate) mod capture_set;
pub(crate) mod content;
pub(crate) mod inquiry;
pub(crate) mod pinned;
pub(crate) mod redaction;
pub(crate) mod retry_state;
pub(crate) mod snapshot;

use crate::lang::expr::Context;
use crate::ledger::Note;
use crate::ledger::event::PolicyEvaluated;
use crate::machine::Cx;
use crate::model::verdict::Verdict;
use crate::policy::Judgement;

/// Returns what a contract's or a policy's expressions see of a step of the job's session.
pub(crate) fn context<'a>(cx: &Cx<'a>, step: u64) -> Context<'a> {
    let identity = &cx.state.identity;
    Context {
        session: cx.session.as_str(),
        step,
        now: cx.now,
        principal: &identity.initiated_by,
        scope: identity.scope.as_deref(),
    }
}

/// Returns the event that records policy's verdict on a call.
pub(crate) fn verdict_event(judgement: &Judgement) -> PolicyEvaluated {
    let verdict = judgement.verdict();
    PolicyEvaluated {
        budgets: judgement.tallies.clone(),
        observed: judgement.is_observed(),
        headline: (verdict != Verdict::Allow).then(|| Note::new(&judgement.explain().headline)),
        reasons: judgement.reasons(),
        undo: false,
        verdict,
    }
}
