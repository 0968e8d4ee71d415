//! Redaction and sealing, judged by the bytes of a real database and by what the tools receive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use belay::{CallError, SealingKey, Tools};
use belay_sqlite::SqliteStore;
use tempfile::TempDir;

use crate::fixture::*;

/// Part of every secret here.
const MARKER: &str = "otter";

const CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: rotate
  reversibility: reversible
  idempotency_key: $args.request
  redact: [$args.password, $state.old.password, $result.ticket]
  effects: [{ type: update, resource: user, count: 1 }]
  capture: { as: old, tool: look, args: { user: $args.user, hint: "$(extract($args.password, '-(\\w+)-'))" } }
  undo:
    tool: put_back
    args:
      user: $args.user
      password: $state.old.password
      proof: "$(extract($result.ticket, '-(\\w+)-'))"
"#;

const NOTIFY: &str = r#"
- belay_contract: "0.2"
  tool: rotate
  reversibility: irreversible
  redact: [$args.password, $args.to]
  input_schema: { required: [password] }
  effects: [{ type: send, resource: mail, recipients: $args.to }]
"#;

#[derive(Default)]
struct Users {
    passwords: BTreeMap<String, Value>,
    undos: Vec<Value>,
    /// What the next call of `rotate` or `put_back` fails with, quoting its arguments.
    failure: Option<fn(String) -> CallError>,
}

struct Vault {
    folder: TempDir,
    users: Arc<Mutex<Users>>,
    store: SqliteStore,
}

impl Vault {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let users = Users { passwords: [("sam".into(), json!("old-otter-1"))].into(), ..Users::default() };
        let store = SqliteStore::open(folder.path().join("belay.db")).await.unwrap();
        Self { folder, users: Arc::new(Mutex::new(users)), store }
    }

    fn builder(&self, contracts: &str) -> Builder {
        let tool = |name: &'static str| {
            let users = self.users.clone();
            move |args: Value| std::future::ready(users.lock().unwrap().serve(name, args))
        };
        let tools = Tools::new()
            .read("look", tool("look"))
            .mutation("rotate", tool("rotate"))
            .mutation("put_back", tool("put_back"));
        Governor::builder()
            .contracts(ContractSet::from_yaml(contracts).unwrap())
            .store(Basic(self.store.clone()))
            .transport(tools)
    }

    fn governor(&self, key: u8) -> Governor {
        self.builder(CONTRACTS).sealing_key(SealingKey::from_bytes([key; 32])).build().unwrap()
    }

    fn password(&self) -> Value {
        self.users.lock().unwrap().passwords["sam"].clone()
    }

    /// Searches every file of the database, and also requires that the search can find plain data.
    #[track_caller]
    fn assert_no_leak(&self) {
        let files = std::fs::read_dir(self.folder.path()).unwrap();
        let bytes: Vec<u8> = files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        let text = String::from_utf8_lossy(&bytes);
        let leak = text
            .find(MARKER)
            .map(|at| text[text.floor_char_boundary(at.saturating_sub(200))..at + MARKER.len()].to_owned());
        assert_eq!(leak, None);
        assert!(text.contains("\"sam\""));
    }
}

impl Users {
    fn serve(&mut self, tool: &str, args: Value) -> Result<Value, CallError> {
        let user = args["user"].as_str().unwrap().to_owned();
        if tool == "look" {
            let password = &self.passwords[&user];
            return Ok(json!({ "password": password, "text": json!({ "is": password }).to_string() }));
        }
        if let Some(fail) = self.failure.take() {
            return Err(fail(format!("cannot take {args}")));
        }
        self.passwords.insert(user, args["password"].clone());
        self.undos.extend((tool == "put_back").then(|| args.clone()));
        let ticket = args.get("to").is_none().then_some("t-otters-9");
        Ok(json!({ "ticket": ticket, "echo": args, "again": ticket.map(|ticket| format!("see {ticket}")) }))
    }
}

fn rotate(password: &str, request: &str) -> Call {
    Call::new("rotate", json!({ "user": "sam", "password": password, "request": request }))
}

#[tokio::test]
async fn no_secret_copy_or_derived_value_is_stored_and_the_undo_gets_the_real_one() {
    // The large one takes every value into a blob.
    for password in ["new-otter-\"é".to_owned(), format!("new-otter-{}", "otter".repeat(3_000))] {
        let vault = Vault::new().await;
        let governor = vault.governor(1);
        let session = governor.start(agent()).await.unwrap();
        assert!(!format!("{:?}", session.plan(rotate(&password, "r1")).await.unwrap()).contains(MARKER));
        let first = done(session.govern(rotate(&password, "r1")).await.unwrap());
        assert_eq!((&first.result["ticket"], vault.password()), (&json!("t-otters-9"), json!(password)));
        assert_eq!(done(session.govern(rotate(&password, "r1")).await.unwrap()).result, first.result);
        assert_eq!(refused(session.govern(rotate("other-otter-2", "r1")).await.unwrap()), Code::IdempotencyConflict);

        let operator = vault.governor(1).operator(person());
        for step in operator.log(session.id()).await.unwrap() {
            assert!(!format!("{step:?} {:?}", operator.step_data(&step).await.unwrap()).contains(MARKER));
        }
        assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
        let undo = json!({ "user": "sam", "password": "old-otter-1", "proof": "otters" });
        assert_eq!(vault.users.lock().unwrap().undos, [undo]);
        assert!(governor.verify().await.unwrap().is_sound());
        vault.assert_no_leak();
    }
}

#[tokio::test]
async fn errors_conflicts_and_forced_undos_keep_secrets_too() {
    let vault = Vault::new().await;
    let governor = vault.governor(1);
    let (session, operator) = (governor.start(agent()).await.unwrap(), governor.operator(person()));
    vault.users.lock().unwrap().failure = Some(CallError::rejected);
    let outcome = session.govern(rotate("new-otter-1", "r1")).await.unwrap().to_string();
    assert!(outcome.contains("cannot take") && !outcome.contains(MARKER), "{outcome}");
    vault.users.lock().unwrap().failure = Some(CallError::lost);
    unknown(session.govern(rotate("new-otter-2", "r2")).await.unwrap());
    operator.resolve(session.id(), 2, Resolution::not_applied()).await.unwrap();
    refused(session.govern(Call::new("rotat", json!({ "password": "new-otter-3" }))).await.unwrap());
    done(session.govern(rotate("new-otter-4", "r4")).await.unwrap());

    vault.users.lock().unwrap().passwords.insert("sam".into(), json!("their-otter-5"));
    let conflict = operator.rewind(session.id(), Rewind::all()).await.unwrap();
    assert!(conflict.to_string().ends_with("$state.old.password differs"), "{conflict}");
    vault.users.lock().unwrap().failure = Some(CallError::rejected);
    let failed = operator.rewind(session.id(), Rewind::all().force()).await.unwrap();
    assert_eq!(classes(&failed), [Class::Failed]);
    assert!(!format!("{conflict:?} {failed:?}").contains(MARKER));
    assert!(operator.rewind(session.id(), Rewind::all().force()).await.unwrap().is_fully_rewound());
    assert_eq!(vault.password(), "old-otter-1");
    vault.assert_no_leak();
}

#[tokio::test]
async fn a_step_that_is_settled_later_is_undone_with_its_real_values() {
    let vault = Vault::new().await;
    let session = vault.governor(1).start(agent()).await.unwrap();
    vault.users.lock().unwrap().failure = Some(CallError::lost);
    unknown(session.govern(rotate("new-otter-1", "r1")).await.unwrap());
    vault.users.lock().unwrap().passwords.insert("sam".into(), json!("new-otter-1"));
    let operator = vault.governor(1).operator(person());
    operator
        .resolve(session.id(), 1, Resolution::applied().with_result(json!({ "ticket": "t-otterly-1" })))
        .await
        .unwrap();
    assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(
        vault.users.lock().unwrap().undos,
        [json!({ "user": "sam", "password": "old-otter-1", "proof": "otterly" })]
    );
    vault.assert_no_leak();
}

#[tokio::test]
async fn approvers_see_no_secret_and_an_approval_still_binds_it() {
    let vault = Vault::new().await;
    let pausing = policy("tools: [{ match: '*', verdict: pause }]");
    let governor =
        vault.builder(CONTRACTS).policy(pausing).sealing_key(SealingKey::from_bytes([1; 32])).build().unwrap();
    let (session, operator) = (governor.start(agent()).await.unwrap(), governor.operator(person()));
    let park = async |password| match session.govern(rotate(password, "r1")).await.unwrap() {
        Outcome::Pending(pending) => pending.approval,
        other => panic!("{other}"),
    };
    let first = park("new-otter-1").await;
    operator.approve(&first).await.unwrap();
    assert_ne!(park("new-otter-2").await, first);
    vault.users.lock().unwrap().passwords.insert("sam".into(), json!("their-otter-3"));
    let second = park("new-otter-1").await;
    operator.decide(&second, Decision::narrow(json!({ "password": "better-otter-4" }))).await.unwrap();
    done(session.govern(rotate("new-otter-1", "r1")).await.unwrap());
    assert_eq!(vault.password(), "better-otter-4");

    let undo = operator.rewind(session.id(), Rewind::all()).await.unwrap().steps[0].approval.clone().unwrap();
    for approval in [&first, &second, &undo] {
        let shown = format!("{:?}", operator.approval(approval).await.unwrap());
        assert!(shown.contains("sam") && shown.contains("redacted:") && !shown.contains(MARKER), "{shown}");
    }
    operator.approve(&undo).await.unwrap();
    assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(vault.password(), "their-otter-3");
    vault.assert_no_leak();
}

#[tokio::test]
async fn without_the_right_key_nothing_is_sent() {
    let vault = Vault::new().await;
    assert_eq!(vault.builder(CONTRACTS).build().unwrap_err().code(), Code::SealingKeyInvalid);
    let session = vault.governor(1).start(agent()).await.unwrap();
    done(session.govern(rotate("new-otter-1", "r1")).await.unwrap());

    for governor in [vault.governor(2), vault.builder("[]").build().unwrap()] {
        let report = governor.operator(person()).rewind(session.id(), Rewind::all().force()).await.unwrap();
        assert_eq!(classes(&report), [Class::Failed]);
        assert!(report.steps[0].detail.contains("key"), "{report}");
    }
    // Under another key the repeat would not be recognised, and would run a second time.
    let repeat = vault.governor(2).start(agent()).await.unwrap().govern(rotate("new-otter-2", "r1")).await;
    assert_eq!(repeat.unwrap_err().code(), Code::SealingKeyInvalid);
    assert_eq!((vault.password(), vault.users.lock().unwrap().undos.len()), (json!("new-otter-1"), 0));
}

#[tokio::test]
async fn with_no_key_hashes_are_salted_by_the_ledger_and_stay_comparable() {
    let mut hashes = Vec::new();
    for _ in 0..2 {
        let vault = Vault::new().await;
        let governor = vault.builder(NOTIFY).policy(policy("defaults: { irreversible: allow }")).build().unwrap();
        let (session, operator) = (governor.start(agent()).await.unwrap(), governor.operator(person()));
        for password in ["an-otter-1", "an-otter-1", "an-otter-2"] {
            let args = json!({ "user": "sam", "password": password, "to": ["otter@example.org", "otter@example.com"] });
            done(session.govern(Call::new("rotate", args)).await.unwrap());
        }
        refused(session.govern(Call::new("rotate", json!({ "passwd": "an-otter-3" }))).await.unwrap());
        for step in &operator.log(session.id()).await.unwrap()[..3] {
            assert_eq!(step.effects[0].recipients, Some(2.into()));
            hashes.push(operator.step_data(step).await.unwrap().args["password"].take());
        }
        vault.assert_no_leak();
    }
    assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2] && hashes[0] != hashes[3], "{hashes:?}");
}

#[test]
fn a_redacted_amount_is_refused_and_a_secret_in_a_contract_is_warned_of() {
    let contract = |lines: &str| ContractSet::from_yaml(&format!("belay_contract: '0.2'\ntool: pay\n{lines}"));
    let spend = "reversibility: irreversible\neffects: [{ type: spend, resource: card, amount: { value: $args.sum.net, currency: EUR } }]";
    assert!(contract(&format!("{spend}\nredact: [$args.sum]")).unwrap_err().to_string().contains("redacted value"));

    let counted = |count| {
        contract(&format!(
            "reversibility: irreversible\nredact: [$args.card]\neffects: [{{ type: send, resource: card, count: {count} }}]"
        ))
    };
    assert!(counted("$args.card + 0").is_err() && counted("len($args.card)").is_ok());

    let args = "{ api-key: hunter2, password: $args.password, page_token: first-page }";
    let undo = format!("reversibility: reversible\neffects: []\nundo: {{ tool: back, args: {args} }}");
    let warnings = contract(&undo).unwrap().warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("api-key"), "{warnings:?}");
}

#[test]
fn a_key_file_is_made_once_and_read_as_people_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    let written: Vec<String> = std::thread::scope(|scope| {
        let make =
            || belay::load_or_create_sealing_key(&path).map(|_| std::fs::read_to_string(&path).unwrap()).unwrap();
        [(); 8].map(|()| scope.spawn(make)).map(|thread| thread.join().unwrap()).into()
    });
    assert!(written.iter().all(|text| *text == written[0] && text.len() == 65));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions()) & 0o777, 0o600);

    std::fs::write(&path, format!("\u{feff}{}\r\n", written[0].trim().to_uppercase())).unwrap();
    belay::load_sealing_key(&path).unwrap();
    std::fs::write(&path, "hunter2").unwrap();
    let error = belay::load_or_create_sealing_key(&path).unwrap_err().to_string();
    assert!(error.contains("64 hex digits") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_secret_that_is_not_where_its_path_leads_is_hidden_too() {
    let vault = Vault::new().await;
    let contracts = "
        belay_contract: '0.2'
        tool: issue
        reversibility: reversible
        redact: [$result.token]
        input_schema: { required: [user] }
        effects: [{ type: create, resource: token, count: 1 }]
        undo: { tool: revoke, args: { user: $args.user } }";
    let answers = Mutex::new(vec![
        Err(CallError::rejected("made a-otter-1, and could not store it")),
        Ok(json!({ "value": { "token": "b-otter-2" } })),
        Ok(json!({ "token": "c&otter/3", "text": r#"{"token":"c\u0026otter\/3"}"# })),
    ]);
    let tools = Tools::new()
        .mutation("issue", move |_: Value| std::future::ready(answers.lock().unwrap().remove(0)))
        .mutation("revoke", |_: Value| async { Err::<(), _>(CallError::rejected("c&otter/3 is in use")) });
    let governor =
        vault.builder(contracts).transport(tools).sealing_key(SealingKey::from_bytes([1; 32])).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    for _ in 0..3 {
        let outcome = session.govern(Call::new("issue", json!({ "user": "sam" }))).await.unwrap();
        assert!(outcome.to_string().contains(MARKER), "the caller gets the real answer");
    }
    let report = governor.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap().to_string();
    assert!(report.contains("is in use") && !report.contains(MARKER), "{report}");
    let misspelt = session.govern(Call::new("issue", json!({ "usr": "d-otter-4" }))).await.unwrap();
    assert_eq!(refused(misspelt), Code::SessionFenced);
    vault.assert_no_leak();
}
