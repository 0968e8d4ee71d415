//! Calls whose tool the host runs itself, between `begin` and `finish`.

use belay::permit::{Begun, Permit, PermitId};
use belay::{CallError, Reply, Sessions, Transport};

use crate::fixture::*;

async fn permit(session: &Session, call: Call) -> Permit {
    match session.begin(call).await.unwrap() {
        Begun::Permitted(permit) => permit,
        Begun::Answered(outcome) => panic!("expected a permit, got {outcome}"),
    }
}

async fn answer(session: &Session, call: Call) -> Outcome {
    match session.begin(call).await.unwrap() {
        Begun::Answered(outcome) => outcome,
        Begun::Permitted(permit) => panic!("expected an answer, got {permit:?}"),
    }
}

async fn run_tool(rig: &Rig, permit: &Permit) -> Result<belay::exact::Json, CallError> {
    rig.world.call(permit.request()).await.map(|reply: Reply| reply.exact_result())
}

async fn run_and_finish(rig: &Rig, permit: Permit) -> Outcome {
    let result = run_tool(rig, &permit).await;
    permit.finish(result).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_permit_comes_after_its_intent_and_belay_calls_only_the_captures() {
    let rig = Rig::new().await;
    let permit = permit(&rig.session, set("colour", "blue")).await;
    assert_eq!(rig.stored("step_journaled").await.len(), 1);
    assert_eq!((rig.world.count("get"), rig.world.count("set")), (1, 0));

    done(run_and_finish(&rig, permit).await);
    assert_eq!((rig.world.count("get"), rig.world.count("set")), (2, 1));
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_given_without_a_durable_intent() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::Fail, ALWAYS);
    assert_eq!(rig.session.begin(set("colour", "blue")).await.unwrap_err().code(), Code::StoreUnavailable);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_refused_paused_or_repeated_gets_no_permit() {
    let rig = Rig::new().await;
    assert_eq!(refused(answer(&rig.session, bare("wipe")).await), Code::ContractMissing);
    assert!(matches!(answer(&rig.session, mail(&["a"])).await, Outcome::Pending(_)));

    let first = permit(&rig.session, charge(5, "r1")).await;
    assert_eq!(refused(answer(&rig.session, charge(5, "r1")).await), Code::IdempotencyInProgress);
    done(run_and_finish(&rig, first).await);
    assert!(done(answer(&rig.session, charge(5, "r1")).await).replayed);
    assert_eq!(rig.world.shop().charges, [5]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_has_the_arguments_that_were_approved() {
    let rig = Rig::new().await;
    let approval = rig.park(mail(&["a", "b"])).await;
    rig.operator.decide(&approval, Decision::narrow(json!({ "to": ["a"] }))).await.unwrap();
    done(run_and_finish(&rig, permit(&rig.session, mail(&["a", "b"])).await).await);
    assert_eq!(json!(rig.world.shop().mails), json!([["a"]]));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_permit_is_unknown_and_its_call_is_held_back() {
    let rig = Rig::new().await;
    drop(permit(&rig.session, charge(5, "r1")).await);
    pass(SECOND).await;
    assert_eq!(rig.stored("step_indeterminate").await.len(), 1);
    assert!(!matches!(rig.govern(charge(5, "r1")).await, Outcome::Done(_)));
    assert!(rig.world.shop().charges.is_empty());
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn the_kind_of_the_hosts_error_decides_the_outcome_and_the_error_is_kept() {
    let rig = Rig::new().await;
    let declined = CallError::rejected("declined").with_source(std::fmt::Error);
    let outcome = permit(&rig.session, charge(5, "r1")).await.fail(declined).await.unwrap();
    assert!(matches!(&outcome, Outcome::Failed(problem) if problem.source_as::<std::fmt::Error>().is_some()));

    let retry = permit(&rig.session, charge(5, "r1")).await;
    assert_eq!(unknown(retry.fail(CallError::lost("timed out")).await.unwrap()), Code::StepIndeterminate);
}

#[tokio::test(start_paused = true)]
async fn several_permits_finish_in_any_order_beside_governed_calls() {
    let rig = Rig::new().await;
    let first = permit(&rig.session, set("a", 1)).await;
    let second = permit(&rig.session, set("b", 2)).await;
    let read = permit(&rig.session, get("colour")).await;
    rig.run(set("c", 3)).await;
    assert_eq!(rig.operator.summary(rig.session.id()).await.unwrap().open_permits, [1, 2]);

    done(run_and_finish(&rig, second).await);
    assert_eq!(done(run_and_finish(&rig, read).await).result["value"], "red");
    done(run_and_finish(&rig, first).await);
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn permits_that_overlap_on_one_thing_are_never_called_undone_wrongly() {
    let rig = Rig::new().await;
    let first = permit(&rig.session, set("colour", "blue")).await;
    let second = permit(&rig.session, set("colour", "green")).await;
    done(run_and_finish(&rig, second).await);
    done(run_and_finish(&rig, first).await);

    assert_eq!(rig.classes(Rewind::all()).await[0], Class::Conflict);
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn another_process_finishes_a_permit_once_by_its_id() {
    let rig = Rig::new().await;
    let permit = permit(&rig.session, charge(5, "r1")).await;
    let result = run_tool(&rig, &permit).await;
    let id: PermitId = permit.detach().to_string().parse().unwrap();

    done(rig.elsewhere().finish(&id, result.clone()).await.unwrap());
    assert_eq!(rig.elsewhere().finish(&id, result).await.unwrap_err().code(), Code::PermitNotFound);
    rig.run(set("colour", "blue")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.shop().refunds, [1]);
    assert!(!rig.holds(&id.to_string()).await, "whoever reads the ledger must not be able to finish a permit");
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_cannot_finish_anothers_permit_or_guess_an_id() {
    let rig = Rig::new().await;
    let id = permit(&rig.session, charge(5, "r1")).await.detach();
    let sessions = Sessions::new(rig.elsewhere());
    let result = || Ok(json!({ "id": 1 }));

    for stranger in [person(), agent().in_scope("acme").unwrap()] {
        assert_eq!(sessions.finish(&stranger, &id, result()).await.unwrap_err().code(), Code::PermitNotFound);
    }
    let mut guess = id.to_string();
    let last = guess.pop().unwrap();
    guess.push(if last == '0' { '1' } else { '0' });
    let guessed = sessions.finish(&agent(), &guess.parse().unwrap(), result()).await;
    assert_eq!(guessed.unwrap_err().code(), Code::PermitNotFound);

    assert!(rig.stored("step_committed").await.is_empty());
    done(sessions.finish(&agent(), &id, result()).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_permit_outlives_a_resume_and_a_late_result_is_still_recorded() {
    let rig = Rig::new().await;
    let permit = permit(&rig.session, charge(5, "r1")).await;
    let resumed = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    assert!(rig.stored("step_indeterminate").await.is_empty());

    pass(permit.time_left() + MINUTE).await;
    done(resumed.govern(set("colour", "blue")).await.unwrap());
    assert_eq!(rig.stored("step_indeterminate").await.len(), 1);

    done(run_and_finish(&rig, permit).await);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_rewind_does_not_call_a_session_with_an_open_permit_rewound() {
    let rig = Rig::new().await;
    let permit = permit(&rig.session, set("colour", "blue")).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);

    done(run_and_finish(&rig, permit).await);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn open_permits_count_against_caps_and_have_a_limit() {
    let cap = "caps: [{ max_amount: { value: 8, currency: EUR }, per: session, over: deny }]";
    let rig = Rig::with(|it| it.policy(policy(cap)).limits(limits(|limits| limits.open_permits_max = 2))).await;
    let _first = permit(&rig.session, charge(5, "r1")).await;
    assert_eq!(refused(answer(&rig.session, charge(6, "r2")).await), Code::PolicyDenied);
    let _second = permit(&rig.session, set("a", 1)).await;
    assert_eq!(refused(answer(&rig.session, set("b", 1)).await), Code::LimitExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_client_may_begin_only_an_external_tool_and_belay_never_runs_one() {
    let fax = "- { belay_contract: '0.2', tool: fax, reversibility: irreversible, effects: [{ type: send, resource: fax, recipients: 1 }] }";
    let allow = policy("defaults: { irreversible: allow }");
    let rig = Rig::with(|it| it.contracts(amended(&[], fax)).policy(allow).external_tool("fax")).await;

    let begun = rig.session.begin_external(set("colour", "blue")).await.unwrap();
    assert!(matches!(begun, Begun::Answered(Outcome::Refused(_))), "{begun:?}");
    refused(rig.govern(bare("fax")).await);
    assert!(rig.stored("step_journaled").await.is_empty());

    let Begun::Permitted(permit) = rig.session.begin_external(bare("fax")).await.unwrap() else { panic!() };
    done(permit.finish(Ok("sent")).await.unwrap());
    assert!(rig.world.shop().requests.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_outlasts_its_permit_is_not_taken_to_have_done_nothing() {
    let reconcile = "reconcile: { tool: find_charge, args: { amount: $args.amount }, applied_if: $result.id != null }";
    let rig = Rig::with_contracts(&[("charge", reconcile)], "").await;
    let slow = permit(&rig.session, charge(5, "r1")).await;
    pass(slow.time_left() + MINUTE).await;
    assert!(!matches!(rig.govern(charge(5, "r1")).await, Outcome::Done(_)));
    done(run_and_finish(&rig, slow).await);
    assert_eq!(rig.world.shop().charges, [5]);
}

#[tokio::test(start_paused = true)]
async fn snapshots_from_after_the_deadline_do_not_clear_a_tools_error() {
    let rig = Rig::new().await;
    let late = permit(&rig.session, set("colour", "blue")).await;
    run_tool(&rig, &late).await.unwrap();
    pass(late.time_left() + MINUTE).await;
    rig.run(set("colour", "red")).await;
    unknown(late.fail(CallError::tool_error("it broke")).await.unwrap());
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
}
