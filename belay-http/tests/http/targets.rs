//! Where a call may go. A target that is not the tests' own is only built, and never called.

use belay::Code::{InvalidRequest, OutboundTargetRejected};
use belay_http::{HttpTools, Target};
use tokio::net::TcpSocket;

use crate::server::{Dns, Server, call, fate, ok, only};

#[test]
fn a_target_is_checked_when_it_is_built_and_its_secrets_are_not_shown() {
    let build = |target| {
        let hosts = ["Bücher.test.", "127.0.0.1", "::1"];
        HttpTools::builder().allowed_hosts(hosts).bind("tool", target).build().map(drop)
    };
    let good = || Target::new("https://XN--BCHER-KVA.test./sesame");
    build(good()).unwrap();
    build(Target::new("https://[::1]/").allow_addresses(["::1"])).unwrap();
    for (target, code) in [
        (Target::new("http://bücher.test/sesame"), OutboundTargetRejected),
        (Target::new("https://shop.bücher.test/sesame"), OutboundTargetRejected),
        (Target::new("https://127.0.0.1/sesame"), OutboundTargetRejected),
        (Target::new("https://0x7f.1../sesame"), OutboundTargetRejected),
        (Target::new("https://[::1]/").allow_addresses(["127.0.0.1"]), OutboundTargetRejected),
        (Target::new("https://ana:sesame@bücher.test/"), InvalidRequest),
        (Target::new("https://bücher.test/#sesame"), InvalidRequest),
        (Target::new("ftp://bücher.test/sesame"), InvalidRequest),
        (Target::new("bücher.test/sesame"), InvalidRequest),
        (good().header("Host", "sesame"), InvalidRequest),
        (good().header("Authorization", "sesame\r\nX: y"), InvalidRequest),
        (good().header("Authorization: sesame", ""), InvalidRequest),
        (good().allow_addresses(["private"]), InvalidRequest),
        (good().response_bytes_max(0), InvalidRequest),
        (good().roots("sesame"), InvalidRequest),
    ] {
        let shown = format!("{target:?}");
        let error = build(target).unwrap_err();
        assert!(error.code() == code && !format!("{error}{shown}").contains("sesame"), "{error:?}");
    }
    assert!(HttpTools::builder().bind("tool@1", good()).build().is_err());
    assert!(HttpTools::builder().bind("tool", good()).bind("tool", good()).build().is_err());
}

#[tokio::test]
async fn a_grant_serves_its_own_target_alone_and_a_dns_failure_is_no_refusal() {
    let (server, dns) = (Server::start([ok("1")]).await, Dns::of(&["127.0.0.1"]));
    let target = Target::new(format!("http://tool.test:{}/", server.port)).allow_http();
    let tools =
        HttpTools::builder().resolver(dns.clone()).bind("granted", target.clone().allow_addresses(["127.0.0.1"]));
    let tools = tools.bind("other", target).build().unwrap();
    call(&tools, "granted").await.unwrap();
    assert_eq!(fate(&call(&tools, "other").await.unwrap_err()), "not sent, outbound_target_rejected");
    dns.0.lock().unwrap().clear();
    assert_eq!(fate(&call(&tools, "other").await.unwrap_err()), "not sent, upstream_unavailable");
    let [only] = &server.received()[..] else { panic!() };
    assert_eq!(only.header("host").unwrap(), format!("tool.test:{}", server.port));
}

#[tokio::test]
async fn a_connection_that_is_refused_sent_nothing() {
    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let target = Target::new(format!("http://{}/", deaf.local_addr().unwrap())).allow_http();
    let error = call(&only(target.allow_addresses(["127.0.0.1"])), "tool").await.unwrap_err();
    assert!(fate(&error).starts_with("not sent"), "{error:?}");
}

/// Other systems have only one loopback address in IPv4.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_next_checked_address_is_tried_when_one_refuses() {
    let (server, deaf) = (Server::start([ok("1")]).await, TcpSocket::new_v4().unwrap());
    deaf.bind(([127, 0, 0, 2], server.port).into()).unwrap();
    let target =
        Target::new(format!("http://tool.test:{}/", server.port)).allow_http().allow_addresses(["127.0.0.0/30"]);
    let tools =
        HttpTools::builder().resolver(Dns::of(&["127.0.0.2", "127.0.0.1"])).bind("tool", target).build().unwrap();
    assert_eq!(call(&tools, "tool").await.unwrap(), 1);
    assert_eq!(server.received().len(), 1);
}

#[tokio::test]
async fn a_certificate_is_checked_for_each_name_though_they_share_an_address() {
    let ((server, certificate), (_, strangers)) = (Server::with_tls("a.test").await, Server::with_tls("a.test").await);
    let at = |name: &str| Target::new(format!("https://{name}:{}/", server.port)).allow_addresses(["127.0.0.1"]);
    let tools = HttpTools::builder()
        .resolver(Dns::of(&["127.0.0.1"]))
        .bind("right", at("a.test").roots(certificate.clone()))
        .bind("other_name", at("b.test").roots(certificate))
        .bind("other_roots", at("a.test").roots(strangers))
        .bind("system_roots", at("a.test"));
    let tools = tools.build().unwrap();
    for _ in 0..3 {
        assert_eq!(call(&tools, "right").await.unwrap(), 1);
        // Lets the connection get back into the pool.
        tokio::task::yield_now().await;
    }
    for tool in ["other_name", "other_roots", "system_roots"] {
        assert_eq!(fate(&call(&tools, tool).await.unwrap_err()), "not sent, upstream_unavailable", "{tool}");
    }
    assert_eq!(server.received().iter().map(|request| request.connection).collect::<Vec<_>>(), [0, 0, 0]);
}
