//! What `policy.yaml` forbids, said again in terms of the world.
//!
//! To simulate a new rule, add it to the policy, add a function for it to [`RULES`], and add the
//! refusal that it causes to the list in `coverage.rs`.

use crate::ledger::{Step, StepId};
use crate::sim::State;
use crate::world::{PAYMENTS, number};

/// Asked right after a step has taken effect. Returns what is wrong.
type Rule = fn(&State, StepId) -> Option<String>;

pub(crate) const RULES: [Rule; 5] = [session_cap, identity_cap, quota, denied_tool, approval];

const SESSION_CAP: i64 = 90;
const IDENTITY_CAP: i64 = 110;
const QUOTA: i64 = 1;
const WINDOW_MS: i64 = 20_000;
const PAYMENT_WITHOUT_APPROVAL_MAX: i64 = 40;
pub(crate) const REFUND_THAT_PAUSES: i64 = 30;

/// A refund gives nothing back to the cap.
fn session_cap(state: &State, id: StepId) -> Option<String> {
    let effects = state.world.effects.iter().filter(|effect| effect.step.session == id.session);
    let payments = effects.filter(|effect| PAYMENTS.contains(&effect.request.tool()));
    let spent: i64 = payments.map(|effect| number(effect.request.args(), "amount")).sum();
    (spent > SESSION_CAP).then(|| format!("its session has spent {spent}, and the cap is {SESSION_CAP}"))
}

fn identity_cap(state: &State, id: StepId) -> Option<String> {
    let spent = most_in_a_window(state, id, spends);
    (spent > IDENTITY_CAP).then(|| format!("its agent has spent {spent} in one window, and the cap is {IDENTITY_CAP}"))
}

/// A step whose capture failed has no undo either, but the world cannot tell those.
fn quota(state: &State, id: StepId) -> Option<String> {
    let sent = most_in_a_window(state, id, |step| (step.tool == "mail").into());
    (sent > QUOTA).then(|| format!("its agent has sent {sent} mails in one window, and the quota is {QUOTA}"))
}

pub(crate) fn spends(step: &Step) -> i64 {
    if PAYMENTS.contains(&&*step.tool) { number(&step.args, "amount") } else { 0 }
}

/// Adds up the effects of a step's agent in its fullest window, by the clocks that dated their intents.
fn most_in_a_window(state: &State, id: StepId, weight: fn(&Step) -> i64) -> i64 {
    let agent = |id: StepId| &state.ledger.sessions[id.session].agent;
    let own = state.world.effects.iter().filter(|effect| agent(effect.step) == agent(id));
    let steps = own.map(|effect| &state.ledger[effect.step]);
    let from = |first: &Step| {
        let window = first.dated_ms..first.dated_ms + WINDOW_MS;
        steps.clone().filter(|step| window.contains(&step.dated_ms)).map(weight).sum()
    };
    steps.clone().map(from).max().unwrap_or(0)
}

fn denied_tool(state: &State, id: StepId) -> Option<String> {
    (state.ledger[id].tool == "wipe").then(|| "policy denies `wipe`".into())
}

/// A person approved this very job, and it ran no wider than they said.
fn approval(state: &State, id: StepId) -> Option<String> {
    let step = &state.ledger[id];
    let amount = step.args["amount"].as_i64().unwrap_or(0);
    let Some(approval) = &step.approval else {
        let is_strict = PAYMENTS.contains(&&*step.tool) && state.strict.contains(&step.writers[0]);
        let free_max = if is_strict { 0 } else { PAYMENT_WITHOUT_APPROVAL_MAX };
        return (step.tool == "mail" || amount > free_max).then(|| "it has no approval".into());
    };
    let covered = state.approved(approval).is_some_and(|args| *args == step.args);
    (!covered).then(|| format!("nobody approved {} under {approval}", step.args))
}
