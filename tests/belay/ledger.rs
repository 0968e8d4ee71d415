//! The bytes that are stored.

use std::collections::BTreeSet;

use belay::store::Head;

use crate::fixture::forging::{extend, extend_with_link};
use crate::fixture::*;

/// Leaves every type of event in one session.
pub(crate) async fn eventful() -> Rig {
    let rig = Rig::with(|builder| {
        builder
            .unsafe_passthrough("wipe")
            .policy(policy("tools: [{ match: refund, verdict: pause }, { match: stock, verdict: deny }]"))
    })
    .await;
    for call in [
        bare("wipe"),
        bare("stock"),
        bare("nonsense"),
        get("k"),
        set("é\n", json!({ "z": 1.5, "a": "\"" })),
        set("big", "x".repeat(9_000)),
        charge(10, "r1"),
        charge(10, "r1"),
    ] {
        let _ = rig.govern(call).await;
    }
    rig.session.plan(Call::new("mail", json!({}))).await.unwrap();
    let id = rig.park(mail(&["a", "b"])).await;
    rig.operator.decide(&id, Decision::narrow(json!({ "to": ["a"], "cc": null })).reason("fewer")).await.unwrap();
    rig.world.quirk("mail", Quirk::LoseAnswer);
    unknown(rig.govern(mail(&["a", "b"])).await);
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    rig.operator.approve(&rig.operator.approvals().await.unwrap()[0].id).await.unwrap();
    rig.world.quirk("refund", Quirk::Slow(5 * SECOND));
    rig.world.quirk("restore", Quirk::Reject);
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    rig.operator.reopen(rig.session.id()).await.unwrap();
    rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap().close().await.unwrap();
    rig
}

#[tokio::test(start_paused = true)]
async fn every_event_is_canonical_complete_and_chained() {
    let rig = eventful().await;
    let (mut head, mut types, mut ids) = (Head::default(), BTreeSet::new(), BTreeSet::new());
    for (line, mut event) in rig.event_texts().await.iter().zip(rig.events().await) {
        event.sort_all_objects();
        assert_eq!(str::from_utf8(line).unwrap(), event.to_string());
        let keys: Vec<_> = event.as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(
            keys.join(" "),
            "at event_id initiated_by on_behalf_of payload prev_hash session_id set_hash step_seq type"
        );
        assert_eq!(event["prev_hash"], head.hash.to_string());
        assert!(ids.insert(event["event_id"].to_string()));
        types.insert(event["type"].as_str().unwrap().to_owned());
        head = extend(head, line);
    }

    insta::assert_snapshot!(Vec::from_iter(types).join("\n"), @r#"
    approval_requested
    approval_resolved
    compensation_executed
    compensation_failed
    compensation_registered
    compensation_started
    config_override
    contract_set_pinned
    plan_created
    policy_evaluated
    result_recorded
    rewind_completed
    rewind_continued
    rewind_requested
    session_closed
    session_fenced
    session_reopened
    session_resumed
    session_started
    state_captured
    step_committed
    step_compensated
    step_failed
    step_indeterminate
    step_journaled
    step_replayed
    tool_called
    "#);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn each_commit_is_one_link_that_hashes_as_the_manual_says() {
    let rig = eventful().await;
    let head = rig.lines().await.iter().fold(Head::default(), |head, line| extend_with_link(head, line));
    assert_eq!(rig.store.events(rig.session.id(), 0, 1).await.unwrap().head, head);

    let rig = Rig::new().await;
    let before = rig.lines().await.len();
    rig.run(charge(10, "r1")).await;
    assert_eq!(rig.lines().await.len() - before, 2);
}

#[tokio::test(start_paused = true)]
async fn what_the_chain_covers_directly_holds_no_argument_result_or_snapshot() {
    let mut rig = Rig::new().await;
    rig.session = rig.governor.start(agent().on_behalf_of("otter-person").unwrap()).await.unwrap();
    rig.world.edit("otter-key", "otter-old");
    rig.run(set("otter-key", "otter-new")).await;
    refused(rig.govern(Call::new("nonsense", json!({ "x": "otter-refused" }))).await);
    let id = rig.park(mail(&["otter-a", "otter-b"])).await;
    let narrowed = Decision::narrow(json!({ "to": ["otter-a"] })).reason("otter-reason");
    rig.operator.decide(&id, narrowed).await.unwrap();
    rig.run(mail(&["otter-a", "otter-b"])).await;
    assert!(!rig.rewind(Rewind::all().skip_and_continue()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["otter-key"], "otter-old");

    let mut data = String::new();
    for line in rig.lines().await {
        let mut link: Value = serde_json::from_slice(&line).unwrap();
        data += &link["data"].take().to_string();
        assert!(!link.to_string().contains("otter"), "{link}");
    }
    for part in ["person", "key", "old", "new", "refused", "a", "reason"] {
        assert!(data.contains(&format!("otter-{part}")), "{part}");
    }
}
