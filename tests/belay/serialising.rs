//! Calls, outcomes and reports cross a queue or a socket whole, and errors keep their causes.

use std::error::Error as _;

use belay::exact::Json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fixture::*;

fn through_text<T: DeserializeOwned + Serialize>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_call_keeps_its_key_its_order_and_its_digits() {
    let rig = Rig::new().await;
    let text = r#"{"value":123456789012345678901234567890,"key":"n"}"#;
    let call = Call::exact("set", text.parse::<Json>().unwrap()).idempotency_key("once");
    rig.run(through_text(&call)).await;
    assert!(rig.run(call).await.replayed);
    let sent = rig.world.shop().requests.iter().find(|request| request.tool() == "set").unwrap().clone();
    assert_eq!(sent.exact_args().to_string(), text);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_outcome_and_a_report_read_back_as_they_were() {
    let rig = Rig::new().await;
    let mut outcomes = Vec::new();
    for call in [set("colour", "blue"), mail(&["a"]), bare("set")] {
        outcomes.push(rig.govern(call).await);
    }
    for quirk in [Quirk::Reject, Quirk::LoseAnswer] {
        rig.world.quirk_once("charge", quirk);
        outcomes.push(rig.govern(charge(5, "r1")).await);
    }
    let statuses: Vec<_> = outcomes.iter().map(Outcome::status).collect();
    assert_eq!(statuses, ["done", "pending_approval", "refused", "failed", "unknown"]);
    for outcome in outcomes {
        assert_eq!(through_text(&outcome), outcome);
    }

    let dry_run = rig.rewind(Rewind::all().dry_run()).await;
    rig.world.edit("colour", "mauve");
    for report in [dry_run, rig.rewind(Rewind::all()).await] {
        assert_eq!(through_text(&report), report);
    }
}

#[test]
fn an_error_has_its_cause_as_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let error = belay::load_policy(folder.path().join("absent.yaml")).unwrap_err();
    let mut chain = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = chain.find_map(|cause| cause.downcast_ref::<std::io::Error>()).unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_stores_error_is_the_source_of_the_calls() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::Fail, ALWAYS);
    let error = rig.session.govern(set("colour", "blue")).await.unwrap_err();
    assert!(error.source().unwrap().is::<belay::store::StoreError>(), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_is_read_back_shows_its_arguments() {
    let rig = Rig::new().await;
    let approval = rig.operator.approval(&rig.park(mail(&["ana"])).await).await.unwrap();
    assert_eq!(through_text(&approval).to_string(), approval.to_string());
}
