//! Tool calls through the proxy: what the server gets, and what the agent is told.

use belay::{Decision, Governor, Operator, Principal, Rewind, Value, json};
use tokio::io::AsyncWriteExt as _;

use crate::client::{Client, outcome, rig};
use crate::fixture::AWKWARD;
use crate::fixture::{Server, govern, until};

fn dana(governor: &Governor) -> Operator {
    governor.operator(Principal::new("dana").unwrap())
}

fn set(value: u64) -> Value {
    json!({ "key": "k", "value": value })
}

#[tokio::test]
async fn a_result_comes_as_the_tool_gave_it_with_an_outcome_that_it_cannot_forge() {
    let (_server, _, mut client) = rig("legacy", "legacy").await;
    let said = json!({ "content": [{ "type": "hologram", "depth": 3 }], "novel": 1, "_meta": { "belay/outcome": 0 } });
    let mut result = client.call("say", json!({ "result": said })).await;
    let facts = std::mem::replace(&mut result["_meta"]["belay/outcome"], 0.into());
    assert_eq!(result, said);
    assert!(facts["session_id"].is_string() && facts["step"].is_u64(), "{facts}");
    assert_eq!((&facts["status"], facts.get("result")), (&json!("done"), None));
}

#[tokio::test]
async fn a_servers_no_is_passed_on_and_its_crash_is_unknown() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "error");
    let failed = client.call("set", set(1)).await;
    assert_eq!([&failed["content"][0]["text"], &outcome(&failed)["status"]], ["out of order", "failed"]);
    assert_eq!((&failed["isError"], &failed["hint"]), (&json!(true), &json!(1)));

    server.fault("set", "-32602");
    assert_eq!(client.call("set", set(2)).await, json!({ "code": -32602, "message": "no" }));
    for (value, fault) in [(3, "-32603"), (4, "die")] {
        server.fault("set", fault);
        assert_eq!(outcome(&client.call("set", set(value)).await)["status"], "unknown", "{fault}");
    }
    server.fault("set", "");
    assert_eq!(outcome(&client.call("set", set(5)).await)["status"], "done");
    assert_eq!(server.calls("set").len(), 5);
}

#[tokio::test]
async fn a_stopped_call_is_an_error_result_with_its_facts_as_text() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    for (tool, status) in [("wipe", "refused"), ("absent", "refused"), ("mail", "pending_approval")] {
        let result = client.call(tool, json!({ "to": ["a"] })).await;
        let told: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!((&told, &told["status"]), (outcome(&result), &json!(status)));
        assert_eq!((&result["isError"], result.get("structuredContent")), (&json!(true), None));
    }
    assert_eq!(server.received("tools/call").len(), 0);
}

#[tokio::test]
async fn the_agent_is_told_what_ran_when_a_call_was_narrowed() {
    let (server, governor, mut client) = rig("legacy", "legacy").await;
    let (asked, narrowed) = (json!({ "to": ["a", "b"] }), json!({ "to": ["a"] }));
    let paused = client.call("mail", asked.clone()).await;
    let approval = serde_json::from_value(outcome(&paused)["approval_id"].clone()).unwrap();
    dana(&governor).decide(&approval, Decision::narrow(narrowed.clone())).await.unwrap();

    let result = client.call("mail", asked).await;
    assert_eq!([&server.calls("mail")[0]["params"]["arguments"], &outcome(&result)["narrowed_to"]], [&narrowed; 2]);
    assert!(result["content"][1]["text"].as_str().unwrap().ends_with(&narrowed.to_string()), "{result}");
}

#[tokio::test]
async fn a_repeated_key_replays_the_result() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    let call = json!({ "name": "set", "arguments": set(1), "_meta": { "belay/idempotency_key": "mine" } });
    let (first, second) = (client.ask("tools/call", call.clone()).await, client.ask("tools/call", call).await);
    assert_eq!((&second["content"], &outcome(&second)["replayed"]), (&first["content"], &json!(true)));
    let calls = server.calls("set");
    assert_eq!(calls.len(), 1);
    assert!(calls[0]["params"]["_meta"]["belay/idempotency_key"].as_str().is_some_and(|key| key != "mine"));
}

#[tokio::test]
async fn order_digits_and_half_a_character_reach_the_server_and_come_back() {
    for (era, client_era) in [("legacy", "legacy"), ("modern", "legacy")] {
        let (server, _, mut client) = rig(era, client_era).await;
        let call = format!(r#"{{"name":"set","arguments":{{"value":{AWKWARD},"key":"k"}}}}"#);
        client.write(format!(r#"{{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{call}}}"#)).await;
        let answer = client.line().await;
        assert!(answer.contains(&format!(r#""structuredContent":{{"value":{AWKWARD}}}"#)), "{answer}");
        assert!(server.wire().contains(&format!(r#""arguments":{{"value":{AWKWARD},"key":"k"}}"#)), "{era}");
    }
}

#[tokio::test]
async fn an_undo_writes_a_long_integer_back_whole() {
    let (server, governor, mut client) = rig("legacy", "legacy").await;
    server.fault("get", "long");
    let session = outcome(&client.call("set", set(1)).await)["session_id"].as_str().unwrap().parse().unwrap();
    let operator = governor.operator(belay::Principal::new("dana").unwrap());
    assert!(operator.rewind(&session, belay::Rewind::all()).await.unwrap().is_fully_rewound());
    assert!(server.wire().contains(r#""value":18446744073709551617"#));
}

#[tokio::test]
async fn a_tool_that_changed_across_a_restart_is_not_called() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("say", "die");
    client.call("say", json!({})).await;
    server.fault("set", "change");
    assert_eq!(outcome(&client.call("set", set(1)).await)["code"], "tool_changed");
    assert_eq!(server.calls("set").len(), 0);
}

#[tokio::test]
async fn a_call_that_waited_while_its_tool_changed_is_not_sent() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "hold-die");
    client.start("set", set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    let queued = client.start("set", json!({ "key": "other", "value": 2 })).await;
    client.call("get", json!({})).await;
    server.fault("set", "change");
    server.release();

    let result = client.finish(queued).await;
    assert!(outcome(&result)["message"].as_str().unwrap().contains("changed `set`"), "{result}");
    assert_eq!(server.calls("set").len(), 1);
}

#[tokio::test]
async fn a_cancelled_mutation_finishes_so_that_it_can_be_undone() {
    let (server, governor, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "hold");
    let running = client.start("set", set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    let queued = client.start("set", set(2)).await;
    client.cancel(running).await;
    client.cancel(queued).await;
    client.call("get", json!({})).await;
    server.release();

    let last = client.call("set", set(3)).await;
    let session = serde_json::from_value(outcome(&last)["session_id"].clone()).unwrap();
    assert!(dana(&governor).rewind(&session, Rewind::all()).await.unwrap().is_fully_rewound());
    let values: Value = server.calls("set").iter().map(|call| call["params"]["arguments"]["value"].clone()).collect();
    assert_eq!(values, json!([1, 3, 1, null]));
    assert_eq!((server.received("notifications/cancelled").len(), client.heard.len()), (0, 0));
}

#[tokio::test]
async fn the_retry_of_a_cancelled_mutation_is_told_that_it_took_effect() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "hold");
    let running = client.start("set", set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    client.cancel(running).await;
    client.call("get", json!({})).await;
    server.release();

    assert_eq!(outcome(&client.call("set", set(1)).await)["code"], "already_applied");
    assert_eq!(server.calls("set").len(), 1);
}

#[tokio::test]
async fn a_read_only_hint_is_not_believed_during_a_halt() {
    let (server, governor, mut client) = rig("legacy", "legacy").await;
    dana(&governor).halt(None, None).await.unwrap();
    assert_eq!(outcome(&client.call("env", json!({})).await)["code"], "halted");
    assert!(server.calls("env").is_empty());

    dana(&governor).lift_halt(None, None).await.unwrap();
    assert_eq!(outcome(&client.call("env", json!({})).await)["status"], "done");
}

#[tokio::test]
async fn a_read_only_hint_is_not_believed_beside_a_destructive_one() {
    let server = Server::new("legacy");
    server.fault("env", "destructive");
    let (_, proxy) = govern(server.child()).await;
    let mut client = Client::attach(proxy, "legacy").await;
    assert_eq!(outcome(&client.call("env", json!({})).await)["code"], "contract_missing");
    assert!(server.calls("env").is_empty());
}

#[tokio::test]
async fn a_cancelled_read_is_cancelled_at_the_server() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("get", "hold");
    let id = client.start("get", json!({})).await;
    until("the read", || server.calls("get").len() == 1).await;
    client.cancel(id).await;
    until("the cancellation", || server.received("notifications/cancelled").len() == 1).await;
    assert_eq!(server.received("notifications/cancelled")[0]["params"]["requestId"], server.calls("get")[0]["id"]);
}

#[tokio::test]
async fn mutations_run_in_the_order_of_their_arrival() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    let mut last = 0;
    for value in 0..20 {
        last = client.start("set", set(value)).await;
    }
    client.finish(last).await;
    let args = Vec::from_iter(server.calls("set").iter().map(|call| call["params"]["arguments"].clone()));
    assert_eq!(args, Vec::from_iter((0..20).map(set)));
}

#[tokio::test]
async fn at_the_end_of_input_a_call_may_land_and_one_that_hangs_is_left() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "hold");
    let landing = client.start("set", set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    client.input.shutdown().await.unwrap();
    server.release();
    assert_eq!(outcome(&client.finish(landing).await)["status"], "done");
    client.serving.await.unwrap().unwrap();

    let (server, _, mut client) = rig("legacy", "legacy").await;
    server.fault("set", "hold");
    client.start("set", set(1)).await;
    client.input.shutdown().await.unwrap();
    client.serving.await.unwrap().unwrap();
}
