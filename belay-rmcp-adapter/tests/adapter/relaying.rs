//! What passes through the proxy ungoverned, between any two eras, and what it does with bad lines.

use belay::{Value, json};

use crate::client::{HOP, outcome, rig};
use crate::fixture::{ERAS, PAIRS, until};

#[tokio::test]
async fn each_era_gets_the_server_in_its_own_form() {
    for eras @ (server, client) in PAIRS {
        let is_modern = client == "modern";
        let (server, _, mut client) = rig(server, client).await;
        let greeting = &client.greeting;
        let name = if is_modern { &greeting["_meta"][format!("{HOP}serverInfo")] } else { &greeting["serverInfo"] };
        assert_eq!([&name["name"], &greeting["instructions"]], ["fixture", "Be careful."], "{eras:?}");
        let offered = Vec::from_iter(greeting["capabilities"].as_object().unwrap().keys());
        assert_eq!(offered, ["completions", "logging", "prompts", "resources", "tools"], "{eras:?}");

        assert_eq!(client.tools().await.len(), 7, "{eras:?}");
        let read = client.ask("resources/read", json!({ "uri": "test://hours" })).await;
        assert_eq!(read["contents"][0]["text"], "9 to 5", "{eras:?}");
        assert_eq!(["resultType", "ttlMs"].map(|key| read.get(key).is_some()), [is_modern; 2], "{eras:?}");
        let missing = client.ask("resources/read", json!({ "uri": "test://none" })).await;
        assert_eq!(missing["code"], if is_modern { -32602 } else { -32002 }, "{eras:?}");
        assert_eq!(client.ask("prompts/list", json!({ "cursor": "c" })).await["nextCursor"], "more", "{eras:?}");
        assert_eq!(server.received("prompts/list")[0]["params"]["cursor"], "c", "{eras:?}");
        assert_eq!(client.ask("completion/complete", json!({})).await["completion"]["values"][0], "a", "{eras:?}");

        assert_eq!(client.ask("shop/wipe", json!({})).await["code"], -32601, "{eras:?}");
        assert_eq!(server.received("shop/wipe").len(), 0, "{eras:?}");
    }
}

#[tokio::test]
async fn meta_progress_and_logs_pass_and_come_before_the_result() {
    for eras @ (server, client) in PAIRS {
        let (server, _, mut client) = rig(server, client).await;
        client.ask("logging/setLevel", json!({ "level": "info" })).await;
        let meta = json!({ "progressToken": "t", "traceparent": "00", format!("{HOP}logLevel"): "info", "belay/x": 1 });
        let call = json!({ "name": "set", "arguments": { "key": "k", "value": 1 }, "_meta": meta });
        assert_eq!(client.ask("tools/call", call).await["_meta"]["fixture/till"], 3, "{eras:?}");

        let heard = Vec::from_iter(client.heard.iter().map(|note| note["params"].clone()));
        let progress = |progress| json!({ "progressToken": "t", "progress": progress });
        assert_eq!(heard, [progress(1), progress(2), json!({ "level": "warning", "data": "working" })], "{eras:?}");
        let meta = &server.calls("set")[0]["params"]["_meta"];
        assert_eq!([&meta["traceparent"], &meta["belay/x"]], [&json!("00"), &Value::Null], "{eras:?}");
        assert_eq!(server.calls("get")[0]["params"]["_meta"]["traceparent"], Value::Null, "{eras:?}: the capture");
    }
}

#[tokio::test]
async fn a_changed_tool_is_refused_by_the_time_that_the_client_hears_of_it() {
    for eras @ (server, era) in PAIRS {
        let (server, _, mut client) = rig(server, era).await;
        client.tools().await;
        let listen = json!({ "notifications": { "toolsListChanged": true, "promptsListChanged": true } });
        let subscription = client.send("subscriptions/listen", listen).await;
        if era == "modern" {
            let accepted = client.note("subscriptions/acknowledged").await;
            assert_eq!(accepted["notifications"], json!({ "toolsListChanged": true }), "{eras:?}");
        }
        server.fault("set", "change");
        client.call("announce", json!({ "method": "notifications/tools/list_changed" })).await;
        let tag = client.note("tools/list_changed").await["_meta"][format!("{HOP}subscriptionId")].as_u64();
        assert_eq!(tag, (era == "modern").then_some(subscription), "{eras:?}");

        let refused = client.call("set", json!({ "key": "k", "value": 1 })).await;
        assert_eq!(outcome(&refused)["code"], "tool_changed", "{eras:?}");
        assert_eq!(client.tools().await, ["get", "say", "env", "announce", "mail", "wipe"], "{eras:?}");
        assert_eq!(server.calls("set").len(), 0, "{eras:?}");
    }
}

#[tokio::test]
async fn a_subscription_outlives_a_restart_and_ends_with_its_client() {
    for eras @ (server, era) in PAIRS {
        let (server, _, mut client) = rig(server, era).await;
        let resource = json!({ "uri": "test://hours" });
        if era == "modern" {
            client
                .send("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": ["test://hours"] } }))
                .await;
            client.note("subscriptions/acknowledged").await;
        } else {
            assert_eq!(client.ask("resources/subscribe", resource.clone()).await, json!({}));
        }
        server.fault("get", "die");
        client.call("get", json!({})).await;
        client.call("announce", json!({ "method": "notifications/resources/updated", "params": resource })).await;
        assert_eq!(client.note("resources/updated").await["uri"], "test://hours", "{eras:?}");
        let asked = server.messages().into_iter().filter(|asked| asked["method"] != "tools/call");
        assert_eq!(asked.filter(|asked| asked.to_string().contains("test://hours")).count(), 2, "{eras:?}");

        if era == "modern" {
            client.cancel(2).await;
        } else {
            client.ask("resources/unsubscribe", resource).await;
        }
        let farewell = if eras.0 == "modern" { "notifications/cancelled" } else { "resources/unsubscribe" };
        until("the end of the subscription", || server.received(farewell).len() == 1).await;
    }
}

#[tokio::test]
async fn structured_content_that_is_no_object_becomes_text_for_a_legacy_client() {
    for era in ERAS {
        let (_server, _, mut client) = rig("modern", era).await;
        let said = client.call("say", json!({ "result": { "content": [], "structuredContent": [1] } })).await;
        let wanted = if era == "modern" { json!([[1], null]) } else { json!([null, "[1]"]) };
        assert_eq!(json!([said["structuredContent"], said["content"][0]["text"]]), wanted);
    }
}

#[tokio::test]
async fn a_bad_line_gets_an_error_and_the_proxy_goes_on() {
    let (server, _, mut client) = rig("legacy", "legacy").await;
    let request = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{rest}}}"#);
    let version = |version| format!(r#"{{"_meta":{{"{HOP}protocolVersion":"{version}"}}}}"#);
    for (line, id, code) in [
        ("{not json".to_owned(), Value::Null, -32700),
        ("[]".to_owned(), Value::Null, -32600),
        (r#"{"id":"x"}"#.to_owned(), json!("x"), -32600),
        (r#"{"jsonrpc":"2.0","id":[],"method":"ping"}"#.to_owned(), Value::Null, -32600),
        (request(&format!("{}{}", "[".repeat(5000), "]".repeat(5000))), json!("x"), -32700),
        (request(&format!("\"{}\"", "a".repeat(17 << 20))), json!("x"), -32600),
        (
            format!(r#"{{"method":"ping","params":{{"id":1,"a":"\"}}{}"}},"id":7}}"#, "a".repeat(17 << 20)),
            json!(7),
            -32600,
        ),
        (request("5"), json!("x"), -32602),
        (request(r#"{"name":"get","arguments":5}"#), json!("x"), -32602),
        (request(&version("2999-01-01")), json!("x"), -32022),
        (request(&version("2026-07-28")), json!("x"), -32602),
    ] {
        client.write(&line).await;
        let answer = client.hear(|_| true).await;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)), "{line:.90}");
        assert_eq!(client.ask("ping", json!({})).await, json!({}));
    }
    assert_eq!(server.received("tools/call").len(), 0);
}
