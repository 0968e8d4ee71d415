//! Erasing and pruning, judged by the stored bytes.

use belay::erasure::{Erasure, Selection};
use belay::store::Page;
use belay::{Check, SigningKey};

use crate::fixture::*;

const WHO: &str = "ada@example.com";
const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);

async fn erase(rig: &Rig, text: &str) -> Erasure {
    rig.operator.erase(Selection::Matching(text.into())).await.unwrap()
}

async fn erase_session(rig: &Rig) -> Erasure {
    rig.operator.erase(Selection::Session(rig.session.id().clone())).await.unwrap()
}

fn kept(erasure: &Erasure) -> Vec<Option<u64>> {
    erasure.kept.iter().map(|kept| kept.step).collect()
}

#[tokio::test(start_paused = true)]
async fn a_text_goes_from_arguments_results_snapshots_errors_and_approvals() {
    let rig = Rig::new().await;
    rig.run(set("customer", WHO)).await;
    rig.run(get("customer")).await;
    rig.run(set("customer", "nobody")).await;
    rig.run(set("letter", format!("{}{WHO}", noise(1, 90_000)))).await;
    rig.run(charge(10, WHO)).await;
    rig.world.quirk_once("get", Quirk::Fail(belay::CallError::rejected(format!("{WHO} is locked out"))));
    failed(rig.govern(get("colour")).await);
    let approval = rig.park(mail(&[WHO])).await;
    rig.operator.decide(&approval, Decision::approve().reason(format!("{WHO} asked for it"))).await.unwrap();
    rig.run(mail(&[WHO])).await;
    rig.session.plan(set("planned", WHO)).await.unwrap();
    refused(rig.govern(Call::new("set", json!({ WHO: 1 }))).await);
    rig.run(set("colour", "blue")).await;

    let plan = rig.operator.plan_erasure(Selection::Matching(WHO.to_uppercase())).await.unwrap();
    assert!(rig.holds(WHO).await);
    let erased = erase(&rig, &WHO.to_uppercase()).await;
    assert_eq!((kept(&erased), erased.steps(), plan.steps()), (vec![], 8, 8));
    assert!(!rig.holds(WHO).await && !rig.holds(&noise(1, 40)).await && rig.holds("blue").await);

    let verification = rig.elsewhere().verify().await.unwrap();
    assert!(verification.is_sound(), "{verification}");
    assert_eq!((verification.steps_erased, &*verification.erasures[0].by), (8, "dana"));
    rig.run(set("colour", "green")).await;
    rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_erased_step_is_not_undone_says_so_and_stops_no_other() {
    let rig = Rig::new().await;
    for call in [set("colour", "blue"), set("customer", WHO), set("size", 3)] {
        rig.run(call).await;
    }
    assert_eq!(erase(&rig, WHO).await.sessions[0].undoable, 1);
    let report = rig.rewind(Rewind::all()).await;
    assert_eq!(classes(&report), [Class::Compensated, Class::Irreversible, Class::Compensated]);
    assert!(!report.is_fully_rewound() && report.to_string().contains("erased"), "{report}");
    assert_eq!(rig.world.entries(), json!({ "colour": "red", "customer": WHO }));
    let log = rig.operator.log(rig.session.id()).await.unwrap();
    assert_eq!(log.iter().map(|step| step.erased).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(rig.operator.step_data(&log[1]).await.unwrap().args, Value::Null);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn what_a_forced_rewind_saved_goes_with_its_own_step_and_no_other() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("size", "large")).await;
    rig.world.edit("colour", WHO);
    assert_eq!(rig.classes(Rewind::all().dry_run()).await, [Class::WouldCompensate, Class::Conflict]);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Class::Compensated; 2]);
    assert_eq!(erase(&rig, "large").await.steps(), 1);
    assert!(rig.holds(WHO).await);
    assert!(erase(&rig, WHO).await.is_complete());
    assert!(!rig.holds(WHO).await);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_payment_is_not_made_again_after_it_was_erased_or_pruned() {
    let rig = Rig::new().await;
    rig.run(charge(10, "order-1")).await;
    rig.run(charge(20, "order-2")).await;
    assert!(erase(&rig, "order-1").await.is_complete());
    assert_eq!(refused(rig.govern(charge(10, "order-1")).await), Code::AlreadyApplied);

    pass(MINUTE).await;
    assert!(rig.operator.prune(SECOND).await.unwrap().sessions[0].removed);
    assert!(!rig.holds("order-2").await);
    let later = rig.governor.start(agent()).await.unwrap();
    assert_eq!(refused(later.govern(charge(20, "order-2")).await.unwrap()), Code::AlreadyApplied);
    assert_eq!(rig.session.govern(charge(30, "order-3")).await.unwrap_err().code(), Code::SessionNotFound);
    assert_eq!(rig.world.count("charge"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_whole_session_loses_its_person_and_a_shared_chunk_survives() {
    let rig = Rig::new().await;
    let shared = noise(2, 200_000);
    rig.world.edit("report", shared.clone());
    rig.run(set("report", "short")).await;
    let theirs = rig.governor.start(agent().on_behalf_of(WHO).unwrap()).await.unwrap();
    done(theirs.govern(set("copy", format!("{shared} signed by Lovelace"))).await.unwrap());

    assert!(rig.operator.erase(Selection::Session(theirs.id().clone())).await.unwrap().is_complete());
    assert!(!rig.holds(WHO).await && !rig.holds("Lovelace").await);
    assert_eq!(refused(theirs.govern(get("copy")).await.unwrap()), Code::SessionClosed);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["report"], shared);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn open_calls_open_approvals_and_budgets_are_not_pruned() {
    let cap = "belay_policy: '0.2'\ncaps: [{ match: { effect: spend }, max_amount: { value: 50, currency: EUR }, per: identity, window: 7d, over: deny }]";
    let rig = Rig::with_policy(cap).await;
    rig.run(charge(40, "order-1")).await;
    let other = rig.governor.start(agent()).await.unwrap();
    rig.world.quirk_once("set", Quirk::LoseAnswer);
    unknown(other.govern(set("customer", WHO)).await.unwrap());
    assert!(matches!(other.govern(mail(&[WHO])).await.unwrap(), Outcome::Pending(_)));

    pass(MINUTE).await;
    let pruned = rig.operator.prune(SECOND).await.unwrap();
    assert_eq!((kept(&pruned), &pruned.sessions[0].session), (vec![Some(1), Some(2)], rig.session.id()));
    assert_eq!(rig.operator.approvals().await.unwrap()[0].plan.args["to"][0], WHO);
    assert_eq!(refused(other.govern(charge(20, "order-2")).await.unwrap()), Code::PolicyDenied);

    assert_eq!(kept(&erase(&rig, WHO).await), [Some(1)]);
    rig.operator.resolve(other.id(), 1, Resolution::applied()).await.unwrap();
    assert!(erase(&rig, WHO).await.is_complete());
    assert!(!rig.holds(WHO).await);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_session_that_is_used_after_the_plan_is_not_pruned() {
    let rig = Rig::new().await;
    pass(DAY).await;
    let plan = rig.operator.plan_prune(MINUTE).await.unwrap();
    rig.run(set("colour", "blue")).await;
    assert_eq!(kept(&rig.operator.carry_out(plan).await.unwrap()), [None]);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
}

#[tokio::test(start_paused = true)]
async fn older_checkpoints_and_new_bundles_verify() {
    let (rig, folder, key) = (Rig::new().await, tempfile::tempdir().unwrap(), SigningKey::from_seed([7; 32]));
    rig.run(set("customer", WHO.repeat(1_000))).await;
    let old = rig.governor.start(agent()).await.unwrap();
    done(old.govern(set("size", noise(3, 9_000))).await.unwrap());
    let checkpoint = rig.operator.checkpoint(&key, folder.path().join("checkpoint")).await.unwrap();
    pass(DAY).await;
    rig.run(set("colour", "blue")).await;

    let plan = rig.operator.plan_prune(MINUTE).await.unwrap();
    rig.operator.archive(&plan, &key, folder.path().join("archive")).await.unwrap();
    assert!(rig.operator.carry_out(plan).await.unwrap().is_complete());
    assert!(erase(&rig, WHO).await.is_complete());
    let verification = rig.governor.verify_with(Some(&checkpoint), drop).await.unwrap();
    assert!(verification.is_sound(), "{verification}");
    assert_eq!((verification.sessions, verification.sessions_pruned, verification.steps_erased), (1, 1, 1));

    let bundle = folder.path().join("bundle.json");
    rig.operator.export(rig.session.id(), &key, &bundle, drop).await.unwrap();
    assert!(!std::fs::read_to_string(&bundle).unwrap().contains(WHO));
    for path in [bundle, folder.path().join(format!("archive/{}.json", old.id()))] {
        let found = belay::verify_bundle_file(&path, Some(key.public_key()), drop).unwrap();
        assert!(found.is_authentic() && found.blobs_missing == 0, "{found:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn data_that_is_removed_by_other_means_is_caught() {
    let rig = Rig::new().await;
    rig.run(set("customer", WHO)).await;
    rig.run(set("colour", "blue")).await;
    assert!(erase(&rig, WHO).await.is_complete());

    let Page { head, events } = rig.store.events(rig.session.id(), 0, 100).await.unwrap();
    let at = events.iter().position(|line| String::from_utf8_lossy(line).contains("blue")).unwrap();
    let line = String::from_utf8(events[at].clone()).unwrap();
    let mut forged = events.clone();
    forged[at] = format!("{{\"belay_format\":2,{}", &line[line.rfind("\"at\":").unwrap()..]).into_bytes();
    rig.store.switches().forged = Some(Page { head, events: forged });
    let faults = rig.governor.verify().await.unwrap().faults;
    assert!(faults[0].check == Check::Chain && faults[0].detail.contains("eras"), "{faults:?}");
    let fresh = rig.process().store(rig.store.clone()).build().unwrap();
    assert!(fresh.operator(person()).rewind(rig.session.id(), Rewind::all()).await.is_err());
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_session_is_resumed_and_keeps_nothing_in_the_snapshots_of_its_state() {
    let rig = Rig::new().await;
    rig.park(mail(&[WHO])).await;
    for number in 0..200 {
        rig.run(set("count", number)).await;
    }
    pass(DAY).await;
    assert!(erase(&rig, WHO).await.is_complete());
    assert!(!rig.holds(WHO).await);
    let resumed = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    done(resumed.govern(set("count", "last")).await.unwrap());
    rig.assert_sound().await;
    assert!(erase_session(&rig).await.is_complete());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_short_text_and_an_unknown_session_are_refused() {
    let rig = Rig::new().await;
    let code = async |selection| rig.operator.erase(selection).await.unwrap_err().code();
    assert_eq!(code(Selection::Matching(" a ".into())).await, Code::InvalidRequest);
    assert_eq!(code(Selection::Session("s_0".parse().unwrap())).await, Code::SessionNotFound);
}

/// A server at an address, whose whole reply says more than its result.
struct Crm;

#[belay::async_trait]
impl belay::Transport for Crm {
    async fn tools(&self) -> Result<Vec<belay::ToolInfo>, belay::CallError> {
        Ok(vec![belay::ToolInfo::new("enrol")])
    }

    async fn call(&self, _: &belay::Request) -> Result<belay::Reply, belay::CallError> {
        let whole = json!({ "text": format!("Created {WHO}") });
        Ok(belay::Reply::exact((&json!({ "id": 7 })).into(), Some((&whole).into())))
    }

    fn servers(&self) -> Vec<belay::Server> {
        vec![belay::Server::new("CRM").setting("URL", "https://api.acme.com")]
    }
}

async fn with_crm() -> Rig {
    let contract = "- { belay_contract: '0.2', tool: enrol, reversibility: reversible,
        effects: [{ type: create, resource: customer, count: 1 }], undo: { tool: remove } }";
    Rig::with(|builder| builder.contracts(amended(&[], contract)).transport(Crm)).await
}

#[tokio::test(start_paused = true)]
async fn a_text_that_only_the_answer_for_a_repeat_has_is_erased() {
    let rig = with_crm().await;
    rig.run(bare("enrol").idempotency_key("k")).await;
    assert!(rig.holds(WHO).await);
    assert_eq!(erase(&rig, WHO).await.steps(), 1);
    assert!(!rig.holds(WHO).await);
}

#[tokio::test(start_paused = true)]
async fn a_text_in_a_servers_address_or_a_request_id_is_reported_and_selects_nothing() {
    let rig = with_crm().await;
    rig.run(set("colour", "blue").request_id("refund-lovelace".parse().unwrap())).await;
    for (text, step) in [("acme.com", None), ("lovelace", Some(1))] {
        let erasure = erase(&rig, text).await;
        assert_eq!((erasure.sessions.len(), kept(&erasure)), (0, vec![step]));
    }
    assert!(rig.operator.erase(Selection::WholeSession(rig.session.id().clone())).await.unwrap().is_complete());
    assert!(!rig.holds("lovelace").await && !rig.holds("acme.com").await);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_does_not_put_off_the_pruning() {
    let rig = Rig::new().await;
    rig.run(set("customer", WHO)).await;
    pass(89 * DAY).await;
    assert!(erase(&rig, WHO).await.is_complete());
    assert!(rig.operator.prune(90 * DAY).await.unwrap().sessions.is_empty());
    pass(2 * DAY).await;
    assert!(rig.operator.prune(90 * DAY).await.unwrap().sessions[0].removed);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_erase_says_so_and_changes_nothing() {
    let rig = Rig::new().await;
    rig.run(set("customer", WHO)).await;
    let (lines, governor) = (rig.lines().await, rig.process().store(Basic(rig.store.clone())).build().unwrap());
    let error = governor.operator(person()).erase(Selection::Matching(WHO.into())).await.unwrap_err();
    assert!(error.to_string().contains("`Store::erase`") && rig.lines().await == lines, "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_erasure_withdraws_open_approvals_and_their_calls_are_asked_about_again() {
    let rig = Rig::new().await;
    let (pending, approved) = (rig.park(mail(&[WHO])).await, rig.park(mail(&[WHO, "ben@example.org"])).await);
    rig.operator.approve(&approved).await.unwrap();
    let other = rig.park(mail(&["ben@example.org"])).await;
    let erased = erase(&rig, WHO).await;
    assert!(erased.is_complete() && erased.sessions[0].approvals == 2 && !rig.holds(WHO).await);

    assert_eq!(rig.operator.approve(&pending).await.unwrap_err().code(), Code::ApprovalNotFound);
    assert_ne!(rig.park(mail(&[WHO, "ben@example.org"])).await, approved);
    rig.operator.approve(&other).await.unwrap();
    rig.run(mail(&["ben@example.org"])).await;
    assert_eq!(rig.world.count("mail"), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_short_name_and_wrapped_base64_are_found_and_belays_own_words_are_not() {
    let rig = Rig::new().await;
    rig.run(set("name", "李明")).await;
    rig.run(set("mail", "VG86IGFkYUBleGFt\r\ncGxlLmNvbQ==")).await;
    for (text, steps) in [("Tool", 0), ("args", 0), ("李明", 1), (WHO, 1)] {
        assert_eq!(erase(&rig, text).await.steps(), steps, "{text}");
    }
}
