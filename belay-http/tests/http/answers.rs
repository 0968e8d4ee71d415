//! What each answer, and the lack of one, is taken to mean.

use std::time::Duration;

use belay::{Value, json};

use crate::server::{SILENCE, Server, answer, call, fate, ok, only};

#[tokio::test]
async fn a_status_decides_the_fate_and_nothing_is_resent_or_followed() {
    let elsewhere = Server::start([ok("1")]).await;
    let headers = format!("location: http://127.0.0.1:{}/\r\nretry-after: 3\r\n", elsewhere.port);
    for (status, expected) in [
        (302, "lost, upstream_status_error"),
        (303, "lost, upstream_status_error"),
        (307, "not sent, upstream_status_error"),
        (400, "rejected, upstream_bad_request"),
        (401, "not sent, upstream_authentication_failed"),
        (403, "not sent, upstream_authorization_failed"),
        (404, "rejected, upstream_not_found"),
        (408, "lost, upstream_status_error"),
        (409, "rejected, upstream_conflict"),
        (422, "rejected, upstream_status_error"),
        (429, "not sent, upstream_rate_limited"),
        (500, "lost, upstream_server_error"),
        (501, "lost, upstream_status_error"),
        (502, "lost, upstream_unavailable"),
        (503, "lost, upstream_unavailable"),
        (504, "lost, upstream_timeout"),
    ] {
        let server = Server::start([answer(status, &headers, "sesame")]).await;
        let error = call(&only(server.target("/?key=sesame")), "tool").await.unwrap_err();
        assert_eq!((&*fate(&error), error.status()), (expected, Some(status)));
        assert_eq!((error.retry_after(), server.received().len()), (Some(Duration::from_secs(3)), 1));
        assert!(!error.to_string().contains("sesame"), "{error}");
    }
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn a_success_is_strict_json_within_the_limit_or_else_lost() {
    let typed = |kind: &str| answer(201, &format!("content-type: {kind}\r\n"), "[1]");
    let text = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    let raw = |rest: &str| format!("HTTP/1.1 200 X\r\ncontent-type: application/json\r\n{rest}").into_bytes();
    let chunks = format!("transfer-encoding: chunked\r\n\r\n{}0\r\n\r\n", format!("20\r\n{:32}\r\n", 1).repeat(3));
    let cases: [(Vec<u8>, Result<Value, &str>); 17] = [
        (ok("18446744073709551615"), Ok(json!(u64::MAX))),
        (ok("\u{feff}{}"), Ok(json!({}))),
        (ok(text(64)), Ok(json!("x".repeat(62)))),
        (answer(204, "", ""), Ok(Value::Null)),
        (typed("Application/Problem+JSON; charset=\"UTF-8\""), Ok(json!([1]))),
        (typed("text/plain"), Err("invalid_content_type")),
        (typed("application/json; charset=latin1"), Err("invalid_content_type")),
        (answer(200, "", "[1]"), Err("invalid_content_type")),
        (ok(text(65)), Err("response_too_large")),
        (raw("content-length: 99999999999\r\n\r\n"), Err("response_too_large")),
        (raw(&chunks), Err("response_too_large")),
        (ok(r#"{"ok": tr"#), Err("malformed_response")),
        (ok([0xff]), Err("malformed_response")),
        (ok(r#"{"id": 1, "id": 2}"#), Err("malformed_response")),
        (ok("18446744073709551616"), Ok(json!("18446744073709551616"))),
        (raw("content-length: 9\r\n\r\n12"), Err("unavailable")),
        (b"not HTTP\r\n\r\n".into(), Err("unavailable")),
    ];
    for (answer, expected) in cases {
        let server = Server::start([answer.clone()]).await;
        let got = call(&only(server.target("/").response_bytes_max(64)), "tool").await.map_err(|error| fate(&error));
        assert_eq!(got, expected.map_err(|code| format!("lost, upstream_{code}")), "{}", answer.escape_ascii());
    }
}

#[tokio::test]
async fn a_call_that_a_kept_connection_swallows_is_lost_and_not_resent() {
    let server = Server::start([ok("1"), Vec::new(), ok("3")]).await;
    let tools = only(server.target("/?key=sesame"));
    call(&tools, "tool").await.unwrap();
    let error = call(&tools, "tool").await.unwrap_err();
    assert_eq!((&*fate(&error), server.received().len()), ("lost, upstream_unavailable", 2));
    assert!(!error.to_string().contains("sesame"), "{error}");
    assert_eq!(call(&tools, "tool").await.unwrap(), 3);
}

#[tokio::test]
async fn silence_past_the_time_out_is_lost() {
    let server = Server::start([SILENCE.to_vec()]).await;
    let error = call(&only(server.target("/").timeout(Duration::from_millis(50))), "tool").await.unwrap_err();
    assert_eq!(fate(&error), "lost, upstream_timeout");
}
