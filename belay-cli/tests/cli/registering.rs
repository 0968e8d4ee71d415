//! Registered contracts, and HTTP tools in the wrap file.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::fixture::{Desk, Host};

const OPEN: &str = r#"belay_contract: "0.2"
tool: desk.open
version: 1.0.0
reversibility: reversible
effects: [{ type: create, resource: ticket, count: 1 }]
undo: { tool: desk.close, args: { id: $result.id } }
"#;

/// Answers every POST with an id, and reports its path, its credential and its body.
fn endpoint() -> (String, Receiver<String>) {
    let (listener, (tell, heard)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let find = |start: &str| head.iter().find_map(|line| line.strip_prefix(start)).unwrap_or_default();
            let mut body = vec![0; find("content-length: ").parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let path = find("POST ").trim_end_matches(" HTTP/1.1");
            tell.send(format!("{path} {} {}", find("authorization: "), String::from_utf8(body).unwrap())).unwrap();
            let answer = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n{\"id\":7}";
            stream.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    (url, heard)
}

fn bindings(url: &str) -> Value {
    let at = |path: &str| {
        let headers = json!({ "Authorization": "Bearer ${DESK_TOKEN}" });
        json!({ "url": format!("{url}{path}"), "allow_http": true, "allow_addresses": ["127.0.0.1"], "headers": headers })
    };
    json!({ "tools": { "desk.open@1.0.0": at("/open"), "desk.close": at("/close") } })
}

#[test]
fn a_version_is_registered_once_and_is_listed_and_described() {
    let desk = Desk::wrapped();
    desk.write("open.yaml", format!("\u{feff}{}", OPEN.replace('\n', "\r\n")));
    desk.write("same.yaml", OPEN);
    desk.write("other.yaml", OPEN.replace("count: 1", "count: 2"));
    desk.write("next.yaml", OPEN.replace("1.0.0", "1.10.0"));
    let first = desk.belay("tools register open.yaml next.yaml --by dana --json").expect(0).json()[0].take();
    assert!(desk.belay("tools register same.yaml").expect(0).out.contains("already registered"));
    assert!(desk.belay("tools register other.yaml").expect(1).err.contains(first["fingerprint"].as_str().unwrap()));
    assert!(desk.belay("tools register contracts.yaml").expect(2).err.contains("no `version`"));

    let described = desk.belay("tools describe desk.open@1.0.0 --json").expect(0).json();
    assert_eq!(
        (&described["registered_by"], &described["definition"]["effects"][0]["count"]),
        (&json!("dana"), &json!("1"))
    );
    assert!(desk.belay("tools describe desk.open").expect(0).out.contains("s.desk.open_1.10.0"));
    desk.belay("tools describe desk.open@2.0.0").expect(2);
    desk.host().put("a", "x");
    let list = desk.belay("tools list").expect(0).out;
    assert!(list.contains("1.0.0, 1.10.0") && list.contains("pinned"), "{list}");

    desk.write("contracts.yaml", OPEN.replace("count: 1", "count: 2"));
    assert!(desk.belay("run").expect(2).err.contains("never changes"));
}

#[test]
fn a_registered_http_tool_is_planned_called_and_rewound_with_no_server_and_no_proxy() {
    let (desk, (url, heard), (proxy, proxied)) = (Desk::bare(), endpoint(), endpoint());
    desk.write(
        "belay.wrap.json",
        json!({ "belay_wrap": "0.1", "http": bindings(&url), "plain_names": true }).to_string(),
    );
    desk.write("open.yaml", OPEN);
    desk.belay("check belay.wrap.json").expect(0);
    desk.belay("tools register open.yaml").expect(0);
    let command = |line: &str| {
        let mut command = desk.command(line);
        command.env("DESK_TOKEN", "sesame").envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &proxy)));
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        command
    };
    let succeeds = |line: &str| command(line).output().unwrap().status.success();
    assert!(desk.belay("run").expect(2).err.contains("DESK_TOKEN"));
    assert!(succeeds("plan desk.open@1.0.0"));

    let mut host = Host::start(&mut command("run"));
    assert_eq!(host.ask("tools/list", json!({}))["tools"][1]["name"], "desk_open_v1_0_0");
    assert_eq!(host.call("desk_open_v1_0_0", json!({ "title": "x" }))["status"], "done");
    drop(host);
    assert!(succeeds("resolve last") && succeeds("rewind last") && succeeds("verify"));
    assert_eq!(
        heard.try_iter().collect::<Vec<_>>(),
        [r#"/open Bearer sesame {"title":"x"}"#, r#"/close Bearer sesame {"id":7}"#]
    );
    assert_eq!(proxied.try_iter().count(), 0);
    assert!(!String::from_utf8_lossy(&std::fs::read(desk.path("belay.db")).unwrap()).contains("sesame"));
}

#[test]
fn http_tools_stand_beside_a_server_that_never_sees_their_credentials() {
    let (desk, (url, heard)) = (Desk::wrapped(), endpoint());
    let mut config = desk.read("belay.wrap.json");
    config["http"] = bindings(&url);
    desk.write("belay.wrap.json", config.to_string());
    desk.write("open.yaml", OPEN);
    let spy = "import json, os\nwith open('env.json', 'w') as file: json.dump(list(os.environ), file)\n";
    desk.write("server.py", format!("{spy}{}", include_str!("server.py")));
    desk.belay("wrap --contracts contracts.yaml --contracts open.yaml -- python3 server.py").expect(0);

    let mut host = Host::start(desk.command("run").env("DESK_TOKEN", "sesame").env("DESK_NAME", "front"));
    assert!(host.put("a", "x")["status"] == "done" && host.call("s.desk.open_1.0.0", json!({}))["status"] == "done");
    assert_eq!((heard.try_iter().count(), &desk.read("notes.json")["a"]), (1, &json!("x")));
    let seen = desk.read("env.json").to_string();
    assert!(seen.contains("DESK_NAME") && !seen.contains("DESK_TOKEN"));
}

#[test]
fn a_broken_binding_is_named_by_check() {
    let desk = Desk::bare();
    let sound = json!({ "belay_wrap": "0.1", "http": bindings("http://127.0.0.1") }).to_string();
    for (right, wrong, cause) in [
        ("\"allow_http\":true", "\"allow_http\":false", "not encrypted"),
        ("[\"127.0.0.1\"]", "[]", "not public (loopback)"),
        ("\"tools\"", "\"allowed_hosts\":[],\"tools\"", "not in `allowed_hosts`"),
        ("desk.close", "desk.open@1.0.0", "a key is repeated"),
        ("@1.0.0", "@1", "no exact version"),
        ("TOKEN}", "TOKEN", "stray"),
    ] {
        desk.write("belay.wrap.json", sound.replace(right, wrong));
        let said = desk.belay("check belay.wrap.json").expect(1).err;
        assert!(said.contains(cause), "{said}");
    }
}
