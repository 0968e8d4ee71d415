//! What may be called, with what, and what a call costs.

use belay::{Basis, Verdict};

use crate::fixture::*;

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(0), |inner, _| Value::Array(vec![inner]))
}

#[tokio::test(start_paused = true)]
async fn a_tool_without_a_contract_is_refused_on_record() {
    let rig = Rig::new().await;
    for tool in ["wipe", "restore", "nonsense", ""] {
        assert_eq!(refused(rig.govern(bare(tool)).await), Code::ContractMissing, "{tool}");
    }
    assert!(rig.world.shop().requests.is_empty());
    assert_eq!(rig.stored("step_failed").await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_hinted_read_runs_and_leaves_only_a_digest() {
    let rig = Rig::new().await;
    assert_eq!(rig.run(get("colour")).await.result["value"], "red");
    assert!(rig.stored("result_recorded").await[0]["digest"].is_string());
    assert!(!json!(rig.events().await).to_string().contains("\"red\""));
}

#[tokio::test(start_paused = true)]
async fn an_internal_tool_is_hidden_even_from_passthrough() {
    let rig = Rig::with(|builder| builder.unsafe_passthrough("peek")).await;
    assert_eq!(refused(rig.govern(bare("peek")).await), Code::ContractMissing);
    assert_eq!(rig.world.count("peek"), 0);
}

#[tokio::test(start_paused = true)]
async fn passthrough_is_marked_in_every_event_and_is_irreversible() {
    let rig = Rig::with(|builder| builder.unsafe_passthrough("wipe")).await;
    rig.run(bare("wipe").idempotency_key("once")).await;
    assert!(rig.run(bare("wipe").idempotency_key("once")).await.replayed);
    for quirk in [Quirk::Reject, Quirk::LoseAnswer] {
        rig.world.quirk("wipe", quirk);
        let _ = rig.govern(bare("wipe")).await;
    }
    assert_eq!(refused(rig.govern(bare("wipe")).await), Code::StepIndeterminate);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate, Class::Irreversible]);
    rig.operator.resolve(rig.session.id(), 4, Resolution::applied()).await.unwrap();
    for event in rig.events().await.iter().filter(|event| !event["step_seq"].is_null()) {
        assert_eq!(event["payload"]["unsafe_passthrough"], true, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn bad_arguments_are_refused_before_any_tool_runs() {
    let rig = Rig::with(|builder| builder.limits(limits(|limits| limits.args_bytes_max = 1_000))).await;
    for (call, code) in [
        (Call::new("set", json!({ "key": 7, "value": 1 })), Code::InputValidationFailed),
        (Call::new("set", Value::Null), Code::InputValidationFailed),
        (bare("create"), Code::InputValidationFailed),
        (set("k", "x".repeat(1_000)), Code::LimitExceeded),
        (set("k", nested(128)), Code::LimitExceeded),
        (set("k", nested(100_000)), Code::LimitExceeded),
        (Call::new("nonsense", nested(100_000)), Code::LimitExceeded),
    ] {
        assert_eq!(refused(rig.govern(call).await), code);
    }
    assert!(rig.world.shop().requests.is_empty());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_denied_tool_is_not_even_captured() {
    let rig = Rig::with_policy("tools: [{ match: set, verdict: deny }]").await;
    assert_eq!(refused(rig.govern(set("colour", "blue")).await), Code::PolicyDenied);
    assert!(rig.world.shop().requests.is_empty());
}

#[tokio::test(start_paused = true)]
async fn values_at_the_depth_limit_survive_approval_and_rewind() {
    let rig = Rig::with_policy("tools: [{ match: set, verdict: pause }]").await;
    rig.world.edit("deep", nested(127));
    let call = set("deep", json!({ "other": nested(126) }));
    let id = rig.park(call.clone()).await;
    assert_eq!(rig.operator.approval(&id).await.unwrap().snapshots["old"]["value"], nested(127));
    rig.operator.approve(&id).await.unwrap();
    assert_eq!(rig.run(call).await.not_undoable, None);
    assert!(
        rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap().is_fully_rewound()
    );
    assert_eq!(rig.world.entries()["deep"], nested(127));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn large_values_go_to_blobs_and_come_back() {
    let rig = Rig::new().await;
    let old = "o".repeat(9_000);
    rig.world.edit("text", old.clone());
    rig.run(set("text", "n".repeat(9_000))).await;
    assert!(rig.lines().await.iter().all(|line| line.len() < 2_000));
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["text"], old);
}

#[tokio::test(start_paused = true)]
async fn data_cannot_imitate_a_blob_or_an_expression() {
    let rig = Rig::new().await;
    let odd = json!({
        "blob": { "digest": "0".repeat(64), "size": 1 },
        "text": "$args.key\n\0\u{2028}",
        "n": [u64::MAX, 1e-7],
    });
    rig.world.edit("odd", odd.clone());
    rig.run(Call::new("set", json!({ "key": "odd", "value": 1, "blob": odd["blob"] }))).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["odd"], odd);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn data_with_a_key_that_serde_json_reserves_is_kept_and_restored() {
    let rig = Rig::new().await;
    let odd = serde_json::Value::from_iter([("$serde_json::private::RawValue", "[1]")]);
    rig.world.edit("odd", odd.clone());
    assert_eq!(rig.run(set("odd", 1)).await.not_undoable, None);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["odd"], odd);
}

#[tokio::test(start_paused = true)]
async fn a_result_outside_its_schema_fails_a_read_and_leaves_a_mutation_irreversible() {
    let rig = Rig::new().await;
    rig.world.quirk("stock", Quirk::Answer(json!("many")));
    assert_eq!(failed(rig.govern(bare("stock")).await), Code::OutputValidationFailed);
    rig.world.quirk("charge", Quirk::Answer(json!({})));
    assert!(rig.run(charge(5, "r1")).await.not_undoable.unwrap().contains("schema"));
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);
    assert_eq!(rig.world.count("refund"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_capture_with_no_answer_stops_the_call_and_one_with_an_error_pauses_it() {
    let rig = Rig::new().await;
    for quirk in [Quirk::NotSent, Quirk::LoseAnswer, Quirk::Panic, Quirk::Slow(60 * MINUTE)] {
        rig.world.quirk("get", quirk);
        assert_eq!(refused(rig.govern(set("colour", "blue")).await), Code::CaptureFailed);
    }
    rig.world.quirk("get", Quirk::Reject);
    rig.park(set("colour", "blue")).await;
    assert_eq!(rig.world.count("set"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_plan_changes_nothing_and_gives_its_basis() {
    let rig = Rig::new().await;
    let plan = rig.session.plan(set("colour", "blue")).await.unwrap();
    assert_eq!((plan.verdict, plan.effects[0].basis, plan.not_undoable), (Verdict::Allow, Basis::Contract, None));
    assert_eq!(rig.session.plan(mail(&["a"])).await.unwrap().verdict, Verdict::Pause);
    assert_eq!(rig.session.plan(bare("wipe")).await.unwrap_err().code(), Code::ContractMissing);
    assert_eq!((rig.world.entries(), rig.operator.approvals().await.unwrap().len()), (start(), 0));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_plan_binds_one_call_of_one_principal_for_ten_minutes() {
    let rig = Rig::new().await;
    let id = rig.session.plan(set("colour", "blue")).await.unwrap().id;
    let planned = set("colour", "blue").plan(id.clone());
    assert_eq!(refused(rig.govern(set("colour", "green").plan(id)).await), Code::PlanMismatch);
    let other = rig.governor.start(person()).await.unwrap();
    assert_eq!(refused(other.govern(planned.clone()).await.unwrap()), Code::PlanExpired);
    rig.run(planned).await;
    let id = rig.session.plan(set("colour", "red")).await.unwrap().id;
    pass(10 * MINUTE).await;
    assert_eq!(refused(rig.govern(set("colour", "red").plan(id)).await), Code::PlanExpired);
    assert_eq!(rig.world.count("set"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_mutation_costs_two_commits_and_all_else_one_with_no_ledger_read() {
    let rig = Rig::new().await;
    for (call, commits) in [
        (set("k", 1), 2),
        (charge(5, "r1"), 2),
        (charge(5, "r1"), 1),
        (get("k"), 1),
        (bare("wipe"), 1),
        (mail(&["a"]), 1),
    ] {
        let (before, shown) = (rig.store.switches().commits, format!("{call:?}"));
        let _ = rig.govern(call).await;
        assert_eq!(rig.store.switches().commits - before, commits, "{shown}");
    }
    assert_eq!(rig.store.switches().event_reads, 0);
}

#[tokio::test(start_paused = true)]
async fn the_tool_is_called_only_once_the_intent_is_stored() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::Slow(SECOND), 1);
    rig.world.quirk("set", Quirk::Slow(MINUTE));
    let call = rig.launch(set("colour", "blue")).await;
    assert_eq!(rig.world.count("set"), 0);
    pass(2 * SECOND).await;
    assert_eq!((rig.world.count("set"), rig.stored("step_journaled").await.len()), (1, 1));
    done(call.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_slow_mutation_holds_up_mutations_and_not_reads() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(MINUTE));
    let (first, second) = (rig.launch(charge(5, "r1")).await, rig.launch(set("k", 1)).await);
    rig.run(bare("stock")).await;
    assert_eq!(rig.world.count("get"), 0);
    done(first.await.unwrap());
    done(second.await.unwrap());
    rig.assert_sound().await;
}
