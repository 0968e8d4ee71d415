//! What `policy.yaml` forbids, said again in terms of the world.
//!
//! To simulate a new rule, add it to the policy, add a function for it to [`RULES`], and add the
//! refusal that it causes to the list in `coverage.rs`.

use crate::ledger::StepId;
use crate::sim::State;
use crate::world::{PAYMENTS, number};

/// Asked right after a step has taken effect. Returns what is wrong.
type Rule = fn(&State, StepId) -> Option<String>;

pub(crate) const RULES: [Rule; 3] = [session_cap, denied_tool, approval];

const SESSION_CAP: i64 = 90;
const PAYMENT_WITHOUT_APPROVAL_MAX: i64 = 40;
pub(crate) const REFUND_THAT_PAUSES: i64 = 30;

/// A refund gives nothing back to the cap.
fn session_cap(state: &State, id: StepId) -> Option<String> {
    let effects = state.world.effects.iter().filter(|effect| effect.step.session == id.session);
    let payments = effects.filter(|effect| PAYMENTS.contains(&effect.request.tool()));
    let spent: i64 = payments.map(|effect| number(effect.request.args(), "amount")).sum();
    (spent > SESSION_CAP).then(|| format!("its session has spent {spent}, and the cap is {SESSION_CAP}"))
}

fn denied_tool(state: &State, id: StepId) -> Option<String> {
    (state.ledger[id].tool == "wipe").then(|| "policy denies `wipe`".into())
}

/// A person approved this very job, and it ran no wider than they said.
fn approval(state: &State, id: StepId) -> Option<String> {
    let step = &state.ledger[id];
    let amount = step.args["amount"].as_i64().unwrap_or(0);
    let Some(approval) = &step.approval else {
        return (step.tool == "mail" || amount > PAYMENT_WITHOUT_APPROVAL_MAX).then(|| "it has no approval".into());
    };
    let covered = state.approved(approval).is_some_and(|args| *args == step.args);
    (!covered).then(|| format!("nobody approved {} under {approval}", step.args))
}
