//! Plans, and what policy makes of them.

use serde_json::{Value, json};

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::rig::{PAUSE_MAIL, Rig, entry, letter, list, text};
use crate::conformance::target::Act;

pub(super) async fn declared_counts_are_estimates(mut rig: Rig<'_>) -> Checked {
    rig.start("tools: [{ match: '*', verdict: pause }]").await?;
    for tool in ["purge", "mail"] {
        let plan = rig.plan(tool, json!({})).await?;
        let paused = rig.stops(tool, json!({}), "approval_required").await?;
        let recorded = rig.events().await?.of(&paused).payload("plan_created")?;
        let view = rig.act(Act::Review { approval: text(&paused["approval_id"])? }).await?;
        for (place, plan) in [("the plan", &plan), ("the ledger", &recorded), ("the approver's view", &view["plan"])] {
            let effect = &plan["effects"][0];
            ensure!(!effect["count"].is_null() && effect["estimate"] == true, "{place} has the effect {effect}");
        }
    }
    Ok(())
}

async fn plan_id(rig: &Rig<'_>, args: Value) -> Checked<Option<String>> {
    text(&rig.harmless("for a plan", rig.plan("put", args)).await?["id"]).map(Some)
}

async fn runs_as_planned(rig: &Rig<'_>, plan: Option<String>) -> Checked {
    let answer = rig.call_planned("put", entry("colour", "blue"), plan).await?;
    ensure!(rig.world.calls_of("put") == [entry("colour", "blue")], "a call with a sound plan gave {answer}");
    Ok(())
}

pub(super) async fn a_plan_binds_its_arguments(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    let plan = plan_id(&rig, entry("colour", "blue")).await?;
    rig.stopped("plan_mismatch", rig.call_planned("put", entry("colour", "green"), plan.clone())).await?;
    runs_as_planned(&rig, plan).await
}

pub(super) async fn a_plan_expires(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    let stale = plan_id(&rig, entry("colour", "blue")).await?;
    rig.world.pass_hours(12);
    rig.stopped("plan_expired", rig.call_planned("put", entry("colour", "blue"), stale)).await?;
    runs_as_planned(&rig, plan_id(&rig, entry("colour", "blue")).await?).await
}

pub(super) async fn verdicts_name_their_rules(mut rig: Rig<'_>) -> Checked {
    let caps = "caps:
      - { match: { effect: delete }, max_count: 10, over: pause }
      - { match: { effect: send }, max_count: 10, over: deny }
      - { match: { effect: delete }, max_count: 100, over: deny }";
    rig.start(&format!("{PAUSE_MAIL}\n{caps}")).await?;
    let steps = [
        (rig.runs("put", entry("colour", "blue")).await?, "allow", vec![]),
        (rig.stops("mail", letter("sam"), "approval_required").await?, "pause", vec!["tools[0]"]),
        (rig.stops("purge", json!({}), "policy_denied").await?, "deny", vec!["caps[0]", "caps[2]"]),
    ];
    let events = rig.events().await?;
    for (answer, verdict, fired) in steps {
        let recorded = events.of(&answer).payload("policy_evaluated")?;
        let is_named = |rule: &&str| list(&recorded["reasons"]).iter().any(|reason| reason.to_string().contains(rule));
        let named: Vec<_> = ["tools[0]", "caps[0]", "caps[1]", "caps[2]"].into_iter().filter(is_named).collect();
        ensure!(recorded["verdict"] == verdict && named == fired, "`{verdict}` by {fired:?} is recorded as {recorded}");
    }
    Ok(())
}

pub(super) async fn caps_take_the_upper_bound(mut rig: Rig<'_>) -> Checked {
    let cap = |count: u64| format!("caps: [{{ match: {{ effect: delete }}, max_count: {count}, over: pause }}]");
    rig.start(&cap(499)).await?;
    rig.pauses("purge", json!({})).await?;
    rig.start(&cap(1_000)).await?;
    rig.runs("purge", json!({})).await?;
    // The cap would only pause, so a denial can come from `unknown_effects` alone.
    rig.stops("sweep", json!({}), "policy_denied").await.map(drop)
}
