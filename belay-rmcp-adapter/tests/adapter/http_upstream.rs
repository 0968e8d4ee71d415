//! A server behind Streamable HTTP.

use belay::{CallError, Code, Transport as _, json};
use belay_rmcp_adapter::Upstream;

use crate::fixture::{ERAS, Server, call};

#[tokio::test]
async fn a_status_says_what_is_known_and_nothing_is_posted_twice() {
    for era in ERAS {
        let server = Server::new(era);
        let (_process, url) = server.listen().await;
        let upstream = Upstream::http(&url).connect().await.unwrap();
        let cases = [("500", true), ("303", true), ("drop", true), ("200", true), ("307", false), ("401", false)];
        for (fault, is_lost) in cases {
            server.fault("http", fault);
            let error = call(&upstream, "mail", json!({})).await.unwrap_err();
            let is_right = matches!((&error, is_lost), (CallError::Lost(_), true) | (CallError::NotSent(_), false));
            assert!(is_right, "{era} {fault}: {error:?}");
        }
        assert_eq!(server.calls("mail").len(), cases.len(), "{era}");
    }
}

#[tokio::test]
async fn an_expired_session_is_renewed_only_for_the_next_call() {
    let server = Server::new("legacy");
    let (_process, url) = server.listen().await;
    let upstream = Upstream::http(&url).header("Authorization", "Bearer t").connect().await.unwrap();
    server.fault("http", "404");
    assert!(matches!(call(&upstream, "mail", json!({})).await, Err(CallError::NotSent(_))));
    server.fault("http", "");
    call(&upstream, "get", json!({})).await.unwrap();
    upstream.close().await;

    assert_eq!(
        [server.calls("mail"), server.received("initialize"), server.received("DELETE")].map(|all| all.len()),
        [1, 2, 1]
    );
    let headers = &server.calls("get")[0]["headers"];
    let sent = ["authorization", "mcp-session-id", "mcp-protocol-version"].map(|name| headers[name].clone());
    assert_eq!(sent, ["Bearer t", "s1", "2025-06-18"]);
}

#[tokio::test]
async fn a_stream_that_the_server_pauses_is_resumed() {
    let server = Server::new("legacy");
    let (_process, url) = server.listen().await;
    let upstream = Upstream::http(&url).connect().await.unwrap();
    server.fault("http", "pause");
    let reply = call(&upstream, "set", json!({ "key": "k", "value": 1 })).await.unwrap();
    assert_eq!((reply.result, server.calls("set").len()), (json!({ "value": 1 }), 1));
}

#[tokio::test]
async fn a_modern_request_repeats_its_body_in_headers() {
    let server = Server::new("modern");
    let (_process, url) = server.listen().await;
    let upstream = Upstream::http(&url).connect().await.unwrap();
    upstream.tools().await.unwrap();
    call(&upstream, "get", json!({ "key": "é" })).await.unwrap();
    let headers = &server.calls("get")[0]["headers"];
    let sent = ["mcp-method", "mcp-name", "mcp-param-key"].map(|name| headers[name].clone());
    assert_eq!(sent, ["tools/call", "get", "=?base64?w6k=?="]);
}

#[tokio::test]
async fn a_server_that_has_gone_gets_nothing_and_no_message_shows_a_credential() {
    let server = Server::new("legacy");
    let (mut process, url) = server.listen().await;
    let url = format!("{}?key=otter", url.replace("//", "//me:otter@"));
    let upstream = Upstream::http(&url).connect().await.unwrap();
    process.kill().await.unwrap();
    assert!(matches!(call(&upstream, "mail", json!({})).await, Err(CallError::NotSent(_))));

    for (builder, code) in [
        (Upstream::http(&url), Code::UpstreamUnavailable),
        (Upstream::http("otter"), Code::InvalidRequest),
        (Upstream::http(&url).header("Authorization", "otter\n"), Code::InvalidRequest),
    ] {
        let error = builder.connect().await.unwrap_err();
        assert_eq!(error.code(), code, "{error}");
        assert!(!format!("{error} {upstream:?}").contains("otter"), "{error}");
    }
}
