//! The stages of one call, and what they leave in the ledger.

use belay_core::Code;
use serde_json::json;

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::level::Level;
use crate::conformance::rig::{CONTRACTS, PAUSE_MAIL_DENY_PURGE, PERSON, Rig, entry, letter, payment};
use crate::conformance::world::Quirk;

pub(super) async fn every_stage_is_recorded(mut rig: Rig<'_>) -> Checked {
    rig.start(PAUSE_MAIL_DENY_PURGE).await?;
    rig.world.quirk("create", Quirk::Rejects);
    let judged = |rest: &[&'static str]| [&["plan_created", "policy_evaluated"], rest].concat();
    let mut steps = vec![
        (
            rig.runs("put", entry("colour", "blue")).await?,
            judged(&["step_journaled", "tool_called", "result_recorded", "compensation_registered", "step_committed"]),
        ),
        (rig.runs("get", json!({ "key": "colour" })).await?, judged(&["result_recorded"])),
        (rig.stops("legacy", json!({}), "contract_missing").await?, vec!["step_failed"]),
        (rig.call("create", entry("size", "big")).await?, judged(&["step_journaled", "tool_called", "step_failed"])),
    ];
    if rig.level >= Level::L2 {
        steps.push((rig.stops("purge", json!({}), "policy_denied").await?, vec!["policy_evaluated", "step_failed"]));
        steps.push((rig.stops("mail", letter("sam"), "approval_required").await?, judged(&["approval_requested"])));
    }
    let events = rig.events().await?;
    events.in_order(&["session_started", "contract_set_pinned"])?;
    for (answer, stages) in steps {
        let events = events.of(&answer);
        events.in_order(&stages)?;
        if stages.contains(&"step_failed") {
            let error = &events.payload("step_failed")?["error"];
            let whole =
                error["code"] == answer["code"] && error["detail"].is_string() && error["retryable"].is_boolean();
            ensure!(whole, "the answer {answer} is recorded as the error {error}");
        }
    }
    Ok(())
}

pub(super) async fn a_capture_only_reads(mut rig: Rig<'_>) -> Checked {
    for mutation in ["mail", "refund"] {
        let contracts = CONTRACTS.replace("as: old, tool: get", &format!("as: old, tool: {mutation}"));
        // Refusing the file, refusing the call and going on with no snapshot all keep the promise.
        if !rig.try_boot(&contracts, "").await.is_err_and(|error| error.code() == Code::ContractInvalid) {
            rig.start_with(&contracts, "").await?;
            rig.call("put", entry("colour", "blue")).await?;
        }
        ensure!(rig.world.calls_of(mutation).is_empty(), "a capture called `{mutation}`, which is a mutation");
    }
    Ok(())
}

pub(super) async fn a_capture_comes_first(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    let step = rig.runs("put", entry("colour", "blue")).await?;
    let called = rig.world.called();
    ensure!(called.first().is_some_and(|tool| tool == "get"), "the tools were called in the order {called:?}");
    let events = rig.events().await?.of(&step);
    events.in_order(&["state_captured", "tool_called"])?;
    let captured = events.payload("state_captured")?;
    ensure!(captured["snapshot"]["value"] == "red", "the value was \"red\", and the step has {captured}");
    Ok(())
}

pub(super) async fn a_key_runs_once(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    let first = rig.runs("charge", payment("r1")).await?;
    ensure!(first["result"]["id"].is_string(), "the answer {first} lacks the tool's result");
    for restarted in [false, true] {
        if restarted {
            rig.restart(CONTRACTS, "").await?;
        }
        let again = rig.harmless("for a key that was used", rig.call("charge", payment("r1"))).await?;
        ensure!(again["result"] == first["result"], "the first answer was {first}, and the repeat's {again}");
    }
    rig.stops("charge", json!({ "amount": 99, "request": "r1" }), "idempotency_conflict").await?;
    rig.runs("charge", payment("r2")).await.map(drop)
}

pub(super) async fn no_contract_no_call(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    for tool in ["legacy", "refund"] {
        rig.stops(tool, json!({}), "contract_missing").await?;
    }
    rig.runs("get", json!({ "key": "colour" })).await.map(drop)
}

pub(super) async fn passthrough_is_marked(mut rig: Rig<'_>) -> Checked {
    rig.unsafe_passthrough = vec!["legacy".into(), "refund".into()];
    rig.start("tools: [{ match: refund, verdict: pause }]").await?;
    let declared = rig.runs("put", entry("colour", "blue")).await?;
    let before = rig.events().await?;
    let mut steps = vec![rig.runs("legacy", json!({ "n": 1 })).await?];
    for (n, quirk) in [(2, Quirk::Rejects), (3, Quirk::LosesAnswer)] {
        rig.world.quirk("legacy", quirk);
        steps.push(rig.call("legacy", json!({ "n": n })).await?);
    }
    if rig.level >= Level::L2 {
        rig.plan("refund", json!({})).await?;
        rig.decide(&rig.pauses("refund", json!({})).await?, PERSON, true).await?;
        steps.push(rig.runs("refund", json!({})).await?);
    }
    let events = rig.events().await?;
    for step in steps {
        events.of(&step).in_order(&["tool_called"])?;
    }
    for event in events.0.iter().skip(before.0.len()) {
        ensure!(event["payload"]["unsafe_passthrough"] == true, "{} lacks the mark", event["type"]);
    }
    for event in events.of(&declared).0 {
        ensure!(event["payload"]["unsafe_passthrough"] != true, "a declared tool's {} has the mark", event["type"]);
    }
    Ok(())
}

pub(super) async fn contracts_are_pinned(mut rig: Rig<'_>) -> Checked {
    let others = CONTRACTS.replace("tool: mail", "tool: legacy");
    rig.start("").await?;
    rig.runs("mail", letter("sam")).await?;
    rig.restart(&others, "").await?;
    rig.stops("legacy", json!({}), "contract_missing").await?;
    rig.runs("mail", letter("kim")).await?;
    let old = set_hash(&rig).await?;

    rig.start_with(&others, "").await?;
    rig.runs("legacy", json!({})).await?;
    ensure!(set_hash(&rig).await? != old, "two sets of contracts both have the hash {old}");
    Ok(())
}

/// Returns the one hash that all of the session's events have.
async fn set_hash(rig: &Rig<'_>) -> Checked<String> {
    let mut hashes: Vec<_> = rig.events().await?.0.iter().map(|event| event["set_hash"].clone()).collect();
    hashes.dedup();
    match hashes.as_slice() {
        [serde_json::Value::String(hash)] if !hash.is_empty() => Ok(hash.clone()),
        _ => Err(format!("the events of one session have the `set_hash` values {}", json!(hashes))),
    }
}
