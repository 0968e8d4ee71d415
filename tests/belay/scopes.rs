//! Tenants: what a scope keeps apart, and what a request tells its tool.

use std::sync::Arc;

use belay::erasure::Selection;
use belay::search::Query;
use belay::tools::Purpose;
use belay::{SessionName, Sessions, SigningKey};

use crate::fixture::*;

fn within(principal: Principal, scope: &str) -> Principal {
    principal.in_scope(scope).unwrap()
}

async fn tenant(rig: &Rig, scope: &str) -> Session {
    rig.governor.start(within(agent(), scope)).await.unwrap()
}

async fn runs(session: &Session, call: Call) -> bool {
    matches!(session.govern(call).await.unwrap(), Outcome::Done(done) if !done.replayed)
}

async fn park(session: &Session, call: Call) -> ApprovalId {
    let Outcome::Pending(pending) = session.govern(call).await.unwrap() else { panic!("expected a pause") };
    pending.approval
}

#[tokio::test(start_paused = true)]
async fn every_request_says_where_it_comes_from_and_why() {
    let reconcile = "reconcile: { tool: find_charge, args: { amount: $args.amount }, applied_if: $result.id != null }";
    let rig = Rig::with_contracts(&[("charge", reconcile)], "").await;
    let session = rig.governor.start(within(agent().on_behalf_of("ana").unwrap(), "acme")).await.unwrap();
    assert!(runs(&session, set("colour", "blue")).await);
    assert!(runs(&session, Call::new("create", json!({ "key": "new", "value": 1 }))).await);
    rig.world.quirk("charge", Quirk::LoseAnswer);
    done(session.govern(charge(5, "r1")).await.unwrap());
    let _report = rig.elsewhere().operator(person()).rewind(session.id(), Rewind::all()).await.unwrap();

    let requests = rig.world.shop().requests.clone();
    for request in &requests {
        let origin = (request.session(), request.principal(), request.on_behalf_of(), request.scope());
        assert_eq!(origin, (session.id(), "bot", Some("ana"), Some("acme")));
    }
    for seen in [
        ("get", 1, Purpose::Capture),
        ("set", 1, Purpose::Call),
        ("restore", 1, Purpose::Undo),
        ("get", 2, Purpose::Verification),
        ("find_charge", 3, Purpose::Reconcile),
    ] {
        assert!(requests.iter().any(|it| (it.tool(), it.step(), it.purpose()) == seen), "no request was {seen:?}");
    }
    let key_of = |tool| requests.iter().find(|it| it.tool() == tool).unwrap().call_key().unwrap();
    assert_eq!(key_of("charge"), key_of("find_charge"));
    assert_ne!(key_of("charge"), key_of("set"));
}

#[tokio::test(start_paused = true)]
async fn an_attachment_reaches_captures_and_a_rewind_brings_its_own() {
    let rig = Rig::new().await;
    let tokens = || {
        let requests = std::mem::take(&mut rig.world.shop().requests);
        requests.iter().map(|request| request.attachment::<&str>().copied()).collect::<Vec<_>>()
    };
    let session = rig.session.attach(Arc::new("session"));
    assert!(runs(&session, set("a", 1)).await);
    assert_eq!(tokens(), [Some("session"); 3]);
    assert!(runs(&session, set("b", 1).attach(Arc::new("call"))).await);
    assert_eq!(tokens(), [Some("call"); 3]);

    let operator = rig.operator.attach(Arc::new("operator"));
    assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(tokens(), [Some("operator"); 6]);
}

#[tokio::test(start_paused = true)]
async fn keys_budgets_and_rejections_hold_within_a_scope_and_not_across() {
    let cap = "caps: [{ max_amount: { value: 8, currency: EUR }, per: identity, window: 1d, over: deny }]";
    let rig = Rig::with_policy(cap).await;
    let (acme, acme_again, globex) =
        (tenant(&rig, "acme").await, tenant(&rig, "acme").await, tenant(&rig, "globex").await);

    assert!(runs(&acme, charge(5, "r1")).await);
    assert!(done(acme_again.govern(charge(5, "r1")).await.unwrap()).replayed);
    assert_eq!(refused(acme_again.govern(charge(5, "r2")).await.unwrap()), Code::PolicyDenied);
    assert!(runs(&globex, charge(5, "r1")).await && runs(&rig.session, charge(5, "r1")).await);
    let mut forwarded = rig.world.keys("charge");
    forwarded.sort();
    forwarded.dedup();
    assert_eq!(forwarded.len(), 3);

    rig.operator.decide(&park(&acme, mail(&["a"])).await, Decision::reject()).await.unwrap();
    assert_eq!(refused(acme_again.govern(mail(&["a"])).await.unwrap()), Code::ApprovalRejected);
    park(&globex, mail(&["a"])).await;
}

#[tokio::test(start_paused = true)]
async fn policy_sees_the_scope_and_a_session_cannot_leave_it() {
    let no_trials = "tools: [{ match: set, when: \"$context.scope == 'trial'\", verdict: deny }]";
    let rig = Rig::with_policy(no_trials).await;
    let trial = tenant(&rig, "trial").await;
    assert!(runs(&tenant(&rig, "acme").await, set("a", 1)).await && runs(&rig.session, set("b", 1)).await);

    for other in [agent(), within(agent(), "acme")] {
        assert!(trial.acting_as(other.clone()).is_err());
        assert!(rig.elsewhere().resume(trial.id(), other).await.is_err());
    }
    let resumed = rig.process().policy(policy(no_trials));
    let resumed = resumed.build().unwrap().resume(trial.id(), within(agent(), "trial")).await.unwrap();
    assert_eq!(refused(resumed.govern(set("c", 1)).await.unwrap()), Code::PolicyDenied);
}

#[tokio::test(start_paused = true)]
async fn a_sessions_name_is_its_scopes_own() {
    let rig = Rig::new().await;
    let sessions = Sessions::new(rig.elsewhere());
    let id_in = async |scope, name: SessionName| {
        sessions.with(&within(agent(), scope), &name, |session| async move { Ok(session.id().clone()) }).await
    };
    let name: SessionName = "ticket-7".parse().unwrap();
    let acme = id_in("acme", name.clone()).await.unwrap();
    assert_ne!(id_in("globex", name).await.unwrap(), acme);
    assert_eq!(id_in("globex", SessionName::Id(acme)).await.unwrap_err().code(), Code::SessionNotFound);
}

#[tokio::test(start_paused = true)]
async fn a_confined_operator_finds_and_changes_nothing_of_another_scope() {
    let rig = Rig::new().await;
    let (acme, globex) = (tenant(&rig, "acme").await, tenant(&rig, "globex").await);
    let request: belay::RequestId = "req-1".parse().unwrap();
    assert!(runs(&acme, set("a", "needle")).await);
    assert!(runs(&globex, set("b", "needle").request_id(request.clone())).await);
    let (own, foreign) = (park(&acme, mail(&["a"])).await, park(&globex, mail(&["b"])).await);
    let operator = rig.governor.operator(within(person(), "acme"));

    let listed: Vec<_> = operator.sessions().await.unwrap().into_iter().map(|it| it.id).collect();
    assert_eq!(listed, [acme.id().clone()]);
    assert_eq!(operator.approvals().await.unwrap().iter().map(|it| &it.id).collect::<Vec<_>>(), [&own]);
    let steps = operator.find_steps(Query::new()).await.unwrap().items;
    assert!(steps.len() == 2 && steps.iter().all(|step| step.session == *acme.id()));
    assert!(operator.find_steps(Query::new().scope("globex")).await.unwrap().items.is_empty());
    assert_eq!(operator.find_sessions(Query::new()).await.unwrap().items.len(), 1);
    assert_eq!(operator.find_approvals(Query::new(), None).await.unwrap().items.len(), 1);
    assert!(operator.inspect(&request).await.unwrap().is_empty());

    let (folder, key) = (tempfile::tempdir().unwrap(), SigningKey::from_seed([7; 32]));
    for id in [globex.id(), rig.session.id()] {
        let errors = [
            operator.summary(id).await.unwrap_err(),
            operator.log(id).await.unwrap_err(),
            operator.recover(id).await.unwrap_err(),
            operator.reopen(id).await.unwrap_err(),
            operator.rewind(id, Rewind::all()).await.unwrap_err(),
            operator.redo(id, belay::redo::Redo::last()).await.unwrap_err(),
            operator.mark_undone(id, 1, None).await.unwrap_err(),
            operator.export(id, &key, folder.path().join("foreign.json"), |_| {}).await.unwrap_err(),
            operator.erase(Selection::WholeSession(id.clone())).await.unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.code()), [Code::SessionNotFound; 9]);
    }
    assert_eq!(operator.approval(&foreign).await.unwrap_err().code(), Code::ApprovalNotFound);
    assert_eq!(operator.approve(&foreign).await.unwrap_err().code(), Code::ApprovalNotFound);
    assert_eq!(operator.session_policy(acme.id()).await.unwrap_err().code(), Code::AuthorizationFailed);
    let checkpoint = operator.checkpoint(&key, folder.path().join("all.json")).await;
    assert_eq!(checkpoint.unwrap_err().code(), Code::AuthorizationFailed);

    operator.export(acme.id(), &key, folder.path().join("own.json"), |_| {}).await.unwrap();
    operator.approve(&own).await.unwrap();
    assert!(operator.rewind(acme.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(rig.world.entries(), json!({ "colour": "red", "b": "needle" }));

    let _erasure = operator.erase(Selection::Matching("needle".into())).await.unwrap();
    assert!(rig.operator.rewind(globex.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_confined_operator_halts_only_their_scope_and_cannot_lift_a_wider_halt() {
    let rig = Rig::new().await;
    let (acme, globex) = (tenant(&rig, "acme").await, tenant(&rig, "globex").await);
    let operator = rig.governor.operator(within(person(), "acme"));
    operator.halt(None, None).await.unwrap();
    assert!(!runs(&acme, set("a", 1)).await && runs(&globex, set("b", 1)).await);

    rig.operator.halt(None, None).await.unwrap();
    operator.lift_halt(None, None).await.unwrap();
    assert!(!runs(&acme, set("a", 1)).await);
    rig.operator.lift_halt(None, None).await.unwrap();
    assert!(runs(&acme, set("a", 1)).await);
}

#[tokio::test(start_paused = true)]
async fn policy_can_forbid_the_person_behind_the_agent_to_approve() {
    let rig = Rig::with_policy("approvals: { self_approval: false }").await;
    let session = rig.governor.start(agent().on_behalf_of("dana").unwrap()).await.unwrap();
    let approval = park(&session, mail(&["a"])).await;

    let lenient = rig.elsewhere();
    assert_eq!(lenient.operator(person()).approve(&approval).await.unwrap_err().code(), Code::AuthorizationFailed);
    assert!(!runs(&session, mail(&["a"])).await);
    lenient.operator(Principal::new("erik").unwrap()).approve(&approval).await.unwrap();
    assert!(runs(&session, mail(&["a"])).await);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_cannot_lift_the_platforms_halt_read_anothers_or_use_up_their_room() {
    let rig = Rig::new().await;
    let (acme, globex) = (tenant(&rig, "acme").await, tenant(&rig, "globex").await);
    let confined = |scope| rig.governor.operator(within(person(), scope));
    let bot = within(agent(), "acme");
    rig.operator.halt(Some(&bot), Some("abuse")).await.unwrap();
    rig.operator.halt(Some(&Principal::new("globex-bot").unwrap()), None).await.unwrap();

    confined("acme").halt(Some(&bot), None).await.unwrap();
    assert_eq!(confined("acme").lift_halt(Some(&bot), None).await.unwrap().len(), 1);
    assert!(!runs(&acme, set("a", 1)).await);
    assert!(!json!(confined("acme").halt_log().await.unwrap()).to_string().contains("globex"));

    for at in 1..1_000 {
        confined("acme").halt(Some(&Principal::new(format!("bot{at}")).unwrap()), None).await.unwrap();
    }
    assert_eq!(confined("acme").halt(Some(&person()), None).await.unwrap_err().code(), Code::LimitExceeded);
    confined("globex").halt(Some(&agent()), None).await.unwrap();
    assert!(!runs(&globex, set("b", 1)).await);
}

#[tokio::test(start_paused = true)]
async fn steps_of_two_scopes_that_overlap_conflict_unnamed_unless_the_capture_is_per_scope() {
    for (capture, class) in [("as: old,", Class::Conflict), ("as: old, per_scope: true,", Class::Compensated)] {
        let yaml = include_str!("fixture/contracts.yaml").replace("as: old,", capture);
        let rig = Rig::with(|it| it.contracts(ContractSet::from_yaml(&yaml).unwrap())).await;
        let (acme, globex) = (tenant(&rig, "acme").await, tenant(&rig, "globex").await);
        rig.world.quirk("set", Quirk::Slow(SECOND));
        assert_eq!(tokio::join!(runs(&acme, set("a", 1)), runs(&globex, set("a", 1))), (true, true));

        let report = rig.operator.rewind(acme.id(), Rewind::all()).await.unwrap();
        assert_eq!(classes(&report), [class]);
        let lines = rig.store.events(acme.id(), 0, 100).await.unwrap().events.concat();
        assert!(!format!("{report} {}", String::from_utf8_lossy(&lines)).contains(globex.id().as_str()));
    }
}

#[tokio::test(start_paused = true)]
async fn another_tenants_uses_of_a_request_id_hide_none_of_ones_own() {
    let rig = Rig::new().await;
    let (acme, globex) = (tenant(&rig, "acme").await, tenant(&rig, "globex").await);
    let id: belay::RequestId = "1".parse().unwrap();
    for session in std::iter::repeat_n(&globex, 520).chain([&acme]) {
        assert!(runs(session, get("colour").request_id(id.clone())).await);
        pass(SECOND).await;
    }
    assert_eq!(rig.governor.operator(within(person(), "acme")).inspect(&id).await.unwrap().len(), 1);
    assert_eq!(rig.operator.inspect(&id).await.unwrap().len(), 512);
}

#[tokio::test(start_paused = true)]
async fn a_sagas_undo_has_the_sessions_attachment_and_not_the_failed_calls() {
    for is_permit in [false, true] {
        let rig = Rig::new().await;
        let saga = rig.governor.start_saga(agent()).await.unwrap().attach(Arc::new("session"));
        assert!(runs(&saga, set("a", 1)).await);
        rig.world.quirk("charge", Quirk::Reject);
        let call = charge(5, "r1").attach(Arc::new("rolled back"));
        if is_permit {
            let belay::permit::Begun::Permitted(permit) = saga.begin(call).await.unwrap() else { panic!() };
            failed(permit.fail(belay::CallError::rejected("no")).await.unwrap());
        } else {
            failed(saga.govern(call).await.unwrap());
        }
        let undo = rig.world.shop().requests.iter().find(|request| request.tool() == "restore").unwrap().clone();
        assert_eq!(undo.attachment::<&str>(), Some(&"session"));
    }
}
