//! What an upstream makes of a server's answers.

use belay::{CallError, Code, Transport as _, json};

use crate::client::HOP;
use crate::fixture::{ERAS, Server, call, until};

#[tokio::test]
async fn every_page_is_listed_as_the_server_gave_it() {
    for era in ERAS {
        let server = Server::new(era);
        let upstream = server.child().connect().await.unwrap();
        let tools = upstream.describe().await.unwrap();
        assert_eq!((tools.len(), &tools[6]["name"], &tools[6]["novel"]), (7, &json!("wipe"), &json!(true)), "{era}");
        let infos = upstream.tools().await.unwrap();
        assert_eq!((infos[0].read_only, infos[6].read_only), (Some(true), Some(false)), "{era}");
        assert_eq!(server.received("tools/list").len(), 4, "{era}: nothing is cached");
    }
}

#[tokio::test]
async fn a_repeated_cursor_is_named() {
    let server = Server::new("legacy");
    server.fault("list", "repeat");
    let error = server.child().connect().await.unwrap().describe().await.unwrap_err();
    assert_eq!(error.code(), Code::UpstreamUnavailable);
    assert!(error.to_string().contains("repeats the cursor"), "{error}");
}

#[tokio::test]
async fn contracts_see_structured_content_or_else_the_text() {
    let server = Server::new("legacy");
    let upstream = server.child().connect().await.unwrap();
    let content = json!([{ "type": "text", "text": "[1," }, { "type": "hologram" }, { "type": "text", "text": "2]" }]);
    let prose = json!([{ "type": "text", "text": "done" }]);
    for (said, seen) in [
        (json!({ "content": [], "structuredContent": { "result": [5] } }), json!([5])),
        (json!({ "content": [], "structuredContent": { "result": 5, "n": 1 } }), json!({ "result": 5, "n": 1 })),
        (json!({ "content": content, "novel": 1 }), json!({ "content": content, "text": "[1,\n2]", "value": [1, 2] })),
        (json!({ "content": prose }), json!({ "content": prose, "text": "done" })),
    ] {
        let reply = call(&upstream, "say", json!({ "result": said })).await.unwrap();
        assert_eq!((reply.result, reply.verbatim), (seen, Some(said)));
    }
}

#[tokio::test]
async fn only_a_request_that_no_tool_saw_is_a_rejection_and_nothing_is_sent_twice() {
    for era in ERAS {
        let server = Server::new(era);
        let upstream = server.child().connect().await.unwrap();
        let cases = [
            ("-32601", "rejected", "-32601"),
            ("error", "tool error", "out of order"),
            ("-32602", "tool error", "-32602"),
            ("-32603", "lost", "-32603"),
            ("input", "lost", "input_required"),
            ("garble", "lost", "cannot be read"),
            ("die", "lost", "exit status: 3"),
        ];
        for (fault, wanted, cause) in cases {
            server.fault("mail", fault);
            let error = call(&upstream, "mail", json!({})).await.unwrap_err();
            let kind = match &error {
                CallError::NotSent(_) => "not sent",
                CallError::Rejected(_) => "rejected",
                CallError::Lost(_) if error.is_tool_error() => "tool error",
                CallError::Lost(_) => "lost",
            };
            assert!(kind == wanted && error.to_string().contains(cause), "{era} {fault}: {error:?}");
        }
        call(&upstream, "get", json!({})).await.unwrap();
        assert_eq!((server.calls("mail").len(), server.pids().len()), (cases.len(), 2), "{era}");
    }
}

#[tokio::test]
async fn a_call_that_finds_no_server_is_not_sent() {
    let server = Server::new("legacy");
    let upstream = server.child().connect().await.unwrap();
    server.fault("get", "die");
    call(&upstream, "get", json!({})).await.unwrap_err();
    server.fault("start", "exit");
    let error = call(&upstream, "mail", json!({})).await.unwrap_err();
    assert!(matches!(&error, CallError::NotSent(cause) if cause.contains("exit status: 7")), "{error:?}");

    server.fault("start", "");
    upstream.close().await;
    assert!(matches!(call(&upstream, "mail", json!({})).await, Err(CallError::NotSent(_))));
    assert_eq!(server.calls("mail").len(), 0);
}

#[tokio::test]
async fn no_roots_are_declared_or_given() {
    let legacy = Server::new("legacy");
    legacy.fault("start", "nosy");
    let _upstream = legacy.child().connect().await.unwrap();
    assert_eq!(legacy.received("initialize")[0]["params"]["capabilities"], json!({}));
    until("the refusal", || legacy.messages().iter().any(|reply| reply["error"]["code"] == -32601)).await;

    let modern = Server::new("modern");
    call(&modern.child().connect().await.unwrap(), "get", json!({})).await.unwrap();
    assert_eq!(modern.calls("get")[0]["params"]["_meta"][format!("{HOP}clientCapabilities")], json!({}));
}
