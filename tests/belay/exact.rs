//! Arguments, results and snapshots keep their key order and their digits.

use std::sync::{Arc, Mutex};

use belay::exact::Json;
use belay::{CallError, Reply, Request, SigningKey, ToolInfo, Tools, Transport};

use crate::fixture::*;

const CONTRACTS: &str = "
- belay_contract: '0.2'
  tool: put
  reversibility: reversible
  effects: [{ type: update, resource: cell, count: 1 }]
  capture: { as: old, tool: get }
  undo: { tool: put, args: { value: $state.old.value } }
";
const AWKWARD: &str = r#"{"year":-1,"author":1.000000000000000001,"wei":123456789012345678901,"cut":"\ud83c"}"#;

/// Holds one value as text, and keeps the text of each `put`.
#[derive(Clone, Default)]
struct Cell(Arc<Mutex<(String, Vec<String>)>>);

#[belay::async_trait]
impl Transport for Cell {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(vec![ToolInfo::new("get").read_only(true), ToolInfo::new("put")])
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let (value, puts) = &mut *self.0.lock().unwrap();
        if request.tool() == "put" {
            *value = request.exact_args()["value"].to_string();
            puts.push(request.exact_args().to_string());
        }
        Ok(Reply::exact(format!(r#"{{"value":{value}}}"#).parse().unwrap(), None))
    }
}

impl Cell {
    fn value(&self) -> String {
        self.0.lock().unwrap().0.clone()
    }

    fn puts(&self) -> Vec<String> {
        self.0.lock().unwrap().1.clone()
    }
}

async fn open(value: &str, rules: &str) -> (Cell, Governor, Session) {
    let cell = Cell(Arc::new(Mutex::new((value.into(), Vec::new()))));
    let builder = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS).unwrap()).transport(cell.clone());
    let governor = if rules.is_empty() { builder } else { builder.policy(policy(rules)) }.build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    (cell, governor, session)
}

fn put(args: &str) -> Call {
    Call::exact("put", args.parse().unwrap())
}

async fn pause(session: &Session, args: &str) -> belay::Pending {
    match session.govern(put(args)).await.unwrap() {
        Outcome::Pending(pending) => pending,
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn the_tool_the_caller_and_a_repeat_get_the_text_as_it_was_written() {
    let (cell, _, session) = open("0", "").await;
    let args = format!(r#"{{"value":{AWKWARD}}}"#);
    for is_repeat in [false, true] {
        let done = done(session.govern(put(&args).idempotency_key("k")).await.unwrap());
        assert_eq!((done.exact_result().to_string(), done.replayed), (args.clone(), is_repeat));
    }
    assert_eq!(cell.puts(), [args]);
}

#[tokio::test]
async fn an_undo_writes_back_the_text_that_was_there() {
    let (cell, governor, session) = open(AWKWARD, "").await;
    done(session.govern(put(r#"{"value":1}"#)).await.unwrap());
    let report = governor.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_verified(), "{report}");
    assert_eq!(cell.value(), AWKWARD);
}

#[tokio::test]
async fn a_later_change_in_the_last_digit_is_a_conflict_that_shows_it() {
    let (cell, governor, session) = open("0", "").await;
    done(session.govern(put(r#"{"value":123456789012345678901}"#)).await.unwrap());
    cell.0.lock().unwrap().0 = "123456789012345678902".into();
    let report = governor.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap();
    assert!(report.to_string().contains("expected 123456789012345678901, found 123456789012345678902"), "{report}");
    assert_eq!(cell.value(), "123456789012345678902");
}

#[tokio::test]
async fn policy_judges_every_digit() {
    let (cell, _, session) = open("0", "tools: [{ match: put, when: $args.value > 1, verdict: deny }]").await;
    for over in ["1.000000000000000001", "1.0000000000000000000000000000000000000001", "1e999"] {
        let outcome = session.govern(put(&format!(r#"{{"value":{over}}}"#))).await.unwrap();
        assert_eq!(refused(outcome), Code::PolicyDenied, "{over}");
    }
    done(session.govern(put(r#"{"value":1.000}"#)).await.unwrap());
    assert_eq!(cell.puts(), [r#"{"value":1.000}"#]);
}

#[tokio::test]
async fn what_runs_is_the_text_that_was_approved() {
    let (cell, governor, session) = open("0", "tools: [{ match: put, verdict: pause }]").await;
    let operator = governor.operator(person());
    let approved = r#"{"value":{"year":1.000000000000000001,"author":1},"note":"x"}"#;
    let id = pause(&session, approved).await.approval;
    assert_eq!(operator.approval(&id).await.unwrap().plan.exact_args.to_string(), approved);
    operator.approve(&id).await.unwrap();

    pause(&session, r#"{"value":{"year":1.0,"author":1},"note":"x"}"#).await;
    done(session.govern(put(r#"{"note":"x","value":{"year":1.000000000000000001,"author":1}}"#)).await.unwrap());
    assert_eq!(cell.puts(), [approved]);
}

#[tokio::test]
async fn another_order_within_an_argument_needs_another_approval() {
    let (cell, governor, session) = open("0", "tools: [{ match: put, verdict: pause }]").await;
    let id = pause(&session, r#"{"value":{"year":1,"author":1}}"#).await.approval;
    governor.operator(person()).approve(&id).await.unwrap();
    let again = pause(&session, r#"{"value":{"author":1,"year":1}}"#).await;
    assert_eq!(again.changed, ["the order or the digits within its arguments"]);
    assert!(cell.puts().is_empty());
}

#[tokio::test]
async fn a_narrowing_keeps_the_order_and_the_digits_of_both() {
    let (cell, governor, session) = open("0", "tools: [{ match: put, verdict: pause }]").await;
    let asked = r#"{"value":{"z":1.10,"gone":1,"a":9}}"#;
    let id = pause(&session, asked).await.approval;
    let patch = r#"{"value":{"a":0.1000000000000000000001,"gone":null}}"#.parse().unwrap();
    governor.operator(person()).decide(&id, Decision::narrow_exact(patch)).await.unwrap();
    done(session.govern(put(asked)).await.unwrap());
    assert_eq!(cell.value(), r#"{"z":1.10,"a":0.1000000000000000000001}"#);
}

#[tokio::test]
async fn a_bundle_has_the_exact_text_beside_the_canonical_value() {
    let (_, governor, session) = open("0", "").await;
    let args = r#"{"value":{"b":1.000000000000000001,"a":2}}"#;
    done(session.govern(put(args)).await.unwrap());
    let folder = tempfile::tempdir().unwrap();
    let (path, key) = (folder.path().join("bundle.json"), SigningKey::from_seed([1; 32]));
    governor.operator(person()).export(session.id(), &key, &path, drop).await.unwrap();
    assert!(belay::verify_bundle_file(&path, Some(key.public_key()), drop).unwrap().is_authentic());

    let bundle = Json::parse(&std::fs::read(path).unwrap()).unwrap();
    let plan = bundle["events"].as_array().unwrap().iter().find(|event| event["type"] == "plan_created").unwrap();
    assert_eq!(plan["payload"]["args"].to_string(), r#"{"value":{"a":2,"b":1.0}}"#);
    assert_eq!(plan["payload"]["args_text"], args);
}

#[tokio::test]
async fn a_rust_tool_gets_a_long_integer_whole_or_as_text_and_never_rounded() {
    #[derive(serde::Deserialize, serde::Serialize)]
    struct Wei {
        wei: u128,
        at: u8,
    }
    let tools =
        Tools::new().read("typed", |args: Wei| async { Ok(args) }).read("loose", |args: Value| async { Ok(args) });
    let session = Governor::builder().transport(tools).build().unwrap().start(agent()).await.unwrap();
    let args = r#"{"wei":123456789012345678901,"at":1}"#;
    let call = async |tool| done(session.govern(Call::exact(tool, args.parse().unwrap())).await.unwrap());
    assert_eq!(call("typed").await.exact_result().to_string(), args);
    assert_eq!(call("loose").await.result["wei"], "123456789012345678901");
}
