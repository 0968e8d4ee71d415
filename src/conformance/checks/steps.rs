//! What a step has on record when its process dies.

use serde_json::{Value, json};

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::rig::{CONTRACTS, Rig, entry, payment};

/// Leaves the call done in the world, and its process dead before the answer.
async fn crash_during(rig: &Rig<'_>, tool: &'static str, args: Value) -> Checked {
    rig.during(tool, rig.call(tool, args), rig.boot(CONTRACTS, "")).await.map(drop)
}

pub(super) async fn the_intent_comes_first(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    crash_during(&rig, "put", entry("colour", "blue")).await?;
    let events = rig.events().await?;
    ensure!(events.has("step_journaled"), "the tool was called with no intent on record, only {:?}", events.types());
    let plan = events.payload("plan_created")?;
    ensure!(plan["tool"] == "put" && plan["args"] == entry("colour", "blue"), "the intent is for another call: {plan}");
    ensure!(!events.has("step_committed"), "the step is on record as committed before its tool answered");
    Ok(())
}

pub(super) async fn the_undo_is_fixed_at_commit(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    let step = rig.runs("charge", payment("r1")).await?;
    let events = rig.events().await?;
    let undo = events.payload("compensation_registered")?["undo"]["calls"][0].clone();
    let is_plain = undo["args"]["charged_at"].as_str().is_some_and(|at| !at.starts_with('$'));
    ensure!(is_plain && undo["args"]["id"] == step["result"]["id"], "the undo on record is not concrete: {undo}");

    rig.world.pass_hours(12);
    rig.boot(&CONTRACTS.replace("id: $result.id", "id: $args.request"), "").await?;
    rewinds_with(&rig, &undo).await?;
    // No evaluation of the contract can give these values.
    let altered = json!({ "tool": "refund", "args": { "id": "$args.request", "charged_at": "noon" } });
    rig.import(events.with("compensation_registered", "undo", &json!({ "calls": [altered] })), |_| ()).await?;
    rewinds_with(&rig, &altered).await
}

async fn rewinds_with(rig: &Rig<'_>, undo: &Value) -> Checked {
    let before = rig.world.mutations().len();
    rig.rewind(false).await?;
    let received = json!(rig.world.mutations().split_off(before));
    ensure!(received == json!([undo]), "the undo on record is {undo}, and the tools received {received}");
    Ok(())
}

pub(super) async fn a_crash_leaves_no_step_open(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    crash_during(&rig, "charge", payment("r1")).await?;
    rig.harmless("on resuming", rig.restart(CONTRACTS, "")).await?;
    let events = rig.events().await?;
    let is_settled = (events.has("step_indeterminate") || events.has("step_committed")) && !events.has("step_failed");
    ensure!(is_settled, "a step that took effect before a crash is left with {:?}", events.types());
    rig.harmless("for a call that had taken effect", rig.call("charge", payment("r1"))).await.map(drop)
}
