//! An operator stops mutations in every process.

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_halt_from_elsewhere_stops_mutations_and_nothing_else_until_it_is_lifted() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let approval = rig.park(mail(&["a"])).await;
    rig.operator.approve(&approval).await.unwrap();
    let operator = rig.elsewhere().operator(person());
    operator.halt(None, Some("incident 7")).await.unwrap();

    insta::assert_snapshot!(rig.govern(mail(&["a"])).await, @"refused: dana halted all changes (incident 7), so this call did not run; reads still work; tell your user");
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::Halted);
    let fresh = async || rig.governor.start(agent()).await.unwrap();
    assert_eq!(refused(fresh().await.govern(mail(&["b"])).await.unwrap()), Code::Halted);
    assert_eq!(fresh().await.plan(set("a", 1)).await.unwrap_err().code(), Code::Halted);
    rig.run(get("colour")).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!((rig.world.entries(), rig.world.count("mail")), (start(), 0));

    pass(SECOND).await;
    assert_eq!(operator.lift_halt(None, Some("over")).await.unwrap(), []);
    operator.reopen(rig.session.id()).await.unwrap();
    rig.run(mail(&["a"])).await;
    let log: Vec<_> = operator.halt_log().await.unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(log, ["dana halted all changes (incident 7)", "dana lifted the halt on all changes (over)"]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_intent_that_is_on_its_way_when_the_halt_lands_does_not_commit() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::Slow(SECOND), 1);
    let call = rig.launch(set("colour", "blue")).await;
    rig.elsewhere().operator(person()).halt(Some(&agent()), None).await.unwrap();
    assert_eq!(refused(call.await.unwrap()), Code::Halted);
    assert_eq!((rig.world.entries(), rig.stored("step_journaled").await.len()), (start(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_halt_of_another_principal_costs_a_session_one_conflict() {
    let rig = Rig::new().await;
    let other = Principal::new("other").unwrap();
    rig.operator.halt(Some(&other), None).await.unwrap();
    assert_eq!(rig.operator.lift_halt(None, None).await.unwrap().len(), 1);
    assert_eq!(refused(rig.governor.start(other).await.unwrap().govern(set("a", 0)).await.unwrap()), Code::Halted);
    rig.run(set("a", 1)).await;
    let cost = || {
        let switches = rig.store.switches();
        (switches.commits, switches.record_reads)
    };
    let (commits, reads) = cost();
    rig.run(Call::new("create", json!({ "key": "b", "value": 2 }))).await;
    assert_eq!(cost(), (commits + 2, reads));
}

#[tokio::test(start_paused = true)]
async fn a_lost_call_is_not_sent_again_during_a_halt() {
    let rig = Rig::with_contracts(&[("charge", "idempotent: true")], "").await;
    rig.world.quirk("charge", Quirk::LoseRequest);
    unknown(rig.govern(charge(5, "a")).await);
    rig.world.mend();
    let sent = rig.world.count("charge");
    rig.operator.halt(None, None).await.unwrap();
    assert_eq!(rig.elsewhere().operator(person()).recover(rig.session.id()).await.unwrap().unsettled, [1]);
    assert_eq!(refused(rig.govern(charge(5, "a")).await), Code::StepIndeterminate);
    assert_eq!(rig.world.count("charge"), sent);

    rig.operator.lift_halt(None, None).await.unwrap();
    rig.operator.recover(rig.session.id()).await.unwrap();
    assert_eq!(rig.world.shop().charges, [5]);
}

#[tokio::test(start_paused = true)]
async fn the_halt_of_a_bare_name_stops_that_name_from_any_issuer() {
    let rig = Rig::new().await;
    let [ana, anna] = ["ana", "anna"].map(|name| Principal::new(name).unwrap());
    let issued = Principal::issued("https://id.example.org", "ana").unwrap();
    let session = rig.governor.start(issued.clone()).await.unwrap();
    rig.operator.check_agent(&ana).await.unwrap();
    assert_eq!(rig.operator.check_agent(&anna).await.unwrap_err().code(), Code::SessionNotFound);

    rig.operator.halt(Some(&ana), None).await.unwrap();
    let own_lifting = rig.governor.operator(issued).lift_halt(Some(&ana), None).await;
    assert_eq!(own_lifting.unwrap_err().code(), Code::AuthorizationFailed);
    assert_eq!(refused(session.govern(charge(5, "a")).await.unwrap()), Code::Halted);
    rig.run(charge(7, "b")).await;
    assert_eq!(rig.world.shop().charges, [7]);
}
