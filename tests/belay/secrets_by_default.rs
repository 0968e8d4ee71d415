//! Secrets that no contract names.

use std::sync::{Arc, Mutex};

use belay::{SealingKey, SigningKey, ToolInfo, Tools};

use crate::fixture::*;

const OLD: &str = "old-otter-1234";
const NEW: &str = "new-otter-5678";

fn login(password: &str) -> Value {
    json!({ "user": "ana", "password": password })
}

async fn shown(operator: &Operator, session: &SessionId) -> String {
    let mut text = String::new();
    for step in operator.log(session).await.unwrap() {
        text += &json!(operator.step_data(&step).await.unwrap()).to_string();
    }
    text
}

#[tokio::test(start_paused = true)]
async fn a_password_is_stored_and_shown_nowhere_and_is_put_back() {
    let rig = Rig::new().await;
    rig.world.edit("login", login(OLD));
    rig.run(set("login", login(NEW))).await;
    assert_eq!(rig.run(get("login")).await.result["value"], login(NEW));
    assert!(!rig.holds("otter").await);

    let hidden = shown(&rig.operator, rig.session.id()).await;
    assert!(hidden.contains("redacted:") && hidden.contains("ana") && !hidden.contains("otter"), "{hidden}");
    let revealed = shown(&rig.operator.revealing(), rig.session.id()).await;
    assert!(revealed.contains(OLD) && revealed.contains(NEW), "{revealed}");

    let report = rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound());
    assert_eq!(rig.world.entries()["login"], login(OLD));
    assert!(!rig.holds("otter").await);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_secret_stays_hidden_under_another_name_in_later_steps_and_after_a_restart() {
    let rig = Rig::new().await;
    rig.run(set("login", login(NEW))).await;
    rig.run(set("note", format!("the way in is {NEW}, keep it"))).await;
    let resumed = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    done(resumed.govern(get("note")).await.unwrap());
    done(resumed.govern(set("note", "gone")).await.unwrap());
    assert!(!rig.holds("otter").await);
    assert!(rig.rewind(Rewind::to_step(3)).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["note"], format!("the way in is {NEW}, keep it"));
}

#[tokio::test(start_paused = true)]
async fn a_url_with_a_password_is_sealed_under_any_name_and_is_put_back() {
    let (rig, url) = (Rig::new().await, |password| format!("postgres://ana:{password}@db.example.org/shop"));
    rig.world.edit("database", url(OLD));
    rig.run(set("database", url(NEW))).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert!(rig.world.entries()["database"] == url(OLD) && !rig.holds("otter").await);
}

#[tokio::test(start_paused = true)]
async fn a_schema_marks_a_secret() {
    let schema = json!({ "properties": { "pin": { "format": "password" }, "seed": { "writeOnly": true } } });
    let tool = ToolInfo::new("unlock").read_only(true).input_schema(schema);
    let rig = Rig::with(|builder| builder.transport(Tools::new().tool(tool, async |_: Value| Ok("open")))).await;
    rig.run(Call::new("unlock", json!({ "pin": OLD, "seed": NEW, "door": "front" }))).await;
    assert!(!rig.holds("otter").await && rig.holds("front").await);
}

#[tokio::test(start_paused = true)]
async fn another_process_hides_what_only_the_tools_schema_marks() {
    let pin = Arc::new(Mutex::new(json!(OLD)));
    let (read, written) = (pin.clone(), pin.clone());
    let schema = json!({ "properties": { "pin": { "format": "password" } } });
    let tools = || {
        let (read, written) = (read.clone(), written.clone());
        let write = move |args: Value| {
            *written.lock().unwrap() = args["pin"].clone();
            std::future::ready(Ok(()))
        };
        Tools::new()
            .read("get_pin", move |()| std::future::ready(Ok(json!({ "pin": *read.lock().unwrap() }))))
            .tool(ToolInfo::new("set_pin").input_schema(schema.clone()), write)
            .tool(ToolInfo::new("no_contract").input_schema(schema.clone()), async |_: Value| Ok(()))
    };
    let contract = "- { belay_contract: '0.2', tool: set_pin, reversibility: reversible,
        effects: [{ type: update, resource: card, count: 1 }],
        capture: { as: old, tool: get_pin }, undo: { tool: set_pin, args: { pin: $state.old.pin } } }";
    let rig = Rig::with(|builder| builder.contracts(amended(&[], contract)).transport(tools())).await;
    refused(rig.govern(Call::new("no_contract", json!({ "pin": NEW }))).await);
    rig.run(Call::new("set_pin", json!({ "pin": NEW }))).await;

    *pin.lock().unwrap() = json!("their-otter");
    let operator = rig.process().transport(tools()).build().unwrap().operator(person());
    let report = operator.rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert!(classes(&report) == [Class::Conflict] && !json!(report).to_string().contains("otter"), "{report}");
    assert!(operator.rewind(rig.session.id(), Rewind::all().force()).await.unwrap().is_fully_rewound());
    assert!(*pin.lock().unwrap() == OLD && !rig.holds("otter").await);
}

#[tokio::test(start_paused = true)]
async fn an_operator_in_another_process_copies_no_secret_into_the_ledger() {
    let rig = Rig::new().await;
    rig.run(set("login", login(NEW))).await;
    let approval = rig.park(mail(&["ana@example.org"])).await;
    let narrowing = Decision::narrow(json!({ "note": NEW }));
    rig.elsewhere().operator(person()).decide(&approval, narrowing).await.unwrap();
    rig.crash_during(set("colour", "blue")).await;
    pass(10 * MINUTE).await;
    let resolution = Resolution::applied().with_result(json!({ "echo": NEW }));
    let operator = rig.elsewhere().operator(person());
    rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    operator.resolve(rig.session.id(), 3, resolution).await.unwrap();
    rig.world.edit("colour", NEW);
    assert!(operator.rewind(rig.session.id(), Rewind::all().force()).await.unwrap().is_fully_rewound());
    assert!(!rig.holds("otter").await);
}

#[tokio::test(start_paused = true)]
async fn erasing_another_step_leaves_a_secret_known() {
    let rig = Rig::new().await;
    rig.run(set("login", login(NEW))).await;
    rig.run(set("customer", "ada@example.com")).await;
    let selection = belay::erasure::Selection::Matching("ada@example.com".into());
    assert_eq!(rig.operator.erase(selection).await.unwrap().steps(), 1);
    let resumed = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    done(resumed.govern(set("note", NEW)).await.unwrap());
    assert!(!rig.holds("otter").await);
}

#[tokio::test(start_paused = true)]
async fn a_host_with_another_key_seals_no_snapshot_that_others_could_not_open() {
    let rig = Rig::new().await;
    rig.run(set("login", login(NEW))).await;
    let stranger = rig.process().sealing_key(SealingKey::from_bytes([1; 32])).build().unwrap();
    let error = stranger.start(agent()).await.unwrap().govern(set("login", "gone")).await.unwrap_err();
    assert_eq!((error.code(), rig.world.count("set")), (Code::SealingKeyInvalid, 1));
}

#[tokio::test(start_paused = true)]
async fn with_no_key_a_repeat_is_never_answered_with_a_mark() {
    let rig = Rig::new().await;
    let keyless = rig.process().store(Basic(rig.store.clone())).build().unwrap();
    let session = keyless.start(agent()).await.unwrap();
    rig.world.quirk_once("charge", Quirk::Answer(json!({ "id": 1, "client_secret": NEW })));
    assert_eq!(done(session.govern(charge(5, "r1")).await.unwrap()).result["client_secret"], NEW);
    assert_eq!(refused(session.govern(charge(5, "r1")).await.unwrap()), Code::AlreadyApplied);
    assert!(rig.world.count("charge") == 1 && !rig.holds("otter").await);
}

#[tokio::test(start_paused = true)]
async fn a_new_key_opens_what_the_old_ones_sealed_and_an_old_one_is_refused() {
    let key = |byte| SealingKey::from_bytes([byte; 32]);
    let rig = Rig::with(|builder| builder.sealing_key(key(1))).await;
    let with = |byte| rig.process().sealing_key(key(byte)).build().unwrap();
    rig.world.edit("login", login(OLD));
    rig.run(set("login", login(NEW))).await;
    let payment = || Call::new("charge", json!({ "amount": 5, "request": "r1", "card_number": "4111111111111111" }));
    rig.run(payment()).await;

    assert!(with(9).operator(person()).rotate_sealing_key(key(2)).await.is_err());
    for (old, new) in [(1, 2), (1, 2), (2, 3)] {
        with(old).operator(person()).rotate_sealing_key(key(new)).await.unwrap();
    }
    let stale = with(1).start(agent()).await.unwrap().govern(payment()).await.unwrap_err();
    assert_eq!(stale.code(), Code::SealingKeyInvalid);
    assert!(done(with(3).start(agent()).await.unwrap().govern(payment()).await.unwrap()).replayed);
    assert!(with(3).operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!((&rig.world.entries()["login"], rig.world.count("charge")), (&login(OLD), 1));
}

#[tokio::test(start_paused = true)]
async fn a_bundle_has_sealed_values_only_on_request_and_is_whole_without() {
    let (rig, folder, key) = (Rig::new().await, tempfile::tempdir().unwrap(), SigningKey::from_seed([7; 32]));
    rig.world.edit("login", login(OLD));
    rig.run(set("login", login(NEW))).await;
    let export = || belay::Export::new(rig.session.id().clone(), key.clone());
    for (export, is_withheld) in [(export(), true), (export().with_sealed_values(), false)] {
        let path = folder.path().join("bundle.json");
        rig.operator.export_with(export, &path, drop).await.unwrap();
        let found = belay::verify_bundle_file(&path, Some(key.public_key()), drop).unwrap();
        assert!(found.is_authentic() && (found.blobs_withheld > 0) == is_withheld, "{found:?}");
    }
}

#[tokio::test]
async fn a_sqlite_ledger_gets_a_private_key_file_that_the_next_process_finds() {
    let (world, folder) = (World::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("belay.db");
    world.edit("login", login(OLD));
    let session = crate::sqlite::open(&world, &path).await.start(agent()).await.unwrap();
    done(session.govern(set("login", login(NEW))).await.unwrap());
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.with_extension("db.key").metadata().unwrap()) & 0o777, 0o600);

    let operator = crate::sqlite::open(&world, &path).await.operator(person());
    assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(world.entries()["login"], login(OLD));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_with_no_key_nothing_is_sent_and_the_error_says_how_to_share_one() {
    let (world, schema) = (World::default(), belay_fixtures::schema::Schema::new());
    world.edit("login", login(OLD));
    let governor = builder(&world, tokio::time::Instant::now()).store(schema.open().await).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    done(session.govern(set("colour", "blue")).await.unwrap());
    let error = session.govern(set("login", login(NEW))).await.unwrap_err();
    assert!(error.code() == Code::SealingKeyInvalid && error.to_string().contains("every governor"), "{error}");
    assert_eq!(world.count("set"), 1);
}
