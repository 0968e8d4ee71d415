//! One approval lets one call run, in one state of the world.

use belay::ApprovalState;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn an_approval_runs_one_call_with_those_arguments() {
    let rig = Rig::new().await;
    let id = rig.park(mail(&["a"])).await;
    assert_eq!(rig.park(mail(&["a"])).await, id);
    rig.operator.approve(&id).await.unwrap();
    rig.park(mail(&["b"])).await;
    let (first, second) = tokio::join!(rig.govern(mail(&["a"])), rig.govern(mail(&["a"])));
    done(first);
    assert!(matches!(second, Outcome::Pending(pending) if pending.approval != id));
    assert_eq!(rig.world.shop().mails, [json!(["a"])]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_approval_does_not_cross_sessions() {
    let rig = Rig::new().await;
    let id = rig.park(mail(&["a"])).await;
    rig.operator.approve(&id).await.unwrap();
    let other = rig.governor.start(agent()).await.unwrap();
    assert!(matches!(other.govern(mail(&["a"])).await.unwrap(), Outcome::Pending(_)));
    assert_eq!(other.wait(&id).await.unwrap_err().code(), Code::ApprovalNotFound);
    assert_eq!(rig.world.count("mail"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_approval_goes_stale_with_the_state_that_it_previewed() {
    let rig = Rig::with_policy("tools: [{ match: set, verdict: pause }]").await;
    rig.operator.approve(&rig.park(set("colour", "blue")).await).await.unwrap();
    rig.world.edit("colour", "mauve");
    let Outcome::Pending(again) = rig.govern(set("colour", "blue")).await else { panic!("it did not pause again") };
    assert_eq!((again.changed, rig.world.count("set")), (vec!["$state.old.value".to_owned()], 0));
    rig.operator.approve(&again.approval).await.unwrap();
    rig.run(set("colour", "blue")).await;
    assert_eq!(rig.world.entries()["colour"], "blue");
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_rejection_stands_with_its_reason_until_it_would_have_expired() {
    let rig = Rig::new().await;
    let id = rig.park(mail(&["a"])).await;
    rig.operator.decide(&id, Decision::reject().reason("wrong person")).await.unwrap();
    assert_eq!(rig.operator.approve(&id).await.unwrap_err().code(), Code::ApprovalDecided);
    let outcome = rig.govern(mail(&["a"])).await;
    assert!(outcome.to_string().contains("wrong person"));
    assert_eq!(refused(outcome), Code::ApprovalRejected);
    pass(30 * MINUTE).await;
    assert_ne!(rig.park(mail(&["a"])).await, id);
    assert_eq!(rig.world.count("mail"), 0);
}

#[tokio::test(start_paused = true)]
async fn approvals_expire_decided_or_not() {
    let rig = Rig::new().await;
    let (ignored, approved) = (rig.park(mail(&["a"])).await, rig.park(mail(&["b"])).await);
    rig.operator.approve(&approved).await.unwrap();
    assert_eq!(rig.session.wait(&ignored).await.unwrap(), ApprovalState::Expired);
    assert_eq!(rig.operator.approve(&ignored).await.unwrap_err().code(), Code::ApprovalExpired);
    assert!(rig.operator.approvals().await.unwrap().is_empty());
    assert_ne!(rig.park(mail(&["b"])).await, approved);
    assert_eq!(rig.world.count("mail"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_narrowed_call_runs_as_narrowed_and_is_replayed_so() {
    let rig = Rig::new().await;
    let call = mail(&["a", "b"]).idempotency_key("once");
    let id = rig.park(call.clone()).await;
    assert_eq!(
        rig.operator.decide(&id, Decision::narrow(json!(["a"]))).await.unwrap_err().code(),
        Code::InvalidRequest
    );
    rig.operator.decide(&id, Decision::narrow(json!({ "to": ["a"] }))).await.unwrap();
    for replayed in [false, true] {
        let done = rig.run(call.clone()).await;
        assert_eq!((done.replayed, done.narrowed), (replayed, Some(json!({ "to": ["a"] }))));
    }
    assert_eq!(rig.world.shop().mails, [json!(["a"])]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_narrowed_call_is_captured_and_undone_as_it_ran() {
    let rig = Rig::with_policy("tools: [{ match: set, verdict: pause }]").await;
    let id = rig.park(set("size", 9)).await;
    rig.operator.decide(&id, Decision::narrow(json!({ "key": "colour" }))).await.unwrap();
    rig.run(set("size", 9)).await;
    assert_eq!(rig.world.entries(), json!({ "colour": 9 }));
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn narrowing_does_not_get_past_a_deny() {
    let rig = Rig::with_policy("caps: [{ match: { effect: send }, max_recipients: 2, over: deny }]").await;
    let id = rig.park(mail(&["a"])).await;
    rig.operator.decide(&id, Decision::narrow(json!({ "to": ["a", "b", "c"] }))).await.unwrap();
    assert_eq!(refused(rig.govern(mail(&["a"])).await), Code::PolicyDenied);
    assert_eq!(rig.world.count("mail"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_cut_down_does_not_run_whole_when_its_rule_lapses() {
    let rig = Rig::with_policy("quiet_hours: [{ between: ['07:00', '08:05'], verdict: pause }]").await;
    let id = rig.park(set("colour", "blue")).await;
    rig.operator.decide(&id, Decision::narrow(json!({ "value": "pink" }))).await.unwrap();
    rig.world.edit("colour", "mauve");
    pass(6 * MINUTE).await;
    let again = rig.park(set("colour", "blue")).await;
    assert_eq!(rig.park(set("colour", "blue")).await, again);
    assert_eq!(rig.world.count("set"), 0);
    rig.operator.approve(&again).await.unwrap();
    assert_eq!(rig.run(set("colour", "blue")).await.narrowed, None);
}

#[tokio::test(start_paused = true)]
async fn the_agent_cannot_decide_and_the_person_it_works_for_can() {
    let mut rig = Rig::new().await;
    rig.session = rig.governor.start(agent().on_behalf_of("dana").unwrap()).await.unwrap();
    let id = rig.park(mail(&["a"])).await;
    for name in ["bot", "BOT"] {
        assert_eq!(
            rig.governor.operator(Principal::new(name).unwrap()).approve(&id).await.unwrap_err().code(),
            Code::AuthorizationFailed
        );
    }
    assert_eq!(rig.park(mail(&["a"])).await, id);
    rig.operator.approve(&id).await.unwrap();
    rig.run(mail(&["a"])).await;
}

#[tokio::test(start_paused = true)]
async fn a_decision_in_another_process_ends_the_wait() {
    let rig = Rig::new().await;
    let (id, operator) = (rig.park(mail(&["a"])).await, rig.elsewhere().operator(person()));
    let (state, ()) = tokio::join!(rig.session.wait(&id), async {
        pass(MINUTE).await;
        operator.approve(&operator.approvals().await.unwrap()[0].id).await.unwrap();
    });
    assert_eq!(state.unwrap(), ApprovalState::Approved);
    rig.run(mail(&["a"])).await;
    assert_eq!(rig.world.count("mail"), 1);
}

#[tokio::test(start_paused = true)]
async fn pending_approvals_are_limited() {
    let rig = Rig::with(|builder| builder.limits(limits(|limits| limits.pending_approvals_max = 1))).await;
    let id = rig.park(mail(&["a"])).await;
    assert_eq!(refused(rig.govern(mail(&["b"])).await), Code::LimitExceeded);
    assert_eq!(rig.park(mail(&["a"])).await, id);
    rig.operator.approve(&id).await.unwrap();
    rig.park(mail(&["b"])).await;
}

#[tokio::test(start_paused = true)]
async fn of_two_deciders_exactly_one_wins() {
    let rig = Rig::new().await;
    let (id, other) = (rig.park(mail(&["a"])).await, rig.elsewhere().operator(person()));
    let (approved, rejected) = tokio::join!(rig.operator.approve(&id), other.decide(&id, Decision::reject()));
    assert_ne!(approved.is_ok(), rejected.is_ok());
    let _ = rig.govern(mail(&["a"])).await;
    assert_eq!(rig.world.count("mail"), usize::from(approved.is_ok()));
    assert_eq!(approved.and(rejected).unwrap_err().code(), Code::ApprovalDecided);
    assert_eq!(rig.stored("approval_resolved").await.len(), 1);
}
