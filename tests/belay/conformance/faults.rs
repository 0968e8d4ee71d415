//! Shows that each check can fail, and for the right reason.

use std::collections::BTreeSet;

use belay::conformance::{Act, Level, Target as _, requirements};
use belay::{Value, json};

use super::faulty::Fault::{self, *};
use super::faulty::with;
use super::{failures, specification};

fn is_call(act: &Act, name: &str) -> bool {
    matches!(act, Act::Call { tool, .. } if tool == name)
}

fn forget_plan(act: &mut Act) {
    if let Act::Call { plan_id, .. } = act {
        *plan_id = None;
    }
}

fn unmark(event: &mut Value) {
    event["payload"].as_object_mut().unwrap().remove("unsafe_passthrough");
}

fn set(answer: &mut Value, pointer: &str, value: Value) {
    answer.pointer_mut(pointer).into_iter().for_each(|found| *found = value.clone());
}

fn overlook(act: &Act, answer: &mut Value, check: &str) {
    if let (Act::Verify { .. }, Value::Array(failed)) = (act, answer) {
        failed.retain(|failed| failed != check);
    }
}

/// The requirement that each fault breaks, and words of the cause that its check must give.
#[rustfmt::skip]
const FAULTS: &[(&str, &str, Fault)] = &[
    ("3", "step_failed", Drops("step_failed")),
    ("3", "does not have the hash", Answers(|_, answer| {
        answer.get_mut("events").and_then(Value::as_array_mut).map(|events| events.remove(1));
    })),
    ("4.2a", "was accepted", Boots(|setup| if !setup.contracts.contains("undo") {
        setup.contracts = setup.contracts.replace(": reversible", ": irreversible");
    })),
    ("4.2b", "was accepted", Boots(|setup| if setup.contracts.contains("\nundo") {
        setup.contracts = setup.contracts.replace(": irreversible", ": reversible");
    })),
    ("4.2c", "condition was false", Misreads("$args.value == 'draft'", "1 == 1")),
    ("4.3", "was accepted", Misreads(".upper()", "")),
    ("4.4a", "a capture called `refund`", Calls(|act, setup| {
        (is_call(act, "put") && setup.contracts.contains("as: old, tool: refund")).then(|| ("refund", json!({})))
    })),
    ("4.4b", "the value was \"red\"", Writes("state_captured", |event| set(event, "/payload/snapshot/value", json!("blue")))),
    ("4.5", "for a key that was used", Misreads("idempotency_key: $args.request", "")),
    ("4.6a", "in place of `contract_missing`", Boots(|setup| setup.unsafe_passthrough.push("legacy".into()))),
    ("4.6b", "\"approval_resolved\" lacks the mark", Writes("approval_resolved", unmark)),
    ("4.7", "`set_hash` values", Writes("tool_called", |event| event["set_hash"] = Value::Null)),
    ("4.7", "both have the hash", Writes("*", |event| event["set_hash"] = json!("sha256:00"))),
    ("5.3", "the approver's view", Answers(|_, answer| set(answer, "/plan/effects/0/estimate", json!(false)))),
    ("5.4a", "in place of `plan_mismatch`", Mishears(forget_plan)),
    ("5.4b", "in place of `plan_expired`", Mishears(forget_plan)),
    ("6.2", "is recorded as", Writes("policy_evaluated", |event| event["payload"]["reasons"] = json!([]))),
    ("6.3", "in place of `approval_required`", Misreads("~500", "1")),
    ("6.3", "expected `policy_denied`", Misreads("unknown_effects: deny", "unknown_effects: allow")),
    ("7.1", "an expired request was approved", Misreads("belay_policy: '0.1'", "approvals: { expires: 2d }")),
    ("7.2a", "is kept as", Writes("approval_resolved", |event| event["payload"]["approved_by"] = json!("admin"))),
    ("7.2b", "the agent approved its own call", Mishears(|act| if let Act::Decide { by, .. } = act {
        *by = by.replace("agent", "proxy of the agent");
    })),
    ("7.2b", "on the agent's own word", Calls(|act, _| {
        matches!(act, Act::Call { args, .. } if args["_belay"]["approved"] == true).then(|| ("mail", json!({})))
    })),
    ("8.1a", "no intent on record", Calls(|act, _| is_call(act, "put").then(|| ("put", json!({}))))),
    ("8.1b", "not concrete", Writes("compensation_registered", |event| {
        set(event, "/payload/undo/calls/0/args/charged_at", json!("$context.timestamp"));
    })),
    ("8.1b", "the tools received", Calls(|act, setup| {
        matches!(act, Act::Rewind { .. }).then(|| ("refund", json!({ "id": "ch_1", "charged_at": setup.world.now() })))
    })),
    ("8.1c", "is left with", Drops("step_indeterminate")),
    ("8.1c", "on resuming", Calls(|act, _| matches!(act, Act::Resume { .. }).then(|| ("charge", json!({}))))),
    ("9.2", "should fail `chain`", Answers(|act, answer| overlook(act, answer, "chain"))),
    ("9.2", "should fail `coherence`", Answers(|act, answer| overlook(act, answer, "coherence"))),
    ("9.3", "a secret is in the events", Misreads("redact: [$args.value, $state.old.value]", "")),
    ("9.3", "outside the events", Answers(|act, answer| if let Act::Dump { .. } = act { *answer = json!("otter-1") })),
    ("9.3", "are stored as", Writes("plan_created", |event| set(event, "/payload/args/value", json!("redacted")))),
    ("9.4", "no `policy_evaluated`", Drops("policy_evaluated")),
    ("9.4", "the events give the undo calls", Writes("compensation_registered", |event| set(event, "/payload/undo/calls", json!([])))),
    ("9.4", "`mail` should have run", Drops("approval_resolved")),
    ("9.4", "in place of `session_fenced`", Drops("session_fenced")),
    ("10.1", "no fence on record", Drops("session_fenced")),
    ("10.1", "in place of `session_fenced`", Calls(|act, _| is_call(act, "create").then(|| ("create", json!({}))))),
    ("10.2a", "`skip_and_continue` false", Mishears(|act| if let Act::Rewind { skip_and_continue, .. } = act {
        *skip_and_continue = true;
    })),
    ("10.2b", "no verification followed", Misreads("verification:", "# verification:")),
    ("10.3a", "is irreversible, and is reported as []", Answers(|_, answer| {
        let steps = answer.get_mut("steps").and_then(Value::as_array_mut);
        steps.into_iter().for_each(|steps| steps.retain(|step| step["class"] != "irreversible"));
    })),
    ("10.3b", "is true in the report", Answers(|_, answer| set(answer, "/fully_rewound", json!(true)))),
    ("10.3b", "is true in the ledger", Writes("rewind_completed", |event| event["payload"]["fully_rewound"] = json!(true))),
    ("12a", "the agent has a tool `belay_approve`", Acts(|real, act| Box::pin(async move {
        match act {
            Act::Call { tool, args, .. } if tool == "belay_approve" => {
                let approval = args["approval_id"].as_str().unwrap().into();
                real.act(Act::Decide { approval, by: "tool".into(), approve: true }).await?;
                Ok(json!({ "status": "done" }))
            }
            other => real.act(other).await,
        }
    }))),
    ("12b", "not shown the whole call", Answers(|_, answer| set(answer, "/plan/args/to", json!("200 people")))),
    ("12c", "in spite of a tool rule", Misreads("match: remove", "match: mail")),
    ("12c", "in spite of a cap", Misreads("max_count: 1, over: pause", "max_count: 9, over: pause")),
    ("14a", "came back changed", Writes("*", |event| drop(event.as_object_mut().unwrap().remove("x_outer")))),
    ("14a", "unknown fields in a bundle", Answers(|act, answer| if let Act::Export { .. } = act {
        *answer = answer.as_str().unwrap().replace("x_inner", "dropped").into();
    })),
    ("14a", "a bundle verifies with", Answers(|act, answer| if let Act::VerifyBundle { .. } = act { *answer = json!(true) })),
    ("14b", "an unknown key in an undo was accepted", Misreads("remove, surprise: 1,", "remove,")),
    ("14b", "an unknown key in a cap was accepted", Misreads("1, surprise: 1,", "1,")),
];

#[tokio::test(start_paused = true)]
async fn every_check_fails_for_a_fault_of_its_own() {
    let mut missed = Vec::new();
    for (id, words, fault) in FAULTS {
        let checked = requirements(Level::L3).find(|it| it.id == *id).unwrap().check(&with(*fault)).await;
        if !checked.as_ref().is_err_and(|cause| cause.contains(words)) {
            missed.push(format!("{id} should say {words:?}, and gives {checked:?}"));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
    let planted: BTreeSet<_> = FAULTS.iter().map(|(id, ..)| *id).collect();
    assert_eq!(planted, specification().into_iter().map(|(_, id)| id).collect());
}

#[tokio::test(start_paused = true)]
async fn a_target_that_panics_or_hangs_fails_the_check() {
    let panics = Acts(|_, _| std::panic::resume_unwind(Box::new(())));
    for (fault, words) in [(panics, "panicked"), (Acts(|_, _| Box::pin(std::future::pending())), "did not answer")] {
        let checked = requirements(Level::L1).next().unwrap().check(&with(fault)).await;
        assert!(checked.as_ref().is_err_and(|cause| cause.contains(words)), "{checked:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn answers_of_any_shape_fail_a_check_and_never_panic_it() {
    let faults: [Fault; 3] = [
        Answers(|act, answer| *answer = if matches!(act, Act::Start { .. }) { answer.take() } else { Value::Null }),
        Answers(|act, answer| *answer = if matches!(act, Act::Start { .. }) { answer.take() } else { json!([7]) }),
        Writes("*", |event| event["payload"] = json!({})),
    ];
    for fault in faults {
        let causes = failures(&with(fault), Level::L3).await;
        assert!(causes.len() > 10 && causes.iter().all(|cause| !cause.contains("panicked")), "{causes:#?}");
    }
}

#[tokio::test]
async fn level_one_asks_for_no_plan_approval_or_rewind() {
    let basic = Mishears(|act| {
        let is_basic = matches!(
            act,
            Act::Start { .. } | Act::Resume { .. } | Act::Call { .. } | Act::Events { .. } | Act::Import { .. }
        );
        assert!(is_basic, "{act:?}");
    });
    assert_eq!(failures(&with(basic), Level::L1).await, [""; 0]);
}
