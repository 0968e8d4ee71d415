//! A wrap file keeps a server's credential out of itself with `${NAME}`.

use std::io::{BufRead as _, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use belay::json;

use crate::fixture::Desk;

#[test]
fn an_upstream_gets_the_value_of_a_variable_in_its_header() {
    let (desk, server) = (Desk::bare(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/mcp", server.local_addr().unwrap());
    let upstream = json!({ "url": url, "headers": { "Authorization": "Bearer ${DESK_TOKEN}" } });
    desk.write("belay.wrap.json", json!({ "belay_wrap": "0.1", "upstream": upstream }).to_string());
    let unset = desk.belay("run").expect(2);
    assert!(unset.err.contains("needs the environment variable DESK_TOKEN"), "{}", unset.err);

    let mut proxy = desk.command("run").env("DESK_TOKEN", "sesame").stdin(Stdio::piped()).spawn().unwrap();
    let request = BufReader::new(server.accept().unwrap().0).lines().map(Result::unwrap);
    let head: Vec<_> = request.take_while(|line| !line.is_empty()).collect();
    proxy.kill().unwrap();
    proxy.wait().unwrap();
    assert!(head.iter().any(|line| line.eq_ignore_ascii_case("authorization: Bearer sesame")), "{head:?}");
}
