//! Callers that go away, tools that break, and stores that fail.

use tokio::time::timeout;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_call_dropped_before_its_intent_never_runs() {
    let rig = Rig::new().await;
    rig.world.quirk("get", Quirk::Slow(MINUTE));
    assert!(timeout(SECOND, rig.govern(set("colour", "blue"))).await.is_err());
    rig.world.mend();
    pass(60 * MINUTE).await;
    assert_eq!((rig.world.count("set"), rig.stored("step_journaled").await.len()), (0, 0));
    rig.run(set("colour", "blue")).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_at_any_point_either_never_runs_or_is_recorded() {
    let mut ran = Vec::new();
    for polls in 0..8 {
        let rig = Rig::new().await;
        let mut call = Box::pin(rig.govern(set("colour", "blue")));
        for _ in 0..polls {
            if futures_util::FutureExt::now_or_never(&mut call).is_some() {
                break;
            }
        }
        drop(call);
        pass(SECOND).await;
        ran.push(rig.world.count("set"));
        for event in ["step_journaled", "step_committed"] {
            assert_eq!(rig.stored(event).await.len(), rig.world.count("set"), "{event} after {polls} polls");
        }
        rig.run(set("size", 9)).await;
        assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
        assert_eq!(rig.world.entries(), start());
    }
    assert!(ran.is_sorted() && ran[0] == 0 && ran[7] == 1, "{ran:?}");
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_may_have_run_is_unknown_and_wedges_nothing() {
    for quirk in [Quirk::Panic, Quirk::LoseAnswer, Quirk::RejectAfterwards, Quirk::Slow(600 * MINUTE)] {
        let rig = Rig::new().await;
        rig.world.quirk("set", quirk);
        unknown(rig.govern(set("colour", "blue")).await);
        rig.world.mend();
        pass(30 * MINUTE).await;
        assert_eq!(refused(rig.govern(set("colour", "blue")).await), Code::StepIndeterminate);
        rig.run(set("size", 9)).await;
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated, Class::Indeterminate]);
        assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_breaks_has_merely_failed() {
    let rig = Rig::new().await;
    let (broken, silent) = (Code::UpstreamUnavailable, Code::UpstreamTimeout);
    for (quirk, code) in [(Quirk::Panic, broken), (Quirk::LoseAnswer, broken), (Quirk::Slow(60 * MINUTE), silent)] {
        rig.world.quirk("stock", quirk);
        assert_eq!(failed(rig.govern(bare("stock")).await), code);
    }
    assert_eq!(rig.classes(Rewind::all()).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_settles_its_step() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(12 * MINUTE));
    unknown(rig.govern(charge(10, "r1")).await);
    rig.world.mend();
    pass(3 * MINUTE).await;
    assert!(rig.run(charge(10, "r1")).await.replayed);
    rig.run(charge(10, "r2")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.shop().refunds, [2, 1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_intent_is_not_confirmed_never_runs_even_later() {
    for glitch in [Glitch::Fail, Glitch::Hang, Glitch::UncertainLost, Glitch::UncertainLanded] {
        let rig = Rig::new().await;
        rig.store.glitch("step_journaled", glitch, ALWAYS);
        assert_eq!(
            rig.session.govern(charge(10, "r1")).await.unwrap_err().code(),
            Code::StoreUnavailable,
            "{glitch:?}"
        );
        rig.store.mend();
        pass(MINUTE).await;
        assert_eq!(rig.world.count("charge"), 0, "{glitch:?}");
        assert!(!rig.run(charge(10, "r1")).await.replayed);
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated], "{glitch:?}");
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_given_up_on_before_it_left_is_not_sent_after_a_rewind() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::UncertainLanded, ALWAYS);
    let call = rig.launch(charge(10, "r1")).await;
    rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    let report = rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(classes(&report), [Class::Indeterminate]);
    rig.store.mend();
    assert_eq!(failed(call.await.unwrap()), Code::UpstreamUnavailable);
    assert_eq!(rig.world.count("charge"), 0);
    assert_eq!(rig.classes(Rewind::all()).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_withheld_if_it_cannot_be_recorded() {
    let rig = Rig::new().await;
    rig.store.glitch("result_recorded", Glitch::Fail, 1);
    assert_eq!(rig.session.govern(get("colour")).await.unwrap_err().code(), Code::StoreUnavailable);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_is_tried_until_it_lands_and_no_mutation_runs_meanwhile() {
    let rig = Rig::new().await;
    rig.store.glitch("step_committed", Glitch::Fail, ALWAYS);
    unknown(rig.govern(charge(10, "r1")).await);
    assert_eq!(rig.session.govern(set("k", 1)).await.unwrap_err().code(), Code::StoreUnavailable);
    rig.run(get("colour")).await;
    rig.store.mend();
    pass(MINUTE).await;
    assert_eq!((rig.stored("step_committed").await.len(), rig.world.count("set")), (1, 0));
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_uncertain_commit_is_settled_either_way_with_nothing_twice() {
    let commits = [
        "approval_requested",
        "approval_resolved",
        "step_journaled",
        "step_committed",
        "rewind_requested",
        "compensation_started",
        "compensation_executed",
        "rewind_completed",
    ];
    for event in commits {
        for glitch in [Glitch::UncertainLanded, Glitch::UncertainLost] {
            let rig = Rig::with_policy("tools: [{ match: charge, verdict: pause }]").await;
            rig.store.glitch(event, glitch, 2);
            rig.operator.approve(&rig.park(charge(10, "r1")).await).await.unwrap();
            rig.run(charge(10, "r1")).await;
            assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
            let counts = (rig.world.count("charge"), rig.world.count("refund"), rig.stored(event).await.len());
            assert_eq!(counts, (1, 1, 1), "{event}, {glitch:?}");
            rig.assert_sound().await;
        }
    }
}
