//! The proxy on Streamable HTTP, driven by raw requests, by rmcp's client and by an upstream.

use belay::{Principal, Sessions, Value, json};
use belay_rmcp_adapter::{SharedProxy, Token, Upstream};
use rmcp::ServiceExt as _;
use rmcp::transport::StreamableHttpClientTransport;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use crate::client::{Client, HOP, outcome};
use crate::fixture::{AWKWARD, ERAS, Server, govern, until};

pub(crate) const TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// Returns the server, and the address of a proxy in front of it.
async fn front(era: &'static str) -> (Server, String) {
    let server = Server::new(era);
    let (_, proxy) = govern(server.child()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { proxy.serve_http_with_token(listener, TOKEN.parse().unwrap()).await });
    (server, address)
}

/// Calls `set` as a modern client does, and returns the whole HTTP response.
async fn post(address: &str, target: &str, headers: &str, value: &str) -> String {
    response(send(address, target, headers, value).await).await
}

async fn send(address: &str, target: &str, headers: &str, value: &str) -> TcpStream {
    let meta = json!({ format!("{HOP}protocolVersion"): "2026-07-28", format!("{HOP}clientCapabilities"): {} });
    let params = format!(r#"{{"name":"set","arguments":{{"key":"k","value":{value}}},"_meta":{meta}}}"#);
    let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    let request = format!(
        "POST {target} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nMcp-Protocol-Version: 2026-07-28\r\n\
         Mcp-Method: tools/call\r\nMcp-Name: set\r\nMcp-Param-Key: k\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn a_client_that_hung_up_is_told_that_its_call_took_effect() {
    let (server, address) = front("legacy").await;
    let target = format!("/mcp?token={TOKEN}");
    server.fault("set", "hold");
    let mut stream = send(&address, &target, "Host: localhost", "1").await;
    until("the mutation", || server.calls("set").len() == 1).await;
    stream.shutdown().await.unwrap();
    // The proxy closes its side once it has seen the client go.
    stream.read_to_end(&mut Vec::new()).await.unwrap();
    server.release();

    let retried = post(&address, &target, "Host: localhost", "1").await;
    assert!(retried.contains("already_applied"), "{retried}");
    assert_eq!(server.calls("set").len(), 1);
}

#[tokio::test]
async fn only_a_sound_request_from_this_machine_reaches_the_server() {
    let (server, address) = front("legacy").await;
    for (headers, value, wanted) in [
        ("Host: elsewhere.example", "1", "403 Forbidden"),
        ("Host: localhost\r\nOrigin: https://elsewhere.example", "1", "403 Forbidden"),
        ("Host: localhost\r\nOrigin: null", "1", "403 Forbidden"),
        ("Host: localhost", "{", "HTTP/1.1 4"),
        ("Host: localhost\r\nOrigin: http://localhost:3000", "2", r#""status":"done""#),
    ] {
        let response = post(&address, &format!("/mcp?token={TOKEN}"), headers, value).await;
        assert!(response.contains(wanted), "{headers} {value}: {response}");
    }
    assert_eq!(Vec::from_iter(server.calls("set").iter().map(|call| &call["params"]["arguments"]["value"])), [2]);
}

#[tokio::test]
async fn order_digits_and_half_a_character_get_through_rmcp_both_ways() {
    let (server, address) = front("legacy").await;
    let response = post(&address, &format!("/mcp?token={TOKEN}"), "Host: localhost", AWKWARD).await;
    assert!(response.contains(&format!(r#""structuredContent":{{"value":{AWKWARD}}}"#)), "{response}");
    assert!(server.wire().contains(&format!(r#""value":{AWKWARD}"#)));
}

#[tokio::test]
async fn a_request_without_the_whole_token_reaches_nothing() {
    let (server, address) = front("legacy").await;
    for wrong in ["", &TOKEN[1..], &TOKEN[..31], &format!("{TOKEN}0"), &TOKEN.to_uppercase()] {
        let headers = format!("Host: localhost\r\nAuthorization: Bearer {wrong}");
        let response = post(&address, &format!("/mcp?token={wrong}"), &headers, "1").await;
        assert!(response.starts_with("HTTP/1.1 401") && !response.contains(TOKEN), "{response}");
    }
    assert!(post(&address, "/mcp", "Host: localhost", "1").await.contains("www-authenticate: Bearer"));
    assert!(server.calls("set").is_empty());

    post(&address, "/mcp", &format!("Host: localhost\r\nAuthorization: bearer {TOKEN}"), "1").await;
    assert_eq!(server.calls("set").len(), 1);
    assert!(!json!(server.messages()).to_string().contains(TOKEN));
}

#[test]
fn a_token_is_new_each_time_and_cannot_be_short_or_logged() {
    let [one, other] = [(); 2].map(|()| Token::random().unwrap());
    assert!(one.secret() != other.secret() && one.secret().parse::<Token>().is_ok());
    assert!(!format!("{one:?}").contains(one.secret()));
    assert!(TOKEN[1..].parse::<Token>().is_err() && format!("{TOKEN}&").parse::<Token>().is_err());
}

#[tokio::test]
async fn a_host_can_choose_to_ask_for_no_token() {
    let server = Server::new("legacy");
    let (_, proxy) = govern(server.child()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { proxy.serve_http(listener).await });
    post(&address, "/mcp", "Host: localhost", "1").await;
    assert_eq!(server.calls("set").len(), 1);
}

#[tokio::test]
async fn a_forbidden_tool_answers_as_an_unknown_one_even_to_a_wrong_header() {
    let (server, proxy) = crate::access::proxy("legacy", "access: [{ match: get, verdict: allow }]").await;
    let address = crate::access::listen(proxy).await;
    let target = format!("/mcp?token={TOKEN}");
    // The second call comes after the tools have been listed.
    for headers in ["Host: localhost", "Host: localhost\r\nMcp-Param-Key: other"] {
        assert!(post(&address, &target, headers, "1").await.contains("authorization_failed"));
    }
    assert!(server.calls("set").is_empty());
}

#[tokio::test]
async fn rmcps_client_is_governed() {
    let (server, address) = front("modern").await;
    let url = format!("http://{address}/mcp?token={TOKEN}");
    // This also installs the TLS provider that rmcp's HTTP client cannot be built without.
    Upstream::http(&url).connect().await.unwrap().close().await;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let config = rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig::with_uri(url);
    let client = ().serve(StreamableHttpClientTransport::with_client(http, config)).await.unwrap();

    assert_eq!(client.list_all_tools().await.unwrap().len(), 7);
    for (tool, status, calls) in [("set", "done", 1), ("wipe", "refused", 0)] {
        let call = serde_json::from_value(json!({ "name": tool, "arguments": { "key": "k", "value": 1 } })).unwrap();
        let result = json!(client.call_tool(call).await.unwrap());
        assert_eq!((&outcome(&result)["status"], server.calls(tool).len()), (&json!(status), calls));
    }
}

/// A second proxy reaches the first by HTTP, so that each end of that hop is tried against the other.
#[tokio::test]
async fn everything_crosses_an_http_hop() {
    for era in ERAS {
        let (server, address) = front(era).await;
        let (_, proxy) =
            govern(Upstream::http(&format!("http://{address}/mcp")).header("Authorization", format!("Bearer {TOKEN}")))
                .await;
        let mut client = Client::attach(proxy, "legacy").await;
        assert_eq!(
            [&client.greeting["serverInfo"]["name"], &client.greeting["instructions"]],
            ["fixture", "Be careful."]
        );

        client.ask("logging/setLevel", json!({ "level": "info" })).await;
        let meta = json!({ "progressToken": "t", "traceparent": "00" });
        let result = client.ask("tools/call", json!({ "name": "get", "_meta": meta })).await;
        assert_eq!(result["_meta"]["fixture/till"], 3, "{era}");
        assert_eq!(server.calls("get")[0]["params"]["_meta"]["traceparent"], "00", "{era}");
        assert_eq!(client.note("progress").await["progressToken"], "t", "{era}");
        assert_eq!(client.note("message").await["data"], "working", "{era}");

        let odd = client.call("say", json!({ "result": { "content": [{ "type": "hologram" }] } })).await;
        assert_eq!((&odd["content"], &odd["isError"]), (&json!([{ "type": "hologram" }]), &Value::Null));
        let resource = json!({ "uri": "test://hours" });
        assert_eq!(client.ask("resources/read", resource.clone()).await["contents"][0]["text"], "9 to 5", "{era}");
        client.ask("resources/subscribe", resource.clone()).await;
        client.call("announce", json!({ "method": "notifications/resources/updated", "params": resource })).await;
        assert_eq!(client.note("resources/updated").await, resource, "{era}");

        server.fault("set", "change");
        client.call("announce", json!({ "method": "notifications/tools/list_changed" })).await;
        client.note("tools/list_changed").await;
        assert_eq!(client.tools().await.len(), 6, "{era}");
    }
}

/// Sends a message as a legacy client does.
pub(crate) async fn send_legacy(address: &str, target: &str, headers: &str, message: Value) -> TcpStream {
    let body = message.to_string();
    let request = format!(
        "POST {target} HTTP/1.1\r\nHost: localhost\r\n{headers}Connection: close\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

pub(crate) async fn response(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

fn legacy_set(id: u64) -> Value {
    let params = json!({ "name": "set", "arguments": { "key": "k", "value": 1 } });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
}

#[tokio::test]
async fn a_legacy_client_that_hung_up_is_told_that_its_call_took_effect() {
    let (server, address) = front("legacy").await;
    let target = format!("/mcp?token={TOKEN}");
    let params =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "x", "version": "1" } });
    let initialize = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
    let greeting = response(send_legacy(&address, &target, "", initialize).await).await;
    let session = format!("{}\r\n", greeting.lines().find(|line| line.starts_with("mcp-session-id")).unwrap());
    let send = async |message| send_legacy(&address, &target, &session, message).await;
    response(send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await).await;

    server.fault("set", "hold");
    let mut stream = send(legacy_set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    stream.shutdown().await.unwrap();
    response(stream).await;
    server.release();

    let retried = response(send(legacy_set(2)).await).await;
    assert!(retried.contains("already_applied"), "{retried}");
    assert_eq!(server.calls("set").len(), 1);
}

#[tokio::test]
async fn a_caller_of_a_shared_proxy_that_cancelled_is_told_that_its_call_took_effect() {
    let server = Server::new("legacy");
    let (governor, proxy) = govern(server.child()).await;
    drop(proxy);
    let shared = SharedProxy::new(Sessions::new(governor), None);
    let router = shared.router().layer(axum::Extension(Principal::new("ana").unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { axum::serve(listener, router).await });
    let send = async |message| send_legacy(&address, "/mcp", "Mcp-Protocol-Version: 2025-06-18\r\n", message).await;

    server.fault("set", "hold");
    let waiting = send(legacy_set(1)).await;
    until("the mutation", || server.calls("set").len() == 1).await;
    response(
        send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } })).await,
    )
    .await;
    server.release();
    response(waiting).await;

    let retried = response(send(legacy_set(2)).await).await;
    assert!(retried.contains("already_applied"), "{retried}");
    assert_eq!(server.calls("set").len(), 1);
}

/// Returns the address of a shared proxy at which every caller is `caller`.
pub(crate) async fn listen_as(router: axum::Router, caller: &str) -> String {
    let router = router.layer(axum::Extension(Principal::new(caller).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { axum::serve(listener, router).await });
    address
}

#[tokio::test]
async fn a_header_names_the_session_of_a_shared_proxy() {
    let server = Server::new("legacy");
    let (governor, _) = govern(server.child()).await;
    let address = listen_as(SharedProxy::new(Sessions::new(governor), None).router(), "ana").await;
    let mut sessions = Vec::new();
    for name in ["PR-12", "PR-13", "PR-12", "no such name!"] {
        let headers = format!("Mcp-Protocol-Version: 2025-06-18\r\nBelay-Session: {name}\r\n");
        let answer = response(send_legacy(&address, "/mcp", &headers, legacy_set(1)).await).await;
        let session = answer.split(r#""session_id":""#).nth(1).and_then(|rest| rest.split('"').next());
        assert_eq!(session.is_none(), answer.starts_with("HTTP/1.1 400"), "{answer}");
        sessions.push(session.map(String::from));
    }
    assert!(sessions[0] == sessions[2] && sessions[0] != sessions[1] && sessions[3].is_none(), "{sessions:?}");
    assert_eq!(server.calls("set").len(), 3);
}

#[tokio::test]
async fn an_oversized_request_is_answered_with_its_id() {
    let (server, address) = front("legacy").await;
    let answer =
        post(&address, &format!("/mcp?token={TOKEN}"), "Host: localhost", &json!("a".repeat(17 << 20)).to_string())
            .await;
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains(r#""id":1"#), "{answer}");
    assert!(server.calls("set").is_empty());
}

#[tokio::test]
async fn no_field_is_dropped_on_a_hop_that_is_modern_if_it_can_be() {
    let (server, address) = front("legacy").await;
    server.fault("scheme", "shop");
    let url = format!("http://{address}/mcp?token={TOKEN}");
    let (_, proxy) = govern(Upstream::http(&url)).await;
    let mut client = Client::attach(proxy, "legacy").await;
    assert_eq!(client.ask("tools/list", json!({})).await["tools"][0]["novel"], true);
    assert_eq!(client.ask("prompts/list", json!({})).await["prompts"][0]["novel"], true);
    assert_eq!(client.ask("resources/read", json!({ "uri": "shop://own" })).await["contents"][0]["novel"], true);
    let update = json!({ "uri": "shop://own", "novel": true });
    client.ask("resources/subscribe", update.clone()).await;
    client.call("announce", json!({ "method": "notifications/resources/updated", "params": update })).await;
    assert_eq!(client.note("resources/updated").await, update);

    // Only a modern answer has a `resultType`.
    let upstream = Upstream::http(&url).connect().await.unwrap();
    let reply = crate::fixture::call(&upstream, "say", json!({ "result": { "content": [] } })).await.unwrap();
    assert_eq!(reply.verbatim.unwrap()["resultType"], "complete");
}
