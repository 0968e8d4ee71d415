//! Finding a call by its request id, and replaying a recorded read.

use belay::store::Page;
use belay::{RecordedCall, RequestId, StepStatus};

use crate::fixture::*;

const GET: &str = "- { belay_contract: '0.2', tool: get, reversibility: irreversible, effects: [{ type: read, resource: entry, count: 1 }]";

fn id(text: &str) -> RequestId {
    text.parse().unwrap()
}

async fn record(rig: &Rig, call: Call) -> RecordedCall {
    let id = belay::new_request_id().unwrap();
    drop(rig.govern(call.request_id(id.clone())).await);
    rig.elsewhere().operator(person()).inspect(&id).await.unwrap().pop().unwrap()
}

/// Returns why a replay is refused, which its dry run must foresee.
async fn obstacle(governor: Builder, recorded: &RecordedCall) -> Code {
    let session = governor.build().unwrap().start(agent()).await.unwrap();
    let code = refused(session.replay(recorded, None).await.unwrap().outcome);
    assert_eq!(session.replay_dry_run(recorded).await.unwrap().unwrap().code, code);
    code
}

#[tokio::test(start_paused = true)]
async fn every_decision_is_found_by_its_id_and_no_use_of_an_id_hides_another() {
    let rig = Rig::new().await;
    for call in [get("colour"), set("a", 1), mail(&["a"]), bare("wipe"), charge(1, "k"), charge(1, "k"), charge(2, "k")]
    {
        drop(rig.govern(call.request_id(id("r"))).await);
        drop(rig.govern(get("other").request_id(id("r-1"))).await);
    }
    pass(SECOND).await;
    let other = rig.governor.start(person()).await.unwrap();
    for call in [set("b", 2), bare("set")] {
        drop(other.plan(call.request_id(id("r"))).await);
    }
    let found = rig.elsewhere().operator(person()).inspect(&id("r")).await.unwrap();
    let seen: Vec<_> = found
        .iter()
        .map(|it| format!("{} {} {} {}", it.principal, it.call.step, it.call.tool, it.call.status))
        .collect();
    assert_eq!(
        seen.join("; "),
        "bot 1 get read; bot 3 set undoable; bot 5 mail paused; bot 7 wipe refused; bot 9 charge undoable; \
         bot 11 charge replayed; bot 13 charge refused; dana 0 set planned; dana 0 set refused"
    );
    assert_eq!((&found[1].args, found[6].call.code), (&rig.world.calls("set")[0], Some(Code::IdempotencyConflict)));
    assert!(rig.operator.inspect(&id("unused")).await.unwrap().is_empty());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_look_up_reads_one_page_of_a_long_session_and_a_plain_call_records_nothing_for_it() {
    let rig = Rig::new().await;
    for step in 0..800 {
        rig.run(if step == 400 { get("colour").request_id(id("r")) } else { get("colour") }).await;
    }
    let before = rig.store.switches().event_reads;
    assert_eq!(rig.operator.inspect(&id("r")).await.unwrap()[0].call.step, 401);
    assert_eq!(rig.store.switches().event_reads - before, 1);
    assert_eq!(
        (rig.stored("request_received").await.len(), rig.store.scan("request/", None, 9).await.unwrap().len()),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_look_up_does_not_report_an_edited_event() {
    let rig = Rig::new().await;
    rig.run(get("colour").request_id(id("r"))).await;
    let page = rig.store.events(rig.session.id(), 0, 99).await.unwrap();
    for (from, to) in [("colour", "secret"), (r#""digest":""#, r#""omitted":""#)] {
        let edit = |line: &Vec<u8>| String::from_utf8_lossy(line).replace(from, to).into_bytes();
        rig.store.switches().forged = Some(Page { head: page.head, events: page.events.iter().map(edit).collect() });
        assert_eq!(rig.operator.inspect(&id("r")).await.unwrap_err().code(), Code::LedgerIntegrityError);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_is_a_new_step_that_tells_whether_the_answer_has_changed() {
    let rig = Rig::new().await;
    let answered = record(&rig, get("colour")).await;
    rig.world.quirk("get", Quirk::Reject);
    let failed = record(&rig, get("colour")).await;
    let session = rig.elsewhere().start(person()).await.unwrap();
    let drifts = async || {
        [session.replay(&answered, None).await.unwrap().drifted, session.replay(&failed, None).await.unwrap().drifted]
    };
    assert_eq!(drifts().await, [Some(true), Some(false)]);
    rig.world.mend();
    assert_eq!(drifts().await, [Some(false), Some(true)]);
    rig.world.edit("colour", "blue");
    let replay = session.replay(&answered, Some(id("again"))).await.unwrap();
    assert_eq!((replay.drifted, &done(replay.outcome).result["value"]), (Some(true), &json!("blue")));
    let again = rig.operator.inspect(&id("again")).await.unwrap().remove(0);
    assert_eq!(
        (&*again.principal, again.call.status, again.replay_of),
        ("dana", StepStatus::Read, Some(answered.request_id))
    );
    assert_eq!(rig.world.calls("get"), vec![json!({ "key": "colour" }); 7]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_calls_and_spends_nothing() {
    let rig = Rig::with_policy("caps: [{ match: { effect: read }, max_count: 2, per: session, over: deny }]").await;
    let recorded = record(&rig, bare("stock")).await;
    for _ in 0..3 {
        assert_eq!(rig.session.replay_dry_run(&recorded).await.unwrap(), None);
    }
    assert_eq!(rig.world.count("stock"), 1);
    assert_eq!(done(rig.session.replay(&recorded, None).await.unwrap().outcome).step, 2);
    assert_eq!(rig.session.replay_dry_run(&recorded).await.unwrap().unwrap().code, Code::PolicyDenied);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_replay_needs_access_a_read_its_contract_and_its_real_arguments() {
    let rig = Rig::new().await;
    let (stock, charged) = (record(&rig, bare("stock")).await, record(&rig, charge(1, "")).await);
    let stock_as = |effect: &str| {
        let yaml = include_str!("fixture/contracts.yaml").replace("type: read, resource: stock", effect);
        rig.process().contracts(ContractSet::from_yaml(&yaml).unwrap())
    };
    assert_eq!(obstacle(rig.process(), &charged).await, Code::ReplayUnsafe);
    assert_eq!(obstacle(stock_as("type: delete, resource: stock"), &stock).await, Code::ReplayUnsafe);
    assert_eq!(obstacle(stock_as("type: read, resource: shelf"), &stock).await, Code::ContractDrift);
    let barred = stock_as("type: read, resource: shelf").policy(policy("access: []"));
    assert_eq!(obstacle(barred, &stock).await, Code::AuthorizationFailed);
    assert_eq!(rig.world.shop().requests.len(), 2);

    let contracts = amended(&[], &format!("{GET}, redact: [$args.pin] }}"));
    let rig = Rig::with(|it| it.contracts(contracts.clone())).await;
    let secret = record(&rig, Call::new("get", json!({ "key": "colour", "pin": "1234" }))).await;
    assert_eq!(obstacle(rig.process().contracts(contracts), &secret).await, Code::ReplayUnsafe);
    let open = record(&rig, get("colour")).await;
    assert_eq!(rig.session.replay(&open, None).await.unwrap().drifted, Some(false));
    assert_ne!(open.result_digest, record(&Rig::new().await, get("colour")).await.result_digest);
}
