//! Registered contracts, and calls to one exact version.

use std::sync::{Arc, Mutex};

use belay::store::{Commit, Write};
use belay::{
    Call, CallError, Code, ContractSet, Governor, MemoryStore, Operator, Policy, Principal, Reply, Request, Rewind,
    Store, ToolInfo, Transport, Value, json,
};
use futures_util::future::join_all;

const VECTOR: &str = r#"{"namespace": "a", "name": "b", "version": "1.0.0", "description": "x",
  "operation_class": "read", "input_schema": {"type": "object"}, "output_schema": {"type": "object"}}"#;

fn contract(tool: &str, version: &str, rest: &str) -> String {
    let head = format!("belay_contract: '0.2'\ntool: '{tool}'\nversion: '{version}'\n");
    let effects = if rest.contains("effects") { "" } else { "effects: [{ type: create, resource: r, count: 1 }]\n" };
    let kind = if rest.contains("undo") { "reversible" } else { "irreversible" };
    format!("---\n{head}reversibility: {kind}\n{effects}{rest}\n")
}

fn set(text: &str) -> ContractSet {
    ContractSet::from_yaml(text).unwrap()
}

fn operator(store: impl Store, name: &str) -> Operator {
    Governor::builder().store(store).build().unwrap().operator(Principal::new(name).unwrap())
}

#[tokio::test]
async fn a_definition_has_the_fingerprint_that_sentinel_gives_it() {
    let dana = operator(MemoryStore::new(), "dana");
    let done = dana.register(&set(VECTOR)).await.unwrap();
    assert_eq!(
        done[0].tool.fingerprint.to_string(),
        "8fb202b74d56c356fb523405cbc1fddf5b5595d30e8aa8c8215d77c011301a81"
    );
    let spelt_out = VECTOR.replacen('{', r#"{"capabilities": [], "timeout_policy": {"timeout_ms": 30000},"#, 1);
    assert!(dana.register(&set(&spelt_out)).await.unwrap()[0].already_registered);
}

#[tokio::test]
async fn a_version_never_changes_and_a_batch_lands_whole_or_not_at_all() {
    let store = MemoryStore::new();
    let first = contract("read_file", "1.0.0", "input_schema: { maximum: 1 }");
    let kept = operator(store.clone(), "dana").register(&set(&first)).await.unwrap().remove(0);
    let stored = store.scan("", None, 99).await.unwrap();

    let eve = operator(store.clone(), "eve");
    let again = eve.register(&set(&first.replace("maximum: 1", "maximum: 1.0"))).await.unwrap().remove(0);
    assert!(!kept.already_registered && again.already_registered && again.tool.registered_by == "dana");
    let other = first.replace("maximum: 1", "maximum: 2");
    let its_own = operator(MemoryStore::new(), "eve").register(&set(&other)).await.unwrap().remove(0);
    let error = eve.register(&set(&(contract("new", "1.0.0", "") + &other))).await.unwrap_err();
    assert_eq!(error.code(), Code::ImmutableToolVersionConflict);
    assert!([&kept, &its_own].iter().all(|it| error.to_string().contains(&it.tool.fingerprint.to_string())), "{error}");
    assert_eq!(store.scan("", None, 99).await.unwrap(), stored);

    let registry = eve.registry().await.unwrap();
    assert_eq!(registry.contracts(&set(&other)).unwrap_err(), error);
    let joined = registry.contracts(&set(&(first + &contract("new", "1.0.0", "")))).unwrap();
    assert_eq!(joined.tools().collect::<Vec<_>>(), ["new@1.0.0", "read_file@1.0.0"]);
}

#[tokio::test]
async fn of_racing_registrations_of_one_version_exactly_one_wins() {
    let folder = tempfile::tempdir().unwrap();
    let store = belay_sqlite::SqliteStore::open(folder.path().join("belay.db")).await.unwrap();
    let racers = (0..8).map(async |n| {
        let racer = operator(store.clone(), &format!("racer-{n}"));
        let contested = racer.register(&set(&contract("contested", "1.0.0", &format!("summary: by {n}")))).await;
        racer.register(&set(&contract("own", &format!("1.0.{n}"), ""))).await.unwrap();
        contested.map(|mut done| done.remove(0).tool).map_err(|error| error.code())
    });
    let (won, lost): (Vec<_>, Vec<_>) = join_all(racers).await.into_iter().partition(Result::is_ok);
    assert_eq!(lost, vec![Err(Code::ImmutableToolVersionConflict); 7]);
    let registry = operator(store, "dana").registry().await.unwrap();
    assert_eq!(registry.latest("contested"), won[0].as_ref().ok());
    assert_eq!(registry.versions("own").count(), 8);
}

#[tokio::test]
async fn tools_sort_by_namespace_name_and_precedence() {
    let sorted = [
        "z@1.0.0",
        "a.z@1.0.0",
        "a.b.c@1.2.0",
        "a.b.c@1.10.0-rc.1",
        "a.b.c@1.10.0+10",
        "a.b.c@1.10.0+9",
        "a.b.c@2.0.0-a",
    ];
    let files = sorted.iter().rev().map(|name| name.split_once('@').unwrap());
    let dana = operator(MemoryStore::new(), "dana");
    dana.register(&set(&files.map(|(tool, version)| contract(tool, version, "")).collect::<String>())).await.unwrap();
    let registry = dana.registry().await.unwrap();
    assert_eq!(registry.tools().iter().map(|tool| tool.reference.to_string()).collect::<Vec<_>>(), sorted);
    assert_eq!(registry.latest("a.b.c").unwrap().reference.version(), "2.0.0-a");
    assert_eq!(registry.latest("a.b"), None);
}

#[tokio::test]
async fn what_could_not_be_listed_or_loaded_is_never_registered() {
    let dana = operator(MemoryStore::new(), "dana");
    dana.register(&set(&contract("a.b", "1.0.0", "capture: { as: x, tool: look@1.0.0 }"))).await.unwrap();
    dana.register(&set(&contract(&"n".repeat(120), "1.0.0", ""))).await.unwrap();
    for (text, cause) in [
        (contract("x", "1.0.0", "").replace("version: '1.0.0'\n", ""), "no `version`"),
        (contract(&"n".repeat(121), "1.0.0", ""), "over MCP"),
        (contract("two words", "1.0.0", ""), "over MCP"),
        (contract("x_", "1.0.0", ""), "over MCP"),
        (contract("a_b", "1.0.0", ""), "same plain name"),
        (contract("look", "1.0.0", ""), "changes things"),
        (contract("x", "1.0.0", "input_schema: { const: 9007199254740993 }"), "would round"),
    ] {
        let error = dana.register(&set(&text)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(dana.registry().await.unwrap().tools().len(), 2);
}

#[tokio::test]
async fn a_contract_that_was_edited_moved_or_deleted_in_the_store_fails_the_load() {
    for tampering in ["edit", "move", "delete"] {
        let store = MemoryStore::new();
        let dana = operator(store.clone(), "dana");
        dana.register(&set(&(contract("a", "1.0.0", "") + &contract("b", "1.0.0", "")))).await.unwrap();
        let [(key, mut record), (_, other)] = store.scan("tool/", None, 9).await.unwrap().try_into().unwrap();
        let expected = record.version;
        record.value = String::from_utf8(record.value).unwrap().replace("create", "read").into();
        let write = match tampering {
            "edit" => Write::Put(record),
            "move" => Write::Put(other),
            _ => Write::Delete,
        };
        let mut commit = Commit::default();
        commit.records.push(belay::store::Change { key, expected, write });
        store.commit(commit.into()).await.unwrap();
        assert_eq!(dana.registry().await.unwrap_err().code(), Code::RegistryIntegrityError, "{tampering}");
    }
}

/// Offers these names, and notes each request. The first answer of `shop.flaky` is lost.
#[derive(Clone)]
struct Recorder(&'static [&'static str], Arc<Mutex<Vec<Request>>>);

impl Recorder {
    fn seen(&self) -> Vec<String> {
        self.1.lock().unwrap().iter().map(|it| format!("{} {}", it.tool(), it.version().unwrap_or("-"))).collect()
    }
}

#[belay::async_trait]
impl Transport for Recorder {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.0.iter().copied().map(ToolInfo::new).collect())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let mut seen = self.1.lock().unwrap();
        seen.push(request.clone());
        if request.tool() == "shop.flaky" && seen.len() == 1 {
            Err(CallError::lost("cut"))
        } else {
            Ok(json!({}).into())
        }
    }
}

#[tokio::test]
async fn a_call_and_its_undo_reach_the_transport_of_their_exact_version() {
    let (any, second) =
        (Recorder(&["make", "a.b"], Arc::default()), Recorder(&["make@2.0.0", "drop@3.0.0"], Arc::default()));
    let files = ["1.0.0", "2.0.0"].map(|version| contract("make", version, "undo: { tool: drop@3.0.0 }")).concat();
    let governor = Governor::builder().contracts(set(&format!("{files}---\n{VECTOR}")));
    let governor = governor.transport(any.clone()).transport(second.clone()).build().unwrap();
    let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
    for (tool, status) in [
        ("make@1.0.0", "done"),
        ("make@2.0.0", "done"),
        ("a.b@1.0.0", "done"),
        ("make", "refused"),
        ("make@3.0.0", "refused"),
    ] {
        assert_eq!(session.govern(Call::new(tool, json!({}))).await.unwrap().to_json()["status"], status, "{tool}");
    }
    let dana = governor.operator(Principal::new("dana").unwrap());
    assert!(dana.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(any.seen(), ["make 1.0.0", "a.b 1.0.0"]);
    assert_eq!(second.seen(), ["make 2.0.0", "drop 3.0.0", "drop 3.0.0"]);
}

#[tokio::test]
async fn a_defined_mutation_is_irreversible_checks_formats_and_is_resent_only_with_one_key() {
    let definition = json!({
        "namespace": "shop", "name": "flaky", "version": "1.0.0", "description": "x", "operation_class": "mutation",
        "input_schema": { "properties": { "on": { "format": "date" } } }, "output_schema": {}, "idempotency_supported": true,
    });
    let tool = Recorder(&["shop.flaky"], Arc::default());
    let call = async |policy: Policy, on: &str| -> Value {
        let governor =
            Governor::builder().contracts(set(&definition.to_string())).policy(policy).transport(tool.clone());
        let session = governor.build().unwrap().start(Principal::new("agent").unwrap()).await.unwrap();
        let call = Call::new("shop.flaky@1.0.0", json!({ "on": on }));
        let unconfirmed = session.govern(call.clone()).await.unwrap().to_json();
        if unconfirmed["code"] != "confirmation_required" {
            return json!({ "code": unconfirmed["code"] });
        }
        let plan = session.plan(call.clone()).await.unwrap();
        session.govern(call.plan(plan.id)).await.unwrap().to_json()
    };
    let lenient = || Policy::from_yaml("defaults: { irreversible: allow }").unwrap();
    assert_eq!(call(Policy::default(), "2030-01-31").await["status"], "pending_approval");
    assert_eq!(call(lenient(), "tomorrow").await["code"], "input_validation_failed");
    assert_eq!(call(lenient(), "2030-01-31").await["status"], "done");
    let [first, second] = tool.1.lock().unwrap().clone().try_into().unwrap();
    assert!(first.idempotency_key().is_some() && first.idempotency_key() == second.idempotency_key());
}
